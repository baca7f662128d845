"""What the readers of all formats share: table entries declared by a signature, and the tally of problems."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opdef.core.attrs import REQUIRED, AttrField, AttrSpec
from opdef.core.errors import InvalidArgumentError, OpdefError, UnimplementedError
from opdef.core.operand import Operand
from opdef.files.entries import Reader
from opdef.files.problems import Problem

Ints: TypeAlias = tuple[int, ...]
Tensors: TypeAlias = Sequence[Operand]


@dataclass(frozen=True)
class Reading:
    """A foreign op, and the function that builds it from native ops."""

    inputs: Mapping[str, tuple[bool, bool]]
    """For each slot, whether it is required and whether it takes a list."""
    attrs: Mapping[str, tuple[Any, Any]]
    """For each attr, the type of its supported values and its default."""
    outputs: list[str]
    ignored: list[str]
    build: Callable[..., Any]
    native: str
    note: str

    def call(self, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
        """Build a node to which there are no `objections`."""
        parsed = {
            name: _parse(name, annotation, attrs[name]) if name in attrs else default
            for name, (annotation, default) in self.attrs.items()
        }
        try:
            return self.build(*map(inputs.get, self.inputs), **parsed)
        except OpdefError:
            raise
        except (ValueError, IndexError, ArithmeticError) as error:
            raise InvalidArgumentError(f"its attrs do not fit each other or its inputs: {error}") from error

    def objections(self, inputs: Mapping[str, Sequence[object]], attrs: Mapping[str, Any]) -> Iterator[str]:
        """Whatever in a node's slots and attrs is not supported."""
        for slot in sorted(inputs.keys() - self.inputs.keys()):
            yield f"input {slot} is not supported"
        for slot, (required, variadic) in self.inputs.items():
            count = len(inputs.get(slot, ()))
            if (required and not count) or (count > 1 and not variadic):
                yield f"input {slot} has {count} variables"
        for name, (_, default) in self.attrs.items():
            if default is REQUIRED and name not in attrs:
                yield f"attr {name} is missing"
        for name, value in attrs.items():
            if not self._accepts(name, value):
                yield f"attr {name}={value!r:.80} is not supported"

    def _accepts(self, name: str, value: Any) -> bool:
        if name not in self.attrs:
            return name in self.ignored
        try:
            _parse(name, self.attrs[name][0], value)
        except InvalidArgumentError:
            return False
        return True


@functools.cache
def _field(name: str, annotation: Any) -> AttrField:
    return AttrField(name, annotation, AttrSpec(REQUIRED))


def _parse(name: str, annotation: Any, value: Any) -> Any:
    if annotation is Any:
        return value
    # Files store some flags as integers.
    is_flag = annotation is bool or any(isinstance(choice, bool) for choice in typing.get_args(annotation))
    return _field(name, annotation).parse(bool(value) if is_flag and isinstance(value, int) else value)


@functools.cache
def from_signature(reader: Reader, native: str = "") -> Reading:
    """Positional parameters are the input slots, and keyword-only ones the attrs. An attr typed `Any` is unchecked."""
    build = reader.build
    hints = typing.get_type_hints(build, include_extras=True)
    parameters = inspect.signature(build).parameters.values()
    inputs = {
        one.name.replace("_GRAD", "@GRAD"): (one.default is one.empty, "Sequence" in str(hints.get(one.name)))
        for one in parameters
        if one.kind is one.POSITIONAL_OR_KEYWORD
    }
    attrs = {
        one.name: (hints[one.name], REQUIRED if one.default is one.empty else one.default)
        for one in parameters
        if one.kind is one.KEYWORD_ONLY
    }
    return Reading(inputs, attrs, list(reader.outputs), list(reader.ignored), build, native, build.__doc__ or "")


class Tally:
    """One problem for each cause, with the number of ops that have it."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, type[OpdefError], str], list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def report(self, place: str, message: str, kind: type[OpdefError] = UnimplementedError, of: str = "op") -> None:
        self._places.setdefault((message, kind, of), []).append(place)

    def problems(self) -> list[Problem]:
        return [
            Problem(places[0], f"{message} ({len(places)} {of}{'s' * (len(places) > 1)})", error_type=kind)
            for (message, kind, of), places in self._places.items()
        ]
