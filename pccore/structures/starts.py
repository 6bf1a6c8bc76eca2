"""The rows that structures are learned from, and starting values. A good start matters more than many epochs."""

import os

import numpy as np
import torch

from pccore.circuit import verbs
from pccore.circuit.families import Categorical, Indicator
from pccore.circuit.leaf import Leaf
from pccore.circuit.nodes import Group, Node, build, thaw
from pccore.circuit.structure import Kind
from pccore.errors import InputError, require_counts
from pccore.kernels import passes
from pccore.kernels.engine import Update
from pccore.storage.dataset import Dataset, dataset
from pccore.structures.clusters import cluster_rows

_SAMPLE_ROWS = 20_000
_CLUSTERED_ROWS = 4096
_KEPT = 25.0  # For each of a leaf's parameters, how many rows its random start counts as beside its cluster's.


def require_positive(**settings: int) -> None:
    require_counts(**{name: (value or 0, 1) for name, value in settings.items()})


def require_room(parameters: float, fix: str) -> None:
    """Training keeps about eight float32 copies of the parameters."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if 4 * parameters > memory / 4:
        raise InputError(
            f"This circuit would have {parameters:.3g} parameters, "
            f"too many for {memory / 2**30:.0f} GB of memory. {fix}"
        )


def leaf_parameters(data: Dataset, units: int) -> int:
    return units * sum(column.leaf.width for column in data.columns)


class Start:
    """Draws starting blocks from a sample of the data."""

    def __init__(self, data: Dataset, seed: int) -> None:
        require_counts(seed=(-1 if seed is None else seed, 0))
        self.columns, self.random = data.columns, np.random.default_rng(seed)
        self.generator = torch.Generator().manual_seed(int(seed))
        few = len(data) <= _SAMPLE_ROWS
        self.rows = data.read() if few else data.take(np.sort(self.random.choice(len(data), _SAMPLE_ROWS, False)))
        self.meanings: dict[tuple[int, int], np.ndarray] = {}

    def inputs(self, variable: int, units: int, aligned: bool = False, pooled: bool = False) -> Node:
        """With `aligned`, unit i leans the same way for every variable; with `pooled`, all columns are one sample."""
        leaf = self.columns[variable].leaf
        x = self.rows.ravel() if pooled else self.rows[:, variable]
        x = x[~np.isnan(x)] if x.dtype.kind == "f" else x[x >= 0]
        if isinstance(leaf, Categorical):
            values = self._table(leaf, x, units, aligned)
        else:
            observed = torch.from_numpy(x[: 1 << 16].astype(np.float64)) if len(x) else leaf.example()
            values = leaf.initial(observed, units, self.generator).numpy()
        return Node(Kind.INPUT, units, group=Group(values, np.zeros(units, bool), leaf), variable=variable)

    def clustered_inputs(self, units: int) -> list[Node]:
        """For each variable. Unit i leans towards the i-th cluster of rows, so that states mean the same everywhere."""
        rows = self.rows[:: -(-len(self.rows) // _CLUSTERED_ROWS)]
        leaves = [self.inputs(variable, units, aligned=True) for variable in range(len(self.columns))]
        # With the cluster as one more variable, one step of EM gives each unit its cluster's estimate.
        labelled = build(self.sums(verbs.product(*leaves, verbs.inputs(len(leaves), Indicator(units))), 1))
        labels = cluster_rows(rows, units, seed=int(self.random.integers(2**32))).astype(np.min_scalar_type(-units))
        counts = passes.flows(labelled, dataset(np.column_stack([rows, labels]), labelled.columns).read()).flows
        s = labelled.structure
        widths = np.diff(s.parameter_start) / np.diff(s.group_row)
        keep = torch.from_numpy(_KEPT * widths.repeat(np.diff(s.group_row)))
        fitted = passes.reestimate(labelled, counts, Update(keep=keep))[0]
        return [node for node in thaw(fitted) if node.kind == Kind.INPUT][:-1]

    def sums(self, child: Node, units: int, stickiness: float = 0.0) -> Node:
        """Unit i puts the share `stickiness` of its weight on the child's unit i, and the rest anywhere."""
        weights = self.random.random((units, child.size), np.float32) + np.float32(0.01 if units > 1 else 10)
        weights *= (1 - stickiness) / weights.sum(1, keepdims=True)
        if stickiness:
            weights[np.diag_indices(units)] += stickiness
        group = Group(weights, np.zeros(units, bool), None, np.full(units, child.size))
        return Node(Kind.SUM, units, (child,), group=group)

    def _table(self, leaf: Leaf, x: np.ndarray, units: int, aligned: bool) -> np.ndarray:
        shape = leaf.width, units
        if not aligned or shape not in self.meanings:
            self.meanings[shape] = self.random.standard_normal(shape, np.float32)
        histogram = (np.bincount(x.astype(np.int64), minlength=leaf.width) + 1 / leaf.width).astype(np.float32)
        table = histogram[:, None] * np.exp(
            0.5 * (self.random.standard_normal(shape, np.float32) + self.meanings[shape])
        )
        return table / table.sum(0)
