"""Exact rescaling, which keeps intermediate results from overflowing or underflowing."""

import numpy as np

from opdef.core import Array, KernelContext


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
