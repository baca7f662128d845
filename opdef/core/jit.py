"""When a kernel that needs Numba is worth the wait.

Loading Numba takes a fraction of a second, and a first compile several. So such a kernel is chosen only
once the work that it would take over, summed over the runs of a plan, passes a threshold: a large job gets
it at once, a small one after some runs, and a first small result never waits.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from opdef.core.locks import imported

WORK_THRESHOLD_SECONDS = 0.01
# Calling a compiled kernel costs about this much, however little it does.
CALL_SECONDS = 30e-6


@dataclass
class RunCount:
    runs: int
    """How many runs a plan is being made for, this one included."""
    reconsider_at: float = math.inf
    """The number of runs at which a kernel that was put off would be chosen."""


_planning: ContextVar[RunCount | None] = ContextVar("opdef_run_count", default=None)


@contextlib.contextmanager
def planning_for(runs: int) -> Iterator[RunCount]:
    count = RunCount(runs)
    token = _planning.set(count)
    try:
        yield count
    finally:
        _planning.reset(token)


def repays_jit(seconds: float, overhead: float = 0) -> bool:
    """Whether to use Numba for work on which the reference kernels would spend about `seconds` a run.

    `overhead` is what calling them costs on top of that. It alone never makes a first run wait.
    """
    if seconds + overhead < CALL_SECONDS:
        return False
    count = _planning.get() or RunCount(1)
    needed = (
        1 if seconds >= WORK_THRESHOLD_SECONDS else max(2, math.ceil(WORK_THRESHOLD_SECONDS / (seconds + overhead)))
    )
    if count.runs < needed:
        count.reconsider_at = min(count.reconsider_at, needed)
        return False
    return has_numba()


@functools.cache
def has_numba() -> bool:
    try:
        numba = imported("numba")
    except ImportError:
        return False
    return not numba.config.DISABLE_JIT
