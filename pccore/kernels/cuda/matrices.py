"""Matrix products on tensor cores, of numbers that are split into bfloat16 planes; and packing weights for them."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pccore.kernels.cuda import tiles
from pccore.kernels.cuda.ops import Op
from pccore.kernels.cuda.scaling import Memory, op_at, raised, small

PADDING = tl.constexpr(tiles.PADDING)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


class Planes(NamedTuple):
    high: Any
    middle: Any
    low: Any


@triton.jit
def planes(x: tensor, T: tl.constexpr) -> Planes:
    """The compiler drops those that a precision does not use."""
    if T.planes == 0:
        return Planes(x, x, x)
    else:
        high = x.to(tl.bfloat16)
        rest = x - high.to(tl.float32)
        middle = rest.to(tl.bfloat16)
        return Planes(high, middle, (rest - middle.to(tl.float32)).to(tl.bfloat16))


@triton.jit
def _dot(a: tensor, b: tensor, total: tensor) -> tensor:
    if INTERPRETED:  # NumPy has no bfloat16.
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, total, input_precision="ieee")


@triton.jit
def multiply(a: Planes, b: Planes, total: tensor, rest: tensor, T: tl.constexpr) -> tuple[tensor, tensor]:
    """Add to a sum that is `total + rest`. Tensor cores round down, so at full precision small terms are kept apart."""
    if T.planes == 3:
        rest = _dot(a.middle, b.middle, _dot(a.high, b.low, _dot(a.low, b.high, rest)))
        rest = _dot(a.high, b.middle, _dot(a.middle, b.high, rest))
    elif T.planes == 2:
        total = _dot(a.high, b.middle, _dot(a.middle, b.high, total))
    return _dot(a.high, b.high, total), rest


@triton.jit
def _packed(m: Memory, op: Op, units: tensor, columns: tensor) -> tuple[tensor, tensor, tensor]:
    """Places in the first plane, which of them there are, and the distance to the next plane."""
    height, width = tl.cdiv(op.units, PADDING) * PADDING, tl.cdiv(op.width, PADDING) * PADDING
    first = m.packed + op.pattern // PADDING * PADDING
    return (
        first + (units.to(tl.int64) * width + columns),
        (units < height) & (columns < width),
        height.to(tl.int64) * width,
    )


@triton.jit
def weights(m: Memory, op: Op, units: tensor, columns: tensor) -> Planes:
    p, inside, plane = _packed(m, op, units, columns)
    return Planes(tl.load(p, inside, 0.0), tl.load(p + plane, inside, 0.0), tl.load(p + 2 * plane, inside, 0.0))


@triton.jit
def edges_of(
    m: Memory, op: Op, unit: tensor, steps: tensor, columns: tensor, SLOTS: tl.constexpr, T: tl.constexpr
) -> tuple[tensor, tensor, tensor]:
    """For units some `steps` after one: an edge's number, how far past it theirs are, and which of them there are."""
    if SLOTS:
        inside = (unit + steps < op.units) & (columns < op.width)
        edges = tl.load(m.index + op.listing + ((unit + steps) * op.width + columns), inside, -1)
        return op.edge, edges, edges >= 0
    else:
        width = op.width // T.align * T.align
        first = op.edge // T.align * T.align + tl.cast(unit, tl.int64) * width
        return first, steps * width + columns, (unit + steps < op.units) & (columns < width)


@triton.jit
def pack(m: Memory, squares: tensor, parameters: tensor, T: tl.constexpr) -> None:
    square = squares + 3 * tl.program_id(0).to(tl.int64)
    op, steps = op_at(m, tl.load(square)), tl.arange(0, PADDING)[:, None]
    columns = small(square + 2) // PADDING * PADDING + tl.arange(0, T.counted)[None, :]
    for unit in range(small(square + 1), small(square + 1) + T.counted, PADDING):
        if op.listing < 0:
            first, edges, there = edges_of(m, op, unit, steps, columns, False, T)
            weight = tl.load(parameters + first + edges, there, 0.0)
        else:
            first, edges, there = edges_of(m, op, unit, steps, columns, True, T)
            weight = tl.load(parameters + first + edges, there, 0.0)
        parts = planes(raised(weight, weight > 0), T)
        p, inside, plane = _packed(m, op, unit + steps, columns)
        for number in tl.static_range(max(T.planes, 1)):
            tl.store(p + number * plane, parts[number], inside)
