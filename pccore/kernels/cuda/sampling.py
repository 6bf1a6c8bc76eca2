"""Sampling is a downward pass in which a row reaches at most one unit of each block.

That unit's number plus one, or zero, takes the place of the block's first flow.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pccore.kernels import graph
from pccore.kernels.cuda.ops import Op
from pccore.kernels.cuda.scaling import (
    DENSE,
    JOIN,
    SPARSE,
    Memory,
    codes_of,
    factor_at,
    op_at,
    operand,
    picked,
    scale_of,
    when,
)
from pccore.kernels.cuda.upward import lane_of
from pccore.kernels.graph import Graph

OPTIONS, DRAWS = tl.constexpr(32), tl.constexpr(64)
INDICATORS = tl.constexpr(graph.INDICATORS)


@triton.jit
def _reconsider(
    shares: tensor,
    options: tensor,
    total: tensor,
    choice: tensor,
    key: tensor,
    rows: tensor,
    place: tensor,
    step: tensor,
) -> tuple[tensor, tensor]:
    """Go on choosing by shares, a few options at a time. Randomness depends on the key, the row and the place alone."""
    zeros = tl.zeros(rows.shape, tl.uint32)
    counters = (
        rows.to(tl.uint32),
        (rows >> 32).to(tl.uint32),
        zeros + place.to(tl.uint32),
        zeros + tl.cast(step, tl.uint32),
    )
    word, _, _, _ = tl.philox(key, counters[0], counters[1], counters[2], counters[3])
    reached = tl.where(shares > 0, total + tl.cumsum(shares, 1), 0.0)
    more = tl.maximum(total, tl.max(reached, 1, keep_dims=True))
    point = (word >> 9).to(tl.float32) * 2.0**-23 * more
    first = tl.min(tl.where(reached > point, options, 2**31 - 1), 1, keep_dims=True)
    return more, tl.where((point >= total) & (more > total), first, choice)


@triton.jit(do_not_specialize=["first_lane", "key", "first_row"])
def descend(
    m: Memory,
    lanes: tensor,
    first_lane: tensor,
    g: Graph,
    parameters: tensor,
    key: tl.int64,
    first_row: tl.int64,
    EVIDENCE: tl.constexpr,
    T: tl.constexpr,
) -> None:
    stop, number, first, _, rows = lane_of(m, lanes, first_lane, T)
    while (number > stop) & (first == 0):
        number -= 1
        op = op_at(m, number)
        unit = tl.load(m.flows + op.flow * m.stride + rows).to(tl.int32) - 1
        if (op.kind == DENSE) | (op.kind == SPARSE):
            column = _child(m, g, op, parameters, unit, rows, key, first_row, number, EVIDENCE, T)
            tl.store(m.flows + op.into * m.stride + rows, column + 1, (unit >= 0) | when(op.shared == 0))
        else:
            for place in range(op.first, op.last):
                child = factor_at(m, place)
                reached = (unit >= child.offset) & (when(op.kind != JOIN) | (unit < child.offset + child.units))
                own = picked(m, child, unit - child.offset, reached)
                tl.store(m.flows + child.flow * m.stride + rows, own + 1, reached & when(child.flow >= 0))
        tl.debug_barrier()


@triton.jit
def _child(
    m: Memory,
    g: Graph,
    op: Op,
    parameters: tensor,
    unit: tensor,
    rows: tensor,
    key: tensor,
    first_row: tensor,
    number: tensor,
    EVIDENCE: tl.constexpr,
    T: tl.constexpr,
) -> tensor:
    first = tl.load(g.row_start + op.row + unit, unit >= 0, 0)
    length = (tl.load(g.row_start + op.row + unit + 1, unit >= 0, 0) - first).to(tl.int32)
    total, choice = tl.zeros((T.rows, 1), tl.float32), tl.full((T.rows, 1), -1, tl.int32)
    for step in range(0, tl.max(length), OPTIONS):
        steps = step + tl.arange(0, OPTIONS)[None, :]
        listed = tl.load(g.column + op.column + (first - op.edge) + steps, (steps < length) & when(op.column >= 0), 0)
        columns = tl.where(op.column >= 0, listed, tl.minimum(steps, op.width - 1))
        shares = tl.load(parameters + first + steps, steps < length, 0.0) * 2.0**100
        if EVIDENCE:
            a, b = scale_of(m, op.a, rows), scale_of(m, op.b, rows)
            shares *= operand(m, op, codes_of(m, op.variable, rows), a.by, b.by, rows, columns, T)
        total, choice = _reconsider(shares, columns, total, choice, key, first_row + rows.to(tl.int64), number, step)
    return choice


@triton.jit(do_not_specialize=["count", "variables", "key", "first_row"])
def draw(
    g: Graph,
    parameters: tensor,
    units: tensor,
    blocks: tensor,
    out: tensor,
    count: tensor,
    variables: tensor,
    key: tl.int64,
    first_row: tl.int64,
) -> None:
    """From `units` [variable, row] of `blocks`, where they are tables or indicators, into `out` [row, variable]."""
    variable = tl.program_id(0) % variables
    rows = (tl.program_id(0) // variables * DRAWS + tl.arange(0, DRAWS)[:, None]).to(tl.int64)
    place, inside = variable.to(tl.int64) * count + rows, rows < count
    block = tl.load(blocks + place, inside, 0)
    group, start = tl.load(g.group + block), tl.load(g.unit_start + block)
    size, categories = tl.load(g.unit_start + block + 1) - start, tl.load(g.categories + group, inside, 0).to(tl.int32)
    table = parameters + tl.load(g.parameter_start + group) + tl.load(units + place, inside, 0) - start
    total, choice = tl.zeros((DRAWS, 1), tl.float32), tl.load(table, categories == INDICATORS, -1).to(tl.int32)
    for step in range(0, tl.max(categories), OPTIONS):
        options = step + tl.arange(0, OPTIONS)[None, :]
        shares = tl.load(table + options * size, options < categories, 0.0)
        total, choice = _reconsider(shares, options, total, choice, key, first_row + rows, -1 - variable, step)
    tl.store(out + rows * variables + variable, choice, choice >= 0)
