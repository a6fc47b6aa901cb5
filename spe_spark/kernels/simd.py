"""A vector of 16 float32 lanes for Numba kernels.

Numba's auto-vectoriser does not keep a tile of sums in registers, which is what makes small matrix
products fast. LLVM lowers this type to whatever the CPU has (AVX-512, AVX2, NEON).
Positions count elements from the start of a C-contiguous float32 array, and are not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
ZEROS = _FLOATS(None)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


vector = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def address(context: Any, builder: Any, array_type: Any, args: Any) -> Any:
    """For code generators, as are those named `emit`. `args` begin with an array and a position."""
    array = context.make_array(array_type)(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), _FLOATS.as_pointer())


def emit_load(context: Any, builder: Any, array_type: Any, args: Any) -> Any:
    return builder.load(address(context, builder, array_type, args), align=4, typ=_FLOATS)


def emit_splat(context: Any, builder: Any, array_type: Any, args: Any) -> Any:
    element = builder.bitcast(address(context, builder, array_type, args), ir.FloatType().as_pointer())
    return _spread(builder, builder.load(element, typ=ir.FloatType()), _FLOATS)


def _spread(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, _INTS([0] * LANES))


def _call(builder: Any, name: str, args: list[Any]) -> Any:
    kind = ir.FunctionType(_FLOATS, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return vector(types.float32), lambda context, builder, _, args: _spread(builder, args[0], _FLOATS)


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    return vector(array, types.intp), lambda context, builder, _, args: emit_load(
        context, builder, array, args
    )


@intrinsic
def load_splat(_: Any, array: Any, position: Any) -> Any:
    """One element in every lane."""
    return vector(array, types.intp), lambda context, builder, _, args: emit_splat(
        context, builder, array, args
    )


@intrinsic
def load_some(_: Any, array: Any, position: Any, count: Any) -> Any:
    """At most `count` elements, then zeros. Memory past them is not touched."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.icmp_signed("<", _INTS(list(range(LANES))), _spread(builder, args[2], _INTS))
        first = address(context, builder, array, args)
        return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", [first, _INT(4), mask, ZEROS])

    return vector(array, types.intp, types.int32), build


@intrinsic
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], address(context, builder, array, args), align=4)

    return types.none(array, types.intp, vector), build


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Ask for an element to be brought to the second-level cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        args = [address(context, builder, array, args), _INT(0), _INT(2), _INT(1)]
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), args)

    return types.none(array, types.intp), build


@intrinsic
def root(_: Any, value: Any) -> Any:
    return vector(vector), lambda context, builder, _, args: _call(builder, f"llvm.sqrt.v{LANES}f32", [*args])


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(reduce, [ir.FloatType()(-0.0), args[0]], fastmath=["reassoc"])

    return types.float32(vector), build


@intrinsic
def lanes_at_least(_: Any, left: Any, right: Any) -> Any:
    """A bit for each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, vector), build


@intrinsic
def trailing_zeros(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), build


def _define(symbols: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return vector(vector, vector), build

    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        # Numba compares this signature, annotations included, with the lambda's.
        if left == vector and right == vector:
            return lambda left, right: apply(left, right)

    for symbol in symbols:
        overload(symbol)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
