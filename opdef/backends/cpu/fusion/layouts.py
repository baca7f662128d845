"""How the evaluator walks an array: its dims, as few as possible, against a group's flat positions."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import NDArray


def layout_table(shape: tuple[int, ...], strides: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    """A row for each array: rank, period, then size and stride of each dim from the innermost."""
    table = np.zeros((len(strides), 2 + 2 * max(1, len(shape))), np.int64)
    for row, array_strides in zip(table, strides, strict=True):
        dims = _merged_dims(shape, array_strides)
        period = math.prod(size for size, _ in (dims if dims[-1][1] else dims[:-1]))
        row[: 2 + 2 * len(dims)] = [len(dims), period, *(number for dim in dims for number in dim)]
    return table


def broadcast_strides(shape: tuple[int, ...], strides: tuple[int, ...], rank: int) -> list[int]:
    return [0] * (rank - len(shape)) + [0 if size == 1 else step for size, step in zip(shape, strides, strict=True)]


def total_strides(shape: tuple[int, ...], axes: Container[int]) -> list[int]:
    """The strides of contiguous float64 sums over `axes`."""
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return [0 if axis in axes else 8 * math.prod(kept[axis + 1 :]) for axis in range(len(shape))]


def _merged_dims(shape: tuple[int, ...], strides: Sequence[int]) -> list[tuple[int, int]]:
    dims: list[tuple[int, int]] = []
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if dims and stride == dims[-1][0] * dims[-1][1]:
            dims[-1] = dims[-1][0] * size, dims[-1][1]
        elif size != 1:
            dims.append((size, stride))
    return dims or [(1, 0)]
