"""Adding up the flows of edges and tables over rows. Nothing here waits for anything, so each is one launch."""

import triton
import triton.language as tl
from triton.language import tensor

from pccore.kernels.cuda import plan
from pccore.kernels.cuda.matrices import PADDING, edges_of, multiply, planes
from pccore.kernels.cuda.scaling import Memory, cells, codes_of, op_at, operand, ratio, scale_of, small, stored_operand

ROWS = tl.constexpr(32)  # At a time...
RUN = tl.constexpr(1024)  # ...and in one program.
EDGES = tl.constexpr(plan.EDGES)


@triton.jit
def _run(m: Memory) -> tuple[tensor, tensor]:
    return tl.program_id(1) * RUN, tl.minimum((tl.program_id(1) + 1) * RUN, m.stride)


@triton.jit
def _add(totals: tensor, counts: tensor, gain: tensor, inside: tensor) -> None:
    tl.atomic_add(totals, counts.to(totals.dtype.element_ty) * gain.to(totals.dtype.element_ty), inside, sem="relaxed")


@triton.jit
def _deliver(
    totals: tensor, weights: tensor, edges: tensor, counts: tensor, gain: tensor, inside: tensor, alone: tensor
) -> None:
    """If this program is the first and the only one to count these edges, their totals were not even cleared."""
    counts *= tl.load(weights + edges, inside, 0.0)
    if alone:
        tl.store(totals + edges, counts * tl.load(gain).to(tl.float32), inside)
    else:
        _add(totals + edges, counts, tl.load(gain), inside)


@triton.jit(do_not_specialize=["alone"])
def dense_counts(
    m: Memory, squares: tensor, parameters: tensor, totals: tensor, gain: tensor, alone: tensor, T: tl.constexpr
) -> None:
    square = squares + 3 * tl.program_id(0).to(tl.int64)
    op = op_at(m, tl.load(square))
    steps = tl.arange(0, T.counted)[:, None]
    units = small(square + 1) + steps
    columns = small(square + 2) // PADDING * PADDING + tl.arange(0, T.counted)[None, :]
    start, stop = _run(m)
    total = tl.zeros((T.counted, T.counted), tl.float32)
    rest = tl.zeros_like(total)
    for first in range(start, stop, ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        a, b = scale_of(m, op.a, rows), scale_of(m, op.b, rows)
        x = operand(m, op, codes_of(m, op.variable, rows), a.by, b.by, rows, columns, T)
        above = ratio(m, op, first + tl.arange(0, ROWS)[None, :], units, units < op.units)
        total, rest = multiply(planes(above, T), planes(x, T), total, rest, T)
    if op.listing < 0:
        edge, edges, there = edges_of(m, op, small(square + 1), steps, columns, False, T)
        _deliver(totals + edge, parameters + edge, edges, total + rest, gain, there, alone)
    else:
        edge, edges, there = edges_of(m, op, small(square + 1), steps, columns, True, T)
        _deliver(totals + edge, parameters + edge, edges, total + rest, gain, there, alone)


@triton.jit(do_not_specialize=["alone"])
def sparse_counts(m: Memory, runs: tensor, parameters: tensor, totals: tensor, gain: tensor, alone: tensor) -> None:
    run = runs + 2 * tl.program_id(0).to(tl.int64)
    op = op_at(m, tl.load(run))
    edges = tl.load(run + 1) + tl.arange(0, EDGES)[None, :]
    there = edges < op.edges
    columns = tl.load(m.index + op.listing + 2 * op.edges + edges, there, 0)
    units = tl.load(m.index + op.listing + 4 * op.edges + edges, there, 0)
    start, stop = _run(m)
    total = tl.zeros((ROWS, EDGES), tl.float32)
    for first in range(start, stop, ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        x = stored_operand(m, op, scale_of(m, op.a, rows).by, rows, columns, there)
        total += x * ratio(m, op, rows, units, there)
    _deliver(totals + op.edge, parameters + op.edge, edges, tl.sum(total, 0, keep_dims=True), gain, there, alone)


@triton.jit
def table_counts(m: Memory, strips: tensor, totals: tensor, gain: tensor, T: tl.constexpr) -> None:
    """The first two categories are often most of the data, and their rows would queue for the same addresses."""
    strip = strips + 5 * tl.program_id(0).to(tl.int64)
    width, variable, flow = small(strip) // T.align * T.align, tl.load(strip + 1), tl.load(strip + 2)
    units = small(strip + 4) // PADDING * PADDING + tl.arange(0, T.counted)[None, :]
    table, inside = totals + tl.load(strip + 3) // T.align * T.align + units, units < width
    start, stop = _run(m)
    zeros, ones = tl.zeros((ROWS, T.counted), tl.float32), tl.zeros((ROWS, T.counted), tl.float32)
    for first in range(start, stop, ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        codes, flows = codes_of(m, variable, rows), tl.load(cells(m.flows, m, flow, rows, units), inside, 0.0)
        zeros += tl.where(codes == 0, flows, 0.0)
        ones += tl.where(codes == 1, flows, 0.0)
        _add(table + codes.to(tl.int64) * width, flows, tl.load(gain), inside & (codes > 1))
    _add(table, tl.sum(zeros, 0, keep_dims=True), tl.load(gain), inside)
    seen = tl.sum(ones, 0, keep_dims=True)
    _add(table + width, seen, tl.load(gain), inside & (seen != 0))  # There may be only one category.
