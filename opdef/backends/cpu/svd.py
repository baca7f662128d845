"""`svd`, `svdvals` and `svd_grad` for batches of small matrices."""

from __future__ import annotations

import copy

import numpy as np

from opdef.backends.cpu.small import Crossover, in_lanes, settle
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import real_dtype
from opdef.ops.linalg.spectrum import asymmetry_tolerance, pivot_threshold, tie_tolerance
from opdef.ops.linalg.svd import Svd, SvdGrad, Svdvals, check_singular_gradient, svd, svdvals

SVD = Crossover(real=32, complex=24, nanoseconds=300)
SVDVALS = Crossover(real=24, complex=16, nanoseconds=120)
SVD_GRAD = Crossover(real=64, complex=48, nanoseconds=150)


def _decompose(X: Array, with_vectors: bool) -> tuple[Array, Array, Array, Array | None]:
    *batch, rows, columns = X.shape
    count = min(rows, columns)
    u, vh = (np.empty((*batch, m * with_vectors, n), X.dtype) for m, n in [(rows, count), (count, columns)])
    s = np.empty((*batch, count), real_dtype(X.dtype))
    spaces = [((count, max(rows, columns) + count * with_vectors), X.dtype)]
    return u, s, vh, in_lanes("svd.svd", X.shape[:-2], [(X, 2)], [s, u, vh], spaces, (pivot_threshold(rows),))


def _suits_svd(X: TensorMeta, *, full_matrices: bool) -> bool:
    # The extra columns of a full factor are whichever basis the method happens to give.
    return (X.shape[-2] == X.shape[-1] or not full_matrices) and SVD.admits(X)


@kernel(Svd, when=_suits_svd)
def lanes_svd(ctx: KernelContext, X: Array, *, full_matrices: bool) -> tuple[Array, Array, Array]:
    u, s, vh, marked = _decompose(X, with_vectors=True)
    settle(ctx, marked, svd, [(X, 2)], [u, s, vh], full_matrices=full_matrices)
    return u, s, vh


@kernel(Svdvals, when=lambda X: SVDVALS.admits(X))
def lanes_svdvals(ctx: KernelContext, X: Array) -> Array:
    _, s, _, marked = _decompose(X, with_vectors=False)
    settle(ctx, marked, svdvals, [(X, 2)], [s])
    return s


def _suits_svd_grad(
    U: TensorMeta, S: TensorMeta, V: TensorMeta, U_GRAD: TensorMeta, S_GRAD: TensorMeta, V_GRAD: TensorMeta
) -> bool:
    return SVD_GRAD.admits(U, V)


@kernel(SvdGrad, when=_suits_svd_grad)
def lanes_svd_grad(
    ctx: KernelContext, U: Array, S: Array, V: Array, U_GRAD: Array, S_GRAD: Array, V_GRAD: Array
) -> Array:
    (shape, dtype), count = ctx.out, S.shape[-1]
    out, with_vectors = np.empty(shape, dtype), not (ctx.is_zero("U_GRAD") and ctx.is_zero("V_GRAD"))
    left, right = (U_GRAD, V_GRAD) if with_vectors else [np.empty((0, 0), dtype)] * 2
    marked = in_lanes(
        "svd.svd_grad",
        shape[:-2],
        [(U, 2), (S, 1), (V, 2), (left, 2), (S_GRAD, 1), (right, 2)],
        [out],
        [((count, count), dtype)] * 3 + [(U.shape[-2:], dtype)],
        (tie_tolerance(count, dtype), asymmetry_tolerance(dtype)),
    )
    if marked is not None:
        context = copy.copy(ctx)
        context.out = TensorMeta((*shape[:-2], count), S.dtype)
        check_singular_gradient(context, U, S, V, U_GRAD, S_GRAD, V_GRAD, any_tie=False)
    return out
