"""Sums and other reductions, running totals, and softmax."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opdef.backends.cpu.codegen import elementary
from opdef.backends.cpu.codegen.arrays import Array, Index, Variable
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import indices, loop, rarely
from opdef.backends.cpu.codegen.forms import FormContext, tensor_form
from opdef.backends.cpu.codegen.numbers import Number, abs2, cast, isfinite, isnan, sqrt, where
from opdef.backends.cpu.codegen.tensors import (
    Formula,
    Tensor,
    any_element,
    is_tiny,
    new,
    reduced,
    reshaped,
    stored,
)
from opdef.backends.cpu.codegen.values import BOOL, DOUBLE, INDEX
from opdef.backends.cpu.forms.elementwise import isinf, maximum, minimum
from opdef.core.dtypes import DType
from opdef.core.meta import TensorMeta, normalize_axes
from opdef.ops.math.accumulation import MAX_TERMS_IN_SINGLE
from opdef.ops.shape.along import along

# NumPy is slow over short rows, which are those that a form meets.
_TERMS: dict[str, Any] = {"nanoseconds": 2, "call_microseconds": 10}
_SOFTMAX: dict[str, Any] = {"nanoseconds": 12, "call_microseconds": 25, "when": lambda X, **_: X.dtype.kind == "f"}


def _axes(x: Tensor, axis: Any) -> Sequence[int]:
    return normalize_axes(axis, len(x.shape))


def _in_double(dtype: DType) -> DType:
    return np.promote_types(dtype, DOUBLE) if dtype.kind in "fc" else dtype


def added(x: Tensor, axes: Sequence[int], dtype: DType) -> Array:
    if math.prod(x.shape[dim] for dim in axes) <= MAX_TERMS_IN_SINGLE:
        return reduced(x, axes, operator.add, 0, dtype)
    return stored(reduced(x, axes, operator.add, 0, _in_double(dtype)), dtype)


def _keeps_its_kind(X: TensorMeta, *, dtype: DType | None, **_: object) -> bool:
    return dtype is None or (dtype.kind != "b" and np.can_cast(X.dtype, dtype, "same_kind"))


@tensor_form("sum", streams=True, when=_keeps_its_kind, **_TERMS)
def total(ctx: FormContext, x: Tensor, *, axis: Any, **_: object) -> Array:
    return reshaped(added(x, _axes(x, axis), ctx.out.dtype), ctx.out.shape)


@tensor_form("mean", when=lambda X, *, dtype, **_: X.dtype.kind in "fc" and dtype in (None, X.dtype), **_TERMS)
def mean(ctx: FormContext, x: Array, *, axis: Any, **_: object) -> Formula:
    axes = _axes(x, axis)
    sums, count = added(x, axes, x.dtype), math.prod(x.shape[dim] for dim in axes)
    # Finite terms may overflow on the way.
    limit = float(np.finfo(x.dtype).max) / count
    ctx.refer(any_element(lambda a: isfinite(a) & ((abs(a.real) > limit) | (abs(a.imag) > limit)), x))
    return Formula(lambda a: a / count, reshaped(sums, ctx.out.shape), dtype=x.dtype)


def _holds(x: Tensor) -> tuple[Number, Number]:
    """Whether it holds an infinity, and whether it holds NaN."""
    return any_element(isinf, x), any_element(isnan, x)


_called_holds = subroutine(_holds)


def refer_complex_infinities(ctx: FormContext, sums: Array, *factors: Tensor) -> None:
    """Whether a sum of complex products comes out infinite or NaN depends on the order of its steps."""

    def has_infinity() -> Number:
        # The code for a tiny factor is unrolled, and longer than that of the product.
        found = [_called_holds(stored(x)) if is_tiny(x.shape, x.lanes) else _holds(x) for x in factors]
        infinity, nan = (functools.reduce(operator.or_, flags) for flags in zip(*found, strict=True))
        return infinity | ~nan

    if sums.dtype.kind == "c":
        ctx.refer(
            rarely(
                ~isfinite(reduced(sums, range(sums.ndim), operator.add, 0, sums.dtype)[(0,) * sums.ndim]), has_infinity
            )
        )


@tensor_form("dot", streams=True, when=lambda X, Y: X.shape == Y.shape, nanoseconds=0.5, call_microseconds=4)
def dot(ctx: FormContext, x: Tensor, y: Tensor) -> Array:
    products = Formula(operator.mul, x, y, dtype=ctx.out.dtype)
    out = added(products, [len(x.shape) - 1], ctx.out.dtype)
    refer_complex_infinities(ctx, out, x, y)
    return reshaped(out, ctx.out.shape)


@tensor_form("prod", streams=True, when=lambda X, *, dtype, **_: X.dtype.kind in "iuf" and dtype is None, **_TERMS)
def prod(ctx: FormContext, x: Tensor, *, axis: Any, **_: object) -> Array:
    wide = _in_double(ctx.out.dtype)
    products = Formula(lambda a: a, x, dtype=wide)
    # The order decides whether a product overflows.
    out = new([1 if dim in _axes(x, axis) else size for dim, size in enumerate(x.shape)], ctx.out.dtype, x.lanes)
    inner = [size if dim in _axes(x, axis) else 1 for dim, size in enumerate(x.shape)]
    unroll = is_tiny(x.shape, 2) or None
    for outer in indices(out.shape, unroll):
        so_far = Variable(1, wide, x.lanes)
        for index in indices(inner, unroll):
            so_far.value *= products[tuple(map(operator.add, outer, index))]
        out[outer] = so_far.value
    return reshaped(out.settle(), ctx.out.shape)


def _end_of_range(dtype: DType, is_top: bool) -> Any:
    if dtype.kind == "f":
        return math.inf if is_top else -math.inf
    return is_top if dtype == BOOL else np.iinfo(dtype).max if is_top else np.iinfo(dtype).min


def _extreme(x: Tensor, axes: Sequence[int], is_max: bool) -> Array:
    return reduced(x, axes, maximum if is_max else minimum, _end_of_range(x.dtype, not is_max), x.dtype)


@tensor_form("max", "min", streams=True, **_TERMS)
def extreme(ctx: FormContext, x: Tensor, *, axis: Any, keepdims: bool) -> Array:
    return reshaped(_extreme(x, _axes(x, axis), ctx.node.schema.type == "max"), ctx.out.shape)


@tensor_form("any", "all", streams=True, **_TERMS)
def logic(ctx: FormContext, x: Tensor, *, axis: Any, keepdims: bool) -> Array:
    is_all = ctx.node.schema.type == "all"
    return reshaped(reduced(x, _axes(x, axis), operator.and_ if is_all else operator.or_, is_all, BOOL), ctx.out.shape)


def lines_of(axis: int, *arrays: Array) -> Iterator[list[Array]]:
    """The vectors along a dim of arrays whose other dims agree."""
    shape, unroll = arrays[0].shape, all(is_tiny(x.shape, 2) for x in arrays) or None
    for index in indices([*shape[:axis], *shape[axis + 1 :]], unroll):
        yield [x.view((*index[:axis], slice(None), *index[axis:])) for x in arrays]


def _places(line: Array, whole: Array, start: int = 0) -> Iterator[Index]:
    return loop(start, len(line), unroll=is_tiny(whole.shape, 2) or None)


@tensor_form("argmax", "argmin", **_TERMS)
def place_of_extreme(ctx: FormContext, x: Array, *, axis: int | None, keepdims: bool) -> Array:
    shape, axis = along(x.shape, axis)
    beats: Callable[[Any, Any], Any] = operator.gt if ctx.node.schema.type == "argmax" else operator.lt
    out = new([1 if dim == axis else size for dim, size in enumerate(shape)], INDEX, x.lanes)
    for line, result in lines_of(axis, reshaped(x, shape), out):
        best, place = Variable(line[0], lanes=x.lanes), Variable(0, INDEX, x.lanes)
        for at in _places(line, x, 1):
            is_better = (beats(line[at], best.value) | isnan(line[at])) & ~isnan(best.value)
            best.value, place.value = where(is_better, line[at], best.value), where(is_better, at, place.value)
        result[0] = place.value
    return reshaped(out.settle(), ctx.out.shape)


@tensor_form("cumsum", "cumprod", when=_keeps_its_kind, **_TERMS)
def running(ctx: FormContext, x: Array, *, axis: int | None, dtype: DType | None) -> Array:
    shape, axis = along(x.shape, axis)
    combine = operator.add if ctx.node.schema.type == "cumsum" else operator.mul
    out, wide = new(shape, ctx.out.dtype, x.lanes), _in_double(ctx.out.dtype)
    for line, result in lines_of(axis, reshaped(x, shape), out):
        so_far = Variable(cast(line[0], ctx.out.dtype), wide, x.lanes)
        result[0] = so_far.value
        for at in _places(line, x, 1):
            result[at] = so_far.value = combine(so_far.value, cast(cast(line[at], ctx.out.dtype), wide))
    return out.settle()


@tensor_form("vector_norm", when=lambda X, *, ord, **_: ord in (1, 2, math.inf), nanoseconds=4, call_microseconds=15)
def vector_norm(ctx: FormContext, x: Array, *, axis: Any, keepdims: bool, ord: float) -> Array:
    axes, real = _axes(x, axis), ctx.out.dtype
    if ord != 2:
        sizes = Formula(abs, x, dtype=real)
        return reshaped(added(sizes, axes, real) if ord == 1 else _extreme(sizes, axes, True), ctx.out.shape)
    largest = _extreme(Formula(lambda a: maximum(abs(a.real), abs(a.imag)), x, dtype=real), axes, True)
    reach = 2.0 ** (np.finfo(real).maxexp // 3)
    far = reach**2

    def unit(size: Number) -> Number:
        return where(size > reach, far, where(size < 1 / reach, 1 / far, cast(1, real)))

    units = stored(Formula(unit, largest, dtype=real))
    shrink = stored(Formula(lambda size: 1 / size, units, dtype=real))
    squares = added(Formula(lambda a, factor: abs2(a * factor), x, shrink, dtype=real), axes, real)
    # Of a complex number, one infinite part makes the magnitude infinite, even beside NaN.
    if x.dtype.kind == "c":
        ctx.refer(any_element(isnan, largest))
    return reshaped(stored(Formula(lambda a, size: sqrt(a) * size, squares, units, dtype=real)), ctx.out.shape)


@tensor_form("softmax", **_SOFTMAX)
def softmax(ctx: FormContext, x: Array, *, axis: Any) -> Formula:
    axes = _axes(x, axis)
    terms = stored(Formula(lambda a, peak: elementary.exp(a - peak), x, _extreme(x, axes, True), dtype=x.dtype))
    return Formula(operator.truediv, terms, added(terms, axes, x.dtype), dtype=x.dtype)


def _peak_and_excess(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """As in the reference, the peak's own term is left to log1p."""
    peaks = _extreme(x, axes, True)
    others = Formula(lambda a, peak: where(a == peak, 0, elementary.exp(a - peak)), x, peaks, dtype=x.dtype)
    sums = added(others, axes, x.dtype), added(Formula(operator.eq, x, peaks, dtype=x.dtype), axes, x.dtype)
    return peaks, stored(Formula(lambda rest, ties: elementary.log1p(rest + (ties - 1)), *sums, dtype=x.dtype))


@tensor_form("logsumexp", **_SOFTMAX)
def logsumexp(ctx: FormContext, x: Array, *, axis: Any, keepdims: bool) -> Array:
    return reshaped(stored(Formula(operator.add, *_peak_and_excess(x, _axes(x, axis)), dtype=x.dtype)), ctx.out.shape)


@tensor_form("log_softmax", **_SOFTMAX)
def log_softmax(ctx: FormContext, x: Array, *, axis: Any) -> Formula:
    def entry(a: Number, peak: Number, excess: Number) -> Number:
        return a - where(abs(peak) == math.inf, math.nan, peak) - excess

    return Formula(entry, x, *_peak_and_excess(x, _axes(x, axis)), dtype=x.dtype)
