"""Writes the code of a region's nodes one after another, for one set of lanes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.codegen.arrays import Array, Index, Pointer, Variable
from opdef.backends.cpu.codegen.control import when
from opdef.backends.cpu.codegen.entry import Caller
from opdef.backends.cpu.codegen.forms import FormContext
from opdef.backends.cpu.codegen.function import ALIGNMENT, current
from opdef.backends.cpu.codegen.numbers import Number, where
from opdef.backends.cpu.codegen.tensors import (
    TINY_ELEMENTS,
    Formula,
    Tensor,
    fill,
    filled,
    is_tiny,
    new,
    stored,
)
from opdef.backends.cpu.codegen.transposing import taken_in
from opdef.backends.cpu.codegen.values import BOOL, INDEX, any_lane, constant
from opdef.backends.cpu.regions.callbacks import POLL, Place, Site
from opdef.backends.cpu.regions.cores import emitted, over_cores
from opdef.backends.cpu.regions.parts import BodyParts, Part, Port
from opdef.backends.cpu.regions.referrals import FLAG_DTYPE, REFERRED, warning_flag
from opdef.core.meta import TensorMeta
from opdef.core.slots import regrouped

# Python's stack holds a formula while its code is written.
_DEEPEST_FORMULA = 24
# Python gets a turn, in which it sees Ctrl-C, after this much work of the reference kernels.
_NANOSECONDS_BETWEEN_POLLS = 10**8


class Stack(NamedTuple):
    """Memory that each call makes for what a loop stacks, with so many bytes for each step."""

    loop: Part
    step_bytes: int


class Context(FormContext):
    """What the form of a loop or a branch needs beside."""

    def __init__(self, writer: Writer, part: Part, read: Collection[Port]) -> None:
        slots = zip(part.node.schema.outputs, regrouped(part.outputs, part.node.results), strict=True)
        wanted = [slot.name for slot, ports in slots if any(port in read for port in ports)]
        super().__init__(part.node, [port.meta for port in part.outputs], wanted)
        self.writer, self.part = writer, part


class Writer:
    """Attributes:
    extras: What a call passes after its other objects: constants, and a buffer for each `Stack`.
    sites: The nodes whose kernels the code may call, for a batch of one.
    flags: For a batch, what the reference kernels are asked about each lane.
    searches: Whether limits at ties are found in the lanes, or left to the reference kernel.
    destinations: The results of the region that loops stack, in the arrays that they are to end in.
    """

    def __init__(self, caller: Caller, first_object: int, is_batch: bool, lengths: dict[Part, Index]) -> None:
        """The callback and its mailbox are at `first_object`, and the extras follow."""
        self._caller, self._first_object, self._is_batch, self.lengths = caller, first_object, is_batch, lengths
        self.extras: list[NDArray[Any] | Stack] = []
        self.sites: list[Site] = []
        self.warners: list[Part] = []
        self.flags = Variable(0, FLAG_DTYPE)
        self.has_flags = self.polls = self.searches = self._is_trial = False
        self.destinations: dict[Port, Array] = {}
        self._places: list[tuple[Place, Index | None]] = []
        self._patience = Variable(_NANOSECONDS_BETWEEN_POLLS, INDEX, lanes=1)

    def write(self, parts: Sequence[Part], given: dict[Port, Array], outputs: Sequence[Port]) -> list[Tensor]:
        """The `given` arrays may have any strides, and their lanes anywhere."""
        reads = Counter([*outputs, *(port for part in parts for port in part.reads)])
        readers = {port: part for part in parts for port in part.reads}
        values: dict[Port, Any] = {}

        def value_of(port: Port) -> Any:
            if port not in values:
                found = given[port] if port in given else self._constant(port)
                values[port] = found if port.is_stack else taken_in(found)
            return values[port]

        for part in parts:
            inputs = [value_of(port) if port in part.reads else port.meta for port in part.inputs]
            lanes = max([x.lanes for x in inputs if not isinstance(x, TensorMeta)], default=1)
            with current().having(lanes=lanes):
                results = self._write_part(Context(self, part, reads), inputs)
                for port, result in zip(part.outputs, results, strict=True):
                    if isinstance(result, Formula) and not (reads[port] == 1 and _streams(result, readers.get(port))):
                        result = stored(result)
                    values[port] = result
        return list(map(value_of, outputs))

    def write_body(self, part: Part, name: str, inputs: Sequence[Array], step: Index | None = None) -> list[Tensor]:
        body, node = part.bodies[name], part.node
        self._places.append((Place(name, node.owner.schema.type, node.origin, step is not None), step))
        results = self.write(body.parts, dict(zip(body.inputs, inputs, strict=True)), body.outputs)
        self._places.pop()
        return results

    def stack_for(self, part: Part, port: Port, lanes: int) -> Array:
        """Where a loop puts an entry at each step."""
        shape, dtype = port.meta
        if not port.is_stack:
            return new(shape, dtype, lanes)
        if port in self.destinations:
            return self.destinations[port]
        pointer = self._extra(Stack(part, port.size * dtype.itemsize * lanes), ALIGNMENT)
        return pointer.array(shape, dtype, lanes=lanes).but(shape=(self.lengths[part], *shape[1:]))

    def count_step(self, part: Part) -> None:
        self.polls = True
        self._patience.value -= int(1e9 * part.step_cost.work) + 10
        with when(self._patience.value < 0, rare=True):
            self._patience.value = _NANOSECONDS_BETWEEN_POLLS
            self._caller.call_back(self._first_object, POLL)

    def is_in_vain(self) -> Number:
        """Whether every lane will be computed again."""
        return ~any_lane(self.flags.value & REFERRED == 0) if self._is_batch else constant(False, BOOL)

    def _extra(self, extra: NDArray[Any] | Stack, alignment: int = 1) -> Pointer:
        self.extras.append(extra)
        return self._caller.data(self._first_object + 1 + len(self.extras), alignment)

    def _constant(self, port: Port) -> Array:
        shape, dtype = port.meta
        if port.value.known_zero:
            return filled(shape, 0, dtype)
        array = port.value.constant_value
        assert array is not None
        if array.size > TINY_ELEMENTS:
            return self._extra(np.ascontiguousarray(array)).array(shape, dtype)
        out = new(shape, dtype, 1)
        for index in np.ndindex(shape):
            out[index] = array[index]
        return out.settle()

    def _write_part(self, ctx: Context, inputs: list[Any]) -> list[Any]:
        part = ctx.part
        if part.form is None:
            return self._from_kernel(ctx, inputs, [None] * len(part.outputs), True)
        results = over_cores(ctx, inputs, part) if part.form.takes_cores else emitted(ctx, inputs, part)
        if self.searches and part.search:
            results = self._with_limits(ctx, part.search, inputs, results)
        if self._is_trial:
            ctx.warned = constant(False, BOOL)
        is_referred, is_warned = (flag.number is None or bool(flag.number) for flag in (ctx.referred, ctx.warned))
        if self._is_batch and (is_referred or is_warned):
            self.has_flags = True
            self.flags.value |= where(ctx.referred, constant(REFERRED, FLAG_DTYPE), 0)
            if is_warned:
                self.flags.value |= where(ctx.warned, constant(warning_flag(len(self.warners)), FLAG_DTYPE), 0)
                self.warners.append(part)
        elif is_referred or is_warned:
            if is_warned:
                site = self._new_site(ctx, only_warns=True)
                with when(ctx.warned & ~ctx.referred, rare=True), when(self._mail(site.muted)[()] == 0):
                    self._call(site, inputs)
            if is_referred:
                results = self._from_kernel(ctx, inputs, results, ctx.referred)
        return results

    def _with_limits(self, ctx: Context, search: BodyParts, inputs: list[Any], plain: list[Array]) -> list[Array]:
        """Only the lanes that the search leaves unsettled stay referred. Its trial values warn of nothing."""
        results, unsettled = [new(*meta, current().lanes) for meta in ctx.outputs], Variable(False, BOOL)
        for result, x in zip(results, plain, strict=True):
            fill(result, x)
        with when(any_lane(ctx.referred)):
            was_trial, self._is_trial = self._is_trial, True
            *limits, flag = self.write(search.parts, dict(zip(search.inputs, inputs, strict=True)), search.outputs)
            self._is_trial, unsettled.value = was_trial, flag[()]
            for result, limit in zip(results, limits, strict=True):
                fill(result, limit)
        ctx.referred = unsettled.value
        return [stored(x) if is_tiny(x.shape, x.lanes) else x.settle() for x in results]

    def _from_kernel(self, ctx: Context, inputs: list[Any], results: list[Any], condition: Number) -> list[Any]:
        """`results`, or where the condition holds those of the node's kernel."""
        site, copies = self._new_site(ctx, only_warns=False), [new(*meta, 1) for meta in ctx.outputs]
        for copy, result in zip(copies, results, strict=True):
            if result is not None:
                fill(copy, result)
        with when(condition, rare=True):
            self._call(site, inputs)
            for copy, slot in zip(copies, site.results, strict=True):
                fill(copy, self._mail(slot))
        return [stored(copy) if is_tiny(copy.shape, 1) else copy.settle() for copy in copies]

    def _new_site(self, ctx: Context, only_warns: bool) -> Site:
        start = self.sites[-1].end if self.sites else 0
        self.sites.append(Site(ctx.part.node, ctx.wanted, [place for place, _ in self._places], start, only_warns))
        return self.sites[-1]

    def _mail(self, slot: tuple[TensorMeta, int]) -> Array:
        return self._caller.data(self._first_object + 1).moved(slot[1]).array(*slot[0])

    def _call(self, site: Site, inputs: list[Any]) -> None:
        for slot, x in zip(site.operands, inputs, strict=True):
            if not isinstance(x, TensorMeta):
                fill(self._mail(slot), x)
        for depth, (_, step) in enumerate(self._places):
            self._mail(site.steps)[depth] = 0 if step is None else step
        self._caller.call_back(self._first_object, self.sites.index(site))


def _streams(result: Formula, reader: Part | None) -> bool:
    """Whether the one reader takes it as it is. None stands for whoever gets the outputs."""
    if is_tiny(result.shape, result.lanes) or reader is None:
        return not is_tiny(result.shape, result.lanes)
    if reader.form is None or not reader.form.streams:
        return False
    return result.depth < _DEEPEST_FORMULA and math.prod(result.shape) == reader.size
