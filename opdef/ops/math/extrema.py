"""The largest and the smallest, elementwise and over dims.

NaN beats every number. The gradient goes to the elements that give the result, and those that tie share it evenly.
"""

import numpy as np

from opdef import (
    Attr,
    Axes,
    Axis,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    composite,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    BOOL,
    REAL,
    Array,
    Combine,
    Gradients,
    Labels,
    Samples,
    axis_rule,
    common_dtype,
    format_shape,
    normalize_axes,
)
from opdef.ops.math.elementwise import RealBinary, namespace_kernel
from opdef.ops.math.reduction import (
    Reduction,
    orderable,
    reduced_count,
    reduced_shape,
    reduction_labels,
    reduction_samples,
    widened,
    with_reduced_dims,
)


def _gives(candidate: Operand, result: Operand) -> Operand:
    return (candidate == result) | ops.isnan(candidate)


class Maximum(RealBinary, type="maximum", numpy="numpy.maximum"):
    """The larger of `x1` and `x2`, elementwise. At a tie each gets half of the gradient."""


namespace_kernel(Maximum)
namespace_kernel(Maximum, "logical_or", dtypes=BOOL)


class MaximumGradOpMaker(GradOpMaker, op=Maximum):
    def apply(self, op: ForwardOp) -> Gradients:
        from_x, from_y, grad = _gives(op.X, op.Out), _gives(op.Y, op.Out), op.grad("Out")
        share = ops.where(from_x & from_y, grad / 2, grad)
        return {"X": ops.where(from_x, share, 0), "Y": ops.where(from_y, share, 0)}


class Minimum(RealBinary, type="minimum", numpy="numpy.minimum"):
    """The smaller of `x1` and `x2`, elementwise. At a tie each gets half of the gradient."""


namespace_kernel(Minimum)
namespace_kernel(Minimum, "logical_and", dtypes=BOOL)


class MinimumGradOpMaker(MaximumGradOpMaker, op=Minimum):
    pass


class Clip(OpMaker, type="clip", numpy="numpy.clip", promote=common_dtype):
    """Limits each element to the range from `min` to `max`, as `minimum(maximum(a, min), max)` does.

    An element that equals a bound gets half of the gradient, and the bound gets the other half.
    """

    X = Input("...", dtypes=BOOL + REAL, arg="a")
    Min = Input("...", dtypes=BOOL + REAL, optional=True)
    Max = Input("...", dtypes=BOOL + REAL, optional=True)
    Out = Output("...")


@composite(Clip)
def clip(X: Operand, Min: Operand | None, Max: Operand | None) -> Operand:
    if Min is None and Max is None:
        return ops.cast(X, X.dtype)
    raised = X if Min is None else ops.maximum(X, Min)
    return raised if Max is None else ops.minimum(raised, Max)


class Extremum(Reduction):
    X = Input(dtypes=BOOL + REAL, arg="a")


class Max(Extremum, type="max", numpy=["numpy.max", "numpy.amax"]):
    """The largest element over some dims. Elements that tie share the gradient evenly."""


class Min(Extremum, type="min", numpy=["numpy.min", "numpy.amin"]):
    """The smallest element over some dims. Elements that tie share the gradient evenly."""


@infer_shape(Max)
@infer_shape(Min)
def infer_extremum(X: TensorMeta, *, axis: Axes, keepdims: bool) -> TensorMeta:
    if reduced_count(X.shape, axis) == 0:
        raise InvalidArgumentError(f"X has shape {format_shape(X.shape)}, so there is no element to choose")
    return TensorMeta(reduced_shape(X.shape, axis, keepdims), X.dtype)


@kernel(Max, backend="any")
def max_over_axes(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool) -> Array:
    largest = ctx.xp.max(orderable(ctx, X), axis=normalize_axes(axis, X.ndim), keepdims=keepdims)
    return ctx.astype(largest, ctx.out.dtype)


@kernel(Min, backend="any")
def min_over_axes(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool) -> Array:
    smallest = ctx.xp.min(orderable(ctx, X), axis=normalize_axes(axis, X.ndim), keepdims=keepdims)
    return ctx.astype(smallest, ctx.out.dtype)


@axis_rule(Max)
def max_labels(X: TensorMeta, *, axis: Axes, keepdims: bool) -> Labels:
    return reduction_labels(X, axis, keepdims, Combine("max", exact=True))


@axis_rule(Min)
def min_labels(X: TensorMeta, *, axis: Axes, keepdims: bool) -> Labels:
    return reduction_labels(X, axis, keepdims, Combine("min", exact=True))


class MaxGradOpMaker(GradOpMaker, op=Max):
    def apply(self, op: ForwardOp) -> Gradients:
        chosen = _gives(op.X, with_reduced_dims(op.Out, op.X.shape, op.axis))
        grad = widened(with_reduced_dims(op.grad("Out"), op.X.shape, op.axis))
        ties = ops.sum(chosen, op.axis, keepdims=True).astype(grad.dtype)
        return {"X": ops.where(chosen, grad / ties, 0)}


class MinGradOpMaker(MaxGradOpMaker, op=Min):
    pass


samples(Max)(reduction_samples)
samples(Min)(reduction_samples)


class ExtremumPosition(Extremum, differentiable=False):
    axis: Axis | None = Attr(None, doc="None for the position in the flattened input.")


class ArgMax(ExtremumPosition, type="argmax", numpy="numpy.argmax"):
    """The position of the first largest element along a dim, as int64."""


class ArgMin(ExtremumPosition, type="argmin", numpy="numpy.argmin"):
    """The position of the first smallest element along a dim, as int64."""


@infer_shape(ArgMax)
@infer_shape(ArgMin)
def infer_extremum_position(X: TensorMeta, *, axis: int | None, keepdims: bool) -> TensorMeta:
    return TensorMeta(infer_extremum(X, axis=axis, keepdims=keepdims).shape, np.dtype("int64"))


@kernel(ArgMax, backend="any")
def argmax(ctx: KernelContext, X: Array, *, axis: int | None, keepdims: bool) -> Array:
    return ctx.astype(ctx.xp.argmax(orderable(ctx, X), axis=axis, keepdims=keepdims), "int64")


@kernel(ArgMin, backend="any")
def argmin(ctx: KernelContext, X: Array, *, axis: int | None, keepdims: bool) -> Array:
    return ctx.astype(ctx.xp.argmin(orderable(ctx, X), axis=axis, keepdims=keepdims), "int64")


@samples(ArgMax)
@samples(ArgMin)
def position_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3)}
    yield {"X": draw(2, 3), "axis": -1, "keepdims": True}
    yield {"X": draw(3, 0), "axis": 0}
