"""How much memory and how many CPUs this process may use, within the limits of its container, job or service.

psutil knows nothing of control groups, and joblib and Dask read only the root one.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from opdef.core.locks import imported

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIPS = Path("/proc/self/cgroup")


def _own_group(controller: str) -> PurePosixPath:
    """Each line is "number:controllers:path". That of version 2 names no controller."""
    with contextlib.suppress(OSError):
        for line in os.fsdecode(MEMBERSHIPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                return PurePosixPath(path.lstrip("/"))
    return PurePosixPath()


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for the process's control group and each one above it that sets a limit."""
    group = _own_group(controller)
    # A container may have its own group mounted as the root, so that the longer paths do not exist.
    for folder in (group, *group.parents):
        with contextlib.suppress(OSError, ValueError):
            words = [word for name in files for word in (CGROUP / controller / folder / name).read_bytes().split()]
            if min(numbers := [int(word) for word in words]) > 0:
                yield numbers


@functools.cache
def memory_bytes() -> float:
    if not hasattr(os, "sysconf"):
        return int(imported("psutil").virtual_memory().total)
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


@functools.cache
def _cpu_quota() -> int | None:
    shares = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((math.ceil(quota / period) for quota, period in shares), default=None)


def cpu_count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _cpu_quota() or allowed)


def keep_freed_memory(size: int) -> None:
    """Keep glibc from returning a run's memory to the system, only to fault each page in again at the next run.

    It keeps twice the largest block that was freed, if that is under 32 MiB. This block is never touched.
    """
    np.empty(min(size, 31 * 2**20), "uint8")
