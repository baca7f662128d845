"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.dims import bounds
from opdef.core.dtypes import BOOL, INTEGER, DType
from opdef.core.meta import normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads
from opdef.interop.onnx.table.computed import around, dim, dims, is_axis, known_numbers, vector
from opdef.interop.reading import Ints
from opdef.ops.math.reduction import widened
from opdef.ops.shape.along import on_axis


def dtype_limits(dtype: DType) -> tuple[Any, Any]:
    if dtype in INTEGER:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype in BOOL else (-math.inf, math.inf)


def _extremum(native: Callable[..., Operand], end: int) -> Callable[..., Operand]:
    """ONNX gives no elements an extremum too. Padding copies the tensor, so only a dim known to be 0 gets it."""

    def reduce(x: Operand, axes: Ints, keepdims: bool) -> Operand:
        widths = [(0, int(axis in axes and bounds(size)[1] == 0)) for axis, size in enumerate(x.shape)]
        padded = ops.pad(x, widths, constant_values=dtype_limits(x.dtype)[end]) if any(map(any, widths)) else x
        return native(padded, axes, keepdims=keepdims)

    return reduce


def _over_computed_axes(reduce: Callable[..., Operand], x: Operand, axes: Operand, keepdims: bool) -> Operand:
    """Each dim becomes two, the second of which is reduced. Its size goes to that one if it is among the axes."""
    is_reduced, sizes = ops.any(is_axis(axes, x.ndim), 0), vector(x.shape)
    kept = ops.where(is_reduced, 1, sizes)
    if 0 in x.shape:
        result = ops.broadcast_to(reduce(ops.reshape(x, (0,)), (0,), keepdims=False), dims(kept))
    else:
        pairs = ops.reshape(x, dims(ops.stack([kept, ops.where(is_reduced, sizes, 1)], 1)))
        result = reduce(pairs, tuple(range(1, pairs.ndim, 2)), keepdims=False)
    remaining = ops.argsort(is_reduced)[: x.ndim - axes.meta.size]
    return result if keepdims else ops.reshape(result, dims(ops.take(kept, remaining)))


def _reads_reduction(name: str, native: str, reduce: Callable[..., Operand]) -> None:
    @reads(name, native)
    def read(
        X: Operand,
        given: Operand | None = None,
        *,
        axes: Ints = (),
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
    ) -> Operand:
        numbers = axes if given is None else known_numbers(given)
        if numbers is None:
            assert given is not None
            return _over_computed_axes(reduce, X, given, keepdims).astype(X.dtype)
        chosen = normalize_axes(numbers if numbers or noop_with_empty_axes else None, X.ndim)
        return reduce(X, chosen, keepdims=keepdims).astype(X.dtype)


def _sum_of(terms: Callable[[Operand], Operand]) -> Callable[..., Operand]:
    return lambda x, axes, keepdims: ops.sum(terms(widened(x)), axes, keepdims=keepdims)


def _floats(x: Operand) -> Operand:
    return x.astype("float64") if x.dtype in INTEGER else x


_reads_reduction("ReduceSum", "sum", ops.sum)
_reads_reduction("ReduceMean", "mean", ops.mean)
_reads_reduction("ReduceProd", "prod", ops.prod)
_reads_reduction("ReduceMax", "max", _extremum(ops.max, 0))
_reads_reduction("ReduceMin", "min", _extremum(ops.min, 1))
_reads_reduction("ReduceL1", "sum", _sum_of(ops.abs))
_reads_reduction("ReduceSumSquare", "sum", _sum_of(ops.square))
_reads_reduction(
    "ReduceL2", "vector_norm", lambda x, axes, **how: ops.vector_norm(_floats(widened(x)), axis=axes, **how)
)
_reads_reduction("ReduceLogSum", "sum", lambda x, axes, **how: ops.log(ops.sum(widened(x), axes, **how)))
_reads_reduction("ReduceLogSumExp", "logsumexp", lambda x, axes, **how: ops.logsumexp(_floats(x), axes, **how))


def _reads_position(name: str, native: Callable[..., Operand]) -> None:
    @reads(name, name.lower())
    def read(X: Operand, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Operand:
        axis = normalize_axis(axis, X.ndim)
        if not select_last_index:
            return native(X, axis, keepdims=keepdims)
        from_end = native(X[on_axis(axis, slice(None, None, -1))], axis, keepdims=keepdims)
        return ops.subtract(X.shape[axis] - 1, from_end)


_reads_position("ArgMax", ops.argmax)
_reads_position("ArgMin", ops.argmin)


def _reads_running(name: str, native: Callable[..., Operand], neutral: int) -> None:
    @reads(name, name.lower())
    def read(X: Operand, axis: Operand, *, exclusive: bool = False, reverse: bool = False) -> Operand:
        x, at = around(X, axis)
        backwards = on_axis(at, slice(None, None, -1))
        x = x[backwards] if reverse else x
        if exclusive:
            widths = [(int(one == at), 0) for one in range(x.ndim)]
            x = ops.pad(x, widths, constant_values=neutral)[on_axis(at, slice(-1))]
        totals = native(x, at).astype(X.dtype)
        totals = totals[backwards] if reverse else totals
        return totals if totals.shape == X.shape else ops.reshape(totals, X.shape)


_reads_running("CumSum", ops.cumsum, 0)
_reads_running("CumProd", ops.cumprod, 1)


@reads("TopK", "top_k", ignored="sorted")
def top_k(X: Operand, K: Operand | None = None, *, k: int = 0, axis: int = -1, largest: bool = True) -> Any:
    return ops.top_k(X, k if K is None else dim(K), axis, largest)


@reads("Unique", "unique_all")
def unique(X: Operand, *, axis: int | None = None, sorted: bool = True) -> tuple[Operand, ...]:
    values, first, inverse, counts = ops.unique_all(X, axis)
    inverse = ops.reshape(inverse, (inverse.meta.size,))
    if sorted:
        return values, first, inverse, counts
    order = ops.argsort(first)
    return (
        ops.take(values, order, axis),
        ops.take(first, order),
        ops.take(ops.argsort(order), inverse),
        ops.take(counts, order),
    )
