"""Helpers for kernels that work on a batch of matrices, in which one bad matrix must not spoil the rest."""

import numpy as np

from opdef import KernelContext, TensorMeta
from opdef.extend import Array, format_shape, in_whole_batch, is_complex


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


def nan_where(ctx: KernelContext, spoiled: Array | None, result: Array) -> Array:
    """`result`, with NaN throughout the batch entries that `spoiled` marks."""
    if spoiled is None:
        return result
    dtype = ctx.dtype_of(result)
    nan = ctx.asarray(complex(np.nan, np.nan) if is_complex(dtype) else np.nan, dtype)
    return ctx.xp.where(ctx.xp.reshape(spoiled, spoiled.shape + (1,) * (result.ndim - spoiled.ndim)), nan, result)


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


def first_marked(ctx: KernelContext, marked: Array, core_dims: int = 0) -> str | None:
    """Words for the first matrix that a mask over the batch dims and `core_dims` more marks, or None if none is."""
    if not ctx.xp.any(marked):
        return None
    mask = np.asarray(ctx.to_host(marked).any(axis=tuple(range(-core_dims, 0))))
    return matrix_at(int(np.argmax(mask)), mask.shape)


def matrix_at(flat_index: int, batch_shape: tuple[int, ...]) -> str:
    if not batch_shape:
        return "the matrix"
    index = in_whole_batch(np.unravel_index(flat_index, batch_shape), batch_shape)
    return f"the matrix at batch index {format_shape(index)}"
