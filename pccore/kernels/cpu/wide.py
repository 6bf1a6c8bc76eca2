"""Products of many blocks. Their units drift too far apart for one scale, so each has an exponent of its own.

While one is being made, its units' exponents follow its units, TOP and LOW bound the sizes of the units, and a
negative unit stands for a value that is only known to be smaller.
"""

from pccore.kernels.cpu.jit import routine
from pccore.kernels.cpu.lanes import (
    Floats,
    every,
    exponent_of,
    larger,
    load,
    mantissa_of,
    power_of_two,
    smaller,
    splat,
    store,
    where,
)
from pccore.kernels.cpu.scaled import ERROR, EXPONENT, LOSS, LOW, NEGLIGIBLE, TOP, ZERO, describe, magnitude

FROM_ARITY = 5


@routine
def begin(out: Floats, units: int) -> None:
    for unit in range(units):
        store(out, unit, 1)
        store(out, units + unit, 0)
    describe(out, splat(0), splat(1), splat(1), splat(0))


@routine
def _move_exponents(out: Floats, units: int) -> None:
    for unit in range(units):
        value = load(out, unit)
        store(out, units + unit, load(out, units + unit) + exponent_of(larger(value, 0 - value)))
        store(out, unit, where(value == 0, 0, mantissa_of(value)))
    store(out, TOP, 2)
    store(out, LOW, 1)


@routine
def include(out: Floats, units: int, factor: Floats) -> None:
    error = load(factor, ERROR)
    low = where(error > 0, smaller(error, load(factor, LOW)), load(factor, LOW))
    if not every((load(out, LOW) * low >= 2.0**-120) & (load(out, TOP) < 2.0**100)):
        _move_exponents(out, units)
    if every(error == 0):
        for unit in range(units):
            store(out, unit, load(out, unit) * load(factor, unit))
    else:
        for unit in range(units):
            so_far, value = load(out, unit), load(factor, unit)
            bound = smaller(so_far, 0 - so_far) * (value + error)
            store(out, unit, where(error <= value * NEGLIGIBLE, so_far * value, bound))
    store(out, EXPONENT, load(out, EXPONENT) + load(factor, EXPONENT))
    store(out, TOP, load(out, TOP) * magnitude(factor))
    store(out, LOW, load(out, LOW) * low)
    store(out, ERROR, load(out, ERROR) + error * 0)  # An overflow in a factor leaves NaN here.


@routine
def end(out: Floats, units: int) -> None:
    _move_exponents(out, units)
    peak = splat(ZERO)
    for unit in range(units):
        peak = where(load(out, unit) == 0, peak, larger(load(out, units + unit), peak))
    top, low, error = splat(0), splat(1), splat(0)
    for unit in range(units):
        mantissa, below = load(out, unit), smaller(load(out, units + unit) - peak, 0)
        value = mantissa * power_of_two(larger(below, -110))
        known = (value >= 0) & (below >= -110)
        error = where(known | (value == 0), error, larger(larger(0 - value, LOSS), error))
        value = where(known, value, 0)
        top, low = larger(value, top), where(value == 0, low, smaller(value, low))
        store(out, unit, value)
    describe(out, load(out, EXPONENT) + peak, top, low, error + load(out, ERROR))
