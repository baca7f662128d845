"""What the scheduler that will run a graph has to offer."""

from __future__ import annotations

import sys
from typing import NamedTuple

import dask.array as da
import dask.base
import dask.config
import distributed
from dask.utils import parse_bytes

from opdef.backends.dask.versions import check_workers
from opdef.core.blas import allowed_threads
from opdef.core.flags import Flags
from opdef.core.machine import cpu_count, memory_bytes

# A task holds several blocks, and a worker the blocks that wait for their next task.
_BLOCKS_PER_TASK = 8


class Resources(NamedTuple):
    task_bytes: float
    """The most that one op may read and write in one task."""
    task_bytes_reason: str
    block_bytes: int
    """The largest block that leaves room for a task on each thread."""
    chunk_size: int
    """The block size that Dask is set to prefer."""
    worker_threads: int
    all_threads: int
    is_cluster: bool


def find_resources(flags: Flags) -> Resources:
    client = getattr(dask.base.get_scheduler(cls=da.Array), "__self__", None)
    is_cluster = isinstance(client, distributed.Client)
    by_address = client.scheduler_info(n_workers=-1)["workers"] if client and is_cluster else {}
    if workers := list(by_address.values()):
        check_workers(client, tuple(by_address))
    # A cluster that has no worker yet is taken to be like this machine.
    threads = [worker["nthreads"] for worker in workers] or [dask.config.get("num_workers", None) or cpu_count()]
    memories = [worker["memory_limit"] or memory_bytes() for worker in workers] or [memory_bytes()]
    task_bytes = min(memories) / 2
    reason = "half of the smallest worker's memory" if workers else "half of this machine's memory"
    shared = min(memory / 2 / count for memory, count in zip(memories, threads, strict=True))
    if flags.memory_limit is not None:
        task_bytes, reason, shared = flags.memory_limit, "memory_limit", min(shared, flags.memory_limit)
    chunk_size = parse_bytes(dask.config.get("array.chunk-size"))
    block_bytes = max(1, int(min(shared, sys.maxsize)) // _BLOCKS_PER_TASK)
    # Without workers the tasks run in this process, under the limit that the user set on it.
    worker_threads = min(threads) if workers else min(*threads, allowed_threads() or sys.maxsize)
    return Resources(task_bytes, reason, block_bytes, chunk_size, worker_threads, sum(threads), is_cluster)
