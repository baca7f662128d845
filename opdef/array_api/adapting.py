"""NumPy 2 takes the standard's arguments, so most of the namespace is what opdef builds for NumPy's functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opdef.core.array_methods import check_device
from opdef.core.operand import Operand
from opdef.transforms.numpy_api.dispatch import build


def several_as(function: Callable[..., Any]) -> Callable[..., Any]:
    """Unlike NumPy's own, the function gives tensors for tensors that need no gradient, and for arrays."""

    @functools.wraps(function, ("__name__", "__doc__"), ())
    def standard(*args: Any, device: str | None = None, **kwargs: Any) -> Any:
        check_device(device)
        return build(function, args, kwargs)

    return standard


one_as: Callable[[Callable[..., Any]], Callable[..., Operand]] = several_as
