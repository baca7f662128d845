"""How much memory and how many CPUs this process may use, a container's limits included."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def _limit(*files: str) -> list[int]:
    """The numbers in these control-group files, or none if one is missing or says that there is no limit."""
    with contextlib.suppress(OSError, ValueError):
        numbers = [int(word) for name in files for word in (CGROUP / name).read_bytes().split()]
        if min(numbers) > 0:
            return numbers
    return []


@functools.cache
def memory_bytes() -> float:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    return min([physical, *_limit("memory.max"), *_limit("memory/memory.limit_in_bytes")])


@functools.cache
def _cpu_quota() -> int | None:
    share = _limit("cpu.max") or _limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return math.ceil(share[0] / share[1]) if share else None


def cpu_count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _cpu_quota() or allowed)
