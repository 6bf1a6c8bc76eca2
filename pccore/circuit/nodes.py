"""Blocks under construction, and the step that freezes them into a circuit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pccore.circuit.circuit import Circuit
from pccore.circuit.columns import Column
from pccore.circuit.families import Categorical, Indicator
from pccore.circuit.leaf import Leaf
from pccore.circuit.memory import aligned
from pccore.circuit.structure import Kind, Structure
from pccore.errors import InputError


@dataclass(eq=False, slots=True, repr=False)
class Group:
    """Parameters that one or several blocks use. `values` is None until `build` draws them."""

    values: np.ndarray | None  # Sums: one weight an edge. Leaves: [parameter, unit].
    fixed: np.ndarray  # [unit]
    leaf: Leaf | None = None
    row_length: np.ndarray | None = None
    column: np.ndarray | None = None  # None when dense.


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A block under construction. `node[index]` stands for some of its units, in that order."""

    kind: Kind
    size: int
    children: Sequence["Node"] = ()
    picks: Sequence[np.ndarray | None] = ()
    group: Group | None = None
    variable: int = -1

    def __getitem__(self, index: Any) -> "Node":
        if not isinstance(index, slice):
            index = np.asarray(index) if np.asarray(index).size else slice(0)
        picked = np.atleast_1d(np.arange(self.size)[index])
        if picked.ndim != 1 or not len(picked):
            raise InputError("Pick at least one unit of a block, with a number, a slice or a list.")
        return Node(Kind.PRODUCT, len(picked), (self,), (picked,))

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"Node({self.kind.name.lower()}, {self.size} units)"


def build(
    root: Node, columns: Sequence[Column] | None = None, *, seed: int = 0, dtype: torch.dtype | None = None
) -> Circuit:
    """Freeze everything under `root`. Parameters that were not given are drawn from `seed`.

    They are float32, unless one is too small or too large for it.
    """
    if dtype not in (None, torch.float32, torch.float64):
        raise InputError(f"Parameters are torch.float32 or torch.float64; got {dtype}.")
    structure, groups = freeze(root, columns)
    generator = torch.Generator().manual_seed(seed)
    values = [(_drawn(group, generator) if group.values is None else group.values).ravel() for group in groups]
    wide = dtype == torch.float64 or (dtype is None and not all(map(_fits_float32, values)))
    parameters = aligned(structure.parameter_start[-1], np.float64 if wide else np.float32, zeros=False)
    return Circuit(structure, torch.from_numpy(np.concatenate(values, out=parameters)))


def freeze(root: Node, columns: Sequence[Column] | None = None) -> tuple[Structure, list[Group]]:
    """The structure under `root`, and its groups in the order of their parameters."""
    if root.size != 1:
        raise InputError(f"The root has {root.size} units and must have one. Put a sum over it: `sum(root)`.")
    nodes = _children_first(root)
    number = {node: position for position, node in enumerate(nodes)}
    groups = list(dict.fromkeys(node.group for node in nodes if node.group))
    family = {leaf: n for n, leaf in enumerate(dict.fromkeys(group.leaf for group in groups if group.leaf))}
    groups.sort(key=lambda group: (family[group.leaf], len(group.fixed)) if group.leaf else (-1, 0))
    group_number: dict[Group | None, int] = {None: -1} | {group: n for n, group in enumerate(groups)}
    picks = [_unless_identity(node, k) for node in nodes for k in range(len(node.children))]
    structure = Structure(
        columns=_columns(nodes, columns),
        leaves=tuple(family),
        kind=np.array([node.kind for node in nodes]),
        size=np.array([node.size for node in nodes]),
        variable=np.array([node.variable for node in nodes]),
        group=np.array([group_number[node.group] for node in nodes]),
        arity=np.array([len(node.children) for node in nodes]),
        child=np.array([number[child] for node in nodes for child in node.children], np.int64),
        indexed=np.array([index is not None for index in picks], bool),
        index=_joined(picks, np.int32),
        family=np.array([family[group.leaf] if group.leaf else -1 for group in groups]),
        sparse=np.array([group.column is not None for group in groups]),
        fixed=_joined([group.fixed for group in groups], bool),
        row_length=_joined([group.row_length for group in groups], np.int64),
        column=_joined([group.column for group in groups], np.int32),
    )
    return structure, groups


def rebuild(root: Node, like: Circuit) -> Circuit:
    """Freeze a rewriting of `like`, with its columns, precision and device."""
    return build(root, like.columns, dtype=like.parameters.dtype).to(like.parameters.device)


def thaw(circuit: Circuit) -> list[Node]:
    """The inverse of `build`: a node for each block, the root last. Their arrays are views of the circuit's."""
    structure, parameters = circuit.structure, circuit.parameters.numpy(force=True)
    groups = []
    for g, family in enumerate(structure.family.tolist()):
        rows, values = structure.rows(g), parameters[structure.span(g)]
        if family < 0:
            column = structure.pattern(g)[1] if structure.sparse[g] else None
            groups.append(Group(values, structure.fixed[rows], None, structure.row_length[rows], column))
        else:
            leaf = structure.leaves[family]
            groups.append(Group(values.reshape(leaf.width, -1), structure.fixed[rows], leaf))
    nodes: list[Node] = []
    described = (array.tolist() for array in (structure.kind, structure.size, structure.group, structure.variable))
    for block, (kind, size, g, variable) in enumerate(zip(*described, strict=True)):
        children = [nodes[child] for child in structure.children(block)]
        picks = [structure.picks(link) for link in structure.links(block)] if kind == Kind.PRODUCT else []
        nodes.append(Node(Kind(kind), size, children, picks, groups[g] if g >= 0 else None, variable))
    return nodes


def _children_first(root: Node) -> list[Node]:
    """Depth first, so that few blocks' values are needed at any one time."""
    order, seen, stack = [], {root}, [(root, iter(root.children))]
    while stack:
        node, children = stack[-1]
        child = next((child for child in children if child not in seen), None)
        if child is None:
            order.append(node)
            stack.pop()
        else:
            seen.add(child)
            stack.append((child, iter(child.children)))
    return order


def _unless_identity(node: Node, k: int) -> np.ndarray | None:
    index = node.picks[k] if node.picks else None
    if index is None or (node.children[k].size == node.size and (index == np.arange(node.size)).all()):
        return None
    return index


def _columns(nodes: list[Node], given: Sequence[Column] | None) -> tuple[Column, ...]:
    leaves = [(node.variable, node.group.leaf) for node in nodes if node.group and node.group.leaf]
    found = dict(leaves)
    count = max(found) + 1 if given is None else len(given)
    if len(found) != count or max(found) >= count:
        raise InputError(f"The circuit must cover the variables 0 to {count - 1}, each with an input, and no others.")
    columns = given or [
        Column(Categorical(leaf.categories) if isinstance(leaf := found[v], Indicator) else leaf) for v in range(count)
    ]
    for variable, column in enumerate(columns):
        if column.labels is not None and len(column.labels) != column.leaf.cardinality:
            raise InputError(f"Variable {variable} has {len(column.labels)} labels, which do not suit {column.leaf!r}.")
    for variable, leaf in leaves:
        if leaf.cardinality != columns[variable].leaf.cardinality:
            raise InputError(
                f"Variable {variable} is both {leaf!r} and {columns[variable].leaf!r}. "
                "All its inputs must range over the same values."
            )
    return tuple(columns)


def _drawn(group: Group, generator: torch.Generator) -> np.ndarray:
    if group.leaf:
        return group.leaf.initial(group.leaf.example(), len(group.fixed), generator).float().numpy()
    assert group.row_length is not None
    weights = torch.randn(int(group.row_length.sum()), generator=generator).exp().numpy()
    return normalized(weights, group.row_length)


def normalized(weights: np.ndarray, row_length: np.ndarray) -> np.ndarray:
    """Each row of edges sums to one; a row of zeros becomes uniform."""
    totals = np.repeat(np.add.reduceat(weights, np.cumsum(row_length) - row_length, dtype=np.float64), row_length)
    return np.divide(weights, totals, out=1 / np.repeat(row_length, row_length), where=totals > 0).astype(weights.dtype)


def _fits_float32(values: np.ndarray) -> bool:
    if values.dtype == np.float32:
        return True
    sizes, limits = np.abs(values), np.finfo(np.float32)
    return bool(((sizes == 0) | ((sizes >= limits.tiny) & (sizes <= limits.max))).all())


def _joined(arrays: Sequence[np.ndarray | None], dtype: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *(array for array in arrays if array is not None)], dtype=dtype)
