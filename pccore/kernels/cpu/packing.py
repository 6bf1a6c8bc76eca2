"""The edges of sparse blocks, laid out for `sums.sparse`."""

import numpy as np

from pccore.circuit.structure import Structure
from pccore.kernels.cpu.jit import kernel, routine
from pccore.kernels.cpu.scaled import PADDING
from pccore.kernels.graph import Graph, graph_of


def packed_edges(s: Structure) -> tuple[np.ndarray, dict[int, tuple[int, int]]]:
    """Products' indices, then each sparse group by rows, then each by columns; and where a group's two are.

    The groups are in the order that the upward and the downward pass read them.
    """
    groups = np.flatnonzero(s.sparse)
    units, fan_in = s.size[s.group_block[groups]], s.fan_in[s.group_block[groups]]
    edges = np.diff(s.parameter_start)[groups]
    room = int((12 * edges + 10 * (units + fan_in) + 10).sum())  # Pages that are never written take no memory.
    packed, offsets = np.empty(len(s.index) + room, np.int32), np.empty((2, len(groups)), np.int64)
    packed[: len(s.index)] = s.index
    scratch = np.empty((7, 3 + np.concatenate([edges, units, fan_in]).max(initial=0)), np.int32)
    end = (
        _pack_groups(graph_of(s), groups, fan_in, packed, len(s.index), offsets, scratch)
        if len(groups)
        else len(s.index)
    )
    return packed[:end], {group: (up, down) for group, up, down in np.vstack([groups, offsets]).T.tolist()}


@kernel
def _pack_groups(
    g: Graph,
    groups: np.ndarray,
    fan_in: np.ndarray,
    packed: np.ndarray,
    end: int,
    offsets: np.ndarray,
    scratch: np.ndarray,
) -> int:
    for transposed in range(2):
        for step in range(len(groups)):
            k = len(groups) - 1 - step if transposed else step
            group = groups[k]
            first, top, units = (
                g.parameter_start[group],
                g.group_row[group],
                g.group_row[group + 1] - g.group_row[group],
            )
            count = g.parameter_start[group + 1] - first
            row, column = scratch[transposed, :count], scratch[1 - transposed, :count]
            for unit in range(units):
                for edge in range(g.row_start[top + unit], g.row_start[top + unit + 1]):
                    row[edge - first], column[edge - first] = unit, g.column[g.column_at[group] + edge]
            offsets[transposed, k] = end
            end = _pack(
                packed, end, scratch[0, :count], scratch[1, :count], fan_in[k] if transposed else units, scratch[2:]
            )
    return end


@routine
def _sort(keys: np.ndarray, distinct: int, start: np.ndarray, order: np.ndarray) -> None:
    """`order` lists the positions of `keys` by key, and those of key k begin at `start[k]`."""
    for key in range(distinct + 2):
        start[key] = 0
    for key in keys:
        start[key + 2] += 1
    for key in range(2, distinct + 2):
        start[key] += start[key - 1]
    for position in range(len(keys)):
        order[start[keys[position] + 1]] = position
        start[keys[position] + 1] += 1


@routine
def _pack(packed: np.ndarray, at: int, row: np.ndarray, column: np.ndarray, rows: int, scratch: np.ndarray) -> int:
    """Rows of like length go in fours: [4 rows, length, then for each step 4 columns and 4 edges].

    A short row is filled up with a column that holds zero, and the edge after the last. Returns where they end.
    """
    start, edges, lengths, order, longest = scratch[0], scratch[1], scratch[2, :rows], scratch[3], 0
    _sort(row, rows, start, edges)
    for each in range(rows):
        lengths[each] = start[each + 1] - start[each]
        longest = max(longest, lengths[each])
    _sort(lengths, longest + 1, scratch[4], order)
    for last in range(rows - 1, -1, -4):
        length = packed[at + 4] = lengths[order[last]]
        for lane in range(4):
            each = packed[at + lane] = order[max(last - lane, 0)]
            for k in range(length):
                edge = edges[start[each] + k] if k < lengths[each] else len(row)
                packed[at + 5 + 8 * k + lane] = column[edge] if k < lengths[each] else PADDING
                packed[at + 9 + 8 * k + lane] = edge
        at += 5 + 8 * length
    return at
