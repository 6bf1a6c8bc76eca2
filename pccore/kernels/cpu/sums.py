"""Sum blocks, dense and sparse, upward and downward. Four units are made at a time, so that they stay in registers."""

from typing import Any

import numpy as np

from pccore.kernels.cpu.across import (
    OUTER_ROWS,
    add_outer_narrow,
    add_outer_wide,
    element,
    partial_dot,
    totals_of,
    transpose_strip,
)
from pccore.kernels.cpu.fetching import fetch_rest, fetch_share, fetch_two
from pccore.kernels.cpu.jit import inlined, routine
from pccore.kernels.cpu.lanes import (
    STRIP,
    TILE,
    Floats,
    Ints,
    Lanes,
    at,
    every,
    fma,
    larger,
    load,
    smaller,
    splat,
    store,
    where,
)
from pccore.kernels.cpu.scaled import (
    ERROR,
    EXPONENT,
    LOSS,
    LOW,
    NEGLIGIBLE,
    PADDING,
    TOP,
    UNDERFLOW,
    describe,
    lowest_above_zero,
    magnitude,
)

Four = tuple[Any, ...]


@inlined
def _dense_four(weights: Floats, rows: Four, step: int, x: Floats, length: int, queue: Ints, fetched: int) -> tuple:
    """Four rows of weights, which start at `rows` and move by `step`, times x; and the queue's new position."""
    a = b = c = d = splat(0)
    end = queue[0]
    busy = min(length, (end - fetched + 1) >> 1)
    for j in range(busy):
        fetched = fetch_two(queue, fetched, end)
        a, b, c, d = _dense_step(at(weights, j * step), rows, load(x, j), a, b, c, d)
    for j in range(busy, length):
        a, b, c, d = _dense_step(at(weights, j * step), rows, load(x, j), a, b, c, d)
    return (a, b, c, d), fetched


@inlined
def _dense_step(w: Floats, rows: Four, x: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> tuple[Lanes, ...]:
    return fma(w[rows[0]], x, a), fma(w[rows[1]], x, b), fma(w[rows[2]], x, c), fma(w[rows[3]], x, d)


@inlined
def _sparse_four(weights: Floats, packed: Ints, x: Floats) -> Four:
    a = b = c = d = splat(0)
    for k in range(packed[4]):
        entry = at(packed, 5 + 8 * k)
        a, b = fma(weights[entry[4]], load(x, entry[0]), a), fma(weights[entry[5]], load(x, entry[1]), b)
        c, d = fma(weights[entry[6]], load(x, entry[2]), c), fma(weights[entry[7]], load(x, entry[3]), d)
    return a, b, c, d


@inlined
def four_from(first: int, count: int) -> tuple[int, ...]:
    """The last unit is repeated where fewer than four are left."""
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@inlined
def _four_of(packed: Ints) -> tuple[int, ...]:
    return np.int64(packed[0]), np.int64(packed[1]), np.int64(packed[2]), np.int64(packed[3])  # type: ignore[return-value]


@inlined
def keep(out: Floats, units: tuple[int, ...], four: tuple[Lanes, ...], top: Lanes, least: Lanes) -> tuple[Lanes, ...]:
    a, b, c, d = four
    store(out, units[0], a)
    store(out, units[1], b)
    store(out, units[2], c)
    store(out, units[3], d)
    return larger(larger(larger(a, b), larger(c, d)), top), smaller(smaller(smaller(a, b), smaller(c, d)), least)


@inlined
def _keep_times(out: Floats, units: tuple[int, ...], four: tuple[Lanes, ...], x: Floats) -> None:
    store(out, units[0], four[0] * load(x, units[0]))
    store(out, units[1], four[1] * load(x, units[1]))
    store(out, units[2], four[2] * load(x, units[2]))
    store(out, units[3], four[3] * load(x, units[3]))


@inlined
def _settled(out: Floats, x: Floats, top: Lanes, least: Lanes) -> bool:
    """The usual case: every unit is far above anything that was lost."""
    describe(out, load(x, EXPONENT), top, least, splat(0))
    return every(least >= (load(x, ERROR) + LOSS) * 2.0**40)


@routine
def dense(out: Floats, units: int, x: Floats, fan_in: int, weights: Floats, queue: Ints) -> bool:
    """False when `bound_error` must follow."""
    top, least, fetched = splat(0), splat(1), 1
    for first in range(0, units, 4):
        i = four_from(first, units)
        rows = i[0] * fan_in, i[1] * fan_in, i[2] * fan_in, i[3] * fan_in
        four, fetched = _dense_four(weights, rows, 1, x, fan_in, queue, fetched)
        top, least = keep(out, i, four, top, least)
    fetch_rest(queue, fetched)
    return _settled(out, x, top, least)


@routine
def sparse(out: Floats, units: int, x: Floats, packed: Ints, weights: Floats, queue: Ints) -> bool:
    store(x, PADDING, 0)
    top, least, fetched = splat(0), splat(1), 1
    for _ in range(0, units, 4):
        fetched = fetch_share(queue, fetched, units)
        top, least = keep(out, _four_of(packed), _sparse_four(weights, packed, x), top, least)
        packed = at(packed, 5 + 8 * packed[4])
    fetch_rest(queue, fetched)
    return _settled(out, x, top, least)


@routine
def bound_error(out: Floats, units: int, x: Floats, weights: Floats, row_start: Ints, bounds: Floats) -> None:
    """`bounds` keeps the group's least weight above zero and its largest row total, once they are needed."""
    if bounds[0] == 0:
        least_weight, largest_total = 1.0, 0.0
        for unit in range(units):
            total = 0.0
            for edge in range(row_start[unit], row_start[unit + 1]):
                total += weights[edge]
                # A denormal weight compares equal to zero here, and only its bits tell them apart.
                if np.float32(weights[edge]).view(np.int32):
                    least_weight = min(least_weight, max(weights[edge], UNDERFLOW / 1024))
            largest_total = max(largest_total, total)
        bounds[0], bounds[1] = least_weight, largest_total
    error = load(x, ERROR)
    lost = ((load(x, LOW) * bounds[0] < UNDERFLOW) | (error > 0)) & (magnitude(x) > 0)
    error = error * bounds[1] + where(lost, LOSS, 0)
    least = load(out, LOW)
    describe(out, load(x, EXPONENT), load(out, TOP), least, where(error <= least * NEGLIGIBLE, 0, error))
    lowest_above_zero(out, units)


@routine
def divide(ratio: Floats, units: int, flow: Floats, value: Floats) -> None:
    store(ratio, PADDING, 0)
    for unit in range(units):
        store(ratio, unit, load(flow, unit) / larger(load(value, unit), UNDERFLOW))


@routine
def dense_down(out: Floats, units: int, x: Floats, fan_in: int, weights: Floats, ratio: Floats, queue: Ints) -> None:
    fetched = 1
    for first in range(0, fan_in, 4):
        j = four_from(first, fan_in)
        four, fetched = _dense_four(weights, j, fan_in, ratio, units, queue, fetched)
        _keep_times(out, j, four, x)
    fetch_rest(queue, fetched)


@routine
def sparse_down(out: Floats, x: Floats, fan_in: int, packed: Ints, weights: Floats, ratio: Floats, queue: Ints) -> None:
    fetched = 1
    for _ in range(0, fan_in, 4):
        fetched = fetch_share(queue, fetched, fan_in)
        _keep_times(out, _four_of(packed), _sparse_four(weights, packed, ratio), x)
        packed = at(packed, 5 + 8 * packed[4])
    fetch_rest(queue, fetched)


@routine
def dense_edges(totals: Floats, units: int, x: Floats, fan_in: int, ratio: Floats, rows: Floats) -> None:
    """totals += ratio @ x.T. Times the weights, these are the edge flows."""
    for j in range(0, fan_in, 2 * STRIP):
        count = min(fan_in - j, 2 * STRIP)
        for strip in range(0, count, STRIP):
            for lane in range(0, TILE, STRIP):
                transpose_strip(at(x, (j + strip) * TILE + lane), at(rows, lane * 2 * STRIP + strip))
        for i in range(0, units, OUTER_ROWS):
            corner = i * fan_in + j
            if count > STRIP:
                add_outer_wide(at(ratio, i * TILE), rows, at(totals, corner), fan_in, (units - i, count))
            else:
                add_outer_narrow(at(ratio, i * TILE), rows, at(totals, corner), fan_in, (units - i, count))


@routine
def sparse_edges(totals: Floats, units: int, x: Floats, packed: Ints, ratio: Floats) -> None:
    store(x, PADDING, 0)
    for first in range(0, units, 4):
        a, b, c, d = load(ratio, packed[0]), load(ratio, packed[1]), load(ratio, packed[2]), load(ratio, packed[3])
        # Repeats of the last unit must not count its edges again.
        b, c, d = b * (first + 1 < units), c * (first + 2 < units), d * (first + 3 < units)
        for k in range(packed[4]):
            entry = at(packed, 5 + 8 * k)
            four = totals_of(
                partial_dot(a, load(x, entry[0])),
                partial_dot(b, load(x, entry[1])),
                partial_dot(c, load(x, entry[2])),
                partial_dot(d, load(x, entry[3])),
            )
            for row in range(4):
                totals[entry[4 + row]] += element(four, row)
        packed = at(packed, 5 + 8 * packed[4])
