"""Attrs: the constant arguments of an op, validated by pydantic."""

from __future__ import annotations

import collections.abc
import enum
import functools
import operator
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Union

import numpy as np
import pydantic
import pydantic_core

from opdef.core.attr_types import dim_names, with_sizes
from opdef.core.deferred import Deferred
from opdef.core.dim_parser import as_dim
from opdef.core.dims import Dim, DimLike
from opdef.core.errors import InvalidArgumentError, OpdefError, suggestion
from opdef.core.locks import loading

REQUIRED: Any = ...


@dataclass(frozen=True)
class AttrSpec:
    default: Any
    doc: str = ""
    keyword_only: bool = False
    constraints: Mapping[str, Any] = field(default_factory=dict)


def Attr(default: Any = REQUIRED, *, doc: str = "", keyword_only: bool = False, **constraints: Any) -> Any:
    """Declare an attr, whose type is its annotation: `eps: float = Attr(0.0, ge=0)`.

    Args:
        default: Leave it out to make the attr required.
        keyword_only: `ops.<type>` does not take the attr by position.
        constraints: pydantic's `gt`, `ge`, `lt`, `le`, `multiple_of`, `min_length`, `max_length`,
            `pattern` and `allow_inf_nan`.
    """
    known = ["gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "allow_inf_nan"]
    for name in constraints.keys() - known:
        raise InvalidArgumentError(f"Attr has no constraint {name!r}{suggestion(name, [*known, 'doc'])}")
    return AttrSpec(default, doc, keyword_only, constraints)


class AttrField:
    """A declared attr: its name, type, default and validator."""

    def __init__(self, name: str, annotation: Any, spec: AttrSpec) -> None:
        self.name = name
        self.annotation = annotation
        self.doc = spec.doc
        self.keyword_only = spec.keyword_only
        self.constraints = spec.constraints
        self.required = spec.default is REQUIRED
        self._given_default = spec.default

    def verify(self) -> None:
        """Refuse a type that pydantic cannot validate, or a default that does not fit it."""
        _ = self.adapter, self.default

    @functools.cached_property
    @loading()
    def adapter(self) -> pydantic.TypeAdapter[Any]:
        checked = _immutable(self.annotation)
        try:
            return pydantic.TypeAdapter(
                _annotated(checked, pydantic.Field(**self.constraints)) if self.constraints else checked,
                config=pydantic.ConfigDict(strict=True),
            )
        except pydantic.PydanticUserError as error:
            raise InvalidArgumentError(f"attr {self.name} cannot have the type {self.annotation!r}") from error
        except pydantic_core.SchemaError as error:
            raise InvalidArgumentError(f"attr {self.name} cannot have the constraints {self.constraints}") from error

    @functools.cached_property
    def default(self) -> Any:
        return REQUIRED if self.required else self.parse(self._given_default, f"the default of attr {self.name}")

    @functools.cached_property
    def takes_sizes(self) -> bool:
        """Whether it holds dims, and not numbers of any kind."""
        return _mentions(self.annotation, Dim) and not _mentions(self.annotation, complex)

    def parse(self, value: Any, subject: str | None = None) -> Any:
        """The checked, immutable form of `value`."""
        try:
            return self.adapter.validator.validate_python(_plain(value))
        except pydantic.ValidationError as error:
            reasons = " or ".join(dict.fromkeys(map(_reason, error.errors())))
            raise InvalidArgumentError(f"{subject or f'attr {self.name}'} cannot be {value!r}: {reasons}") from None
        except TypeError as error:  # pydantic finds a constraint that does not suit the type only now.
            raise InvalidArgumentError(f"attr {self.name} is declared wrongly: {error}") from None

    def sized(self, value: Any, sizes: Mapping[str, DimLike]) -> Any:
        """A parsed value with sizes in place of its symbolic dims, which only now meet the attr's constraints."""
        return self.parse(with_sizes(value, sizes)) if dim_names(value) else value


def _reason(detail: Any) -> str:
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, OpdefError):
        return cause.message
    return str(detail["msg"]).replace("Input should", "it should").replace("valid tuple", "list or tuple")


def _plain(value: Any) -> Any:
    """NumPy's numbers as Python's, and every sequence as a tuple."""
    if isinstance(value, (np.generic, np.ndarray)):
        value = value.tolist()
    return tuple(map(_plain, value)) if type(value) in (list, tuple, range) else value


def _immutable(annotation: Any) -> Any:
    """The annotation with tuples for its lists, so that a node's attrs cannot change under a plan."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (list, collections.abc.Sequence):
        return types.GenericAlias(tuple, (_immutable(args[0]) if args else Any, ...))
    if origin is tuple:
        return types.GenericAlias(tuple, tuple(map(_immutable, args)))
    if origin in (Union, types.UnionType):
        return functools.reduce(operator.or_, map(_immutable, args))
    if origin is Annotated:
        extras = (extra.resolve() if isinstance(extra, Deferred) else extra for extra in args[1:])
        return _annotated(_immutable(args[0]), *extras)
    if origin is Literal and any(isinstance(choice, int) for choice in args):
        return Annotated[annotation, pydantic.BeforeValidator(functools.partial(_of_same_type, args))]
    if isinstance(annotation, enum.EnumType):
        return Annotated[annotation, pydantic.Strict(False)]
    return tuple if annotation is list else annotation


def _annotated(annotation: Any, *extras: Any) -> Any:
    from pydantic.fields import FieldInfo

    if _takes_dim(annotation) and any(isinstance(extra, FieldInfo) for extra in extras):
        extras = (*extras, pydantic.WrapValidator(_unless_symbolic))
    return Annotated[(annotation, *extras)]


def _mentions(annotation: Any, kind: type) -> bool:
    return annotation is kind or any(_mentions(part, kind) for part in typing.get_args(annotation))


def _takes_dim(annotation: Any) -> bool:
    if typing.get_origin(annotation) in (Annotated, Union, types.UnionType):
        return any(map(_takes_dim, typing.get_args(annotation)))
    return annotation is Dim


def _unless_symbolic(value: Any, check: Callable[[Any], Any]) -> Any:
    """A symbolic dim cannot be compared with a bound until it has a size."""
    return dim if isinstance(value, str | Dim) and isinstance(dim := as_dim(value), Dim) else check(value)


def _of_same_type(choices: tuple[Any, ...], value: Any) -> Any:
    """pydantic compares literals with ==, which would let True stand for 1."""
    if isinstance(value, bool) and not any(choice is value for choice in choices):
        raise InvalidArgumentError(f"it should be {' or '.join(map(repr, choices))}")
    return value
