"""Vectors and raw pointers for Numba bodies.

Most of torchrs' loops are a few registers long, too short for LLVM's auto-vectoriser to pay off. A `Lanes`
value is one of LLVM's portable vectors, which it maps to AVX-512, AVX2 or NEON. Arithmetic and comparisons
work lane by lane, and a scalar operand is broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

NARROW_BYTES = 64
# What Numba compiles for, which is this processor unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES says otherwise.
TARGET_CPU = config.CPU_NAME or binding.get_host_cpu_name()
TARGET_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
IS_AVX2 = "+avx2" in TARGET_FEATURES and "+avx512f" not in TARGET_FEATURES
# Four wide accumulators and their operands must fit in the register file.
WIDE_BYTES = 256 if "+avx512f" in TARGET_FEATURES else 64

Vector = Any
Pointer = Any


class Lanes(types.Type):
    """Numba's type for `count` values of one dtype."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    empty = context.get_value_type(lanes)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes.count)(None))


def _llvm(builder: Any, name: str, result: Any, *operands: Any, fast: bool = False) -> Any:
    """Call the LLVM intrinsic `name`, overloaded on its last vector operand."""
    vector = [o.type for o in operands if isinstance(o.type, ir.VectorType)][-1]
    signature = ir.FunctionType(result, [o.type for o in operands])
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, operands, fastmath=("nnan", "nsz", "reassoc") if fast else ())


def _operation(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any], lanes: Any = None) -> Any:
    """Make an intrinsic from `emit(builder, *operands)`; with `lanes`, scalars are broadcast to that type."""

    def generate(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        if lanes is not None:
            values = [_broadcast(context, builder, *v, lanes) for v in zip(values, signature.args, strict=True)]
        return emit(builder, *values)

    return result(*kinds), generate


def _first_lanes(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _overload(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def typer(a: Any, b: Any) -> Any:
        lanes = _first_lanes(a, b)
        return Lanes(types.boolean, lanes.count) if lanes and compares else lanes

    def lower(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        _, generate = _operation(signature.return_type, signature.args, emit, _first_lanes(*signature.args))
        return generate(context, builder, signature, values)

    type_callable(function)(lambda _: typer)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *kinds)(lower)


# "contract" lets a product and a sum fuse into one instruction.
_overload(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=("contract",)))
_overload(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_overload(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=("contract",)))
_overload(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_overload(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_overload(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), compares=True)
_overload(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)


@intrinsic
def pointer(_: Any, source: Any, offset: Any) -> Any:
    """The address of item `offset` of a contiguous array, or `offset` items past a pointer."""

    def generate(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        is_array = isinstance(source, types.Array)
        start = context.make_array(source)(context, builder, values[0]).data if is_array else values[0]
        return builder.gep(start, [values[1]])

    return types.CPointer(source.dtype)(source, types.intp), generate


def _zeros(source: Any, size: int) -> Any:
    lanes = Lanes(source.dtype, size * 8 // source.dtype.bitwidth)
    return lanes(source), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def narrow(_: Any, source: Any) -> Any:
    """NARROW_BYTES of zeros, of the dtype of an array or pointer."""
    return _zeros(source, NARROW_BYTES)


@intrinsic
def wide(_: Any, source: Any) -> Any:
    """WIDE_BYTES of zeros, of the dtype of an array or pointer."""
    return _zeros(source, WIDE_BYTES)


@intrinsic
def width(_: Any, vector: Any) -> Any:
    """The number of lanes, as a compile-time constant."""
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.count)


@intrinsic
def fill(_: Any, like: Any, value: Any) -> Any:
    """A scalar in every lane of a vector of the type of `like`."""
    return _operation(like, (like, value), lambda builder, _, filled: filled, like)


@intrinsic
def load(_: Any, source: Any, at: Any, like: Any) -> Any:
    """As many items as `like` has lanes, from `source[at]` on."""

    def emit(builder: Any, start: Any, offset: Any, vector: Any) -> Any:
        kind = ir.VectorType(start.type.pointee, vector.type.count)
        return builder.load(builder.bitcast(builder.gep(start, [offset]), kind.as_pointer()), align=1)

    return _operation(Lanes(source.dtype, like.count), (source, types.intp, like), emit)


@intrinsic
def store(_: Any, target: Any, at: Any, vector: Any) -> Any:
    """Write every lane, from `target[at]` on."""

    def emit(builder: Any, start: Any, offset: Any, value: Any) -> None:
        builder.store(value, builder.bitcast(builder.gep(start, [offset]), value.type.as_pointer()), align=1)

    return _operation(types.void, (target, types.intp, vector), emit)


@intrinsic
def prefetch(_: Any, source: Any, at: Any) -> Any:
    """Start loading one wide vector, from `source[at]` on, into the cache. Any address is safe."""

    def emit(builder: Any, start: Any, offset: Any) -> None:
        address, flag = builder.bitcast(builder.gep(start, [offset]), cgutils.voidptr_t), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for line in range(0, WIDE_BYTES, 64):
            builder.call(function, [builder.gep(address, [flag(line)]), flag(0), flag(2), flag(1)])

    return _operation(types.void, (source, types.intp), emit)


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """The same lanes in float64."""
    doubles = ir.VectorType(ir.DoubleType(), vector.count)
    return _operation(Lanes(types.float64, vector.count), (vector,), lambda builder, v: builder.fpext(v, doubles))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """Lanes of `a` where the mask is set, else of `b`."""
    lanes = _first_lanes(a, b)
    return _operation(lanes, (mask, a, b), lambda builder, *operands: builder.select(*operands), lanes)


def _packing_orders(lanes: int) -> ir.Constant:
    """For each mask over 32 bytes of so many lanes, the order of their 4-byte words that puts the set lanes first."""
    is_set = np.arange(1 << lanes)[:, None] >> np.arange(lanes) & 1
    orders = np.argsort(1 - is_set.repeat(8 // lanes, 1), axis=1, kind="stable")
    return cgutils.make_bytearray(orders.astype(np.uint8).tobytes())


def _store_packed_avx2(builder: Any, target: Any, keep: Any, value: Any) -> None:
    """AVX2 cannot compress a vector, and LLVM would move one lane at a time. A table of permutations does it."""
    words = ir.VectorType(ir.IntType(32), 8)
    order_bytes = ir.VectorType(ir.IntType(8), 8)
    lanes = 4 if value.type.element.intrinsic_name.endswith("64") else 8
    name = f"packing_orders_{lanes}"
    table = builder.module.globals.get(name) or cgutils.global_constant(builder, name, _packing_orders(lanes))
    orders = builder.bitcast(table, order_bytes.as_pointer())
    permute = cgutils.get_or_insert_function(builder.module, ir.FunctionType(words, [words] * 2), "llvm.x86.avx2.permd")
    for start in range(0, value.type.count, lanes):
        part = ir.VectorType(ir.IntType(32), lanes)(list(range(start, start + lanes)))
        bits = _bits(builder, builder.shuffle_vector(keep, keep, part))
        order = builder.zext(builder.load(builder.gep(orders, [bits]), align=1), words)
        packed = builder.call(permute, [builder.bitcast(builder.shuffle_vector(value, value, part), words), order])
        builder.store(packed, builder.bitcast(target, words.as_pointer()), align=1)
        target = builder.gep(target, [builder.ctpop(bits)])


@intrinsic
def store_packed(_: Any, target: Any, at: Any, mask: Any, vector: Any) -> Any:
    """Write the lanes where the mask is set from `target[at]` on. The rest of a whole vector's room is spoilt."""

    def emit(builder: Any, start: Any, offset: Any, keep: Any, value: Any) -> None:
        address = builder.gep(start, [offset])
        if IS_AVX2:
            _store_packed_avx2(builder, address, keep, value)
        else:
            packed = _llvm(builder, "experimental.vector.compress", value.type, value, keep, value.type(ir.Undefined))
            builder.store(packed, builder.bitcast(address, value.type.as_pointer()), align=1)

    return _operation(types.void, (target, types.intp, mask, vector), emit)


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@intrinsic
def count(_: Any, mask: Any) -> Any:
    """How many lanes of a mask are set."""
    return _operation(types.int64, (mask,), lambda builder, m: builder.ctpop(_bits(builder, m)))


@intrinsic
def first(_: Any, mask: Any) -> Any:
    """The first lane of a mask that is set, or lane 0 if none is."""

    def emit(builder: Any, value: Any) -> Any:
        position = builder.cttz(_bits(builder, value), cgutils.false_bit)
        return builder.and_(position, position.type(mask.count - 1))

    return _operation(types.int64, (mask,), emit)


@intrinsic
def lane(_: Any, vector: Any, at: Any) -> Any:
    """The value of one lane."""
    return _operation(vector.dtype, (vector, types.intp), lambda builder, v, i: builder.extract_element(v, i))


def _reduction(vector: Any, name: str) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        start = [value.type.element(0)] if name == "fadd" else []
        return _llvm(builder, f"vector.reduce.{name}", value.type.element, *start, value, fast=True)

    return _operation(vector.dtype, (vector,), emit)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The maximum over the lanes."""
    return _reduction(vector, "fmax")


@intrinsic
def smallest(_: Any, vector: Any) -> Any:
    """The minimum over the lanes."""
    return _reduction(vector, "fmin")


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum over the lanes."""
    return _reduction(vector, "fadd")


def _extremum(a: Any, b: Any, comparison: str) -> Any:
    return _operation(a, (a, b), lambda builder, x, y: builder.select(builder.fcmp_ordered(comparison, x, y), x, y), a)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of a vector and a vector or scalar, lane by lane."""
    return _extremum(a, b, ">")


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller of a vector and a vector or scalar, lane by lane."""
    return _extremum(a, b, "<")


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """The square root, lane by lane."""
    return _operation(vector, (vector,), lambda builder, x: _llvm(builder, "sqrt", x.type, x))


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """2 ** x for x <= 0, to the precision of the dtype and exact at 0.

    The result never falls below 2 ** -100 (2 ** -900 in float64), which keeps slow subnormal numbers out of
    the sums that follow.
    """
    bits = vector.dtype.bitwidth
    mantissa, floor, degree = (23, -100.0, 5) if bits == 32 else (52, -900.0, 11)
    slope = np.polynomial.Chebyshev.interpolate(lambda f: np.expm1(f * np.log(2)) / f, degree, (-0.5, 0.5))
    coefficients = [1.0, *slope.convert(kind=np.polynomial.Polynomial).coef]

    def emit(builder: Any, x: Any) -> Any:
        whole = ir.VectorType(ir.IntType(bits), vector.count)
        x = builder.select(builder.fcmp_ordered(">", x, x.type(floor)), x, x.type(floor))
        # Adding this constant rounds x to an integer, and leaves that integer in the lowest bits.
        rounder = x.type(1.5 * 2.0**mantissa)
        rounded = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(rounded, rounder))
        power = x.type(float(coefficients[-1]))
        for coefficient in coefficients[-2::-1]:
            power = _llvm(builder, "fmuladd", x.type, power, fraction, x.type(float(coefficient)))
        exponent = builder.shl(builder.bitcast(rounded, whole), whole(mantissa))
        return builder.bitcast(builder.add(builder.bitcast(power, whole), exponent), x.type)

    return _operation(vector, (vector,), emit)


@intrinsic
def take(_: Any, queue: Any) -> Any:
    """The next task number from a counter that threads share."""

    def generate(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        counter = context.make_array(queue)(context, builder, values[0]).data
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")

    return types.int64(queue), generate
