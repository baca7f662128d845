"""Scores as probabilities, and their logarithms.

Half precision accumulates in float32. A score of -inf has probability 0; scores that are all -inf, or that hold
+inf or NaN, give NaN throughout.
"""

import math

from opdef import (
    Attr,
    Axes,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import BOOL, REAL, Array, Gradients, Samples, normalize_axes
from opdef.ops.math.accumulation import add_up
from opdef.ops.math.logsumexp import peak_and_excess
from opdef.ops.math.reduction import widened
from opdef.ops.promotion import quotient_dtype


class Normalizing(OpMaker, promote=quotient_dtype):
    X = Input(dtypes=BOOL + REAL)
    Out = Output()
    axis: Axes = Attr(-1, doc="The dims over which the probabilities sum to 1; None for all.")


class Softmax(Normalizing, type="softmax"):
    """`exp(x) / sum(exp(x))` along the last dim or others, without overflow."""


class LogSoftmax(Normalizing, type="log_softmax"):
    """`log(softmax(x))`, which stays accurate where the probability rounds to 0 or 1."""


@infer_shape(Softmax)
@infer_shape(LogSoftmax)
def infer_normalizing(X: TensorMeta, *, axis: Axes) -> TensorMeta:
    normalize_axes(axis, X.ndim)
    return X


@kernel(Softmax, backend="any")
def softmax(ctx: KernelContext, X: Array, *, axis: Axes) -> Array:
    if 0 in X.shape:
        return ctx.zeros(X.shape, ctx.out.dtype)
    xp, wide, axes = ctx.xp, ctx.widen(X), normalize_axes(axis, X.ndim)
    terms = xp.exp(wide - xp.max(wide, axis=axes, keepdims=True))
    return ctx.astype(terms / add_up(ctx, terms, axes, keepdims=True), ctx.out.dtype)


class SoftmaxGradOpMaker(GradOpMaker, op=Softmax):
    def apply(self, op: ForwardOp) -> Gradients:
        probabilities, grad = widened(op.Out), op.grad("Out")
        return {"X": probabilities * (grad - ops.sum(grad * probabilities, op.axis, keepdims=True))}


@kernel(LogSoftmax, backend="any")
def log_softmax(ctx: KernelContext, X: Array, *, axis: Axes) -> Array:
    if 0 in X.shape:
        return ctx.zeros(X.shape, ctx.out.dtype)
    xp, wide = ctx.xp, ctx.widen(X)
    peak, excess = peak_and_excess(ctx, wide, normalize_axes(axis, X.ndim))
    return ctx.astype(wide - xp.where(xp.isinf(peak), math.nan, peak) - excess, ctx.out.dtype)


class LogSoftmaxGradOpMaker(GradOpMaker, op=LogSoftmax):
    def apply(self, op: ForwardOp) -> Gradients:
        grad = widened(op.grad("Out"))
        return {"X": grad - Softmax.call(widened(op.X), op.axis) * ops.sum(grad, op.axis, keepdims=True)}


@samples(Softmax)
@samples(LogSoftmax)
def normalizing_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3)}
    yield {"X": draw(2, 3, 2), "axis": (0, 1)}
    yield {"X": draw(2, 0)}
