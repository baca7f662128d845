"""For ops that work along one dim, where an axis of None means the flattened input."""

import math

from opdef import KernelContext
from opdef.extend import Array, Shape, normalize_axis


def along(shape: Shape, axis: int | None) -> tuple[Shape, int]:
    """The shape that the op works on, and the non-negative axis in it."""
    return ((math.prod(shape),), 0) if axis is None else (shape, normalize_axis(axis, len(shape)))


def array_along(ctx: KernelContext, X: Array, axis: int | None) -> tuple[Array, int]:
    """The array that the kernel works on, and the non-negative axis in it."""
    return (ctx.xp.reshape(X, (math.prod(X.shape),)), 0) if axis is None else (X, normalize_axis(axis, X.ndim))


def on_axis(axis: int, entry: object) -> tuple[object, ...]:
    """The index that applies `entry` to a non-negative axis and leaves the others whole."""
    return (*[slice(None)] * axis, entry, ...)
