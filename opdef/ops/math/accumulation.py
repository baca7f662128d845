"""For kernels that add up many terms.

A running total in single precision drifts, and a float32 sum of ones stops at 2**24. So long sums are kept in double
precision, on every device that has it.
"""

import math

import numpy as np

from opdef import KernelContext
from opdef.extend import Array

MAX_TERMS_IN_SINGLE = 2**10
"""This many equal terms, added one by one, are off by 1e-5."""
PRODUCTS_PER_RUN = 2**12
"""BLAS spreads a sum of products over several totals, so it can take more."""


def accumulable(ctx: KernelContext, terms: Array, count: int) -> Array:
    """`terms` in a dtype in which `count` of them can be added one by one."""
    return ctx.in_double(terms) if count > MAX_TERMS_IN_SINGLE else ctx.widen(terms)


def add_up(ctx: KernelContext, terms: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    """The sum over some dims, in the dtype of `ctx.widen(terms)`."""
    terms = ctx.widen(terms)
    count = math.prod(terms.shape[axis] for axis in axes)
    if not isinstance(terms, np.ndarray):
        total = ctx.xp.sum(accumulable(ctx, terms, count), axis=axes, keepdims=keepdims)
        return ctx.astype(total, ctx.dtype_of(terms))
    if count > MAX_TERMS_IN_SINGLE and terms.dtype.char in "fF":
        # NumPy adds in a tree, but only along the dim that is innermost in memory.
        in_tree = min(terms.shape[-1], 128) if terms.flags.c_contiguous and terms.ndim - 1 in axes else 1
        if count > MAX_TERMS_IN_SINGLE * in_tree:
            return np.asarray(terms.sum(axes, np.promote_types(terms.dtype, float), keepdims=keepdims), terms.dtype)
    return terms.sum(axes, keepdims=keepdims)


def is_long_product(ctx: KernelContext, x: Array) -> bool:
    """Whether a sum of products along the last dim is to be cut into runs."""
    return bool(x.shape[-1] > 2 * PRODUCTS_PER_RUN) and ctx.dtype_of(x) in ("float32", "complex64")


def matrix_product(ctx: KernelContext, x: Array, y: Array) -> Array:
    """`x @ y`, of which long sums are taken a run at a time."""
    if x.ndim > 2 and y.ndim == 2 and isinstance(x, np.ndarray) and x.flags.c_contiguous and x.size:
        # NumPy would call BLAS for each matrix of the stack, and BLAS copies `y` in each call.
        return matrix_product(ctx, x.reshape(-1, x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
    if not is_long_product(ctx, x):
        return ctx.xp.matmul(x, y)
    total, length = 0.0, x.shape[-1]
    for start in range(0, length, PRODUCTS_PER_RUN):
        run = slice(start, min(start + PRODUCTS_PER_RUN, length))
        total += ctx.in_double(ctx.xp.matmul(x[..., run], y[run] if y.ndim == 1 else y[..., run, :]))
    return ctx.astype(total, ctx.dtype_of(x))
