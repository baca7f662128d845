"""Reductions, running totals and sorting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from opdef import ops
from opdef.core import Axes
from opdef.core.call import call_named
from opdef.core.dims import bounds, max_dim, product
from opdef.core.dtypes import DType
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import Shape, TensorMeta, normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.paddle.codes import code_of, dtype_of
from opdef.interop.paddle.rules import Ints, reads, writes
from opdef.interop.paddle.table.computed import dims_of
from opdef.interop.paddle.table.indexing import flat_or_along
from opdef.ops.shape.along import on_axis

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer


def _reduction(legacy: str, native: str) -> None:
    def read(
        X: Operand, *, dim: Ints = (0,), keep_dim: bool = False, reduce_all: bool = False, out_dtype: int = -1
    ) -> Operand:
        x = X if out_dtype < 0 else X.astype(dtype_of(out_dtype))
        result: Operand = call_named(native, x, None if reduce_all or not dim or not X.ndim else dim, keepdims=keep_dim)
        # Only sums widen integers, and only when no dtype is asked for.
        return result if native == "sum" and out_dtype < 0 else result.astype(x.dtype)

    def write(out: Writer, X: Operand, *, axis: Axes, keepdims: bool, dtype: DType | None = None) -> Any:
        x, axes = X.astype(out.result.dtype), normalize_axes(axis, X.ndim)
        attrs = {"dim": axes, "keep_dim": keepdims, "reduce_all": False, "in_dtype": -1, "out_dtype": -1}
        if native == "sum":
            attrs |= {"in_dtype": code_of(x.dtype), "out_dtype": code_of(x.dtype)}
        return out.finish(legacy.split()[0], {"X": x}, **attrs) if axes else x

    reads(legacy, native, ignored="in_dtype")(read)
    writes(native, legacy.split()[0])(write)


for name in ["sum", "mean", "prod", "any", "all"]:
    _reduction(f"reduce_{name}", name)
for name in ["max", "min"]:
    _reduction(f"reduce_{name} reduce_a{name}", name)


@writes("sum_to", "reduce_sum")
def write_sum_to(out: Writer, X: Operand, *, shape: Shape) -> Operand:
    total = ops.sum(X, tuple(range(X.ndim - len(shape))), X.dtype)
    for axis, size in enumerate(shape):
        if size != total.shape[axis]:
            # A symbolic size is either 1 or the whole dim, and this is right for both.
            copies = total.shape[axis] // max_dim(size, 1)
            total = ops.sum(ops.reshape(total, (*shape[:axis], copies, size, *total.shape[axis + 1 :])), axis, X.dtype)
    return total


@reads("mean", "mean")
def read_mean(X: Operand) -> Operand:
    return ops.mean(X)


@reads("logsumexp", "logsumexp")
def read_logsumexp(X: Operand, *, axis: Ints = (0,), keepdim: bool = False, reduce_all: bool = False) -> Operand:
    return ops.logsumexp(X, None if reduce_all or not axis else axis, keepdims=keepdim)


@writes("logsumexp", "logsumexp")
def write_logsumexp(out: Writer, X: Operand, *, axis: Axes, keepdims: bool) -> Any:
    axes = normalize_axes(axis, X.ndim)
    return out.finish("logsumexp", {"X": X}, axis=axes, keepdim=keepdims, reduce_all=len(axes) == X.ndim) if axes else X


@reads("p_norm", "vector_norm", ignored="epsilon")
def read_p_norm(
    X: Operand, *, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Operand:
    return ops.vector_norm(X, axis=None if asvector else axis, keepdims=keepdim, ord=porder)


@reads("frobenius_norm", "vector_norm", ignored="in_dtype out_dtype")
def read_frobenius_norm(X: Operand, *, dim: Ints = (0,), keep_dim: bool = False, reduce_all: bool = False) -> Operand:
    return ops.vector_norm(X, axis=None if reduce_all or not dim else dim, keepdims=keep_dim)


@writes("vector_norm", "p_norm")
def write_vector_norm(out: Writer, X: Operand, *, axis: Axes, keepdims: bool, ord: float) -> Operand:
    """Paddle does not guard the powers against overflow."""
    axes = normalize_axes(axis, X.ndim)
    rest = [dim for dim in range(X.ndim) if dim not in axes]
    flat = tuple(product(X.shape[dim] for dim in dims) for dims in (rest, axes))
    rows = ops.reshape(ops.transpose(abs(X), (*rest, *axes)), flat)
    attrs = {"porder": ord, "axis": 1, "keepdim": False, "asvector": False}
    return ops.reshape(out.op("p_norm", {"X": rows}, TensorMeta(flat[:1], rows.dtype), **attrs), out.result.shape)


def _position(legacy: str, native: str) -> None:
    def read(X: Operand, *, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: int = 3) -> Operand:
        result: Operand = call_named(native, X, None if flatten else axis, keepdims=keepdims)
        return result if dtype < 0 else result.astype(dtype_of(dtype))

    def write(out: Writer, X: Operand, *, axis: int | None, keepdims: bool) -> Any:
        attrs = {"axis": np.int64(axis or 0), "flatten": axis is None, "keepdims": keepdims}
        return out.finish(legacy, {"X": X}, **attrs, dtype=code_of(out.result.dtype))

    reads(legacy, native)(read)
    writes(native, legacy)(write)


_position("arg_max", "argmax")
_position("arg_min", "argmin")


@reads("cumsum", "cumsum")
def read_cumsum(
    X: Operand, *, axis: int = -1, flatten: bool = False, exclusive: Literal[False] = False, reverse: bool = False
) -> Operand:
    x, axis = flat_or_along(X, None if flatten else axis)
    if not reverse:
        return ops.cumsum(x, axis, X.dtype)
    backwards = on_axis(axis, slice(None, None, -1))
    return ops.cumsum(x[backwards], axis, X.dtype)[backwards]


@writes("cumsum", "cumsum")
def write_cumsum(out: Writer, X: Operand, *, axis: int | None, dtype: DType | None) -> Any:
    x, axis = flat_or_along(X.astype(out.result.dtype), axis)
    return out.finish("cumsum", {"X": x}, axis=axis, flatten=False, exclusive=False, reverse=False)


@reads("cumprod", "cumprod")
def read_cumprod(X: Operand, *, dim: int, exclusive: Literal[False] = False, reverse: bool = False) -> Operand:
    if not reverse:
        return ops.cumprod(X, dim, X.dtype)
    backwards = on_axis(normalize_axis(dim, X.ndim), slice(None, None, -1))
    return ops.cumprod(X[backwards], dim, X.dtype)[backwards]


@writes("cumprod", "cumprod")
def write_cumprod(out: Writer, X: Operand, *, axis: int | None, dtype: DType | None) -> Any:
    x, axis = flat_or_along(X.astype(out.result.dtype), axis)
    return out.finish("cumprod", {"X": x}, dim=axis)


def _stable_order(x: Operand, axis: int, descending: bool) -> Operand:
    backwards = on_axis(axis, slice(None, None, -1))
    order: Operand = (
        x.shape[axis] - 1 - ops.argsort(x[backwards], axis)[backwards] if descending else ops.argsort(x, axis)
    )
    return order


@reads("argsort", "sort argsort", outputs="Out Indices")
def read_argsort(
    X: Operand, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Operand, Operand]:
    """Without `stable`, Paddle leaves the order of equal elements open."""
    axis = normalize_axis(axis, X.ndim)
    order = on_axis(axis, slice(None, None, -1 if descending else 1))
    return ops.sort(X, axis)[order], _stable_order(X, axis, descending) if stable else ops.argsort(X, axis)[order]


@reads("top_k_v2 top_k", "sort argsort", outputs="Out Indices", ignored="sorted")
def read_top_k(
    X: Operand, K: Operand | None = None, *, k: int = 1, axis: int = -1, largest: bool = True
) -> tuple[Operand, ...]:
    """Of equal elements, the first comes first."""
    axis, (count,) = normalize_axis(axis, X.ndim), dims_of(K, (k,))
    if bounds(count)[1] < 1 or bounds(X.shape[axis] - count)[1] < 0:
        raise InvalidArgumentError(f"k is {count}, but the dim has {X.shape[axis]} elements")
    best = _stable_order(X, axis, largest)[on_axis(axis, slice(count))]
    return ops.take_along_axis(X, best, axis), best


def _sorted(out: Writer, x: Operand, axis: int | None) -> dict[str, Operand]:
    x, axis = flat_or_along(x, axis)
    results = {"Out": out.temporary(x.meta), "Indices": out.temporary(TensorMeta(x.shape, np.dtype("int64")))}
    out.append("argsort", {"X": x}, results, axis=axis, descending=False)
    return results


@writes("sort", "argsort")
def write_sort(out: Writer, X: Operand, *, axis: int | None) -> Operand:
    return _sorted(out, X, axis)["Out"]


@writes("argsort", "argsort")
def write_argsort(out: Writer, X: Operand, *, axis: int | None) -> Operand:
    """Paddle leaves the order of equal elements open."""
    return _sorted(out, X, axis)["Indices"]
