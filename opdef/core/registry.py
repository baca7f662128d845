"""The registry of op types."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from opdef.core.errors import InvalidArgumentError, NotFoundError, suggestion
from opdef.core.plugins import load_built_ins, load_plugins
from opdef.core.schema import OpSchema

_schemas: dict[str, OpSchema] = {}
tables: list[dict[str, Any]] = [_schemas]
"""All that a plugin may add to by name."""
generation = 0
"""Counts changes to ops, kernels and devices. A cached plan is valid for one generation."""


def note_change() -> None:
    global generation
    generation += 1


def qualified_name(definition: Any) -> str:
    return f"{definition.__module__}.{getattr(definition, '__qualname__', type(definition).__name__)}"


def is_builtin(definition: Any) -> bool:
    return qualified_name(definition).startswith("opdef.")


def check_may_replace(old: Any, new: Any, what: str, replace: bool) -> None:
    """A definition may run again, as in a notebook cell. Taking another's place needs `replace`."""
    if old is not None and not replace and qualified_name(old) != qualified_name(new):
        raise InvalidArgumentError(
            f"{what} is already defined by {qualified_name(old)}; pass replace=True to take its place"
        )


def register_op(schema: OpSchema, replace: bool) -> None:
    if not is_builtin(schema.declared_by):
        load_built_ins()
    if old := _schemas.get(schema.type):
        check_may_replace(old.declared_by, schema.declared_by, "this op type", replace)
    _schemas[schema.type] = schema
    note_change()


def get_op(op_type: str) -> OpSchema:
    load_plugins()
    if op_type not in _schemas:
        raise NotFoundError(f"there is no op {op_type!r}{suggestion(op_type, _schemas)}")
    return _schemas[op_type]


def all_ops() -> list[OpSchema]:
    load_plugins()
    return [_schemas[op_type] for op_type in sorted(_schemas)]


@contextlib.contextmanager
def all_or_nothing() -> Iterator[None]:
    """If the block raises, forget the ops and devices that it declared and what it registered for other ops."""
    schemas = [vars(schema) for schema in _schemas.values()]
    nested = [fields[name] for fields in schemas for name in ("kernels", "samples", "upgrades")]
    before = [(table, table.copy()) for table in (*tables, *schemas, *nested)]
    try:
        yield
    except BaseException:
        for table, contents in before:
            table.clear()
            (table.extend if isinstance(table, list) else table.update)(contents)
        note_change()
        raise
