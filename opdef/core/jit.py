"""When generated code is worth the wait.

Compiling takes from tens of milliseconds to a second. A first run waits for it only if that run ends sooner. A plan
that is run again is taken to have many more runs ahead, and gets its code once those would repay it.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from opdef.core.locks import loading

# Loading the generator and LLVM. It always counts, so that a choice does not depend on what ran before.
LOAD_SECONDS = 0.06
# Calling generated code costs about this much, however little it does.
CALL_SECONDS = 10e-6
PATIENCE = 1.0
"""What compiling is taken to cost, in multiples of the estimate."""
RUNS_AHEAD_PER_RUN = 8
TOO_FEW_RUNS = "the runs so far would not repay it"


@dataclass
class RunCount:
    runs: int
    """How many runs a plan is being made for, this one included."""
    reconsider_at: float = math.inf
    """The number of runs at which code that was put off would be chosen."""


_planning: ContextVar[RunCount | None] = ContextVar("opdef_run_count", default=None)


@contextlib.contextmanager
def planning_for(runs: int) -> Iterator[RunCount]:
    count = RunCount(runs)
    token = _planning.set(count)
    try:
        yield count
    finally:
        _planning.reset(token)


def _runs_to_repay(saving: float, cost: float) -> float:
    if saving >= PATIENCE * cost:
        return 1
    return max(2, math.ceil(PATIENCE * cost / (RUNS_AHEAD_PER_RUN * saving))) if saving > 0 else math.inf


def would_repay(saving: float, cost: float) -> bool:
    """Whether it is time to spend `cost` seconds once, in order to save `saving` in each run."""
    return (_planning.get() or RunCount(1)).runs >= _runs_to_repay(saving, cost)


def reconsider_when_repaid(saving: float, cost: float) -> None:
    if count := _planning.get():
        count.reconsider_at = min(count.reconsider_at, _runs_to_repay(saving, cost))


def repays_compiling(saving: float, cost: float) -> bool:
    """If it does not yet, the plan is made again when it does."""
    if not would_repay(saving, cost):
        reconsider_when_repaid(saving, cost)
        return False
    return has_llvm()


@dataclass
class Tally:
    """For work whose amount shows only as it runs: it gets its code once it has taken as long as compiling would."""

    cost: float
    spent: float = 0

    def add(self, seconds: float) -> bool:
        """Count what the reference kernels take, by estimate. Returns whether it is time to compile."""
        self.spent += seconds
        return self.spent > self.cost


@functools.cache
def has_llvm() -> bool:
    with loading():
        return importlib.util.find_spec("llvmlite") is not None
