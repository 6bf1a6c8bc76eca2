"""Input blocks. `x` is one variable's codes for the tile, -1 where missing."""

import math

import numpy as np

from pccore.kernels.cpu.across import add_four, extremes, gather_strip, partial_dot, scatter_strip, totals_of
from pccore.kernels.cpu.jit import inlined, routine
from pccore.kernels.cpu.lanes import (
    STRIP,
    TILE,
    Floats,
    Ints,
    Lanes,
    address,
    at,
    floor,
    fma,
    larger,
    load,
    power_of_two,
    smaller,
    splat,
    store,
    where,
)
from pccore.kernels.cpu.scaled import EXPONENT, LOSS, describe, describe_exact, lowest_above_zero

_BITS = 1 / math.log(2)
_LOWEST_EXPONENT = -(2.0**17)  # Smaller values count as lost, so that exponents add up exactly in float32.
_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(7, -1, -1))


@routine
def binary(out: Floats, units: int, x: Floats, table: Floats) -> None:
    zero, one = load(x, 0) == 0, load(x, 0) == 1
    for unit in range(units):
        store(out, unit, where(zero, table[unit], where(one, table[units + unit], 1)))
    (least_0, top_0), (least_1, top_1) = extremes(table, units), extremes(at(table, units), units)
    describe_exact(out, units, where(zero, top_0, where(one, top_1, 1)), where(zero, least_0, where(one, least_1, 1)))


@routine
def binary_flows(totals: Floats, units: int, x: Floats, flow: Floats) -> None:
    for category in range(2):
        seen = where(load(x, 0) == category, 1, 0)
        for unit in range(0, units, 4):
            four = totals_of(
                partial_dot(seen, load(flow, unit)),
                partial_dot(seen, load(flow, unit + 1)),
                partial_dot(seen, load(flow, unit + 2)),
                partial_dot(seen, load(flow, unit + 3)),
            )
            add_four(at(totals, category * units + unit), four, units - unit)


@routine
def _locate(addresses: Ints, x: Floats, table: Floats, units: int, if_missing: Floats) -> None:
    for lane in range(TILE):
        addresses[lane] = address(at(table, np.int32(x[lane]) * units)) if x[lane] >= 0 else address(if_missing)


@routine
def categorical(out: Floats, units: int, x: Floats, table: Floats, addresses: Ints, ones: Floats) -> None:
    """Writes whole strips, so `out` needs room for a multiple of STRIP units."""
    _locate(addresses, x, table, units, ones)
    for lane in range(0, TILE, STRIP):
        for unit in range(0, units, STRIP):
            gather_strip(at(out, unit * TILE + lane), at(addresses, lane), unit, units - unit)
    top, least = splat(0), splat(1)
    for unit in range(units):
        top, least = larger(load(out, unit), top), smaller(load(out, unit), least)
    describe_exact(out, units, top, least)


@routine
def categorical_flows(totals: Floats, units: int, x: Floats, flow: Floats, addresses: Ints, waste: Floats) -> None:
    _locate(addresses, x, totals, units, waste)
    for lane in range(0, TILE, STRIP):
        for unit in range(0, units, STRIP):
            scatter_strip(at(flow, unit * TILE + lane), at(addresses, lane), unit, units - unit)


@routine
def indicator(out: Floats, units: int, x: Floats, values: Floats) -> None:
    code, top = load(x, 0), splat(0)
    for unit in range(units):
        value = where((code < 0) | (code == values[unit]), 1, 0)
        top = larger(value, top)
        store(out, unit, value)
    describe(out, splat(0), top, splat(1), splat(0))


@inlined
def _exp2(x: Lanes) -> Lanes:
    whole = floor(x + 0.5)
    fraction, value = x - whole, splat(0)
    for coefficient in _SERIES:
        value = fma(value, fraction, coefficient)
    return value * power_of_two(whole)


@routine
def supplied(out: Floats, units: int, logs: Floats, stride: int) -> None:
    """From float64 log-values that are `stride` apart. They are rounded only once their largest is taken off."""
    peak = splat(_LOWEST_EXPONENT)
    for unit in range(units):
        source, target = at(logs, unit * stride), at(out, unit * TILE)
        for lane in range(TILE):
            target[lane] = source[lane] * _BITS
        peak = larger(load(out, unit), peak)
    exponent, top, error = floor(peak), splat(0), splat(0)
    store(out, EXPONENT, exponent)
    for unit in range(units):
        source, target = at(logs, unit * stride), at(out, unit * TILE)
        for lane in range(TILE):
            difference = source[lane] * _BITS - out[EXPONENT * TILE + lane]
            target[lane] = -200 if -np.inf < difference < -200 else difference
        relative = load(out, unit)
        value = where(relative < -110, 0, _exp2(smaller(larger(relative, -111), 20)))
        error = where(relative < -110, where(relative == -np.inf, error, error + LOSS), error)
        error = where(relative == relative, error, np.inf)
        top = larger(value, top)
        store(out, unit, value)
    describe(out, exponent, top, splat(0), error)
    lowest_above_zero(out, units)
