"""Bunches of folded sums, on a tile of rows. A table is [case, sum, unit], and its last case is a missing value."""

from pccore.kernels.cpu.jit import inlined, routine
from pccore.kernels.cpu.lanes import Floats, Ints, Lanes, at, every, load, smaller, splat, store, where
from pccore.kernels.cpu.scaled import LOSS, UNDERFLOW, describe, lowest_above_zero
from pccore.kernels.cpu.sums import dense_edges, four_from, keep


@inlined
def _complete(codes: Floats, variables: Ints, sums: int) -> bool:
    least = splat(0)
    for number in range(sums):
        least = smaller(load(codes, variables[number]), least)
    return every(least == 0)


@inlined
def _value(table: Floats, unit: int, stride: int, x: Lanes, complete: bool) -> Lanes:
    seen = where(x == 0, table[unit], table[stride + unit])
    return seen if complete else where(x < 0, table[2 * stride + unit], seen)


@inlined
def _four(table: Floats, units: int, i: tuple, codes: Floats, variables: Ints, sums: int, complete: bool) -> tuple:
    a = b = c = d = splat(1)
    stride = sums * units
    for number in range(sums):
        x, own = load(codes, variables[number]), at(table, number * units)
        a, b = a * _value(own, i[0], stride, x, complete), b * _value(own, i[1], stride, x, complete)
        c, d = c * _value(own, i[2], stride, x, complete), d * _value(own, i[3], stride, x, complete)
    return a, b, c, d


@routine
def values(out: Floats, units: int, codes: Floats, variables: Ints, sums: int, table: Floats) -> None:
    top, least, complete = splat(0), splat(1), _complete(codes, variables, sums)
    for first in range(0, units, 4):
        i = four_from(first, units)
        if complete:
            four = _four(table, units, i, codes, variables, sums, True)
        else:
            four = _four(table, units, i, codes, variables, sums, False)
        top, least = keep(out, i, four, top, least)
    describe(out, splat(0), top, least, where(least < UNDERFLOW, LOSS, 0))
    if not every(least > 0):
        lowest_above_zero(out, units)


@routine
def flows(
    totals: Floats, units: int, codes: Floats, variables: Ints, sums: int, flow: Floats, seen: Floats, scratch: Floats
) -> None:
    """`seen` has room for a vector for each case of each sum."""
    cases = 2 if _complete(codes, variables, sums) else 3
    for case in range(cases):
        for number in range(sums):
            store(seen, case * sums + number, where(load(codes, variables[number]) == (case if case < 2 else -1), 1, 0))
    dense_edges(totals, cases * sums, flow, units, seen, scratch)
