"""Products of batches of small matrices, for which a call of BLAS costs more than the arithmetic."""

from __future__ import annotations

import math

import numpy as np

from opdef.backends.cpu.small import Crossover, in_lanes
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import INEXACT
from opdef.ops.linalg.matmul import Matmul
from opdef.ops.linalg.transposed_matmul import TransposedMatmul

MATMUL = Crossover(real=5, complex=4, nanoseconds=4)
# BLAS has a short cut for small matrices, except when the second is transposed.
MATMUL_BY_TRANSPOSE = Crossover(real=7, complex=4, nanoseconds=8)
# NumPy does not use BLAS for a column times a row, so those may be this many times larger.
OUTER_PRODUCT_GAIN = 8


def _multiply(x: Array, y: Array, out: Array) -> Array:
    if in_lanes("products.matmul", out.shape[:-2], [(x, 2), (y, 2)], [out], widen=False) is not None:
        # Whether a complex product comes out infinite or NaN depends on the order of its steps.
        out[...] = x @ y
    return out


def _suits(crossover: Crossover, X: TensorMeta, Y: TensorMeta, depth: int) -> bool:
    x, y = (meta if len(meta.shape) > 1 else TensorMeta((1, depth), meta.dtype) for meta in (X, Y))
    products = math.prod(x.shape[-2:]) * math.prod(y.shape[-2:]) / max(depth, 1)
    return crossover.admits(x, y, size=round(math.cbrt(products / (OUTER_PRODUCT_GAIN if depth == 1 else 1)), 3))


@kernel(Matmul, dtypes=INEXACT, when=lambda X, Y: _suits(MATMUL, X, Y, X.shape[-1]))
def lanes_matmul(ctx: KernelContext, X: Array, Y: Array) -> Array:
    out = np.empty(*ctx.out)
    columns = out[..., None] if Y.ndim == 1 else out
    _multiply(np.atleast_2d(X), Y[:, None] if Y.ndim == 1 else Y, columns[..., None, :] if X.ndim == 1 else columns)
    return out


def _suits_transposed(X: TensorMeta, Y: TensorMeta, *, transpose_x: bool, transpose_y: bool) -> bool:
    return _suits(MATMUL_BY_TRANSPOSE if transpose_y else MATMUL, X, Y, X.shape[-2 if transpose_x else -1])


@kernel(TransposedMatmul, when=_suits_transposed)
def lanes_transposed_matmul(ctx: KernelContext, X: Array, Y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    return _multiply(X.mT if transpose_x else X, Y.mT if transpose_y else Y, np.empty(*ctx.out))
