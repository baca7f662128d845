"""The inner product of vectors."""

import numpy as np

from opdef import (
    FLOATING,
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
    infer_shape,
    kernel,
    min_dim,
    ops,
    samples,
)
from opdef.extend import (
    DIFFERENTIABLE,
    Array,
    Combine,
    Gradients,
    Labels,
    Samples,
    axis_rule,
    format_shape,
    provably_differ,
    unify_shapes,
)
from opdef.ops.math.accumulation import PRODUCTS_PER_RUN, add_up, is_long_product

DOT_DTYPES = tuple(map(np.dtype, ["int32", "int64"])) + DIFFERENTIABLE


class Dot(OpMaker, type="dot", linear_in=["X", "Y"]):
    """The sum of products over the last dim, with no conjugation. Half precision accumulates in float32.

    This is not `numpy.dot`: two matrices give the dot product of each pair of rows. For the matrix product, use
    `matmul`. The shapes must be equal, except that a last dim of 0 on either side gives zeros.
    """

    X = Input("... N", dtypes=DOT_DTYPES)
    Y = Input("... M", dtypes=DOT_DTYPES)
    Out = Output("...")


@infer_shape(Dot)
def infer_dot(X: TensorMeta, Y: TensorMeta) -> TensorMeta:
    batch, n, m = unify_shapes(X.shape[:-1], Y.shape[:-1]), X.shape[-1], Y.shape[-1]
    if batch is None or (provably_differ(n, m) and provably_differ(n, 0) and provably_differ(m, 0)):
        raise InvalidArgumentError(
            f"X and Y must have the same shape, but they have {format_shape(X.shape)} and {format_shape(Y.shape)}"
        )
    return TensorMeta(batch, X.dtype)


@axis_rule(Dot)
def dot_labels(X: TensorMeta, Y: TensorMeta) -> Labels:
    return Labels(X="... n", Y="... n", Out="...", combine=Combine("sum"))


@kernel(Dot, backend="any")
def dot(ctx: KernelContext, X: Array, Y: Array) -> Array:
    if 0 in (X.shape[-1], Y.shape[-1]):
        return ctx.zeros(*ctx.out)
    return ctx.astype(add_up(ctx, ctx.widen(X) * ctx.widen(Y), (X.ndim - 1,)), ctx.out.dtype)


@kernel(Dot, dtypes=FLOATING)
def blas_dot(ctx: KernelContext, X: Array, Y: Array) -> Array:
    if X.shape != Y.shape:
        return ctx.zeros(*ctx.out)
    if not is_long_product(ctx, X):
        return np.vecdot(X, Y)
    count = X.shape[-1] // PRODUCTS_PER_RUN
    whole, runs = count * PRODUCTS_PER_RUN, (*X.shape[:-1], count, PRODUCTS_PER_RUN)
    totals = np.vecdot(X[..., :whole].reshape(runs), Y[..., :whole].reshape(runs))
    return np.asarray(totals.sum(-1, float) + np.vecdot(X[..., whole:], Y[..., whole:]), X.dtype)


class DotGradOpMaker(GradOpMaker, op=Dot):
    def apply(self, op: ForwardOp) -> Gradients:
        grad = op.grad("Out")[..., None]
        return {
            "X": _to_length_of(op.X, grad * op.Y.conj()) if op.needs("X") else None,
            "Y": _to_length_of(op.Y, grad * op.X.conj()) if op.needs("Y") else None,
        }


def _to_length_of(vectors: Operand, gradient: Operand) -> Operand:
    """The lengths differ only if one is 0, and then the gradient is all zeros."""
    if gradient.shape[-1] == vectors.shape[-1]:
        return gradient
    shared = (..., slice(min_dim(gradient.shape[-1], vectors.shape[-1])))
    return ops.slice_grad(gradient[shared], shared, vectors.shape)


@samples(Dot)
def dot_samples(draw: Draw) -> Samples:
    yield {"X": draw(3, 1), "Y": draw(3, 1)}
    yield {"X": draw(2, 17), "Y": draw(2, 17)}
