"""`dot` on the GPU: one pass over each operand, through its own strides, with 64-bit indices."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import cupy
import numpy as np

from opdef.backends.gpu.cuda import compiled
from opdef.core import Array, KernelContext, TensorMeta, kernel
from opdef.core.dtypes import DType, accumulator_dtype
from opdef.ops.linalg.dot import Dot

_BLOCK = 128
_WARP = 32
_LOAD_BYTES = 16
_THREADS_TO_FILL_THE_GPU = 2**18
# The bounds on how many loads one thread adds up: fewer waste a launch, and more lose digits.
_MIN_LOADS, _MAX_LOADS = 64, 1024


class _Launch(NamedTuple):
    function: Any
    grid: tuple[int]
    layout: Any
    splits: int


def _has_work(X: TensorMeta, Y: TensorMeta) -> bool:
    return bool(X.size and Y.size)


@kernel(Dot, backend="gpu", when=_has_work)
def cuda_dot(ctx: KernelContext, X: Array, Y: Array) -> Array:
    shape, dtype = ctx.out
    aligned = not (X.data.ptr | Y.data.ptr) % _LOAD_BYTES
    function, grid, layout, splits = _launch(X.shape, X.strides, Y.strides, dtype, aligned)
    out = cupy.ndarray(shape, dtype) if splits == 1 else cupy.ndarray((*shape, splits), accumulator_dtype(dtype))
    function(grid, (_BLOCK,), (X, Y, out, layout))
    return out if splits == 1 else ctx.astype(out.sum(axis=-1), dtype)


@functools.lru_cache(maxsize=256)
def _launch(
    shape: tuple[int, ...], x_bytes: tuple[int, ...], y_bytes: tuple[int, ...], dtype: DType, aligned: bool
) -> _Launch:
    if len(shape) == 1:
        shape, x_bytes, y_bytes = (1, *shape), (0, *x_bytes), (0, *y_bytes)
    *batch, length = shape
    *x_strides, x_step = (stride // dtype.itemsize for stride in x_bytes)
    *y_strides, y_step = (stride // dtype.itemsize for stride in y_bytes)
    rows, width = math.prod(batch), _LOAD_BYTES // dtype.itemsize
    if not aligned or (x_step, y_step) != (1, 1) or any(size % width for size in (length, *x_strides, *y_strides)):
        width = 1
    loads = length // width
    # Neighbouring threads should read neighbouring memory: along the row, or across rows if those are nearer.
    across_rows = rows >= _WARP and abs(x_strides[-1]) + abs(y_strides[-1]) < abs(x_step) + abs(y_step)
    group = 1 if across_rows else min(_WARP, 2 ** (loads.bit_length() - 1))
    to_fill = min(_THREADS_TO_FILL_THE_GPU // (rows * group), loads // (group * _MIN_LOADS))
    splits = max(1, to_fill, -(-loads // (group * _MAX_LOADS)))
    stretch = -(-loads // splits) * width
    fields = np.array([rows, length, splits, stretch, x_step, y_step, *batch, *x_strides, *y_strides], np.int64)
    return _Launch(
        compiled("dot", "dot", dtype, RANK=len(batch), GROUP=group, WIDTH=width, SPLIT=splits > 1),
        (-(-rows * splits * group // _BLOCK),),
        fields.view([("fields", np.int64, len(fields))]),
        splits,
    )
