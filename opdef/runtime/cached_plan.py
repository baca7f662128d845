"""The plan for one kind of run, and when to make it again."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping
from typing import NamedTuple

from opdef.core.collector import collector_paused
from opdef.core.devices import Device
from opdef.core.dims import DimLike
from opdef.core.jit import planning_for
from opdef.core.operand import Operand
from opdef.graph.program import Program
from opdef.runtime.feeds import FeedSignature, bind_dims
from opdef.runtime.folded import FoldedValues, has_room
from opdef.runtime.lowered import LoweredGraph
from opdef.runtime.lowering import lower, lower_phase
from opdef.runtime.open_sizes import Resizer
from opdef.runtime.passes import NO_EFFORT, Effort, run_passes
from opdef.runtime.passes.constants import MAX_FOLDED_BYTES, SMALL_BYTES, Folding
from opdef.runtime.peaks import plan_within_bounds
from opdef.runtime.phased_plan import PhasedPlan, Signature, SizedPhase
from opdef.runtime.phases import split_into_phases
from opdef.runtime.plan import Folded, Plan
from opdef.runtime.planner import make_plan
from opdef.runtime.scope import Snapshot

# A training step gets its kernels once, as if for this many runs. If they changed on the way, a run that
# was resumed from a file would round otherwise than one that went on.
TRAINING_RUNS = 100


class PlanFamily:
    """The cached plans of one Executor."""

    def __init__(self) -> None:
        self.folded = FoldedValues()
        self.members: weakref.WeakValueDictionary[int, CachedPlan] = weakref.WeakValueDictionary()

    def folded_for(self, snapshot: Snapshot) -> list[Folded]:
        """What the plans keep, once those that folded other versions of the parameters have let go of them."""
        # `valuerefs` is one atomic copy, so another thread may add a plan meanwhile.
        plans = [member.current(snapshot) for ref in self.members.valuerefs() if (member := ref())]
        return [plan.folded for plan in plans if plan]


class _Terms(NamedTuple):
    """With the same terms, planning gives the same steps."""

    runs: int
    folds_parameters: bool


class CachedPlan:
    """A program only grows, so a plan stays right however much is added after it.

    It is made again when enough runs have passed to repay a compiled kernel, and once, without folding
    parameters, if a parameter that it folded changes. Neither happens at the price of a refused run.
    """

    def __init__(
        self,
        family: PlanFamily,
        program: Program,
        fetches: tuple[str, ...],
        signature: Signature,
        place: Device,
        optimize: bool,
        return_numpy: bool,
        *_also_depends_on: object,
        phase: SizedPhase | None = None,
        open_dims: Mapping[str, str] = {},
    ) -> None:
        self._program, self._place, self._optimize, self._return_numpy = program, place, optimize, return_numpy
        self._fetches = [program.var(name) for name in fetches]
        self._feeds = {program.var(name): FeedSignature(tuple(shape), device) for name, shape, device in signature}
        self._views = [position for position, fetch in enumerate(self._fetches) if _is_view_of_data(fetch)]
        self._phase, self._open_dims = phase, open_dims
        self._plan: Plan | None = None
        self._terms: _Terms | None = None
        self._reconsider_at = 0.0
        self._parameters_are_steady = phase is None or phase.folds_parameters
        self.runs = 0.0
        self._family = family
        family.members[id(self)] = self

    def count_run(self) -> None:
        self.runs += 1

    def current(self, snapshot: Snapshot) -> Plan | None:
        plan = self._plan
        if plan and plan.assumed and not plan.holds_for(snapshot):
            self._parameters_are_steady, self._plan, plan = False, None, None
        return plan

    def for_next_run(self, snapshot: Snapshot, limit: float) -> Plan:
        plan = self.current(snapshot)
        if plan is None or self.runs + 1 >= self._reconsider_at:
            terms = _Terms(int(self.runs) + 1, self._parameters_are_steady)
            with collector_paused():
                plan, reconsider_at = self._make(terms, snapshot, limit)
                if plan.peak_bytes > limit and self._terms:
                    terms = self._terms
                    plan, _ = self._make(terms, snapshot, limit)
            self._plan, self._reconsider_at = plan, reconsider_at
            self._terms = terms if plan.peak_bytes <= limit else None
        return plan

    def _make(self, terms: _Terms, snapshot: Snapshot, limit: float) -> tuple[Plan, float]:
        """The plan, and the run at which to make it again."""
        phase = self._phase
        if phase is None and not self._open_dims and (phases := split_into_phases(self._program, self._fetches)):
            return PhasedPlan(
                self._place, phases, bind_dims(self._feeds), self._feeds, self._for_phase, limit
            ), math.inf
        others = self._family.folded_for(snapshot)
        moments = []
        sizes: dict[str, DimLike] = {}

        def lowered() -> LoweredGraph:
            if phase is None:
                return lower(self._program, self._fetches, self._feeds, self._place, self._open_dims)
            graph, found = lower_phase(phase.phase, self._feeds, self._place, phase.sizes)
            sizes.update(found)
            return graph

        def planned(graph: LoweredGraph, effort: Effort) -> Plan:
            for most_bytes in MAX_FOLDED_BYTES, SMALL_BYTES:
                folding = Folding(snapshot if terms.folds_parameters else None, most_bytes)
                with planning_for(TRAINING_RUNS if graph.updates else terms.runs) as count:
                    run_passes(graph, effort, folding, count)
                folded = self._family.folded.share(graph, folding)
                if most_bytes == SMALL_BYTES or not folded.results or has_room(folded, others):
                    break
                folding.release(folding.kept)
                graph = lowered()
            moments.append(count.reconsider_at)
            plan = make_plan(graph, self._feeds, self._return_numpy, self._views, phase is None or phase.is_last)
            plan.assumed, plan.folded, plan.sizes = folding.assumed, folded, sizes
            plan.resizer = Resizer(plan, graph) if self._open_dims else None
            folding.release(folding.kept)
            return plan

        if not self._optimize:
            plan = planned(lowered(), NO_EFFORT)
        elif phase and phase.phase.tells_sizes:
            plan = planned(lowered(), Effort(simplifies=False))
        else:
            plan = plan_within_bounds(lowered, planned, limit)
        # Each kernel has its own moment, and planning anew for every one would cost more than it saves.
        return plan, math.inf if plan.updates else max(min(moments), 2 * terms.runs)

    def _for_phase(self, phase: SizedPhase, signature: Signature) -> CachedPlan:
        return CachedPlan(
            self._family, self._program, (), signature, self._place, self._optimize, self._return_numpy, phase=phase
        )


def _is_view_of_data(variable: Operand) -> bool:
    """Whether the user's own view ops, one at least, lead to `variable` from a variable that no op computes."""
    if variable.producer is None:
        return False
    while node := variable.producer:
        read = node.read_operands()
        is_backward = node.origin is not None and node.origin.gradient_of is not None
        if is_backward or len(read) != 1 or not any(kernel.is_view for kernel in node.schema.kernels):
            return False
        (variable,) = read
    return True
