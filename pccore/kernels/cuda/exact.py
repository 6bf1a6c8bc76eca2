"""The slow, sure way, for the few rows that one scale a block cannot hold: a float64 logarithm, to base 2, a unit.

It is launched after every pass, so that the host need not ask whether there are any such rows.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pccore.circuit.structure import Kind
from pccore.kernels import graph
from pccore.kernels.cuda.scaling import INFINITY, LN2, SUPPLIED, TABLE, power, split, when
from pccore.kernels.graph import Graph

INPUT, SUM, DENSE = tl.constexpr(int(Kind.INPUT)), tl.constexpr(int(Kind.SUM)), tl.constexpr(graph.DENSE)
UNITS, LINES, EDGES = tl.constexpr(128), tl.constexpr(16), tl.constexpr(32)


class Pass(NamedTuple):
    """The part of a `Memory` that is needed here."""

    stride: Any
    codes: Any
    supplied: Any
    weights: Any
    scores: Any
    leaves: Any


class Job(NamedTuple):
    source: Any  # [block] Where an input's values come from...
    source_at: Any  # ...and their place there.
    parameters: Any
    gain: Any
    totals: Any
    report: Any  # [reported unit, row]
    reported: Any


class Row(NamedTuple):
    number: Any
    logs: Any
    flows: Any
    joined: Any  # The values of one sum's children, end to end...
    below: Any  # ...and what it passes to them.


@triton.jit(do_not_specialize=["count", "blocks", "widest", "reports", "descend", "accumulate"])
def redo(
    m: Pass,
    g: Graph,
    job: Job,
    scratch: tensor,
    count: tensor,
    blocks: tensor,
    widest: tensor,
    reports: tensor,
    descend: tensor,
    accumulate: tensor,
) -> None:
    units = tl.load(g.unit_start + blocks)
    own = scratch + tl.program_id(0) * 2 * (units + widest)
    for number in range(tl.program_id(0), count, tl.num_programs(0)):
        score = tl.load(m.scores + number)
        if score != score:
            row = Row(number, own, own + units, own + 2 * units, own + 2 * units + widest)
            for block in range(blocks):
                _upward(m, g, job, row, block)
                tl.debug_barrier()
            root = tl.load(row.logs + units - 1)
            tl.store(m.scores + number, root * tl.full((), LN2, tl.float64))
            if (descend != 0) & (root > -INFINITY):
                tl.store(row.flows + units - 1, tl.load(m.weights + number) * tl.load(job.gain))
                for block in range(blocks):
                    tl.debug_barrier()
                    _downward(m, g, job, row, blocks - 1 - block, when(accumulate != 0))
                for first in range(0, reports, UNITS):
                    places = first + tl.arange(0, UNITS).to(tl.int64)
                    flows = tl.load(row.flows + tl.load(job.reported + places, places < reports, 0))
                    tl.store(job.report + places * count + number, flows, places < reports)
            tl.debug_barrier()


@triton.jit
def _span(starts: tensor, number: tensor) -> tuple[tensor, tensor]:
    return tl.load(starts + number), tl.load(starts + number + 1)


@triton.jit
def _factor(g: Graph, link: tensor, units: tensor, inside: tensor) -> tensor:
    at = tl.load(g.index_at + link)
    own = tl.where(at < 0, units, tl.load(g.picks + at + units, inside & when(at >= 0), 0))
    return tl.load(g.unit_start + tl.load(g.child + link)) + own


@triton.jit
def _upward(m: Pass, g: Graph, job: Job, row: Row, block: tensor) -> None:
    start, stop = _span(g.unit_start, block)
    kind, size = tl.load(g.kind + block), stop - start
    first_link, last_link = _span(g.child_start, block)
    if kind == SUM:
        _move(g, row, block, True)
        for first in range(0, size, LINES):
            lines = first + tl.arange(0, LINES)
            tl.store(row.logs + start + lines, _sums(g, job, row, block, lines, lines < size), lines < size)
    for first in range(0, size, UNITS):
        units = first + tl.arange(0, UNITS)
        inside, logs = units < size, tl.zeros((UNITS,), tl.float64)
        if kind == INPUT:
            logs = _inputs(m, g, job, row, block, units, size)
        for link in range(first_link, tl.where(kind == SUM, first_link, last_link)):
            logs += tl.load(row.logs + _factor(g, link, units, inside), inside, 0.0)
        tl.store(row.logs + start + units, logs, inside & when(kind != SUM))
        tl.store(row.flows + start + units, 0.0, inside)


@triton.jit
def _inputs(m: Pass, g: Graph, job: Job, row: Row, block: tensor, units: tensor, size: tensor) -> tensor:
    source, at, inside = tl.load(job.source + block), tl.load(job.source_at + block), units < size
    if source == SUPPLIED:
        logs = tl.load(m.supplied + (at + units) * m.stride + row.number, inside, 0.0) / tl.full((), LN2, tl.float64)
    else:
        code = tl.load(m.codes + tl.load(g.variable + block) * m.stride + row.number)
        x = tl.load(m.leaves + at + tl.where(source == TABLE, code * size, 0) + units, inside & when(code >= 0), 1.0)
        logs = tl.log2(tl.where((source == TABLE) | (code < 0), x, (x == code).to(tl.float32)).to(tl.float64))
    return logs


@triton.jit
def _move(g: Graph, row: Row, block: tensor, GATHER: tl.constexpr) -> None:
    """Gather the values of a sum's children, or give them their flows."""
    first_link, last_link = _span(g.child_start, block)
    for link in range(first_link, last_link):
        start, stop = _span(g.unit_start, tl.load(g.child + link))
        at = tl.load(g.link_start + link) - tl.load(g.link_start + first_link)
        for first in range(0, stop - start, UNITS):
            units = first + tl.arange(0, UNITS)
            inside = units < stop - start
            if GATHER:
                tl.store(row.joined + at + units, tl.load(row.logs + start + units, inside), inside)
                tl.store(row.below + at + units, 0.0, inside)
            else:
                tl.atomic_add(row.flows + start + units, tl.load(row.below + at + units, inside), inside, sem="relaxed")
    tl.debug_barrier()


@triton.jit
def _lines(g: Graph, block: tensor, lines: tensor, inside: tensor) -> tuple[tensor, tensor, tensor]:
    """Some units' first edges and lengths, and where their columns are."""
    group = tl.load(g.group + block)
    starts = g.row_start + tl.load(g.group_row + group) + lines
    first = tl.load(starts, inside, 0)
    return first[:, None], (tl.load(starts + 1, inside, 0) - first)[:, None], tl.load(g.column_at + group)


@triton.jit
def _terms(
    g: Graph, job: Job, row: Row, first: tensor, length: tensor, column_at: tensor, step: tensor
) -> tuple[tensor, tensor, tensor, tensor]:
    """For some edges: their numbers and columns, and the mantissa and exponent of weight times child."""
    steps = step + tl.arange(0, EDGES)[None, :]
    edge, there, listed = first + steps, steps < length, when(column_at != DENSE)
    column = tl.where(listed, tl.load(g.column + tl.where(listed, column_at, 0) + edge, there & listed, 0), steps)
    mantissa, exponent = split(tl.load(job.parameters + edge, there, 0.0))
    return edge, column, mantissa, exponent + tl.load(row.joined + column, mantissa != 0, -INFINITY)


@triton.jit
def _sums(g: Graph, job: Job, row: Row, block: tensor, lines: tensor, inside: tensor) -> tensor:
    first, length, column_at = _lines(g, block, lines, inside)
    top, total = tl.full((LINES,), -1e300, tl.float64), tl.zeros((LINES,), tl.float64)
    for step in range(0, tl.max(length), EDGES):
        _, _, mantissa, exponent = _terms(g, job, row, first, length, column_at, step)
        higher = tl.maximum(top, tl.max(exponent, 1))
        terms = tl.where(exponent == exponent, mantissa * power(exponent - higher[:, None]), float("nan"))
        total, top = total * power(top - higher) + tl.sum(terms, 1), higher
    return top + tl.log2(total)


@triton.jit
def _downward(m: Pass, g: Graph, job: Job, row: Row, block: tensor, accumulate: tensor) -> None:
    start, stop = _span(g.unit_start, block)
    kind, size = tl.load(g.kind + block), stop - start
    if kind == SUM:
        _move(g, row, block, True)
        for first in range(0, size, LINES):
            lines = first + tl.arange(0, LINES)
            _share_out(g, job, row, block, lines, start, lines < size, accumulate)
        tl.debug_barrier()
        _move(g, row, block, False)
    else:
        first_link, last_link = _span(g.child_start, block)
        for first in range(0, size, UNITS):
            units = first + tl.arange(0, UNITS)
            flows = tl.load(row.flows + start + units, units < size, 0.0)
            for link in range(first_link, last_link):
                tl.atomic_add(row.flows + _factor(g, link, units, units < size), flows, units < size, sem="relaxed")
            if accumulate & (tl.load(job.source + block) == TABLE):
                code = tl.load(m.codes + tl.load(g.variable + block) * m.stride + row.number)
                table = job.totals + tl.load(g.flow_start + tl.load(g.group + block)) + code * size
                tl.atomic_add(table + units, flows, (units < size) & when(code >= 0), sem="relaxed")


@triton.jit
def _share_out(
    g: Graph, job: Job, row: Row, block: tensor, lines: tensor, start: tensor, inside: tensor, accumulate: tensor
) -> None:
    flow = tl.load(row.flows + start + lines, inside, 0.0)
    value = tl.load(row.logs + start + lines, flow != 0, 0.0)[:, None]
    first, length, column_at = _lines(g, block, lines, flow != 0)
    for step in range(0, tl.max(length), EDGES):
        edge, column, mantissa, exponent = _terms(g, job, row, first, length, column_at, step)
        passed = flow[:, None] * (mantissa * power(exponent - value))
        tl.atomic_add(row.below + column, passed, passed != 0, sem="relaxed")
        tl.atomic_add(job.totals + edge, passed, (passed != 0) & accumulate, sem="relaxed")
