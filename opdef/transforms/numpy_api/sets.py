"""Selecting, counting and comparing elements. Most results here have a size that depends on values."""

from __future__ import annotations

import math
from collections import namedtuple
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.dims import Dim, DimLike
from opdef.core.dtypes import common_dtype, float64
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.limits import MAX_SIZE
from opdef.core.operand import Operand, OperandLike
from opdef.transforms.numpy_api.arguments import NUMBERS, as_operand, inexact, promoted, require
from opdef.transforms.numpy_api.creation import linspace
from opdef.transforms.numpy_api.joining import concatenate
from opdef.transforms.numpy_api.shapes import as_tuple, flat_or_along, ravel, resized
from opdef.transforms.numpy_api.table import serves

UniqueCountsResult = namedtuple("UniqueCountsResult", ["values", "counts"])
UniqueInverseResult = namedtuple("UniqueInverseResult", ["values", "inverse_indices"])


@serves(np.nonzero)
def nonzero(a: Operand) -> tuple[Operand, ...]:
    return tuple(ops.nonzero(a))


@serves(np.where)
def where(condition: Operand, x: OperandLike | None = None, y: OperandLike | None = None) -> Any:
    if (x is None) != (y is None):
        raise InvalidArgumentError("give both x and y, or neither")
    return nonzero(condition) if x is None or y is None else ops.where(condition.astype(bool), x, y)


@serves(np.flatnonzero)
def flatnonzero(a: Operand) -> Operand:
    return nonzero(ravel(a))[0]


@serves(np.argwhere)
def argwhere(a: Operand) -> Operand:
    return ops.stack(nonzero(a), 1) if a.ndim else flatnonzero(a)[:, None][:, :0]


@serves(np.compress)
def compress(condition: Operand, a: Operand, axis: int | None = None) -> Operand:
    if condition.ndim != 1:
        raise InvalidArgumentError(f"condition must be a vector, not {condition.meta}")
    return ops.take(a, flatnonzero(condition), axis)


serves(np.extract)(lambda condition, arr: ops.take(arr, flatnonzero(as_operand(condition))))


@serves(np.repeat)
def repeat(a: Operand, repeats: OperandLike, axis: int | None = None) -> Operand:
    a, axis = flat_or_along(a, axis)
    length, counts = a.shape[axis], as_operand(repeats)
    plain: Any = repeats if type(repeats) in NUMBERS else counts.constant_value
    if counts.dtype.kind not in "iub" or counts.ndim > 1:
        raise InvalidArgumentError(f"repeats must be an integer or a vector of them, not {counts.meta}")
    if plain is not None and not isinstance(plain, Dim) and np.any(plain < 0):
        raise InvalidArgumentError("repeats must not be negative")
    if counts.size == 1:
        each = ops.size_from(ravel(counts)[0]) if plain is None else np.ravel(plain).tolist()[0]
        copies = ops.broadcast_to(ops.expand_dims(a, axis + 1), resized(a.shape, axis, length, each))
        return ops.reshape(copies.copy(), resized(a.shape, axis, length * each))
    counts = ops.match_shape(counts, ops.arange(length)).astype(int)
    if plain is None:
        # Sizes that the run refuses stand for a total that overflows, and for a negative count.
        total = ops.where(ops.sum(counts.astype(float)) < MAX_SIZE / 2, ops.sum(counts), MAX_SIZE)
        total = ops.where(ops.any(counts < 0), -1, total)
    else:
        total = plain.astype(object).sum()
    return ops.take(a, ops.searchsorted(ops.cumsum(counts), ops.arange(ops.size_from(total)), "right"), axis)


@serves(np.unique)
def unique(
    ar: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    values, *others = ops.unique_all(ar, axis, equal_nan)
    asked = [one for one, flag in zip(others, (return_index, return_inverse, return_counts), strict=True) if flag]
    return (values, *asked) if asked else values


serves(np.unique_all)(lambda x: ops.unique_all(x, equal_nan=False))
serves(np.unique_values)(lambda x: unique(x, equal_nan=False))
serves(np.unique_counts)(lambda x: UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False)))
serves(np.unique_inverse)(lambda x: UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False)))


@serves(np.isin)
def isin(element: Operand, test_elements: Operand, *, invert: bool = False) -> Operand:
    line = ops.sort(ravel(test_elements))
    found = (ops.searchsorted(line, element, "right") > ops.searchsorted(line, element)) & ~ops.isnan(element)
    return ~found if invert else found


@serves(np.union1d)
def union1d(ar1: Operand, ar2: Operand) -> Operand:
    return ops.unique(concatenate([ar1, ar2], None))


@serves(np.intersect1d)
def intersect1d(ar1: Operand, ar2: Operand) -> Operand:
    values, others = promoted(ops.unique(ar1), ar2)
    return compress(isin(values, others), values)


@serves(np.setdiff1d)
def setdiff1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Operand:
    values = ravel(ar1) if assume_unique else ops.unique(ar1)
    return compress(isin(values, ar2, invert=True), values)


@serves(np.bincount)
def bincount(x: Operand, weights: Operand | None = None, minlength: DimLike = 0) -> Operand:
    numbers = x.astype(int) if x.dtype == bool else x
    return ops.bincount(numbers, None if weights is None else weights.astype(float64), minlength)


@serves(np.histogram)
def histogram(
    a: Operand, bins: Any = 10, range: Any = None, density: bool = False, weights: Operand | None = None
) -> tuple[Operand, Operand]:
    if isinstance(bins, str):
        raise UnimplementedError(f"bins={bins!r} is not supported; give the number of bins or their edges")
    values = ravel(a)
    if np.ndim(bins):
        edges = as_operand(bins)
    else:
        low, high = (ops.min(values), ops.max(values)) if range is None else map(as_operand, range)
        margin = (low == high) / 2
        edges = linspace(low - margin, high + margin, bins + 1).astype(inexact(values).dtype)
    count = edges.shape[0] - 1
    # The first and the last place collect what lies outside. The last edge belongs to the last bin.
    places = ops.where(values == edges[-1], count, ops.searchsorted(edges, values, "right"))
    terms = as_operand(1) if weights is None else ravel(ops.match_shape(weights, a))
    totals = ops.scatter_add(ops.zeros(count + 2, terms.dtype), places, terms)[1:-1]
    if density:
        totals = totals / (edges[1:] - edges[:-1]).astype(common_dtype(edges.dtype, float64)) / ops.sum(totals)
    return totals, edges


@serves(np.partition)
def partition(a: Operand, kth: Any, axis: int | None = -1) -> Operand:
    """A sorted line is partitioned about every position."""
    return ops.sort(a, axis)


serves(np.argpartition)(lambda a, kth, axis=-1: ops.argsort(a, axis))


@serves(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Operand:
    first, *others = map(as_operand, keys)
    order = ops.argsort(first, axis)
    for key in others:
        order = ops.take_along_axis(order, ops.argsort(ops.take_along_axis(key, order, axis), axis), axis)
    return order


def _checked(positions: Operand, length: DimLike) -> Operand:
    """`take` refuses a position past the end, and a broadcast zero costs no memory."""
    zeros = ops.broadcast_to(as_operand(0), (length,))
    return positions + ops.take(zeros, ops.where(positions < 0, length, positions))


@serves(np.unravel_index)
def unravel_index(indices: Operand, shape: Any, order: str = "C") -> tuple[Operand, ...]:
    require("order", order, "C")
    dims = as_tuple(shape)
    flat = _checked(indices.astype(int), math.prod(dims))
    return tuple(flat // math.prod(dims[axis + 1 :]) % length for axis, length in enumerate(dims))


@serves(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, *, order: str = "C") -> Operand:
    require("order", order, "C")
    flat = as_operand(0)
    for positions, length in zip(multi_index, as_tuple(dims), strict=True):
        flat = flat * length + _checked(as_operand(positions), length)
    return flat
