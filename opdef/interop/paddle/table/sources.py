"""Tensors that are made from attrs and sizes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from opdef import ops
from opdef.core.dims import Dim, DimLike, max_dim
from opdef.core.dtypes import BOOL, FLOATING, INTEGER, DType, is_complex
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import Shape, TensorMeta, is_concrete, normalize_axis
from opdef.core.operand import Operand
from opdef.graph.building import constant
from opdef.interop.paddle.codes import code_of, dtype_of
from opdef.interop.paddle.rules import Ints, Tensors, reads, writes
from opdef.interop.paddle.table.computed import dims_of, is_fixed
from opdef.interop.paddle.table.shape import known_or_open
from opdef.interop.sizes import fixed_numbers

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer

_VALUE_ATTRS = {
    "bool": ("bool_values", "int32"),
    "int32": ("int32_values", "int32"),
    "int64": ("int64_values", "int64"),
    "float32": ("fp32_values", "float32"),
    "float64": ("fp64_values", "float64"),
}
# Larger constants go into the weights file, which holds them in less space.
_MAX_INLINE_SIZE = 4096
_MAX_ADDED_UP = 2**16


@reads("shape", "dim_value stack")
def read_shape(Input: Operand, *, dtype: Literal[2, 3] = 2) -> Operand:
    """Sizes that reach another op's shape become dims, and the arithmetic on them is removed."""
    if is_concrete(Input.shape):
        return constant(np.array(Input.shape, dtype_of(dtype)))
    return ops.stack([ops.dim_value(dim, dtype_of(dtype)) for dim in Input.shape])


@reads("size", "dim_value")
def read_size(Input: Operand) -> Operand:
    return ops.dim_value(Input.meta.size, "int64")


def _fill_value(value: float, text: str, dtype: DType) -> Any:
    """The text is exact, where the attr `value` is only a float32."""
    number = (int(text) if text.lstrip("-").isdecimal() else float(text)) if text else value
    return bool(number) if dtype in BOOL else math.trunc(number) if dtype in INTEGER else float(number)


@reads("fill_constant", "full")
def read_fill_constant(
    ValueTensor: Operand | None = None,
    ShapeTensor: Operand | None = None,
    ShapeTensorList: Tensors | None = None,
    *,
    shape: Ints = (),
    dtype: int = 5,
    value: float = 0.0,
    str_value: str = "",
) -> Operand:
    dims = dims_of(ShapeTensor, ShapeTensorList, shape)
    if ValueTensor is not None:
        return ops.broadcast_to(ops.reshape(ValueTensor, ()).astype(dtype_of(dtype)), dims)
    return ops.full(dims, _fill_value(value, str_value, dtype_of(dtype)), dtype_of(dtype))


@reads("fill_constant_batch_size_like", "full")
def read_fill_constant_batch_size_like(
    Input: Operand,
    *,
    shape: Ints,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    dtype: int = 5,
    value: float = 0.0,
    str_value: str = "",
) -> Operand:
    dims = list(shape)
    dims[normalize_axis(output_dim_idx, len(dims))] = Input.shape[normalize_axis(input_dim_idx, Input.ndim)]
    return ops.full(dims, _fill_value(value, str_value, dtype_of(dtype)), dtype_of(dtype))


@reads("fill_any_like fill_zeros_like", "full_like")
def read_fill_any_like(X: Operand, *, value: float = 0.0, dtype: int = -1) -> Operand:
    result = X.dtype if dtype == -1 else dtype_of(dtype)
    return ops.full_like(X, _fill_value(value, "", result), result)


@reads("fill_zeros_like2", "full_like")
def read_fill_zeros_like2(X: Operand, *, dtype: int = 5) -> Operand:
    return read_fill_any_like(X, dtype=dtype)


@reads("assign_value", "constant")
def read_assign_value(
    *,
    shape: Ints,
    dtype: int,
    bool_values: Ints = (),
    int32_values: Ints = (),
    int64_values: Ints = (),
    fp32_values: tuple[float, ...] = (),
    fp64_values: tuple[float, ...] = (),
    values: tuple[bool | int | float | complex, ...] = (),
) -> Operand:
    values = values or bool_values or int32_values or int64_values or fp32_values or fp64_values
    return constant_of(values, shape, dtype_of(dtype))


def constant_of(values: tuple[complex, ...], shape: Ints, dtype: DType) -> Operand:
    if not is_complex(dtype) and any(isinstance(value, complex) for value in values):
        raise InvalidArgumentError(f"its values are complex, but its dtype is {dtype}")
    with np.errstate(over="ignore"):
        return constant(np.array(values, dtype).reshape(shape))


def inline_constant(out: Writer, value: Operand) -> bool:
    """Write a constant as an op, if it is small and of a dtype that attrs can hold."""
    array = value.constant_value
    assert array is not None
    if array.dtype.name not in _VALUE_ATTRS or not 0 < array.size <= _MAX_INLINE_SIZE:
        return False
    attr, kind = _VALUE_ATTRS[array.dtype.name]
    values = {attr: array.ravel().astype(kind)}
    out.append("assign_value", {}, {"Out": value}, shape=array.shape, dtype=code_of(array.dtype), **values)
    return True


@writes("full", "expand_v2 fill_constant")
def write_full(out: Writer, *, shape: Shape, fill_value: Any, dtype: DType | None) -> Operand:
    if 0 in shape:
        # Few of Paddle's ops can make an empty tensor.
        attrs = {"shape": np.array(known_or_open(shape), "int64"), "dtype": code_of(out.result.dtype), "value": 0.0}
        return out.op("fill_constant", {"ShapeTensorList": out.sizes(shape)}, out.result, **attrs)
    if isinstance(fill_value, Dim):
        return ops.broadcast_to(ops.dim_value(fill_value, out.result.dtype), shape)
    return ops.broadcast_to(np.array(fill_value, out.result.dtype), shape)


@writes("empty_of_sizes", "fill_constant")
def write_empty_of_sizes(out: Writer, Sizes: Operand) -> Operand:
    shape = ops.concat([ops.reshape(Sizes.astype(out.size_dtype), -1), out.size(0)])
    attrs = {"shape": np.array(known_or_open(out.result.shape), "int64"), "dtype": code_of(out.result.dtype)}
    return out.op("fill_constant", {"ShapeTensor": shape}, out.result, **attrs, value=0.0)


@writes("zero_gradient", "expand_v2")
def write_zero_gradient(out: Writer, *, shape: Shape, dtype: DType) -> Operand:
    return ops.zeros(shape, dtype)


@writes("dim_value", "shape slice")
def write_dim_value(out: Writer, *, dim: DimLike, dtype: DType) -> Operand:
    return ops.reshape(out.size(dim), ()).astype(dtype)


@reads("range", "arange")
def read_range(Start: Operand, End: Operand, Step: Operand, *, dtype: int = -1) -> Operand:
    """Floats are counted in their own dtype. Up to 65,536 of them also drift as Paddle's repeated additions do."""
    result = Start.dtype if dtype < 0 else dtype_of(dtype)
    if all(map(is_fixed, (Start, End, Step))):
        return _fixed_range(*(fixed_numbers(one)[0] for one in (Start, End, Step)), dtype=result)
    start, stop, step = (ops.reshape(one, ()) for one in (Start, End, Step))
    count = -((start - stop) // step) if start.dtype in INTEGER else ops.ceil((stop - start) / step)
    (length,) = dims_of(ops.maximum(count.astype("int64"), 0))
    return (ops.arange(length).astype(step.dtype) * step + start).astype(result)


def _fixed_range(start: Any, stop: Any, step: Any, *, dtype: DType) -> Operand:
    if dtype not in FLOATING or not step or any(isinstance(one, Dim) for one in (start, stop, step)):
        return ops.arange(start, stop, step, dtype)
    with np.errstate(all="ignore"):
        start, stop, step = np.array([start, stop, step], dtype)
        count = max(math.ceil((stop - start) / step), 0)
        if count <= _MAX_ADDED_UP:
            return constant(np.cumsum([start, *[step] * count], dtype=dtype)[:-1])
    return (ops.arange(count) * float(step) + float(start)).astype(dtype)


@writes("arange", "range")
def write_arange(out: Writer, *, start: Any, stop: Any, step: Any, dtype: DType | None) -> Operand:
    start, stop = (0, start) if stop is None else (start, stop)
    if is_concrete(out.result.shape) and out.result.size <= _MAX_INLINE_SIZE and not isinstance(start, Dim):
        return constant((start + np.arange(out.result.size) * step).astype(out.result.dtype))
    counting = {"Start": out.size(0), "End": out.size(out.result.shape[0]), "Step": out.size(1)}
    steps = out.op("range", counting, TensorMeta(out.result.shape, out.size(0).dtype))
    return ops.add(steps.astype("int64") * step, start).astype(out.result.dtype)


@reads("linspace", "arange")
def read_linspace(Start: Operand, Stop: Operand, Num: Operand, *, dtype: int = 5) -> Operand:
    result, (count,) = dtype_of(dtype), dims_of(Num)
    start, stop = (ops.reshape(one, ()).astype(result).astype("float64") for one in (Start, Stop))
    steps, step = ops.arange(count), (stop - start) / max_dim(count - 1, 1)
    from_the_end = stop - step * (count - 1 - steps)
    return ops.where(steps < max_dim(count // 2, 1), start + step * steps, from_the_end).astype(result)


@reads("eye", "eye")
def read_eye(*, num_rows: int, num_columns: int = -1, dtype: int = 5) -> Operand:
    return ops.eye(num_rows, None if num_columns == -1 else num_columns, dtype=dtype_of(dtype))


@writes("eye", "range equal")
def write_eye(out: Writer, *, N: DimLike, M: DimLike | None, k: int, dtype: DType) -> Operand:
    rows, columns = out.result.shape
    if 0 in (rows, columns):
        return ops.zeros(*out.result)
    return ops.equal(ops.arange(rows)[:, None] + k, ops.arange(columns)).astype(dtype)
