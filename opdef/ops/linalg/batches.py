"""Helpers for kernels that work on a batch of matrices, in which one bad matrix must not spoil the rest."""

import numpy as np

from opdef import KernelContext, TensorMeta
from opdef.extend import Array
from opdef.extend import first_marked as first_marked
from opdef.extend import nan_where as nan_where


def without_non_finite(ctx: KernelContext, matrices: Array) -> tuple[Array, Array | None]:
    """The batch with the identity for each matrix that holds NaN or infinity, and which those are.

    LAPACK must never see such a matrix: it may hang, or return finite numbers. The mask is None when
    there is none.
    """
    xp = ctx.xp
    finite = xp.isfinite(matrices)
    if xp.all(finite):
        return matrices, None
    spoiled = ~xp.all(finite, axis=(-2, -1))
    identity = ctx.asarray(np.eye(*matrices.shape[-2:]), ctx.dtype_of(matrices))
    return xp.where(spoiled[..., None, None], identity, matrices), spoiled


def nan_where_any(ctx: KernelContext, matrices: Array, *spoiled: Array | None) -> Array:
    """`nan_where` for the masks of several inputs, whose batch dims broadcast."""
    for marked in spoiled:
        if marked is not None:
            matrices = nan_where(ctx, ctx.xp.broadcast_to(marked, matrices.shape[:-2]), matrices)
    return matrices


def identities(ctx: KernelContext, meta: TensorMeta) -> Array:
    """Identity matrices, which are the orthonormal factors of a matrix with no entries."""
    return ctx.zeros(*meta) + ctx.asarray(np.eye(*meta.shape[-2:]), meta.dtype)


def passed_on(ctx: KernelContext, checked: Array) -> Array:
    """An input as the result of an op that only checks it."""
    return ctx.xp.asarray(ctx.xp.broadcast_to(checked, ctx.out.shape), copy=True)
