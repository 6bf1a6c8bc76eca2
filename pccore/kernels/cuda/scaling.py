"""How the kernels hold numbers. A tile is [row, unit], and a buffer [unit, row].

An operation's true values are its float32 `values` times 2 ** `level`, with one float64 level a row. No positive
number ever becomes zero: it is raised to `FLOOR` times the largest, so zeros are exact. Each row also has a bound on
the `error` that this has made. Where every positive value dwarfs the bound, the error is within rounding and is
forgotten. A row that still has one at the root is redone.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pccore.kernels.cuda import ops
from pccore.kernels.cuda.ops import Factor, Op

DENSE, SPARSE, PRODUCT, LONG_PRODUCT, JOIN = map(
    tl.constexpr, (ops.DENSE, ops.SPARSE, ops.PRODUCT, ops.LONG_PRODUCT, ops.JOIN)
)
TABLE, INDICATOR, SUPPLIED, STORED = map(tl.constexpr, (ops.TABLE, ops.INDICATOR, ops.SUPPLIED, ops.STORED))
_OP, _FACTOR = tl.constexpr(len(Op._fields)), tl.constexpr(len(Factor._fields))

FLOOR = tl.constexpr(2.0**-110)
LIFT = tl.constexpr(100)  # Values are lifted by this power of two, so that two floors multiply to a positive number.
HEADROOM = tl.constexpr(2.0**100)
DWARFS = tl.constexpr(2.0**24)
INFINITY, INFINITY_BITS, HALF_BITS = tl.constexpr(float("inf")), tl.constexpr(0x7F800000), tl.constexpr(0x3F000000)
LN2 = tl.constexpr(0.6931471805599453)


class Memory(NamedTuple):
    """What every pass is given. Nothing here moves between steps, so launches can be replayed."""

    stride: Any  # Rows.
    value: Any  # Triton's tuples have `values` of their own.
    flows: Any
    ranges: Any  # [operation, 3, row] The bits of: the largest value, infinity less the least positive one, the error.
    levels: Any
    codes: Any  # [variable, row] -1 where missing.
    supplied: Any  # [unit, row] Logarithms.
    weights: Any  # [row]
    scores: Any  # [row]
    leaves: Any  # Their parameters.
    edges: Any  # Their weights, if any sum is sparse.
    packed: Any
    ops: Any
    factors: Any
    index: Any
    picks: Any


class Scale(NamedTuple):
    """What brings an operation's largest value to just under 1, and the level and the error after that."""

    by: Any
    level: Any
    error: Any
    possible: Any


@triton.jit
def small(pointer: tensor) -> tensor:
    return tl.load(pointer).to(tl.int32)


@triton.jit
def when(condition: tensor) -> tensor:
    """A scalar comparison as a mask. Triton's interpreter would give it the type of the numbers compared."""
    return tl.full((), 1, tl.int1) & condition


@triton.jit
def op_at(m: Memory, number: tensor) -> Op:
    p = m.ops + number.to(tl.int64) * _OP
    return Op(
        small(p), small(p + 1), tl.load(p + 2), tl.load(p + 3), small(p + 4), tl.load(p + 5), tl.load(p + 6),
        tl.load(p + 7), tl.load(p + 8), tl.load(p + 9), tl.load(p + 10), tl.load(p + 11), small(p + 12),
        tl.load(p + 13), tl.load(p + 14), tl.load(p + 15), tl.load(p + 16), tl.load(p + 17), tl.load(p + 18),
        small(p + 19), small(p + 20),
    )  # fmt: skip


@triton.jit
def factor_at(m: Memory, number: tensor) -> Factor:
    p = m.factors + number * _FACTOR
    return Factor(small(p), tl.load(p + 1), tl.load(p + 2), small(p + 3), tl.load(p + 4), tl.load(p + 5), small(p + 6))


@triton.jit
def cells(buffer: tensor, m: Memory, at: tensor, rows: tensor, units: tensor) -> tensor:
    return buffer + at * m.stride + (units * m.stride + rows)


@triton.jit
def picked(m: Memory, factor: Factor, units: tensor, inside: tensor) -> tensor:
    """Which of a factor's units a product's `units` take."""
    return tl.where(
        factor.picks < 0, units, tl.load(m.picks + factor.picks + units, inside & when(factor.picks >= 0), 0)
    )


@triton.jit
def bits(x: tensor) -> tensor:
    """As whole numbers, which are in the same order, with NaN above all."""
    return x.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def power_of_two(exponent: tensor) -> tensor:
    return ((exponent + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def power(exponent: tensor) -> tensor:
    """2 ** a float64, as a float32, with no more error far from 1 than near it."""
    exponent = tl.minimum(tl.maximum(exponent, -127.0), 126.0)
    whole = tl.floor(exponent)
    return tl.exp2((exponent - whole).to(tl.float32)) * power_of_two(whole.to(tl.int32))


@triton.jit
def split(x: tensor) -> tuple[tensor, tensor]:
    """A mantissa under 1 and a float64 exponent. Zero, infinity and NaN are their own mantissas."""
    tiny = x < FLOOR
    word = bits(tl.where(tiny, x * HEADROOM, x))
    mantissa = ((word & 0x7FFFFF) | HALF_BITS).to(tl.float32, bitcast=True)
    exponent = (word >> 23) - tl.where(tiny, 126 + LIFT, 126)
    return tl.where((word == 0) | (word >= INFINITY_BITS), x, mantissa), exponent.to(tl.float64)


@triton.jit
def raised(x: tensor, positive: tensor) -> tensor:
    return tl.where(positive & (x < FLOOR), FLOOR, x)


@triton.jit
def scale_of(m: Memory, number: tensor, rows: tensor) -> Scale:
    """Of an operation, or of a vector of ones if its number is -1."""
    there, p = when(number >= 0), m.ranges + number * 3 * m.stride + rows
    top = tl.load(p, there, HALF_BITS)
    least = (-tl.load(p + m.stride, there, 0) + INFINITY_BITS).to(tl.float32, bitcast=True)
    error = tl.load(p + 2 * m.stride, there, 0).to(tl.float32, bitcast=True)
    shift = tl.minimum((top >> 23) - 126, 126)
    by = power_of_two(-shift)
    error = tl.where(top >= INFINITY_BITS, INFINITY, tl.where(least >= error * DWARFS, 0.0, error * by))
    return Scale(by, tl.load(m.levels + number * m.stride + rows, there, 0.0) + shift.to(tl.float64), error, top > 0)


@triton.jit
def codes_of(m: Memory, variable: tensor, rows: tensor) -> tensor:
    return tl.load(m.codes + variable * m.stride + rows, when(variable >= 0), -1)


@triton.jit
def operand(
    m: Memory, op: Op, codes: tensor, a_by: tensor, b_by: tensor, rows: tensor, columns: tensor, T: tl.constexpr
) -> tensor:
    """A sum's children, at most 1. Past the last of them it holds nothing of use."""
    inside = columns < op.width
    width = op.width // T.align * T.align  # The same where there is a table, but now known to be aligned.
    table = m.leaves + op.table // T.align * T.align + (codes.to(tl.int64) * width + columns)
    leaf = tl.load(table, (codes >= 0) & (columns < width), 1.0)
    a = tl.load(cells(m.value, m, op.a_at, rows, columns), inside & when(op.a >= 0), 1.0)
    b = tl.load(cells(m.value, m, op.b_at, rows, columns), inside & when(op.b >= 0), 1.0)
    return raised((a * a_by) * (b * b_by) * leaf, tl.minimum(tl.minimum(a, b), leaf) > 0)


@triton.jit
def stored_operand(m: Memory, op: Op, by: tensor, rows: tensor, columns: tensor, inside: tensor) -> tensor:
    """The same for a sparse sum, which has only `a`."""
    a = tl.load(cells(m.value, m, op.a_at, rows, columns), inside, 0.0)
    return raised(a * by, a > 0)


@triton.jit
def ratio(m: Memory, op: Op, rows: tensor, units: tensor, inside: tensor) -> tensor:
    """A sum's flows over its values, on its operand's scale. A value near the floor has next to no flow."""
    flow = tl.load(cells(m.flows, m, op.flow, rows, units), inside, 0.0)
    value = tl.load(cells(m.value, m, op.at, rows, units), inside, 0.0)
    return flow / tl.maximum(value * (1 / HEADROOM), FLOOR / 1024)
