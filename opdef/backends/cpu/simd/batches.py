"""Runs a batch-in-lanes kernel over a batch of any shape, on all threads.

A kernel is written as for one batch entry. It starts with `x, out, spare, flag = operands[0]`, which unpacks a Block
for each input, output and workspace, then its settings. It may write over its inputs. It returns `marks(mask)` for
the entries that need attention, and may add a second kind as `marks(mask) << WIDTH`.
"""

from __future__ import annotations

import functools
import math
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.simd.blocks import ALIGNMENT, FIELDS, Block
from opdef.backends.cpu.simd.compiler import array_type, compiled, compiled_address
from opdef.backends.cpu.simd.driver import TILE, drive
from opdef.backends.cpu.simd.lanes import WIDTH, Lanes
from opdef.core.dtypes import DType, real_dtype
from opdef.core.locks import loading
from opdef.core.threads import map_ranges

# Less than this is done sooner than another thread wakes; more keeps Ctrl-C waiting.
_FEWEST_BYTES_PER_PART, _MOST_BYTES_PER_PART = 2**18, 2**24
_SETTING_TYPES = {bool: numba.int64, int: numba.int64, float: numba.float64}


class _Operand(NamedTuple):
    core: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None = None
    """Of an entry of an array. A workspace has none."""

    def offsets(self) -> NDArray[np.int64]:
        """In bytes, of each real number of an entry, by row, column and part."""
        parts = np.arange(0, self.dtype.itemsize, real_dtype(self.dtype).itemsize)
        starts = np.tensordot(self.strides or (), np.indices(self.core), 1).astype(np.int64)
        return starts.reshape(*(*self.core, 1, 1)[:2], 1) + parts


def _is_run(offsets: NDArray[np.int64], step: int) -> bool:
    return offsets.size >= TILE and bool((np.diff(offsets.ravel()) == step).all())


def over_batch(
    kernel: str,
    batch_shape: tuple[int, ...],
    inputs: Sequence[tuple[NDArray[Any], int]],
    outputs: Sequence[NDArray[Any]],
    workspaces: Sequence[tuple[tuple[int, ...], DType]] = (),
    settings: tuple[bool | int | float, ...] = (),
    widen: bool = True,
) -> NDArray[np.uint8] | None:
    """Returns None if `kernel` marked no entry, or else for each entry its marks: 1, 2, both or neither.

    Args:
        kernel: As "module.function", in this folder.
        inputs: Each array, with the number of its core dims. Its batch dims broadcast to `batch_shape`.
        outputs: New contiguous arrays, each of `batch_shape` and then its core dims. All arrays have one precision.
        widen: Compute in double precision whatever that of the arrays, as `numpy.linalg` does.
    """
    count = math.prod(batch_shape)
    arrays = [_flattened(array, batch_shape, rank) for array, rank in inputs]
    arrays += [_flattened(array, batch_shape, array.ndim - len(batch_shape)) for array in outputs]
    operands = [(array.shape[1:], array.dtype, array.strides[1:]) for array in arrays]
    call = _prepare(kernel, (*operands, *workspaces), settings, widen)
    table = call.table.copy()
    table[:, :2] = [(array.ctypes.data, array.strides[0]) for array in arrays]
    marks = np.empty(-(-count // WIDTH), "<i8")
    parts = map_ranges(
        functools.partial(call.run, table, len(inputs), marks),
        count,
        WIDTH * (1 + _FEWEST_BYTES_PER_PART // call.size),
        WIDTH * (1 + _MOST_BYTES_PER_PART // call.size),
    )
    if not any(parts):
        return None
    bits = np.unpackbits(marks.view(np.uint8), bitorder="little").reshape(len(marks), -1, WIDTH)
    return (bits[:, 0] + 2 * bits[:, 1]).reshape(-1)[:count].reshape(batch_shape)


def _flattened(array: NDArray[Any], batch_shape: tuple[int, ...], rank: int) -> NDArray[Any]:
    core = array.shape[array.ndim - rank :]
    if array.shape != batch_shape + core:
        array = np.broadcast_to(array, batch_shape + core)
    return array if len(batch_shape) == 1 else array.reshape(math.prod(batch_shape), *core)


class _Call:
    """What the calls of a kernel on entries of some shapes have in common."""

    def __init__(
        self, kernel: Callable[..., int], operands: list[_Operand], settings: tuple[Any, ...], widen: bool
    ) -> None:
        stored = real_dtype(operands[0].dtype)
        assert all(real_dtype(operand.dtype) == stored for operand in operands)
        computed = np.dtype(np.float64) if widen else stored
        self._numbers = stored.type(), computed.type()
        self.size = 0
        kinds, table = [], []
        words: list[Any] = []
        listed: list[int] = []
        for operand in operands:
            element = np.result_type(operand.dtype, computed)
            rows, columns, step = *(*operand.core, 1, 1)[:2], WIDTH * element.itemsize
            row_step, column_step = columns * step, step
            if operand.strides is not None:
                offsets = operand.offsets()
                if _is_run(offsets.swapaxes(0, 1), stored.itemsize):
                    offsets, row_step, column_step = offsets.swapaxes(0, 1), step, rows * step
                in_tiles = _is_run(offsets, stored.itemsize)
                table.append([0, 0, offsets.size, len(words), -1 if in_tiles else len(listed)])
                listed += [] if in_tiles else offsets.ravel().tolist()
            kinds.append(Block(Lanes(numba.from_dtype(element)), max(1, len(operand.core))))
            words += [self.size, rows, row_step, columns, column_step]
            self.size += rows * columns * step
        self.table, self._offsets = np.array(table, np.int64), np.array(listed, np.int64)
        self._addresses = slice(0, len(words), len(FIELDS))
        words += [np.float64(value).view(np.int64) if type(value) is float else value for value in settings]
        self._frame = np.array(words, np.int64)
        frame_type = numba.types.Tuple([*kinds, *(_SETTING_TYPES[type(value)] for value in settings)])
        self._kernel = compiled_address(kernel, (numba.types.CPointer(frame_type),))
        whole, vector, matrix = numba.int64, array_type(np.int64, 1, True), array_type(np.int64, 2, True)
        numbers = map(numba.from_dtype, (stored, computed))
        self._drive = compiled(drive, (whole, vector, matrix, whole, vector, vector, whole, whole, *numbers))

    def run(self, table: NDArray[Any], inputs: int, marks: NDArray[Any], start: int, stop: int) -> int:
        memory, frame = np.empty(self.size + ALIGNMENT, np.uint8), self._frame.copy()
        frame[self._addresses] += -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT
        union: int = self._drive(self._kernel, frame, table, inputs, self._offsets, marks, start, stop, *self._numbers)
        return union


@functools.lru_cache(maxsize=256)
@loading()
def _prepare(
    kernel: str,
    operands: tuple[Any, ...],
    settings: tuple[Any, ...],
    widen: bool,
) -> _Call:
    function = pkgutil.resolve_name(f"{__package__}.{kernel}")
    return _Call(function, [_Operand(*operand) for operand in operands], settings, widen)
