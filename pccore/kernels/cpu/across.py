"""Primitives that cross lanes: between a vector for each unit and a strip of units for each row."""
# mypy: allow-untyped-defs

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pccore.kernels.cpu.lanes import (
    F32,
    FLOATS,
    I32,
    I64,
    LANES,
    STRIP,
    TILE,
    Vector,
    call,
    fused,
    moved,
    primitive,
    read,
    repeat,
    shuffle,
    write,
)

ADDRESSES = types.CPointer(types.int64)
FOUR = Vector(F32, 4)
_STRIP = ir.VectorType(F32, STRIP)
OUTER_ROWS = 8 if TILE == 64 else 2
_INT = types.int64


def _transposed(builder, vectors):
    """Each round swaps one bit of the vector's number with one of the lane's, in the shuffles that x86 has."""
    quads = range(0, STRIP, 4)
    rounds = (
        (1, [[q + k + half for q in quads for k in (0, 16, 1, 17)] for half in (0, 2)]),
        (2, [[q + k + half for q in quads for k in (0, 1, 16, 17)] for half in (0, 2)]),
        *((step, [[q + k + half for q in (0, 8, 16, 24) for k in range(4)] for half in (0, 4)]) for step in (4, 8)),
    )
    vectors = list(vectors)
    for step, orders in rounds:
        for low in range(STRIP):
            if not low & step:
                pair = vectors[low], vectors[low + step]
                vectors[low], vectors[low + step] = (shuffle(builder, *pair, order) for order in orders)
    return [vectors[q + k] for q in quads for k in (0, 2, 1, 3)]


def _first(builder, count, width):
    lanes = ir.VectorType(I32, width)(list(range(width)))
    return builder.icmp_signed("<", lanes, repeat(builder, builder.trunc(count, I32), width))


def _read_some(builder, pointer, mask, width=STRIP):
    if mask is None:
        return read(builder, pointer, width)
    vector = ir.VectorType(F32, width)
    return call(builder, f"llvm.masked.load.v{width}f32.p0", vector, pointer, I32(4), mask, vector(None))


def _add_some(builder, pointer, value, mask):
    total = builder.fadd(_read_some(builder, pointer, mask, value.type.count), value)
    if mask is None:
        write(builder, pointer, total)
    else:
        call(builder, f"llvm.masked.store.v{value.type.count}f32.p0", ir.VoidType(), total, pointer, I32(4), mask)


def _whole_or_masked(builder, count, width, emit):
    with builder.if_else(builder.icmp_signed(">=", count, I64(width))) as (whole, part):
        with whole:
            emit(None)
        with part:
            emit(_first(builder, count, width))


def _row(builder, addresses, lane, offset):
    start = builder.load(builder.gep(addresses, [I64(lane)], source_etype=I64), typ=I64)
    return moved(builder, builder.inttoptr(start, F32.as_pointer()), offset)


def _strips(builder, units):
    return _transposed(builder, [read(builder, moved(builder, units, unit * TILE), STRIP) for unit in range(STRIP)])


@primitive(types.void, FLOATS, ADDRESSES, _INT, _INT)
def gather_strip(builder, units, addresses, offset, count):
    """units[u, t] = addresses[t][offset + u], for 16 lanes t and 16 units u; zero from `count` on."""

    def emit(mask):
        rows = [_read_some(builder, _row(builder, addresses, lane, offset), mask) for lane in range(STRIP)]
        for unit, value in enumerate(_transposed(builder, rows)):
            write(builder, moved(builder, units, unit * TILE), value)

    _whole_or_masked(builder, count, STRIP, emit)


@primitive(types.void, FLOATS, ADDRESSES, _INT, _INT)
def scatter_strip(builder, units, addresses, offset, count):
    """addresses[t][offset + u] += units[u, t], for 16 lanes t and u below 16 and `count`."""
    rows = _strips(builder, units)

    def emit(mask):
        for lane, value in enumerate(rows):
            _add_some(builder, _row(builder, addresses, lane, offset), value, mask)

    _whole_or_masked(builder, count, STRIP, emit)


@primitive(types.void, FLOATS, FLOATS)
def transpose_strip(builder, units, rows):
    """rows[t, u] = units[u, t], for 16 lanes t and 16 units u. A row is two strips long."""
    for lane, value in enumerate(_strips(builder, units)):
        write(builder, moved(builder, rows, lane * 2 * STRIP), value)


@primitive(types.UniTuple(types.float32, 2), FLOATS, _INT)
def extremes(builder, values, count):
    """The least and the largest of `count` values, whose signs are dropped so that they compare as their bits do."""
    bits = ir.VectorType(I32, STRIP)
    found = {
        name: cgutils.alloca_once_value(builder, bits([start] * STRIP)) for name, start in (("umin", -1), ("umax", 0))
    }
    with cgutils.for_range_slice(builder, I64(0), count, I64(STRIP)) as (offset, _):
        mask = _first(builder, builder.sub(count, offset), STRIP)
        strip = builder.bitcast(_read_some(builder, moved(builder, values, offset), mask), bits)
        strip = builder.and_(strip, bits([2**31 - 1] * STRIP))
        for name, slot in found.items():
            old = builder.load(slot)
            builder.store(builder.select(mask, call(builder, f"llvm.{name}.v{STRIP}i32", bits, old, strip), old), slot)
    ends = [call(builder, f"llvm.vector.reduce.{name}.v{STRIP}i32", I32, builder.load(found[name])) for name in found]
    return cgutils.pack_array(builder, [builder.bitcast(end, F32) for end in ends])


def _outer(width):
    @primitive(types.void, FLOATS, FLOATS, FLOATS, _INT, types.UniTuple(_INT, 2))
    def add_outer(builder, units, rows, totals, stride, shape):
        """totals[u, j] += sum over lanes t of units[u, t] rows[t, j], for u and j inside `shape`."""
        height, count = cgutils.unpack_tuple(builder, shape)
        sums = [cgutils.alloca_once_value(builder, ir.VectorType(F32, width)(None)) for _ in range(OUTER_ROWS)]
        with cgutils.for_range(builder, I64(TILE)) as lane:
            row = read(builder, moved(builder, rows, builder.mul(lane.index, I64(2 * STRIP))), width)
            column = moved(builder, units, lane.index)
            for unit, total in enumerate(sums):
                factor = repeat(builder, builder.load(moved(builder, column, unit * TILE), typ=F32), width)
                builder.store(fused(builder, factor, row, builder.load(total)), total)

        def emit(mask):
            for unit, total in enumerate(sums):
                with builder.if_then(builder.icmp_signed(">", height, I64(unit)), likely=True):
                    _add_some(
                        builder, moved(builder, totals, builder.mul(stride, I64(unit))), builder.load(total), mask
                    )

        _whole_or_masked(builder, count, width, emit)

    return add_outer


add_outer_narrow, add_outer_wide = _outer(STRIP), _outer(2 * STRIP)


@primitive(Vector(F32, STRIP), LANES, LANES)
def partial_dot(builder, a, b):
    """16 numbers that add up to the sum of a * b."""
    total = None
    for start in range(0, TILE, STRIP):
        x, y = (shuffle(builder, vector, vector, range(start, start + STRIP)) for vector in (a, b))
        total = builder.fmul(x, y) if total is None else fused(builder, x, y, total)
    return total


@primitive(FOUR, *[Vector(F32, STRIP)] * 4)
def totals_of(builder, a, b, c, d):
    def halves(x, y, pattern):
        orders = ([q + k + half for q in range(0, STRIP, 4) for k in pattern] for half in (0, 2))
        return builder.fadd(*(shuffle(builder, x, y, order) for order in orders))

    total = halves(halves(a, b, (0, 16, 1, 17)), halves(c, d, (0, 16, 1, 17)), (0, 1, 16, 17))
    for width in (8, 4):
        total = builder.fadd(*(shuffle(builder, total, total, range(start, start + width)) for start in (0, width)))
    return total


@primitive(types.void, FLOATS, FOUR, _INT)
def add_four(builder, totals, values, count):
    """totals[k] += values[k], for k below 4 and `count`."""
    _whole_or_masked(builder, count, 4, lambda mask: _add_some(builder, totals, values, mask))


@primitive(types.float32, FOUR, _INT)
def element(builder, values, position):
    return builder.extract_element(values, position)
