"""Writing at positions, and ops that find or make positions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opdef import ops
from opdef.core.dims import product
from opdef.core.dtypes import is_complex
from opdef.core.meta import TensorMeta, broadcast_shapes, normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.paddle.codes import dtype_of
from opdef.interop.paddle.rules import Ints, Tensors, reads, writes
from opdef.interop.paddle.table.computed import dims_of, entries_of
from opdef.interop.paddle.table.indexing import flat_or_along, from_the_start, sliced
from opdef.interop.paddle.table.sources import constant_of
from opdef.interop.sizes import fixed

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer


@reads("set_value", "scatter", ignored="dtype")
def read_set_value(
    Input: Operand,
    ValueTensor: Operand | None = None,
    StartsTensorList: Tensors | None = None,
    EndsTensorList: Tensors | None = None,
    StepsTensorList: Tensors | None = None,
    *,
    axes: Ints,
    starts: Ints = (),
    ends: Ints = (),
    steps: Ints = (),
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    shape: Ints = (),
    bool_values: Ints = (),
    int32_values: Ints = (),
    int64_values: Ints = (),
    fp32_values: tuple[float, ...] = (),
    fp64_values: tuple[float, ...] = (),
    values: tuple[bool | int | float | complex, ...] = (),
) -> Operand:
    values = values or bool_values or int32_values or int64_values or fp32_values or fp64_values
    new = constant_of(values, shape, Input.dtype) if ValueTensor is None else ValueTensor.astype(Input.dtype)
    spans = entries_of(StartsTensorList, starts), entries_of(EndsTensorList, ends), fixed(StepsTensorList, steps)
    everywhere = ops.reshape(ops.arange(product(Input.shape)), Input.shape)
    positions = sliced(everywhere, axes, *spans, decrease_axes, stops_short=False)
    dropped, seen = normalize_axes(decrease_axes, Input.ndim), list(positions.shape)
    for axis in sorted(none_axes, reverse=True):
        seen.insert(axis - sum(one < axis for one in dropped), 1)
    new = ops.reshape(new, new.shape[new.ndim - len(seen) :]) if new.ndim > len(seen) else new
    return ops.scatter(Input, ops.reshape(positions, seen), new, None)


@reads("scatter", "scatter scatter_add")
def read_scatter(X: Operand, Ids: Operand, Updates: Operand, *, overwrite: bool = True) -> Operand:
    """Without `overwrite`, a row that is named gets the sum of its updates."""
    rows = ops.squeeze(Ids, 1) if Ids.ndim == 2 else Ids
    updates = Updates[: rows.shape[0]] if rows.ndim and rows.shape[0] != Updates.shape[0] else Updates
    if overwrite:
        return ops.scatter(X, rows, updates, 0)
    return ops.scatter_add(ops.scatter(X, rows, ops.zeros((), X.dtype), 0), rows, updates, 0)


@writes("scatter", "scatter")
def write_scatter(out: Writer, X: Operand, Indices: Operand, Values: Operand, *, axis: int | None) -> Operand:
    if is_complex(X.dtype):
        return ops.complex(*(ops.scatter(part(X), Indices, part(Values), axis) for part in (ops.real, ops.imag)))
    if X.dtype == bool:
        return ops.scatter(X.astype("int32"), Indices, Values.astype("int32"), axis) != 0
    x, axis = flat_or_along(X, axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    rows = ops.reshape(from_the_start(Indices, x.shape[axis]), -1)
    values = ops.reshape(ops.broadcast_to(Values, before + Indices.shape + after), before + rows.shape + after)
    order = [axis, *(dim for dim in range(x.ndim) if dim != axis)]
    x, values = (ops.transpose(one, order) if axis else one for one in (x, values))
    result = out.op("scatter", {"X": x, "Ids": rows, "Updates": values}, x.meta, overwrite=True)
    return ops.reshape(ops.transpose(result, list(map(order.index, range(x.ndim)))) if axis else result, X.shape)


@reads("gather_nd", "take")
def read_gather_nd(X: Operand, Index: Operand) -> Operand:
    (count,) = fixed([Index.shape[-1]])
    if not count:
        return ops.broadcast_to(X, Index.shape[:-1] + X.shape)
    return X[tuple(Index[..., at] for at in range(count))]


@reads("where_index", "nonzero")
def read_where_index(Condition: Operand) -> Operand:
    return ops.stack(ops.nonzero(Condition), 1)


@writes("nonzero", "where_index")
def write_nonzero(out: Writer, X: Operand) -> list[Operand]:
    mask = X if X.dtype == bool else X != 0
    rows = out.op("where_index", {"Condition": mask}, TensorMeta((*out.result.shape, X.ndim), out.result.dtype))
    columns = [out.temporary(out.result) for _ in range(X.ndim)]
    for at, column in enumerate(columns):
        attrs = {"axes": [1], "starts": [at], "ends": [at + 1], "decrease_axis": [1], "infer_flags": [1]}
        out.append("slice", {"Input": rows}, {"Out": column}, **attrs)
    return columns


@reads("masked_select", "nonzero take", outputs="Y")
def read_masked_select(X: Operand, Mask: Operand) -> Operand:
    shape = broadcast_shapes(X.shape, Mask.shape)
    return ops.take(ops.broadcast_to(X, shape), ops.nonzero(ops.reshape(ops.broadcast_to(Mask, shape), -1))[0])


@reads("one_hot_v2", "equal")
def read_one_hot(
    X: Operand,
    depth_tensor: Operand | None = None,
    *,
    depth: int = -1,
    dtype: int = 5,
    allow_out_of_range: bool = False,
) -> Operand:
    (count,) = dims_of(depth_tensor, (depth,))
    classes = ops.arange(count)
    # `take` refuses what is out of range, as Paddle does.
    labels = X if allow_out_of_range else ops.take(classes, ops.where(X < 0, count, X))
    return (labels[..., None] == classes).astype(dtype_of(dtype))


@reads("roll", "take")
def read_roll(X: Operand, ShiftsTensor: Operand | None = None, *, shifts: Ints = (), axis: Ints = ()) -> Operand:
    x = X if axis else ops.reshape(X, -1)
    for dim, shift in zip(axis or [0], entries_of(ShiftsTensor, shifts), strict=True):
        size = x.shape[normalize_axis(dim, x.ndim)]
        x = ops.take(x, (ops.arange(size) - shift) % size, dim)
    return x if axis else ops.reshape(x, X.shape)


@reads("meshgrid", "broadcast_to")
def read_meshgrid(X: Tensors) -> list[Operand]:
    shape = [product(x.shape) for x in X]
    return [ops.broadcast_to(ops.reshape(x, (-1, *[1] * (len(X) - 1 - at))), shape) for at, x in enumerate(X)]
