"""The logarithm of a sum of exponentials."""

import math

from opdef import Axes, ForwardOp, GradOpMaker, Input, KernelContext, TensorMeta, infer_shape, kernel, ops, samples
from opdef.extend import BOOL, REAL, Array, Combine, Gradients, Labels, axis_rule, normalize_axes
from opdef.ops.math.accumulation import add_up
from opdef.ops.math.reduction import (
    Reduction,
    reduced_shape,
    reduction_labels,
    reduction_samples,
    widened,
    with_reduced_dims,
)
from opdef.ops.promotion import quotient_dtype


class LogSumExp(Reduction, type="logsumexp", promote=quotient_dtype):
    """`log(sum(exp(a)))` over some dims, without overflow. It is -inf if there are no elements.

    Half precision accumulates in float32. Where the result is infinite, the elements that equal it share the gradient
    evenly.
    """

    X = Input(dtypes=BOOL + REAL, arg="a")


@infer_shape(LogSumExp)
def infer_logsumexp(X: TensorMeta, *, axis: Axes, keepdims: bool) -> TensorMeta:
    return TensorMeta(reduced_shape(X.shape, axis, keepdims), X.dtype)


def peak_and_excess(ctx: KernelContext, X: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The largest element, and how far the logsumexp is above it, with the reduced dims kept."""
    xp = ctx.xp
    peak = xp.max(X, axis=axes, keepdims=True)
    at_peak = peak == X
    # The peak's own term of 1 is left to log1p, so that terms below the rounding error still count.
    others = add_up(ctx, xp.where(at_peak, 0.0, xp.exp(X - peak)), axes, keepdims=True)
    ties = add_up(ctx, ctx.astype(at_peak, ctx.dtype_of(X)), axes, keepdims=True)
    return peak, xp.log1p(others + (ties - 1))


@kernel(LogSumExp, backend="any")
def logsumexp(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool) -> Array:
    if 0 in X.shape:
        return ctx.xp.full_like(ctx.zeros(ctx.out.shape, ctx.out.dtype), -math.inf)
    peak, excess = peak_and_excess(ctx, ctx.widen(X), normalize_axes(axis, X.ndim))
    return ctx.astype(ctx.xp.reshape(peak + excess, ctx.out.shape), ctx.out.dtype)


@axis_rule(LogSumExp)
def logsumexp_labels(X: TensorMeta, *, axis: Axes, keepdims: bool) -> Labels:
    return reduction_labels(X, axis, keepdims, Combine("logsumexp"))


class LogSumExpGradOpMaker(GradOpMaker, op=LogSumExp):
    def apply(self, op: ForwardOp) -> Gradients:
        # exp(X - Out) would be wrong for huge values, whose Out has lost the excess to rounding.
        x, out = widened(op.X), with_reduced_dims(op.Out, op.X.shape, op.axis)
        weights = ops.softmax(ops.where(ops.isinf(out), ops.log((x == out).astype(x.dtype)), x), op.axis)
        return {"X": with_reduced_dims(op.grad("Out"), op.X.shape, op.axis) * weights}


samples(LogSumExp)(reduction_samples)
