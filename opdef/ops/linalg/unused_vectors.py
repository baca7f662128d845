"""Rewrites that compute vectors only where they are used, and a spectrum only once."""

from opdef import KernelContext, Operand, OpMaker, kernel
from opdef.extend import Array, PlannedOp, plan_only, rewrite
from opdef.ops.linalg.batches import nan_where
from opdef.ops.linalg.eig import Eig, eig
from opdef.ops.linalg.eigenvalues import Eigvals, Eigvalsh
from opdef.ops.linalg.eigh import Eigh
from opdef.ops.linalg.grading import similar_with_large_rows_first
from opdef.ops.linalg.scaling import in_range, rescaled
from opdef.ops.linalg.svd import Svd, Svdvals

MAX_SIZE_WITH_ONE_ORDER = 75
"""Past this size LAPACK changes to an algorithm whose order of eigenvalues depends on whether vectors are wanted."""


@rewrite(Eigh)
def eigh_without_vectors(op: PlannedOp) -> tuple[Operand, None] | None:
    return None if op.is_used("Eigenvectors") else (Eigvalsh.call(op.X, op.UPLO), None)


@rewrite(Eigvalsh)
def eigvalsh_beside_eigh(op: PlannedOp) -> Operand | None:
    """The gradient needs `eigh`. The new node is a duplicate of that one, and is merged with it."""
    shared = any(other.UPLO == op.UPLO and other.is_used("Eigenvectors") for other in op.siblings(Eigh))
    return Eigh.call(op.X, op.UPLO).eigenvalues if shared else None


def _uses_singular_vectors(op: PlannedOp) -> bool:
    return op.is_used("U") or op.is_used("Vh")


@rewrite(Svd)
def svd_without_vectors(op: PlannedOp) -> tuple[None, Operand, None] | None:
    return None if _uses_singular_vectors(op) else (None, Svdvals.call(op.X), None)


@rewrite(Svdvals)
def svdvals_beside_svd(op: PlannedOp) -> Operand | None:
    other = next(filter(_uses_singular_vectors, op.siblings(Svd)), None)
    return Svd.call(op.X, **other.attrs).S if other else None


@plan_only("eigvals_alone")
class EigvalsAlone(OpMaker):
    """`eigvals` where it is known to keep the order of `eig`. The public op gets that order by running `eig`."""

    X = Eigvals.X
    Eigenvalues = Eigvals.Eigenvalues


@kernel(EigvalsAlone)
def eigvals_alone(ctx: KernelContext, X: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    matrices, spoiled, exponent = in_range(ctx, X)
    values = ctx.astype(ctx.xp.linalg.eigvals(similar_with_large_rows_first(matrices)[0]), ctx.out.dtype)
    return nan_where(ctx, spoiled, rescaled(values, 1, times=exponent))


@rewrite(Eig)
def eig_without_vectors(op: PlannedOp) -> tuple[Operand, None] | None:
    # Any other kernel may have an order of its own.
    if op.is_used("Eigenvectors") or op.X.shape[-1] > MAX_SIZE_WITH_ONE_ORDER or not op.runs_on(eig):
        return None
    return EigvalsAlone.call(op.X), None
