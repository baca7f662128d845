"""Moving runs of neighbouring elements between lanes and contiguous real arrays, which are indexed as if flat."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opdef.backends.cpu.simd.lanes import WIDTH, Lanes, Parts, primitive, splat, vector_type

_INT = ir.IntType(32)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    start = builder.gep(array.data, [context.cast(builder, values[1], signature.args[1], types.intp)])
    return builder.bitcast(start, vector_type(signature.args[0].dtype).as_pointer())


def _between(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The mask of the lanes from the last argument but one, up to the last. Both must fit in 32 bits."""
    lanes = ir.Constant(ir.VectorType(_INT, WIDTH), list(range(WIDTH)))
    first, end = (splat(builder, context.cast(builder, values[i], signature.args[i], types.int32)) for i in (-2, -1))
    return builder.and_(builder.icmp_signed(">=", lanes, first), builder.icmp_signed("<", lanes, end))


def _masked(builder: Any, action: str, element: Any, result: Any, arguments: list[Any]) -> Any:
    name = f"llvm.masked.{action}.v{WIDTH}f{element.bitwidth}.p0"
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def load_run(typing_context: Any, array: Any, start: Any) -> Any:
    """`array.flat[start + lane]` in each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=1)

    return Lanes(array.dtype)(array, start), generate


@intrinsic
def store_run(typing_context: Any, array: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=1)
        return context.get_dummy_value()

    return types.none(array, start, Lanes(array.dtype)), generate


@intrinsic
def load_part(typing_context: Any, array: Any, start: Any, first: Any, end: Any) -> Any:
    """As `load_run` for the lanes in `range(first, end)`. The others are 0, and their memory need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = (part(context, builder, signature, values) for part in (_address, _between))
        vector = vector_type(array.dtype)
        return _masked(builder, "load", array.dtype, vector, [address, _INT(1), mask, ir.Constant(vector, None)])

    return Lanes(array.dtype)(array, start, first, end), generate


@intrinsic
def store_part(typing_context: Any, array: Any, start: Any, lanes: Any, first: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = (part(context, builder, signature, values) for part in (_address, _between))
        _masked(builder, "store", array.dtype, ir.VoidType(), [values[2], address, _INT(1), mask])
        return context.get_dummy_value()

    return types.none(array, start, Lanes(array.dtype), first, end), generate


@primitive()
def evens(builder: Any, first: Parts, second: Parts) -> Parts:
    """Every second number of two runs that follow each other."""
    picks = ir.Constant(ir.VectorType(_INT, WIDTH), list(range(0, 2 * WIDTH, 2)))
    return Parts(builder.shuffle_vector(first.real, second.real, picks))


@intrinsic
def element(typing_context: Any, array: Any, index: Any) -> Any:
    """`array.flat[index]`, with no test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(builder.gep(data, [context.cast(builder, values[1], index, types.intp)]), align=1)

    return array.dtype(array, index), generate
