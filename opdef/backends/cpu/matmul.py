"""Products of batches of small matrices, for which a call of BLAS costs more than the arithmetic."""

from __future__ import annotations

import numpy as np

from opdef.backends.cpu.small import Crossover, in_lanes
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import INEXACT
from opdef.ops.linalg.matmul import Matmul
from opdef.ops.linalg.transposed_matmul import TransposedMatmul

MATMUL = Crossover(real=5, complex=5, nanoseconds=4)
# BLAS has a short cut for small matrices, except when the second is transposed.
MATMUL_BY_TRANSPOSE = Crossover(real=8, complex=5, nanoseconds=8)


def multiply(x: Array, y: Array, out: Array) -> Array:
    in_lanes("products.matmul", out.shape[:-2], [(x, 2), (y, 2)], [out], widen=False)
    return out


def _as_matrices(X: TensorMeta, Y: TensorMeta) -> list[TensorMeta]:
    return [meta if len(meta.shape) > 1 else TensorMeta((1, *meta.shape), meta.dtype) for meta in (X, Y)]


@kernel(Matmul, dtypes=INEXACT, when=lambda X, Y: MATMUL.admits(*_as_matrices(X, Y)))
def lanes_matmul(ctx: KernelContext, X: Array, Y: Array) -> Array:
    out = np.empty(*ctx.out)
    columns = out[..., None] if Y.ndim == 1 else out
    multiply(np.atleast_2d(X), Y[:, None] if Y.ndim == 1 else Y, columns[..., None, :] if X.ndim == 1 else columns)
    return out


def _suits_transposed(X: TensorMeta, Y: TensorMeta, *, transpose_x: bool, transpose_y: bool) -> bool:
    return (MATMUL_BY_TRANSPOSE if transpose_y else MATMUL).admits(X, Y)


@kernel(TransposedMatmul, when=_suits_transposed)
def lanes_transposed_matmul(ctx: KernelContext, X: Array, Y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    return multiply(X.mT if transpose_x else X, Y.mT if transpose_y else Y, np.empty(*ctx.out))
