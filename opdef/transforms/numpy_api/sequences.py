"""Functions of values along a line: differences, integrals, interpolation and convolution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.axes import Axes
from opdef.core.dims import Dim, max_dim, min_dim, provably_differ
from opdef.core.dtypes import (
    common_dtype,
    float64,
    is_differentiable,
    real_dtype,
)
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import normalize_axes, normalize_axis
from opdef.core.operand import Operand, OperandLike
from opdef.transforms.numpy_api.arguments import (
    as_operand,
    inexact,
    known,
    require,
)
from opdef.transforms.numpy_api.joining import concatenate
from opdef.transforms.numpy_api.shapes import along, as_tuple, moveaxis, ravel, resized, sliding_window_view, with_rank
from opdef.transforms.numpy_api.table import serves


def _neighbours(a: Operand, axis: int) -> tuple[Operand, Operand]:
    return along(a, axis, slice(-1)), along(a, axis, slice(1, None))


@serves(np.diff)
def diff(
    a: Operand, n: int = 1, axis: int = -1, prepend: Operand | None = None, append: Operand | None = None
) -> Operand:
    if n < 0:
        raise InvalidArgumentError(f"the order n must not be negative, but it is {n}")
    axis = normalize_axis(axis, a.ndim)
    parts = [part for part in (prepend, a, append) if part is not None]
    if n and len(parts) > 1:
        a = concatenate([p if p.ndim else ops.broadcast_to(p, resized(a.shape, axis, 1)) for p in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


serves(np.ediff1d)(lambda ary: diff(ravel(ary)))


@serves(np.trapezoid)
def trapezoid(y: Operand, x: Operand | None = None, dx: OperandLike = 1.0, axis: int = -1) -> Operand:
    if x is not None:
        dx = diff(x, axis=axis) if x.ndim > 1 else moveaxis(with_rank(diff(x), y.ndim), -1, axis)
    earlier, later = _neighbours(y, axis)
    return ops.sum((later + earlier) * dx / 2.0, axis)


@serves(np.gradient)
def gradient(f: Operand, *varargs: OperandLike, axis: Axes = None, edge_order: int = 1) -> Any:
    require("edge_order", edge_order, 1, 2)
    axes = normalize_axes(axis if axis is None else as_tuple(axis), f.ndim)
    spacings = varargs * len(axes) if len(varargs) == 1 else varargs or (1.0,) * len(axes)
    if len(spacings) != len(axes):
        raise InvalidArgumentError(f"there are {len(spacings)} spacings for {len(axes)} axes")
    f = inexact(f)
    results = [
        moveaxis(_slopes(moveaxis(f, dim, -1), as_operand(spacing), edge_order), -1, dim).astype(f.dtype)
        for dim, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _slopes(f: Operand, spacing: Operand, edge_order: int) -> Operand:
    """Those of the parabola through each point and its neighbours, along the last dim."""
    if isinstance(f.shape[-1], int) and f.shape[-1] <= edge_order:
        raise InvalidArgumentError(f"it needs at least {edge_order + 1} points along each axis")
    steps = diff(inexact(spacing)) if spacing.ndim else ops.broadcast_to(spacing, (max_dim(f.shape[-1] - 1, 0),))
    steps = steps.astype(real_dtype(f.dtype))
    secants = diff(f) / steps
    bends = diff(secants) / (steps[:-1] + steps[1:])
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[:1], last + bends[..., -1:] * steps[-1:]
    return ops.concat([first, secants[..., :-1] + bends * steps[:-1], last], -1)


@serves(np.unwrap)
def unwrap(p: Operand, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> Operand:
    if not is_differentiable(p.dtype) and isinstance(period, int):
        raise UnimplementedError("integers with an integer period are not supported")
    steps = diff(inexact(p), axis=axis)
    wrapped = (steps + period / 2) % period - period / 2
    wrapped = ops.where((wrapped == -period / 2) & (steps > 0), period / 2, wrapped)
    jumps = ops.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    widths = [(int(dim == axis % p.ndim), 0) for dim in range(p.ndim)]
    return p + ops.stop_gradient(ops.pad(ops.cumsum(jumps, axis), widths))


@serves(np.searchsorted)
def searchsorted(a: Operand, v: Operand, side: Any = "left", sorter: Operand | None = None) -> Operand:
    return ops.searchsorted(a if sorter is None else ops.take(a, sorter), v, side)


@serves(np.digitize)
def digitize(x: Operand, bins: Operand, right: bool = False) -> Operand:
    side: Any = "left" if right else "right"
    rising, falling = ops.searchsorted(bins, x, side), bins.shape[0] - ops.searchsorted(bins[::-1], x, side)
    return ops.where(bins[0] <= bins[-1], rising, falling)


@serves(np.interp)
def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: OperandLike | None = None,
    right: OperandLike | None = None,
    period: float | None = None,
) -> Operand:
    if xp.ndim != 1 or fp.ndim != 1 or provably_differ(xp.shape[0], fp.shape[0]):
        raise InvalidArgumentError(f"xp and fp must be vectors of one length, but they are {xp.meta} and {fp.meta}")
    x, xp, fp = x.astype(float64), xp.astype(float64), fp.astype(common_dtype(fp.dtype, float64))
    if period is not None:
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        xp, fp = ops.sort(xp), ops.take(fp, ops.argsort(xp))
        xp, fp = ops.concat([xp[-1:] - abs(period), xp, xp[:1] + abs(period)]), ops.concat([fp[-1:], fp, fp[:1]])
    last = xp.shape[0] - 1
    high = ops.minimum(ops.maximum(ops.searchsorted(xp, x, "right"), 1), last)
    low = ops.maximum(high - 1, 0)
    start, width, base = ops.take(xp, low), ops.take(xp, high) - ops.take(xp, low), ops.take(fp, low)
    is_outside = (x < xp[0]) | (x > xp[-1])
    share = ops.where(width == 0, 1, ops.where(is_outside, 0, x - start) / ops.where(width == 0, 1, width))
    inside = base + share * (ops.take(fp, high) - base)
    inside = ops.where(ops.isfinite(inside) | (share != 0), inside, base)
    result = ops.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return ops.where(x < xp[0], fp[0] if left is None else left, result)


@serves(np.convolve)
def convolve(a: Operand, v: Operand, mode: str = "full") -> Operand:
    require("mode", mode, "full", "same", "valid")
    a, v = with_rank(a, 1), with_rank(v, 1)
    if a.ndim != 1 or v.ndim != 1:
        raise InvalidArgumentError(f"it takes two vectors, not {a.meta} and {v.meta}")
    if isinstance(excess := v.size - a.size, int) and excess > 0:
        a, v = v, a
    full = sliding_window_view(ops.pad(a, v.size - 1), v.size) @ v[::-1]
    short, long = min_dim(a.size, v.size), max_dim(a.size, v.size)
    start, length = {"same": ((short - 1) // 2, long), "valid": (short - 1, long - short + 1)}.get(mode, (0, full.size))
    return ops.take(full, ops.arange(length) + start) if isinstance(start, Dim) else full[start : start + length]


@serves(np.correlate)
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Operand:
    # NumPy swaps the two if the second is longer, which moves the middle that "same" keeps.
    if mode == "same" and known(v.size - a.size, "which of the two is longer") > 0:
        return convolve(v.conj(), a[::-1], mode)[::-1]
    return convolve(a, v[::-1].conj(), mode)
