"""Compiled kernels on disk. A cache that is missing, read-only, stale or damaged costs only time.

Numba's own cache fails on a truncated file or a full disk, runs whatever machine code a damaged file holds, and
misses changes to the helpers in other files.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.compiler import CompileResult


class DiskCache(caching.NullCache):
    """One file for each function, signature and processor, led by a digest of its contents and of the sources."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for path in self._paths(signature, context.codegen()):
            with contextlib.suppress(OSError):
                digest, _, contents = path.read_bytes().partition(b"\n")
                if digest == self._digest(path, contents):
                    return CompileResult._rebuild(context, *pickle.loads(contents))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # Such code holds addresses that mean nothing in another process.
        if result.library.has_dynamic_globals:
            return
        contents = serialize.dumps(result._reduce())
        for path in self._paths(signature, result.codegen):
            with contextlib.suppress(OSError):
                _replace(path, self._digest(path, contents) + b"\n" + contents)
                return

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        key = repr((self._function.__module__, signature, codegen.magic_tuple(), sys.implementation.cache_tag))
        name = f"{self._function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.kernel"
        return [folder / name for folder in cache_folders()]

    def _digest(self, path: Path, contents: bytes) -> bytes:
        sources = [_sources_digest(Path(file).parent) for file in (__file__, inspect.getfile(self._function))]
        versions = repr((path.name, numba.__version__, llvmlite.__version__, np.__version__)).encode()
        return hashlib.sha256(b"".join([*sources, versions, contents])).hexdigest().encode()


def cache_folders() -> list[Path]:
    """Where kernels are looked for, in order. A new one goes to the first that can be written to."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "opdef")]
    return [Path(__file__).parent / "__pycache__", Path(caching.AppDirs("opdef", appauthor=False).user_cache_dir)]


def _replace(path: Path, contents: bytes) -> None:
    """Other processes see the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(contents)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@functools.cache
def _sources_digest(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).digest()
