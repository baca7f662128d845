"""The functions that write into their first argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef import ops
from opdef.core.dims import min_dim
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import normalize_axis
from opdef.core.operand import Operand, OperandLike
from opdef.transforms.numpy_api.arguments import as_operand, as_operand_or_number, require
from opdef.transforms.numpy_api.shapes import ravel
from opdef.transforms.numpy_api.table import serves


def writable(target: object) -> Operand:
    if not isinstance(target, Operand):
        raise UnimplementedError(
            "a NumPy array cannot hold the result. Write `a = a + x` in place of `a += x`, "
            "or make the array with np.zeros_like(x) or np.zeros(shape, like=x)"
        )
    return target


@serves(np.add.at)
def add_at(a: Any, indices: Any, b: OperandLike) -> None:
    writable(a)[...] = ops.add_at(a, indices, b)


@serves(np.subtract.at)
def subtract_at(a: Any, indices: Any, b: Any) -> None:
    add_at(a, indices, -as_operand_or_number(b))


@serves(np.copyto)
def copyto(dst: Any, src: OperandLike, *, where: Any = True) -> None:
    writable(dst)[...] = src if where is True else ops.where(as_operand(where), src, dst)


def _repeated(values: Operand, count: Any) -> Operand:
    """NumPy goes round the values again when they run out."""
    return ops.take(values, ops.arange(count) % values.size) if values.ndim else values


@serves(np.fill_diagonal)
def fill_diagonal(a: Any, val: Operand, wrap: bool = False) -> None:
    require("wrap", wrap, False)
    if writable(a).ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise InvalidArgumentError(f"it needs a matrix, or a tensor whose dims are all equal, not {a.meta}")
    count = min_dim(*a.shape[:2])
    a[(ops.arange(count),) * a.ndim] = _repeated(val, count)


@serves(np.put)
def put(a: Any, ind: Operand, v: Operand, mode: str = "raise") -> None:
    require("mode", mode, "raise")
    a[...] = ops.reshape(ops.set_at(ravel(writable(a)), ravel(ind), _repeated(v, ind.size)), a.shape)


@serves(np.putmask)
def putmask(a: Any, mask: Operand, values: Operand) -> None:
    spread = ops.reshape(_repeated(values, writable(a).size), a.shape) if values.ndim else values
    copyto(a, spread, where=ops.reshape(mask.astype(bool), a.shape))


@serves(np.put_along_axis)
def put_along_axis(arr: Any, indices: Operand, values: OperandLike, axis: int | None) -> None:
    if axis is None:
        return put(arr, indices, ops.broadcast_to(values, indices.shape))
    if indices.ndim != writable(arr).ndim:
        raise InvalidArgumentError(f"indices must have as many dims as {arr.meta}, but it is {indices.meta}")
    index = [ops.arange(size)[(..., *[None] * (arr.ndim - dim - 1))] for dim, size in enumerate(arr.shape)]
    index[normalize_axis(axis, arr.ndim)] = indices
    arr[tuple(index)] = values
    return None
