"""The plan for one kind of run, and when to make it again."""

from __future__ import annotations

import math

from opdef.core.collector import collector_paused
from opdef.core.devices import Device
from opdef.core.jit import planning_for
from opdef.core.operand import Operand
from opdef.graph.program import Program
from opdef.runtime.feeds import FeedSignature
from opdef.runtime.lowering import lower
from opdef.runtime.passes import run_passes
from opdef.runtime.plan import Plan
from opdef.runtime.planner import make_plan
from opdef.runtime.scope import Scope

# A training step gets its kernels once, as if for this many runs. If they changed on the way, a run that
# was resumed from a file would round otherwise than one that went on.
TRAINING_RUNS = 20


class CachedPlan:
    """A program only grows, so a plan stays right however much is added after it.

    It is made again when enough runs have passed to repay a compiled kernel, and once, without folding
    parameters, if a parameter that it folded changes.
    """

    def __init__(
        self,
        program: Program,
        fetches: tuple[str, ...],
        signature: tuple[tuple[str, tuple[int, ...], Device], ...],
        place: Device,
        optimize: bool,
        return_numpy: bool,
        *_also_depends_on: object,
    ) -> None:
        self._program, self._place, self._optimize, self._return_numpy = program, place, optimize, return_numpy
        self._fetches = [program.var(name) for name in fetches]
        self._feeds = {program.var(name): FeedSignature(tuple(shape), device) for name, shape, device in signature}
        self._plan: Plan | None = None
        self._reconsider_at = 0.0
        self._parameters_are_steady = True
        self.runs = 0

    def for_next_run(self, scope: Scope) -> Plan:
        plan = self._plan
        if plan and plan.assumed and any(scope._read(p) is not value for p, value in plan.assumed.items()):
            self._parameters_are_steady, plan = False, None
        if plan is None or self.runs + 1 >= self._reconsider_at:
            with collector_paused():
                plan = self._make(scope)
        return plan

    def _make(self, scope: Scope) -> Plan:
        graph = lower(self._program, self._fetches, self._feeds, self._place)
        with planning_for(TRAINING_RUNS if graph.updates else self.runs + 1) as count:
            run_passes(graph, self._optimize, scope if self._parameters_are_steady else None, count)
        views = [position for position, fetch in enumerate(self._fetches) if _is_view_of_data(fetch)]
        plan = make_plan(graph, self._feeds, self._return_numpy, views)
        # Each kernel has its own moment, and planning anew for every one would cost more than it saves.
        self._plan, self._reconsider_at = plan, math.inf if graph.updates else max(count.reconsider_at, 2 * count.runs)
        return plan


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
