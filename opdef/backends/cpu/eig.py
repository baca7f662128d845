"""`eig`, and the steps of its gradient, for batches of small matrices."""

from __future__ import annotations

import numpy as np

from opdef.backends.cpu.small import Crossover, in_lanes, settle
from opdef.backends.cpu.systems import SOLVE, eliminate
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import epsilon, real_dtype
from opdef.ops.linalg.eig import Eig, InvertEigenvectors, eig, invert_eigenvectors
from opdef.ops.linalg.spectrum import (
    CheckSpectralGradient,
    DivideByGaps,
    asymmetry_tolerance,
    check_spectral_gradient,
    divide_by_gaps,
    pivot_threshold,
    tie_tolerance,
)

EIG = Crossover(real=48, complex=48, nanoseconds=300)
GAPS = Crossover(real=64, complex=64, nanoseconds=25)


@kernel(Eig, when=lambda X: X.shape[-1] > 1 and EIG.admits(X))
def lanes_eig(ctx: KernelContext, X: Array) -> tuple[Array, Array]:
    size, given, real, wide = X.shape[-1], X.dtype, real_dtype(X.dtype), ctx.out.dtype
    results = np.empty(*ctx.out), np.empty(X.shape, wide)
    schur = [((size + 1, size + 1), given), ((size, size + 1), given), ((size,), given)]
    spaces = [*schur, ((size,), real), ((size,), real), ((size, size), wide), ((size,), wide)]
    marked = in_lanes("eig.eig", X.shape[:-2], [(X, 2)], results, spaces, (pivot_threshold(size),))
    settle(ctx, marked, eig, [(X, 2)], results)
    return results


@kernel(InvertEigenvectors, when=lambda X: SOLVE.admits(X))
def lanes_invert_eigenvectors(ctx: KernelContext, X: Array) -> Array:
    out = np.empty(*ctx.out)
    marked = eliminate(X, None, out, max_size=0.5 * epsilon(X.dtype) ** -0.5)
    settle(ctx, marked, invert_eigenvectors, [(X, 2)], [out])
    return out


@kernel(DivideByGaps, when=lambda X, Values, Sensitivity: GAPS.admits(X))
def lanes_divide_by_gaps(ctx: KernelContext, X: Array, Values: Array, Sensitivity: Array | None) -> Array:
    out = np.empty(*ctx.out)
    inputs = [(X, 2), (Values, 1), (Values if Sensitivity is None else Sensitivity, 1)]
    marked = in_lanes("gaps.divide", out.shape[:-2], inputs, [out], settings=(tie_tolerance(X.shape[-1], X.dtype),))
    settle(ctx, marked, divide_by_gaps, inputs, [out])
    return out


def _suits_check(
    Values_GRAD: TensorMeta,
    Values: TensorMeta,
    Projection: TensorMeta,
    Mixing: TensorMeta,
    Sensitivity: TensorMeta | None,
    *,
    any_tie: bool,
) -> bool:
    return GAPS.admits(Projection)


@kernel(CheckSpectralGradient, when=_suits_check)
def lanes_check_spectral_gradient(
    ctx: KernelContext,
    Values_GRAD: Array,
    Values: Array,
    Projection: Array,
    Mixing: Array,
    Sensitivity: Array | None,
    *,
    any_tie: bool,
) -> Array:
    out, tolerance = np.empty(*ctx.out), asymmetry_tolerance(ctx.out.dtype)
    inputs = [(Values_GRAD, 1), (Values, 1), (Values if Sensitivity is None else Sensitivity, 1), (Projection, 2)]
    settings = max(tolerance**2, tie_tolerance(out.shape[-1], out.dtype)), tolerance
    if in_lanes("gaps.screen", out.shape[:-1], inputs, [out], settings=settings) is None:
        return out
    return check_spectral_gradient(ctx, Values_GRAD, Values, Projection, Mixing, Sensitivity, any_tie=any_tie)
