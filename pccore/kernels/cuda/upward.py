"""The upward pass."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pccore.kernels.cuda.lines import gather
from pccore.kernels.cuda.matrices import multiply, planes, weights
from pccore.kernels.cuda.ops import Factor, Op
from pccore.kernels.cuda.scaling import (
    DENSE,
    FLOOR,
    HEADROOM,
    INFINITY,
    INFINITY_BITS,
    JOIN,
    LIFT,
    LN2,
    LONG_PRODUCT,
    SPARSE,
    STORED,
    SUPPLIED,
    TABLE,
    Memory,
    bits,
    cells,
    codes_of,
    factor_at,
    op_at,
    operand,
    picked,
    power,
    raised,
    scale_of,
    split,
    when,
)


class Part(NamedTuple):
    """What one program does of an operation."""

    number: Any
    rows: Any  # [row, 1]
    first: Any
    last: Any


@triton.jit
def lane_of(m: Memory, lanes: tensor, first_lane: tensor, T: tl.constexpr) -> tuple[tensor, ...]:
    """This program's first and last operation, first and last unit, and rows."""
    tiles = m.stride // T.rows
    p = lanes + 4 * (first_lane + tl.program_id(0) // tiles)
    rows = tl.program_id(0) % tiles * T.rows + tl.arange(0, T.rows)[:, None]
    return tl.load(p), tl.load(p + 1), tl.load(p + 2) // 16 * 16, tl.load(p + 3), rows


@triton.jit(do_not_specialize=["first_lane"])
def upward(m: Memory, lanes: tensor, first_lane: tensor, T: tl.constexpr) -> None:
    number, stop, first, last, rows = lane_of(m, lanes, first_lane, T)
    while number < stop:
        op = op_at(m, number)
        part = Part(number.to(tl.int64), rows, first, tl.minimum(last, op.units))
        if op.kind == DENSE:
            _dense(m, op, part, T)
        elif op.kind == SPARSE:
            _sparse(m, op, part, T)
        elif op.kind == JOIN:
            _join(m, op, part, T)
        else:
            _product(m, op, part, T)
        tl.debug_barrier()
        number += 1


@triton.jit(do_not_specialize=["root"])
def score(m: Memory, root: tensor, T: tl.constexpr) -> None:
    """Each row's log-probability, or NaN if it must be redone; and the flow that the downward pass starts from."""
    rows, op = tl.program_id(0) * T.rows + tl.arange(0, T.rows), op_at(m, root)
    scale = scale_of(m, root.to(tl.int64), rows)
    value = tl.load(m.value + op.at * m.stride + rows) * scale.by
    log_prob = tl.log(value.to(tl.float64)) + scale.level * tl.full((), LN2, tl.float64)
    tl.store(m.scores + rows, tl.where(scale.error == 0, log_prob, float("nan")))
    flow = tl.where((scale.error == 0) & scale.possible, tl.load(m.weights + rows), 0.0)
    tl.store(m.flows + op.flow * m.stride + rows, flow)


@triton.jit
def _put(
    m: Memory, op: Op, rows: tensor, units: tensor, inside: tensor, values: tensor, top: tensor, least: tensor
) -> tuple[tensor, tensor]:
    """Store a tile, and widen the range so far to hold it."""
    tl.store(cells(m.value, m, op.at, rows, units), values, inside)
    word = tl.where(inside, bits(values), 0)
    top = tl.maximum(top, tl.max(word, 1, keep_dims=True))
    return top, tl.maximum(least, tl.max(tl.where(word > 0, INFINITY_BITS - word, 0), 1, keep_dims=True))


@triton.jit
def _finish(m: Memory, op: Op, part: Part, top: tensor, least: tensor, error: tensor, level: tensor) -> None:
    p = m.ranges + part.number * 3 * m.stride + part.rows
    tl.store(m.levels + part.number * m.stride + part.rows, level)
    if part.last - part.first == op.units:
        tl.store(p, top)
        tl.store(p + m.stride, least)
        tl.store(p + 2 * m.stride, bits(error))
    else:
        tl.atomic_max(p, top, sem="relaxed")
        tl.atomic_max(p + m.stride, least, sem="relaxed")
        tl.atomic_max(p + 2 * m.stride, bits(error), sem="relaxed")


@triton.jit
def _sum_error(op: Op, operand_error: tensor) -> tensor:
    """Each weight may have been raised too."""
    return (operand_error + (op.width + 2) * FLOOR) * HEADROOM


@triton.jit
def _dense(m: Memory, op: Op, part: Part, T: tl.constexpr) -> None:
    rows = part.rows
    a, b, codes = scale_of(m, op.a, rows), scale_of(m, op.b, rows), codes_of(m, op.variable, rows)
    top, least = tl.zeros_like(rows), tl.zeros_like(rows)
    for first in range(part.first, part.last, T.units):
        units, total = first + tl.arange(0, T.units)[None, :], tl.zeros((T.rows, T.units), tl.float32)
        rest = tl.zeros_like(total)
        for column in range(0, op.width, T.depth):
            columns = column + tl.arange(0, T.depth)
            x = operand(m, op, codes, a.by, b.by, rows, columns[None, :], T)
            x = tl.where(columns[None, :] < op.width, x * HEADROOM, 0.0)
            total, rest = multiply(planes(x, T), weights(m, op, units, columns[:, None]), total, rest, T)
        top, least = _put(m, op, rows, units, units < op.units, total + rest, top, least)
    error = _sum_error(op, a.error + b.error + tl.where(a.error > 0, a.error * b.error, 0.0))
    _finish(m, op, part, top, least, error, a.level + b.level - LIFT)


@triton.jit
def _sparse(m: Memory, op: Op, part: Part, T: tl.constexpr) -> None:
    a = scale_of(m, op.a, part.rows)
    top, least = tl.zeros_like(part.rows), tl.zeros_like(part.rows)
    for first in range(part.first, part.last, T.strip):
        units, inside, total = gather(m, op, a.by, part.rows, first, True, T)
        top, least = _put(m, op, part.rows, units, inside, total, top, least)
    _finish(m, op, part, top, least, _sum_error(op, a.error), a.level - LIFT)


@triton.jit
def _join(m: Memory, op: Op, part: Part, T: tl.constexpr) -> None:
    """A sum's children end to end, on the scale of the largest."""
    rows = part.rows
    level = tl.full((T.rows, 1), -INFINITY, tl.float64)
    for number in range(op.first, op.last):
        scale = scale_of(m, factor_at(m, number).source, rows)
        level = tl.where(scale.possible, tl.maximum(level, scale.level), level)
    level = tl.where(level == -INFINITY, 0.0, level)
    top, least, error = tl.zeros_like(rows), tl.zeros_like(rows), tl.zeros((T.rows, 1), tl.float32)
    for number in range(op.first, op.last):
        child = factor_at(m, number)
        scale = scale_of(m, child.source, rows)
        share = power(tl.minimum(scale.level - level, 0.0))
        # Where the share is too small for a float32, the error may still be huge.
        error += scale.error * tl.maximum(share, FLOOR)
        last = tl.minimum(part.last, child.offset + child.units)
        for first in range(tl.maximum(part.first, child.offset), last, T.strip):
            units = first + tl.arange(0, T.strip)[None, :]
            x = tl.load(cells(m.value, m, child.at, rows, units - child.offset), units < last, 0.0)
            top, least = _put(m, op, rows, units, units < last, raised(x * scale.by * share, x > 0), top, least)
    _finish(m, op, part, top, least, error + FLOOR, level)


@triton.jit
def _product(m: Memory, op: Op, part: Part, T: tl.constexpr) -> None:
    """Each unit has its own exponent until the end. A long product goes round twice, first to find the largest."""
    rows = part.rows
    level = tl.full((T.rows, 1), -INFINITY, tl.float64)
    top, least, error = tl.zeros_like(rows), tl.zeros_like(rows), tl.zeros((T.rows, 1), tl.float32)
    for storing in range((op.kind != LONG_PRODUCT).to(tl.int32), 2):
        for first in range(part.first, part.last, T.strip):
            units = first + tl.arange(0, T.strip)[None, :]
            mantissa, exponent, doubt, bound = _factors(m, op, rows, units, T)
            if storing:
                level = tl.where(op.kind != LONG_PRODUCT, bound, tl.where(level == -INFINITY, 0.0, level))
                x = raised(mantissa * power(exponent - level), mantissa > 0)
                x = tl.where(exponent == exponent, x, float("nan"))
                top, least = _put(m, op, rows, units, units < op.units, x, top, least)
                error = tl.maximum(error, tl.max(tl.where(units < op.units, x * doubt, 0.0), 1, keep_dims=True))
            else:
                known = tl.where((mantissa > 0) & (units < op.units), exponent, -INFINITY)
                level = tl.maximum(level, tl.max(known, 1, keep_dims=True))
    _finish(m, op, part, top, least, error + FLOOR, level)


@triton.jit
def _factors(m: Memory, op: Op, rows: tensor, units: tensor, T: tl.constexpr) -> tuple[tensor, ...]:
    """Their product's mantissa, exponent and relative error, and a level that no unit of it passes."""
    inside = units < op.units
    mantissa, exponent = tl.full((T.rows, T.strip), 1.0, tl.float32), tl.zeros((T.rows, T.strip), tl.float64)
    doubt, bound = tl.zeros((T.rows, T.strip), tl.float32), tl.zeros((T.rows, 1), tl.float64)
    for number in range(op.first, op.last):
        factor = factor_at(m, number)
        own = picked(m, factor, units, inside)
        if factor.kind == STORED:
            scale = scale_of(m, factor.source, rows)
            x = tl.load(cells(m.value, m, factor.at, rows, own), inside, 0.0)
            x = raised(x * scale.by, x > 0)
            doubt = tl.minimum(doubt + scale.error / tl.maximum(x, FLOOR) * (1 + doubt), 3e38)
            exponent += scale.level
            bound += scale.level
        elif factor.kind == SUPPLIED:
            logarithm = tl.load(cells(m.supplied, m, factor.at, rows, own), inside, 0.0)
            x = tl.where(logarithm == -INFINITY, 0.0, 1.0)
            exponent += tl.where(logarithm == -INFINITY, 0.0, logarithm * tl.full((), 1 / LN2, tl.float64))
        else:
            x = _leaf(m, factor, rows, own, inside)
        fraction, whole = split(x)
        mantissa *= fraction
        halved = mantissa < 0.5
        mantissa = tl.where(halved, 2 * mantissa, mantissa)
        exponent += tl.where(halved, whole - 1, whole)
    return mantissa, exponent, doubt, bound


@triton.jit
def _leaf(m: Memory, factor: Factor, rows: tensor, units: tensor, inside: tensor) -> tensor:
    codes = codes_of(m, factor.source, rows)
    category = tl.where(factor.kind == TABLE, codes, 0).to(tl.int64)
    x = tl.load(m.leaves + factor.at + (category * factor.units + units), inside & (codes >= 0), 1.0)
    return tl.where(when(factor.kind == TABLE) | (codes < 0), x, (x == codes).to(tl.float32))
