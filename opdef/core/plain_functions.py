"""Functions served as `ops.<name>` that are no op type, because a node cannot hold what they take or do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from opdef.core import registry
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.first_release import RESERVED_FUNCTIONS, RESERVED_TYPES
from opdef.core.node import current_origin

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
            return function(*args, **kwargs)
        except OpdefError as error:
            raise error.at(name, current_origin()) from error.__cause__

    if not is_builtin and name in RESERVED_FUNCTIONS | RESERVED_TYPES:
        raise InvalidArgumentError(f"ops.{name} is already defined by opdef; give the function another name")
    table = plain_functions if is_builtin else users_functions
    registry.check_may_replace(table.get(name), function, f"ops.{name}", replace=False)
    table[name] = located
    return located
