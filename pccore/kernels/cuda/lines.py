"""Sparse sums, which go upward by unit and downward by column in the same way."""

import triton
import triton.language as tl
from triton.language import tensor

from pccore.kernels.cuda.ops import Op
from pccore.kernels.cuda.scaling import HEADROOM, Memory, raised, ratio, stored_operand


@triton.jit
def gather(
    m: Memory, op: Op, by: tensor, rows: tensor, first: tensor, UPWARD: tl.constexpr, T: tl.constexpr
) -> tuple[tensor, tensor, tensor]:
    """For a strip of lines: their units or columns, which of them there are, and their weighted sums."""
    count, places = op.units + op.width, first + tl.arange(0, T.strip)[None, :]
    inside = places < (op.units if UPWARD else op.width)
    line = m.index + op.pattern + (0 if UPWARD else op.units)
    entries = m.index + op.listing + tl.load(line + count + places, inside, 0)
    length = tl.load(line + 2 * count + places, inside, 0)
    total = tl.zeros((T.rows, T.strip), tl.float32)
    for step in tl.range(0, tl.load(line + 2 * count + first), num_stages=1, loop_unroll_factor=2):
        there = step < length
        weight = tl.load(m.edges + op.edge + tl.load(entries + step, there, 0), there, 0.0)
        other = tl.load(entries + 2 * op.edges + step, there, 0)
        if UPWARD:
            total += raised(weight, weight > 0) * HEADROOM * stored_operand(m, op, by, rows, other, there)
        else:
            total += weight * ratio(m, op, rows, other, there)
    return tl.load(line + places, inside, 0), inside, total
