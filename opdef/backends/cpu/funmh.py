"""Functions of Hermitian matrices, and their gradients, for batches of small matrices."""

from __future__ import annotations

import numpy as np

from opdef.backends.cpu.small import Crossover, in_lanes, settle
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.ops.linalg.divided_differences import VALUE_MARGIN, DividedDifferences, finite_slopes
from opdef.ops.linalg.funmh import Funmh, FunmhGrad, from_spectrum

FUNMH = Crossover(real=24, complex=24, nanoseconds=15)
FUNMH_GRAD = Crossover(real=24, complex=16, nanoseconds=30)
DIFFERENCES = Crossover(real=128, complex=0, nanoseconds=60)


@kernel(Funmh, when=lambda Eigenvectors, Eigenvalues, Values, X, Captured: FUNMH.admits(Eigenvectors))
def lanes_funmh(
    ctx: KernelContext, Eigenvectors: Array, Eigenvalues: Array, Values: Array, X: Array | None, Captured: list[Array]
) -> Array:
    shape, dtype = ctx.out
    out = np.empty(shape, dtype)
    marked = in_lanes("spectral.funmh", shape[:-2], [(Eigenvectors, 2), (Values, 1)], [out], [(shape[-2:], dtype)])
    settle(ctx, marked, from_spectrum, [(Eigenvectors, 2), (Eigenvalues, 1), (Values, 1)], [out], X=None, Captured=[])
    return out


def _suits_funmh_grad(
    Eigenvectors: TensorMeta,
    Eigenvalues: TensorMeta,
    Values: TensorMeta,
    X: TensorMeta | None,
    Captured: list[TensorMeta],
    Differences: TensorMeta,
    Out_GRAD: TensorMeta,
) -> bool:
    return FUNMH_GRAD.admits(Eigenvectors, Differences, Out_GRAD)


@kernel(FunmhGrad, when=_suits_funmh_grad)
def lanes_funmh_grad(
    ctx: KernelContext,
    Eigenvectors: Array,
    Eigenvalues: Array,
    Values: Array,
    X: Array | None,
    Captured: list[Array],
    Differences: Array,
    Out_GRAD: Array,
) -> Array:
    out = np.empty(*ctx.out)
    in_lanes("spectral.funmh_grad", out.shape[:-2], [(Eigenvectors, 2), (Differences, 2), (Out_GRAD, 2)], [out])
    return out


@kernel(DividedDifferences, when=lambda Points, Values, Noise, Slopes: DIFFERENCES.admits(Slopes))
def lanes_divided_differences(ctx: KernelContext, Points: Array, Values: Array, Noise: Array, Slopes: Array) -> Array:
    out = np.empty(*ctx.out)
    inputs = [(Points, 1), (Values, 1), (Noise, 1), (Slopes, 2)]
    settings = (VALUE_MARGIN,)
    marked = in_lanes("spectral.divided_differences", out.shape[:-2], inputs, [out], settings=settings, widen=False)
    return out if marked is None else finite_slopes(ctx, out, Points)
