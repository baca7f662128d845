"""Moves a batch between an ordinary array, where each entry is in one piece, and the lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opdef.backends.cpu.codegen.arrays import Array, Index, Pointer, empty
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import loop
from opdef.backends.cpu.codegen.tensors import (
    TINY_ELEMENTS,
    Tensor,
    as_array,
    fill,
    is_fixed,
    lanes_of_register,
    stored,
)
from opdef.backends.cpu.codegen.values import BOOL, Value, joined, shuffled
from opdef.core.dtypes import DType, real_dtype

# Shuffles are cheap within such a part of a register, both to run and to compile.
_SEGMENT_BYTES = 16


def taken_in(source: Array) -> Array:
    """With fixed strides, and with the lanes of each element side by side."""
    if is_fixed(source.strides) and (source.lanes == 1 or _has_adjacent_lanes(source)):
        return source.but(lane_stride=None)
    if not _is_in_one_piece(source):
        return stored(source)
    copy = empty(source.shape, source.dtype, source.lanes)
    copy = copy.but(strides=tuple(stride * source.lanes for stride in source.strides))
    _by_count(_into_lanes, _numbers(source), copy.pointer)
    return copy.settle()


def put_out(target: Array, source: Tensor) -> None:
    if source.lanes == 1 or _has_adjacent_lanes(target) or not _is_in_one_piece(target):
        fill(target, source)
        return
    lanes, source = target.lanes, as_array(source)
    strides = tuple(stride * lanes for stride in target.strides)
    if any(size > 1 and a != b for size, a, b in zip(target.shape, source.strides, strides, strict=True)):
        copy = empty(target.shape, target.dtype, lanes).but(strides=strides)
        fill(copy, source)
        source = copy
    _by_count(_out_of_lanes, _numbers(target), source.pointer)


def _numbers(x: Array) -> Array:
    """The real numbers of an entry that is in one piece, in a row."""
    dtype = real_dtype(x.dtype) if x.dtype.kind == "c" else x.dtype
    count = math.prod(x.shape) * (1 + (x.dtype.kind == "c"))
    return Array(x.pointer, (count,), (dtype.itemsize,), dtype, x.lanes, 0, x.lane_stride)


def _by_count(move: Callable[[Array, Pointer], None], row: Array, in_lanes: Pointer) -> None:
    """A few numbers may stay in registers. More go through memory anyway, so their code is shared."""
    (move if len(row) <= TINY_ELEMENTS else _SUBROUTINES[move])(row, in_lanes)


def _into_lanes(row: Array, target: Pointer) -> None:
    for first, count in _blocks(row):
        for at, column in enumerate(_columns(row, first, count)):
            target.moved((first + at) * row.dtype.itemsize * row.lanes).store(column, row.lanes)


def _out_of_lanes(row: Array, source: Pointer) -> None:
    dtype, lanes = _number_dtype(row), row.lanes
    for first, count in _blocks(row):
        places = [source.moved((first + at) * dtype.itemsize * lanes) for at in range(count)]
        _store_columns(row, first, [place.load(row.dtype, lanes).astype(dtype).spread(lanes) for place in places])


_SUBROUTINES: dict[object, Callable[[Array, Pointer], None]] = {
    move: subroutine(move) for move in (_into_lanes, _out_of_lanes)
}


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
    return np.dtype("uint8") if x.dtype == BOOL else x.dtype


def _blocks(x: Array) -> Iterator[tuple[Index, int]]:
    """The numbers of an entry, a power of two at a time."""
    total = len(x)
    count = min(x.lanes, lanes_of_register(x.dtype), _SEGMENT_BYTES // _number_dtype(x).itemsize)
    done = total - total % count
    for first in loop(0, done, count, unroll=total <= TINY_ELEMENTS):
        yield first, count
    while done < total:
        count = 1 << (total - done).bit_length() - 1
        yield done, count
        done += count


def _columns(x: Array, first: Index, count: int) -> list[Value]:
    """A vector for each number of a block."""
    dtype, lanes, stride = _number_dtype(x), x.lanes, x.lane_stride
    start, size = x.pointer.moved(first * dtype.itemsize), dtype.itemsize
    if _is_dense(x, count):
        return _apart([start.moved(at * lanes * size).load(dtype, lanes, size) for at in range(count)])
    rows = [start.moved(lane * stride).load(dtype, count, size) for lane in range(lanes)]  # type: ignore[operator]
    return _squares_transposed([joined(rows[at::count]) for at in range(count)])


def _store_columns(x: Array, first: Index, columns: Sequence[Value]) -> None:
    size, lanes, stride, count = _number_dtype(x).itemsize, x.lanes, x.lane_stride, len(columns)
    start = x.pointer.moved(first * size)
    if _is_dense(x, count):
        for at, vector in enumerate(_together(columns)):
            start.moved(at * lanes * size).store(vector, lanes, size)
        return
    vectors = _squares_transposed(columns)
    for lane in range(lanes):
        vector, at = vectors[lane % count], lane - lane % count
        row = vector if count == lanes else shuffled(vector, vector, range(at, at + count))
        start.moved(lane * stride).store(row, count, size)  # type: ignore[operator]


def _is_dense(x: Array, count: int) -> bool:
    """Whether the blocks of the lanes follow each other."""
    return is_fixed([x.lane_stride]) and x.lane_stride == count * _number_dtype(x).itemsize


def _squares_transposed(vectors: Sequence[Value]) -> list[Value]:
    """The vectors are the rows of square matrices that lie side by side. Each of those is transposed."""
    side, lanes = len(vectors), vectors[0].lanes
    half = side // 2
    low = [start + at + other for start in range(0, lanes, side) for at in range(half) for other in (0, lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [shuffled(x, y, [lane + by for lane in low]) for x, y in pairs for by in (0, half)]
    return list(vectors)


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
