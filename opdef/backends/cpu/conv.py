"""`conv2d`, alone and fused, by direct convolution."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from opdef.backends.cpu.conv_layout import layout_of
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import FLOATING, DType
from opdef.core.jit import LOAD_SECONDS, has_llvm, repays_compiling
from opdef.core.locks import imported
from opdef.core.threads import map_ranges, most_threads, thread_count
from opdef.ops.nn.conv import Conv2d
from opdef.ops.nn.fused_conv import FusedConv2d, Ramp
from opdef.ops.nn.windows import slides

_REFERENCE_SECONDS_PER_PRODUCT, _REFERENCE_SECONDS_PER_WINDOW_CELL = 3e-11, 1e-9
_COMPILE_SECONDS = LOAD_SECONDS + 0.06
# Smaller convolutions all count as this long, so that those of one network are taken over in the same run.
_SMALL_SECONDS = 0.005
# Images often change their size with each run, so that no plan is repeated, and planning is the larger cost.
_MAX_UNCOMPILED_SHAPES = 128
_uncompiled_shapes: set[object] = set()
# The kernel compares positions within a row in 32 bits.
_MAX_PADDED_WIDTH = 2**30


@functools.lru_cache(maxsize=64)
def _neutral(channels: int, dtype: DType) -> tuple[Array, Array]:
    return np.zeros(channels, dtype), np.ones(channels, dtype)


@functools.lru_cache(maxsize=64)
def _ramp_as_array(ramp: Any, dtype: DType) -> Array:
    return np.array(ramp or Ramp(), dtype)


def _suits(X: TensorMeta, Filter: TensorMeta, *, stride: Any, padding: Any, dilation: Any, **_: Any) -> bool:
    rows, columns = slides(X.shape, Filter.shape[2:], stride, padding, dilation)
    window_cells = X.shape[1] * rows.taps * columns.taps
    per_window = Filter.size * _REFERENCE_SECONDS_PER_PRODUCT + window_cells * _REFERENCE_SECONDS_PER_WINDOW_CELL
    seconds = X.shape[0] * rows.steps * columns.steps * per_window
    fits = 0 not in X.shape + Filter.shape and columns.padded_size < _MAX_PADDED_WIDTH
    return fits and _repays_compiling(seconds, (X, Filter))


def _repays_compiling(seconds: float, shapes: object) -> bool:
    if len(_uncompiled_shapes) >= _MAX_UNCOMPILED_SHAPES:
        return has_llvm()
    _uncompiled_shapes.add(shapes)
    return repays_compiling(seconds if seconds >= _COMPILE_SECONDS else _SMALL_SECONDS, _COMPILE_SECONDS)


@kernel(FusedConv2d, when=lambda X, Filter, Shift, Scale, Bias, Residual, **attrs: _suits(X, Filter, **attrs))
def direct_fused_conv2d(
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
    call = X.shape, Filter.shape, X.itemsize, Residual is not None, groups, stride, padding, dilation
    layout = layout_of(most_threads(), *call)
    # Asking BLAS for its limit takes as long as a small convolution.
    if layout.is_threaded:
        layout = layout_of(thread_count(), *call)
    out, contiguous = np.empty(layout.shape, X.dtype), np.ascontiguousarray
    convolve = imported("opdef.backends.cpu.forms.convolution").convolution(X.dtype)
    zeros, ones = _neutral(len(Filter), X.dtype)
    arrays = (
        contiguous(X),
        contiguous(Filter),
        zeros if Shift is None else contiguous(Shift),
        ones if Scale is None else contiguous(Scale),
        zeros if Bias is None else contiguous(Bias),
        out[:0] if Residual is None else contiguous(Residual),
        out,
        _ramp_as_array(ramp, X.dtype),
    )

    def work(first: int, end: int) -> None:
        scratch = np.zeros(layout.planes_size, X.dtype), np.zeros(layout.sums_size, X.dtype)
        convolve((*arrays, *layout[:4], *scratch), first, end)

    map_ranges(work, layout.tasks, layout.grain, most=layout.most)
    if block is None:
        return out
    (down, across), images = block, np.empty(*ctx.out)
    for cell, (row, column) in enumerate(np.ndindex(block)):
        images[..., row::down, column::across] = out[:, cell :: down * across]
    return images


@kernel(Conv2d, dtypes=FLOATING, when=lambda X, Filter, Bias, **attrs: _suits(X, Filter, **attrs))
def direct_conv2d(ctx: KernelContext, X: Array, Filter: Array, Bias: Array | None, **attrs: Any) -> Array:
    return direct_fused_conv2d(ctx, X, Filter, Bias, None, None, None, ramp=None, block=None, **attrs)
