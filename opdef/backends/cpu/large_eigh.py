"""`eigh` in single precision for matrices that are too large, or too few, for the lanes.

`numpy.linalg` converts to double precision, which takes twice as long. Single precision is tried first, and kept for
the matrices whose eigenvalues it can tell from each other and from zero. Its eigenvalues are only as good as the
largest, so they are computed again from its vectors, in double precision.
"""

from __future__ import annotations

import copy

import numpy as np

# SciPy's single-precision drivers are public, but its BLAS has threads of its own, which would fight NumPy's.
from numpy.linalg import _umath_linalg

from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.threads import limit_blas_threads, map_ranges, thread_count
from opdef.ops.linalg.eigh import Eigh, eigh
from opdef.ops.linalg.hermitian import Triangle, hermitian
from opdef.ops.linalg.spectrum import asymmetry_tolerance, tie_tolerance, with_standard_phase

MIN_SIZE = 64
# The standard deviation of the eigenvalues over the largest. Below this they are too crowded to be worth a try.
MIN_SPREAD = 1 / 6
_ELEMENTS_PER_PART = 2**20


def _suits(X: TensorMeta, *, UPLO: Triangle) -> bool:
    return bool(X.size > 0 and X.shape[-1] >= MIN_SIZE)


@kernel(Eigh, dtypes=["float32", "complex64"], when=_suits)
def single_precision_eigh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> tuple[Array, Array]:
    size = X.shape[-1]
    matrices = X.reshape(-1, size, size)
    values, vectors = np.empty(matrices.shape[:-1], ctx.out.dtype), np.empty(matrices.shape, X.dtype)
    doubtful = np.ones(len(matrices), bool)
    resolution = max(2 * tie_tolerance(size, X.dtype), asymmetry_tolerance(X.dtype) ** 2)

    def attempt(start: int, stop: int) -> None:
        filled = hermitian(ctx, matrices[start:stop], UPLO=UPLO)
        (promising,) = np.nonzero(_spread(filled) > MIN_SPREAD)
        v = _umath_linalg.eigh_lo(filled[promising])[1]
        w = _rayleigh_quotients(filled[promising], v)
        at, closest = start + promising, np.minimum(np.diff(w).min(-1), np.abs(w).min(-1))
        values[at], vectors[at] = w, with_standard_phase(ctx, v)
        doubtful[at] = ~(closest > resolution * np.abs(w).max(-1))

    with limit_blas_threads(max(1, thread_count() // len(matrices))):
        map_ranges(attempt, len(matrices), 1, most=1 + _ELEMENTS_PER_PART // size**2)
    if len(matrices) == 1 and doubtful[0]:
        return eigh(ctx, X, UPLO=UPLO)
    results = values.reshape(ctx.out.shape), vectors.reshape(X.shape)
    if doubtful.any():
        context = copy.copy(ctx)
        context.out = TensorMeta(values[doubtful].shape, values.dtype)
        values[doubtful], vectors[doubtful] = eigh(context, matrices[doubtful], UPLO=UPLO)
    return results


def _rayleigh_quotients(matrices: Array, vectors: Array) -> Array:
    """Their error is the square of the vectors'."""
    wide = vectors.astype(np.promote_types(vectors.dtype, np.float64))
    lengths = np.einsum("bij,bij->bj", conjugate := wide.conj(), wide).real
    return np.einsum("bij,bij->bj", conjugate, matrices @ wide).real / lengths


def _spread(matrices: Array) -> Array:
    """From the entries and a few steps of the power method. NaN for a matrix that is not finite, or nearly so."""
    size = matrices.shape[-1]
    image = np.sin(np.arange(1, size + 1) ** 2).astype(matrices.dtype)
    for _ in range(4):
        image = np.matvec(matrices, image)
        largest = np.linalg.norm(image, axis=-1)
        image /= largest[:, None]
    entries = matrices.reshape(len(matrices), -1)
    variance = np.vecdot(entries, entries).real / size - (np.linalg.trace(matrices).real / size) ** 2
    return np.where(np.isfinite(variance), np.sqrt(variance) / largest, np.nan)
