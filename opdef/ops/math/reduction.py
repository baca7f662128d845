"""What reductions share: their attrs, their shape, and the way back to their input's shape."""

import math

from opdef import Attr, Axes, Draw, Input, KernelContext, Operand, OpMaker, Output, TensorMeta, ops
from opdef.extend import (
    BOOL,
    Array,
    Combine,
    DimLike,
    Labels,
    Samples,
    Shape,
    accumulator_dtype,
    all_but,
    normalize_axes,
)


class Reduction(OpMaker):
    X = Input(arg="a")
    Out = Output()
    axis: Axes = Attr(None, doc="The dims to reduce; None for all.")
    keepdims: bool = Attr(False, keyword_only=True, doc="Keep the reduced dims, with size 1.")


def reduced_shape(shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    axes = normalize_axes(axis, len(shape))
    return tuple(1 if index in axes else dim for index, dim in enumerate(shape) if keepdims or index not in axes)


def reduced_count(shape: Shape, axis: Axes) -> DimLike:
    """How many elements go into each result."""
    return math.prod(shape[index] for index in normalize_axes(axis, len(shape)))


def reduction_labels(X: TensorMeta, axis: Axes, keepdims: bool, combine: Combine) -> Labels:
    """For a reduction that may also be cut along the dims that it reduces."""
    kept = [label for label in all_but(normalize_axes(axis, X.ndim), X.ndim) if keepdims or label is not None]
    return Labels(X=(..., *range(X.ndim)), Out=kept, combine=combine)


def with_reduced_dims(result: Operand, shape: Shape, axis: Axes) -> Operand:
    """A reduction's result, or its gradient, shaped so that it broadcasts against the input."""
    if result.ndim in (0, len(shape)):
        return result
    return ops.reshape(result, reduced_shape(shape, axis, keepdims=True))


def widened(value: Operand) -> Operand:
    """`value` in the dtype in which it is accumulated: float32 for half precision."""
    return value.astype(accumulator_dtype(value.dtype))


def orderable(ctx: KernelContext, X: Array) -> Array:
    """`X` in a dtype that every array library can order, with NaN in its proper place."""
    return ctx.astype(X, "uint8") if ctx.dtype_of(X) in BOOL else ctx.widen(X)


def reduction_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3)}
    yield {"X": draw(2, 3, 2), "axis": (-1, 0)}
    yield {"X": draw(2, 3), "axis": 1, "keepdims": True}
    yield {"X": draw(0, 3), "axis": 1}
