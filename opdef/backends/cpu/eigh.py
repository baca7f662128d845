"""`eigh` and `eigh_grad` for large batches of small matrices."""

from __future__ import annotations

import numpy as np

from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import is_complex, real_dtype
from opdef.core.jit import repays_jit
from opdef.ops.linalg.batches import first_marked
from opdef.ops.linalg.eigh import Eigh, EighGrad
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.spectrum import asymmetry_tolerance, phase_error, pivot_threshold, tie_tolerance, warn_of_ties

# Measured crossovers: past these sizes, LAPACK on the same threads is the faster.
MAX_REAL_SIZE, MAX_COMPLEX_SIZE = 16, 12
# Fewer matrices than this leave most lanes idle.
MIN_BATCH = 16
_REFERENCE_SECONDS_PER_ELEMENT = 170e-9


def suits_lanes(matrices: TensorMeta) -> bool:
    size = matrices.shape[-1]
    small = 0 < size <= (MAX_COMPLEX_SIZE if is_complex(matrices.dtype) else MAX_REAL_SIZE)
    return small and matrices.size >= MIN_BATCH * size**2 and repays_jit(matrices.size * _REFERENCE_SECONDS_PER_ELEMENT)


def decompose(X: Array, UPLO: Triangle, with_vectors: bool) -> tuple[Array, Array]:
    from opdef.backends.cpu.simd import batches, eigh

    *batch, size, _ = X.shape
    values = np.empty(X.shape[:-1], real_dtype(X.dtype))
    vectors = np.empty((*batch, size * with_vectors, size), X.dtype)
    lower = X if UPLO == "L" else X.mT
    batches.over_batch(eigh.eigh, tuple(batch), [(lower, 2)], [values, vectors], UPLO == "U", pivot_threshold(size))
    return values, vectors


@kernel(Eigh, when=lambda X, *, UPLO: suits_lanes(X))
def lanes_eigh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> tuple[Array, Array]:
    return decompose(X, UPLO, with_vectors=True)


@kernel(
    EighGrad,
    when=lambda Eigenvalues, Eigenvectors, Eigenvalues_GRAD, Eigenvectors_GRAD, *, UPLO: suits_lanes(Eigenvectors),
)
def lanes_eigh_grad(
    ctx: KernelContext,
    Eigenvalues: Array,
    Eigenvectors: Array,
    Eigenvalues_GRAD: Array,
    Eigenvectors_GRAD: Array,
    *,
    UPLO: Triangle,
) -> Array:
    from opdef.backends.cpu.simd import batches, eigh

    shape, dtype = ctx.out
    out, findings = np.empty(shape, dtype), np.empty(shape[:-2], Eigenvalues.dtype)
    batches.over_batch(
        eigh.eigh_grad,
        shape[:-2],
        [(Eigenvalues, 1), (Eigenvectors, 2), (Eigenvalues_GRAD, 1), (Eigenvectors_GRAD, 2)],
        [out, findings],
        not ctx.is_zero("Eigenvectors_GRAD"),
        tie_tolerance(shape[-1], dtype),
        asymmetry_tolerance(dtype),
    )
    if findings.any():
        if matrix := first_marked(ctx, findings == eigh.DEPENDS_ON_PHASE):
            raise phase_error(matrix)
        if matrix := first_marked(ctx, findings == eigh.DEPENDS_ON_TIE):
            warn_of_ties(ctx, matrix)
    return out
