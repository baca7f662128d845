"""Running sums and products. Products and long sums accumulate in double precision."""

import numpy as np

from opdef import (
    INEXACT,
    Attr,
    Axis,
    Draw,
    DTypeAttr,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import Array, DType, Gradients, Samples, accumulator_dtype, common_dtype
from opdef.ops.math.accumulation import accumulable
from opdef.ops.math.reduction import widened
from opdef.ops.math.sum import infer_sum
from opdef.ops.shape.along import along, array_along, on_axis


class Cumulative(OpMaker):
    X = Input(arg="a")
    Out = Output()
    axis: Axis | None = Attr(None, doc="None runs over the flattened input.")
    dtype: DTypeAttr | None = Attr(None, doc="Of the result; by default the input's, or 64 bits for integers.")


class CumSum(Cumulative, type="cumsum", numpy="numpy.cumsum", linear_in=["X"]):
    """The running sum along a dim. Half precision accumulates in float32, and a long sum in double precision."""


class CumProd(Cumulative, type="cumprod", numpy="numpy.cumprod"):
    """The running product along a dim, in double precision. Its gradients are exact at zeros, to any order."""


@infer_shape(CumSum)
@infer_shape(CumProd)
def infer_cumulative(X: TensorMeta, *, axis: int | None, dtype: DType | None) -> TensorMeta:
    return TensorMeta(along(X.shape, axis)[0], infer_sum(X, axis=None, keepdims=False, dtype=dtype).dtype)


@kernel(CumSum, backend="any")
def cumsum(ctx: KernelContext, X: Array, *, axis: int | None, dtype: DType | None) -> Array:
    lines, axis = array_along(ctx, ctx.astype(X, accumulator_dtype(ctx.out.dtype)), axis)
    return ctx.astype(ctx.xp.cumulative_sum(accumulable(ctx, lines, lines.shape[axis]), axis=axis), ctx.out.dtype)


class CumSumGradOpMaker(GradOpMaker, op=CumSum):
    def apply(self, op: ForwardOp) -> Gradients:
        _, axis = along(op.X.shape, op.axis)
        grad = widened(op.grad("Out"))
        return {"X": ops.reshape(flipped(CumSum.call(flipped(grad, axis), axis), axis), op.X.shape)}


@kernel(CumProd, backend="any")
def cumprod(ctx: KernelContext, X: Array, *, axis: int | None, dtype: DType | None) -> Array:
    lines, axis = array_along(ctx, ctx.astype(X, accumulator_dtype(ctx.out.dtype)), axis)
    return ctx.astype(ctx.xp.cumulative_prod(ctx.in_double(lines), axis=axis), ctx.out.dtype)


class CumProdGradOpMaker(GradOpMaker, op=CumProd):
    def apply(self, op: ForwardOp) -> Gradients:
        shape, axis = along(op.X.shape, op.axis)
        grad = op.grad("Out").astype(common_dtype(op.Out.dtype, np.dtype(float)))
        factors = ops.reshape(op.X.astype(grad.dtype).conj(), shape)
        return {"X": ops.reshape(product_before(factors, axis) * _backwards(factors, grad, axis), op.X.shape)}


@samples(CumSum)
@samples(CumProd)
def cumulative_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 2)}
    yield {"X": draw(3, 2), "axis": 0}
    yield {"X": draw(2, 0), "axis": -1}


class LinearRecurrence(OpMaker, type="linear_recurrence", linear_in=["B"]):
    """`out[i] = a[i] * out[i - 1] + b[i]` along a dim, from `out[0] = b[0]`.

    The gradient of a running product is such a recurrence, and so is that of a recurrence. None of them divides.
    """

    A = Input("*S", dtypes=INEXACT)
    B = Input("*S", dtypes=INEXACT)
    Out = Output("*S")
    axis: Axis = Attr(-1)


@infer_shape(LinearRecurrence)
def infer_linear_recurrence(A: TensorMeta, B: TensorMeta, *, axis: int) -> TensorMeta:
    return TensorMeta(along(B.shape, axis)[0], B.dtype)


@kernel(LinearRecurrence, backend="any")
def linear_recurrence(ctx: KernelContext, A: Array, B: Array, *, axis: int) -> Array:
    out, axis = array_along(ctx, ctx.xp.asarray(accumulable(ctx, B, B.shape[axis]), copy=True), axis)
    for position in range(1, out.shape[axis]):
        here = on_axis(axis, position)
        out[here] = A[here] * out[on_axis(axis, position - 1)] + B[here]
    return ctx.astype(out, ctx.out.dtype)


class LinearRecurrenceGradOpMaker(GradOpMaker, op=LinearRecurrence):
    def apply(self, op: ForwardOp) -> Gradients:
        _, axis = along(op.B.shape, op.axis)
        grad = _backwards(op.A.conj(), op.grad("Out"), axis)
        return {"A": grad * _delayed(op.Out, axis, 0).conj(), "B": grad}


@samples(LinearRecurrence)
def linear_recurrence_samples(draw: Draw) -> Samples:
    yield {"A": draw(2, 3), "B": draw(2, 3)}
    yield {"A": draw(3, 2), "B": draw(3, 2), "axis": 0}


def flipped(x: Operand, axis: int) -> Operand:
    return x[on_axis(axis, slice(None, None, -1))]


def product_before(x: Operand, axis: int) -> Operand:
    """For each element, the product of those before it."""
    return ops.cumprod(_delayed(x, axis, 1), axis)


def _delayed(x: Operand, axis: int, first: int) -> Operand:
    """`x` moved one place on, behind `first`."""
    widths = [(int(index == axis), 0) for index in range(x.ndim)]
    return ops.pad(x, widths, constant_values=first)[on_axis(axis, slice(-1))]


def _backwards(a: Operand, b: Operand, axis: int) -> Operand:
    """`out[i] = a[i + 1] * out[i + 1] + b[i]`: the recurrence, transposed."""
    return flipped(ops.linear_recurrence(_delayed(flipped(a, axis), axis, 0), flipped(b, axis), axis), axis)
