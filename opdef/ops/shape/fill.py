"""Tensors made from a shape and a number: one value throughout, or evenly spaced ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import (
    Attr,
    Dim,
    Draw,
    DTypeAttr,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    ShapeAttr,
    TensorMeta,
    composite,
    infer_shape,
    kernel,
    max_dim,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    DimLike,
    DType,
    Labels,
    OperandLike,
    Samples,
    Shape,
    axis_rule,
    format_shape,
    plain_function,
)
from opdef.ops.shape.scalar import FiniteAttr, Scalar, ScalarAttr, natural_dtype, scalar_array


class Full(OpMaker, type="full", differentiable=False):
    """A tensor with one value throughout. To repeat a variable, use `broadcast_to`."""

    Out = Output()
    shape: ShapeAttr = Attr()
    fill_value: ScalarAttr = Attr(doc="A number or a dim.")
    dtype: DTypeAttr | None = Attr(None, doc="By default bool, int64, float64 or complex128, as `fill_value` is.")


@infer_shape(Full)
def infer_full(*, shape: Shape, fill_value: Scalar, dtype: DType | None) -> TensorMeta:
    if -1 in shape:
        raise InvalidArgumentError(f"shape {format_shape(shape)} has the negative dim -1")
    dtype = natural_dtype(fill_value) if dtype is None else dtype
    return TensorMeta(shape, scalar_array(fill_value, dtype, "fill_value").dtype)


@axis_rule(Full)
def full_labels(**_: Any) -> Labels:
    return Labels(Out="...", resized=["shape"])


@kernel(Full, backend="any")
def full(ctx: KernelContext, *, shape: tuple[int, ...], fill_value: Scalar, dtype: DType | None) -> Array:
    out = ctx.zeros(shape, ctx.out.dtype)
    out[...] = ctx.asarray(scalar_array(fill_value, ctx.out.dtype, "fill_value"))
    return out


@samples(Full)
def full_samples(draw: Draw) -> Samples:
    yield {"shape": (2, 3), "fill_value": 1, "dtype": draw.dtype}
    yield {"shape": (), "fill_value": 1.5 - 2j}


@plain_function
def zeros(shape: DimLike | Sequence[DimLike | str], dtype: DTypeLike = "float64") -> Operand:
    """A tensor of zeros: `full(shape, 0, dtype)`."""
    return ops.full(shape, 0, dtype)


@plain_function
def ones(shape: DimLike | Sequence[DimLike | str], dtype: DTypeLike = "float64") -> Operand:
    """A tensor of ones: `full(shape, 1, dtype)`."""
    return ops.full(shape, 1, dtype)


class FullLike(OpMaker, type="full_like", differentiable=False):
    """One value throughout, in the shape of `a`."""

    X = Input(shape_only=True, arg="a", doc="Only its shape and dtype are read.")
    Out = Output()
    fill_value: ScalarAttr = Attr(doc="A number or a dim.")
    dtype: DTypeAttr | None = Attr(None, doc="By default that of `a`.")


@infer_shape(FullLike)
def infer_full_like(X: TensorMeta, *, fill_value: Scalar, dtype: DType | None) -> TensorMeta:
    return infer_full(shape=X.shape, fill_value=fill_value, dtype=X.dtype if dtype is None else dtype)


@composite(FullLike)
def full_like(X: Operand, *, fill_value: Scalar, dtype: DType | None) -> Operand:
    return ops.full(X.shape, fill_value, X.dtype if dtype is None else dtype)


@samples(FullLike)
def full_like_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "fill_value": 1}


@plain_function
def zeros_like(a: OperandLike, dtype: DTypeLike | None = None) -> Operand:
    """Zeros in the shape of `a`: `full_like(a, 0, dtype)`."""
    return ops.full_like(a, 0, dtype)


@plain_function
def ones_like(a: OperandLike, dtype: DTypeLike | None = None) -> Operand:
    """Ones in the shape of `a`: `full_like(a, 1, dtype)`."""
    return ops.full_like(a, 1, dtype)


class Arange(OpMaker, type="arange", numpy="numpy.arange", differentiable=False):
    """Evenly spaced values from `start` up to, but not including, `stop`.

    For integer values, `start` and `stop` may be symbolic dims.
    """

    Out = Output()
    start: FiniteAttr = Attr(doc="Given alone, it is the stop, and the start is 0.")
    stop: FiniteAttr | None = Attr(None)
    step: FiniteAttr = Attr(1)
    dtype: DTypeAttr | None = Attr(None, doc="By default int64, or float64 if an argument is a float.")


@infer_shape(Arange)
def infer_arange(*, start: Any, stop: Any, step: Any, dtype: DType | None) -> TensorMeta:
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(step, Dim) or step == 0:
        raise InvalidArgumentError(f"it needs a known step other than 0, not {step}")
    kinds = {type(start), type(stop), type(step)}
    if kinds >= {float, Dim}:
        raise InvalidArgumentError(f"{start}, {stop} and {step} mix a dim with a float; scale an integer range instead")
    if float in kinds and not math.isfinite((stop - start) / step):
        raise InvalidArgumentError(f"there are too many steps of {step} from {start} to {stop}")
    length = max_dim(math.ceil((stop - start) / step) if float in kinds else -((start - stop) // step), 0)
    dtype = natural_dtype(start + stop + step) if dtype is None else dtype
    if isinstance(length, int) and length:
        for position in (0, min(1, length - 1), length - 1):
            scalar_array(start + position * step, dtype, "a value of the range")
    return TensorMeta((length,), dtype)


@kernel(Arange, backend="any")
def arange(ctx: KernelContext, *, start: Any, stop: Any, step: Any, dtype: DType | None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(start + stop + step, int):
        # NumPy counts the steps in floats, and so can miss the last of a range of huge integers.
        return ctx.asarray(start + step * np.arange(ctx.out.size), ctx.out.dtype)
    return ctx.asarray(np.arange(start, stop, step), ctx.out.dtype)


@samples(Arange)
def arange_samples(draw: Draw) -> Samples:
    yield {"start": 2, "dtype": draw.dtype}
    yield {"start": 7, "stop": -2, "step": -3}
    yield {"start": 0.5, "stop": 2, "step": 0.4}
