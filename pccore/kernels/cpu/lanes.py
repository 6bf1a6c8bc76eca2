"""Explicit SIMD for Numba: a unit's values for a tile of rows are one LLVM vector.

Pointers are raw, counted in floats, and never checked.
"""
# mypy: allow-untyped-defs
# Intrinsics take Numba types while typing and LLVM values while emitting.

import operator
import platform
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

# Four units of a tile must fit in half of the vector registers.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES  # type: ignore[attr-defined]
TILE = 64 if "+avx512f" in _FEATURES else 16
STRIP = 16  # Neighbouring units in a vector, where it runs across units.

# What compiled code passes around.
Lanes = Any
Floats = Any
Ints = Any
intrinsic: Any = extending.intrinsic  # Its stub counts the typing context among a caller's arguments.

F32, I32, I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS = types.CPointer(types.float32)


class Vector(types.Type):
    def __init__(self, element, width):
        self.llvm = ir.VectorType(element, width)
        super().__init__(f"{element}x{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        super().__init__(manager, vector, vector.llvm)


LANES, MASK = Vector(F32, TILE), Vector(ir.IntType(1), TILE)
BITS = ir.VectorType(I32, TILE)


def primitive(result, *parameters):
    """Turn `emit(builder, *values)` into a function that compiled code can call."""

    def decorate(emit):
        def typer(*given):
            def codegen(context, builder, signature, values):
                values = [_converted(context, builder, *each) for each in zip(values, given, parameters, strict=True)]
                value = emit(builder, *values)
                return context.get_dummy_value() if result is types.void else value

            return result(*given), codegen

        # Numba reads an intrinsic's arity from its Python signature.
        return intrinsic(
            (
                lambda _: typer(),
                lambda _, a: typer(a),
                lambda _, a, b: typer(a, b),
                lambda _, a, b, c: typer(a, b, c),
                lambda _, a, b, c, d: typer(a, b, c, d),
                lambda _, a, b, c, d, e: typer(a, b, c, d, e),
            )[len(parameters)]
        )

    return decorate


def _converted(context, builder, value, given, wanted):
    """A number stands for a vector that repeats it."""
    if wanted == LANES and given != LANES:
        return repeat(builder, context.cast(builder, value, given, types.float32), TILE)
    return context.cast(builder, value, given, wanted)


def repeat(builder, value, width):
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, width), None), value, I32(0))
    return shuffle(builder, one, one, [0] * width)


def shuffle(builder, a, b, order):
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(order))(list(order)))


def call(builder, name, result, *values):
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def moved(builder, pointer, floats):
    return builder.gep(pointer, [I64(floats) if isinstance(floats, int) else floats], source_etype=F32)


def read(builder, pointer, width):
    vector = ir.VectorType(F32, width)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4, typ=vector)


def write(builder, pointer, value):
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def fused(builder, a, b, c):
    return call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


@intrinsic
def pointer(_, array):
    def codegen(context, builder, signature, values):
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), codegen


@intrinsic
def at(_, start, offset):
    def codegen(context, builder, signature, values):
        return builder.gep(values[0], [values[1]], source_etype=context.get_data_type(start.dtype))

    return start(start, types.int64), codegen


@primitive(types.int64, FLOATS)
def address(builder, start):
    return builder.ptrtoint(start, I64)


@primitive(LANES, FLOATS, types.int64)
def load(builder, start, unit):
    return read(builder, moved(builder, start, builder.mul(unit, I64(TILE))), TILE)


@primitive(types.void, FLOATS, types.int64, LANES)
def store(builder, start, unit, value):
    write(builder, moved(builder, start, builder.mul(unit, I64(TILE))), value)


@primitive(types.void, types.int64)
def prefetch(builder, where):
    target = builder.inttoptr(where, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), target, I32(0), I32(2), I32(1))


@primitive(types.int64, types.uint64)
def popcount(builder, word):
    return builder.ctpop(word)


@primitive(LANES, LANES)
def splat(builder, value):
    return value


fma = primitive(LANES, LANES, LANES, LANES)(fused)


@primitive(LANES, MASK, LANES, LANES)
def where(builder, mask, a, b):
    return builder.select(mask, a, b)


@primitive(LANES, LANES, LANES)
def larger(builder, a, b):
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@primitive(LANES, LANES, LANES)
def smaller(builder, a, b):
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@primitive(types.boolean, MASK)
def every(builder, mask):
    return builder.icmp_unsigned("==", builder.bitcast(mask, ir.IntType(TILE)), ir.IntType(TILE)(-1))


@primitive(LANES, LANES)
def floor(builder, value):
    return call(builder, f"llvm.floor.v{TILE}f32", value.type, value)


@primitive(LANES, LANES)
def exponent_of(builder, value):
    """floor(log2(value)) of a positive, normal value."""
    biased = builder.lshr(builder.bitcast(value, BITS), BITS([23] * TILE))
    return builder.sitofp(builder.sub(biased, BITS([127] * TILE)), value.type)


@primitive(LANES, LANES)
def mantissa_of(builder, value):
    """value / 2 ** exponent_of(|value|)"""
    kept = builder.and_(builder.bitcast(value, BITS), BITS([~(255 << 23)] * TILE))
    return builder.bitcast(builder.or_(kept, BITS([127 << 23] * TILE)), value.type)


@primitive(LANES, LANES)
def power_of_two(builder, exponent):
    """For whole exponents from -126 to 127; -127 gives zero."""
    biased = builder.add(builder.fptosi(exponent, BITS), BITS([127] * TILE))
    return builder.bitcast(builder.shl(biased, BITS([23] * TILE)), exponent.type)


@primitive(types.int32, types.int32)
def swap_float_mode(builder, mode):
    """Set this thread's x86 floating-point mode, and return the old one. Other processors need none."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return mode
    slot = cgutils.alloca_once(builder, I32)
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    old = builder.load(slot, typ=I32)
    builder.store(mode, slot)
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
    return old


FLUSH_DENORMALS = 0x9FC0


def _define(op, result, operand, emit):
    @type_callable(op)
    def _(context):
        return lambda a, b: result if operand in (a, b) else None

    def codegen(context, builder, signature, values):
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_converted(context, builder, value, given, operand) for value, given in pairs))

    for pair in ((operand, operand), (operand, types.Number), (types.Number, operand), (operand, types.Boolean)):
        lower_builtin(op, *pair)(codegen)


for _op, _name in {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}.items():
    _define(_op, LANES, LANES, lambda builder, a, b, name=_name: getattr(builder, name)(a, b))
for _op, _name in {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=", operator.eq: "=="}.items():
    _define(_op, MASK, LANES, lambda builder, a, b, name=_name: builder.fcmp_ordered(name, a, b))
for _op, _name in {operator.and_: "and_", operator.or_: "or_"}.items():
    _define(_op, MASK, MASK, lambda builder, a, b, name=_name: getattr(builder, name)(a, b))
