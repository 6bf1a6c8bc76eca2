"""Checking arrays that come from a file, since fast back ends trust every index."""

import numpy as np
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.structure import Kind, Structure


def validate(structure: Structure, parameters: Tensor) -> Circuit:
    """Raises ValueError or IndexError unless they form a circuit."""
    _blocks(structure)
    _groups(structure)
    _edges(structure)
    circuit = Circuit(structure, parameters)
    allowed = all(run.leaf.allows(run.parameters(parameters)) for run in structure.leaf_runs)
    finite = all(bound.isfinite() for bound in parameters.aminmax())  # Without a temporary of their size.
    _require(allowed and finite and (not circuit.edges or circuit.weights.min() >= 0), "a parameter is out of range")
    return circuit


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _within(values: np.ndarray, low: int, high: np.ndarray | int) -> bool:
    return bool(((values >= low) & (values < high)).all())


def _blocks(s: Structure) -> None:
    _require(len({len(a) for a in (s.kind, s.size, s.variable, s.group, s.arity)}) == 1, "its blocks are incomplete")
    _require(_within(s.kind, 0, len(Kind)) and _within(s.size, 1, 2**31) and s.size[-1] == 1, "a block is malformed")
    _require(_within(s.arity, 0, 2**31) and s.arity.sum() == len(s.child) == len(s.indexed), "its links are incomplete")
    inputs, product = s.kind == Kind.INPUT, (s.kind == Kind.PRODUCT)[s.parent]
    _require(((s.arity == 0) == inputs).all() and _within(s.child, 0, s.parent), "a block has wrong children")
    _require(len(np.unique(s.child)) == s.blocks - 1, "a block is not under the root")
    covered = np.array_equal(np.unique(s.variable[inputs]), np.arange(s.variables))
    _require(covered and (s.variable[~inputs] == -1).all(), "its variables are not its columns")
    _require((product | ~s.indexed).all() and s.index_start[-1] == len(s.index), "its indices are incomplete")
    _require((s.size[s.child] == s.size[s.parent])[product & ~s.indexed].all(), "a product's children differ in size")
    limits = np.repeat(s.size[s.child], np.diff(s.index_start))
    _require(_within(s.index, 0, limits), "a product takes a unit that does not exist")


def _groups(s: Structure) -> None:
    grouped = s.kind != Kind.PRODUCT
    group, first = s.group[grouped], s.group_block[s.group[grouped]]
    used = np.array_equal(np.unique(group), np.arange(len(s.family))) and (s.group[~grouped] == -1).all()
    _require(used and len(s.sparse) == len(s.family) and len(s.fixed) == s.group_row[-1], "its groups are incomplete")
    _require(_within(s.family, -1, len(s.leaves)) and (np.diff(s.family) >= 0).all(), "its groups are out of order")
    _require(((s.family[group] < 0) == (s.kind[grouped] == Kind.SUM)).all(), "a block has the wrong kind of group")
    alike = all((shape[grouped] == shape[first]).all() for shape in (s.size, s.fan_in))
    _require(alike and not s.sparse[s.sum_groups :].any(), "tied blocks differ in shape")
    families = np.array([leaf.cardinality or 0 for leaf in s.leaves])[s.family[s.group[s.inputs]]]
    columns = np.array([column.leaf.cardinality or 0 for column in s.columns])
    _require((families == columns[s.variable[s.inputs]]).all(), "a leaf does not suit its column")
    labelled = (column for column in s.columns if column.labels is not None)
    _require(all(len(column.labels or ()) == column.leaf.cardinality for column in labelled), "its labels are wrong")


def _edges(s: Structure) -> None:
    blocks, sparse = s.group_block[: s.sum_groups], s.sparse[: s.sum_groups]
    _require(len(s.row_length) == s.size[blocks].sum(), "its rows are incomplete")
    fan_in, listed = np.repeat(s.fan_in[blocks], s.size[blocks]), np.repeat(sparse, s.size[blocks])
    _require(_within(s.row_length, 1, fan_in + 1) and (listed | (s.row_length == fan_in)).all(), "a sum is malformed")
    _require(len(s.column) == s.column_start[-1], "its edges are incomplete")
    _require(_within(s.column, 0, np.repeat(fan_in[listed], s.row_length[listed])), "an edge leads nowhere")
