"""The Cholesky decomposition."""

import contextlib

import numpy as np

from opdef import (
    INEXACT,
    POSITIVE_DEFINITE,
    Attr,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    kernel,
    ops,
)
from opdef.extend import Array, Gradients
from opdef.ops.linalg.batches import first_marked, nan_where, without_non_finite
from opdef.ops.linalg.hermitian import hermitian


class Cholesky(OpMaker, type="cholesky"):
    """The lower triangle `L` with a positive diagonal for which `L @ L.mH` is the matrix.

    A matrix that is not positive definite is refused. One with NaN or infinity in the triangle that is read gives
    NaN, for itself alone.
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
        lower = ctx.asarray(_factors_up_to_a_failure(ctx.to_host(matrices)))
    # A GPU library reports failure with NaN, not with an exception.
    if matrix := first_marked(ctx, ~xp.all(xp.real(xp.linalg.diagonal(lower)) > 0, axis=-1)):
        raise InvalidArgumentError(f"{matrix} is not positive definite")
    return nan_where(ctx, spoiled, xp.conj(lower).mT if upper else lower)


def _factors_up_to_a_failure(matrices: Array) -> Array:
    """NaN from the first matrix that has no factor, since LAPACK's error does not say which one it is."""
    factors = np.full_like(matrices, np.nan)
    with contextlib.suppress(np.linalg.LinAlgError):
        for index in np.ndindex(matrices.shape[:-2]):
            factors[index] = np.linalg.cholesky(matrices[index])
    return factors


class CholeskyGradOpMaker(GradOpMaker, op=Cholesky):
    """L⁻ᴴ H L⁻¹ / 2, where H is the Hermitian matrix that has the lower triangle of Lᴴ dL."""

    def apply(self, op: ForwardOp) -> Gradients:
        lower, grad = (op.Out.mH, op.grad("Out").mH) if op.upper else (op.Out, op.grad("Out"))
        half = ops.solve_triangular(lower, ops.hermitian(lower.mH @ ops.tril(grad)), "C", lower=True)
        return {"X": ops.solve_triangular(lower, half.mH, "C", lower=True) / 2}
