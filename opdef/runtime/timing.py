"""Times the steps of a run, and those of the plans that run inside them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from opdef.core.devices import Device
from opdef.runtime.steps import Step


class _Row(NamedTuple):
    node: str
    op_type: str
    kernel: str
    seconds: float


class StepTime(_Row):
    calls: int = 1
    """How often it ran. `seconds` is their sum, over all threads."""
    inside: Sequence[StepTime] = ()
    """The steps of its bodies, or of its pieces."""


class Timer:
    def __init__(self) -> None:
        self._inside: dict[Step, Timer] = {}
        # A list, since threads can append to one without a lock.
        self._seconds: list[float] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = current_timer.set(self)
        try:
            yield
        finally:
            current_timer.reset(token)

    @contextlib.contextmanager
    def timing(self, step: Step, place: Device) -> Iterator[None]:
        timer = self._inside.get(step) or self._inside.setdefault(step, Timer())
        with timer.running():
            start = time.perf_counter()
            yield
            place.synchronize()
            timer._seconds.append(time.perf_counter() - start)

    def steps(self) -> list[StepTime]:
        found = []
        for step, timer in self._inside.items():
            found.append(StepTime(str(step).partition("  # ")[0], step.op_type, step.kernel_name, sum(timer._seconds)))
            found[-1].calls, found[-1].inside = len(timer._seconds), timer.steps()
        return found


current_timer: ContextVar[Timer | None] = ContextVar("opdef_timer", default=None)
