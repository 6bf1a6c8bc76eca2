"""A sum over one binary input has three possible values: for a 0, a 1 and a missing value. They are made once a call,
not once a row, and its flows are added up by those three cases before they are shared out over its edges.

Such sums under one product form *bunches*, whose values are multiplied in registers, and whose flows are the same.
"""

from typing import NamedTuple

import numpy as np

from pccore.circuit.families import Categorical
from pccore.circuit.structure import Kind, Structure, starts
from pccore.kernels.cpu.jit import in_threads, kernel, reassociated
from pccore.kernels.cpu.lanes import FLUSH_DENORMALS, Floats, at, pointer, swap_float_mode
from pccore.kernels.graph import DENSE, Graph, graph_of

BUNCH = 8  # More values than this would often multiply to too little.
_LEAST, _MOST = 2.0**-80, 2.0  # A smaller value may have lost terms to underflow, and a larger one magnify the loss.


class Bunch(NamedTuple):
    first: int  # Among the folded sums.
    table: int  # Where its values [case, sum, unit] are.
    sums: int


class Folding:
    """In `blocks`, a bunch's first sum stands for all of it, and the others have None."""

    def __init__(self, s: Structure, supplied: np.ndarray) -> None:
        untied, binary = np.bincount(s.group + 1)[s.group + 1] == 1, np.zeros(s.blocks, bool)
        binary[s.inputs] = np.array([isinstance(leaf, Categorical) and leaf.width == 2 for leaf in s.leaves])[
            s.family[s.group[s.inputs]]
        ]
        binary[supplied] = False
        one_parent, below = np.bincount(s.child, minlength=s.blocks) == 1, np.arange(s.blocks)
        binary &= untied & one_parent
        wrapped = ((s.kind == Kind.PRODUCT) & (s.arity == 1) & one_parent)[s.parent] & ~s.indexed
        below[s.parent[wrapped]] = s.child[wrapped]  # A product of one block is that block.
        lone = (s.kind == Kind.SUM) & (s.arity == 1) & untied
        links = np.flatnonzero(lone[s.parent] & binary[below[s.child]])
        sums, inputs = s.parent[links], below[s.child[links]]
        owner = np.arange(s.blocks)
        factors = (s.kind == Kind.PRODUCT)[s.parent] & one_parent[s.child] & ~s.indexed
        owner[s.child[factors]] = s.parent[factors]
        order = np.argsort(owner[sums], kind="stable")
        sums, inputs = sums[order], inputs[order]
        place = (np.arange(len(sums)) - np.searchsorted(owner[sums], owner[sums])) % BUNCH
        first, bunch = np.flatnonzero(place == 0), np.cumsum(place == 0) - 1
        counts, units = np.bincount(bunch), s.size[sums]
        offsets = starts(3 * counts * units[first])
        self.blocks: dict[int, Bunch | None] = dict.fromkeys(sums.tolist())
        self.blocks |= zip(
            sums[first].tolist(), map(Bunch, *(part.tolist() for part in (first, offsets, counts))), strict=True
        )
        self.size, self.variables, self._graph = int(offsets[-1]), s.variable[inputs].astype(np.int64), graph_of(s)
        columns = s.group[sums], s.group[inputs], offsets[bunch] + place * units, counts[bunch] * units
        self._folds = np.stack(columns, 1).astype(np.int64)

    def tables(self, theta: np.ndarray, threads: int) -> np.ndarray:
        """Empty where these parameters need the guards of the ordinary way."""
        tables = np.empty(self.size, np.float32)
        self._sweep(theta, tables, tables[:0], threads)
        return tables if tables.min(initial=1) >= _LEAST and tables.max(initial=1) < _MOST else tables[:0]

    def unfold(
        self, flows: np.ndarray, tables: np.ndarray, theta: np.ndarray, totals: np.ndarray, threads: int
    ) -> None:
        """Add the `flows` of the cases to `totals`, whose edges lack their weights."""
        self._sweep(theta, flows / tables, totals, threads)

    def _sweep(self, theta: np.ndarray, cases: np.ndarray, totals: np.ndarray, threads: int) -> None:
        if self.size:
            shares = np.array_split(self._folds, threads)
            in_threads(lambda thread: _sweep(self._graph, shares[thread], theta, cases, totals), threads)


@kernel
def _sweep(g: Graph, folds: np.ndarray, theta: np.ndarray, cases: np.ndarray, totals: np.ndarray) -> None:
    """Without `totals`, fill in the value of each case; with them, share out each case's flow over its value."""
    mode = swap_float_mode(FLUSH_DENORMALS)
    for fold in range(len(folds)):
        group, leaf, table = folds[fold, 0], folds[fold, 1], at(pointer(cases), folds[fold, 2])
        top, units, stride = g.group_row[group], g.group_row[group + 1] - g.group_row[group], folds[fold, 3]
        values, fan_in = at(pointer(theta), g.parameter_start[leaf]), g.group_row[leaf + 1] - g.group_row[leaf]
        dense, seen = g.column_at[group] == DENSE, at(pointer(totals), g.flow_start[leaf])
        for unit in range(units):
            first, length = g.row_start[top + unit], g.row_start[top + unit + 1] - g.row_start[top + unit]
            row = at(pointer(theta), first), at(pointer(g.column), 0 if dense else g.column_at[group] + first), length
            out, case = at(pointer(totals), first), at(table, unit)
            # `dense` is a constant in each call, so that dense rows get loops of their own.
            if len(totals) and dense:
                _share_out(row, True, values, fan_in, case, stride, out, seen)
            elif len(totals):
                _share_out(row, False, values, fan_in, case, stride, out, seen)
            elif dense:
                _add_up(row, True, values, fan_in, case, stride)
            else:
                _add_up(row, False, values, fan_in, case, stride)
    swap_float_mode(mode)


@reassociated
def _add_up(row: tuple, dense: bool, values: Floats, fan_in: int, case: Floats, stride: int) -> None:
    weights, columns, length = row
    zero = one = missing = np.float32(0)
    for k in range(length):
        j = k if dense else columns[k]
        zero, one, missing = zero + weights[k] * values[j], one + weights[k] * values[fan_in + j], missing + weights[k]
    case[0], case[stride], case[2 * stride] = zero, one, missing


@reassociated
def _share_out(
    row: tuple, dense: bool, values: Floats, fan_in: int, case: Floats, stride: int, out: Floats, seen: Floats
) -> None:
    (weights, columns, length), zero, one, missing = row, case[0], case[stride], case[2 * stride]
    for k in range(length):
        j = k if dense else columns[k]
        if_zero, if_one, weight = zero * values[j], one * values[fan_in + j], weights[k]
        out[k] += if_zero + if_one + missing
        seen[j] += weight * if_zero
        seen[fan_in + j] += weight * if_one
