"""Slices, and reading at integer positions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opdef import ops
from opdef.core.dims import Dim, DimLike, bounds, max_dim, product
from opdef.core.dtypes import is_complex
from opdef.core.errors import UnimplementedError
from opdef.core.meta import Shape, TensorMeta, is_concrete, normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Ints, Tensors, reads, reads_gradient, writes, written_since
from opdef.interop.paddle.table.computed import entries_of
from opdef.interop.paddle.table.shape import known_or_open
from opdef.interop.sizes import fixed
from opdef.ops.shape.index import Index, Span, spelled_out

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer

_LARGEST = 2**31 - 1


@reads("slice strided_slice", "slice", ignored="infer_flags")
def read_slice(
    Input: Operand,
    StartsTensor: Operand | None = None,
    EndsTensor: Operand | None = None,
    StridesTensor: Operand | None = None,
    StartsTensorList: Tensors | None = None,
    EndsTensorList: Tensors | None = None,
    StridesTensorList: Tensors | None = None,
    *,
    axes: Ints,
    starts: Ints = (),
    ends: Ints = (),
    strides: Ints = (),
    decrease_axis: Ints = (),
) -> Operand:
    """Before Paddle 3, a backward end of -1 means through the first element, and other ends stop short of it."""
    spans = entries_of(StartsTensor, StartsTensorList, starts), entries_of(EndsTensor, EndsTensorList, ends)
    return sliced(Input, axes, *spans, fixed(StridesTensor, StridesTensorList, strides), decrease_axis)


reads_gradient("slice strided_slice", "slice_grad")


def sliced(
    x: Operand, axes: Ints, starts: list[Any], ends: list[Any], steps: list[int], drop: Ints, stops_short: bool = True
) -> Operand:
    index: list[Any] = [slice(None)] * x.ndim
    dropped = normalize_axes(drop, x.ndim)
    for axis, start, end, step in zip(
        normalize_axes(axes, x.ndim), starts, ends, steps or [1] * len(axes), strict=True
    ):
        if axis in dropped and isinstance(start, Operand):
            x, index[axis] = ops.take(x, start[None], axis), 0
        elif axis in dropped:
            index[axis] = start
        elif isinstance(start, Operand) or isinstance(end, Operand):
            x = ops.take(x, _computed_span(start, end, step, x.shape[axis]), axis)
        else:
            index[axis] = _span(start, end, step, x.shape[axis], stops_short)
    return x[tuple(index)]


def _computed_span(start: Any, end: Any, step: int, size: DimLike) -> Operand:
    """Positions, so that a new plan is needed only for a new length."""
    if step < 1:
        raise UnimplementedError("a backward slice whose bounds depend on the values of a tensor is not supported")
    ends = (ops.zeros((), "int64") + bound for bound in (start, end))
    first, last = (ops.clip(ops.where(bound < 0, bound + size, bound), 0, size) for bound in ends)
    return first + ops.arange(ops.size_from(ops.maximum(last - first + (step - 1), 0) // step)) * step


def _span(start: DimLike, end: DimLike, step: int, size: DimLike, stops_short: bool) -> slice:
    if step >= 0:
        return slice(start, None if end == _LARGEST else end, step)
    if written_since(3, 0):
        return slice(None if start == _LARGEST else start, None if end == -_LARGEST - 1 else end, step)
    first, last = (max_dim(size + one, 0) if bounds(one)[1] < 0 else one for one in (start, end))
    return slice(None if start == _LARGEST else first, None if end == -1 else last if stops_short else end, step)


@reads("flip reverse", "slice")
def read_flip(X: Operand, *, axis: Ints = (), dims: Ints = ()) -> Operand:
    flipped = normalize_axes(axis or dims, X.ndim)  # Paddle 1.8 has `dims`.
    return X[tuple(slice(None, None, -1 if dim in flipped else 1) for dim in range(X.ndim))]


@writes("slice_grad", "range index_add")
def write_slice_grad(out: Writer, Out_GRAD: Operand, *, index: Index, shape: Shape) -> Operand:
    if 0 in Out_GRAD.shape:
        return ops.zeros(*out.result)
    positions = ops.slice(ops.reshape(ops.arange(product(shape)), shape), index)
    return ops.scatter_add(ops.zeros(*out.result), positions, Out_GRAD, None)


@writes("slice", "slice strided_slice flip")
def write_slice(out: Writer, X: Operand, *, index: Index) -> Operand:
    result = out.result
    if 0 in result.shape:
        return ops.zeros(*result)
    entries = [entry for entry in spelled_out(index, X.shape) if entry is not None]
    for axis, entry in enumerate(entries):
        span = entry if isinstance(entry, Span) else Span(entry, None if entry == -1 else entry + 1, 1)
        X = _sliced(out, X, axis, span, entry.length(X.shape[axis]) if isinstance(entry, Span) else 1)
    return X if X.shape == result.shape else ops.reshape(X, result.shape)


def _sliced(out: Writer, x: Operand, axis: int, span: Span, length: DimLike) -> Operand:
    start, stop, step = span
    if step < 0:
        # Paddle has rules of its own for the bounds of a backward slice; this is a forward one of the mirror image.
        x = out.op("flip", {"X": x}, x.meta, axis=[axis])
        start, stop, step = (None if start is None else -1 - start), (None if stop is None else -1 - stop), -step
    shape = list(x.shape)
    if start is not None or stop is not None:
        first, end = (
            bound if isinstance(bound, Dim) else max(-_LARGEST, min(bound, _LARGEST))
            for bound in (0 if start is None else start, _LARGEST if stop is None else stop)
        )
        shape[axis] = length if step == 1 else Span(start, stop, 1).length(shape[axis])
        inputs = {"Input": x, "StartsTensorList": out.sizes([first]), "EndsTensorList": out.sizes([end])}
        attrs = {"starts": known_or_open([first]), "ends": known_or_open([end]), "axes": [axis]}
        flag = 1 if is_concrete((first, end)) else -1
        x = out.op("slice", inputs, TensorMeta(tuple(shape), x.dtype), **attrs, infer_flags=[flag], decrease_axis=[])
    if step == 1:
        return x
    shape[axis] = length
    attrs = {"axes": [axis], "starts": [0], "ends": [_LARGEST], "strides": [min(step, _LARGEST)], "infer_flags": [1]}
    return out.op("strided_slice", {"Input": x}, TensorMeta(tuple(shape), x.dtype), **attrs, decrease_axis=[])


@reads("gather", "take", ignored="overwrite")
def read_gather(X: Operand, Index: Operand, Axis: Operand | None = None, *, axis: int = 0) -> Operand:
    return ops.take(X, ops.squeeze(Index, 1) if Index.ndim == 2 else Index, fixed(Axis, [axis])[0])


@reads("index_select", "take")
def read_index_select(X: Operand, Index: Operand, *, dim: int = 0) -> Operand:
    return read_gather(X, Index, axis=dim)


_FOR_PARAMETER_SERVERS = (
    "is_sparse is_distributed remote_prefetch grad_inplace trainer_id epmap height_sections table_names"
    " entry entry_config table_class slot"
)


@reads("lookup_table_v2", "take", ignored=_FOR_PARAMETER_SERVERS)
def read_lookup_table(Ids: Operand, W: Operand, *, padding_idx: int = -1) -> Operand:
    rows = ops.take(W, Ids, 0)
    return rows if padding_idx == -1 else ops.where((Ids == padding_idx)[..., None], 0, rows)


@reads("lookup_table", "take", ignored=_FOR_PARAMETER_SERVERS)
def read_old_lookup_table(Ids: Operand, W: Operand, *, padding_idx: int = -1) -> Operand:
    return read_lookup_table(ops.squeeze(Ids, -1), W, padding_idx=padding_idx)


@reads("index_sample", "take_along_axis")
def read_index_sample(X: Operand, Index: Operand) -> Operand:
    return ops.take_along_axis(X, Index, 1)


def flat_or_along(x: Operand, axis: int | None) -> tuple[Operand, int]:
    return (ops.reshape(x, -1), 0) if axis is None else (x, normalize_axis(axis, x.ndim))


def from_the_start(indices: Operand, size: DimLike) -> Operand:
    """Legacy ops refuse negative positions."""
    wide = indices.astype("int64")
    if indices.constant_value is not None and (indices.constant_value >= 0).all():
        return wide
    return wide + (wide < 0).astype("int64") * size


@writes("take", "index_select")
def write_take(out: Writer, X: Operand, Indices: Operand, *, axis: int | None) -> Operand:
    if X.dtype == bool:
        return ops.take(X.astype("int32"), Indices, axis).astype(bool)
    x, axis = flat_or_along(X, axis)
    flat = ops.reshape(from_the_start(Indices, x.shape[axis]), -1)
    shape = (*x.shape[:axis], *flat.shape, *x.shape[axis + 1 :])
    taken = out.op("index_select", {"X": x, "Index": flat}, TensorMeta(shape, x.dtype), dim=axis)
    return taken if shape == out.result.shape else ops.reshape(taken, out.result.shape)


@reads("index_add", "scatter_add")
def read_index_add(X: Operand, Index: Operand, AddValue: Operand, *, axis: int = 0) -> Operand:
    return ops.scatter_add(X, Index, AddValue, axis)


@writes("scatter_add", "index_add")
def write_scatter_add(out: Writer, X: Operand, Indices: Operand, Values: Operand, *, axis: int | None) -> Operand:
    if is_complex(X.dtype):
        return ops.complex(*(ops.scatter_add(part(X), Indices, part(Values), axis) for part in (ops.real, ops.imag)))
    x, axis = flat_or_along(X, axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    flat = ops.reshape(from_the_start(Indices, x.shape[axis]), -1)
    values = ops.reshape(ops.broadcast_to(Values, before + Indices.shape + after), before + flat.shape + after)
    total = out.op("index_add", {"X": x, "Index": flat, "AddValue": values}, x.meta, axis=axis)
    return total if x is X else ops.reshape(total, X.shape)


@reads("take_along_axis", "take_along_axis", outputs="Result")
def read_take_along_axis(Input: Operand, Index: Operand, *, Axis: int = 0) -> Operand:
    """The result has the shape of `Index`, which is not broadcast."""
    axis = normalize_axis(Axis, Input.ndim)
    pairs = enumerate(zip(Input.shape, Index.shape, strict=True))
    ends = [None if dim == axis or have == wanted else wanted for dim, (have, wanted) in pairs]
    covered = Input if all(end is None for end in ends) else Input[tuple(map(slice, ends))]
    return ops.take_along_axis(covered, Index, axis)


@writes("take_along_axis", "take_along_axis")
def write_take_along_axis(out: Writer, X: Operand, Indices: Operand, *, axis: int | None) -> Any:
    x, axis = flat_or_along(X, axis)
    shape = out.result.shape
    inputs = {
        "Input": ops.broadcast_to(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :])),
        "Index": ops.broadcast_to(from_the_start(Indices, x.shape[axis]), shape),
    }
    return out.finish("take_along_axis", inputs, "Result", Axis=axis)
