"""Matrix products on tensor cores, of numbers that are split into bfloat16 planes; and packing weights for them."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pccore.kernels.cuda import tiles
from pccore.kernels.cuda.ops import Op
from pccore.kernels.cuda.scaling import Memory, op_at, raised, small, when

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
def multiply(a: Planes, b: Planes, total: tensor, T: tl.constexpr) -> tensor:
    if T.planes == 3:
        # Tensor cores round towards zero, so a long sum is kept outside them, and small terms go first.
        part = _dot(a.low, b.high, tl.zeros_like(total))
        part = _dot(a.high, b.low, part)
        part = _dot(a.middle, b.middle, part)
        part = _dot(a.middle, b.high, part)
        part = _dot(a.high, b.middle, part)
        return total + _dot(a.high, b.high, part)
    else:
        if T.planes == 2:
            total = _dot(a.high, b.middle, _dot(a.middle, b.high, total))
        return _dot(a.high, b.high, total)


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
def edges_of(m: Memory, op: Op, units: tensor, columns: tensor) -> tuple[tensor, tensor]:
    """The numbers of a dense operation's edges, and which of them there are."""
    inside, cell = (units < op.units) & (columns < op.width), units.to(tl.int64) * op.width + columns
    edge = tl.where(op.index < 0, cell, tl.load(m.index + op.index + cell, inside & when(op.index >= 0), -1))
    return op.edge + edge, inside & (edge >= 0)


@triton.jit
def pack(m: Memory, squares: tensor, parameters: tensor, T: tl.constexpr) -> None:
    square = squares + 3 * tl.program_id(0).to(tl.int64)
    op = op_at(m, tl.load(square))
    columns = small(square + 2) // PADDING * PADDING + tl.arange(0, T.counted)[None, :]
    for first in range(0, T.counted, PADDING):
        units = small(square + 1) + first + tl.arange(0, PADDING)[:, None]
        edge, there = edges_of(m, op, units, columns)
        weight = tl.load(parameters + edge, there, 0.0)
        parts = planes(raised(weight, weight > 0), T)
        p, inside, plane = _packed(m, op, units, columns)
        for number in tl.static_range(max(T.planes, 1)):
            tl.store(p + number * plane, parts[number], inside)
