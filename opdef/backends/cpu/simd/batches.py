"""Runs a lanes kernel over a batch of any shape, on all threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.simd.compiler import array_type, compiled
from opdef.backends.cpu.simd.lanes import WIDTH
from opdef.core.threads import map_ranges

# Less than this is done sooner than another thread wakes.
_ELEMENTS_PER_THREAD = 2**13


def over_batch(
    function: Callable[..., None],
    batch_shape: tuple[int, ...],
    inputs: Sequence[tuple[NDArray[Any], int]],
    outputs: Sequence[NDArray[Any]],
    *scalars: bool | int | float,
) -> None:
    """Call `function(*inputs, *outputs, *scalars)` on pieces of the batch, flattened to one batch dim.

    Args:
        inputs: Each array, with the number of its core dims. Its batch dims broadcast to `batch_shape`.
        outputs: New contiguous arrays, each of `batch_shape` and then its core dims.
    """
    count = math.prod(batch_shape)
    flat_inputs = [_flattened(array, batch_shape, array.shape[array.ndim - rank :]) for array, rank in inputs]
    flat_outputs = [array.reshape(count, *array.shape[len(batch_shape) :]) for array in outputs]
    signature = (
        *[(array.dtype, array.ndim, False) for array in flat_inputs],
        *[(array.dtype, array.ndim, True) for array in flat_outputs],
        *map(type, scalars),
    )
    kernel, arrays = _specialised(function, signature), flat_inputs + flat_outputs
    per_entry = max(1, *(math.prod(array.shape[1:]) for array in arrays))
    grain = WIDTH * max(1, _ELEMENTS_PER_THREAD // (WIDTH * per_entry))
    map_ranges(lambda start, stop: kernel(*[array[start:stop] for array in arrays], *scalars), count, grain)


def _flattened(array: NDArray[Any], batch_shape: tuple[int, ...], core: tuple[int, ...]) -> NDArray[Any]:
    if array.shape != batch_shape + core:
        array = np.broadcast_to(array, batch_shape + core)
    return array.reshape(math.prod(batch_shape), *core)


@functools.cache
def _specialised(function: Callable[..., None], signature: tuple[Any, ...]) -> Callable[..., Any]:
    scalar_types = {bool: numba.boolean, int: numba.int64, float: numba.float64}
    return compiled(
        function, tuple(array_type(*kind) if type(kind) is tuple else scalar_types[kind] for kind in signature)
    )
