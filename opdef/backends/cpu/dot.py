"""`dot` for many rows: short ones side by side in the lanes, and long ones on all threads."""

from __future__ import annotations

import math

import numpy as np

from opdef.backends.cpu.small import MIN_BATCH, in_lanes
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import FLOATING, INEXACT
from opdef.core.jit import repays_jit
from opdef.core.locks import imported
from opdef.core.threads import thread_count
from opdef.ops.linalg.dot import Dot, blas_dot, dot

MAX_SHORT_ROW = 15
# One thread reads less than this before another has woken.
MIN_THREADED_BYTES = 2**20


def _has_short_rows(X: TensorMeta, Y: TensorMeta) -> bool:
    rows = math.prod(X.shape[:-1])
    return X == Y and 0 < X.shape[-1] <= MAX_SHORT_ROW and rows >= MIN_BATCH and repays_jit(rows * 8e-9)


@kernel(Dot, dtypes=INEXACT, when=_has_short_rows)
def lanes_dot(ctx: KernelContext, X: Array, Y: Array) -> Array:
    out = np.empty(*ctx.out)
    inputs = [(X[..., None, :], 2), (Y[..., None], 2)]
    marked = in_lanes("products.matmul", out.shape, inputs, [out[..., None, None]], widen=False)
    return out if marked is None else dot(ctx, X, Y)


def _has_long_rows(X: TensorMeta, Y: TensorMeta) -> bool:
    size = X.size * X.dtype.itemsize
    # BLAS can share out a single row, which this kernel does not.
    shared = math.prod(X.shape[:-1]) >= thread_count() and size >= MIN_THREADED_BYTES
    return X == Y and X.shape[-1] > MAX_SHORT_ROW and shared and repays_jit(size * 1e-10)


@kernel(Dot, dtypes=FLOATING, when=_has_long_rows)
def threaded_dot(ctx: KernelContext, X: Array, Y: Array) -> Array:
    if not (X.flags.c_contiguous and Y.flags.c_contiguous):
        return blas_dot(ctx, X, Y)
    out = np.empty(*ctx.out)
    dot_rows = imported("opdef.backends.cpu.simd.rows").dot_rows
    dot_rows(X.reshape(out.size, -1), Y.reshape(out.size, -1), out.reshape(-1), MIN_THREADED_BYTES // 2)
    return out
