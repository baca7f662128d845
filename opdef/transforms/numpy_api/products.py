"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import ops
from opdef.core.dims import DimLike, provably_differ
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import format_shape, normalize_axes
from opdef.core.operand import Operand
from opdef.transforms.numpy_api.arguments import (
    as_operand,
    converted,
)
from opdef.transforms.numpy_api.shapes import as_tuple, moveaxis, ravel
from opdef.transforms.numpy_api.table import serves


def _check_lengths(a: Sequence[DimLike], b: Sequence[DimLike]) -> None:
    if len(a) != len(b) or any(map(provably_differ, a, b)):
        raise InvalidArgumentError(f"the dims to sum over differ: {format_shape(a)} and {format_shape(b)}")


@serves(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Operand:
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    left, right = (normalize_axes(as_tuple(dims), x.ndim, "axes") for dims, x in zip(pair, (a, b), strict=True))
    _check_lengths([a.shape[dim] for dim in left], [b.shape[dim] for dim in right])
    count = len(left)
    a, b = moveaxis(a, left, range(-count, 0)), moveaxis(b, right, range(count))
    rows, columns = a.shape[: a.ndim - count], b.shape[count:]
    a = ops.reshape(a, (math.prod(rows), math.prod(a.shape[len(rows) :])))
    b = ops.reshape(b, (math.prod(b.shape[:count]), math.prod(columns)))
    return ops.reshape(a @ b, (*rows, *columns))


@serves(np.dot)
def dot(a: Operand, b: Operand) -> Operand:
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@serves(np.inner)
def inner(a: Operand, b: Operand) -> Operand:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@serves(np.vdot)
def vdot(a: Operand, b: Operand) -> Operand:
    return ravel(a).conj() @ ravel(b)


@serves(np.outer, np.linalg.outer)
def outer(a: Operand, b: Operand) -> Operand:
    return ravel(a)[:, None] * ravel(b)


@serves(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Operand, x2: Operand, *, axis: int = -1) -> Operand:
    x1, x2 = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    return (x1.conj()[..., None, :] @ x2[..., None])[..., 0, 0]


serves(np.matvec)(lambda x1, x2: (x1 @ x2[..., None])[..., 0])
serves(np.vecmat)(lambda x1, x2: (x1.conj()[..., None, :] @ x2)[..., 0, :])


@serves(np.einsum)
def einsum(*operands: Any, dtype: DTypeLike | None = None) -> Operand:
    if isinstance(operands[0], str):
        subscripts, factors = operands[0], operands[1:]
    else:
        paired = len(operands) // 2 * 2
        factors = operands[:paired:2]
        subscripts = "->".join([",".join(map(_letters, operands[1::2])), *map(_letters, operands[paired:])])
    return ops.einsum(subscripts, *(converted(as_operand(factor), dtype) for factor in factors))


def _letters(labels: Sequence[Any]) -> str:
    return "".join(
        "..." if label is ... else (string.ascii_uppercase + string.ascii_lowercase)[label] for label in labels
    )


@serves(np.cross, np.linalg.cross)
def cross(
    a: Operand, b: Operand, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Operand:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)

    def component(i: int, j: int) -> Operand:
        return a[..., i] * b[..., j] - a[..., j] * b[..., i]

    lengths = a.shape[-1], b.shape[-1]
    if lengths == (2, 2):
        return component(0, 1)
    if lengths != (3, 3):
        raise InvalidArgumentError(f"the vectors must have 3 components, but they have {lengths[0]} and {lengths[1]}")
    return ops.stack([component(1, 2), component(2, 0), component(0, 1)], axisc)


@serves(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Operand]) -> Operand:
    if len(arrays) < 2:
        raise InvalidArgumentError("it needs at least two arrays")
    if len(arrays) == 2 or len(arrays) > 50:
        return functools.reduce(dot, arrays)
    # `einsum` chooses the order of the products.
    letters = string.ascii_letters[: len(arrays) + 1]
    terms = [letters[at : at + 2] for at in range(len(arrays))]
    terms[0], terms[-1] = terms[0][-arrays[0].ndim :], terms[-1][: arrays[-1].ndim]
    for left, right in itertools.pairwise(arrays):
        _check_lengths(left.shape[-1:], right.shape[:1])
    return ops.einsum(",".join(terms), *arrays)
