"""Pooling."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from opdef import ops
from opdef.core.dtypes import FLOATING
from opdef.core.errors import UnimplementedError
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import reads, writes
from opdef.interop.paddle.table.windows import (
    Algorithm,
    ChannelsFirst,
    Paddings,
    Two,
    explicit_paddings,
    on_batches,
    padded,
    padding_of,
)
from opdef.ops.nn.pool import pool_sliding
from opdef.ops.nn.windows import Padding, margins, pair, slides

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer


def _may_be_empty(window: Two, stride: Two, padding: Padding, ceil_mode: bool) -> bool:
    """Whether a window can lie wholly in the padding."""
    sides = margins(pool_sliding(window, stride, padding, ceil_mode)["padding"])
    return any(margin is not None and max(margin) >= taps for margin, taps in zip(sides, window, strict=True))


def _average_with_padding(x: Operand, window: Two, stride: Two, padding: Any, ceil_mode: bool) -> Operand:
    """After the image, Paddle counts as much padding as there is before it, whatever `paddings` says."""
    sides = explicit_paddings(x.shape, window, stride, padding)
    if len(sides) == 2:
        return ops.avg_pool2d(x, window, stride, sides, ceil_mode, count_padding=True)
    top, bottom, left, right = pool_sliding(window, stride, sides, ceil_mode)["padding"]
    below, beside = min(top, bottom), min(left, right)
    counted = padded(x, (top, below), (left, beside))
    return ops.avg_pool2d(counted, window, stride, (0, bottom - below, 0, right - beside))


def _zeroed_far_outside(means: Operand, x: Operand, sliding: dict[str, Any], exclusive: bool) -> Operand:
    """Paddle divides by a window's clipped extents. They are negative, not 0, once a gap parts it from the image."""
    extents = []
    for size, slide in zip(x.shape[-2:], slides(x.shape, **sliding), strict=True):
        starts, counted = ops.arange(slide.steps) * slide.stride - slide.before, 0 if exclusive else slide.before
        extents.append(ops.minimum(starts + slide.taps, size + counted) - ops.maximum(starts, -counted))
    down, across = extents[0][:, None], extents[1]
    return ops.where((down * across != 0) & (ops.minimum(down, across) < 0), 0, means)


@reads("pool2d", "max_pool2d avg_pool2d resize2d")
def read_pool2d(
    X: Operand,
    *,
    pooling_type: Literal["max", "avg"],
    ksize: Two,
    strides: Two = (1, 1),
    paddings: Paddings = (0, 0),
    padding_algorithm: Algorithm = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: ChannelsFirst = "NCHW",
) -> Operand:
    """Adaptive pooling is read for averages only: Paddle's CPU kernel for the maximum is not adaptive."""
    if adaptive and pooling_type == "max" and not global_pooling:
        raise UnimplementedError("adaptive max pooling is not supported")
    if global_pooling or (adaptive and ksize == (1, 1)):
        return (ops.max if pooling_type == "max" else ops.mean)(X, (2, 3), keepdims=True)
    if adaptive:
        return ops.resize2d(X, ksize, mode="area")
    padding = padding_of(paddings, padding_algorithm)
    if ceil_mode and padding == "same" and strides != (1, 1):
        padding = explicit_paddings(X.shape, ksize, strides, padding)
    empty = _may_be_empty(ksize, strides, padding, ceil_mode)
    if pooling_type == "avg":
        means = (ops.avg_pool2d if exclusive else _average_with_padding)(X, ksize, strides, padding, ceil_mode)
        sliding = pool_sliding(ksize, strides, padding, ceil_mode)
        return _zeroed_far_outside(means, X, sliding, exclusive) if empty else means
    largest = ops.max_pool2d(X, ksize, strides, padding, ceil_mode)
    return ops.maximum(largest, float(np.finfo(np.float32).min)) if empty and X.dtype in FLOATING else largest


@reads("max_pool2d_with_index", "max_pool2d")
def read_max_pool2d_with_index(
    X: Operand,
    *,
    ksize: Two,
    strides: Two = (1, 1),
    paddings: Two = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> Operand:
    """Without its `Mask`, and adaptive only to a single cell."""
    whole = global_pooling or (adaptive and ksize == (1, 1))
    return read_pool2d(
        X,
        pooling_type="max",
        ksize=ksize,
        strides=strides,
        paddings=paddings,
        ceil_mode=ceil_mode,
        global_pooling=whole,
        adaptive=adaptive,
    )


def _write_pool(
    kind: str,
    out: Writer,
    X: Operand,
    *,
    window: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_padding: bool = False,
) -> Operand:
    window, stride, same = pair(window), pair(window if stride is None else stride), padding == "same"
    if _may_be_empty(window, stride, padding, ceil_mode):
        raise UnimplementedError("Paddle gives other values for a window that lies wholly in the padding")
    if count_padding and len(sides := explicit_paddings(X.shape, window, stride, padding)) > 2:
        return ops.avg_pool2d(padded(X, sides[:2], sides[2:]), window, stride, 0, ceil_mode and not same)
    attrs = {
        "pooling_type": kind,
        "ksize": window,
        "strides": stride,
        "ceil_mode": ceil_mode and not same,
        "exclusive": not count_padding,
        "global_pooling": False,
        "adaptive": False,
        "data_format": "NCHW",
        "paddings": [0, 0] if same else list(itertools.chain(*filter(None, margins(padding)))),
        "padding_algorithm": "SAME" if same else "EXPLICIT",
    }
    return on_batches(X, out.result, lambda x, meta: out.op("pool2d", {"X": x}, meta, **attrs))


for kind in ("max", "avg"):
    writes(f"{kind}_pool2d", "pool2d")(lambda *given, kind=kind, **attrs: _write_pool(kind, *given, **attrs))
