"""Runs the body of a node on arrays, for its kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opdef.core import registry
from opdef.core.closed import Graph
from opdef.core.context import set_body_planner
from opdef.core.devices import HOST, Array, Device
from opdef.core.errors import InvalidArgumentError
from opdef.core.flags import current_flags
from opdef.core.jit import RUNS_AHEAD_PER_RUN
from opdef.core.literals import to_array
from opdef.core.meta import TensorMeta
from opdef.graph.program import program_of
from opdef.runtime.cached_plan import CachedPlan, PlanFamily
from opdef.runtime.plan import Plan
from opdef.runtime.scope import Scope


class BodyPlan:
    """A graph whose sizes are all known, planned as a program is."""

    def __init__(self, graph: Graph, place: Device, optimize: bool, runs: int = 0) -> None:
        self._graph, self._place, self._optimize, self._runs = graph, place, optimize, runs
        self._cached: CachedPlan | None = None
        self._scope, flags = Scope(), current_flags()
        self._limit, self._check_nan_inf = flags.memory_limit or np.inf, flags.check_nan_inf

    def _cached_plan(self) -> CachedPlan:
        """It is made on demand, since some bodies never run."""
        if self._cached is None:
            program = program_of(self._graph)
            self._inputs = [(name, program.var(name).meta) for name in program.feed_names]
            signature = tuple((name, meta.shape, _home(meta, self._place)) for name, meta in self._inputs)
            fetches = tuple(program.fetch_names)
            cached = CachedPlan(PlanFamily(), program, fetches, signature, self._place, self._optimize, False)
            cached.runs, self._cached = self._runs, cached
        return self._cached

    @property
    def plan(self) -> Plan:
        return self._cached_plan().for_next_run({}, self._limit)

    @property
    def peak_bytes(self) -> int:
        return self.plan.peak_bytes

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        plan = self.plan
        feeds = {
            name: self._checked(name, meta, array) for (name, meta), array in zip(self._inputs, arrays, strict=True)
        }
        # The loop may end at any step, so only the steps so far count.
        self._cached_plan().runs += 1 / RUNS_AHEAD_PER_RUN
        return plan.run(feeds, self._scope, self._check_nan_inf)

    def __str__(self) -> str:
        return str(self.plan)

    def _checked(self, name: str, meta: TensorMeta, array: Array) -> Array:
        """Compiled kernels take the shapes and dtypes that were planned on trust."""
        if type(array) is np.ndarray and self._place is HOST and (array.shape, array.dtype) == meta:
            return array
        home = _home(meta, self._place)
        if home is HOST or not home.holds(array):
            is_typed = isinstance(array, np.ndarray | np.generic)
            array = home.to_device(to_array(array, f"argument {name!r}", None if is_typed else meta.dtype))
        if home.meta_of(array) != meta:
            raise InvalidArgumentError(f"it takes {name!r} as {meta}, but the kernel gave {home.meta_of(array)}")
        return array


def _home(meta: TensorMeta, place: Device) -> Device:
    return place if meta.dtype in place.native_dtypes else HOST


def _plan_body(graph: Graph, place: Device, optimize: bool) -> BodyPlan:
    """A graph keeps its latest plan for each device and effort."""
    terms = current_flags(), registry.generation
    known = graph.cache.get((place, optimize))
    if known is None or known[0] != terms:
        known = graph.cache[place, optimize] = terms, BodyPlan(graph, place, optimize)
    plan: BodyPlan = known[1]
    return plan


set_body_planner(_plan_body)
