"""When a matrix counts as singular, and the error or warning that says so."""

import numpy as np
from numpy.typing import NDArray

from opdef import Domain, KernelContext
from opdef.extend import Array, common_dtype, epsilon, first_marked, imported, no_answer
from opdef.ops.linalg.batches import nan_where_any, without_non_finite
from opdef.ops.linalg.scaling import largest


def _with_heavy_diagonal(x: NDArray[np.inexact]) -> NDArray[np.inexact]:
    rows, columns = x.shape[-2:]
    return np.asarray(x / (2 * np.sqrt(max(rows, columns, 1))) + 2 * np.eye(rows, columns))


FULL_RANK = Domain("of full rank", _with_heavy_diagonal)


def solve_or_refuse(ctx: KernelContext, matrices: Array, right: Array | None) -> Array:
    """The solutions, or the inverses if `right` is None. The inputs are finite and not empty.

    Rounding usually hides a singular matrix from LAPACK, which then returns huge numbers. The size of the
    inverse, or of the solution for two more columns, picks out the few matrices that need a closer look.
    """
    xp, dtype = ctx.xp, ctx.dtype_of(matrices)
    probed = None
    if right is not None:
        probes = ctx.asarray(np.sin(np.arange(1.0, right.shape[-2] + 1)[:, None] ** [2, 3]), dtype)
        probed = xp.concat([right, xp.broadcast_to(probes, (*right.shape[:-1], 2))], axis=-1)
    try:
        result = xp.linalg.inv(matrices) if right is None else xp.linalg.solve(matrices, probed)
    except np.linalg.LinAlgError:
        singular = ctx.asarray(_diagnose(ctx.to_host(matrices))[0])
        if not xp.any(singular):
            raise
        return _without_singular(ctx, singular, matrices, right)
    growth = largest(ctx, result if right is None else result[..., -2:]) * largest(ctx, matrices)
    doubtful = ~(growth < epsilon(dtype) ** -0.75)
    if xp.any(doubtful):
        singular, nearly_singular = _diagnose_among(ctx.to_host(matrices), ctx.to_host(doubtful))
        if singular.any():
            return _without_singular(ctx, ctx.asarray(singular), matrices, right)
        _warn_of_nearly_singular(ctx, ctx.asarray(nearly_singular))
    return result if right is None else result[..., :-2]


def _without_singular(ctx: KernelContext, singular: Array, matrices: Array, right: Array | None) -> Array:
    regular, spoiled = without_non_finite(ctx, refuse_singular(ctx, singular, matrices))
    return nan_where_any(ctx, solve_or_refuse(ctx, regular, right), spoiled)


def refuse_singular(
    ctx: KernelContext, singular: Array, matrices: Array, evidence: str = " to working precision"
) -> Array:
    return no_answer(ctx, singular, f"is singular{evidence}; ops.lstsq and ops.pinv accept such matrices", matrices)


def _warn_of_nearly_singular(ctx: KernelContext, nearly_singular: Array) -> None:
    if matrix := first_marked(ctx, nearly_singular):
        ctx.warn(
            f"{matrix} is singular within the rounding of its entries to single precision, so the result may have no "
            "right digit. Build it in double precision, or use ops.lstsq or ops.pinv",
            imported("scipy.linalg").LinAlgWarning,
        )


def _diagnose_among(matrices: NDArray[np.inexact], doubtful: NDArray[np.bool]) -> NDArray[np.bool]:
    batch = matrices.shape[:-2]
    # Broadcasting against the right-hand sides may have repeated a matrix.
    repeats = np.broadcast_to(np.arange(np.prod(batch, dtype=int)).reshape(batch), doubtful.shape)
    chosen = np.unravel_index(np.unique(repeats[doubtful]), batch) if batch else ()
    singular, nearly_singular = np.zeros(batch, bool), np.zeros(batch, bool)
    singular[chosen], nearly_singular[chosen] = _diagnose(matrices[chosen])
    return np.stack([singular, nearly_singular])


def _diagnose(matrices: NDArray[np.inexact]) -> NDArray[np.bool]:
    """Whether rounding could account for half of the determinant: in elimination, and in storing the entries.

    Elimination in double precision changes each entry by about epsilon times that of |L| |U|. The determinant's
    relative change is the sum of the changes times the transposed inverse, which scaling rows or columns leaves alone.
    """
    wide = matrices.astype(common_dtype(matrices.dtype, np.dtype(float)))
    zero_pivot = np.linalg.slogdet(wide).sign == 0
    regular = np.where(zero_pivot[..., None, None], np.eye(wide.shape[-1]), wide)
    lower, upper = imported("scipy.linalg").lu(regular, permute_l=True)
    weights = np.abs(np.linalg.inv(regular)).mT
    changes = [np.abs(lower) @ np.abs(upper) * epsilon(np.dtype(float)), np.abs(regular) * epsilon(matrices.dtype)]
    return np.stack([zero_pivot | ~((weights * change).sum((-2, -1)) < 0.5) for change in changes])
