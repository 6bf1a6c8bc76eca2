"""Blocks in scaled linear space, and the products and joins of them.

A block's value is its units' vectors, after a header that says for each row:

    EXPONENT  the true values are the stored ones times 2 ** EXPONENT
    TOP       no unit is larger
    LOW       no unit is smaller, unless it is zero
    ERROR     no unit has lost more than this to underflow

ERROR starts where LOW shows that something may have underflowed, and ends at a sum whose units all dwarf it.
A row that still has a visible error at the root is redone in log space.
"""

import numpy as np

from pccore.kernels.cpu.jit import inlined, routine
from pccore.kernels.cpu.lanes import (
    Floats,
    Ints,
    Lanes,
    every,
    exponent_of,
    larger,
    load,
    power_of_two,
    smaller,
    splat,
    store,
    where,
)

HEADER = 5
EXPONENT, TOP, LOW, ERROR, PADDING = range(-HEADER, 0)

UNDERFLOW = 2.0**-110  # Results below this may be flushed to zero...
LOSS = 2.0**-105  # ...which costs a unit less than this.
NEGLIGIBLE = 2.0**-24
LARGEST = 2.0**14  # Only weights that are far from normalised pass this.
ZERO = -1e30  # The exponent of a block that is exactly zero.


@inlined
def describe(block: Floats, exponent: Lanes, top: Lanes, low: Lanes, error: Lanes) -> None:
    store(block, EXPONENT, exponent)
    store(block, TOP, top)
    store(block, LOW, low)
    store(block, ERROR, where(top <= LARGEST, error, np.inf))


@inlined
def magnitude(block: Floats) -> Lanes:
    return load(block, TOP) + load(block, ERROR)


@inlined
def shift(size: Lanes) -> Lanes:
    """The power of two to divide by, so that `size` comes near one."""
    return exponent_of(smaller(larger(size, 2.0**-55), LARGEST))


@routine
def lowest_above_zero(block: Floats, units: int) -> None:
    low = splat(1)
    for unit in range(units):
        value = load(block, unit)
        low = smaller(where(value == 0, 1, value), low)
    store(block, LOW, low)


@inlined
def describe_exact(block: Floats, units: int, top: Lanes, least: Lanes) -> None:
    describe(block, splat(0), top, least, splat(0))
    if not every(least > 0):
        lowest_above_zero(block, units)


@inlined
def describe_product(out: Floats, top: Lanes, a: Floats, b: Floats, scale: Lanes, shifted: Lanes) -> None:
    """`out` is a * scale * b, with scale = 2 ** -shifted. It may be `a` itself."""
    error_a, error_b = load(a, ERROR), load(b, ERROR)
    low = load(a, LOW) * scale * load(b, LOW)
    error = splat(0)
    if not every((low >= UNDERFLOW) & (error_a + error_b == 0)):
        lost = ((low < UNDERFLOW) | (error_a + error_b > 0)) & (magnitude(a) > 0) & (magnitude(b) > 0)
        error = error_a * scale * magnitude(b) + error_b * scale * load(a, TOP) + where(lost, LOSS, 0)
    describe(out, load(a, EXPONENT) + load(b, EXPONENT) + shifted, top, low, error)


@routine
def multiply(out: Floats, units: int, a: Floats, b: Floats) -> None:
    shifted = shift(magnitude(a)) + shift(magnitude(b))
    scale, top = power_of_two(0 - shifted), splat(0)
    for unit in range(units):
        value = load(a, unit) * scale * load(b, unit)
        top = larger(value, top)
        store(out, unit, value)
    describe_product(out, top, a, b, scale, shifted)


@routine
def pick(out: Floats, units: int, source: Floats, index: Ints) -> None:
    top = splat(0)
    for unit in range(units):
        value = load(source, index[unit])
        top = larger(value, top)
        store(out, unit, value)
    describe(out, load(source, EXPONENT), top, load(source, LOW), load(source, ERROR))


@inlined
def _level(block: Floats) -> Lanes:
    size = magnitude(block)
    return where(size > 0, load(block, EXPONENT) + shift(size), ZERO)


@routine
def align(out: Floats, first: int, source: Floats) -> None:
    """Before blocks are placed end to end, find the exponent that they will share."""
    level = _level(source)
    describe(out, level if first else larger(level, load(out, EXPONENT)), splat(0), splat(1), splat(0))


@routine
def place(out: Floats, units: int, source: Floats, offset: int) -> None:
    size, below = magnitude(source), _level(source) - load(out, EXPONENT)
    scale = power_of_two(0 - shift(size)) * power_of_two(where(below >= -110, smaller(below, 0), -127))
    for unit in range(units):
        store(out, offset + unit, load(source, unit) * scale)
    low, error = where(size > 0, load(source, LOW) * scale, 1), load(source, ERROR)
    error = load(out, ERROR) + error * scale + where((low < UNDERFLOW) | (error > 0), LOSS, 0)
    top = larger(load(source, TOP) * scale, load(out, TOP))
    describe(out, load(out, EXPONENT), top, smaller(low, load(out, LOW)), error)
