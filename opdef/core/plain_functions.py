"""Functions served as `ops.<name>` that are no op type, because a node cannot hold what they take or do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from opdef.core.registry import check_may_replace

F = TypeVar("F", bound=Callable[..., Any])

plain_functions: dict[str, Callable[..., Any]] = {}


def plain_function(function: F) -> F:
    """Serve a typed function as `ops.<its name>`, in front of any op type of that name."""
    name = function.__name__
    check_may_replace(plain_functions.get(name), function, f"ops.{name}", replace=False)
    plain_functions[name] = function
    return function
