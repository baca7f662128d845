"""A plan: the steps that compute some fetches from feeds of known shapes."""

from __future__ import annotations

import enum
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opdef.core.devices import HOST, Array, Device, Resident, read_only
from opdef.core.dims import DimLike
from opdef.graph.variable import Variable
from opdef.runtime.scope import Scope, Snapshot, read_parameter
from opdef.runtime.steps import Step
from opdef.runtime.timing import current_timer


class Handover(enum.Enum):
    """How a result becomes the caller's."""

    MOVE = enum.auto()
    COPY = enum.auto()
    FEED_VIEW = enum.auto()
    AS_IT_IS = enum.auto()
    """For a later phase of the run, which treats it as a feed."""


@dataclass(frozen=True)
class Result:
    register: int
    device: Device
    handover: Handover
    feed: str = ""
    """For a view of a feed, the feed's name."""


class Folded(NamedTuple):
    """The large values that a plan has folded, and the constants and parameters that they came from."""

    sources: frozenset[Resident] = frozenset()
    results: frozenset[Resident] = frozenset()


@dataclass
class Plan:
    place: Device
    registers: list[Any] = field(default_factory=list)
    """What each run starts from: constants, and the metas of shape-only inputs."""
    feeds: list[tuple[str, int, Device]] = field(default_factory=list)
    parameters: list[tuple[Variable, int, Device]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    updates: dict[str, Result] = field(default_factory=dict)
    assumed: Mapping[Variable, Resident] = field(default_factory=dict)
    """The plan is right only while these parameters have these values."""
    folded: Folded = field(default_factory=Folded)
    peak_bytes: int = 0
    sizes: Mapping[str, DimLike] = field(default_factory=dict)
    """For a phase of a run, the size of each dim name that it knows."""
    why_not_compiled: str = ""
    resizer: Any = None
    """For a plan with open dims, what makes it serve other sizes."""
    verified: bool = False
    """Whether a run has confirmed that every kernel returns what was inferred."""

    def holds_for(self, snapshot: Snapshot) -> bool:
        return all(snapshot.get(x.name, x.stored) is value for x, value in self.assumed.items())

    def run(
        self,
        feeds: Mapping[str, Array],
        scope: Scope,
        check_nan_inf: bool,
        snapshot: Snapshot | None = None,
    ) -> list[Array]:
        """A plan that has folded parameters needs the `snapshot` that it was seen to hold for."""
        if not self.updates:
            return self._run(feeds, scope, check_nan_inf, scope._snapshot() if snapshot is None else snapshot)
        with scope._updating:
            return self._run(feeds, scope, check_nan_inf, scope._snapshot())

    def _run(
        self,
        feeds: Mapping[str, Array],
        scope: Scope,
        check_nan_inf: bool,
        snapshot: Snapshot,
    ) -> list[Array]:
        registers = self.registers.copy()
        for name, register, device in self.feeds:
            registers[register] = read_only(feeds[name]) if device is HOST else feeds[name]
        read = {parameter.name: value for parameter, value in self.assumed.items()} if self.assumed else {}
        for parameter, register, device in self.parameters:
            read[parameter.name] = value = read_parameter(parameter, snapshot)
            registers[register] = value.on(device)
        self._run_steps(registers, check_nan_inf)
        results = [_hand_over(result, registers[result.register], feeds) for result in self.results]
        if read or self.updates:
            updated = {
                name: Resident(_hand_over(update, registers[update.register], feeds), update.device)
                for name, update in self.updates.items()
            }
            scope._commit(read, updated)
        return results

    def evaluate(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Run as part of another plan, which has guarded the feeds and will copy the results."""
        registers = self.registers.copy()
        for name, register, _ in self.feeds:
            registers[register] = feeds[name]
        self._run_steps(registers, False)
        return [registers[result.register] for result in self.results]

    # Non-finite values are ordinary results; `check_nan_inf` is the way to find where they arise.
    @np.errstate(all="ignore")
    def _run_steps(self, registers: list[Any], check_nan_inf: bool) -> None:
        verified, timer = self.verified, current_timer.get()
        for step in self.steps:
            try:
                if timer:
                    with timer.timing(step, self.place):
                        (step.run if verified else step.run_checked)(registers)
                elif verified:
                    step.run(registers)
                else:
                    step.run_checked(registers)
                if check_nan_inf:
                    step.check_finite(registers)
            except Warning:
                raise
            except Exception as error:
                error = step.failure(error)
                raise error from error.__cause__
            for register in step.frees:
                registers[register] = None
        self.verified = True

    def __str__(self) -> str:
        header = f"plan on {self.place.name}: {len(self.steps)} steps, predicted peak {self.peak_bytes:,} bytes"
        header += f"; not compiled: {self.why_not_compiled}" if self.why_not_compiled else ""
        return "\n".join([header, *(textwrap.indent(str(step), "  ") for step in self.steps)])


def _hand_over(result: Result, array: Array, feeds: Mapping[str, Array]) -> Array:
    if result.device is not HOST or result.handover is Handover.AS_IT_IS:
        return result.device.copy(array) if result.handover is Handover.COPY else array
    if result.handover is Handover.FEED_VIEW:
        feed = feeds[result.feed]
        if 0 not in array.strides and np.may_share_memory(array, feed):
            # Kernels saw the feed through a read-only view; the caller's view is as NumPy's would be.
            array = array.view()
            array.flags.writeable = feed.flags.writeable
            return array
    elif result.handover is Handover.MOVE and array.flags.writeable:
        return array
    return array.copy()
