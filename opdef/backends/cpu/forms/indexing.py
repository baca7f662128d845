"""Reading and writing at indices that are known only at run time. One out of range goes to the reference kernel."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdef.backends.cpu.codegen.arrays import Array, Index
from opdef.backends.cpu.codegen.control import indices
from opdef.backends.cpu.codegen.forms import FormContext, tensor_form
from opdef.backends.cpu.codegen.numbers import Complex, Number, cast, where
from opdef.backends.cpu.codegen.tensors import Formula, any_element, element, fill, is_tiny, new, reshaped, viewed
from opdef.backends.cpu.codegen.values import INDEX, Value, joined, shuffled
from opdef.core.dtypes import real_dtype
from opdef.core.meta import TensorMeta
from opdef.ops.math.accumulation import MAX_TERMS_IN_SINGLE
from opdef.ops.shape.along import along

_MOST_COPIED = 2**10
_TERMS: dict[str, Any] = {"nanoseconds": 3, "call_microseconds": 15}


def _positions(ctx: FormContext, given: Array, size: Index) -> Formula:
    """From 0 to `size - 1`, whatever is given."""

    def is_inside(at: Number) -> Number:
        wide = cast(at, INDEX)
        return (wide < size) & (wide >= (0 if at.dtype.kind == "u" else -size))

    def position(at: Number) -> Number:
        wide = cast(at, INDEX)
        return where(is_inside(at), where(wide < 0, wide + size, wide), 0)

    ctx.refer(any_element(lambda at: ~is_inside(at), given))
    return Formula(position, given, dtype=INDEX)


def _at(line: Array, position: Value) -> Iterator[Array]:
    """The entry of a first dim. If the lanes differ in it, that of each lane in turn, as an array with one lane."""
    if position.lanes == 1:
        yield line.view(position)
        return
    for lane in range(position.lanes):
        entry = line.view(shuffled(position, position, [lane]))
        own = lane * real_dtype(line.dtype).itemsize if line.lanes > 1 else 0
        yield entry.but(pointer=entry.pointer.moved(own), lanes=1)


def _in_lanes(numbers: list[Number]) -> Number:
    if isinstance(numbers[0], Complex):
        return Complex(joined([x.real for x in numbers]), joined([x.imag for x in numbers]))
    return joined(numbers)


def _of_lane(x: Number, lane: int) -> Number:
    if isinstance(x, Complex):
        return Complex(_of_lane(x.real, lane), _of_lane(x.imag, lane))
    return shuffled(x, x, [lane]) if x.lanes > 1 else x


def _first(x: Array, axis: int, count: int = 1) -> Array:
    """With so many dims from `axis` on in front."""
    return viewed(x, lambda array: np.moveaxis(array, range(axis, axis + count), range(count)))


def _all(shape: tuple[Index, ...], whole: Array) -> Iterator[tuple[Index, ...]]:
    return indices(shape, (is_tiny(whole.shape, 2) and whole.lanes == 1) or None)


def _is_read_in_place(X: TensorMeta, Indices: TensorMeta, *, axis: int | None) -> bool:
    """Flattening may take a copy."""
    return axis is not None or X.ndim < 2 or X.size <= _MOST_COPIED


@tensor_form("take", looks_up=True, when=_is_read_in_place, **_TERMS)
def take(ctx: FormContext, x: Array, given: Array, *, axis: int | None) -> Array:
    shape, axis = along(x.shape, axis)
    source, positions = _first(reshaped(x, shape), axis), _positions(ctx, given, shape[axis])
    out = new(*ctx.out, max(x.lanes, given.lanes))
    for index in indices(given.shape, (is_tiny(out.shape, 2) and given.lanes == 1) or None):
        target, entries = _first(out, axis, given.ndim).view(index), list(_at(source, positions[index]))
        if given.lanes == 1:
            fill(target, entries[0])
            continue
        for rest in indices(target.shape):
            target[rest] = _in_lanes([entry[rest] for entry in entries])
    return out.settle()


@tensor_form("take_along_axis", **_TERMS)
def take_along_axis(ctx: FormContext, x: Array, given: Array, *, axis: int | None) -> Array:
    shape, axis = along(x.shape, axis)
    source, positions = _first(reshaped(x, shape), axis), _positions(ctx, given, shape[axis])
    out = new(*ctx.out, max(x.lanes, given.lanes))
    for index in _all(out.shape, out):
        rest = (*index[:axis], *index[axis + 1 :])
        out[index] = _in_lanes([element(entry, rest) for entry in _at(source, element(positions, index))])
    return out.settle()


def _adds_up_well(X: TensorMeta, Indices: TensorMeta, Values: TensorMeta, **_: object) -> bool:
    return X.dtype.char not in "fF" or Indices.size <= MAX_TERMS_IN_SINGLE


@tensor_form("scatter", "scatter_add", when=_adds_up_well, **_TERMS)
def scatter(ctx: FormContext, x: Array, given: Array, values: Array, *, axis: int | None) -> Array:
    shape, axis = along(x.shape, axis)
    combine: Callable[[Any, Any], Any] = operator.add if ctx.node.schema.type == "scatter_add" else lambda _, y: y
    out, positions = new(x.shape, x.dtype, max(x.lanes, given.lanes, values.lanes)), _positions(ctx, given, shape[axis])
    fill(out, x)
    placed: Any = *shape[:axis], *given.shape, *shape[axis + 1 :]
    spread = viewed(values, lambda array: np.broadcast_to(array, placed))
    target = _first(reshaped(out, shape), axis)
    for index in _all(given.shape, out):
        new_entry, entries = _first(spread, axis, given.ndim).view(index), list(_at(target, positions[index]))
        for rest in indices(new_entry.shape):
            for lane, entry in enumerate(entries):
                number = new_entry[rest] if given.lanes == 1 else _of_lane(new_entry[rest], lane)
                entry[rest] = combine(entry[rest], number)
    return out.settle()
