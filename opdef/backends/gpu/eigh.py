"""`eigh` and `eigh_grad` on the GPU for small matrices, a thread to each."""

from __future__ import annotations

import math

import cupy
import numpy as np

from opdef.backends.gpu.cuda import compiled
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import real_dtype
from opdef.core.no_answer import matrix_at
from opdef.ops.linalg.eigenvalues import Eigvalsh
from opdef.ops.linalg.eigh import Eigh, EighGrad
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.spectrum import asymmetry_tolerance, phase_error, pivot_threshold, tie_tolerance, warn_of_ties

_BLOCK = 64
# Past this size the matrices no longer fit in a thread's registers.
MAX_JACOBI_SIZE = 8


def _fits_registers(matrices: TensorMeta) -> bool:
    return bool(matrices.size and matrices.shape[-1] <= MAX_JACOBI_SIZE)


def jacobi(X: Array, upper: bool) -> tuple[Array, Array]:
    size, count = X.shape[-1], math.prod(X.shape[:-2])
    values, vectors = cupy.empty(X.shape[:-1], real_dtype(X.dtype)), cupy.empty(X.shape, X.dtype)
    arguments = (cupy.ascontiguousarray(X), values, vectors, count, np.int32(upper), pivot_threshold(size))
    compiled("eigh", "eigh", X.dtype, N=size)((-(-count // _BLOCK),), (_BLOCK,), arguments)
    return values, vectors


@kernel(Eigh, backend="gpu", when=lambda X, *, UPLO: _fits_registers(X))
def cuda_eigh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> tuple[Array, Array]:
    return jacobi(X, UPLO == "U")


@kernel(Eigvalsh, backend="gpu", when=lambda X, *, UPLO: _fits_registers(X))
def cuda_eigvalsh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> Array:
    return jacobi(X, UPLO == "U")[0]


def _is_small_and_unbroadcast(
    Eigenvalues: TensorMeta,
    Eigenvectors: TensorMeta,
    Eigenvalues_GRAD: TensorMeta,
    Eigenvectors_GRAD: TensorMeta,
    *,
    UPLO: Triangle,
) -> bool:
    same_batch = Eigenvalues.shape == Eigenvalues_GRAD.shape == Eigenvectors.shape[:-1] == Eigenvectors_GRAD.shape[:-1]
    return same_batch and _fits_registers(Eigenvectors)


@kernel(EighGrad, backend="gpu", when=_is_small_and_unbroadcast)
def cuda_eigh_grad(
    ctx: KernelContext,
    Eigenvalues: Array,
    Eigenvectors: Array,
    Eigenvalues_GRAD: Array,
    Eigenvectors_GRAD: Array,
    *,
    UPLO: Triangle,
) -> Array:
    shape, dtype = ctx.out
    size, count = shape[-1], math.prod(shape[:-2])
    out, first = cupy.empty(shape, dtype), cupy.full(2, count, np.uint64)
    has_values_grad, has_vectors_grad = not ctx.is_zero("Eigenvalues_GRAD"), not ctx.is_zero("Eigenvectors_GRAD")
    arguments = (
        cupy.ascontiguousarray(Eigenvalues),
        cupy.ascontiguousarray(Eigenvectors),
        cupy.ascontiguousarray(Eigenvalues_GRAD) if has_values_grad else Eigenvalues_GRAD,
        cupy.ascontiguousarray(Eigenvectors_GRAD) if has_vectors_grad else Eigenvectors_GRAD,
        *(out, first, count, np.int32(has_values_grad), np.int32(has_vectors_grad)),
        *(tie_tolerance(size, dtype), asymmetry_tolerance(dtype)),
    )
    compiled("eigh", "eigh_grad", dtype, N=size)((-(-count // _BLOCK),), (_BLOCK,), arguments)
    first_phase, first_tie = first.tolist()
    if first_phase < count:
        raise phase_error(matrix_at(first_phase, shape[:-2]))
    if first_tie < count:
        warn_of_ties(ctx, matrix_at(first_tie, shape[:-2]))
    return out
