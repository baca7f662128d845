"""Joining and splitting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import ops
from opdef.core.dims import min_dim
from opdef.core.errors import InvalidArgumentError
from opdef.core.limits import check_op_count
from opdef.core.meta import normalize_axis
from opdef.core.operand import Operand
from opdef.ops.shape.split import check_sections
from opdef.transforms.numpy_api.arguments import (
    as_operand,
    converted,
    known,
    promoted,
    require,
    symbols_in,
    unsafely_cast,
)
from opdef.transforms.numpy_api.shapes import flat_or_along, moveaxis, ravel, resized, with_rank, with_three_dims
from opdef.transforms.numpy_api.table import serves


@serves(np.concatenate)
def concatenate(arrays: Sequence[Operand], axis: int | None = 0, *, dtype: DTypeLike | None = None) -> Operand:
    parts = promoted(*(converted(ravel(a) if axis is None else a, dtype) for a in arrays))
    return ops.concat(parts, axis or 0)


@serves(np.stack)
def stack(arrays: Sequence[Operand], axis: int = 0, *, dtype: DTypeLike | None = None) -> Operand:
    return ops.stack(promoted(*(converted(a, dtype) for a in arrays)), axis)


@serves(np.vstack)
def vstack(tup: Sequence[Operand], *, dtype: DTypeLike | None = None) -> Operand:
    return concatenate([with_rank(a, 2) for a in tup], dtype=dtype)


@serves(np.hstack)
def hstack(tup: Sequence[Operand], *, dtype: DTypeLike | None = None) -> Operand:
    return concatenate([with_rank(a, 1) for a in tup], int(tup[0].ndim > 1), dtype=dtype)


@serves(np.dstack)
def dstack(tup: Sequence[Operand]) -> Operand:
    return concatenate([with_three_dims(a) for a in tup], 2)


@serves(np.column_stack)
def column_stack(tup: Sequence[Operand]) -> Operand:
    return concatenate([a if a.ndim > 1 else with_rank(a, 2).T for a in tup], 1)


@serves(np.append)
def append(arr: Operand, values: Operand, axis: int | None = None) -> Operand:
    return concatenate([arr, values], axis)


@serves(np.block)
def block(arrays: Any) -> Operand:
    def joined(part: Any) -> tuple[Operand, int]:
        """With how deeply its lists nest."""
        if not isinstance(part, list):
            return as_operand(part), 0
        pieces = [joined(item) for item in part]
        if len({depth for _, depth in pieces}) != 1:
            raise InvalidArgumentError("the lists must all nest equally deep, and none may be empty")
        depth = pieces[0][1] + 1
        rank = max(depth, *(piece.ndim for piece, _ in pieces))
        return concatenate([with_rank(piece, rank) for piece, _ in pieces], -depth), depth

    return joined(arrays)[0] if isinstance(arrays, list) else as_operand(arrays).copy()


@serves(np.unstack)
def unstack(x: Operand, *, axis: int = 0) -> tuple[Operand, ...]:
    rows = moveaxis(x, axis, 0)
    check_op_count(len(rows))
    return tuple(rows)


@serves(np.array_split)
def array_split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Operand]:
    cuts = indices_or_sections
    if np.ndim(cuts) == 0:
        check_sections(cuts)
        length = ary.shape[normalize_axis(axis, ary.ndim)]
        cuts = [length // cuts * piece + min_dim(piece, length % cuts) for piece in range(1, cuts)]
    return ops.split(ary, cuts, axis)


serves(np.vsplit)(lambda ary, indices_or_sections: ops.split(ary, indices_or_sections, 0))
serves(np.hsplit)(lambda ary, indices_or_sections: ops.split(ary, indices_or_sections, int(ary.ndim > 1)))
serves(np.dsplit)(lambda ary, indices_or_sections: ops.split(ary, indices_or_sections, 2))


@serves(np.delete)
def delete(arr: Operand, obj: Any, axis: int | None = None) -> Operand:
    arr, axis = flat_or_along(arr, axis)
    return ops.take(arr, np.delete(np.arange(known(arr.shape[axis], "the length")), _plain(obj)), axis)


@serves(np.insert)
def insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> Operand:
    arr, axis = flat_or_along(arr, axis)
    # NumPy itself shuffles the elements' numbers.
    count = known(arr.size, "the size")
    numbers = np.arange(count + known(values.size, "the size of values"))
    places = np.insert(numbers[:count].reshape(arr.shape), _plain(obj), numbers[count:].reshape(values.shape), axis)
    return ops.take(concatenate([arr, unsafely_cast(values, arr.dtype)], None), places)


def _plain(positions: Any) -> Any:
    for value in symbols_in([positions]):
        known(value, "a position")
    return positions


@serves(np.pad)
def pad(array: Operand, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Operand:
    """What the op refuses: a value for each side, or a computed one."""
    require("mode", mode, "constant", "edge", "reflect", "symmetric", "wrap")
    if mode != "constant":
        return ops.pad(array, pad_width, mode, constant_values=constant_values)  # type: ignore[arg-type]
    values = ops.broadcast_to(unsafely_cast(as_operand(constant_values), array.dtype), (array.ndim, 2))
    for axis, widths in enumerate(np.broadcast_to(np.array(pad_width, object), (array.ndim, 2))):
        before, after = (
            ops.broadcast_to(values[axis, side], resized(array.shape, axis, widths[side])) for side in (0, 1)
        )
        array = ops.concat([before, array, after], axis)
    return array
