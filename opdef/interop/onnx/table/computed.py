"""Sizes and axes, which ONNX passes as tensors. Those that follow from shapes and constants are known when reading."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.call import builder_of
from opdef.core.dims import DimLike
from opdef.core.dtypes import INTEGER
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import is_concrete, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.sizes import is_small, known_values, partly_known

RANK_ADVICE = (
    "the number of dims must not depend on the run. If it depends on a size, export the model with that size fixed"
)


def constant(values: Any, dtype: Any = None) -> Operand:
    return builder_of([]).constant(np.array(values, dtype))


def vector(sizes: Sequence[DimLike]) -> Operand:
    if is_concrete(tuple(sizes)):
        return constant(sizes, "int64")
    return ops.stack([ops.full((), size, "int64") for size in sizes])


def scalar(tensor: Operand) -> Operand:
    """Exporters give one number the shape [1] as often as []."""
    return ops.reshape(tensor, ()) if tensor.ndim else tensor


def integers(tensor: Operand) -> Operand:
    """A list of sizes or axes as an int64 vector."""
    if tensor.dtype not in INTEGER:
        raise InvalidArgumentError(f"sizes and axes are integers, but {tensor.name!r} is {tensor.meta}")
    if not is_concrete(tensor.shape):
        raise UnimplementedError(f"{tensor.name!r} is {tensor.meta}, but the number of sizes or axes must be fixed")
    return (tensor if tensor.ndim == 1 else ops.reshape(tensor, (tensor.meta.size,))).astype("int64")


def known(tensor: Operand) -> list[Any] | None:
    """The integers and dims in a list of sizes, unless one depends on the values of a feed."""
    values = known_values(integers(tensor))
    return None if values is None else list(values)


def known_numbers(tensor: Operand) -> list[int] | None:
    values = known(tensor)
    return values if values is not None and is_concrete(tuple(values)) else None


def dims(sizes: Operand) -> list[Any]:
    """A list of sizes as dims. The run finds those that depend on values, which must not be negative."""
    sizes = integers(sizes)
    if not is_small(sizes):
        return list(ops.shape_from(sizes))
    found = list(partly_known(sizes))
    unknown = [at for at, size in enumerate(found) if size is None]
    computed = iter(ops.shape_from(ops.take(sizes, unknown)) if unknown else ())
    return [next(computed) if size is None else size for size in found]


def dim(size: Operand) -> Any:
    return dims(scalar(size))[0]


def is_axis(axes: Operand, ndim: int) -> Operand:
    """For each of `axes`, a row that is true at its dim. The run refuses one that is out of range."""
    return ops.take(constant(np.eye(ndim), "bool"), integers(axes), 0)


def per_dim(values: Operand, axes: Operand, others: Any, ndim: int) -> Operand:
    """A vector with `values` at `axes`, and `others` at the remaining dims."""
    rows = is_axis(axes, ndim)
    return ops.where(ops.any(rows, 0), ops.sum(ops.where(rows, values[:, None], 0), 0), others)


def around(x: Operand, axis: Operand) -> tuple[Operand, int]:
    """A view of `x`, and the fixed axis in it that stands for one that may be computed."""
    if numbers := known_numbers(scalar(axis)):
        return x, normalize_axis(numbers[0], x.ndim)
    sides = ops.sign(ops.arange(x.ndim) - ops.take(ops.arange(x.ndim), scalar(axis)))
    return ops.reshape(x, dims(ops.prod(ops.where(sides == [[-1], [0], [1]], vector(x.shape), 1), 1))), 1


def moved(x: Operand, source: int, destination: int) -> Operand:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return x if order == sorted(order) else ops.transpose(x, order)


def along(values: Operand, axis: int, ndim: int) -> Operand:
    """A tensor whose dims begin at `axis` when it broadcasts against one of `ndim` dims."""
    extra = ndim - axis - values.ndim
    return values[(..., *[None] * extra)] if extra > 0 else values


def check_rank(x: Operand, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        wanted = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise InvalidArgumentError(f"{x.name!r} must have {wanted} dims, but it is {x.meta}")
