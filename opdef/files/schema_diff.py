"""Compares two sets of op schemas. A change is breaking if a saved node could be refused or change its meaning."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pydantic

from opdef.core.dims import FUNCTIONS
from opdef.core.errors import InvalidArgumentError, NotFoundError
from opdef.files.json_format.text import read_json
from opdef.files.json_schema import OP_FILES, OP_PREFIX, PROGRAM_FILE

Schema: TypeAlias = dict[str, Any]
Findings: TypeAlias = Iterator[tuple[bool, str]]
"""Whether each change is breaking, and what it is."""

_ANNOTATIONS = ("title", "description", "default", "$comment")
_IMPLIED_BY: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(["minimum", "exclusiveMinimum", "minItems", "minLength"], operator.ge),
    **dict.fromkeys(["maximum", "exclusiveMaximum", "maxItems", "maxLength"], operator.le),
}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}


class Change(NamedTuple):
    op: str
    breaking: bool
    description: str


class _Members(pydantic.BaseModel):
    properties: dict[str, Schema] = {}
    required: list[str] = []


class _Op(pydantic.BaseModel):
    type: str = pydantic.Field(validation_alias=pydantic.AliasPath("properties", "type", "const"))
    version: int = pydantic.Field(validation_alias=pydantic.AliasPath("properties", "version", "const"))
    inputs: _Members = pydantic.Field(validation_alias=pydantic.AliasPath("properties", "inputs"))
    outputs: _Members = pydantic.Field(validation_alias=pydantic.AliasPath("properties", "outputs"))
    attrs: _Members = pydantic.Field(validation_alias=pydantic.AliasPath("properties", "attrs"))
    bodies: _Members = pydantic.Field(default=_Members(), validation_alias=pydantic.AliasPath("properties", "bodies"))
    upgrades_from: list[int] = pydantic.Field(default=[], validation_alias="x-upgrades-from")


def diff_schemas(old_path: Path, new_path: Path) -> list[Change]:
    """Each path is a schema folder, a program schema, or the schema of one op."""
    old, new = _read_ops(old_path), _read_ops(new_path)
    changes = []
    for op_type in sorted(old.keys() | new.keys()):
        if op_type not in old or op_type not in new:
            changes.append(Change(op_type, op_type in old, f"the op was {'removed' if op_type in old else 'added'}"))
            continue
        try:
            changes += [Change(op_type, *finding) for finding in _diff_op(old[op_type], new[op_type])]
        except (TypeError, AttributeError, LookupError, ValueError) as error:
            raise InvalidArgumentError(f"a schema of {op_type} is not valid JSON Schema: {error}") from None
    return changes


def _read_ops(path: Path) -> dict[str, _Op]:
    files = (sorted(path.glob(OP_FILES)) or list(path.glob(PROGRAM_FILE))) if path.is_dir() else [path]
    if not files:
        raise NotFoundError(f"{path} holds no schemas; write them with `opdef schema export {path}`")
    return {op.type: op for file in files for op in _read_file(file)}


def _read_file(path: Path) -> list[_Op]:
    root = read_json(path)
    try:
        nodes = [node for key, node in root.get("$defs", {}).items() if key.startswith(OP_PREFIX)]
        return [_Op.model_validate(node) for node in nodes or [root]]
    except (pydantic.ValidationError, AttributeError):
        raise InvalidArgumentError(f"{path} is not a schema that `opdef schema export` wrote") from None


def _diff_op(old: _Op, new: _Op) -> Findings:
    upgraded = new.version > old.version and set(range(old.version, new.version)) <= set(new.upgrades_from)
    if new.version != old.version:
        lack = "" if upgraded or new.version < old.version else ", with no upgrade"
        yield not upgraded, f"the version went from {old.version} to {new.version}{lack}"
    for version in sorted(set(old.upgrades_from) ^ set(new.upgrades_from)):
        if version < min(old.version, new.version):
            removed = version in old.upgrades_from
            yield removed, f"the upgrade from version {version} was {'removed' if removed else 'added'}"
    findings = [
        *_diff_members("input", old.inputs, new.inputs, _diff_slot),
        *_diff_members("output", old.outputs, new.outputs, _diff_slot),
        *_diff_members("body", old.bodies, new.bodies, _diff_attr),
        *_diff_shapes(old, new),
        *_diff_members("attr", old.attrs, new.attrs, _diff_attr),
    ]
    for breaking, description in findings:
        yield (False, f"{description} (saved nodes are upgraded)") if breaking and upgraded else (breaking, description)


def _diff_members(role: str, old: _Members, new: _Members, diff: Callable[[Schema, Schema], Findings]) -> Findings:
    for name in {**old.properties, **new.properties}:
        required = name in new.required
        if name not in new.properties:
            yield True, f"{role} {name} was removed"
        elif name not in old.properties:
            yield required, f"{role} {name} was added{', and is required' * required}"
        else:
            if required != (name in old.required):
                yield required, f"{role} {name} is {'now' if required else 'no longer'} required"
            for breaking, description in diff(old.properties[name], new.properties[name]):
                yield breaking, f"{role} {name} {description}"


def _diff_slot(old: Schema, new: Schema) -> Findings:
    if ("maxItems" in old) != ("maxItems" in new):
        yield "maxItems" in new, f"is {'no longer' if 'maxItems' in new else 'now'} variadic"
    if old.get("x-dtype") != new.get("x-dtype"):
        yield True, f"changed its dtype from {old.get('x-dtype', 'no rule')} to {new.get('x-dtype', 'no rule')}"
    else:
        before, after = old.get("x-dtypes", []), new.get("x-dtypes", [])
        if lost := [dtype for dtype in before if dtype not in after]:
            yield True, f"no longer accepts {', '.join(lost)}"
        if gained := [dtype for dtype in after if dtype not in before]:
            yield False, f"now accepts {', '.join(gained)}"
    if old.get("x-domain") != new.get("x-domain"):
        yield "x-domain" in new, f"changed its domain from {old.get('x-domain', 'any')} to {new.get('x-domain', 'any')}"


def _diff_shapes(old: _Op, new: _Op) -> Findings:
    """Dims may be renamed, as long as they are renamed alike in all of the op's patterns."""
    numbers: tuple[dict[str, int], ...] = ({}, {})
    for role, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for name in (name for name in before.properties if name in after.properties):
            was, now = (members.properties[name].get("x-shape", "") for members in (before, after))
            if not (was and now):
                if was != now:
                    yield bool(now), f"{role} {name} changed its shape from {was or 'any'} to {now or 'any'}"
            elif _numbered(was, numbers[0]) != _numbered(now, numbers[1]):
                change = f"changed its shape from {was} to {now}" if was != now else "is tied to other dims than before"
                yield True, f"{role} {name} {change}"


def _numbered(pattern: str, numbers: dict[str, int]) -> str:
    def number(name: re.Match[str]) -> str:
        return name[0] if name[0] in FUNCTIONS else f"#{numbers.setdefault(name[0], len(numbers))}"

    return re.sub(r"[^\W\d]\w*", number, pattern)


def _diff_attr(old: Schema, new: Schema) -> Findings:
    if "default" in old and "default" in new and old["default"] != new["default"]:
        yield True, f"changed its default from {json.dumps(old['default'])} to {json.dumps(new['default'])}"
    if lost := _not_covered(old, new):
        yield True, f"no longer accepts {_values(lost)}"
    elif gained := _not_covered(new, old):
        yield False, f"now accepts {_values(gained)}"


def _values(alternatives: list[Schema]) -> str:
    return " or ".join(
        json.dumps(one["const"]) if "const" in one else f"every value of {json.dumps(one)}" for one in alternatives
    )


def _not_covered(schema: Schema, by: Schema) -> list[Schema]:
    """The alternatives of `schema` with values that `by` may refuse."""
    wider = list(_alternatives(by))
    return [one for one in _alternatives(schema) if not any(_covers(other, one) for other in wider)]


def _alternatives(schema: Schema) -> Iterator[Schema]:
    rest = {key: value for key, value in schema.items() if key not in _ANNOTATIONS}
    if "const" in rest or "enum" in rest:
        yield from ({"const": value} for value in rest.get("enum", [rest.get("const")]))
    elif "anyOf" in rest:
        for one in rest.pop("anyOf"):
            yield from _alternatives(rest | one)
    elif isinstance(rest.get("type"), list):
        yield from (rest | {"type": name} for name in rest["type"])
    else:
        yield rest


def _covers(wide: Schema, narrow: Schema) -> bool:
    if "const" in narrow:
        value = narrow["const"]
        narrow = {**narrow, "type": _JSON_TYPES.get(type(value))}
        if isinstance(value, int | float):
            narrow |= {"minimum": value, "maximum": value}
        elif isinstance(value, str):
            narrow |= {"minLength": len(value), "maxLength": len(value)}
    return all(_implies(narrow, key, demand) for key, demand in wide.items())


def _implies(schema: Mapping[str, Any], key: str, demand: Any) -> bool:
    """Whether every value of `schema` meets one keyword of another."""
    if key == "type":
        return schema.get(key) == demand or (schema.get(key), demand) == ("integer", "number")
    if key == "items":
        each = schema.get("prefixItems") or [schema.get(key, {})]
        return not any(_not_covered(item, demand) for item in each)
    if key == "prefixItems":
        each = schema.get(key) or [schema.get("items", {})] * len(demand)
        return len(each) == len(demand) and not any(map(_not_covered, each, demand))
    if key not in _IMPLIED_BY:
        return key in schema and json.dumps(schema[key], sort_keys=True) == json.dumps(demand, sort_keys=True)
    holds, plain = _IMPLIED_BY[key], key.removeprefix("exclusive").lower()
    if plain not in ("minimum", "maximum"):
        return key in schema and holds(schema[key], demand)
    bounds = [(schema[name], name) for name in (plain, f"exclusive{plain.title()}") if name in schema]
    return any(holds(bound, demand) and (bound != demand or name != plain or key == plain) for bound, name in bounds)
