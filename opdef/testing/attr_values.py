"""Values to try for an attr, read from its JSON Schema."""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pydantic

from opdef.core.attrs import AttrField
from opdef.core.errors import InvalidArgumentError


def values_of(attr: AttrField) -> list[Any]:
    """Valid values other than the default: every choice of an enum, a few of a number or a list."""
    try:
        schema = attr.adapter.json_schema()
    except pydantic.PydanticInvalidForJsonSchema:
        return []  # Only samples can give it values, and saving will say what is wrong with its type.
    found: dict[str, Any] = {}
    # The JSON Schema of a dim does not hold its bounds.
    lowest = attr.constraints.get("ge", attr.constraints.get("gt")) if _is_dim(schema) else None
    above = [] if lowest is None else [lowest + 1]
    for candidate in (*_candidates(schema, schema.get("$defs", {}), attr.default), *above):
        with contextlib.suppress(InvalidArgumentError):
            value = attr.parse(candidate)
            found.setdefault(repr(value), value)
    found.pop(repr(attr.default), None)
    return list(found.values())


def are_choices(values: Iterable[Any]) -> bool:
    """Whether these are all that an attr takes, unlike a few of its numbers."""
    return all(isinstance(value, bool | str | enum.Enum | None) for value in values)


def left_out(attr: AttrField, wanted: Sequence[Any], used: Iterable[Any]) -> str:
    """Words for what `used` lacks: each of the `wanted` choices counts, and of numbers any but the default."""
    found, others = set(map(repr, used)), dict.fromkeys(repr(v) for v in wanted if repr(v) != repr(attr.default))
    if are_choices(wanted):
        return ", ".join(value for value in dict.fromkeys(map(repr, wanted)) if value not in found)
    return "anything but its default" if others and found <= {repr(attr.default)} else ""


def _candidates(schema: Mapping[str, Any], definitions: Mapping[str, Any], default: Any) -> Iterator[Any]:
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for option in schema.get("anyOf", ()):
        yield from _candidates(option, definitions, default)
    if "enum" in schema or "const" in schema:
        yield from schema.get("enum", [schema.get("const")])
        return
    kinds = schema.get("type", ())
    if "boolean" in kinds:
        yield from (False, True)
    if "integer" in kinds:
        negative = [] if _is_dim(schema) else [-1]
        yield from _numbers(schema, [1, 2, 0, *negative, *([default + 1] if type(default) is int else [])], 1)
    if "number" in kinds:
        yield from _numbers(schema, [0.3, 1.7, -0.6], 0.3)
    if "array" in kinds:
        yield from _lists(schema, definitions)
    if "null" in kinds:
        yield None


def _is_dim(schema: Mapping[str, Any]) -> bool:
    return schema.get("type") == ["integer", "string"] or any(map(_is_dim, schema.get("anyOf", ())))


def _numbers(schema: Mapping[str, Any], usual: list[Any], inset: float) -> list[Any]:
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    if step := schema.get("multipleOf"):
        return [step * (count + (low or 0) // step) for count in (1, 2)]
    if low is None and high is None:
        return usual
    inside = [value for value in usual if (low is None or low < value) and (high is None or value < high)]
    if low is not None and high is not None:
        inset = min(inset, (high - low) / 2)
    # A type's own limit, such as 2**31, is no size to build tensors of.
    edges = [schema[name] for name in ("minimum", "maximum") if abs(schema.get(name, math.inf)) <= 16]
    return (inside or [high - inset if low is None else low + inset]) + edges


def _lists(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> Iterator[list[Any]]:
    if "prefixItems" in schema:
        columns = [list(_candidates(item, definitions, None)) for item in schema["prefixItems"]]
    else:
        length = min(max(schema.get("minItems", 0), 2), schema.get("maxItems", math.inf))
        columns = [list(_candidates(schema.get("items", {}), definitions, None))] * length
    if all(columns):
        yield [column[0] for column in columns]
        yield [column[position % len(column)] for position, column in enumerate(columns)]
        yield [column[position % len(column)] for position, column in enumerate(columns, 1)]
        yield [column[0] for column in columns[:1]]
