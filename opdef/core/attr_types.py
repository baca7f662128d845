"""Attr types for dtypes, dims and shapes. Dims in them get their sizes when a program is fed."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from opdef.core.deferred import Deferred
from opdef.core.dim_parser import as_dim
from opdef.core.dims import Dim, DimLike, substitute
from opdef.core.dtypes import BY_NAME, NAMES, as_dtype


@dataclass(frozen=True)
class Accepts:
    """What callers may pass for an attr type, as an annotation for editors and the reference."""

    annotation: str


DIM_SCHEMA = {"type": ["integer", "string"]}
_NUMPY_ALIASES = (
    "^([<>=|]?([?bBhHiIlLqQnNpPefdFD]|b1|[iu][1248]|f[248]|c8|c16)"
    "|bool_|u?(byte|short|int[cp]?|long|longlong)|int_|half|float|complex|c?(single|double))$"
)

DTypeAttr: TypeAlias = Annotated[
    np.dtype[Any],
    Deferred("PlainValidator", as_dtype),
    Deferred("PlainSerializer", lambda dtype: NAMES[dtype]),
    Deferred("WithJsonSchema", {"anyOf": [{"enum": list(BY_NAME)}, {"type": "string", "pattern": _NUMPY_ALIASES}]}),
    Accepts("DTypeLike"),
]
DimAttr: TypeAlias = Annotated[
    int | Dim,
    Deferred("PlainValidator", as_dim),
    Deferred("PlainSerializer", lambda dim: dim if isinstance(dim, int) else str(dim)),
    Deferred("WithJsonSchema", DIM_SCHEMA),
    Accepts("DimLike | str"),
]
ShapeAttr: TypeAlias = Annotated[
    tuple[DimAttr, ...],
    Deferred("BeforeValidator", lambda shape: shape if isinstance(shape, tuple) else (shape,)),
    Deferred("WithJsonSchema", {"anyOf": [{"type": "array", "items": DIM_SCHEMA}, DIM_SCHEMA]}),
    Accepts("DimLike | Sequence[DimLike | str]"),
]


class HoldsDims:
    """An attr's value that has symbolic dims somewhere inside it, as a graph does."""

    dim_names: Any

    def with_sizes(self, sizes: Mapping[str, DimLike]) -> HoldsDims:
        raise NotImplementedError


_NO_NAMES: frozenset[str] = frozenset()
_PLAIN = frozenset([str, int, bool, bytes, type(None)])


def dim_names(value: Any) -> frozenset[str]:
    """The names of the symbolic dims anywhere in an attr's value."""
    if isinstance(value, tuple):
        return _NO_NAMES if _PLAIN.issuperset(map(type, value)) else _NO_NAMES.union(*map(dim_names, value))
    if isinstance(value, HoldsDims):
        return frozenset(value.dim_names)
    return value.names if isinstance(value, Dim) else _NO_NAMES


def with_sizes(value: Any, sizes: Mapping[str, DimLike]) -> Any:
    """An attr's value with sizes in place of its symbolic dims."""
    if isinstance(value, tuple):
        rebuild = getattr(value, "_make", tuple)
        return rebuild(with_sizes(item, sizes) for item in value)
    if isinstance(value, HoldsDims):
        return value.with_sizes(sizes)
    return substitute(value, sizes) if isinstance(value, Dim) else value


def attr_identity(value: object) -> object:
    """Equal only for values that no kernel can tell apart, which 1 and True are not, nor 0.0 and -0.0."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, np.dtype):
        return kind, value
    if kind in (float, complex) and isinstance(value, float | complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, tuple) and not hasattr(value, "__dict__"):
        return kind, *map(attr_identity, value)
    # The `==` and `repr` of anyone else's class may leave out what a kernel reads.
    return (kind, value) if kind.__module__.startswith("opdef.") and isinstance(value, Hashable) else id(value)
