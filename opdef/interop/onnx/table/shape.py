"""Ops that make tensors from sizes, or that rearrange them."""

from __future__ import annotations

import itertools
import math
from typing import Any, Literal

import numpy as np

from opdef import ops
from opdef.core.dims import bounds, max_dim, min_dim, provably_differ
from opdef.core.dtypes import INTEGER
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import broadcast_shapes, normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads, site
from opdef.interop.onnx.table.computed import (
    RANK_ADVICE,
    check_rank,
    constant,
    dim,
    dims,
    integers,
    is_axis,
    known,
    known_numbers,
    per_dim,
    scalar,
    vector,
)
from opdef.interop.onnx.tensors import dtype_of
from opdef.interop.reading import Ints, Tensors
from opdef.interop.sizes import is_small, known_values, partly_known
from opdef.ops.math.reduction import widened


@reads("Identity", "")
def identity(X: Operand) -> Operand:
    return X


def _tensor_attr(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise InvalidArgumentError(f"its value must be a tensor, not {value!r:.80}")
    return value


@reads("Constant", "")
def read_constant(
    *,
    value: Any = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
) -> Operand:
    for numbers, dtype in (
        (value_int, "int64"),
        (value_ints, "int64"),
        (value_float, "float32"),
        (value_floats, "float32"),
    ):
        if numbers is not None:
            return constant(numbers, dtype)
    return constant(_tensor_attr(value))


@reads("ConstantOfShape", "full")
def constant_of_shape(shape: Operand, *, value: Any = None) -> Operand:
    fill = np.zeros((), "float32") if value is None else _tensor_attr(value)
    return ops.full(dims(shape), fill.item(), fill.dtype)


@reads("EyeLike", "eye")
def eye_like(X: Operand, *, dtype: int = 0, k: int = 0) -> Operand:
    check_rank(X, 2, 2)
    return ops.eye(X.shape[0], X.shape[1], k, dtype_of(dtype) if dtype else X.dtype)


@reads("Range", "arange", ignored="stash_type")
def arange(start: Operand, limit: Operand, delta: Operand) -> Operand:
    first, end, step = (widened(scalar(x)) for x in (start, limit, delta))
    if first.dtype not in INTEGER:
        count = ops.ceil((end - first).astype("float64") / step).astype("int64")
    elif (ends := known(ops.stack([first, end]))) and (steps := known_numbers(step)):
        return ops.arange(ends[0], ends[1], steps[0], start.dtype)
    else:
        count = -((first.astype("int64") - end) // step)
    return (first + ops.arange(dim(ops.maximum(count, 0))).astype(first.dtype) * step).astype(start.dtype)


@reads("Shape", "")
def read_shape(X: Operand, *, start: int = 0, end: int | None = None) -> Operand:
    return vector(X.shape[start:end])


@reads("Size", "")
def size(X: Operand) -> Operand:
    return ops.full((), X.meta.size, "int64")


@reads("Reshape", "reshape")
def reshape(X: Operand, shape: Operand, *, allowzero: bool = False) -> Operand:
    sizes = integers(shape)
    found = list(partly_known(sizes)) if is_small(sizes) else dims(sizes)
    copied = [0 if allowzero or at >= X.ndim else X.shape[at] for at in range(len(found))]
    if None in found:
        # A size that is computed may turn out to be 0 or -1 too.
        sizes = ops.where(sizes == 0, vector(copied), sizes)
        rest = X.meta.size // ops.maximum(ops.prod(ops.where(sizes == -1, 1, sizes)), 1)
        computed = dims(ops.where(sizes == -1, rest, sizes))
        found = [late if early is None else early for early, late in zip(found, computed, strict=True)]
    return ops.reshape(X, [old if new == 0 else new for new, old in zip(found, copied, strict=True)])


@reads("Flatten", "reshape")
def flatten(X: Operand, *, axis: int = 1) -> Operand:
    at = axis if axis == X.ndim else normalize_axis(axis, X.ndim)
    return ops.reshape(X, (math.prod(X.shape[:at]), math.prod(X.shape[at:])))


@reads("Squeeze", "squeeze")
def squeeze(X: Operand, given: Operand | None = None, *, axes: Ints = ()) -> Operand:
    """Without axes, every size must be fixed."""
    numbers = axes if given is None else known_numbers(given)
    if numbers is not None:
        if not numbers and not all(size == 1 or provably_differ(size, 1) for size in X.shape):
            raise UnimplementedError(f"it has no axes, and a size of {X.meta} may or may not be 1; {RANK_ADVICE}")
        return ops.squeeze(X, tuple(numbers) or None)
    assert given is not None
    remaining = ops.argsort(ops.any(is_axis(given, X.ndim), 0))[: X.ndim - given.meta.size]
    return ops.reshape(X, dims(ops.take(vector(X.shape), remaining)))


@reads("Unsqueeze", "expand_dims")
def unsqueeze(X: Operand, given: Operand | None = None, *, axes: Ints = ()) -> Operand:
    numbers = axes if given is None else known_numbers(given)
    if numbers is not None:
        return ops.expand_dims(X, tuple(numbers))
    assert given is not None
    sizes = ops.pad(vector(X.shape), (0, given.meta.size), constant_values=1)
    is_new = ops.any(is_axis(given, len(dims(sizes))), 0)
    return ops.reshape(X, dims(ops.take(sizes, ops.argsort(ops.argsort(is_new)))))


@reads("Transpose", "transpose")
def transpose(X: Operand, *, perm: Ints | None = None) -> Operand:
    return ops.transpose(X, perm)


@reads("Expand", "broadcast_to")
def expand(X: Operand, shape: Operand) -> Operand:
    return ops.broadcast_to(X, broadcast_shapes(X.shape, tuple(dims(shape))))


@reads("Tile", "broadcast_to")
def tile(X: Operand, repeats: Operand) -> Operand:
    pairs = list(zip(dims(repeats), X.shape, strict=True))
    spaced = ops.expand_dims(X, tuple(range(0, 2 * X.ndim, 2)))
    return ops.reshape(ops.broadcast_to(spaced, list(itertools.chain(*pairs))), [a * b for a, b in pairs])


@reads("Concat", "concat")
def concat(parts: Tensors, *, axis: int) -> Operand:
    return ops.concat(list(parts), axis)


@reads("Split", "split", ignored="num_outputs")
def read_split(X: Operand, given: Operand | None = None, *, split: Ints = (), axis: int = 0) -> list[Operand]:
    axis, count = normalize_axis(axis, X.ndim), site().output_count
    sizes = list(split) if given is None else dims(given)
    if not sizes:
        each = (X.shape[axis] + count - 1) // count
        return list(ops.split(X, [each * at for at in range(1, count)], axis))
    if len(sizes) != count or any(bounds(size)[1] < 0 for size in sizes):
        raise InvalidArgumentError(f"{sizes} are not the sizes of its {count} outputs")

    def sized(x: Operand, size: Any) -> Operand:
        return x if x.shape[axis] == size else ops.reshape(x, (*X.shape[:axis], size, *X.shape[axis + 1 :]))

    *cuts, total = itertools.accumulate(sizes)
    return list(map(sized, ops.split(sized(X, total), cuts, axis), sizes))


def padded(x: Operand, widths: list[tuple[Any, Any]], mode: Any, value: Operand | float) -> Operand:
    """A negative width crops. What is cropped is not repeated, and constants may be cropped in turn."""
    added = [(max_dim(before, 0), max_dim(after, 0)) for before, after in widths]

    def cropped(y: Operand) -> Operand:
        pairs = zip(y.shape, widths, strict=True)
        index = (slice(max_dim(-before, 0), max_dim(size + min_dim(after, 0), 0)) for size, (before, after) in pairs)
        return y if added == widths else y[tuple(index)]

    if set(added) == {(0, 0)}:
        return cropped(x)
    if mode != "constant":
        return ops.pad(cropped(x), added, mode)
    fill = known_values(value) if isinstance(value, Operand) else np.array(value)
    if fill is not None:
        return cropped(ops.pad(x, added, constant_values=fill.item()))
    return cropped(ops.where(ops.pad(ops.ones(x.shape, "bool"), added), ops.pad(x, added), value))


@reads("Pad", "pad")
def pad(
    X: Operand,
    given: Operand | None = None,
    fill: Operand | None = None,
    axes: Operand | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Ints = (),
    value: float = 0.0,
) -> Operand:
    sides = ops.reshape(vector(pads) if given is None else integers(given), (2, -1))
    if axes is not None:
        sides = ops.stack([per_dim(side, axes, 0, X.ndim) for side in sides])
    widths = known(sides)
    if widths is None:
        widths = [a - b for a, b in zip(dims(ops.maximum(sides, 0)), dims(ops.maximum(-sides, 0)), strict=True)]
    if len(widths) != 2 * X.ndim:
        raise InvalidArgumentError(f"it needs {2 * X.ndim} pads, not {len(widths)}")
    pairs = list(zip(widths[: X.ndim], widths[X.ndim :], strict=True))
    return padded(X, pairs, mode, value if fill is None else scalar(fill)) if pairs else X


def _slice_by_values(x: Operand, starts: Operand, ends: Operand, axes: Operand, steps: Operand) -> Operand:
    sizes = vector(x.shape)
    step = per_dim(steps, axes, 1, x.ndim)
    back = (step < 0).astype("int64")
    start, end = per_dim(starts, axes, 0, x.ndim), per_dim(ends, axes, sizes, x.ndim)
    start = ops.clip(ops.where(start < 0, start + sizes, start), 0, sizes - back)
    end = ops.clip(ops.where(end < 0, end + sizes, end), -back, sizes - back)
    counts, numbers = dims(ops.maximum(-((start - end) // step), 0)), known_numbers(axes)
    for axis in range(x.ndim) if numbers is None else normalize_axes(numbers, x.ndim):
        x = ops.take(x, start[axis] + step[axis] * ops.arange(counts[axis]), axis)
    return x


@reads("Slice", "slice")
def read_slice(
    X: Operand,
    first: Operand | None = None,
    last: Operand | None = None,
    along: Operand | None = None,
    steps: Operand | None = None,
    *,
    starts: Ints = (),
    ends: Ints = (),
    axes: Ints = (),
) -> Operand:
    first, last = (vector(attr) if x is None else integers(x) for x, attr in ((first, starts), (last, ends)))
    along = vector(axes or range(len(first))) if along is None else along
    steps = ops.ones(len(first), "int64") if steps is None else integers(steps)
    numbers, begins, stops, strides = known_numbers(along), known(first), known(last), known_numbers(steps)
    if numbers is None or begins is None or stops is None or strides is None:
        return _slice_by_values(X, first, last, along, steps)
    if not all(_has_one_sign(bound) for bound in begins + stops):
        return _slice_by_values(X, first, last, along, steps)
    index = [slice(None)] * X.ndim
    for axis, start, stop, step in zip(normalize_axes(numbers, X.ndim), begins, stops, strides, strict=True):
        index[axis] = _span(X.shape[axis], start, stop, step)
    return X[tuple(index)]


def _has_one_sign(bound: Any) -> bool:
    """Whether it is known from which end a bound counts."""
    low, high = bounds(bound)
    return low >= 0 or high < 0


def _span(size: Any, start: Any, stop: Any, step: int) -> slice:
    # Exporters write the largest and smallest integers for an open end, and dims are simpler without them.
    if isinstance(stop, int) and stop * (1 if step > 0 else -1) >= 2**63 - 2:
        stop = None
    if step < 0 and bounds(start)[0] < -1:
        start = max_dim(size + start, 0)
    return slice(start, stop, step)


@reads("Trilu", "tril triu")
def triangle(X: Operand, k: Operand | None = None, *, upper: bool = True) -> Operand:
    check_rank(X, 2)
    if numbers := [0] if k is None else known_numbers(k):
        return (ops.triu if upper else ops.tril)(X, numbers[0])
    assert k is not None
    offsets = ops.arange(X.shape[-1]) - ops.arange(X.shape[-2])[:, None]
    return ops.where(offsets >= scalar(k) if upper else offsets <= scalar(k), X, ops.zeros((), X.dtype))
