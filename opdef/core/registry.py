"""The registry of op types.

A built-in op that is newer than the first release gives up its type to a user's op, and stays in use inside opdef.
So a type that a user wrote is looked up with `find_op`, and one that opdef's own code names with `get_op`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from opdef.core.errors import InvalidArgumentError, NotFoundError, suggestion
from opdef.core.first_release import RESERVED_TYPES
from opdef.core.plugins import load_built_ins, load_plugins
from opdef.core.schema import OpSchema

_schemas: dict[str, OpSchema] = {}
"""What each type means to users."""
_newer_built_ins: dict[str, OpSchema] = {}
tables: list[dict[Any, Any]] = [_schemas]
"""All that a plugin may add to by name."""
generation = 0
"""Counts changes to ops, kernels and devices. A cached plan is valid for one generation."""


def note_change() -> None:
    global generation
    generation += 1


def qualified_name(definition: Any) -> str:
    return f"{definition.__module__}.{getattr(definition, '__qualname__', type(definition).__name__)}"


def is_builtin(definition: Any) -> bool:
    return f"{definition.__module__}.".startswith("opdef.")


def check_may_replace(old: Any, new: Any, what: str, replace: bool) -> None:
    """A definition may run again, as in a notebook cell. Taking another's place needs `replace`."""
    if old is not None and not replace and qualified_name(old) != qualified_name(new):
        raise InvalidArgumentError(
            f"{what} is already defined by {qualified_name(old)}; pass replace=True to take its place"
        )


def register_op(schema: OpSchema, replace: bool) -> None:
    if not schema.is_builtin:
        load_built_ins()
    old, newer = _schemas.get(schema.type), _newer_built_ins.get(schema.type)
    if builtin_mark(schema):
        check_may_replace(newer and newer.declared_by, schema.declared_by, "this op type", replace)
        _newer_built_ins[schema.type] = schema
    elif old and old is not newer:
        check_may_replace(old.declared_by, schema.declared_by, "this op type", replace)
    if old is None or old is newer or not builtin_mark(schema):
        _schemas[schema.type] = schema
    note_change()


def look_up(op_type: str, built_in_first: bool) -> OpSchema | None:
    load_plugins()
    return (_newer_built_ins.get(op_type) if built_in_first else None) or _schemas.get(op_type)


def get_op(op_type: str) -> OpSchema:
    """The op that opdef's own code means by a type."""
    return look_up(op_type, True) or find_op(op_type)


def look_up_marked(op_type: str, builtin: bool | None) -> OpSchema | None:
    schema = look_up(op_type, bool(builtin))
    return schema if schema and builtin in (None, schema.is_builtin) else None


def find_op(op_type: str, builtin: bool | None = None) -> OpSchema:
    """The op that a user means by a type, or a saved node by its type and its `builtin_mark`."""
    if schema := look_up_marked(op_type, builtin):
        return schema
    offered = [name for name, other in _schemas.items() if not other.traits.internal and name != op_type]
    whose = " of your own" if builtin is False else ""
    raise NotFoundError(f"there is no op {op_type!r}{whose}{suggestion(op_type, offered)}")


def builtin_mark(schema: OpSchema) -> bool | None:
    """Whether the op is built in, where its type alone may not tell."""
    if schema.is_builtin:
        return None if schema.type in RESERVED_TYPES else True
    return False if schema.type in _newer_built_ins else None


def table_key(schema: OpSchema) -> str | None:
    """The op's type in opdef's tables of built-in ops. None for a user's op that only shares a name with one."""
    return schema.type if schema.type in RESERVED_TYPES or schema.is_builtin else None


def all_ops() -> list[OpSchema]:
    """As users see them."""
    load_plugins()
    return [_schemas[op_type] for op_type in sorted(_schemas)]


@contextlib.contextmanager
def all_or_nothing() -> Iterator[None]:
    """If the block raises, forget the ops and devices that it declared and what it registered for other ops."""
    schemas = [vars(schema) for schema in {*_schemas.values(), *_newer_built_ins.values()}]
    nested = [fields[name] for fields in schemas for name in ("kernels", "samples", "upgrades", "rewrites", "writers")]
    before = [(table, table.copy()) for table in (*tables, *schemas, *nested)]
    try:
        yield
    except BaseException:
        for table, contents in before:
            table.clear()
            (table.extend if isinstance(table, list) else table.update)(contents)
        note_change()
        raise
