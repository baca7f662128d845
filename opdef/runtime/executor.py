"""The Executor: plans a program once for each kind of run, and runs the plan."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from opdef.core import registry
from opdef.core.context import warned_in_run
from opdef.core.devices import HOST, Array, get_device
from opdef.core.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from opdef.core.flags import Flags, current_flags
from opdef.core.machine import memory_bytes
from opdef.core.threads import limit_blas_threads
from opdef.graph.program import Program, Reference
from opdef.runtime.cached_plan import CachedPlan
from opdef.runtime.feeds import prepare_feed
from opdef.runtime.remote import RemoteDevice, Request
from opdef.runtime.scope import Scope
from opdef.runtime.shared_plans import PlanLibrary, SharedPlan
from opdef.runtime.timing import StepTime, Timer

PLAN_CACHE_SIZE = 64
Feed: TypeAlias = Mapping[str, Any] | Mapping[Any, Any]
FetchList: TypeAlias = Reference | Sequence[Reference]


class Executor:
    """Runs programs on one device.

    Args:
        place: "cpu", "gpu", "dask", or the name of a registered device.
        optimize: False runs only reference kernels, one by one: the oracle for every optimisation.

    Attributes:
        scope: The current values of the parameters, by name.
    """

    def __init__(self, place: str = "cpu", optimize: bool = True) -> None:
        device = get_device(place)
        self._place = device.name
        self._remote = device.runner(optimize) if isinstance(device, RemoteDevice) else None
        self._optimize = optimize
        self._default_memory_limit = memory_bytes() if device is HOST else math.inf
        self.scope = Scope()
        self._cached_plan = functools.lru_cache(PLAN_CACHE_SIZE)(PlanLibrary().plans_for)

    @property
    def place(self) -> str:
        return self._place

    def run(
        self,
        program: Program,
        feed: Feed | None = None,
        fetch_list: FetchList | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Compute the variables in `fetch_list`, running only what they need.

        Args:
            feed: A value for each `data` variable that is needed, by name or by variable.
            fetch_list: Variables or names; by default, `program.fetch_names`.
            return_numpy: False leaves the results on the device.
        """
        if self._remote:
            return self._remote.run(_request(program, feed, fetch_list), self.scope, return_numpy)
        return self._run(program, feed, fetch_list, return_numpy)

    def profile(
        self, program: Program, feed: Feed | None = None, fetch_list: FetchList | None = None
    ) -> list[StepTime]:
        """Run as `run` does, and return the time of each step. A first run includes checks and compiling.

        Each has `node`, `op_type`, `kernel`, `seconds` and `calls`. That of a loop or a stretch has more `inside`.
        """
        if self._remote:
            raise UnimplementedError(f'place="{self._place}" has no profile; profile one chunk of the feeds on "cpu"')
        timer = Timer()
        self._run(program, feed, fetch_list, True, timer)
        return timer.steps()

    def _run(
        self,
        program: Program,
        feed: Feed | None,
        fetch_list: FetchList | None,
        return_numpy: bool,
        timer: Timer | None = None,
    ) -> list[Any]:
        flags = current_flags()
        cached, arrays = self._prepare(program, feed, fetch_list, return_numpy, flags)
        snapshot, limit = self.scope._snapshot(), flags.memory_limit or self._default_memory_limit
        plan = cached.for_next_run(snapshot, limit)
        cached.count_run()
        if plan.peak_bytes > limit:
            source = "" if flags.memory_limit else ", what this machine or container has"
            raise ResourceExhaustedError(
                f"the run needs {plan.peak_bytes:,} bytes at its peak, but memory_limit is {limit:,}{source}; "
                "feed smaller batches or raise the limit"
            )
        token = warned_in_run.set(set())
        try:
            if flags.num_threads is None and timer is None:
                return plan.run(arrays, self.scope, flags.check_nan_inf, snapshot)
            with contextlib.ExitStack() as around:
                if flags.num_threads is not None:
                    around.enter_context(limit_blas_threads(flags.num_threads))
                if timer:
                    around.enter_context(timer.running())
                return plan.run(arrays, self.scope, flags.check_nan_inf, snapshot)
        finally:
            warned_in_run.reset(token)

    def explain(
        self,
        program: Program,
        feed: Feed | None = None,
        fetch_list: FetchList | None = None,
        return_numpy: bool = True,
    ) -> str:
        """The plan that `run` would follow, with each node's kernel."""
        if self._remote:
            return self._remote.explain(_request(program, feed, fetch_list))
        flags = current_flags()
        cached, _ = self._prepare(program, feed, fetch_list, return_numpy, flags)
        return str(cached.for_next_run(self.scope._snapshot(), flags.memory_limit or self._default_memory_limit))

    def _prepare(
        self,
        program: Program,
        feed: Feed | None,
        fetch_list: FetchList | None,
        return_numpy: bool,
        flags: Flags,
    ) -> tuple[CachedPlan | SharedPlan, dict[str, Array]]:
        fetches = _checked_fetches(program, feed, fetch_list)
        place = get_device(self._place)
        arrays, signature = {}, []
        for reference, value in feed.items() if feed else ():
            variable = program.var(reference)
            array, device = prepare_feed(variable, value, place)
            arrays[variable.name] = array
            signature.append((variable.name, array.shape, device))
        key = (
            program,
            fetches,
            tuple(signature),
            place,
            self._optimize,
            return_numpy,
            flags,
            registry.generation,
        )
        return self._cached_plan(*key), arrays


def _checked_fetches(program: Program, feed: Feed | None, fetch_list: FetchList | None) -> tuple[str, ...]:
    """The names to fetch, once the arguments of a run are known to be of the right kinds."""
    if not isinstance(program, Program):
        raise InvalidArgumentError(f"expected a Program, not {type(program).__name__}")
    if type(feed) is not dict and not isinstance(feed, Mapping | None):
        raise InvalidArgumentError(f"feed maps names to values, as in {{'x': array}}; it is a {type(feed).__name__}")
    if fetch_list is None and not program.fetch_names:
        raise InvalidArgumentError("there is nothing to compute: pass fetch_list=[...]")
    wanted: Any = program.fetch_names if fetch_list is None else fetch_list
    return tuple([program.var(one).name for one in (wanted if isinstance(wanted, list | tuple) else [wanted])])


def _request(program: Program, feed: Feed | None, fetch_list: FetchList | None) -> Request:
    fetches = _checked_fetches(program, feed, fetch_list)
    return Request(program, {program.var(reference): value for reference, value in (feed or {}).items()}, fetches)
