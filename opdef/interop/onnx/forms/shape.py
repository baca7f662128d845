"""Ops that make tensors from sizes, rearrange them, or read and write them at positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef import ops
from opdef.core.dims import Dim, DimLike, max_dim
from opdef.core.dtypes import DType, bfloat16
from opdef.core.meta import Shape, normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import Out, signed, wide, writes, writes_by_composite
from opdef.interop.onnx.table.computed import along
from opdef.ops.shape.along import on_axis
from opdef.ops.shape.index import FULL, Index, Span, spelled_out
from opdef.ops.shape.pad import Widths, per_dim
from opdef.ops.shape.scalar import scalar_array


def lined_up(x: Operand, axis: int | None) -> tuple[Operand, int]:
    """What an op works along, for which an axis of None means the flattened input."""
    return (ops.reshape(x, (x.meta.size,)), 0) if axis is None else (x, normalize_axis(axis, x.ndim))


@writes("stop_gradient match_shape conj", "", any_dtype=True)
def unchanged(out: Out, x: Operand, *_: Operand) -> Operand:
    """No node is written. ONNX has no way to stop a gradient."""
    return x


@writes("reshape", "Reshape", any_dtype=True)
def reshape(out: Out, x: Operand, **_: Any) -> Operand:
    shape = out.result.shape
    return x if x.shape == shape else out.op("Reshape", x, out.sizes(shape), allowzero=1)


@writes("squeeze", "Reshape", any_dtype=True)
def squeeze(out: Out, x: Operand, **_: Any) -> Operand:
    return ops.reshape(x, out.result.shape)


@writes("expand_dims", "Unsqueeze", any_dtype=True)
def expand_dims(out: Out, x: Operand, *, axis: Any) -> Operand:
    axes = normalize_axes(axis, out.result.ndim)
    return out.op("Unsqueeze", x, out.sizes(axes)) if axes else x


@writes("transpose", "Transpose", any_dtype=True)
def transpose(out: Out, x: Operand, *, axes: Any) -> Operand:
    order = list(range(x.ndim)[::-1] if axes is None else normalize_axes(axes, x.ndim))
    return x if order == sorted(order) else out.op("Transpose", x, perm=order)


@writes("broadcast_to", "Expand", any_dtype=True)
def broadcast_to(out: Out, x: Operand, *, shape: Shape) -> Operand:
    if x.shape == out.result.shape:
        return x
    if 0 in out.result.shape:
        # ONNX Runtime drops an Expand from 1 to a fixed 0.
        return ops.reshape(out.constant(np.zeros(0, x.dtype)), out.result.shape)
    return out.op("Expand", wide(x) if x.dtype == bfloat16 else x, out.sizes(out.result.shape)).astype(x.dtype)


@writes("concat", "Concat", any_dtype=True)
def concat(out: Out, parts: list[Operand], *, axis: int | None) -> Operand:
    parts, axes = zip(*(lined_up(x, axis) for x in parts), strict=True)  # type: ignore[assignment]
    return out.op("Concat", *parts, axis=axes[0])


@writes("stack", "Concat", any_dtype=True)
def stack(out: Out, parts: list[Operand], *, axis: int) -> Operand:
    return ops.concat([ops.expand_dims(x, axis) for x in parts], axis)


@writes("split", "Slice", any_dtype=True)
def split(out: Out, x: Operand, *, indices_or_sections: Any, axis: int) -> list[Operand]:
    axis, cuts = normalize_axis(axis, x.ndim), indices_or_sections
    cuts = [x.shape[axis] // cuts * at for at in range(1, cuts)] if isinstance(cuts, int) else cuts
    return [x[on_axis(axis, slice(*pair))] for pair in zip([None, *cuts], [*cuts, None], strict=True)]


def _number(out: Out, value: Any, dtype: DType) -> Operand:
    if isinstance(value, Dim):
        return ops.reshape(out.size(value), ()).astype(dtype)
    return out.constant(scalar_array(value, dtype, "the value"))


@writes("full zero_gradient dim_value", "Expand", any_dtype=True)
def full(out: Out, *, fill_value: Any = 0, dim: DimLike | None = None, **_: Any) -> Operand:
    return ops.broadcast_to(_number(out, fill_value if dim is None else dim, out.result.dtype), out.result.shape)


@writes("arange", "Range")
def arange(out: Out, *, start: Any, stop: Any, step: Any, dtype: DType | None) -> Operand:
    start = 0 if stop is None else start
    steps = out.op("Range", *(_number(out, value, out.size_dtype) for value in (0, out.result.shape[0], 1)))
    return steps if (start, step) == (0, 1) else steps * step + start


def _offsets(rows: DimLike, columns: DimLike) -> Operand:
    """The number of each element's diagonal."""
    return ops.arange(columns) - ops.arange(rows)[:, None]


@writes("eye", "Equal")
def eye(out: Out, *, k: int, **_: Any) -> Operand:
    return _offsets(*out.result.shape) == k


@writes("tril triu", "Where")
def triangle(out: Out, x: Operand, *, k: int) -> Operand:
    offsets = _offsets(*x.shape[-2:])
    return ops.where(offsets <= k if out.schema.type == "tril" else offsets >= k, x, 0)


def _diagonal_positions(columns: DimLike, length: DimLike, offset: int) -> Operand:
    return ops.arange(length) * (columns + 1) + (offset if offset >= 0 else -offset * columns)


@writes("diagonal", "Gather", any_dtype=True)
def diagonal(out: Out, x: Operand, *, offset: int, axis1: int, axis2: int) -> Operand:
    pair = normalize_axes((axis1, axis2), x.ndim)
    x = ops.transpose(x, [*(at for at in range(x.ndim) if at not in pair), *pair])
    flat = ops.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))
    return ops.take(flat, _diagonal_positions(x.shape[-1], out.result.shape[-1], offset), -1)


@writes("fill_diagonal_tensor", "ScatterElements", any_dtype=True)
def fill_diagonal(out: Out, x: Operand, values: Operand, *, offset: int, dim1: int, dim2: int) -> Operand:
    pair = normalize_axes((dim1, dim2), x.ndim)
    order = [*(at for at in range(x.ndim) if at not in pair), *pair]
    x = ops.transpose(x, order)
    flat = ops.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))
    filled = ops.scatter(flat, _diagonal_positions(x.shape[-1], values.shape[-1], offset), values, -1)
    return ops.transpose(ops.reshape(filled, x.shape), np.argsort(order).tolist())


@writes("diag_embed", "ScatterElements")
def diag_embed(out: Out, x: Operand, *, offset: int, dim1: int, dim2: int) -> Operand:
    x = signed(x)
    return ops.fill_diagonal_tensor(ops.zeros(out.result.shape, x.dtype), x, offset, dim1, dim2)


def _span(out: Out, x: Operand, axis: int, span: Span) -> Operand:
    size, (start, stop, step) = x.shape[axis], span
    shape, open_end = (*x.shape[:axis], span.length(size), *x.shape[axis + 1 :]), np.iinfo("int64").max
    if step < 0 and start is not None:
        # ONNX moves a start that lies before the first element onto it, where Python takes nothing.
        count = Span(start, None, -1).length(size)
        return ops.take(x, (count - 1) + step * ops.arange(shape[axis]), axis)
    first, last = (0, open_end) if step > 0 else (-1, -open_end)
    bounds = [first if start is None else start, last if stop is None else stop]
    clamped = [max(-open_end, min(bound, open_end)) if isinstance(bound, int) else bound for bound in bounds]
    return out.op("Slice", x, *map(out.size, [*clamped, axis, step]), shape=shape)


@writes("slice", "Slice", any_dtype=True)
def basic_index(out: Out, x: Operand, *, index: Index) -> Operand:
    entries = [entry for entry in spelled_out(index, x.shape) if entry is not None]
    for axis, entry in reversed(list(enumerate(entries))):
        if not isinstance(entry, Span):
            x = ops.take(x, _number(out, entry, out.size_dtype), axis)
        elif entry != FULL:
            x = _span(out, x, axis, entry)
    return x if x.ndim == out.result.ndim else ops.reshape(x, out.result.shape)


@writes("slice_grad", "ScatterElements")
def slice_grad(out: Out, grad: Operand, *, index: Index, shape: Shape) -> Operand:
    entries = [entry for entry in spelled_out(index, shape) if entry is not None]
    lengths = [entry.length(size) for entry, size in zip(entries, shape, strict=True) if isinstance(entry, Span)]
    grad = ops.reshape(grad, lengths)
    for axis, (entry, size) in enumerate(zip(entries, shape, strict=True)):
        if entry != FULL:
            zeros = ops.zeros((*shape[: axis + 1], *grad.shape[axis + isinstance(entry, Span) :]), grad.dtype)
            grad = ops.scatter_add(zeros, ops.slice(ops.arange(size), (entry,)), grad, axis)
    return grad


writes_by_composite("set_slice")


def _repeated(positions: Operand, size: DimLike, mode: str) -> Operand:
    """The element that padding repeats at each position."""
    if mode == "edge":
        return ops.clip(positions, 0, size - 1)
    if mode == "wrap":
        return positions % max_dim(size, 1)
    period = max_dim(2 * size - 2 * (mode == "reflect"), 1)
    folded = positions % period
    return ops.minimum(folded, -folded + (period - (mode == "symmetric")))


@writes("pad", "Pad Gather")
def pad(out: Out, x: Operand, *, pad_width: Widths, mode: str, constant_values: Any) -> Operand:
    widths = per_dim(pad_width, x.ndim)
    if mode == "constant" and set(widths) - {(0, 0)}:
        sides = out.sizes([pair[side] for side in (0, 1) for pair in widths])
        return out.op("Pad", x, sides, wide(_number(out, constant_values, out.result.dtype)))
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if (before, after) != (0, 0):
            x = ops.take(x, _repeated(ops.arange(-before, size + after), size, mode), axis)
    return x


@writes("take", "Gather", any_dtype=True)
def take(out: Out, x: Operand, indices: Operand, *, axis: int | None) -> Operand:
    x, axis = lined_up(x, axis)
    return out.op("Gather", x, indices.astype("int64"), axis=axis)


@writes("take_along_axis", "GatherElements")
def take_along_axis(out: Out, x: Operand, indices: Operand, *, axis: int | None) -> Operand:
    (x, axis), shape = lined_up(x, axis), out.result.shape
    source = ops.broadcast_to(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
    return out.op("GatherElements", source, ops.broadcast_to(indices.astype("int64"), shape), axis=axis)


@writes("scatter_add scatter", "ScatterElements")
def scatter(out: Out, x: Operand, indices: Operand, values: Operand, *, axis: int | None) -> Operand:
    # ONNX Runtime's ScatterND works in parallel, and so loses repeated indices.
    (lines, axis), count = lined_up(x, axis), indices.meta.size
    before, after = lines.shape[:axis], lines.shape[axis + 1 :]
    updates = ops.reshape(ops.broadcast_to(values, (*before, *indices.shape, *after)), (*before, count, *after))
    positions = ops.broadcast_to(along(ops.reshape(indices.astype("int64"), (count,)), axis, lines.ndim), updates.shape)
    reduction = "add" if out.schema.type == "scatter_add" else "none"
    result = out.op("ScatterElements", lines, positions, updates, shape=lines.shape, axis=axis, reduction=reduction)
    return ops.reshape(result, x.shape)


@writes("nonzero", "NonZero", any_dtype=True)
def nonzero(out: Out, x: Operand) -> list[Operand]:
    return list(out.op("NonZero", x.astype("bool"), shape=(x.ndim, *out.result.shape), dtype="int64"))


@writes("empty_of_sizes", "ConstantOfShape")
def empty_of_sizes(out: Out, sizes: Operand) -> Operand:
    shape = ops.concat([ops.reshape(sizes, (sizes.meta.size,)).astype("int64"), out.size(0)])
    return out.op("ConstantOfShape", shape, dtype="bool", value=np.zeros(1, "bool"))


@writes("bins", "ConstantOfShape")
def bins(out: Out, x: Operand) -> Operand:
    return ops.empty_of_sizes(ops.max(ops.pad(x.astype("int64") + 1, (0, 1))))
