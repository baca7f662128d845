"""Functions that tell a shape or a dtype, or move elements about."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import ops
from opdef.core.axes import Axes
from opdef.core.dims import Dim, DimLike
from opdef.core.dtypes import (
    DType,
    is_complex,
)
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import broadcast_shapes, normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.transforms.numpy_api.arguments import (
    as_operand,
    require,
)
from opdef.transforms.numpy_api.table import serves
from opdef.transforms.vmap import vmap

serves(np.shape)(lambda a: a.shape)
serves(np.ndim)(lambda a: a.ndim)
serves(np.iscomplexobj)(lambda x: is_complex(x.dtype))
serves(np.isrealobj)(lambda x: not is_complex(x.dtype))


@serves(np.size)
def size(a: Operand, axis: Axes = None) -> DimLike:
    return math.prod(a.shape[dim] for dim in normalize_axes(axis, a.ndim))


@serves(np.result_type)
def result_type(*values: Any) -> DType:
    plain = [(x.dtype.type().item() if x.is_weak else x.dtype) if isinstance(x, Operand) else x for x in values]
    return np.result_type(*(0 if isinstance(x, Dim) else x for x in plain))


@serves(np.can_cast)
def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> bool:
    return np.can_cast(result_type(from_), to, casting)


def along(a: Operand, axis: int, index: Any) -> Operand:
    """`a[..., index]`, with the index at `axis`."""
    return a[(*[slice(None)] * normalize_axis(axis, a.ndim), index)]


def flat_or_along(a: Operand, axis: int | None) -> tuple[Operand, int]:
    return (ravel(a), 0) if axis is None else (a, normalize_axis(axis, a.ndim))


def resized(shape: Sequence[DimLike], axis: int, *sizes: DimLike) -> tuple[DimLike, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def as_tuple(value: Any) -> tuple[Any, ...]:
    values = value if isinstance(value, list | tuple | range) or np.ndim(value) else [value]
    return tuple(item if isinstance(item, Dim | Operand) else operator.index(item) for item in values)


@serves(np.reshape)
def reshape(a: Operand, shape: Any, order: str = "C", *, copy: bool | None = None) -> Operand:
    require("order", order, "C", "F")
    result = ops.reshape(a, shape) if order == "C" else ops.reshape(a.T, as_tuple(shape)[::-1]).T
    return result.copy() if copy else result


@serves(np.ravel)
def ravel(a: Operand, order: str = "C") -> Operand:
    return reshape(a, (a.size,), order)


@serves(np.moveaxis)
def moveaxis(a: Operand, source: Any, destination: Any) -> Operand:
    sources, places = (normalize_axes(as_tuple(axes), a.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise InvalidArgumentError(f"source has {len(sources)} axes, but destination has {len(places)}")
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return a if order == sorted(order) else ops.transpose(a, order)


@serves(np.rollaxis)
def rollaxis(a: Operand, axis: int, start: int = 0) -> Operand:
    start = start + a.ndim if start < 0 else start
    return moveaxis(a, axis, start - (normalize_axis(axis, a.ndim) < start))


@serves(np.swapaxes)
def swapaxes(a: Operand, axis1: int, axis2: int) -> Operand:
    first, second = normalize_axis(axis1, a.ndim), normalize_axis(axis2, a.ndim)
    return ops.transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@serves(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Operand) -> Operand:
    return x.mT


def with_rank(a: Operand, rank: int) -> Operand:
    """With leading dims of size 1, if it has fewer than `rank`."""
    return a[(None,) * (rank - a.ndim)] if a.ndim < rank else a


def with_three_dims(a: Operand) -> Operand:
    return a if a.ndim > 2 else with_rank(a, 2)[..., None]


def _serve_at_least(function: Callable[..., Any], raised: Callable[[Operand], Operand]) -> None:
    @serves(function)
    def at_least(*arys: Operand) -> Any:
        return raised(arys[0]) if len(arys) == 1 else tuple(map(raised, arys))


_serve_at_least(np.atleast_1d, lambda a: with_rank(a, 1))
_serve_at_least(np.atleast_2d, lambda a: with_rank(a, 2))
_serve_at_least(np.atleast_3d, with_three_dims)


@serves(np.broadcast_arrays)
def broadcast_arrays(*args: Operand) -> tuple[Operand, ...]:
    shape = functools.reduce(broadcast_shapes, [(), *(a.shape for a in args)])
    return tuple(a if a.shape == shape else ops.broadcast_to(a, shape) for a in args)


@serves(np.flip)
def flip(m: Operand, axis: Axes = None) -> Operand:
    axes = normalize_axes(axis if axis is None else as_tuple(axis), m.ndim)
    return m[tuple(slice(None, None, -1 if dim in axes else 1) for dim in range(m.ndim))]


serves(np.flipud)(lambda m: flip(m, 0))
serves(np.fliplr)(lambda m: flip(m, 1))


@serves(np.rot90)
def rot90(m: Operand, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Operand:
    first, second = normalize_axes(axes, m.ndim, "axes")
    for _ in range(k % 4):
        m = swapaxes(flip(m, second), first, second)
    return m


@serves(np.roll)
def roll(a: Operand, shift: Any, axis: Any = None) -> Operand:
    if axis is None:
        return ops.reshape(roll(ravel(a), shift, 0), a.shape)
    if a.size == 0:
        return a.copy()
    shifts, axes = as_tuple(shift), as_tuple(axis)
    for at, dim in np.broadcast(range(len(shifts)), axes):
        step, length = shifts[at], a.shape[normalize_axis(int(dim), a.ndim)]
        if isinstance(step, int) and isinstance(length, int):
            cut = -step % length
            a = ops.concat([along(a, dim, slice(cut, None)), along(a, dim, slice(cut))], dim)
        else:
            a = ops.take(a, (ops.arange(length) - step) % length, dim)
    return a


@serves(np.tile)
def tile(A: Operand, reps: Any) -> Operand:
    counts = as_tuple(reps)
    A = with_rank(A, len(counts))
    pairs = list(zip((1,) * (A.ndim - len(counts)) + counts, A.shape, strict=True))
    copies = ops.broadcast_to(A[(None, slice(None)) * A.ndim], list(itertools.chain(*pairs)))
    return ops.reshape(copies.copy(), [count * length for count, length in pairs])


@serves(np.resize)
def resize(a: Operand, new_shape: Any) -> Operand:
    shape = as_tuple(new_shape)
    return ops.reshape(ops.take(a, ops.arange(math.prod(shape)) % a.size), shape)


@serves(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Operand, window_shape: Any, axis: Any = None) -> Operand:
    windows = as_tuple(window_shape)
    axes = range(x.ndim) if axis is None else [normalize_axis(dim, x.ndim) for dim in as_tuple(axis)]
    if len(windows) != len(axes):
        raise InvalidArgumentError(f"window_shape has {len(windows)} sizes for {len(axes)} axes")
    for window, dim in zip(windows, axes, strict=True):
        steps = x.shape[dim] - window + 1
        if isinstance(steps, int) and steps < 1:
            raise InvalidArgumentError(f"a window of {window} does not fit a dim of size {x.shape[dim]}")
        x = moveaxis(ops.take(x, ops.arange(steps)[:, None] + ops.arange(window), dim), dim + 1, -1)
    return x


@serves(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Operand, *args: Any, **kwargs: Any) -> Operand:
    axis, batch = normalize_axis(axis, arr.ndim), arr.ndim - 1
    mapped: Callable[..., Operand] = functools.reduce(
        lambda f, _: vmap(f), range(batch), lambda line: as_operand(func1d(line, *args, **kwargs))
    )
    result = mapped(moveaxis(arr, axis, -1))
    return moveaxis(result, range(batch, result.ndim), range(axis, axis + result.ndim - batch))


@serves(np.take)
def take(a: Operand, indices: Operand, axis: int | None = None, *, mode: str = "raise") -> Operand:
    require("mode", mode, "raise", "wrap", "clip")
    a, axis = flat_or_along(a, axis)
    if mode != "raise":
        indices = indices % a.shape[axis] if mode == "wrap" else ops.clip(indices, 0, a.shape[axis] - 1)
    return ops.take(a, indices, axis)
