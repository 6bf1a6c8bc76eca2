"""Models without hidden variables. They are deterministic, and come already fitted to the data by counting."""

import math

import numpy as np

from pccore.circuit import verbs
from pccore.circuit.circuit import Circuit
from pccore.circuit.families import Indicator
from pccore.circuit.nodes import Group, Node, build
from pccore.circuit.structure import Kind
from pccore.errors import InputError
from pccore.inference.evidence import training_data
from pccore.inference.flows import flows
from pccore.kernels.engine import Update
from pccore.kernels.passes import reestimate
from pccore.storage.dataset import Data, Dataset
from pccore.structures.information import chow_liu_tree
from pccore.structures.starts import Start, require_positive, require_room
from pccore.structures.trees import over_tree


def independent(data: Data, *, pseudocount: float = 1.0) -> Circuit:
    """Every variable on its own. Each distribution shares `pseudocount` out evenly over its values."""
    data = training_data(data)
    start = Start(data, 0)
    return _counted(verbs.product(*(start.inputs(v, 1) for v in range(len(data.columns)))), data, pseudocount)


def markov(data: Data, order: int = 1, *, pseudocount: float = 1.0) -> Circuit:
    """Every variable depends on the `order` columns before it, with a table of its own."""
    data = training_data(data)
    require_positive(order=order)
    sizes = discrete_sizes(data, "A Markov chain")
    logs = np.convolve(np.log(sizes), np.ones(min(order, len(sizes)) + 1))[: len(sizes)]
    require_room(np.exp(logs.clip(max=200)).sum(), "Use a lower order.")
    later = None
    for v in reversed(range(len(sizes))):
        contexts = math.prod(sizes[max(0, v - order) : v])
        cells = np.arange(contexts * sizes[v], dtype=np.int32)  # A context, then this variable's value.
        joint, column = _indicators(v, sizes[v]), cells % sizes[v]
        if later is not None:
            joint, column = Node(Kind.PRODUCT, len(cells), (joint, later), (column, cells % later.size)), cells
        later = _uniform(joint, contexts, sizes[v], column)
    assert later is not None
    return _counted(later, data, pseudocount)


def chow_liu(data: Data, *, pseudocount: float = 1.0) -> Circuit:
    """The most likely tree-shaped Bayesian network."""
    data = training_data(data)
    sizes = discrete_sizes(data, "A Chow-Liu tree")
    require_room(sum(size**2 for size in sorted(sizes)[:-1]), "Use an HCLT.")
    parents = chow_liu_tree(data)

    def make(v: int, children: list[Node]) -> Node:
        joint = verbs.product(_indicators(v, sizes[v]), *children)
        return _uniform(joint, sizes[parents[v]] if parents[v] >= 0 else 1, sizes[v])

    return _counted(over_tree(parents, len(sizes), make), data, pseudocount)


def discrete_sizes(data: Dataset, model: str) -> list[int]:
    for position, column in enumerate(data.columns):
        if column.leaf.cardinality is None:
            raise InputError(
                f"{data.name}: column {column.name or position!r} is continuous. {model} needs discrete columns: "
                "use an HCLT, or drop the column."
            )
    return [column.leaf.cardinality or 0 for column in data.columns]


def _indicators(variable: int, size: int) -> Node:
    group = Group(np.arange(size, dtype=np.float32)[None], np.zeros(size, bool), Indicator(size))
    return Node(Kind.INPUT, size, group=group, variable=variable)


def _uniform(child: Node, units: int, length: int, column: np.ndarray | None = None) -> Node:
    weights, sparse = np.full(units * length, 1 / length, np.float32), length < child.size
    group = Group(weights, np.zeros(units, bool), None, np.full(units, length), column if sparse else None)
    return Node(Kind.SUM, units, (child,), group=group)


def _counted(root: Node, data: Dataset, pseudocount: float) -> Circuit:
    if not 0 <= pseudocount < math.inf:
        raise InputError(f"`pseudocount` must be 0 or more; got {pseudocount}.")
    circuit = build(root, data.columns)
    return reestimate(circuit, flows(circuit, data), Update(1.0, pseudocount, pseudocount))[0]
