"""Where NumPy's calls on operands and dims leave the core: the modules that serve them are loaded on first use."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from opdef.core.errors import InvalidArgumentError
from opdef.core.locks import imported, loading

NumpyName: TypeAlias = Callable[..., Any] | str
"""A function of NumPy or a ufunc of any library, or its full name, as in "scipy.special.erf"."""

homes: dict[str, str] = {}
"""`import opdef` fills in each module's name."""


@functools.cache
def serving(role: Literal["dispatch", "array_api"]) -> Any:
    return imported(homes[role])


@functools.cache
def resolved(name: NumpyName) -> Callable[..., Any]:
    with loading():
        function: Callable[..., Any] = pkgutil.resolve_name(name) if isinstance(name, str) else name
    return function


def numpy_names(given: NumpyName | Sequence[NumpyName], is_builtin: bool) -> tuple[NumpyName, ...]:
    """What an op gives as `numpy=`. A built-in's names stay text, so that declaring it does not import SciPy."""
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    return names if is_builtin else tuple(map(_overridable, names))


def _overridable(name: Any) -> Callable[..., Any]:
    try:
        function = resolved(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InvalidArgumentError(f"numpy={name!r} names no function: {error}") from None
    # A ufunc's method, such as `np.add.reduce`, is bound to it.
    if not (isinstance(getattr(function, "__self__", function), np.ufunc) or isinstance(function, type(np.sum))):
        raise InvalidArgumentError(
            f"numpy={name!r} would never reach the op: only ufuncs, and NumPy's functions that take arrays, "
            "hand their calls to other libraries"
        )
    return function
