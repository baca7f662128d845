"""What `Executor(place="dask")` does with a run: checks the feeds, plans, and asks Dask for the results."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import dask.base
import numpy as np
from dask.array.core import slices_from_chunks
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from opdef.backends.dask.cutting import Chunks
from opdef.backends.dask.planning import DaskPlan
from opdef.backends.dask.resources import find_resources
from opdef.backends.dask.tasks import TaskGraph
from opdef.core import registry
from opdef.core.context import warn_user
from opdef.core.devices import HOST, Array, Resident
from opdef.core.errors import ResourceExhaustedError
from opdef.core.flags import current_flags
from opdef.core.machine import memory_bytes
from opdef.core.operand import Operand
from opdef.core.threads import map_ranges
from opdef.graph.variable import Variable
from opdef.runtime.executor import PLAN_CACHE_SIZE
from opdef.runtime.feeds import prepare_feed
from opdef.runtime.lowered import size_in_bytes
from opdef.runtime.remote import RemoteDevice, Request
from opdef.runtime.scope import Scope, read_parameter


class DaskDevice(RemoteDevice):
    def __init__(self) -> None:
        super().__init__("dask", np, np.asarray, np.asarray)

    def runner(self, optimize: bool) -> DaskRunner:
        return DaskRunner(optimize)


class DaskRunner:
    def __init__(self, optimize: bool) -> None:
        self._optimize = optimize
        self._cached_plan = functools.lru_cache(PLAN_CACHE_SIZE)(DaskPlan)

    def explain(self, request: Request) -> str:
        return str(self._prepare(request)[0])

    def run(self, request: Request, scope: Scope, return_numpy: bool) -> list[Any]:
        plan, feeds = self._prepare(request)
        fetches, updates = plan.graph.fetches, plan.graph.updates
        if return_numpy:
            _check_results_fit(fetches)
        snapshot = scope._snapshot()
        read: dict[str, Resident] = {}
        leaves: dict[Operand, Array] = {}
        for leaf in plan.leaves:
            source = leaf.source
            if isinstance(source, Variable) and source.kind == "parameter":
                source = read.setdefault(source.name, read_parameter(source, snapshot))
            leaves[leaf] = source.on(HOST) if isinstance(source, Resident) else feeds[source]
        tasks = TaskGraph(plan, leaves, returns_warnings=return_numpy)

        # An update cannot wait. Small results come with it, so that reading the loss costs no second pass.
        now = [x for x in fetches if return_numpy or (updates and tasks.array(x).npartitions == 1)]
        arrays = _compute([tasks.array(value) for value in (*updates.values(), *now)], tasks.notices)
        scope._commit(read, {name: Resident(array) for name, array in zip(updates, arrays, strict=False)})
        if return_numpy:
            return arrays[len(updates) :]
        ready = {x: da.from_array(a, chunks=-1, name=False) for x, a in zip(now, arrays[len(updates) :], strict=True)}
        # Item assignment changes a Dask array in place, so each result is an object of its own.
        return [(ready[value] if value in ready else tasks.array(value)).copy() for value in fetches]

    def _prepare(self, request: Request) -> tuple[DaskPlan, dict[Variable, Array]]:
        feeds = {variable: _prepare_feed(variable, value) for variable, value in request.feeds.items()}
        signature = tuple((variable.name, _chunks(array)) for variable, array in feeds.items())
        flags = current_flags()
        key = request.program, tuple(request.fetches), signature, find_resources(flags), self._optimize, flags
        return self._cached_plan(*key, registry.generation), feeds


def _prepare_feed(variable: Variable, value: Any) -> Array:
    # What wraps a Dask array, as an xarray DataArray may, must not be loaded whole either.
    if not (dask.base.is_dask_collection(value) and isinstance(getattr(value, "dtype", None), np.dtype)):
        return prepare_feed(variable, value, HOST)[0]
    array = da.asarray(value)
    prepare_feed(variable, np.empty(0, array.dtype), HOST)
    if any(map(math.isnan, array.shape)):
        array = array.copy().compute_chunk_sizes()
    return array.astype(variable.dtype)


def _chunks(array: Array) -> Chunks:
    return tuple(array.chunks if isinstance(array, da.Array) else ((size,) for size in array.shape))


def _check_results_fit(fetches: Sequence[Operand]) -> None:
    needed, flag = sum(map(size_in_bytes, fetches)), current_flags().memory_limit
    # The chunks arrive beside the arrays that they are copied into.
    limit, reason = (flag, "memory_limit") if flag else (memory_bytes() / 2, "half of this machine's memory")
    if needed > limit:
        raise ResourceExhaustedError(
            f"the results take {needed:,} bytes in this process, but the limit is {limit:,.0f} ({reason}); "
            "pass return_numpy=False and store the Dask arrays that come back"
        )


def _compute(arrays: list[Array], notices: list[Array]) -> list[NDArray[Any]]:
    """One computation for all. Chunks are put together here: `dask.compute` would do that on a worker."""
    if not arrays:
        return []
    graph = HighLevelGraph.merge(*(array.dask for array in (*arrays, *notices)))
    keys = [list(flatten(array.__dask_keys__())) for array in (*arrays, *notices)]
    chunks = dask.base.compute_as_if_collection(da.Array, graph, keys)
    for source, notice in {key: one for (found,) in chunks[len(arrays) :] for key, one in found.items()}.items():
        warn_user(source, notice)
    return [_assembled(array, parts) for array, parts in zip(arrays, chunks, strict=False)]


def _assembled(array: Array, chunks: Sequence[NDArray[Any]]) -> NDArray[Any]:
    result, places = np.empty(array.shape, array.dtype), slices_from_chunks(array.chunks)

    def copy(start: int, stop: int) -> None:
        for index in range(start, stop):
            result[places[index]] = chunks[index]

    map_ranges(copy, len(chunks), grain=1)
    return result
