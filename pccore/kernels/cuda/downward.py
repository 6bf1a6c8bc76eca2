"""The downward pass, which leaves every unit's flow in each row."""

import triton
import triton.language as tl
from triton.language import tensor

from pccore.kernels.cuda.lines import gather
from pccore.kernels.cuda.matrices import multiply, planes, weights
from pccore.kernels.cuda.ops import Op
from pccore.kernels.cuda.scaling import (
    DENSE,
    JOIN,
    SPARSE,
    Memory,
    cells,
    codes_of,
    factor_at,
    op_at,
    operand,
    picked,
    ratio,
    scale_of,
    stored_operand,
)
from pccore.kernels.cuda.upward import lane_of


@triton.jit(do_not_specialize=["first_lane"])
def downward(m: Memory, lanes: tensor, first_lane: tensor, T: tl.constexpr) -> None:
    stop, number, first, last, rows = lane_of(m, lanes, first_lane, T)
    while number > stop:
        number -= 1
        op = op_at(m, number)
        if op.kind == DENSE:
            _dense(m, op, rows, first, tl.minimum(last, op.width), T)
        elif op.kind == SPARSE:
            _sparse(m, op, rows, first, tl.minimum(last, op.width), T)
        else:
            _spread(m, op, rows, first, tl.minimum(last, op.units), T)
        tl.debug_barrier()


@triton.jit
def _pass_down(m: Memory, op: Op, rows: tensor, columns: tensor, inside: tensor, flows: tensor) -> None:
    if op.shared:
        tl.atomic_add(cells(m.flows, m, op.into, rows, columns), flows, inside, sem="relaxed")
    else:
        tl.store(cells(m.flows, m, op.into, rows, columns), flows, inside)


@triton.jit
def _dense(m: Memory, op: Op, rows: tensor, start: tensor, stop: tensor, T: tl.constexpr) -> None:
    a_by, b_by, codes = scale_of(m, op.a, rows).by, scale_of(m, op.b, rows).by, codes_of(m, op.variable, rows)
    for first in range(start, stop, T.units):
        columns, total = first + tl.arange(0, T.units)[None, :], tl.zeros((T.rows, T.units), tl.float32)
        rest = tl.zeros_like(total)
        for unit in range(0, op.units, T.depth):
            units = unit + tl.arange(0, T.depth)
            above = ratio(m, op, rows, units[None, :], units[None, :] < op.units)
            total, rest = multiply(planes(above, T), weights(m, op, units[:, None], columns), total, rest, T)
        total += rest
        _pass_down(
            m, op, rows, columns, columns < op.width, total * operand(m, op, codes, a_by, b_by, rows, columns, T)
        )


@triton.jit
def _sparse(m: Memory, op: Op, rows: tensor, start: tensor, stop: tensor, T: tl.constexpr) -> None:
    by = scale_of(m, op.a, rows).by
    for first in range(start, stop, T.strip):
        columns, inside, total = gather(m, op, by, rows, first, False, T)
        _pass_down(m, op, rows, columns, inside, total * stored_operand(m, op, by, rows, columns, inside))


@triton.jit
def _spread(m: Memory, op: Op, rows: tensor, start: tensor, stop: tensor, T: tl.constexpr) -> None:
    """From a product or a join to the children that do not share its flows."""
    for number in range(op.first, op.last):
        child = factor_at(m, number)
        if child.flow >= 0:
            last = tl.where(op.kind == JOIN, tl.minimum(stop, child.offset + child.units), stop)
            for first in range(tl.maximum(start, child.offset), last, T.strip):
                units = first + tl.arange(0, T.strip)[None, :]
                flows = tl.load(cells(m.flows, m, op.flow, rows, units), units < last, 0.0)
                own = picked(m, child, units - child.offset, units < last)
                tl.atomic_add(cells(m.flows, m, child.flow, rows, own), flows, units < last, sem="relaxed")
