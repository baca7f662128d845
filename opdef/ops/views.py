"""Registers the two kernels of a view op from one function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from opdef import KernelContext, OpMaker, kernel
from opdef.extend import Array

F = TypeVar("F", bound=Callable[..., Any])


def view_kernel(op: type[OpMaker]) -> Callable[[F], F]:
    """A portable strided kernel, and a dense one that copies its result for `use_stride_kernel=False`."""

    def register(strided: F) -> F:
        @functools.wraps(strided)
        def dense(ctx: KernelContext, *inputs: Any, **attrs: Any) -> Array:
            views = strided(ctx, *inputs, **attrs)
            if isinstance(views, list):
                return [ctx.xp.asarray(view, copy=True) for view in views]
            return ctx.xp.asarray(views, copy=True)

        dense.__name__ = dense.__qualname__ = f"{strided.__name__}_dense"
        kernel(op, backend="any")(dense)
        return kernel(op, backend="any", layout="strided")(strided)

    return register
