"""Which runs share one plan although their sizes differ."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from opdef.core.devices import HOST, Device
from opdef.core.dims import is_symbol, names_in
from opdef.core.errors import OpdefError
from opdef.core.node import updates_behind
from opdef.graph.program import Program
from opdef.runtime.cached_plan import CachedPlan, PlanFamily
from opdef.runtime.open_sizes import LEAST_SIZE, MOST_SIZE
from opdef.runtime.phased_plan import Signature
from opdef.runtime.plan import Plan
from opdef.runtime.scope import Snapshot

KEPT_PROGRAMS, KEPT_TEMPLATES = 64, 8
# A plan serves sizes up to this many times smaller or larger than those that it chose its kernels for.
_REACH, _REACH_IN_TRAINING = 16, 4
# A size that is run this often gets a plan of its own, which can fold and compile more.
RUNS_BEFORE_OWN_PLAN = 200


class _Template:
    """A plan with open dims, or the knowledge that there is none."""

    def __init__(self, kind: object, sizes: Mapping[str, int], cached: CachedPlan) -> None:
        self.kind, self.sizes, self.cached, self.is_possible = kind, sizes, cached, True


class SharedPlan:
    """The plan for one kind of run, taken from a template for as long as that can serve."""

    def __init__(
        self, template: _Template, sizes: Mapping[str, int], own: Callable[[], CachedPlan], most_runs: float
    ) -> None:
        self._template, self._sizes, self._make_own, self._runs_left = template, sizes, own, most_runs
        self._own: CachedPlan | None = None

    def count_run(self) -> None:
        self._runs_left -= 1
        (self._own or self._template.cached).count_run()

    def for_next_run(self, snapshot: Snapshot, limit: float) -> Plan:
        if self._own is None:
            plan = self._resized(snapshot) if self._runs_left > 0 and self._template.is_possible else None
            if plan and plan.peak_bytes <= limit:
                return plan
            self._own = self._make_own()
            self._own.runs = RUNS_BEFORE_OWN_PLAN if self._runs_left <= 0 else 0
        return self._own.for_next_run(snapshot, limit)

    def _resized(self, snapshot: Snapshot) -> Plan | None:
        try:
            source = self._template.cached.for_next_run(snapshot, math.inf)
        except OpdefError:
            # If the program is at fault, a plan of its own says so.
            self._template.is_possible = False
            return None
        made: MutableMapping[object, Plan | None] = source.resizer.made
        if self not in made:
            made[self] = source.resizer.resized(source, self._sizes)
        return made[self]


class _Runs:
    """The runs of one program for the same fetches and flags."""

    def __init__(self, program: Program, fetches: tuple[str, ...], feeds: tuple[str, ...], *_: object) -> None:
        shapes = [program.var(name).shape for name in feeds]
        tangled = names_in(dim for shape in shapes for dim in shape if not is_symbol(dim))
        self.names = [[str(dim) if is_symbol(dim) and dim not in tangled else None for dim in x] for x in shapes]
        # A training step must get the same kernels whatever ran before, or a resumed run would round otherwise.
        self.is_training = any(map(any, self.names)) and bool(updates_behind(map(program.var, fetches)))
        self.first: dict[str, int] | None = None
        self.varied: set[str] = set()
        self.templates: list[_Template] = []

    def open_sizes(self, signature: Signature) -> dict[str, int]:
        """Nothing, if the feeds do not fit or no size has varied."""
        sizes: dict[str, int] = {}
        for names, (_, shape, _) in zip(self.names, signature, strict=True):
            dims = zip(names, shape, strict=False)
            if len(names) != len(shape) or any(name and sizes.setdefault(name, size) != size for name, size in dims):
                return {}
        self.first = self.first or sizes
        self.varied = self.varied | {name for name in sizes if self.is_training or sizes[name] != self.first[name]}
        return {name: size for name, size in sizes.items() if name in self.varied and LEAST_SIZE <= size < MOST_SIZE}


class PlanLibrary:
    def __init__(self) -> None:
        self._family = PlanFamily()
        self._runs = functools.lru_cache(KEPT_PROGRAMS)(_Runs)

    def plans_for(
        self,
        program: Program,
        fetches: tuple[str, ...],
        signature: Signature,
        place: Device,
        optimize: bool,
        *terms: Any,
    ) -> CachedPlan | SharedPlan:
        def plans(signature: Signature, open_dims: Mapping[str, str] = {}) -> CachedPlan:
            return CachedPlan(self._family, program, fetches, signature, place, optimize, *terms, open_dims=open_dims)

        if place is not HOST or not optimize:
            return plans(signature)
        runs = self._runs(program, fetches, tuple([name for name, *_ in signature]), *terms)
        if not (sizes := runs.open_sizes(signature)):
            return plans(signature)

        def signature_with(stand_ins: Mapping[str, int]) -> Signature:
            return tuple(
                (name, tuple([stand_ins.get(dim or "", size) for dim, size in zip(dims, shape, strict=True)]), device)
                for dims, (name, shape, device) in zip(runs.names, signature, strict=True)
            )

        # Dims that have one size are one dim, as the batches of two feeds that were each declared as None.
        first_of_size = {size: name for name, size in reversed(sizes.items())}
        open_dims = {name: first_of_size[size] for name, size in sizes.items()}
        stand_ins = {name: _rounded_up(size) for name, size in sizes.items()}
        kind = tuple(open_dims.items()), signature_with(dict.fromkeys(sizes, 0))
        fitting = (x for x in runs.templates if x.kind == kind and _serves(x, sizes, stand_ins, runs.is_training))
        if (template := next(fitting, None)) is None:
            template = _Template(kind, stand_ins, plans(signature_with(stand_ins), open_dims))
            runs.templates = [*runs.templates[1 - KEPT_TEMPLATES :], template]
        most_runs = math.inf if runs.is_training else RUNS_BEFORE_OWN_PLAN
        return SharedPlan(template, sizes, functools.partial(plans, signature), most_runs)


def _rounded_up(size: int) -> int:
    power = _REACH_IN_TRAINING
    while power < size:
        power *= _REACH_IN_TRAINING
    return power


def _serves(template: _Template, sizes: Mapping[str, int], stand_ins: Mapping[str, int], is_training: bool) -> bool:
    if is_training:
        return template.sizes == stand_ins
    return all(1 / _REACH <= size / template.sizes[name] <= _REACH for name, size in sizes.items())
