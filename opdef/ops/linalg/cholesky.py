"""The Cholesky decomposition."""

import numpy as np

from opdef import (
    INEXACT,
    POSITIVE_DEFINITE,
    Attr,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    OpMaker,
    Output,
    kernel,
    ops,
)
from opdef.extend import Array, Gradients, no_answer
from opdef.ops.linalg.batches import nan_where, without_non_finite
from opdef.ops.linalg.hermitian import hermitian


class Cholesky(OpMaker, type="cholesky", numpy="numpy.linalg.cholesky"):
    """The Cholesky factor: the lower triangular `L`, with a positive diagonal, for which `a = L @ L.mH`.

    A matrix that is not positive definite is refused. NaN or infinity in the triangle that is read gives NaN, for that
    matrix alone.
    """

    X = Input("... N N", dtypes=INEXACT, domain=POSITIVE_DEFINITE, arg="a")
    Out = Output("... N N")
    upper: bool = Attr(False, keyword_only=True, doc="Read the upper triangle, not the lower, and return `L.mH`.")


@kernel(Cholesky, backend="any")
def cholesky(ctx: KernelContext, X: Array, *, upper: bool) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp = ctx.xp
    matrices, spoiled = without_non_finite(ctx, hermitian(ctx, X, UPLO="U" if upper else "L"))
    try:
        lower = xp.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        lower = ctx.asarray(_factors_or_nan(ctx.to_host(matrices).reshape(-1, *X.shape[-2:])).reshape(X.shape))
    # A GPU library reports failure with NaN, not with an exception.
    lower = no_answer(ctx, ~xp.all(xp.real(xp.linalg.diagonal(lower)) > 0, axis=-1), "is not positive definite", lower)
    return nan_where(ctx, spoiled, xp.conj(lower).mT if upper else lower)


def _factors_or_nan(matrices: Array) -> Array:
    """LAPACK's error does not say which matrix has no factor, so the batch is halved until that is plain."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
    return np.concatenate([_factors_or_nan(half) for half in np.array_split(matrices, 2)])


class CholeskyGradOpMaker(GradOpMaker, op=Cholesky):
    """L⁻ᴴ H L⁻¹ / 2, where H is the Hermitian matrix that has the lower triangle of Lᴴ dL."""

    def apply(self, op: ForwardOp) -> Gradients:
        lower, grad = (op.Out.mH, op.grad("Out").mH) if op.upper else (op.Out, op.grad("Out"))
        half = ops.solve_triangular(lower, ops.hermitian(lower.mH @ ops.tril(grad)), "C", lower=True)
        return {"X": ops.solve_triangular(lower, half.mH, "C", lower=True) / 2}
