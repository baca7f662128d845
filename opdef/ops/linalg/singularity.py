"""When a matrix counts as singular, and the error that says so."""

import numpy as np
from numpy.typing import NDArray

from opdef.core import Array, InvalidArgumentError, KernelContext
from opdef.core.domains import Domain
from opdef.core.dtypes import common_dtype, epsilon, float64
from opdef.ops.linalg.batches import first_marked
from opdef.ops.linalg.scaling import largest


def _with_heavy_diagonal(x: NDArray[np.inexact]) -> NDArray[np.inexact]:
    rows, columns = x.shape[-2:]
    return np.asarray(x / (2 * np.sqrt(max(rows, columns, 1))) + 2 * np.eye(rows, columns))


FULL_RANK = Domain("of full rank", _with_heavy_diagonal)


def solve_or_refuse(ctx: KernelContext, matrices: Array, right: Array | None) -> Array:
    """The solutions, or the inverses if `right` is None. The inputs are finite and not empty.

    Rounding usually hides a singular matrix from LAPACK, which then returns huge numbers. The size of the
    inverse, or of the solution for one more column, picks out the few matrices that need a closer look.
    """
    xp, dtype = ctx.xp, ctx.dtype_of(matrices)
    if right is not None:
        probe = ctx.asarray(np.sin(np.arange(1.0, right.shape[-2] + 1) ** 2)[:, None], dtype)
        right = xp.concat([right, xp.broadcast_to(probe, (*right.shape[:-1], 1))], axis=-1)
    try:
        result = xp.linalg.inv(matrices) if right is None else xp.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        refuse_singular(ctx, ctx.asarray(_is_singular(ctx.to_host(matrices))))
        raise
    growth = largest(ctx, result if right is None else result[..., -1:]) * largest(ctx, matrices)
    doubtful = ~(growth < epsilon(dtype) ** -0.75)
    if xp.any(doubtful):
        singular = _where_singular(ctx.to_host(matrices), ctx.to_host(doubtful))
        refuse_singular(ctx, ctx.asarray(singular))
    return result if right is None else result[..., :-1]


def refuse_singular(ctx: KernelContext, singular: Array, evidence: str = " to working precision") -> None:
    if matrix := first_marked(ctx, singular):
        raise InvalidArgumentError(f"{matrix} is singular{evidence}; ops.lstsq and ops.pinv accept such matrices")


def _where_singular(matrices: NDArray[np.inexact], doubtful: NDArray[np.bool]) -> NDArray[np.bool]:
    batch = matrices.shape[:-2]
    # Broadcasting against the right-hand sides may have repeated a matrix.
    repeats = np.broadcast_to(np.arange(np.prod(batch, dtype=int)).reshape(batch), doubtful.shape)
    chosen = np.unravel_index(np.unique(repeats[doubtful]), batch) if batch else ()
    singular = np.zeros(batch, bool)
    singular[chosen] = _is_singular(matrices[chosen])
    return singular


def _is_singular(matrices: NDArray[np.inexact]) -> NDArray[np.bool]:
    """Whether the rounding of elimination in double precision could account for half of the determinant.

    Elimination changes each entry by about epsilon times that of |L| |U|, and the determinant's relative change
    is the sum of those changes times the transposed inverse. Scaling rows or columns leaves such a sum alone.
    """
    import scipy.linalg

    wide = matrices.astype(common_dtype(matrices.dtype, float64))
    zero_pivot = np.linalg.slogdet(wide).sign == 0
    regular = np.where(zero_pivot[..., None, None], np.eye(wide.shape[-1]), wide)
    lower, upper = scipy.linalg.lu(regular, permute_l=True)
    sensitivity = (np.abs(np.linalg.inv(regular)).mT * (np.abs(lower) @ np.abs(upper))).sum((-2, -1))
    return np.asarray(zero_pivot | ~(sensitivity * epsilon(float64) < 0.5))
