"""Splits work over threads."""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import functools
import os
from collections.abc import Callable
from typing import TypeVar

from opdef.core.blas import allowed_threads, limit_blas_threads
from opdef.core.flags import current_flags
from opdef.core.locks import imported
from opdef.core.machine import cpu_count

__all__ = ["limit_blas_threads", "map_ranges", "most_threads", "thread_count"]

T = TypeVar("T")
# More ranges than threads, so that a core that something else slows down does not hold up the rest.
_RANGES_PER_THREAD = 4

_sharing: contextvars.ContextVar[bool] = contextvars.ContextVar("opdef_sharing_threads", default=False)


def thread_count() -> int:
    """How many threads this code may use now. Unless the flag gives a number, a limit on BLAS holds for opdef too."""
    most = most_threads()
    return most if most == 1 or current_flags().num_threads else min(most, allowed_threads() or most)


def most_threads() -> int:
    """`thread_count` without asking BLAS, which is slow the first time. One, within a share of threaded work."""
    return 1 if _sharing.get() else current_flags().num_threads or cpu_count()


def map_ranges(work: Callable[[int, int], T], count: int, grain: int, most: int | None = None) -> list[T]:
    """`work(start, stop)` over `range(count)` in parts that begin at multiples of `grain`, in order.

    `work` must release the GIL to gain anything. If parts fail, the error is the earliest one's. A part is at
    `most` that long, give or take a grain, which bounds how long Ctrl-C waits.
    """
    grains = -(-count // grain)
    threads = thread_count() if grains > 1 else 1
    parts = min(grains, max(threads * _RANGES_PER_THREAD if threads > 1 else 1, count // most if most else 1))
    if parts <= 1:
        return [work(0, count)]
    edges = [min(count, grain * (grains * part // parts)) for part in range(parts + 1)]
    waiting = list(reversed(range(parts)))
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}

    def take_parts() -> None:
        _sharing.set(True)
        while True:
            try:
                part = waiting.pop()
            except IndexError:
                return
            try:
                results[part] = work(edges[part], edges[part + 1])
            except BaseException as error:
                errors[part if isinstance(error, Exception) else -1] = error
                waiting.clear()

    helpers = []
    # Once the main thread has ended, Python gives a pool no more work, and the caller takes every part.
    with contextlib.suppress(RuntimeError):
        for _ in range(min(threads, parts) - 1):
            helpers.append(_pool(threads - 1).submit(contextvars.copy_context().run, take_parts))
    try:
        contextvars.copy_context().run(take_parts)
    finally:
        waiting.clear()
        concurrent.futures.wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]
    return [results[part] for part in range(parts)]


@functools.lru_cache(maxsize=2)
def _pool(threads: int) -> concurrent.futures.Executor:
    pool: concurrent.futures.Executor = imported("concurrent.futures.thread").ThreadPoolExecutor(threads, "opdef")
    return pool


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool, but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
