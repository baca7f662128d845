"""Reductions, running totals and sorting. ONNX leaves open what they do with NaN, so each says it itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.dims import max_dim, provably_differ
from opdef.core.dtypes import BOOL, INTEGER, DType
from opdef.core.errors import UnimplementedError
from opdef.core.meta import Shape, TensorMeta, normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import Out, signed, wide, writes
from opdef.interop.onnx.forms.shape import lined_up
from opdef.interop.onnx.table.computed import moved
from opdef.ops.control.scan import scan_over


def _reduced(out: Out, op_type: str, x: Operand, axis: Any, keepdims: bool) -> Operand:
    axes = normalize_axes(axis, x.ndim)
    return out.op(op_type, x, out.sizes(axes), keepdims=int(keepdims)) if axes else x


def _in_result_dtype(out: Out, x: Operand) -> Operand:
    return signed(x.astype(out.result.dtype))


def _in_order(x: Operand) -> Operand:
    """For an op that lacks uint64: numbers that compare as `x` does."""
    return (x ^ np.uint64(2**63)).astype("int64") if x.dtype == "uint64" else x


def _as_columns(x: Operand, axis: Any) -> Operand:
    """A matrix with a column for each result of the reduction."""
    axes = normalize_axes(axis, x.ndim)
    kept = [at for at in range(x.ndim) if at not in axes]
    shape = [math.prod(x.shape[at] for at in group) for group in (axes, kept)]
    return ops.reshape(ops.transpose(x, [*axes, *kept]), shape)


@writes("sum", "ReduceSum MatMul", any_dtype=True)
def total(out: Out, x: Operand, *, axis: Any, keepdims: bool, dtype: DType | None) -> Operand:
    terms, result = _in_result_dtype(out, x), out.result
    if terms.dtype not in INTEGER or (x.dtype in BOOL and terms.dtype == "int64"):
        return _reduced(out, "ReduceSum", terms, axis, keepdims).astype(result.dtype)
    # ONNX Runtime reduces integers in float64, which rounds large ones and does not wrap around.
    columns = _as_columns(terms, axis)
    return ops.reshape(ops.full((1, columns.shape[0]), 1, terms.dtype) @ columns, result.shape).astype(result.dtype)


@writes("prod", "ReduceProd Loop")
def product(out: Out, x: Operand, *, axis: Any, keepdims: bool, dtype: DType | None) -> Operand:
    factors = _in_result_dtype(out, x)
    if factors.dtype not in INTEGER:
        return _reduced(out, "ReduceProd", factors, axis, keepdims)
    columns = ops.pad(_as_columns(factors, axis), [(1, 0), (0, 0)], constant_values=1)
    return ops.reshape(ops.cumprod(columns, 0)[-1], out.result.shape)


@writes("mean", "ReduceMean")
def mean(out: Out, x: Operand, *, axis: Any, keepdims: bool, dtype: DType | None) -> Operand:
    count = math.prod(x.shape[at] for at in normalize_axes(axis, x.ndim))
    terms = wide(x.astype(out.result.dtype))
    if terms.dtype in INTEGER or not provably_differ(count, 0):
        # ONNX leaves the mean of nothing open.
        return ops.sum(terms, axis, keepdims=keepdims) / count
    return _reduced(out, "ReduceMean", terms, axis, keepdims)


@writes("sum_to", "ReduceSum")
def sum_to(out: Out, x: Operand, *, shape: Shape) -> Operand:
    kept = (*[1] * (x.ndim - len(shape)), *shape)
    if all(new in (1, old) for old, new in zip(x.shape, kept, strict=True)):
        return ops.reshape(ops.sum(x, [at for at, size in enumerate(kept) if size != x.shape[at]]), shape)
    # Whether a dim was broadcast is known only at run time. It becomes two, one of which has the size 1.
    pairs = [size for old, new in zip(x.shape, kept, strict=True) for size in (new, old // max_dim(new, 1))]
    return ops.reshape(ops.sum(ops.reshape(x, pairs), range(1, len(pairs), 2)), shape)


@writes("max min", "ReduceMax ReduceMin")
def extremum(out: Out, x: Operand, *, axis: Any, keepdims: bool) -> Operand:
    found = _reduced(out, f"Reduce{out.schema.type.capitalize()}", _in_order(x), axis, keepdims)
    if x.dtype in INTEGER:
        return found ^ -(2**63) if x.dtype == "uint64" else found
    return ops.where(ops.any(x != x, axis, keepdims=keepdims), math.nan, found)


@writes("any", "ReduceSum", any_dtype=True)
def any_true(out: Out, x: Operand, *, axis: Any, keepdims: bool) -> Operand:
    return ops.sum(x.astype("bool"), axis, keepdims=keepdims) > 0


@writes("all", "ReduceSum", any_dtype=True)
def all_true(out: Out, x: Operand, *, axis: Any, keepdims: bool) -> Operand:
    return ~ops.any(~x.astype("bool"), axis, keepdims=keepdims)


@writes("argmax argmin", "ArgMax ArgMin")
def position(out: Out, x: Operand, *, axis: int | None, keepdims: bool) -> Operand:
    x, axis = lined_up(x, axis)
    op_type, shape = f"Arg{out.schema.type[3:].capitalize()}", (*x.shape[:axis], *x.shape[axis + 1 :])
    found = out.op(op_type, _in_order(x), shape=shape, dtype="int64", axis=axis, keepdims=0)
    if x.dtype not in INTEGER:
        found = ops.where(ops.any(x != x, axis), ops.argmax(x != x, axis), found)
    return ops.reshape(found, out.result.shape)


@writes("logsumexp", "ReduceSum")
def logsumexp(out: Out, x: Operand, *, axis: Any, keepdims: bool) -> Operand:
    if 0 in x.shape:
        return ops.full(out.result.shape, -math.inf, x.dtype)
    peak = ops.max(x, axis, keepdims=True)
    peak = ops.where(ops.isfinite(peak), peak, 0)
    return ops.reshape(ops.log(ops.sum(ops.exp(x - peak), axis, keepdims=True)) + peak, out.result.shape)


@writes("softmax log_softmax", "Softmax LogSoftmax")
def softmax(out: Out, x: Operand, *, axis: Any) -> Operand:
    """In float32, ONNX Runtime gives 0 for a log-probability above -1e-7."""
    axes, is_log = normalize_axes(axis, x.ndim), out.schema.type == "log_softmax"
    if 0 in x.shape:
        return x
    if len(axes) == 1 and x.dtype == "float32":
        return out.op("LogSoftmax" if is_log else "Softmax", x, axis=axes[0])
    shifted = x - ops.max(x, axes, keepdims=True)
    terms = ops.exp(shifted)
    if not is_log:
        return terms / ops.sum(terms, axes, keepdims=True)
    # The largest term is 1, and would round away the small ones.
    ones = (shifted == 0).astype(x.dtype)
    return shifted - ops.log1p(ops.sum(terms - ones, axes, keepdims=True) + (ops.sum(ones, axes, keepdims=True) - 1))


@writes("vector_norm", "ReduceSum")
def vector_norm(out: Out, x: Operand, *, axis: Any, keepdims: bool, ord: float) -> Operand:
    sizes = abs(x)
    if 0 in x.shape:
        return ops.full(out.result.shape, math.inf if ord < 0 else 0, x.dtype)
    if ord in (0, 1):
        return ops.sum(sizes if ord else sizes != 0, axis, keepdims=keepdims)
    norms = extreme = ops.maximum((ops.max if ord > 0 else ops.min)(sizes, axis, keepdims=True), 0)
    if math.isfinite(ord):
        scaled = extreme * ops.sum((sizes / extreme) ** ord, axis, keepdims=True) ** (1 / ord)
        norms = ops.where((extreme == 0) | ops.isinf(extreme), extreme, scaled)
    return ops.reshape(norms, out.result.shape)


@writes("cumsum", "CumSum")
def cumsum(out: Out, x: Operand, *, axis: int | None, dtype: DType | None) -> Operand:
    x, axis = lined_up(_in_result_dtype(out, x), axis)
    return out.op("CumSum", x, out.constant(np.array(axis, "int64")))


def _running(step: Callable[..., Operand], first: int, sequences: list[Operand], axis: int) -> Operand:
    xs = [moved(x, axis, 0) for x in sequences]
    start = ops.full(xs[0].shape[1:], first, xs[0].dtype)
    _, (stack,) = scan_over(lambda old, entries: ([new := step(*old, *entries)], [new]), [start], xs, xs[0].shape[0])
    return moved(stack, 0, axis)


@writes("cumprod", "Loop")
def cumprod(out: Out, x: Operand, *, axis: int | None, dtype: DType | None) -> Operand:
    x, axis = lined_up(_in_result_dtype(out, x), axis)
    return _running(ops.multiply, 1, [x], axis)


@writes("linear_recurrence", "Loop")
def linear_recurrence(out: Out, a: Operand, b: Operand, *, axis: int) -> Operand:
    axis = normalize_axis(axis, len(out.result.shape))
    a, b = (ops.broadcast_to(x, out.result.shape) for x in (a, b))
    is_first = moved(ops.arange(a.shape[axis])[(..., *[None] * (a.ndim - 1))] == 0, 0, axis)
    return _running(lambda old, factor, term: factor * old + term, 0, [ops.where(is_first, 0, a), b], axis)


@writes("argsort", "TopK")
def argsort(out: Out, x: Operand, *, axis: int | None) -> Operand:
    x, at = lined_up(x, axis)

    def order_of(keys: Operand) -> Operand:
        metas = [keys.meta, TensorMeta(keys.shape, out.size_dtype)]
        return out.node("TopK", [keys, out.size(keys.shape[at])], metas, {"axis": at, "largest": 0})[1]

    if 0 in x.shape:
        return ops.zeros(x.shape, "int64")
    if x.dtype in INTEGER:
        return order_of(_in_order(x))
    # The sort is stable, so a second one puts NaN last.
    order = order_of(ops.where(x == x, x, 0))
    return ops.take_along_axis(order, ops.argsort(ops.take_along_axis(x != x, order, at), at), at)


@writes("sort", "TopK")
def sort(out: Out, x: Operand, *, axis: int | None) -> Operand:
    x, axis = lined_up(x, axis)
    return ops.take_along_axis(x, ops.argsort(x, axis), axis)


@writes("searchsorted", "ReduceSum")
def searchsorted(out: Out, line: Operand, values: Operand, *, side: str) -> Operand:
    """It compares every value with every element, so time and memory grow with their product."""
    values = values[..., None]
    if side == "left":
        return ops.sum((line < values) | (ops.isnan(values) & ~ops.isnan(line)), -1)
    return ops.sum((line <= values) | ops.isnan(values), -1)


def _ranks(line: Operand, equal_nan: bool) -> Operand:
    """Integers that compare as the floats do, with NaN last."""
    order = ops.argsort(line)
    here, before = ops.take(line, order), ops.take(line, ops.take(order, ops.arange(line.shape[0]) - 1))
    is_new = (here != before) & ~(ops.isnan(here) & ops.isnan(before) & equal_nan)
    return ops.scatter(order, order, ops.cumsum(is_new))


@writes("unique_all", "Unique")
def unique(out: Out, x: Operand, *, axis: int | None, equal_nan: bool) -> tuple[Operand, ...]:
    """With `axis`, only integers can be written."""
    if x.dtype not in INTEGER and axis is not None:
        raise UnimplementedError("ONNX does not order NaN, so along an axis only integers can be written")
    keys = _in_order(x).astype("int64") if x.dtype in INTEGER else _ranks(lined_up(x, None)[0], equal_nan)
    metas = [TensorMeta(group[0].shape, out.size_dtype) for group in out.results]
    shape, metas[2] = metas[2].shape, TensorMeta((metas[2].size,), out.size_dtype)
    _, first, inverse, counts = out.node("Unique", [keys], metas, {"axis": axis})
    out.note_dims(first, first.shape)
    return ops.take(x, first, axis), first, ops.reshape(inverse, shape), counts
