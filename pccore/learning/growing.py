"""Doubling every unit."""

from dataclasses import replace

import numpy as np

from pccore.circuit.circuit import Circuit
from pccore.circuit.families import Categorical
from pccore.circuit.nodes import Group, Node, normalized, rebuild, thaw
from pccore.circuit.structure import Kind, Structure, ranges
from pccore.errors import InputError
from pccore.learning.pruning import keep_edges


def grow(
    circuit: Circuit, *, noise: float = 0.3, stickiness: float = 0.5, leaf_noise: float = 0.0, seed: int = 0
) -> Circuit:
    """Copy every unit but the root, and connect both copies of a sum to both copies of each child.

    Each weight is multiplied by N(1, noise^2), floored at 0.1, so that training can tell the copies apart.
    A copy of a sum gives the share `stickiness` of a weight to the child's same copy. `leaf_noise` is the deviation
    of log-normal factors on categorical tables. Without noise, the distribution stays the same.
    """
    if not (0 <= noise < np.inf and 0 <= leaf_noise < np.inf and 0 < stickiness < 1):
        raise InputError("Growing needs noise of 0 or more, and a stickiness between 0 and 1.")
    s, old, random = circuit.structure, thaw(circuit), np.random.default_rng(seed)
    new: dict[Node, Node] = {}
    groups: dict[Group | None, Group | None] = {None: None}
    for number, block in enumerate(s.group_block.tolist()):
        group = old[block].group
        assert group is not None
        if group.leaf:
            groups[group] = _doubled_leaves(group, leaf_noise, random)
        else:
            groups[group] = _doubled_sums(s, number, group, noise, stickiness, random)
    # The copies of unit i are 2i and 2i + 1, which also holds for blocks laid end to end.
    for node in old:
        picks = [None if index is None else (2 * index[:, None] + [0, 1]).ravel() for index in node.picks]
        children = [new[child] for child in node.children]
        new[node] = Node(node.kind, 2 * node.size, children, picks, groups[node.group], node.variable)
    grown = rebuild(_first_unit(new[old[-1]], tied=(s.group == s.group[-1]).sum() > 1), circuit)
    return grown if old[-1].kind == Kind.SUM else keep_edges(grown, np.ones(grown.edges, bool))


def _doubled_leaves(group: Group, noise: float, random: np.random.Generator) -> Group:
    assert group.values is not None
    values, fixed = group.values.repeat(2, axis=1), group.fixed.repeat(2)
    if noise and isinstance(group.leaf, Categorical):
        values *= np.exp(noise * ~fixed * random.standard_normal(values.shape, np.float32))
        values /= values.sum(0)
    return replace(group, values=values, fixed=fixed)


def _doubled_sums(
    s: Structure, number: int, group: Group, noise: float, stickiness: float, random: np.random.Generator
) -> Group:
    assert group.values is not None and group.row_length is not None
    lengths, fixed = 2 * group.row_length.repeat(2), group.fixed.repeat(2)
    source, child_copy = np.divmod(ranges(2 * (np.cumsum(group.row_length) - group.row_length).repeat(2), lengths), 2)
    share = np.where(child_copy == (np.arange(len(lengths)) % 2).repeat(lengths), stickiness, 1 - stickiness)
    factor = (1 + noise * ~fixed.repeat(lengths) * random.standard_normal(len(source))).clip(0.1)
    weights = normalized((group.values[source] * share * factor).astype(group.values.dtype), lengths)
    return Group(
        weights, fixed, None, lengths, 2 * s.pattern(number)[1][source] + child_copy if s.sparse[number] else None
    )


def _first_unit(root: Node, tied: bool) -> Node:
    group = root.group
    if group is None:
        return replace(root, size=1, picks=[np.zeros(1, int) for _ in root.picks])
    if tied or group.leaf:
        return root[0]
    assert group.values is not None and group.row_length is not None
    length = group.row_length[0]
    column = None if group.column is None else group.column[:length]
    return replace(
        root, size=1, group=Group(group.values[:length], group.fixed[:1], None, group.row_length[:1], column)
    )
