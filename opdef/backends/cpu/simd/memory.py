"""Moving numbers between NumPy arrays and lanes."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import _empty_nd_impl

from opdef.backends.cpu.simd.lanes import WIDTH, Lanes, Parts, parts_of, value_of, vector_type


@intrinsic
def scratch(typing_context: Any, shape: Any, model: Any) -> Any:
    """An uninitialised array of lanes, of the type of `model`: some lanes, or a NumPy array's elements."""
    lanes = model if isinstance(model, Lanes) else Lanes(model.dtype)
    # Numba's allocator aligns to less than LLVM would assume for so wide a vector.
    array = types.Array(lanes, len(shape), "C", aligned=False)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _empty_nd_impl(context, builder, array, _indices(context, builder, shape, values[0]))._getvalue()

    return array(shape, model), generate


@intrinsic
def load(typing_context: Any, batch: Any, index: Any) -> Any:
    """`batch[first + lane, i, j]` in each lane, for `index = (first, i, j)`.

    Lanes past the end repeat the last entry. They compute the same result, so `store` needs no mask.
    """
    lanes = Lanes(batch.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [ir.Constant(vector_type(lanes.part), ir.Undefined)] * (1 + lanes.is_complex)
        for lane, pointers in enumerate(_pointers(context, builder, signature, values)):
            vectors = [
                builder.insert_element(vector, builder.load(pointer, align=1), ir.IntType(32)(lane))
                for vector, pointer in zip(vectors, pointers, strict=True)
            ]
        return value_of(builder, lanes, Parts(*vectors))

    return lanes(batch, index), generate


@intrinsic
def load_run(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column + lane]` in each lane, for a contiguous real matrix."""
    lanes = Lanes(matrix.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(matrix)(context, builder, values[0])
        first = cgutils.get_item_pointer(context, builder, matrix, array, values[1:])
        return builder.load(builder.bitcast(first, vector_type(lanes.part).as_pointer()), align=1)

    return lanes(matrix, types.intp, types.intp), generate


@intrinsic
def store(typing_context: Any, batch: Any, index: Any, lanes: Any) -> Any:
    """The reverse of `load`."""
    if lanes != Lanes(batch.dtype):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = parts_of(builder, lanes, values[2])
        for lane, pointers in enumerate(_pointers(context, builder, signature, values)):
            for vector, pointer in zip(parts, pointers, strict=False):
                builder.store(builder.extract_element(vector, ir.IntType(32)(lane)), pointer, align=1)
        return context.get_dummy_value()

    return types.none(batch, index, lanes), generate


def _indices(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    unpacked = zip(cgutils.unpack_tuple(builder, values), kinds, strict=True)
    return [context.cast(builder, value, kind, types.intp) for value, kind in unpacked]


def _pointers(context: Any, builder: Any, signature: Any, values: Any) -> list[list[Any]]:
    """For each lane, the address of its number, or those of its real and imaginary parts."""
    lanes = Lanes(signature.args[0].dtype)
    array = context.make_array(signature.args[0])(context, builder, values[0])
    first, *within = _indices(context, builder, signature.args[1], values[1])
    batch_stride, *strides = cgutils.unpack_tuple(builder, array.strides)
    offset = first.type(0)
    for index, stride in zip(within, strides, strict=True):
        offset = builder.add(offset, builder.mul(index, stride))
    last = builder.sub(builder.extract_value(array.shape, 0), first.type(1))
    part_pointer = vector_type(lanes.part).element.as_pointer()
    pointers = []
    for lane in range(WIDTH):
        entry = builder.add(first, first.type(lane))
        entry = builder.select(builder.icmp_signed("<", entry, last), entry, last)
        start = cgutils.pointer_add(
            builder, array.data, builder.add(offset, builder.mul(entry, batch_stride)), part_pointer
        )
        pointers.append([start, builder.gep(start, [first.type(1)])] if lanes.is_complex else [start])
    return pointers
