"""All that the kernels need to know of a structure, as arrays. Making it needs neither Triton nor a GPU."""

from functools import cached_property

import numpy as np

from pccore.circuit.structure import Structure
from pccore.kernels.cuda.ops import DENSE, SPARSE, STORED, TABLE, Factor, Lowering, Op
from pccore.kernels.cuda.patterns import Patterns
from pccore.kernels.cuda.schedule import schedule
from pccore.kernels.cuda.tiles import Card, Tiles, padded, pieces

EDGES = 64  # Of a sparse sum, whose flows one program adds up.
MOST_ROWS = 1 << 16


class Plan:
    def __init__(self, s: Structure, supplied: np.ndarray, tiles: Tiles) -> None:
        self.tiles, self.patterns = tiles, Patterns(s, tiles)
        low = Lowering(s, supplied, self.patterns)
        self.values, self.flows, self.zeroed, self.flow_at = low.values, low.flows, low.zeroed, low.flow_at
        self.source, self.source_at = low.source, low.source_at
        self.variables, self.supplied = s.variables, int(s.size[supplied].sum())
        records = np.array(low.ops, np.int64)
        self.schedule = schedule(Op(*records.T), low.needs, tiles)
        number = np.append(np.argsort(self.schedule.order), -1)
        self.root, self.records = int(number[-2]), records[self.schedule.order]
        self.ops = Op(*self.records.T)  # With an array for each field.
        for name in "a", "b":
            getattr(self.ops, name)[:] = number[getattr(self.ops, name)]
        self.factors = np.array(low.factors, np.int64).reshape(-1, len(Factor._fields))
        stored = self.factors[:, 0] == STORED
        self.factors[stored, 1] = number[self.factors[stored, 1]]
        blocks = np.flatnonzero(self.source == TABLE)
        self.tables = np.stack(
            [s.size[blocks], s.variable[blocks], self.flow_at[blocks], s.flow_start[s.group[blocks]]], 1
        )
        self.ties = int(np.bincount(s.group[s.group >= 0]).max())

    @cached_property
    def squares(self) -> np.ndarray:
        """[square] An operation, and the first unit and column of a square of its edges."""
        return self._squares(np.flatnonzero(self.ops.kind == DENSE))

    @cached_property
    def packed_squares(self) -> np.ndarray:
        """The same, with tied operations once."""
        dense = np.flatnonzero(self.ops.kind == DENSE)
        return self._squares(dense[np.unique(np.take(self.ops.pattern, dense), return_index=True)[1]])

    @cached_property
    def edge_runs(self) -> np.ndarray:
        """[run] A sparse operation, and the first of a run of its edges."""
        sparse = np.flatnonzero(self.ops.kind == SPARSE)
        owner, first = pieces(np.take(self.ops.edges, sparse), EDGES)
        return np.stack([sparse[owner], first], 1)

    @cached_property
    def table_strips(self) -> np.ndarray:
        """[strip] A table's units, variable, flows and place among the totals, and the first of a strip of units."""
        owner, first = pieces(self.tables[:, 0], self.tiles.counted)
        return np.column_stack([self.tables[owner], first])

    def most_rows(self, card: Card) -> int:
        """In one pass. Its buffers take an eighth of the card's memory, and offsets in a block have 32 bits."""
        row = 4 * (self.values + self.flows + self.variables) + 8 * self.supplied + 20 * len(self.records)
        widest = int(max(np.max(self.ops.units), np.max(self.ops.width)))
        rows = int(min(card.memory // 8 // row, 2**31 // padded(widest, 256), MOST_ROWS))
        return max(1 << max(rows, 1).bit_length() - 1, self.tiles.rows, 32)

    def _squares(self, ops: np.ndarray) -> np.ndarray:
        owner, unit = pieces(np.take(self.ops.units, ops), self.tiles.counted)
        line, column = pieces(np.take(self.ops.width, ops[owner]), self.tiles.counted)
        return np.stack([ops[owner][line], unit[line], column], 1)


def plan_for(s: Structure, supplied: np.ndarray, tiles: Tiles) -> Plan:
    return s.cached(("plan", tiles, supplied.tobytes()), lambda: Plan(s, supplied, tiles))
