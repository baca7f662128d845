"""Shapes, and the shape and dtype of a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opdef.core.dim_parser import as_dim
from opdef.core.dims import DimLike, bounds, broadcast_dims, provably_differ, substitute
from opdef.core.dtypes import NAMES, DType
from opdef.core.errors import InvalidArgumentError, ResourceExhaustedError
from opdef.core.limits import MAX_RANK, MAX_SIZE

Shape: TypeAlias = tuple[DimLike, ...]
UNKNOWN = -1
"""A dim that gets a fresh name when it enters a program."""
_INT = frozenset([int])


class TensorMeta(NamedTuple):
    """What is known of a tensor without its values."""

    shape: tuple[Any, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{NAMES.get(self.dtype, self.dtype)}{format_shape(self.shape)}"


def as_shape(dims: object) -> Shape:
    """A shape from a sequence of ints, Dims, their text, and -1 or None for an unknown size."""
    if type(dims) is tuple and _is_plain(dims):
        return dims
    if not isinstance(dims, list | tuple) and not (isinstance(dims, np.ndarray) and dims.ndim):
        raise InvalidArgumentError(f"a shape is a list of dims such as ['B', 3], not {dims!r}")
    if len(dims) > MAX_RANK:
        raise ResourceExhaustedError(f"a shape may have at most {MAX_RANK} dims, not {len(dims)}")
    shape = tuple([UNKNOWN if dim is None else as_dim(dim) for dim in dims])
    if any(type(dim) is int and abs(dim) > MAX_SIZE for dim in shape):
        raise ResourceExhaustedError("the size of a dim may be at most 2**63 - 1")
    for dim in shape:
        if dim < UNKNOWN if isinstance(dim, int) else bounds(dim)[1] < 0:
            raise InvalidArgumentError(f"shape {format_shape(shape)} has the negative dim {dim}")
    return shape


def _is_plain(shape: Shape) -> bool:
    return len(shape) <= MAX_RANK and is_concrete(shape) and (not shape or 0 <= min(shape) <= max(shape) <= MAX_SIZE)


def format_shape(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def is_concrete(shape: Iterable[DimLike]) -> bool:
    return _INT.issuperset(map(type, shape))


def substitute_shape(shape: Shape, sizes: Mapping[str, DimLike]) -> Shape:
    return tuple([dim if type(dim) is int else substitute(dim, sizes) for dim in shape])


def unify_dims(a: DimLike, b: DimLike) -> DimLike | None:
    """The more telling of two dims that must be equal, or None if they cannot be."""
    if a == b:
        return a
    return None if provably_differ(a, b) else b if isinstance(b, int) else a


def unify_shapes(a: Shape, b: Shape) -> Shape | None:
    """The more telling of two shapes that must be equal, or None if they cannot be."""
    if a == b:
        return a
    if len(a) != len(b):
        return None
    unified = tuple(dim for dim in map(unify_dims, a, b) if dim is not None)
    return unified if len(unified) == len(a) else None


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    if a == b or not b:
        return a
    if not a:
        return b
    pairs = itertools.zip_longest(reversed(a), reversed(b), fillvalue=1)
    return tuple(x if x == y else broadcast_dims(x, y) for x, y in pairs)[::-1]


def may_broadcast_to(source: Shape, target: Shape) -> bool:
    return len(source) <= len(target) and not any(
        provably_differ(have, want) and provably_differ(have, 1)
        for have, want in zip(reversed(source), reversed(target), strict=False)
    )


def normalize_axis(axis: int, ndim: int, attr: str = "axis") -> int:
    if not -ndim <= axis < ndim:
        raise InvalidArgumentError(f"{attr} {axis} is out of range for {ndim} dims")
    return axis % ndim


def normalize_axes(axes: int | Sequence[int] | None, ndim: int, attr: str = "axis") -> tuple[int, ...]:
    """Non-negative, distinct axes; None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    if isinstance(axes, int):
        return (normalize_axis(axes, ndim, attr),)
    normal = tuple([normalize_axis(axis, ndim, attr) for axis in axes])
    if len(set(normal)) < len(normal):
        raise InvalidArgumentError(f"{attr} {format_shape(normal)} names a dim twice")
    return normal
