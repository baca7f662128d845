"""Moves a batch between an ordinary array, where each entry is in one piece, and the lanes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opdef.backends.cpu.codegen.arrays import Array, Index, Pointer, empty
from opdef.backends.cpu.codegen.control import loop
from opdef.backends.cpu.codegen.tensors import Tensor, as_array, fill, is_fixed, lanes_of_register, stored
from opdef.backends.cpu.codegen.values import BOOL, Value, joined, shuffled
from opdef.core.dtypes import DType, real_dtype

_MOST_UNROLLED_NUMBERS = 32


def taken_in(source: Array) -> Array:
    """With fixed strides, and with the lanes of each element side by side."""
    if is_fixed(source.strides) and (source.lanes == 1 or _has_adjacent_lanes(source)):
        return source.but(lane_stride=None)
    if not _is_in_one_piece(source):
        return stored(source)
    copy = empty(source.shape, source.dtype, source.lanes)
    copy = copy.but(strides=tuple(stride * source.lanes for stride in source.strides))
    dtype, lanes = _number_dtype(source), source.lanes
    for first, count in _blocks(source):
        places, width = _places(source, first, count)
        rows = [place.load(dtype, width, dtype.itemsize) for place in places]
        vectors = [joined(rows[at : at + lanes // width]) for at in range(0, len(rows), lanes // width)]
        for at, column in enumerate(_apart(vectors)):
            copy.pointer.moved((first + at) * dtype.itemsize * lanes).store(column, lanes)
    return copy.settle()


def put_out(target: Array, source: Tensor) -> None:
    if source.lanes == 1 or _has_adjacent_lanes(target) or not _is_in_one_piece(target):
        fill(target, source)
        return
    dtype, lanes, source = _number_dtype(target), target.lanes, as_array(source)
    strides = tuple(stride * lanes for stride in target.strides)
    if any(size > 1 and a != b for size, a, b in zip(target.shape, source.strides, strides, strict=True)):
        copy = empty(target.shape, target.dtype, lanes).but(strides=strides)
        fill(copy, source)
        source = copy
    numbers = BOOL if target.dtype == BOOL else dtype
    for first, count in _blocks(target):
        places, width = _places(target, first, count)
        columns = [source.pointer.moved((first + at) * dtype.itemsize * lanes) for at in range(count)]
        vectors = _together([column.load(numbers, lanes).astype(dtype).spread(lanes) for column in columns])
        for at, place in enumerate(places):
            vector, start = vectors[at * width // lanes], at * width % lanes
            row = vector if width == lanes else shuffled(vector, vector, range(start, start + width))
            place.store(row, width, dtype.itemsize)


def _has_adjacent_lanes(x: Array) -> bool:
    stride = x.lane_stride
    return stride is None or (is_fixed([stride]) and stride == x.dtype.itemsize and x.dtype.kind != "c")


def _is_in_one_piece(x: Array) -> bool:
    """Whether the numbers of an entry follow each other, in some order of its dims, for a power of two of lanes."""
    if x.lanes == 1 or x.lanes.bit_count() > 1 or not is_fixed([*x.shape, *x.strides]):
        return False
    expected = x.dtype.itemsize
    for stride, size in sorted((stride, size) for size, stride in zip(x.shape, x.strides, strict=True) if size > 1):
        if stride != expected:
            return False
        expected *= size
    return x.dtype.kind != "c" or bool(2 * x.imaginary_offset == x.dtype.itemsize)


def _number_dtype(x: Array) -> DType:
    return np.dtype("uint8") if x.dtype == BOOL else real_dtype(x.dtype) if x.dtype.kind == "c" else x.dtype


def _blocks(x: Array) -> Iterator[tuple[Index, int]]:
    """The numbers of an entry, a power of two at a time."""
    total = math.prod(x.shape) * (1 + (x.dtype.kind == "c"))
    count = min(x.lanes, lanes_of_register(x.dtype))
    done = total - total % count
    for first in loop(0, done, count, unroll=total <= _MOST_UNROLLED_NUMBERS):
        yield first, count
    while done < total:
        count = 1 << (total - done).bit_length() - 1
        yield done, count
        done += count


def _places(x: Array, first: Index, count: int) -> tuple[list[Pointer], int]:
    """Where the block lies, in parts of so many numbers."""
    size, stride = _number_dtype(x).itemsize, x.lane_stride
    start = x.pointer.moved(first * size)
    if is_fixed([stride]) and stride == count * size:
        return [start.moved(at * x.lanes * size) for at in range(count)], x.lanes
    return [start.moved(lane * stride) for lane in range(x.lanes)], count  # type: ignore[operator]


def _apart(vectors: Sequence[Value]) -> list[Value]:
    """From vectors that hold one entry after another, a vector for each number of an entry."""
    if len(vectors) == 1:
        return list(vectors)
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    evens, odds = (_apart([shuffled(x, y, range(start, 2 * x.lanes, 2)) for x, y in pairs]) for start in (0, 1))
    return [column for pair in zip(evens, odds, strict=True) for column in pair]


def _together(columns: Sequence[Value]) -> list[Value]:
    """The inverse of `_apart`."""
    if len(columns) == 1:
        return list(columns)
    lanes = columns[0].lanes
    order = [lane + side for lane in range(lanes) for side in (0, lanes)]
    pairs = zip(_together(columns[::2]), _together(columns[1::2]), strict=True)
    return [shuffled(x, y, half) for x, y in pairs for half in (order[:lanes], order[lanes:])]
