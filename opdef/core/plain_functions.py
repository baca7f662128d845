"""Functions served as `ops.<name>` that are no op type, because a node cannot hold what they take or do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from opdef.core import registry
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.first_release import RESERVED_FUNCTIONS, RESERVED_TYPES
from opdef.core.node import Builder, active_builder, building, current_origin, default_builder
from opdef.core.plugins import load_built_ins

P = ParamSpec("P")
R = TypeVar("R")

plain_functions: dict[str, Callable[..., object]] = {}
"""opdef's own."""
users_functions: dict[str, Callable[..., object]] = {}
registry.tables.append(users_functions)


def plain_function(function: Callable[P, R]) -> Callable[P, R]:
    """Serve a typed function as `ops.<its name>`, in front of any op type of that name.

    An `OpdefError` that it raises gets its name and its caller's line.
    """
    name, is_builtin = function.__name__, registry.is_builtin(function)

    @functools.wraps(function)
    def located(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            if (builder := _builder_to_enter([*args, *kwargs.values()])) is None:
                return function(*args, **kwargs)
            with building(builder):
                return function(*args, **kwargs)
        except OpdefError as error:
            raise error.at(name, current_origin()) from error.__cause__

    if not is_builtin and name in RESERVED_FUNCTIONS | RESERVED_TYPES:
        raise InvalidArgumentError(f"ops.{name} is already defined by opdef; give the function another name")
    table = plain_functions if is_builtin else users_functions
    registry.check_may_replace(table.get(name), function, f"ops.{name}", replace=False)
    table[name] = located
    return located


def built_in_function(name: str) -> Callable[..., Any]:
    load_built_ins()
    return plain_functions[name]


def _builder_to_enter(args: list[Any]) -> Builder | None:
    """Outside a `program_guard`, a call such as `ops.zeros(3)` must still join the program of the arguments."""
    if active_builder() is not None or any(map(callable, args)):
        return None
    leaves = (leaf for arg in args for leaf in (arg if isinstance(arg, tuple) else (arg,)))
    builder = next((leaf.builder for leaf in leaves if hasattr(leaf, "producer")), None)
    return None if builder is default_builder() else builder
