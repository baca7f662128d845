"""The plan of a run in which some sizes depend on values: each phase is planned when its sizes are known."""

from __future__ import annotations

import contextlib
import functools
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias

from opdef.core.devices import Array, Device
from opdef.core.dims import DimLike
from opdef.core.errors import PreconditionNotMetError, ResourceExhaustedError
from opdef.core.late_dims import read_sizes
from opdef.core.meta import TensorMeta, substitute_shape
from opdef.graph.printing import format_node
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature
from opdef.runtime.phases import Phase
from opdef.runtime.plan import Plan
from opdef.runtime.scope import Scope, Snapshot

PLANS_PER_PHASE = 32
Signature: TypeAlias = tuple[tuple[str, tuple[int, ...], Device], ...]
"""The name, shape and device of each feed."""
_in_use: ContextVar[int] = ContextVar("opdef_bytes_in_use", default=0)
"""The bytes that the phased runs around this one hold."""


class SizedPhase(NamedTuple):
    phase: Phase
    sizes: Mapping[str, DimLike]
    is_last: bool
    folds_parameters: bool


class PhasePlans(Protocol):
    def count_run(self) -> None: ...

    def for_next_run(self, snapshot: Snapshot, limit: float) -> Plan: ...


class PhasedPlan(Plan):
    """Its `peak_bytes` is 0, as it holds each phase to the limit itself."""

    def __init__(
        self,
        place: Device,
        phases: Sequence[Phase],
        sizes: Mapping[str, DimLike],
        feeds: Mapping[Variable, FeedSignature],
        plans_for: Callable[[SizedPhase, Signature], PhasePlans],
        limit: float,
    ) -> None:
        super().__init__(place)
        self._phases, self._sizes, self._fed, self._limit = phases, sizes, feeds, limit
        self._plans_for = plans_for
        self._cached = [functools.lru_cache(PLANS_PER_PHASE)(functools.partial(self._plans, phase)) for phase in phases]

    def _plans(self, phase: Phase, sizes: tuple[DimLike | None, ...], signature: Signature, folds: bool) -> PhasePlans:
        known = {name: size for name, size in zip(phase.dim_names, sizes, strict=True) if size is not None}
        return self._plans_for(SizedPhase(phase, known, phase is self._phases[-1], folds), signature)

    def run(
        self,
        feeds: Mapping[str, Array],
        scope: Scope,
        check_nan_inf: bool,
        snapshot: Snapshot | None = None,
    ) -> list[Array]:
        updates = bool(self._phases[-1].updates)
        with scope._updating if updates else contextlib.nullcontext():
            snapshot = scope._snapshot() if updates or snapshot is None else snapshot
            return self._run(feeds, scope, check_nan_inf, snapshot)

    def _run(
        self,
        feeds: Mapping[str, Array],
        scope: Scope,
        check_nan_inf: bool,
        snapshot: Snapshot,
    ) -> list[Array]:
        arrays, known, sizes = dict(feeds), dict(self._fed), dict(self._sizes)
        # The parameters that were read enter the scope only if every phase succeeds.
        read, held, folds = Scope(), _in_use.get(), not self._phases[-1].updates
        for phase, cached in zip(self._phases, self._cached, strict=True):
            is_last = phase is self._phases[-1]
            plans = cached(tuple(map(sizes.get, phase.dim_names)), _signature(phase, known), folds)
            plan = plans.for_next_run(snapshot, self._limit - held)
            plans.count_run()
            self._check_fits(held + plan.peak_bytes)
            token = _in_use.set(held + plan.peak_bytes)
            try:
                results = plan._run(arrays, scope if is_last else read, check_nan_inf, snapshot)
            finally:
                _in_use.reset(token)
            if is_last:
                break
            sizes.update(plan.sizes)
            for variable, result, array in zip(phase.results, plan.results, results, strict=True):
                arrays[variable.name], known[variable] = array, FeedSignature(tuple(array.shape), result.device)
                held += _bytes(variable, known[variable])
            results = array = None  # type: ignore[assignment]
            if phase.tells_sizes:
                _learn_sizes(phase, known, sizes)
                self._check_fits(held)
            for variable in phase.releases:
                del arrays[variable.name]
                held -= _bytes(variable, known[variable])
        scope._commit(read._snapshot(), {})
        return results

    def _check_fits(self, needed: int) -> None:
        if needed > self._limit:
            raise ResourceExhaustedError(
                f"with the sizes that these values give, the run needs {needed:,} bytes, but memory_limit is "
                f"{self._limit:,}; feed smaller batches or raise the limit"
            )

    def __str__(self) -> str:
        """The plans up to the first op that tells sizes, and the operators of the phases that wait for it."""
        lines = [f"plan on {self.place.name}: {len(self._phases)} phases, split where sizes depend on values"]
        known, sizes, is_known = dict(self._fed), dict(self._sizes), True
        for number, phase in enumerate(self._phases, 1):
            if is_known:
                plans = self._plans(phase, tuple(map(sizes.get, phase.dim_names)), _signature(phase, known), False)
                text = str(plan := plans.for_next_run({}, self._limit))
                sizes.update(plan.sizes)
                for variable, result in zip(phase.results, plan.results, strict=True):
                    shape: tuple[Any, ...] = substitute_shape(variable.shape, sizes)
                    known[variable] = FeedSignature(shape, result.device)
                is_known = not phase.tells_sizes
            else:
                text = "\n  ".join(["planned once its sizes are known", *map(format_node, phase.ops)])
            lines.append(textwrap.indent(f"phase {number}: {text}", "  "))
        return "\n".join(lines)


def _signature(phase: Phase, known: Mapping[Variable, FeedSignature]) -> Signature:
    return tuple([(variable.name, *known[variable]) for variable in phase.reads if variable in known])


def _bytes(variable: Variable, signature: FeedSignature) -> int:
    return math.prod(signature.shape) * variable.dtype.itemsize


def _learn_sizes(phase: Phase, known: Mapping[Variable, FeedSignature], sizes: dict[str, DimLike]) -> None:
    for name, size in read_sizes((variable.shape, known[variable].shape) for variable in phase.results).items():
        sizes.setdefault(name, size)
    for variable in phase.results:
        if (expected := substitute_shape(variable.shape, sizes)) != known[variable].shape:
            op = phase.ops[-1]
            raise PreconditionNotMetError(
                f"{variable.name!r} is declared as {variable.meta}, which this run makes "
                f"{TensorMeta(expected, variable.dtype)}, but it is {TensorMeta(known[variable].shape, variable.dtype)}"
            ).at(op.schema.type, op.origin)
