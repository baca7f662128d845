"""`conv2d`, alone and fused, by direct convolution."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from opdef.backends.cpu.deep_conv import is_deep
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import FLOATING, DType
from opdef.core.jit import LOAD_SECONDS, has_llvm, repays_compiling
from opdef.core.locks import imported
from opdef.core.threads import map_ranges, thread_count
from opdef.ops.nn.conv import Conv2d
from opdef.ops.nn.fused_conv import FusedConv2d, Ramp
from opdef.ops.nn.windows import Slide, slides

WIDTH, FILTERS = 16, 6
"""The lanes of a run of cells, and the filters of a tile."""
# A band's planes should stay in the second-level cache.
_BAND_BYTES = 2**18
_MIN_BAND_CELLS = 96
# Less than this is done sooner than another thread wakes.
_PRODUCTS_PER_THREAD = 2**24
_PRODUCTS_BETWEEN_INTERRUPTS = 2**31
_REFERENCE_SECONDS_PER_PRODUCT, _REFERENCE_SECONDS_PER_WINDOW_CELL = 3e-11, 1e-9
_COMPILE_SECONDS = LOAD_SECONDS + 0.06
# Smaller convolutions all count as this long, so that those of one network are taken over in the same run.
_SMALL_SECONDS = 0.005
# Images often change their size with each run, so that no plan is repeated, and planning is the larger cost.
_MAX_UNCOMPILED_SHAPES = 128
_uncompiled_shapes: set[object] = set()
# The kernel compares positions within a row in 32 bits.
_MAX_PADDED_WIDTH = 2**30


class Sizes(NamedTuple):
    """What the code reads from its table."""

    channels: Any
    height: Any
    width: Any
    outputs: Any
    out_height: Any
    out_width: Any
    down: Any
    across: Any
    inputs_per_task: Any
    outputs_per_task: Any
    band: Any
    halo: Any
    pitch: Any
    depth: Any
    phases: Any
    sums_per_filter: Any
    has_residual: Any


class Layout(NamedTuple):
    """How a convolution is cut into tasks, and where its taps lie in a task's planes."""

    taps: Array
    phases: Array
    """For each plane of a channel, the row and the column of the image that its first cell holds."""
    origins: Array
    """For each filter of a task, where the planes of its group begin."""
    sizes: Array
    """In the order of `Sizes`."""
    shape: tuple[int, ...]
    planes_size: int
    sums_size: int
    tasks: int
    grain: int
    most: int


def _phases(slide: Slide) -> tuple[Array, Array, Array]:
    """The first cell of each phase that a tap reads; and for each tap, its phase and its steps into that."""
    steps, remainders = np.divmod(np.arange(slide.taps) * slide.dilation, slide.stride)
    used, phase = np.unique(remainders, return_inverse=True)
    return used - slide.before, phase, steps


@functools.lru_cache(maxsize=256)
def _layout(
    images: Any, filters: Any, itemsize: int, threads: int, has_residual: bool, groups: int, *window_attrs: Any
) -> Layout:
    batch, (outputs, inputs, *window) = images[0], filters
    rows, columns = slides(images, tuple(window), *window_attrs)
    (tops, row_phase, row_steps), (lefts, column_phase, column_steps) = _phases(rows), _phases(columns)
    phases = np.array([(top, left) for top in tops for left in lefts], np.int64)
    halo, pitch = int(row_steps[-1]), columns.steps + int(column_steps[-1])

    # A task has the fewest groups whose filters fill whole tiles, and as many rows as fit in the cache.
    task_groups = min(groups, FILTERS // math.gcd(FILTERS, outputs // groups))
    parts, planes = batch * -(-groups // task_groups), task_groups * inputs * len(phases)
    products = batch * math.prod(filters) * rows.steps * columns.steps
    shares = max(1, min(threads, products // _PRODUCTS_PER_THREAD))
    most_rows = max(
        _BAND_BYTES // ((planes + FILTERS) * pitch * itemsize) - halo, 2 * halo, -(-_MIN_BAND_CELLS // pitch)
    )
    bands = -(-rows.steps // most_rows)
    band = -(-rows.steps // (bands + -bands % -(-shares // parts)))
    tasks, plane_size = parts * -(-rows.steps // band), (band + halo) * pitch

    plane = np.arange(inputs)[:, None, None] * len(phases) + row_phase[:, None] * len(lefts) + column_phase
    task = task_groups * inputs, task_groups * outputs // groups, band, halo, pitch
    sums_per_filter = (band * pitch // WIDTH + 2) * WIDTH
    counts = inputs * math.prod(window), len(phases), sums_per_filter, has_residual
    return Layout(
        taps=(plane * plane_size + row_steps[:, None] * pitch + column_steps).ravel(),
        phases=phases,
        origins=np.repeat(np.arange(task_groups) * inputs * len(phases) * plane_size, outputs // groups),
        sizes=np.array([*images[1:], outputs, rows.steps, columns.steps, rows.stride, columns.stride, *task, *counts]),
        shape=(batch, outputs, rows.steps, columns.steps),
        planes_size=planes * plane_size + WIDTH,
        sums_size=FILTERS * sums_per_filter,
        tasks=tasks,
        grain=tasks if products < 2 * _PRODUCTS_PER_THREAD else max(1, tasks * _PRODUCTS_PER_THREAD // (2 * products)),
        most=max(1, tasks * _PRODUCTS_BETWEEN_INTERRUPTS // products),
    )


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


def _suits_fused(
    X: TensorMeta, Filter: TensorMeta, Shift: Any, Scale: Any, Bias: Any, Residual: Any, **attrs: Any
) -> bool:
    return not is_deep(X, Filter, **attrs) and _suits(X, Filter, **attrs)


@kernel(FusedConv2d, when=_suits_fused)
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
    layout = _layout(
        X.shape, Filter.shape, X.itemsize, thread_count(), Residual is not None, groups, stride, padding, dilation
    )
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
