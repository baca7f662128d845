"""Reading and writing elements at computed positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from opdef import ops
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads
from opdef.interop.onnx.table.computed import along, check_rank, dim, moved

Reduction: TypeAlias = Literal["none", "add", "max", "min"]


@reads("Gather", "take")
def gather(X: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    return ops.take(X, indices, axis)


def _coordinates(indices: Operand, axis: int, ndim: int) -> list[Operand]:
    """For each dim, where the elements lie that GatherElements reads."""
    check_rank(indices, ndim, ndim)
    axis = normalize_axis(axis, ndim)
    return [indices if at == axis else along(ops.arange(size), at, ndim) for at, size in enumerate(indices.shape)]


def _rows(x: Operand, coordinates: Sequence[Operand]) -> tuple[Operand, Operand]:
    """`x` with its leading dims merged, and the positions in that one. Each coordinate is checked against its dim."""
    positions = ops.zeros((), "int64")
    for size, coordinate in zip(x.shape, coordinates, strict=False):
        positions = positions * size + ops.take(ops.arange(size), coordinate)
    count = len(coordinates)
    return ops.reshape(x, (math.prod(x.shape[:count]), *x.shape[count:])), positions


def _unstacked(indices: Operand, most: int) -> list[Operand]:
    check_rank(indices, 1)
    if not isinstance(count := indices.shape[-1], int) or not 1 <= count <= most:
        raise InvalidArgumentError(f"the last dim of the indices must have a fixed size from 1 to {most}, not {count}")
    return [indices[..., at] for at in range(count)]


@reads("GatherElements", "take_along_axis")
def gather_elements(X: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    axis = normalize_axis(axis, X.ndim)
    if (X.shape[:axis], X.shape[axis + 1 :]) == (indices.shape[:axis], indices.shape[axis + 1 :]):
        return ops.take_along_axis(X, indices, axis)
    return ops.take(*_rows(X, _coordinates(indices, axis, X.ndim)), 0)


@reads("GatherND", "take")
def gather_nd(X: Operand, indices: Operand, *, batch_dims: int = 0) -> Operand:
    if not 0 <= batch_dims < indices.ndim:
        raise InvalidArgumentError(f"batch_dims is {batch_dims}, but the indices are {indices.meta}")
    batch = [along(ops.arange(size), at, indices.ndim - 1) for at, size in enumerate(X.shape[:batch_dims])]
    return ops.take(*_rows(X, batch + _unstacked(indices, X.ndim - batch_dims)), 0)


def scattered(x: Operand, coordinates: Sequence[Operand], values: Operand, reduction: Reduction = "none") -> Operand:
    rows, positions = _rows(x, coordinates)
    if reduction in ("none", "add"):
        return ops.reshape(
            (ops.scatter if reduction == "none" else ops.scatter_add)(rows, positions, values, 0), x.shape
        )
    # The last write wins, so the elements are written in the order that puts the extremum, or NaN, last.
    cells = ops.take(ops.reshape(ops.arange(x.meta.size), rows.shape), positions, 0)
    order = ops.argsort(values if reduction == "max" else ~values if values.dtype.kind in "iub" else -values, None)
    cells, values = ops.take(cells, order), ops.take(ops.match_shape(values, cells), order)
    return (ops.maximum if reduction == "max" else ops.minimum)(x, ops.scatter(x, cells, values))


@reads("Scatter ScatterElements", "scatter")
def scatter_elements(
    X: Operand, indices: Operand, updates: Operand, *, axis: int = 0, reduction: Reduction = "none"
) -> Operand:
    return scattered(X, _coordinates(indices, axis, X.ndim), updates, reduction)


@reads("ScatterND", "scatter")
def scatter_nd(X: Operand, indices: Operand, updates: Operand, *, reduction: Reduction = "none") -> Operand:
    return scattered(X, _unstacked(indices, X.ndim), updates, reduction)


@reads("TensorScatter", "scatter")
def tensor_scatter(
    cache: Operand,
    update: Operand,
    starts: Operand | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Operand:
    check_rank(cache, 2)
    lines, values = moved(cache, axis, 1), moved(update, axis, 1)
    positions = ops.arange(values.shape[1]) + (0 if starts is None else starts[:, None])
    coordinates = [ops.arange(lines.shape[0])[:, None], positions % lines.shape[1] if mode == "circular" else positions]
    return moved(scattered(lines, coordinates, values), 1, axis)


@reads("NonZero", "nonzero")
def nonzero(X: Operand) -> Operand:
    return ops.stack(ops.nonzero(X)) if X.ndim else ops.stack(ops.nonzero(X[None]))[:0]


@reads("Compress", "nonzero take")
def compress(X: Operand, condition: Operand, *, axis: int | None = None) -> Operand:
    check_rank(condition, 1, 1)
    return ops.take(X, ops.nonzero(condition)[0], axis)


@reads("OneHot", "where")
def one_hot(indices: Operand, depth: Operand, values: Operand, *, axis: int = -1) -> Operand:
    axis, count = normalize_axis(axis, indices.ndim + 1), dim(depth.astype("int64"))
    chosen = ops.expand_dims(indices.astype("int64"), axis)
    is_on = ops.where(chosen < 0, chosen + count, chosen) == along(ops.arange(count), axis, chosen.ndim)
    return ops.where(is_on, values[1], values[0])


@reads("ReverseSequence", "take_along_axis")
def reverse_sequence(
    X: Operand, lengths: Operand, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Operand:
    check_rank(X, 2)
    times, ends = along(ops.arange(X.shape[time_axis]), time_axis, 2), along(lengths, batch_axis, 2)
    return ops.take_along_axis(X, along(ops.where(times < ends, ends - 1 - times, times), 0, X.ndim), time_axis)
