"""Compiles kernels once per dtype, whatever the sizes and strides, and keeps them on disk."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba

from opdef.core.locks import loading, new_lock

_NATIVE_ONLY = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# Threads that need the same kernel wait for one compilation.
_lock = new_lock()


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A short helper that compiled kernels call."""
    helper: Callable[..., Any] = numba.njit(forceinline=True, **_NATIVE_ONLY)(function)
    return helper


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper with loops of its own, of which one copy serves every call."""
    helper: Callable[..., Any] = numba.njit(**_NATIVE_ONLY)(function)
    return helper


def array_type(dtype: Any, ndim: int, writable: bool) -> Any:
    """Outputs are contiguous. Inputs may have any strides, so that one compiled kernel serves all."""
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C" if writable else "A", readonly=not writable)


def compiled(function: Callable[..., Any], signature: tuple[Any, ...]) -> Callable[..., Any]:
    """`function` for these Numba argument types. It releases the GIL."""
    with loading(), _lock:
        kernel: Callable[..., Any] = _compile(function, signature, from_python=True)
    return kernel


def compiled_address(function: Callable[..., Any], signature: tuple[Any, ...]) -> int:
    """The address of `function` as a C function, for other compiled code to call."""
    with loading(), _lock:
        (result,) = _compile(function, signature, from_python=False).overloads.values()
        return int(numba.types.CompileResultWAP(result).address)


@functools.cache
def _compile(function: Callable[..., Any], signature: tuple[Any, ...], from_python: bool) -> Any:
    def dispatcher_with(cache: Any) -> Any:
        dispatcher = numba.njit(
            nogil=from_python, error_model="numpy", no_cpython_wrapper=not from_python, no_cfunc_wrapper=from_python
        )(function)
        if cache:
            dispatcher._cache = cache
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    # The cache rests on private parts of Numba, which any release may change.
    with contextlib.suppress(Exception):
        from opdef.backends.cpu.simd.disk_cache import DiskCache

        return dispatcher_with(DiskCache(function))
    return dispatcher_with(None)
