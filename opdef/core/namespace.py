"""What the names of `opdef.ops` stand for: ops, their in-place twins and plain functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opdef.core import registry
from opdef.core.errors import NotFoundError, suggestion
from opdef.core.first_release import RESERVED_FUNCTIONS
from opdef.core.functions import function_of
from opdef.core.in_place import twin_of
from opdef.core.plain_functions import plain_functions, users_functions
from opdef.core.schema import OpSchema


def function_named(name: str, asking_module: str) -> Callable[..., Any]:
    """What a user declared comes first, except inside opdef, which needs its own ops whatever users declare."""
    is_own_code = asking_module.startswith("opdef.")
    schema = registry.look_up(name, is_own_code)
    if not is_own_code and name in users_functions:
        return users_functions[name]
    is_users = schema is not None and not is_own_code and not schema.is_builtin
    if name in plain_functions and (name in RESERVED_FUNCTIONS or not is_users):
        return plain_functions[name]
    if (
        name.endswith("_")
        and (whole := registry.look_up(name[:-1], is_own_code))
        and whole.traits.in_place
        and not is_users
    ):
        return twin_of(whole)
    if schema is None:
        raise NotFoundError(f"there is no op {name!r}{suggestion(name, offered_names())}")
    return function_of(schema)


def offered_names() -> list[str]:
    return _names(lambda schema: not schema.traits.internal)


def exported_names() -> list[str]:
    """Internal ops too, so that making an op internal takes nothing from `from opdef.ops import *`."""
    return _names(lambda schema: True)


def _names(is_listed: Callable[[OpSchema], bool]) -> list[str]:
    schemas = list(filter(is_listed, registry.all_ops()))
    twins = (f"{schema.type}_" for schema in schemas if schema.traits.in_place)
    return sorted({*plain_functions, *users_functions, *twins, *(schema.type for schema in schemas)})
