"""A 16-lane SIMD vector type for Numba, which LLVM maps onto the CPU's vector registers.

Numba vectorises only long, simple loops, and most triangles cover a few pixels. Every operation
is one IEEE operation per lane, so results do not depend on the register width. A scalar operand is
cast to the vector's element type and broadcast.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, cast

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import extending, types
from numba.core import cgutils
from numba.core.datamodel import models
from numba.core.typeconv.castgraph import Conversion
from numba.extending import lower_builtin, lower_cast, register_model, type_callable

from ..data.jit import Decorator

LANE_COUNT = 16

# `intrinsic` removes a function's first parameter, which Numba's annotations do not express.
intrinsic = cast(Decorator, extending.intrinsic)


class SimdType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Simd({dtype})")

    def can_convert_from(self, typingctx: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


@register_model(SimdType)
class SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: SimdType) -> None:
        llvm_type = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANE_COUNT)
        super().__init__(manager, vector, llvm_type)


FLOATS, INTS, MASK = SimdType(types.float32), SimdType(types.int32), SimdType(types.boolean)


def shuffle_lanes(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    """Select `lanes` from the concatenation of `a` and `b`."""
    indices = ir.Constant(ir.VectorType(cgutils.int32_t, LANE_COUNT), list(lanes))
    return builder.shuffle_vector(a, b, indices)


@lower_cast(types.Number, SimdType)
def broadcast_scalar(context: Any, builder: Any, scalar: Any, vector: SimdType, value: Any) -> Any:
    zeros = ir.Constant(context.get_value_type(vector), None)
    element = context.cast(builder, value, scalar, vector.dtype)
    first = builder.insert_element(zeros, element, cgutils.int32_t(0))
    return shuffle_lanes(builder, first, zeros, [0] * LANE_COUNT)


def register_binary(function: Any, emitters: dict[SimdType, Any], result: Any = None) -> None:
    """Lower the binary `function` with `emitters` if at least one operand is a `SimdType`."""

    def infer_signature(a: Any, b: Any) -> Any:
        vector = a if a in emitters else b
        return (result or vector)(vector, vector) if vector in emitters else None

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return emitters[signature.args[0]](builder, *operands)

    type_callable(function)(lambda context: infer_signature)
    lower_builtin(function, SimdType, SimdType)(emit_ir)


register_binary(operator.add, {FLOATS: IRBuilder.fadd, INTS: IRBuilder.add})
register_binary(operator.sub, {FLOATS: IRBuilder.fsub, INTS: IRBuilder.sub})
register_binary(operator.mul, {FLOATS: IRBuilder.fmul, INTS: IRBuilder.mul})
register_binary(operator.truediv, {FLOATS: IRBuilder.fdiv})
register_binary(operator.and_, {INTS: IRBuilder.and_, MASK: IRBuilder.and_})
register_binary(operator.or_, {INTS: IRBuilder.or_})
register_binary(operator.lshift, {INTS: IRBuilder.shl})
register_binary(operator.rshift, {INTS: IRBuilder.ashr})
register_binary(operator.ge, {FLOATS: lambda ll, a, b: ll.fcmp_ordered(">=", a, b)}, MASK)
register_binary(min, {FLOATS: lambda ll, a, b: ll.select(ll.fcmp_ordered("<", a, b), a, b)})
register_binary(
    max,
    {
        FLOATS: lambda ll, a, b: ll.select(ll.fcmp_ordered(">", a, b), a, b),
        INTS: lambda ll, a, b: ll.select(ll.icmp_signed(">", a, b), a, b),
    },
)


def build_intrinsic(signature: Any, emit_ir: Callable[..., Any]) -> Any:
    """Return (`signature`, codegen) for an intrinsic. `emit_ir` takes the builder and operands."""
    return signature, lambda context, builder, _, operands: emit_ir(builder, *operands)


def get_pointer(context: Any, builder: Any, array: Any, value: Any, index: Any) -> Any:
    start = builder.gep(context.make_array(array)(context, builder, value).data, [index])
    return builder.bitcast(start, context.get_value_type(SimdType(array.dtype)).as_pointer())


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Load 16 elements of the contiguous `array` at flat `index`. Bounds are not checked."""

    def emit_ir(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.load(get_pointer(context, builder, array, *operands), align=4)

    return SimdType(array.dtype)(array, types.intp), emit_ir


@intrinsic
def repeat_low_half(_: Any, vector: Any) -> Any:
    """Return lanes 0 to 7 twice. With 8-lane registers, LLVM then computes on one half only."""
    lanes = [*range(LANE_COUNT // 2)] * 2
    return build_intrinsic(vector(vector), lambda ll, v: shuffle_lanes(ll, v, v, lanes))


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` in the contiguous `array` at flat `index`. Bounds are not checked."""

    def emit_ir(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        builder.store(operands[2], get_pointer(context, builder, array, *operands[:2]), align=4)

    return types.none(array, types.intp, SimdType(array.dtype)), emit_ir


@intrinsic
def apply_mask(_: Any, mask: Any, vector: Any) -> Any:
    """Return `vector` where `mask` is set, and 0 elsewhere."""
    return build_intrinsic(INTS(MASK, INTS), lambda ll, m, v: ll.select(m, v, v.type(None)))


@intrinsic
def is_nonzero(_: Any, vector: Any) -> Any:
    """Return whether any lane of `vector` is non-zero."""
    bits = ir.IntType(32 * LANE_COUNT)
    return build_intrinsic(
        types.boolean(INTS), lambda ll, v: ll.icmp_unsigned("!=", ll.bitcast(v, bits), bits(0))
    )


@intrinsic
def add_pairs(_: Any, a: Any, b: Any) -> Any:
    """Return the sums of adjacent lanes: eight from `a`, then eight from `b`."""

    def emit_ir(ll: Any, a: Any, b: Any) -> Any:
        return ll.add(*(shuffle_lanes(ll, a, b, range(i, 2 * LANE_COUNT, 2)) for i in (0, 1)))

    return build_intrinsic(INTS(INTS, INTS), emit_ir)


@intrinsic
def pack_bytes(_: Any, vector: Any) -> Any:
    """Return two uint64: the low bytes of the even lanes of `vector`, and of the odd lanes."""

    def emit_ir(ll: Any, v: Any) -> Any:
        ordered = shuffle_lanes(ll, v, v, [*range(0, LANE_COUNT, 2), *range(1, LANE_COUNT, 2)])
        low_bytes = ll.trunc(ordered, ir.VectorType(cgutils.int8_t, LANE_COUNT))
        words = ll.bitcast(low_bytes, ir.VectorType(ir.IntType(64), 2))
        halves = [ll.extract_element(words, cgutils.int32_t(i)) for i in (0, 1)]
        return cgutils.pack_array(ll, halves)

    return build_intrinsic(types.UniTuple(types.uint64, 2)(INTS), emit_ir)


@intrinsic
def truncate_to_int(_: Any, vector: Any) -> Any:
    int_vector = ir.VectorType(cgutils.int32_t, LANE_COUNT)
    return build_intrinsic(INTS(FLOATS), lambda ll, value: ll.fptosi(value, int_vector))


@intrinsic
def broadcast_float(_: Any, scalar: Any) -> Any:
    return build_intrinsic(FLOATS(FLOATS), lambda ll, vector: vector)


def call_llvm(builder: Any, name: str, result_type: Any, vector: Any) -> Any:
    """Call the LLVM intrinsic `name` on a float `vector`."""
    signature, name = ir.FunctionType(result_type, [vector.type]), f"llvm.{name}.v{LANE_COUNT}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [vector])


@intrinsic
def compute_sqrt(_: Any, vector: Any) -> Any:
    return build_intrinsic(FLOATS(FLOATS), lambda ll, v: call_llvm(ll, "sqrt", v.type, v))


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    return build_intrinsic(
        types.float32(FLOATS), lambda ll, v: call_llvm(ll, "vector.reduce.fmax", ir.FloatType(), v)
    )
