"""The interpreter that carries tiles of rows through a program."""

from enum import IntEnum

import numpy as np

from pccore.kernels.cpu import bunches, leaves, scaled, sums, wide
from pccore.kernels.cpu.across import gather_strip
from pccore.kernels.cpu.fetching import want, want_rows
from pccore.kernels.cpu.jit import kernel, routine
from pccore.kernels.cpu.lanes import (
    FLUSH_DENORMALS,
    STRIP,
    TILE,
    Floats,
    Ints,
    address,
    at,
    every,
    fma,
    load,
    pointer,
    splat,
    store,
    swap_float_mode,
    where,
)
from pccore.kernels.cpu.randomness import stream, uniform
from pccore.kernels.cpu.scaled import ERROR, EXPONENT, HEADER, NEGLIGIBLE
from pccore.kernels.graph import Graph

_CACHED = 3 << 18  # So few values, parameters and indices come in time without being fetched ahead.
_STRETCH = 256  # Variables converted at a time.
SCRATCH = 2 * STRIP  # Vectors at the start of the arena.


class Op(IntEnum):
    """An instruction is (op, block, units, a, b, c, d, e); `block` and other places in the arena count vectors."""

    CATEGORICAL = 0  # a: variable, b: table, c: categories
    INDICATOR = 1  # a: variable, b: values
    SUPPLIED = 2  # a: first supplied unit
    PICK = 3  # a: source, b: index
    MULTIPLY = 4  # a, b: factors
    ALIGN = 5  # a: source; `units` says whether it is the first
    PLACE = 6  # a: source, b: offset
    SUM = 7  # a: input, b: fan-in, c: weights, d: packed edges or -1, e: group
    ROOT = 8  # a: its flow
    CLEAR = 9
    ADD = 10  # a: source, b: index or -1
    DIVIDE = 11  # a: flow, b: value
    EDGE_FLOWS = 12  # `block` is the ratio; a: input, b: fan-in, c: weights, d: packed edges or -1, e: group
    CHILD_FLOWS = 13  # As SUM, but d packs the transposed edges. It uses the last ratio.
    LEAF_FLOWS = 14  # a: variable, b: table of flows, c: categories
    REPORT = 15  # a: first reported unit
    DRAW = 16  # a: a number that no other draw has
    CHOSEN = 17  # a: variable, b: the block's first unit
    WIDE_BEGIN = 18
    WIDE_INCLUDE = 19  # a: factor
    WIDE_END = 20
    WANT = 21  # Does nothing, but tells the look-ahead that `block` is not in the cache.
    FOLDED = 22  # a, b, c: a bunch
    FOLDED_FLOWS = 23  # The same, but b is among the flows; d: room for three vectors a sum


@routine
def _add(out: Floats, units: int, source: Floats, index: Ints, indexed: bool) -> None:
    for unit in range(units):
        target = index[unit] if indexed else unit
        store(out, target, load(out, target) + load(source, unit))


@routine
def _draw(flow: Floats, units: int, key: int, row: int, scratch: Floats) -> None:
    """Send each row's whole flow to one unit, chosen in proportion to it."""
    for lane in range(TILE):
        scratch[lane] = uniform(key, row + lane)
    total = before = splat(0)
    for unit in range(units):
        total = total + load(flow, unit)
    target = total * load(scratch, 0)
    for unit in range(units):
        after = before + load(flow, unit)
        store(flow, unit, where((before <= target) & (target < after), 1, 0))
        before = after


@routine
def _chosen(flow: Floats, units: int, first: int, out: Ints, scratch: Floats) -> None:
    position = splat(-1)
    for unit in range(units):
        position = fma(load(flow, unit), unit + 1, position)
    store(scratch, 0, position)
    for lane in range(TILE):
        if scratch[lane] >= 0:
            out[lane] = first + np.int64(scratch[lane])


@routine
def _root(root: Floats, flow: Floats, weights: Floats, log_prob: Floats) -> bool:
    """NaN marks a row to redo. False if something overflowed, which would spread to the other rows' flows."""
    value, error = load(root, 0), load(root, ERROR)
    sound = every(value + error < np.inf)
    trusted = error <= value * NEGLIGIBLE
    store(root, 0, where(trusted, value, np.nan))
    for lane in range(TILE):
        scale = np.log(2.0) * root[EXPONENT * TILE + lane]
        log_prob[lane] = np.log(np.float64(root[lane])) + scale if sound else np.nan
    store(root, 0, value)
    store(flow, 0, where(trusted & (value > 0), load(weights, 0), 0))
    return sound


@routine
def _look_ahead(
    words: Ints, lines: int, g: Graph, queue: Ints, base: Floats, arrays: tuple[Floats, ...], codes: Floats
) -> None:
    """Queue what the next instructions read, up to the next that works through the queue."""
    theta, flows, packed = arrays
    for _ in range(min(lines, 32)):
        words = at(words, 8)
        op, units, a, b, c, d, e = words[0], words[2], words[3], words[4], words[5], words[6], words[7]
        if op == Op.CATEGORICAL or op == Op.LEAF_FLOWS:
            want_rows(queue, at(theta if op == Op.CATEGORICAL else flows, b), units, c, at(codes, a * TILE))
        elif op == Op.WANT:
            want(queue, at(base, (words[1] - HEADER) * TILE), (units + HEADER) * TILE)
        elif op == Op.SUM or op == Op.CHILD_FLOWS or op == Op.EDGE_FLOWS:
            edges = g.parameter_start[e + 1] - c
            want(queue, at(flows if op == Op.EDGE_FLOWS else theta, c), edges)
            if d >= 0:
                want(queue, at(packed, d), 2 * (edges + units))
            if op != Op.EDGE_FLOWS:
                return


@kernel
def run(
    code: np.ndarray,
    index: np.ndarray,
    g: Graph,
    parameters: np.ndarray,
    folded: np.ndarray,
    variables: np.ndarray,
    arena: np.ndarray,
    spare: np.ndarray,
    addresses: np.ndarray,
    bounds: np.ndarray,
    totals: np.ndarray,
    tiles: np.ndarray,
    start: int,
    logs: np.ndarray,
    weights: np.ndarray,
    log_prob: np.ndarray,
    report: np.ndarray,
    chosen: np.ndarray,
    key: int,
    first_row: int,
) -> None:
    """`tiles` [tile, variable, lane] holds the rows from `start` on. Arrays after it have the row last."""
    mode = swap_float_mode(FLUSH_DENORMALS)
    base, theta, flows, packed = pointer(arena), pointer(parameters), pointer(totals), pointer(index)
    ones, waste, stride = pointer(spare), at(pointer(spare), spare.shape[1]), len(log_prob)
    queue, ratio, large = at(pointer(addresses), TILE), base, len(arena) + len(parameters) + len(index) // 2 > _CACHED
    index_floats = index.view(np.float32)  # The look-ahead counts four-byte words.
    queue[0] = 1
    for tile in range(len(tiles)):
        codes, row = at(pointer(tiles), tile * tiles.shape[1] * TILE), start + tile * TILE
        for line in range(len(code)):
            words = at(pointer(code), 8 * line)
            op, units, a, b, c, d, e = words[0], words[2], words[3], words[4], words[5], words[6], words[7]
            block, source, x = at(base, words[1] * TILE), at(base, a * TILE), at(codes, a * TILE)
            if (op == Op.SUM or op == Op.CHILD_FLOWS) and large:
                _look_ahead(words, len(code) - line - 1, g, queue, base, (theta, flows, pointer(index_floats)), codes)
            if op == Op.CATEGORICAL:
                if c == 2:
                    leaves.binary(block, units, x, at(theta, b))
                else:
                    leaves.categorical(block, units, x, at(theta, b), pointer(addresses), ones)
            elif op == Op.FOLDED:
                bunches.values(block, units, codes, at(pointer(variables), a), c, at(pointer(folded), b))
            elif op == Op.FOLDED_FLOWS:
                bunches.flows(at(flows, b), units, codes, at(pointer(variables), a), c, block, at(base, d * TILE), base)
            elif op == Op.INDICATOR:
                leaves.indicator(block, units, x, at(theta, b))
            elif op == Op.SUPPLIED:
                leaves.supplied(block, units, at(pointer(logs), a * stride + row), stride)
            elif op == Op.PICK:
                scaled.pick(block, units, source, at(packed, b))
            elif op == Op.MULTIPLY:
                scaled.multiply(block, units, source, at(base, b * TILE))
            elif op == Op.WIDE_BEGIN:
                wide.begin(block, units)
            elif op == Op.WIDE_INCLUDE:
                wide.include(block, units, source)
            elif op == Op.WIDE_END:
                wide.end(block, units)
            elif op == Op.ALIGN:
                scaled.align(block, units, source)
            elif op == Op.PLACE:
                scaled.place(block, units, source, b)
            elif op == Op.SUM:
                if d < 0:
                    settled = sums.dense(block, units, source, b, at(theta, c), queue)
                else:
                    settled = sums.sparse(block, units, source, at(packed, d), at(theta, c), queue)
                if not settled:
                    rows = at(pointer(g.row_start), g.group_row[e])
                    sums.bound_error(block, units, source, theta, rows, at(pointer(bounds), 2 * e))
            elif op == Op.ROOT:
                if not _root(block, source, at(pointer(weights), row), at(pointer(log_prob), row)):
                    break
            elif op == Op.CLEAR:
                for unit in range(units):
                    store(block, unit, 0)
            elif op == Op.ADD:
                _add(block, units, source, at(packed, b), b >= 0)
            elif op == Op.DIVIDE:
                ratio = block
                sums.divide(block, units, source, at(base, b * TILE))
            elif op == Op.EDGE_FLOWS:
                if d < 0:
                    sums.dense_edges(at(flows, c), units, source, b, block, base)
                else:
                    sums.sparse_edges(at(flows, c), units, source, at(packed, d), block)
            elif op == Op.CHILD_FLOWS:
                if d < 0:
                    sums.dense_down(block, units, source, b, at(theta, c), ratio, queue)
                else:
                    sums.sparse_down(block, source, b, at(packed, d), at(theta, c), ratio, queue)
            elif op == Op.LEAF_FLOWS:
                if c == 2:
                    leaves.binary_flows(at(flows, b), units, x, block)
                else:
                    leaves.categorical_flows(at(flows, b), units, x, block, pointer(addresses), waste)
            elif op == Op.REPORT:
                for unit in range(units):
                    store(at(pointer(report), (a + unit) * stride + row), 0, load(block, unit))
            elif op == Op.DRAW:
                _draw(block, units, stream(key, a), first_row + row, base)
            elif op == Op.CHOSEN:
                _chosen(block, units, b, at(pointer(chosen), a * stride + row), base)
    swap_float_mode(mode)


@kernel
def load_tiles(rows: np.ndarray, tiles: np.ndarray) -> None:
    """tiles[tile, variable, lane] = the code in row tile * TILE + lane; rows past the last are missing.

    It writes whole strips, so `tiles` must be followed by room for STRIP more variables.
    """
    count, variables = rows.shape
    floats, addresses = np.empty((STRIP, _STRETCH), np.float32), np.empty(STRIP, np.int64)
    for lane in range(STRIP):
        addresses[lane] = address(pointer(floats[lane]))
    for row in range(0, len(tiles) * TILE, STRIP):
        out = at(pointer(tiles), row // TILE * variables * TILE + row % TILE)
        for first in range(0, variables, _STRETCH):
            width = min(_STRETCH, variables - first)
            for lane in range(STRIP):
                codes, converted = (
                    at(pointer(rows), (row + lane) * variables + first),
                    at(pointer(floats), lane * _STRETCH),
                )
                for k in range(width if row + lane < count else 0):
                    converted[k] = np.float32(codes[k]) if codes[k] >= 0 else np.float32(-1)
                for k in range(0 if row + lane < count else width):
                    converted[k] = -1
            for k in range(0, width, STRIP):
                gather_strip(at(out, (first + k) * TILE), pointer(addresses), k, width - k)
