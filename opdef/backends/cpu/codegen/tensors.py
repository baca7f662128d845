"""Whole tensors in generated code: formulas that are not stored, loops over all elements, views and reductions.

A tiny tensor is written out element by element, and ends up in registers. A larger one gets loops. If the lanes hold
no batch, those loops take neighbours along the last dim side by side.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opdef.backends.cpu.codegen.arrays import Array, Index, Run, Variable, empty
from opdef.backends.cpu.codegen.control import exactly, indices, loop
from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.codegen.numbers import Complex, Number, cast
from opdef.backends.cpu.codegen.values import BOOL, Value, across_lanes
from opdef.core.dtypes import DType, real_dtype

TINY_ELEMENTS = 16
_SHORTEST_RUN_IF_TINY = 8
_REGISTERS_PER_RUN = 2
Shape: TypeAlias = Sequence[Index]


class Formula:
    """A function of the elements of tensors that broadcast. Its code is written wherever an element is read."""

    def __init__(self, function: Callable[..., Number], *operands: Tensor, dtype: DTypeLike) -> None:
        self._function, self.operands, self.dtype = function, operands, np.dtype(dtype)
        self.shape: tuple[Index, ...] = np.broadcast_shapes(*(x.shape for x in operands))
        self.lanes: int = max(x.lanes for x in operands)
        self.depth: int = 1 + max(x.depth if isinstance(x, Formula) else 0 for x in operands)

    def __getitem__(self, index: tuple[Any, ...]) -> Number:
        numbers = [element(x, index) for x in self.operands]
        with exactly():
            return cast(self._function(*numbers), self.dtype)

    def of(self, operands: Sequence[Tensor]) -> Formula:
        return Formula(self._function, *operands, dtype=self.dtype)


Tensor: TypeAlias = Array | Formula


def element(x: Tensor, index: tuple[Any, ...]) -> Number:
    """At an index of a shape that `x` broadcasts to."""
    own = index[len(index) - len(x.shape) :]
    return x[tuple([0 if type(size) is int and size == 1 else at for size, at in zip(x.shape, own, strict=True)])]


def is_fixed(numbers: Sequence[Index]) -> bool:
    return not any(isinstance(number, Value) for number in numbers)


def is_tiny(shape: Shape, lanes: int) -> bool:
    if not is_fixed(shape) or math.prod(shape) > TINY_ELEMENTS:
        return False
    return lanes > 1 or not shape or shape[_last_long_dim(shape)] < _SHORTEST_RUN_IF_TINY


def _last_long_dim(shape: Shape) -> int:
    return max([dim for dim, size in enumerate(shape) if isinstance(size, Value) or size > 1], default=-1)


def lanes_of_register(dtype: DType) -> int:
    return vector_bytes() // max(real_dtype(dtype).itemsize if dtype.kind == "c" else dtype.itemsize, 4)


def runs(size: int, dtype: DType, registers: int = _REGISTERS_PER_RUN) -> Iterator[Run]:
    """The indices below `size`, so many registers at a time. What is left over has code of its own."""
    width = registers * lanes_of_register(dtype)
    whole = 0 if size <= max(width, TINY_ELEMENTS) else size - size % width
    for start in loop(0, whole, width, unroll=False):
        yield Run(start, width)
    if whole < size:
        yield Run(whole, size - whole)


def walk(shape: Shape, lanes: int, dtype: DType, unroll: bool | None = None) -> Iterator[tuple[Any, ...]]:
    """Indices that cover a shape. Where there is one lane, an index may hold a `Run`."""
    unroll, last = is_tiny(shape, lanes) if unroll is None else unroll, _last_long_dim(shape)
    if unroll or lanes > 1 or last < 0 or isinstance(shape[last], Value):
        yield from indices(shape, unroll or None)
        return
    for outer in indices(shape[:last]):
        for run in runs(shape[last], dtype):
            yield *outer, run, *[0] * (len(shape) - 1 - last)


def new(shape: Shape, dtype: DTypeLike, lanes: int) -> Array:
    """As `empty`. With one lane the imaginary parts follow all the real ones, so that a run of either is contiguous."""
    dtype = np.dtype(dtype)
    if dtype.kind != "c" or lanes > 1:
        return empty(shape, dtype, lanes)
    parts = empty([2, *shape], real_dtype(dtype), 1)
    return parts.view(0).but(dtype=dtype, imaginary_offset=parts.strides[0])


def filled(shape: Shape, number: Number, dtype: DTypeLike) -> Array:
    """One number, seen at every index."""
    cell = new((), dtype, getattr(number, "lanes", 1))
    cell[()] = number
    return cell.settle().but(shape=tuple(shape), strides=(0,) * len(shape))


def fill(target: Array, source: Tensor) -> None:
    shape = target.shape
    # Rows of a few numbers are best read as they were written.
    by_rows = target.lanes == 1 and is_fixed(shape) and shape and 4 <= shape[-1] <= 16
    if len(shape) > 1 and is_fixed(shape) and not is_tiny(shape, target.lanes) and not by_rows:
        flat_target, flat_source = _flattened(target, shape), _flattened(source, shape)
        if isinstance(flat_target, Array) and flat_source is not None:
            target, source = flat_target, flat_source
    for index in walk(target.shape, target.lanes, _widest(source)):
        target[index] = element(source, index)


def _widest(x: Tensor) -> DType:
    dtypes = [x.dtype, *map(_widest, x.operands if isinstance(x, Formula) else ())]
    return min(dtypes, key=lanes_of_register)


def _flattened(x: Tensor, shape: Shape) -> Tensor | None:
    """With one dim, if its elements at the indices of `shape` are evenly spaced."""
    if isinstance(x, Formula):
        operands = [_flattened(operand, shape) for operand in x.operands]
        return None if None in operands else x.of(operands)  # type: ignore[arg-type]
    if not is_fixed(x.strides):
        return None
    own = [0 if size == 1 else stride for size, stride in zip(x.shape, x.strides, strict=True)]
    strides = [*[0] * (len(shape) - x.ndim), *own]
    step = strides[_last_long_dim(shape)]
    if any(shape[dim] > 1 and strides[dim] != step * math.prod(shape[dim + 1 :]) for dim in range(len(shape))):
        return None
    return x.but(shape=(math.prod(shape),), strides=(step,))


def stored(x: Tensor, dtype: DTypeLike | None = None) -> Array:
    """A new array that is never written to again."""
    target = new(x.shape, dtype or x.dtype, x.lanes)
    fill(target, x)
    return target.settle()


def as_array(x: Tensor) -> Array:
    return x if isinstance(x, Array) else stored(x)


def views(x: Array, look: Callable[[NDArray[Any]], Any]) -> list[Array] | None:
    """What a NumPy function that returns views, or a list of them, makes of `x`. None if it has to copy."""
    reaches = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    first = -sum(reach for reach in reaches if reach < 0)
    memory = np.empty(sum(map(abs, reaches)) + 1, np.uint8)
    found = look(np.ndarray(x.shape, np.uint8, memory, first, x.strides))
    results = []
    for view in found if isinstance(found, list) else [found]:
        if view.size and not np.may_share_memory(view, memory):
            return None
        offset = view.ctypes.data - memory.ctypes.data - first
        results.append(x.but(pointer=x.pointer.moved(offset), shape=view.shape, strides=view.strides))
    return results


def viewed(x: Array, look: Callable[[NDArray[Any]], Any]) -> Array:
    """For a function that never copies."""
    found = views(x, look)
    assert found
    return found[0]


def reshaped(x: Array, shape: Shape) -> Array:
    found = views(x, lambda array: array.reshape(shape))
    return found[0] if found else reshaped(stored(x), shape)


def over_lanes(x: Number, combine: Callable[[Any, Any], Any]) -> Number:
    """For complex numbers, `combine` must treat each part by itself."""
    if isinstance(x, Complex):
        return Complex(over_lanes(x.real.spread(x.lanes), combine), over_lanes(x.imag.spread(x.lanes), combine))
    return across_lanes(x, combine)


def reduced(x: Tensor, axes: Sequence[int], combine: Callable[[Any, Any], Any], start: Any, dtype: DType) -> Array:
    """With a dim of size 1 for each of `axes`. The elements are taken in any order."""
    kept = [1 if dim in axes else size for dim, size in enumerate(x.shape)]
    inner = [size if dim in axes else 1 for dim, size in enumerate(x.shape)]
    out, unroll = new(kept, dtype, x.lanes), is_tiny(x.shape, x.lanes)
    widest = min(_widest(x), dtype, key=lanes_of_register)
    along_runs = x.lanes == 1 and not unroll and _last_long_dim(x.shape) in axes
    for outer in indices(kept) if along_runs else walk(kept, x.lanes, widest, unroll):
        if along_runs:
            size, width = x.shape[_last_long_dim(x.shape)], _REGISTERS_PER_RUN * lanes_of_register(widest)
            counts = [size] if size <= max(width, TINY_ELEMENTS) else [width, size % width]
            terms = walk(inner, 1, widest, unroll=False)
        else:
            counts = [max([x.lanes, *(at.lanes for at in outer if isinstance(at, Run))])]
            terms = indices(inner, unroll or math.prod(inner) <= 3 or None)
        totals = {count: Variable(cast(start, dtype), dtype, count) for count in counts if count}
        for index in terms:
            total = totals[next((at.lanes for at in index if isinstance(at, Run)), counts[0])]
            term = x[tuple([index[dim] if dim in axes else at for dim, at in enumerate(outer)])]
            total.value = combine(total.value, cast(term, dtype))
        parts = [
            over_lanes(_spread(total.value, count), combine) if along_runs else total.value
            for count, total in totals.items()
        ]
        out[outer] = combine(*parts) if parts[1:] else parts[0]
    return out.settle()


def _spread(x: Number, lanes: int) -> Number:
    return Complex(x.real.spread(lanes), x.imag.spread(lanes)) if isinstance(x, Complex) else x.spread(lanes)


def any_element(condition: Callable[..., Number], *operands: Tensor) -> Number:
    """For each lane, whether the condition holds for some elements of the operands."""
    flags = Formula(condition, *operands, dtype=BOOL)
    return reduced(flags, range(len(flags.shape)), lambda x, y: x | y, False, BOOL)[(0,) * len(flags.shape)]
