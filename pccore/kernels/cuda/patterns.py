"""How each group of sums is computed: as a matrix product, with zeros for any missing edges, or edge by edge."""

from typing import NamedTuple

import numpy as np

from pccore.circuit.structure import Structure, starts
from pccore.kernels.cuda.tiles import Tiles, padded

EDGE_COST = 12  # Of a gathered edge, in edges of a matrix product.
SETUP = 4  # What a sparse sum costs before its first edge, in edges of each unit.


class Pattern(NamedTuple):
    dense: bool
    at: int  # Its packed weights if dense, else its lines.
    listing: int  # Its slots if dense, or -1 if no edge is missing; else its entries.


class Patterns:
    """`index` holds, for a sparse group that is computed densely, its *slots*: each cell's edge, or -1.

    For one that is not, it holds *lines* and *entries*. A line is a unit or a column, its first entry and its
    length; units come first, and the longest of each first. An entry is an edge and what is at its other end, all
    by unit and then all by column. Last comes each edge's unit.
    """

    def __init__(self, s: Structure, tiles: Tiles) -> None:
        self.tiles, self.packed = tiles, 0
        self._pieces, self._length = [np.zeros(1, np.int32)], 1
        self.of_group = [self._pattern(s, group) for group in range(s.sum_groups)]
        self.index = np.concatenate(self._pieces, dtype=np.int32)
        del self._pieces

    def _pattern(self, s: Structure, group: int) -> Pattern:
        units, width = (int(sizes[s.group_block[group]]) for sizes in (s.size, s.fan_in))
        if not s.sparse[group]:
            return Pattern(True, self._pack(units, width), -1)
        unit, column = s.pattern(group)
        lines = [_lines(unit, units), _lines(column, width)]
        edges, cell = np.arange(len(unit)), unit * width + column
        gathered = sum(self.tiles.strip * (lengths[:: self.tiles.strip] + SETUP).sum() for *_, lengths in lines)
        multiplied = 2 * padded(units, self.tiles.units) * padded(width, self.tiles.depth)
        if multiplied <= EDGE_COST * gathered and units * width < 2**31 and (np.diff(np.sort(cell)) > 0).all():
            slots = np.full(units * width, -1, np.int32)
            slots[cell] = edges
            return Pattern(True, self._pack(units, width), self._keep(slots))
        by_column = np.argsort(column, kind="stable")
        lines[1][1] += len(edges)
        entries = [edges, by_column, column, unit[by_column], unit]
        return Pattern(False, self._keep(np.hstack(lines).ravel()), self._keep(np.concatenate(entries)))

    def _pack(self, units: int, width: int) -> int:
        at = self.packed
        self.packed += max(self.tiles.planes, 1) * padded(units) * padded(width)
        return at

    def _keep(self, piece: np.ndarray) -> int:
        self._pieces.append(piece.astype(np.int32, copy=False))
        self._length += len(piece)
        return self._length - len(piece)


def _lines(owners: np.ndarray, count: int) -> np.ndarray:
    lengths = np.bincount(owners, minlength=count)
    order = np.argsort(-lengths, kind="stable")
    return np.stack([order, starts(lengths)[order], lengths[order]])
