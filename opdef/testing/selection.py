"""Chooses the calls on which an op is checked. They cover each way in which calls vary, not every combination."""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from opdef.core.bodies import Body
from opdef.core.cuts import leading_cut
from opdef.core.dtypes import ALL, COMPLEX, DType, format_dtypes
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.jit import planning_for
from opdef.core.kernels import Kernel
from opdef.core.literals import to_array
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.testing.attr_values import are_choices, left_out, values_of
from opdef.testing.blueprints import Blueprint, ordinary_blueprints, ordinary_dtype, other_dtypes, other_shapes
from opdef.testing.calls import Call, CallProgram, Values, has_only_samples, is_batched, map_slots, meta_of, seeded_draw
from opdef.testing.sample_bodies import SampleBody

ADD_SAMPLES = "add valid calls with @opdef.samples"
MOST_ELEMENTS = 2**22
# Odd, so that a kernel that works in blocks has a remainder.
_LARGE_SIZES = (67, 1031, 16411, 131101, 1048583)


@dataclasses.dataclass(eq=False)
class Case:
    """A call that the op did not refuse, with what its reference kernel made of it."""

    graph: CallProgram | None
    call: Call
    outcome: Slots[Values] | Exception
    thorough: bool = False
    """Whether it gets the checks that do not depend on the dtype, too."""
    large: bool = False
    """Whether it is there only to reach a tuned kernel."""
    variant: bool = False
    """Whether it shows no dtype, slot or value of an attr that others do not."""


class Selection:
    """The cases of an op, and words for each part of its declaration that they fail to reach."""

    def __init__(self, schema: OpSchema, seed: int, quick: bool) -> None:
        self.schema = schema
        self.cases: list[Case] = []
        self.gaps: list[str] = []
        self._seed = seed
        self._quick = quick
        self._tried: dict[tuple[str, int | None], bool] = {}
        self._refusals: list[tuple[Call, OpdefError]] = []
        self._dtypes = ALL if schema.key_input is None else schema.inputs[schema.key_input].dtypes
        complex_dtypes = [dtype for dtype in self._dtypes if dtype in COMPLEX]
        self._main_dtypes = list(dict.fromkeys(map(ordinary_dtype, [self._dtypes, complex_dtypes or self._dtypes])))
        self._base: Blueprint | None = None
        self._given_attrs: set[str] = set()
        self._samples = functools.cache(self._draw_samples)
        self._add_samples()
        sampled = [case.call for case in self.cases if case.thorough]
        if has_only_samples(schema) or any(body.is_required for _, body in schema.bodies):
            # A number that a sample gives, such as a tolerance, is part of what makes it valid.
            self._attr_values.update({n: [] for n in self._given_attrs if not are_choices(self._attr_values[n])})
            left_alone = [n for n, attr in schema.attrs.items() if all(c.attrs[n] == attr.default for c in sampled)]
            self._add_attr_values(left_alone, [], sampled)
        else:
            self._add_attr_values(schema.attrs, self._add_generated(), sampled)
            if base := self._base:
                # Some faults show only when two attrs leave their defaults together.
                changed = {name: values[0] for name, values in self._attr_values.items() if values}
                self._add(base.but(attrs={**base.attrs, **changed}).make(seed), thorough=True, variant=True)
        self._find_gaps()

    def add_large_calls(self, kernels: Iterable[Kernel]) -> None:
        """Reach each tuned kernel with every set of attrs and slots, by the smallest enlarged call that it accepts."""
        for kernel in kernels:
            dtypes = sorted(kernel.dtypes, key=lambda dtype: dtype != ordinary_dtype(kernel.dtypes))
            reached = False
            for dtype in dtypes:
                if not (self._quick and reached):
                    reached |= any([self._reach(kernel, dtype, cases) for cases in self._by_options(dtype)])  # noqa: C419
            if not reached:
                self.gaps.append(f"the `when` of kernel {kernel.name} accepted no call, small or large; {ADD_SAMPLES}")

    def _by_options(self, dtype: DType) -> list[list[Case]]:
        groups = defaultdict(list)
        for case in self.cases:
            if case.graph and case.call.promoted.dtype == dtype and case.call.size:
                # A sample's values may be what makes an attr matter, as where two triangles differ.
                groups[case.call.options, case.call.sample is None].append(case)
        return list(groups.values())

    def _reach(self, kernel: Kernel, dtype: DType, cases: list[Case]) -> bool:
        if any(wants(kernel, case.call) for case in cases):
            return True
        calls = sorted((case.call for case in cases if not case.large), key=lambda call: -call.size)
        for count in _LARGE_SIZES if calls else ():
            for call in self._enlarged(calls, dtype, count, kernel):
                if wants(kernel, call) and self._add(call, large=True):
                    return True
        return False

    def _enlarged(self, calls: list[Call], dtype: DType, count: int, kernel: Kernel) -> Iterator[Call]:
        # Copies of a few entries, in random order: among a million fresh ones, some would be ill-conditioned.
        for call in calls if any(map(is_batched, self.schema.inputs)) else ():
            entries = math.prod(call.batch_shape())
            if entries > 1 and call.size // entries * count <= MOST_ELEMENTS:
                first = call.take(np.zeros(1, int))
                outline = first.mapped(
                    lambda slot, x: (
                        np.broadcast_to(x, (count, *x.shape[1:])) if is_batched(slot) and x.shape[:1] == (1,) else x
                    )
                )
                if wants(kernel, outline):
                    yield call.take(call.draw(dtype, "entries").rng.integers(entries, size=count))
        for call in () if any(map(is_batched, self.schema.inputs)) else calls:
            cut = leading_cut(CallProgram(call).program.ops[0])
            if cut and not cut.labels.resized and call.size // cut.size * count <= MOST_ELEMENTS:
                flags, picked = iter(cut.inputs), np.arange(count) % cut.size
                yield call.mapped(lambda _, array: array[picked] if next(flags) else array)  # noqa: B023
        if base := self._base:
            run = (*base.run[:-1], count) if base.run else ()
            counts = {slot.name: len(group) for slot, group in zip(self.schema.inputs, calls[0].inputs, strict=True)}
            sizes = dict.fromkeys(base.sizes, count)
            blueprint = base.but(dtype=dtype, sizes=sizes, run=run, attrs=calls[0].attrs, counts=counts)
            size = sum(math.prod(blueprint.shape_of(slot)) for slot in self.schema.inputs)
            # A sample's attrs need not suit other inputs, and `when` is asked only about valid calls.
            is_valid = size <= MOST_ELEMENTS and _is_inferred(blueprint.outline())
            if is_valid and wants(kernel, blueprint.outline()) and (long := blueprint.make(self._seed)):
                yield long

    def _add(self, call: Call | None, thorough: bool = False, large: bool = False, variant: bool = False) -> bool:
        """Keep the call unless the op refuses it. A crash is kept, as a failure to report."""
        if call is None:
            return False
        key = str(call), call.sample
        if key not in self._tried:
            graph, outcome = _run(call)
            self._tried[key] = not _is_refusal(call, outcome)
            if isinstance(outcome, OpdefError) and not self._tried[key]:
                self._refusals.append((call, outcome))
            else:
                self.cases.append(Case(graph, call, outcome, thorough, large, variant))
        return self._tried[key]

    def _add_samples(self) -> None:
        accepted: set[int] = set()
        for dtype in dict.fromkeys([*self._main_dtypes, *self._dtypes]):
            is_main, enough = dtype in self._main_dtypes, False
            for index, sample in enumerate(self._samples(dtype, self._seed)):
                if not (enough and index in accepted) and self._add(self._read_sample(sample, index, dtype), is_main):
                    accepted.add(index)
                    # Any sample may be the one that reaches a tuned kernel.
                    enough = self._quick and not is_main and not any(kernel.when for kernel in self.schema.kernels)

    def _draw_samples(self, dtype: DType, seed: int) -> list[Mapping[str, Any]]:
        draw = seeded_draw(dtype, seed, "samples")
        return [one for cases, _ in self.schema.samples.values() for one in cases(draw)]

    def _read_sample(self, sample: Mapping[str, Any], index: int, dtype: DType) -> Call:
        def redraw(seed: int) -> Slots[Values]:
            others = self._samples(dtype, seed)
            return self._read_sample(others[index] if index < len(others) else sample, index, dtype).inputs

        schema = self.schema
        try:
            if not isinstance(sample, Mapping):
                raise InvalidArgumentError(f"it must be a dict of inputs and attrs, not {type(sample).__name__}")
            rest = dict(sample)
            inputs, bodies = [], {}
            for slot in schema.inputs:
                names = [name for name in (slot.name, slot.python_name, slot.arg) if name in rest]
                given = rest.pop(names[0]) if names else None
                if isinstance(slot, Body) and given is not None:
                    bodies[slot.name] = SampleBody(slot, given)
                    given = bodies[slot.name].bound
                inputs.append(tuple(to_array(value, slot.name) for value in slot.unpack(given)))
            attrs = schema.parse_attrs(rest)
            self._given_attrs.update(attrs.keys() & rest.keys())
            return Call(schema, tuple(inputs), attrs, self._seed, index, redraw, bodies)
        except OpdefError as error:
            raise InvalidArgumentError(f"sample {index} is malformed: {error.message}").at(schema.type, None) from None

    def _add_generated(self) -> list[Blueprint]:
        """Returns the blueprints for each shape, the ordinary one first."""
        guesses = ordinary_blueprints(self.schema)
        self._base = base = next((one for one in guesses if self._add(one.make(self._seed), thorough=True)), None)
        shapes = [base, *other_shapes(base)] if base else []
        for blueprint in shapes[1:]:
            self._add(blueprint.make(self._seed), thorough=True, variant=blueprint.counts == shapes[0].counts)
        for blueprint in other_dtypes(base) if base else ():
            if not self._add(blueprint.make(self._seed), thorough=blueprint.dtype in set(self._main_dtypes)):
                # An attr that had to be guessed may be what does not suit this dtype.
                any(self._add(blueprint.but(attrs=attrs).make(self._seed)) for attrs in self._other_guesses(blueprint))
        return shapes

    def _add_attr_values(self, names: Iterable[str], shapes: list[Blueprint], sampled: list[Call]) -> None:
        """Each value of each attr, in the first call that accepts it."""
        for name in names:
            for value in self._attr_values[name]:
                changed = [blueprint.but(attrs={**blueprint.attrs, name: value}) for blueprint in shapes]
                if not any(self._add(blueprint.make(self._seed), thorough=True) for blueprint in changed):
                    any(
                        self._add(dataclasses.replace(c, attrs={**c.attrs, name: value}, sample=None), True)
                        for c in sampled
                    )
                # A choice such as "conjugate" shows only on complex numbers.
                for dtype in self._main_dtypes[1:] if changed and not isinstance(value, np.dtype) else ():
                    self._add(changed[0].but(dtype=dtype).make(self._seed))

    def _other_guesses(self, blueprint: Blueprint) -> Iterator[dict[str, Any]]:
        for name, attr in self.schema.attrs.items():
            for value in self._attr_values[name] if attr.required else ():
                yield {**blueprint.attrs, name: value}

    @functools.cached_property
    def _attr_values(self) -> dict[str, list[Any]]:
        return {name: values_of(attr) for name, attr in self.schema.attrs.items()}

    def _find_gaps(self) -> None:
        calls = [case.call for case in self.cases]
        if not any(call.size or call.bodies or not self.schema.inputs for call in calls):
            bodies = " and ".join(body.name for _, body in self.schema.bodies if body.is_required)
            reason = f", as only a sample can give a function for {bodies}" if bodies and not self._refusals else ""
            self._note_gap(f"no call could be made from the declaration{reason}", self._refusals)
            return
        accepted = {call.sample for call in calls}
        for index in sorted({call.sample for call, _ in self._refusals if call.sample is not None} - accepted):
            error = next(error for call, error in self._refusals if call.sample == index)
            self.gaps.append(f"sample {index} is refused in every dtype: {error.message}")
        for _, body in self.schema.bodies:
            if not body.gradient_only and not any(body.name in call.bodies for call in calls):
                self.gaps.append(f"no call had a function for {body.name}; {ADD_SAMPLES}")
        tested = {call.dtype for call in calls}
        untested = [dtype for dtype in self._dtypes if dtype not in tested and not self._needs_mixing(dtype)]
        if untested and self.schema.key_input is not None:
            key = self.schema.key_input
            refusals = [pair for pair in self._refusals if any(x.dtype in untested for x in pair[0].inputs[key])]
            self._note_gap(f"no call in {format_dtypes(untested)} was accepted", refusals)
        for name, values in self._attr_values.items():
            used = {repr(call.attrs[name]) for call in calls}
            if missing := left_out(self.schema.attrs[name], values, (call.attrs[name] for call in calls)):
                refusals = [pair for pair in self._refusals if repr(pair[0].attrs[name]) not in used]
                self._note_gap(f"no call was accepted with {name} as {missing}", refusals)

    def _needs_mixing(self, dtype: DType) -> bool:
        """Whether the op takes this dtype only beside another, as `subtract` does bool."""
        try:
            if promote := self.schema.traits.promote:
                promote(*[dtype] * len(self.schema.promoted_inputs))
        except InvalidArgumentError:
            return True
        return False

    def _note_gap(self, what: str, refusals: list[tuple[Call, OpdefError]]) -> None:
        example = f". For example, {refusals[0][0]} was refused: {refusals[0][1].message}" if refusals else ""
        self.gaps.append(f"{what}; {ADD_SAMPLES}{example}")


def wants(kernel: Kernel, call: Call) -> bool:
    """Whether the kernel's `when`, if it has one, accepts the call in a program that is run again and again."""
    metas = map_slots(meta_of, call.promoted.inputs)
    with planning_for(sys.maxsize):
        return kernel.when is None or kernel.when(*call.schema.pack_inputs(metas), **call.node_attrs)


def _is_inferred(call: Call) -> bool:
    try:
        call.infer()
    except InvalidArgumentError:
        return False
    return True


def _run(call: Call) -> tuple[CallProgram | None, Slots[Values] | Exception]:
    graph = None
    try:
        graph = CallProgram(call)
        return graph, graph.results()
    except Exception as error:
        return graph, error


def _is_refusal(call: Call, outcome: object) -> bool:
    """Whether the op itself said that the call is invalid, unlike a library or an op inside its composite."""
    return (
        isinstance(outcome, InvalidArgumentError)
        and outcome.op_type in (None, call.schema.type)
        and f" raised {type(outcome.__cause__).__name__}: " not in outcome.message
        and not outcome.message.startswith(("kernel ", "the InferShape function", "the composite"))
    )
