"""Linear systems, inverses, determinants and Cholesky factors for batches of small matrices."""

from __future__ import annotations

import numpy as np

from opdef.backends.cpu.small import Crossover, in_lanes, settle
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import common_dtype, float64, real_dtype
from opdef.ops.linalg.cholesky import Cholesky, cholesky
from opdef.ops.linalg.det import Cofactors, Det, Slogdet, cofactors, det, slogdet
from opdef.ops.linalg.solve import Inv, Solve, SolveTriangular, Transposition, inv, solve, solve_triangular

SOLVE = Crossover(real=48, complex=48, nanoseconds=40)
DET = Crossover(real=48, complex=48, nanoseconds=15)
CHOLESKY = Crossover(real=96, complex=96, nanoseconds=15)
# Far short of where the reference begins to refuse, since it is only an estimate that is held to this.
MAX_CONDITION = 1e8
# Likewise, short of where the reference warns of a matrix that was rounded to single precision.
MAX_CONDITION_IN_SINGLE = 1e5
# Cofactors from the inverse lose as many digits as the condition number has.
MAX_CONDITION_FOR_COFACTORS = 1e4


def eliminate(
    X: Array,
    right: Array | None,
    *outputs: Array,
    times_det: bool = False,
    max_condition: float = MAX_CONDITION,
    max_size: float | None = None,
) -> Array | None:
    """The outputs are the solution, or the inverse if there is no `right`, and maybe the determinant."""
    inputs = [(X, 2), (np.empty((0, 0), X.dtype) if right is None else right, 2)]
    spaces = [((), X.dtype), (X.shape[-1:], X.dtype)][len(outputs) - 1 :]
    settings = times_det, max_condition, max_size or float(np.finfo(X.dtype).max)
    return in_lanes("elimination.solve", outputs[0].shape[:-2], inputs, outputs, spaces, settings)


def _max_condition(X: Array) -> float:
    return MAX_CONDITION if real_dtype(X.dtype) == float64 else MAX_CONDITION_IN_SINGLE


def _suits_system(X: TensorMeta, Y: TensorMeta) -> bool:
    return SOLVE.admits(X, Y) if len(Y.shape) > 1 else SOLVE.admits(X)


def _as_columns(Y: Array, out: Array) -> tuple[Array, Array]:
    return (Y[:, None], out[..., None]) if Y.ndim == 1 else (Y, out)


@kernel(Solve, when=_suits_system)
def lanes_solve(ctx: KernelContext, X: Array, Y: Array) -> Array:
    out = np.empty(*ctx.out)
    right, solution = _as_columns(Y, out)
    settle(ctx, eliminate(X, right, solution, max_condition=_max_condition(X)), solve, [(X, 2), (right, 2)], [out])
    return out


@kernel(SolveTriangular, when=lambda X, Y, *, trans, lower, unit_diagonal: _suits_system(X, Y))
def lanes_solve_triangular(
    ctx: KernelContext, X: Array, Y: Array, *, trans: Transposition, lower: bool, unit_diagonal: bool
) -> Array:
    out, plain = np.empty(*ctx.out), trans in (0, "N")
    right, solution = _as_columns(Y, out)
    marked = in_lanes(
        "elimination.solve_triangular",
        solution.shape[:-2],
        [(X if plain else X.mT, 2), (right, 2)],
        [solution],
        settings=(lower == plain, trans in (2, "C"), unit_diagonal),
    )
    attrs = {"trans": trans, "lower": lower, "unit_diagonal": unit_diagonal}
    settle(ctx, marked, solve_triangular, [(X, 2), (right, 2)], [out], **attrs)
    return out


@kernel(Inv, when=lambda X: SOLVE.admits(X))
def lanes_inv(ctx: KernelContext, X: Array) -> Array:
    out = np.empty(*ctx.out)
    settle(ctx, eliminate(X, None, out, max_condition=_max_condition(X)), inv, [(X, 2)], [out])
    return out


def _determinants(X: Array) -> tuple[Array, Array | None]:
    out = np.empty(X.shape[:-2], X.dtype)
    return out, eliminate(X, None, np.empty((*X.shape[:-1], 0), X.dtype), out, times_det=True)


@kernel(Det, when=lambda X: DET.admits(X))
def lanes_det(ctx: KernelContext, X: Array) -> Array:
    out, marked = _determinants(X)
    settle(ctx, marked, det, [(X, 2)], [out])
    return out


@kernel(Slogdet, when=lambda X: DET.admits(X))
def lanes_slogdet(ctx: KernelContext, X: Array) -> tuple[Array, Array]:
    wide, marked = _determinants(X.astype(common_dtype(X.dtype, float64), copy=False))
    sign, logarithm = np.sign(wide), np.log(np.abs(wide))
    results = sign.astype(X.dtype, copy=False), logarithm.astype(real_dtype(X.dtype), copy=False)
    settle(ctx, marked, slogdet, [(X, 2)], results)
    return results


@kernel(Cofactors, when=lambda X, Directions: not Directions and SOLVE.admits(X))
def lanes_cofactors(ctx: KernelContext, X: Array, Directions: list[Array]) -> Array:
    out = np.empty(*ctx.out)
    marked = eliminate(X.mT, None, out, times_det=True, max_condition=MAX_CONDITION_FOR_COFACTORS)
    settle(ctx, marked, cofactors, [(X, 2)], [out], Directions=[])
    return out


@kernel(Cholesky, when=lambda X, *, upper: CHOLESKY.admits(X))
def lanes_cholesky(ctx: KernelContext, X: Array, *, upper: bool) -> Array:
    out, spaces = np.empty(*ctx.out), [(X.shape[-1:], real_dtype(X.dtype))]
    marked = in_lanes("elimination.cholesky", X.shape[:-2], [(X.mT if upper else X, 2)], [out], spaces, (upper,))
    settle(ctx, marked, cholesky, [(X, 2)], [out], upper=upper)
    return out
