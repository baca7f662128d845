"""A NumPy index, taken apart into selections that each read with one op and write with another."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opdef import Dim, InvalidArgumentError, Operand, Tensor, constant, ops
from opdef.extend import (
    BOOL,
    INTEGER,
    DimLike,
    Shape,
    broadcast_shapes,
    common_dtype,
    format_shape,
    to_array,
    unify_shapes,
)
from opdef.ops.shape.index import FULL, Index, Span, parse_entry
from opdef.ops.shape.transpose import inverse


class Window(NamedTuple):
    """Integers, slices and None."""

    entries: Index

    @property
    def is_everything(self) -> bool:
        return all(entry == FULL for entry in self.entries)

    def read(self, x: Operand) -> Operand:
        return ops.slice(x, self.entries)

    def write(self, x: Operand, values: Operand) -> Operand:
        ndim = sum(entry is None or isinstance(entry, Span) for entry in self.entries)
        if self.is_everything:
            values = _within(ndim, values)
            return (values if values.shape == x.shape else ops.broadcast_to(values, x.shape)).copy()
        return ops.set_slice(x, _within(ndim, values), self.entries)


class Picks:
    """Arrays of positions and masks, which broadcast against each other. Their dims are merged, and read as one."""

    def __init__(self, x: Shape, arrays: dict[tuple[int, ...], Any], in_front: bool) -> None:
        """`arrays` has the dims of `x` that each indexes. What is picked takes their place, or comes `in_front`."""
        self._arrays = [(array, math.prod(x[dim] for dim in dims)) for dims, array in arrays.items()]
        picked = [dim for dims in arrays for dim in dims]
        others = [dim for dim in range(len(x)) if dim not in picked]
        self._axis = 0 if in_front else picked[0]
        before, after = others[: self._axis], others[self._axis :]
        self._order = (*before, *picked, *after)
        self._reordered = tuple(x[dim] for dim in self._order)
        size = math.prod(x[dim] for dim in picked)
        self._merged = (*(x[dim] for dim in before), size, *(x[dim] for dim in after))
        self._found: Any = None
        self._ndim = len(others) + max(1 if array.dtype in BOOL else array.ndim for array in arrays.values())

    def read(self, x: Operand) -> Operand:
        return ops.take(self._merge(x), self._positions(), self._axis)

    def add(self, x: Operand, values: Operand) -> Operand:
        return self._split(ops.scatter_add(self._merge(x), self._positions(), _within(self._ndim, values), self._axis))

    def write(self, x: Operand, values: Operand) -> Operand:
        values, after = _within(self._ndim, values), len(self._merged) - self._axis - 1
        (first, size), *others = self._arrays
        if not others and first.dtype in BOOL and (values.ndim <= after or values.shape[-after - 1] == 1):
            # One value for all that a mask picks needs no size that depends on values.
            if values.ndim:
                values = ops.broadcast_to(values, (*self._merged[: self._axis], 1, *self._merged[self._axis + 1 :]))
            return self._split(ops.where(ops.reshape(first, (size, *[1] * after)), values, self._merge(x)))
        return self._split(ops.scatter(self._merge(x), self._positions(), values, self._axis))

    def _positions(self) -> Any:
        """Along the merged dim. They are built once, so that a read and a write agree on their number."""
        if self._found is None:
            self._found = self._find_positions()
        return self._found

    def _find_positions(self) -> Any:
        found = [_true_positions(array) if array.dtype in BOOL else array for array, _ in self._arrays]
        if len(found) == 1:
            return found[0]
        try:
            functools.reduce(broadcast_shapes, (positions.shape for positions in found))
        except InvalidArgumentError:
            shapes = " and ".join(format_shape(positions.shape) for positions in found)
            raise InvalidArgumentError(f"the arrays of an index must broadcast, but {shapes} do not") from None
        total = None
        for positions, (array, size) in zip(found, self._arrays, strict=True):
            # Looking a position up checks it against its own dim, and counts a negative one from the end.
            checked = positions if array.dtype in BOOL else ops.take(ops.arange(size), positions)
            total = checked if total is None else ops.add(ops.multiply(total, size), checked)
        return total

    def _merge(self, x: Operand) -> Operand:
        return _reshaped(_transposed(x, self._order), self._merged)

    def _split(self, x: Operand) -> Operand:
        return _transposed(_reshaped(x, self._reordered), inverse(self._order))


Selection: TypeAlias = Window | Picks


def selections(x: Operand, index: Any) -> tuple[Operand, list[Selection]]:
    """What `x[index]` selects, one step after the other. Also `x`, tied to the sizes that its masks have."""
    given = [_entry(entry, isinstance(x, Tensor)) for entry in (index if isinstance(index, tuple) else (index,))]
    # Beside an array an integer counts as one, and even a ... that stands for no dims separates two.
    advanced = [at for at, entry in enumerate(given) if _is_array(entry) or isinstance(entry, int | Dim)]
    in_front = bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
    window: list[Any] = []
    shape: list[DimLike] = []
    ranges: dict[int, slice] = {}
    arrays: dict[tuple[int, ...], Any] = {}
    dim = 0
    for entry in _spelled_out(given, x.shape):
        count, at = _dims_indexed(entry), len(shape)
        if _is_array(entry):
            if entry.dtype in BOOL:
                x = _fitted_to_mask(x, dim, entry.shape)
            arrays[tuple(range(at, at + max(count, 1)))] = entry
            window += [FULL] * count or [None]
            shape += x.shape[dim : dim + count] or [1]
        elif isinstance(entry, slice):
            ranges[at] = entry
            window.append(FULL)
            shape.append(x.shape[dim])
        else:
            window.append(entry)
            shape += [1] if entry is None else [entry.length(x.shape[dim])] if isinstance(entry, Span) else []
        dim += count
    steps: list[Selection] = []
    if not (basic := Window(tuple(window))).is_everything or not (ranges or arrays):
        steps.append(basic)
    for at, entry in ranges.items():
        positions = _range(entry, shape[at])
        steps.append(Picks(tuple(shape), {(at,): positions}, False))
        shape[at] = positions.shape[0]
    return x, [*steps, Picks(tuple(shape), arrays, in_front)] if arrays else steps


def stacked(value: Any) -> Any:
    """Nested lists that hold operands or dims as one operand. Anything else is left as it is."""
    if isinstance(value, Dim):
        return ops.dim_value(value)
    if not isinstance(value, list | tuple):
        return value
    items = list(map(stacked, value))
    if not any(isinstance(item, Operand) for item in items):
        return value
    parts = [item if isinstance(item, Operand) else constant(item) for item in items]
    dtype = common_dtype(*(part.dtype for part in parts))
    return ops.stack([part.astype(dtype) for part in parts])


def _entry(given: Any, is_eager: bool) -> Any:
    """A basic entry, a slice with a computed bound, or an array or operand of integers or bools."""
    if isinstance(given, slice):
        start, stop, step = (_bound(part, is_eager) for part in (given.start, given.stop, given.step))
        if isinstance(step, Operand):
            raise InvalidArgumentError(f"a slice's step cannot be computed; index with {step.name} * np.arange(n)")
        if isinstance(start, Operand) or isinstance(stop, Operand):
            return slice(start, stop, parse_entry(slice(None, None, step)).step)
        return parse_entry(slice(start, stop, step))
    if not isinstance(given, bool | np.bool_ | list | tuple | range | np.ndarray | Operand):
        return parse_entry(given)
    array = stacked(given)
    if not isinstance(array, Operand):
        array = to_array(array, "an index")
        if not array.size and not isinstance(given, np.ndarray):
            array = array.astype("int64")
    if array.dtype not in (*INTEGER, *BOOL):
        raise InvalidArgumentError(f"an index holds integers or bools, not {array.dtype}")
    if isinstance(array, Operand) and (array.dtype in BOOL or not array.ndim):
        known = _known(array, is_eager)
        return known.item() if known is not array and array.dtype in INTEGER else known
    return array


def _bound(given: Any, is_eager: bool) -> Any:
    if not isinstance(given, Operand | np.ndarray):
        return given
    if given.ndim or given.dtype not in INTEGER:
        found = f"{given.dtype}{format_shape(given.shape)}"
        raise InvalidArgumentError(f"the bounds and the step of a slice are single integers, not {found}")
    known = _known(given, is_eager) if isinstance(given, Operand) else given
    return known if isinstance(known, Operand) else known.item()


def _known(value: Operand, is_eager: bool) -> Any:
    """Its array, if it has one already."""
    array = value.numpy() if is_eager and isinstance(value, Tensor) else value.constant_value
    return value if array is None else array


def _is_array(entry: Any) -> bool:
    return isinstance(entry, np.ndarray | Operand)


def _dims_indexed(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return int(entry.ndim) if _is_array(entry) and entry.dtype in BOOL else 1


def _spelled_out(entries: list[Any], shape: Shape) -> list[Any]:
    ellipses, count = [at for at, entry in enumerate(entries) if entry is ...], sum(map(_dims_indexed, entries))
    if len(ellipses) > 1:
        raise InvalidArgumentError("an index can have only one ...")
    if count > len(shape):
        raise InvalidArgumentError(f"the index is for {count} dims, but the tensor has shape {format_shape(shape)}")
    at = ellipses[0] if ellipses else len(entries)
    return [*entries[:at], *[FULL] * (len(shape) - count), *entries[at + 1 :]]


def _fitted_to_mask(x: Operand, first: int, mask: Shape) -> Operand:
    expected = (*x.shape[:first], *mask, *x.shape[first + len(mask) :])
    if unify_shapes(expected, x.shape) is None:
        raise InvalidArgumentError(
            f"a mask of shape {format_shape(mask)} does not fit shape {format_shape(x.shape)} from dim {first} on"
        )
    return x if expected == x.shape else ops.match_shape(x, ops.zeros(expected, x.dtype))


def _true_positions(mask: Any) -> Any:
    return ops.nonzero(_reshaped(mask, (mask.meta.size,)))[0] if isinstance(mask, Operand) else np.flatnonzero(mask)


def _range(entry: slice, size: DimLike) -> Operand:
    """The positions that a slice with a computed bound takes. As in Python, its bounds are clipped to the dim."""
    step = entry.step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def position(bound: Any, default: DimLike) -> Operand:
        if bound is None:
            return ops.full((), default, "int64")
        bound = bound.astype("int64") if isinstance(bound, Operand) else ops.full((), parse_entry(bound), "int64")
        return ops.minimum(ops.maximum(ops.where(bound < 0, bound + size, bound), low), high)

    start, stop = position(entry.start, low if step > 0 else high), position(entry.stop, high if step > 0 else low)
    return ops.add(start, ops.arange(ops.size_from(ops.maximum(-((start - stop) // step), 0))) * step)


def _within(ndim: int, values: Operand) -> Operand:
    """NumPy lets the values of an assignment have further dims of size 1 in front."""
    surplus = values.shape[: max(values.ndim - ndim, 0)]
    return _reshaped(values, values.shape[len(surplus) :]) if all(size == 1 for size in surplus) else values


def _reshaped(x: Operand, shape: Shape) -> Operand:
    return x if x.shape == shape else ops.reshape(x, shape)


def _transposed(x: Operand, order: Sequence[int]) -> Operand:
    return x if list(order) == sorted(order) else ops.transpose(x, order)
