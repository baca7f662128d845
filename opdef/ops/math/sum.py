"""Sums and means."""

import numpy as np

from opdef import (
    Attr,
    Axes,
    Draw,
    DTypeAttr,
    ForwardOp,
    GradOpMaker,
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
    ops,
    samples,
)
from opdef.extend import (
    DIFFERENTIABLE,
    Array,
    Batch,
    Combine,
    DType,
    Gradients,
    Labels,
    Mapped,
    PlannedOp,
    Samples,
    Shape,
    accumulator_dtype,
    axis_rule,
    batch_rule,
    format_shape,
    is_complex,
    may_broadcast_to,
    normalize_axes,
    rewrite,
)
from opdef.ops.math.accumulation import add_up
from opdef.ops.math.reduction import (
    Reduction,
    reduced_count,
    reduced_shape,
    reduction_labels,
    widened,
    with_reduced_dims,
)
from opdef.ops.promotion import quotient_dtype

MIN_FUSED_MEAN = 2**16
"""From this many terms, computing them as they are added saves more than a second sum costs."""


class Sum(Reduction, type="sum", numpy="numpy.sum", linear_in=["X"]):
    """The sum over some dims. Half precision accumulates in float32."""

    dtype: DTypeAttr | None = Attr(None, doc="Of the result; by default the input's, or 64 bits for integers.")


@infer_shape(Sum)
def infer_sum(X: TensorMeta, *, axis: Axes, keepdims: bool, dtype: DType | None) -> TensorMeta:
    default = X.dtype if X.dtype in DIFFERENTIABLE else np.dtype("uint64" if X.dtype.kind == "u" else "int64")
    return TensorMeta(reduced_shape(X.shape, axis, keepdims), result_dtype(X, dtype, default))


def result_dtype(X: TensorMeta, asked: DType | None, default: DType) -> DType:
    if asked is not None and (asked.kind == "b" or is_complex(X.dtype) > is_complex(asked)):
        raise InvalidArgumentError(f"attr dtype cannot be {asked} for an input of {X.dtype}")
    return default if asked is None else asked


@kernel(Sum, backend="any")
def sum_over_axes(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool, dtype: DType | None) -> Array:
    terms, axes = ctx.astype(X, accumulator_dtype(ctx.out.dtype)), normalize_axes(axis, X.ndim)
    return ctx.astype(add_up(ctx, terms, axes, keepdims), ctx.out.dtype)


@axis_rule(Sum)
def sum_labels(X: TensorMeta, *, axis: Axes, keepdims: bool, dtype: DType | None) -> Labels:
    return reduction_labels(X, axis, keepdims, Combine("sum"))


class SumGradOpMaker(GradOpMaker, op=Sum):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": ops.broadcast_to(with_reduced_dims(op.grad("Out"), op.X.shape, op.axis), op.X.shape)}


class Mean(Reduction, type="mean", numpy="numpy.mean", linear_in=["X"]):
    """The mean over some dims. It is NaN if there are no elements.

    The intermediate sum does not overflow. Half precision accumulates in float32.
    """

    dtype: DTypeAttr | None = Attr(None, doc="Of the result; by default the input's, or float64 for integers.")


@infer_shape(Mean)
def infer_mean(X: TensorMeta, *, axis: Axes, keepdims: bool, dtype: DType | None) -> TensorMeta:
    if dtype is not None and dtype not in DIFFERENTIABLE:
        raise InvalidArgumentError(f"attr dtype must be floating or complex, not {dtype}")
    return TensorMeta(reduced_shape(X.shape, axis, keepdims), result_dtype(X, dtype, quotient_dtype(X.dtype)))


def _shrinking(count: int) -> float:
    """An exact factor after which the sum of `count` terms cannot overflow. It may flush the smallest of them."""
    return 2.0 ** -count.bit_length()


@kernel(Mean, backend="any")
def mean_over_axes(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool, dtype: DType | None) -> Array:
    xp, count = ctx.xp, int(reduced_count(X.shape, axis))
    terms, axes = ctx.astype(X, accumulator_dtype(ctx.out.dtype)), normalize_axes(axis, X.ndim)
    means = add_up(ctx, terms, axes, keepdims) / count
    if not xp.all(finite := xp.isfinite(means)):
        factor = _shrinking(count)
        means = xp.where(finite, means, add_up(ctx, terms * factor, axes, keepdims) / (count * factor))
    return ctx.astype(means, ctx.out.dtype)


@composite(Mean)
def mean(X: Operand, *, axis: Axes, keepdims: bool, dtype: DType | None) -> Operand:
    result = quotient_dtype(X.dtype) if dtype is None else dtype
    terms, count = X.astype(accumulator_dtype(result)), int(reduced_count(X.shape, axis))
    means, factor = ops.sum(terms, axis, keepdims=keepdims) / count, _shrinking(count)
    shrunk = ops.sum(terms * factor, axis, keepdims=keepdims) / (count * factor)
    return ops.where(ops.isfinite(means), means, shrunk).astype(result)


@rewrite(Mean)
def mean_by_sums(op: PlannedOp) -> Operand | None:
    """Sums can be fused with what computes their terms, and taken piece by piece."""
    return mean(op.X, **op.attrs) if op.X.producer and op.X.meta.size >= MIN_FUSED_MEAN else None


class MeanGradOpMaker(GradOpMaker, op=Mean):
    def apply(self, op: ForwardOp) -> Gradients:
        share = widened(op.grad("Out")) / reduced_count(op.X.shape, op.axis)
        return {"X": ops.broadcast_to(with_reduced_dims(share, op.X.shape, op.axis), op.X.shape)}


class SumTo(OpMaker, type="sum_to", linear_in=["X"], moves="adds"):
    """The sum over the dims along which `shape` was broadcast: the adjoint of `broadcast_to`."""

    X = Input(dtypes=DIFFERENTIABLE)
    Out = Output()
    shape: ShapeAttr = Attr()


@infer_shape(SumTo)
def infer_sum_to(X: TensorMeta, *, shape: Shape) -> TensorMeta:
    if -1 in shape or not may_broadcast_to(shape, X.shape):
        raise InvalidArgumentError(f"shape {format_shape(shape)} does not broadcast to X's {format_shape(X.shape)}")
    return TensorMeta(shape, X.dtype)


@composite(SumTo)
def sum_to(X: Operand, *, shape: Shape) -> Operand:
    padded = (1,) * (X.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size == 1 != X.shape[axis]]
    total = ops.sum(X, axes, keepdims=True) if axes else X
    return total if total.shape == shape else ops.reshape(total, shape)


@axis_rule(SumTo)
def sum_to_labels(X: TensorMeta, *, shape: Shape) -> Labels | None:
    # A symbolic dim may turn out to be 1, and be summed.
    if not all(isinstance(size, int) for size in (*X.shape, *shape)):
        return None
    kept = [axis if size == X.shape[axis] else None for axis, size in enumerate(shape, X.ndim - len(shape))]
    return Labels(X=list(range(X.ndim)), Out=kept, combine=Combine("sum"), resized=["shape"])


@batch_rule(SumTo)
def batch_sum_to(batch: Batch, X: Mapped, *, shape: Shape) -> Operand:
    padded = (batch.size, *[1] * (X.meta.ndim - len(shape)), *shape)
    return ops.reshape(ops.sum_to(X.value, padded), (batch.size, *shape))


class SumToGradOpMaker(GradOpMaker, op=SumTo):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": ops.broadcast_to(op.grad("Out"), op.X.shape)}


@samples(SumTo)
def sum_to_samples(draw: Draw) -> Samples:
    for given, shape in [((2, 3, 4), (3, 1)), ((3,), ()), ((2, 3), (2, 3)), ((0, 3), (1, 3))]:
        yield {"X": draw(*given), "shape": shape}
