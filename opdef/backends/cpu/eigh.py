"""`eigh`, `eigvalsh` and `eigh_grad` for batches of small matrices."""

from __future__ import annotations

import numpy as np

from opdef.backends.cpu.small import Crossover, in_lanes, settle
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.ops.linalg.batches import first_marked
from opdef.ops.linalg.eigenvalues import Eigvalsh, eigvalsh
from opdef.ops.linalg.eigh import Eigh, EighGrad, eigh
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.spectrum import asymmetry_tolerance, phase_error, pivot_threshold, tie_tolerance, warn_of_ties

EIGH = Crossover(real=96, complex=96, nanoseconds=170)
EIGVALSH = Crossover(real=128, complex=96, nanoseconds=90)
EIGH_GRAD = Crossover(real=64, complex=64, nanoseconds=60)


def _decompose(X: Array, UPLO: Triangle, values: Array, *vectors: Array) -> Array | None:
    size, dtype, real = X.shape[-1], X.dtype, values.dtype
    spaces = [((size,), real), ((1, size), real), ((size, 2), real), ((size,), dtype), ((size,), dtype)]
    return in_lanes(
        "eigh.eigh",
        X.shape[:-2],
        [(X if UPLO == "L" else X.mT, 2)],
        [values, *vectors],
        spaces if vectors else [((size, size), dtype), *spaces],
        (UPLO == "U", bool(vectors), pivot_threshold(size)),
    )


@kernel(Eigh, when=lambda X, *, UPLO: EIGH.admits(X))
def lanes_eigh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> tuple[Array, Array]:
    results = np.empty(*ctx.out), np.empty(X.shape, X.dtype)
    settle(ctx, _decompose(X, UPLO, *results), eigh, [(X, 2)], results, UPLO=UPLO)
    return results


@kernel(Eigvalsh, when=lambda X, *, UPLO: EIGVALSH.admits(X))
def lanes_eigvalsh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> Array:
    values = np.empty(*ctx.out)
    settle(ctx, _decompose(X, UPLO, values), eigvalsh, [(X, 2)], [values], UPLO=UPLO)
    return values


def _suits_eigh_grad(
    Eigenvalues: TensorMeta,
    Eigenvectors: TensorMeta,
    Eigenvalues_GRAD: TensorMeta,
    Eigenvectors_GRAD: TensorMeta,
    *,
    UPLO: Triangle,
) -> bool:
    return Eigenvalues.shape == Eigenvectors.shape[:-1] and EIGH_GRAD.admits(Eigenvectors)


@kernel(EighGrad, when=_suits_eigh_grad)
def lanes_eigh_grad(
    ctx: KernelContext,
    Eigenvalues: Array,
    Eigenvectors: Array,
    Eigenvalues_GRAD: Array,
    Eigenvectors_GRAD: Array,
    *,
    UPLO: Triangle,
) -> Array:
    shape, dtype = ctx.out
    out, with_vectors = np.empty(shape, dtype), not ctx.is_zero("Eigenvectors_GRAD")
    vectors_grad = Eigenvectors_GRAD if with_vectors else np.empty((0, 0), dtype)
    marked = in_lanes(
        "spectral.eigh_grad",
        shape[:-2],
        [(Eigenvalues, 1), (Eigenvectors, 2), (Eigenvalues_GRAD, 1), (vectors_grad, 2)],
        [out],
        [(shape[-2:], dtype)],
        (with_vectors, tie_tolerance(shape[-1], dtype), asymmetry_tolerance(dtype)),
    )
    if marked is not None:
        if matrix := first_marked(ctx, marked > 1):
            raise phase_error(matrix)
        if matrix := first_marked(ctx, marked):
            warn_of_ties(ctx, matrix)
    return out
