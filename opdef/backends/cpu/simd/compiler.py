"""Compiles kernels once per dtype, whatever the sizes and strides, and keeps them on disk."""

from __future__ import annotations

import functools
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that compiled kernels call."""
    helper: Callable[..., Any] = numba.njit(error_model="numpy", forceinline=True)(function)
    return helper


def array_type(dtype: Any, ndim: int, writable: bool) -> Any:
    """Outputs are contiguous. Inputs may have any strides, so that one compiled kernel serves all."""
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C" if writable else "A", readonly=not writable)


@functools.cache
def compiled(function: Callable[..., Any], signature: tuple[Any, ...]) -> Callable[..., Any]:
    """`function` for these Numba argument types. It releases the GIL."""
    # Numba names cache files after the function and watches only its own source file. A name for each
    # signature keeps processes that compile at once apart, and covers changes to the helpers too.
    twin = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    folder = Path(function.__code__.co_filename).parent
    digest = hashlib.sha256(repr(signature).encode() + _sources_digest(folder)).hexdigest()[:16]
    twin.__qualname__ = f"{function.__name__}_{digest}"
    kernel: Callable[..., Any] = numba.njit(signature, cache=True, nogil=True, error_model="numpy")(twin)
    return kernel


@functools.cache
def _sources_digest(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).digest()
