"""`eigh` in single precision for matrices that are too large, or too few, for the lanes.

`numpy.linalg` converts to double precision, which takes twice as long. Single precision is tried first, and kept for
the matrices whose eigenvalues it can tell from each other and from zero.
"""

from __future__ import annotations

from weakref import WeakSet

import numpy as np

# SciPy's single-precision drivers are public, but its BLAS has threads of its own, which would fight NumPy's.
from numpy.linalg import _umath_linalg

from opdef.backends.cpu.eigh import EIGH
from opdef.backends.cpu.small import settle
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.threads import limit_blas_threads, map_ranges, thread_count
from opdef.ops.linalg.eigh import Eigh, eigh
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.spectrum import asymmetry_tolerance, standard_phases, tie_tolerance

MIN_SIZE = 48
_ELEMENTS_PER_PART = 2**20
# Nodes whose spectra have proved too crowded, as those of covariances often are, do not pay for the attempt again.
_in_need_of_double: WeakSet[KernelContext] = WeakSet()


def _suits(X: TensorMeta, *, UPLO: Triangle) -> bool:
    return X.size > 0 and X.shape[-1] >= MIN_SIZE and not EIGH.admits(X)


@kernel(Eigh, dtypes=["float32", "complex64"], when=_suits)
def single_precision_eigh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> tuple[Array, Array]:
    size = X.shape[-1]
    matrices = X.reshape(-1, size, size)
    values, vectors = np.empty(matrices.shape[:-1], ctx.out.dtype), np.empty(matrices.shape, X.dtype)
    doubtful = np.ones(len(matrices), bool)
    driver = _umath_linalg.eigh_lo if UPLO == "L" else _umath_linalg.eigh_up
    resolution = max(2 * tie_tolerance(size, X.dtype), asymmetry_tolerance(X.dtype) ** 2)

    def attempt(start: int, stop: int) -> None:
        x, w, v = matrices[start:stop], values[start:stop], vectors[start:stop]
        if np.isfinite(x).all():
            driver(x, out=(w, v))
            v *= standard_phases(ctx, v)
            closest = np.minimum(np.diff(w).min(-1), np.abs(w).min(-1))
            doubtful[start:stop] = ~(closest > resolution * np.abs(w).max(-1))

    if ctx not in _in_need_of_double:
        with limit_blas_threads(max(1, thread_count() // len(matrices))):
            map_ranges(attempt, len(matrices), 1, most=1 + _ELEMENTS_PER_PART // size**2)
    if doubtful.mean() > 0.5:
        _in_need_of_double.add(ctx)
    results = values.reshape(ctx.out.shape), vectors.reshape(X.shape)
    if X.ndim == 2 and doubtful.any():
        return eigh(ctx, X, UPLO=UPLO)
    settle(ctx, doubtful.reshape(X.shape[:-2]) if doubtful.any() else None, eigh, [(X, 2)], results, UPLO=UPLO)
    return results
