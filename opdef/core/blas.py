"""The threads of BLAS: how many the user allows, and fewer while opdef's own threads are at work."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from opdef.core.locks import loading, new_lock

_lock = new_lock()
_counts_before: list[dict[Any, int]] = []
"""For each limit in force, the threads that each library had. The first are the user's."""


def allowed_threads() -> int | None:
    """The limit that the user has set on NumPy's BLAS, by `threadpool_limits` or a variable such as OMP_NUM_THREADS."""
    with _lock:
        counts = _counts_before[0] if _counts_before else _counts()
    # SciPy's copy may have been loaded after a limit was set, or after Dask changed the environment.
    numpys = [count for library, count in counts.items() if "numpy" in library.filepath]
    if counts:
        return min(numpys or counts.values())
    # This BLAS cannot be asked, as Apple's cannot. The variable has a number for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(outermost) or None) if outermost.isdecimal() else None


@contextlib.contextmanager
def limit_blas_threads(count: int) -> Iterator[None]:
    """This never raises a library's count."""
    with _lock:
        before = _counts()
        _counts_before.append(before)
    try:
        with _lock:
            _set({library: count for library, threads in before.items() if threads > count})
        yield
    finally:
        # The count belongs to the whole process. Whichever run ends undoes the latest limit, so that runs
        # that overlap leave it as they found it.
        with _lock:
            if _counts_before:
                _set(_counts_before.pop())


def _counts() -> dict[Any, int]:
    return {library: library.num_threads for library in _libraries("scipy.linalg" in sys.modules)[0]}


def _set(counts: Mapping[Any, int]) -> None:
    if changes := {library: count for library, count in counts.items() if library.num_threads != count}:
        # From threadpoolctl 3.8, a thread that sets a count shuts all others out until it leaves a `with` block.
        with _libraries("scipy.linalg" in sys.modules)[1].limit():
            for library, count in changes.items():
                library.set_num_threads(count)


@functools.cache
def _libraries(_with_scipy: bool) -> tuple[list[Any], Any]:
    """Those that can use threads, and a controller of none. SciPy brings a second BLAS, which needs a new search."""
    with loading():
        from threadpoolctl import ThreadpoolController

        controller = ThreadpoolController()
    found = controller.select(user_api="blas").lib_controllers
    serial = controller.select(threading_layer=["disabled", "sequential"]).lib_controllers
    return [library for library in found if library.num_threads and library not in serial], controller.select(prefix=[])


def _lift_limits() -> None:
    """A forked child inherits the limits, but not the threads that would end them."""
    while _counts_before:
        _set(_counts_before.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lift_limits)
