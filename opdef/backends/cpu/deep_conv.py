"""`conv2d` of small images with many channels, as in a network's last layers, by one matrix product for the batch.

Direct convolution leaves most of its lanes empty there, and reads all the filters again for each image.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.ops.nn.fused_conv import FusedConv2d
from opdef.ops.nn.windows import Slide, slides

# Gathering a window's cells pays only if many filters read them.
_MIN_FILTERS = 64
# With one tap, direct convolution is as fast as soon as an image fills its lanes.
_MOST_POINTWISE_CELLS = 15
_COLUMN_BYTES = 2**21


def is_deep(X: TensorMeta, Filter: TensorMeta, *, groups: int, block: Any, ramp: Any, **window: Any) -> bool:
    rows, columns = slides(X.shape, Filter.shape[2:], **window)
    cells, taps = rows.steps * columns.steps, rows.taps * columns.taps
    fits = 0 < X.shape[1] * taps * cells * X.dtype.itemsize <= _COLUMN_BYTES // 2
    is_plain = groups == 1 and block is None
    return fits and is_plain and min(Filter.shape[:2]) >= _MIN_FILTERS and (taps > 1 or cells <= _MOST_POINTWISE_CELLS)


@functools.lru_cache(maxsize=64)
def _positions(batch: int, rows: Slide, columns: Slide) -> Array:
    """Where each tap of each window lies in one channel of a batch. Padding lies one past the end."""
    count = batch * rows.size * columns.size
    down, across = (
        np.arange(one.taps)[:, None] * one.dilation + np.arange(one.steps) * one.stride - one.before
        for one in (rows, columns)
    )
    y, x, image = down[:, None, None, :, None], across[:, None, None, :], np.arange(batch)[:, None, None]
    inside = (y >= 0) & (y < rows.size) & (x >= 0) & (x < columns.size)
    return np.where(inside, (image * rows.size + y) * columns.size + x, count).ravel()


def _convolved(images: Array, filters: Array, rows: Slide, columns: Slide) -> Array:
    """As [filters, cells of the batch]."""
    batch, channels = images.shape[:2]
    planes = np.zeros((channels, batch * rows.size * columns.size + 1), images.dtype)
    planes[:, :-1] = images.swapaxes(0, 1).reshape(channels, -1)
    windows = planes.take(_positions(batch, rows, columns), 1, mode="wrap").reshape(filters[0].size, -1)
    product: Array = filters.reshape(len(filters), -1) @ windows
    return product


@kernel(FusedConv2d, when=lambda X, Filter, Shift, Scale, Bias, Residual, **attrs: is_deep(X, Filter, **attrs))
def deep_conv2d(
    ctx: KernelContext,
    X: Array,
    Filter: Array,
    Shift: Array | None,
    Scale: Array | None,
    Bias: Array | None,
    Residual: Array | None,
    *,
    ramp: Any,
    block: Any,
    groups: int,
    stride: Any,
    padding: Any,
    dilation: Any,
) -> Array:
    rows, columns = slides(X.shape, Filter.shape[2:], stride, padding, dilation)
    out = np.empty((len(X), len(Filter), rows.steps, columns.steps), X.dtype)
    count = max(1, _COLUMN_BYTES // (Filter[0].nbytes * rows.steps * columns.steps))
    for first in range(0, len(X), count):
        sums = _convolved(X[first : first + count], Filter, rows, columns)
        for apply, per_filter in (np.add, Shift), (np.multiply, Scale), (np.add, Bias):
            if per_filter is not None:
                apply(sums, per_filter[:, None], out=sums)
        out[first : first + count] = sums.reshape(len(Filter), -1, *out.shape[2:]).swapaxes(0, 1)
    if Residual is not None:
        out += Residual
    if ramp is None:
        return out
    slope, offset, low, high, gates = ramp
    clipped = np.clip(out if (slope, offset) == (1, 0) else out * slope + offset, low, high)
    return out * clipped if gates else clipped
