"""Exact rescaling, which keeps intermediate results from overflowing or underflowing."""

from typing import NamedTuple

import numpy as np

from opdef import KernelContext
from opdef.extend import Array
from opdef.ops.linalg.batches import without_non_finite

HEADROOM_BITS = 16
"""How far a factorisation may grow the largest entry."""


class InRange(NamedTuple):
    """A batch that LAPACK can factor: `2**exponent` times `matrices` is the original, except where `spoiled`."""

    matrices: Array
    spoiled: Array | None
    exponent: Array | None
    """One for each matrix, or None if all are 0."""


def in_range(ctx: KernelContext, matrices: Array) -> InRange:
    """`without_non_finite`, with the matrices that lie at either end of the dtype's range moved away from it.

    They move no further than they must, which spares the small entries of a matrix that also has huge ones.
    """
    xp, info = ctx.xp, np.finfo(ctx.dtype_of(matrices))
    high, low = 2.0 ** (info.maxexp - HEADROOM_BITS), 2.0 ** (info.minexp + info.nmant)
    # The maximum of each small matrix is slow to find, and one entry usually shows that it is not tiny.
    if 0 in matrices.shape or (xp.max(sizes := xp.abs(matrices)) < high and xp.min(sizes[..., 0, 0]) > low):
        return InRange(matrices, None, None)
    matrices, spoiled = without_non_finite(ctx, matrices)
    sizes = largest(ctx, matrices)
    down, up = (ctx.astype(marked, info.dtype) for marked in (sizes >= high, (sizes <= low) & (sizes > 0)))
    if not xp.any(down + up > 0):
        return InRange(matrices, spoiled, None)
    exponent = HEADROOM_BITS * down - 2 * info.nmant * up
    return InRange(matrices * 2.0 ** -exponent[..., None, None], spoiled, exponent)


def rescaled(values: Array, core_dims: int, *, times: Array | None = None, over: Array | None = None) -> Array:
    """`values * 2**times / 2**over`, for exponents from `in_range` and values with that many dims for each matrix."""
    if times is None and over is None:
        return values
    exponent: Array = (0 if times is None else times) - (0 if over is None else over)
    return values * (2.0**exponent)[(..., *[None] * core_dims)]


def exponent_of(ctx: KernelContext, magnitudes: Array) -> Array:
    """Whole numbers `e`, held as floats, for which `magnitudes / 2**e` is about 1. Zero gets the lowest."""
    xp = ctx.xp
    return xp.ceil(xp.log2(xp.maximum(magnitudes, float(np.finfo(ctx.dtype_of(magnitudes)).smallest_normal))))


def times_power_of_two(ctx: KernelContext, values: Array, exponent: Array) -> Array:
    """`values * 2**exponent`, also where the power alone is out of range."""
    xp, limit = ctx.xp, float(np.finfo(ctx.dtype_of(exponent)).maxexp - 2)
    # Three such steps lead from the smallest number to the largest.
    for _ in range(3):
        step = xp.clip(exponent, -limit, limit)
        values, exponent = values * 2.0**step, exponent - step
        if not xp.any(exponent != 0):
            break
    return values


def largest(ctx: KernelContext, matrices: Array) -> Array:
    """The largest magnitude in each matrix."""
    return ctx.xp.max(ctx.xp.abs(matrices), axis=(-2, -1))
