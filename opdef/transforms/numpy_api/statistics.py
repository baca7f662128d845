"""Means, variances, quantiles and covariances."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import ops
from opdef.core.axes import Axes
from opdef.core.dtypes import (
    DType,
    accumulator_dtype,
    common_dtype,
    float64,
    is_complex,
    is_differentiable,
    real_dtype,
)
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import normalize_axes
from opdef.core.operand import Operand, OperandLike
from opdef.transforms.numpy_api.arguments import (
    as_operand,
    converted,
    inexact,
    promoted,
    require,
)
from opdef.transforms.numpy_api.joining import concatenate
from opdef.transforms.numpy_api.shapes import as_tuple, moveaxis, size, with_rank
from opdef.transforms.numpy_api.table import serves


def _count(a: Operand, axis: Axes, keepdims: bool, where: Operand | None) -> Any:
    if where is None:
        return size(a, axis)
    return ops.sum(ops.broadcast_to(where, a.shape), axis, keepdims=keepdims).astype(real_dtype(a.dtype))


def _widened(a: Operand, dtype: DTypeLike | None) -> tuple[Operand, DType]:
    """In the dtype in which it is added up, and the dtype of the mean."""
    a = inexact(converted(a, dtype))
    return a.astype(accumulator_dtype(a.dtype)), a.dtype


@serves(np.mean)
def mean(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Operand | None = None,
) -> Operand:
    if where is None:
        return ops.mean(a, axis, dtype, keepdims=keepdims)
    a, dtype = _widened(a, dtype)
    total = ops.sum(ops.where(where, a, 0), axis, keepdims=keepdims)
    return ops.divide(total, _count(a, axis, keepdims, where)).astype(dtype)


@serves(np.var)
def var(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Operand | None = None,
    correction: float | None = None,
) -> Operand:
    if correction is not None and ddof:
        raise InvalidArgumentError("ddof and correction are two names for one argument; give only one")
    a, dtype = _widened(a, dtype)
    centred = a - mean(a, axis, keepdims=True, where=where)
    centred = centred if where is None else ops.where(where, centred, 0)
    total = ops.sum((centred * centred.conj()).real, axis, keepdims=keepdims)
    freedom = ops.maximum(_count(a, axis, keepdims, where) - (correction or ddof), 0).astype(total.dtype)
    return (total / freedom).astype(real_dtype(dtype))


@serves(np.std)
@functools.wraps(var)
def std(*args: Any, **kwargs: Any) -> Operand:
    return ops.sqrt(var(*args, **kwargs))


def _skipping_nan(function: Callable[..., Operand]) -> Callable[..., Operand]:
    @functools.wraps(function)
    def skipping(a: Operand, *args: Any, where: Operand | None = None, **kwargs: Any) -> Operand:
        return function(a, *args, where=~ops.isnan(a) if where is None else where & ~ops.isnan(a), **kwargs)

    return skipping


serves(np.nanmean)(_skipping_nan(mean))
serves(np.nanvar)(_skipping_nan(var))
serves(np.nanstd)(_skipping_nan(std))


@serves(np.average)
def average(
    a: Operand, axis: Axes = None, weights: Operand | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        result = ops.mean(a, axis, keepdims=keepdims)
        return (result, ops.full_like(result, size(a, axis))) if returned else result
    a, weights = promoted(inexact(a), weights)
    if weights.ndim != a.ndim:
        if axis is None or len(as_tuple(axis)) != weights.ndim:
            raise InvalidArgumentError("weights must have the shape of a, or that of its dims along axis")
        weights = moveaxis(with_rank(weights, a.ndim), range(-weights.ndim, 0), axis)
    total = ops.sum(ops.broadcast_to(weights, a.shape), axis, keepdims=keepdims)
    result = ops.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, total) if returned else result


def _sorted_lines(a: Operand, axis: Axes, keepdims: bool) -> Operand:
    """One sorted line for each element of the result, along a new first dim."""
    axes = normalize_axes(axis if axis is None else as_tuple(axis), a.ndim)
    kept = [1 if dim in axes else length for dim, length in enumerate(a.shape) if keepdims or dim not in axes]
    return ops.sort(ops.reshape(moveaxis(a, axes, range(len(axes))), (size(a, axes), *kept)), 0)


def _nan_where_last_is(lines: Operand, result: Operand) -> Operand:
    return ops.where(ops.isnan(lines[-1]), math.nan, result) if is_differentiable(lines.dtype) else result


@serves(np.median)
def median(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Operand:
    lines = _sorted_lines(a, axis, keepdims)
    count = lines.shape[0]
    return _nan_where_last_is(lines, ops.mean(lines[(count - 1) // 2 : count // 2 + 1], 0))


@serves(np.quantile)
def quantile(
    a: Operand, q: OperandLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Operand:
    require("method", method, "linear", "lower", "higher", "nearest", "midpoint")
    lines = _sorted_lines(a, axis, keepdims)
    share, count = as_operand(q), lines.shape[0]
    plain = q if isinstance(q, int | float) else share.constant_value
    if plain is not None and not np.all((plain >= 0) & (plain <= 1)):
        raise InvalidArgumentError("a quantile lies between 0 and 1, and a percentile between 0 and 100")
    # A computed share outside that range reads past the end, which `take` refuses.
    position = ops.where((share >= 0) & (share <= 1), share.astype(float64) * (count - 1), count)
    low, high, nearest = (rounded(position).astype(int) for rounded in (ops.floor, ops.ceil, ops.round))
    if method in ("lower", "higher", "nearest"):
        return _nan_where_last_is(lines, ops.take(lines, {"lower": low, "higher": high}.get(method, nearest), 0))
    lines = inexact(lines)
    dtype = lines.dtype if type(q) in (int, float) or share is not q else common_dtype(lines.dtype, share.dtype)
    weight = (position - low if method == "linear" else (high - low) / 2)[(..., *[None] * (lines.ndim - 1))]
    above = ops.minimum(low + 1, count - 1)
    first, second = ops.take(lines, low, 0), ops.take(lines, above, 0)
    return _nan_where_last_is(lines, first + (second - first) * weight.astype(dtype))


@serves(np.percentile)
@functools.wraps(quantile)
def percentile(a: Operand, q: Any, *args: Any, **kwargs: Any) -> Operand:
    return quantile(a, q / 100, *args, **kwargs)


@serves(np.cov)
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Operand:
    given = [m] if y is None else [m, y]
    if any(part.ndim > 2 for part in given):
        raise InvalidArgumentError("the observations must be a vector or a matrix")
    rows = [with_rank(part, 2) for part in given]
    if not rowvar:
        rows = [row if (m.ndim == 1 if row is rows[0] else row.shape[0] == 1) else row.T for row in rows]
    x = concatenate(rows) if y is not None else rows[0]
    x = x.astype(common_dtype(x.dtype, float64) if dtype is None else dtype)
    lost = int(not bias) if ddof is None else ddof
    factors = [w.astype(real_dtype(x.dtype)) for w in (fweights, aweights) if w is not None]
    weights: Any = functools.reduce(operator.mul, factors) if factors else None
    centre, total = average(x, 1, weights, returned=True, keepdims=True)
    freedom = total.real - (lost if aweights is None else ops.sum(weights * factors[-1]) * lost / total.real)
    centred = x - centre
    result: Operand = centred @ (centred if weights is None else centred * weights).mH / ops.maximum(freedom, 0)
    return result[0, 0] if result.shape == (1, 1) else result


@serves(np.corrcoef)
def corrcoef(x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None) -> Operand:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = ops.sqrt(ops.diagonal(c).real)
    r = c / spread[:, None] / spread
    # Clipping only undoes rounding, so it takes no part in the gradient.
    return r if is_complex(r.dtype) else r + ops.stop_gradient(ops.clip(r, -1, 1) - r)
