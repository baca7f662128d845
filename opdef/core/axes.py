"""Attr types that name dims."""

from __future__ import annotations

import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from opdef.core.schema import OpSchema


@dataclass(frozen=True)
class NamesDim:
    """Marks an integer as the position of a dim."""


Axis: TypeAlias = Annotated[int, NamesDim()]
"""One dim that the op works along. In `Axis | None`, None means the flattened inputs."""
Axes: TypeAlias = Axis | Sequence[Axis] | None
"""The dims that the op works along. None means all of them."""


def axis_attrs(schema: OpSchema) -> list[str]:
    return [name for name, attr in schema.attrs.items() if _holds_axis(attr.annotation)]


def flattening_attrs(schema: OpSchema, attrs: Mapping[str, Any]) -> list[str]:
    """The attrs of type `Axis | None` that are None."""
    unset = (name for name in axis_attrs(schema) if attrs[name] is None)
    return [name for name in unset if not _holds_axes(schema.attrs[name].annotation)]


def named_axes(schema: OpSchema, attrs: Mapping[str, Any], ndim: int) -> list[int]:
    """The axes as the attrs give them, negative ones included."""
    given = (attrs[name] for name in axis_attrs(schema))
    groups = (range(ndim) if value is None else value if isinstance(value, tuple) else (value,) for value in given)
    return [axis for group in groups for axis in group]


def shifted_axes(schema: OpSchema, attrs: Mapping[str, Any], ndim: int) -> dict[str, Any]:
    """The attrs that name the same dims once tensors of `ndim` dims have one more in front."""

    def shifted(value: Any) -> Any:
        if isinstance(value, int):
            return value + (value >= 0)
        return tuple(map(shifted, range(ndim) if value is None else value))

    return {name: shifted(attrs[name]) for name in axis_attrs(schema)}


def _holds_axis(annotation: Any) -> bool:
    return isinstance(annotation, NamesDim) or any(map(_holds_axis, typing.get_args(annotation)))


def _holds_axes(annotation: Any) -> bool:
    if typing.get_origin(annotation) in (Sequence, list, tuple):
        return _holds_axis(annotation)
    return any(map(_holds_axes, typing.get_args(annotation)))
