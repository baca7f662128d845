"""Splits a kernel's work over threads."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from opdef.core.flags import current_flags

T = TypeVar("T")
# More pieces than threads, so that a core that something else slows down does not hold up the rest.
_PIECES_PER_THREAD = 4


def thread_count() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return current_flags().num_threads or available


def map_ranges(work: Callable[[int, int], T], count: int, grain: int) -> list[T]:
    """`work(start, stop)` over pieces of `range(count)`, in order. Pieces begin at multiples of `grain`.

    `work` must release the GIL to gain anything.
    """
    threads, grains = thread_count(), -(-count // grain)
    pieces = min(grains, threads * _PIECES_PER_THREAD)
    if threads == 1 or pieces <= 1:
        return [work(0, count)]
    edges = [min(count, grain * (grains * piece // pieces)) for piece in range(pieces + 1)]
    return list(_pool(threads).map(lambda span: work(*span), itertools.pairwise(edges)))


def limit_blas_threads(count: int) -> AbstractContextManager[Any]:
    limiter: AbstractContextManager[Any] = _blas_controller().limit(limits=count)
    return limiter


@functools.cache
def _blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@functools.lru_cache(maxsize=2)
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="opdef")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool, but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
