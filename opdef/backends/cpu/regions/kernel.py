"""The kernel of a region: finds the code for a call's layout, and shares its batch among threads."""

from __future__ import annotations

import copy
import functools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.codegen.function import ALIGNMENT
from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.regions.callbacks import Callback
from opdef.backends.cpu.regions.code import Code, Region
from opdef.backends.cpu.regions.layouts import Layouts
from opdef.backends.cpu.regions.parts import Part, Port, nested_parts
from opdef.backends.cpu.regions.referrals import FLAG_DTYPE, Referrals, TieCount
from opdef.backends.cpu.regions.writer import Stack, is_embedded
from opdef.core.attr_types import with_sizes
from opdef.core.cuts import LeadingCut
from opdef.core.devices import Array
from opdef.core.dtypes import DType, real_dtype
from opdef.core.locks import new_lock
from opdef.core.meta import TensorMeta, substitute_shape
from opdef.core.operand import Operand
from opdef.core.threads import map_ranges, most_threads
from opdef.graph.printing import format_node
from opdef.ops.shape.pad import Widths
from opdef.runtime.lowered import GroupKernel
from opdef.runtime.passes.grouping import NodeGroup

# In the reference kernels' time: the least work that repays waking a thread, and the most that Ctrl-C has to wait for.
GRAIN_SECONDS, _MOST_SECONDS = 1e-3, 0.5
# A part of the batch that has totals of its own has at least this many terms for each of their elements.
_TERMS_PER_PRIVATE_TOTAL = 16
_KEPT_LAYOUTS = 16
_MANY_NUMBERS, _LARGE_ENTRY = 200, 24**2
# So little is like the scratch space of any kernel, which the predicted peak leaves out.
_UNCOUNTED_BYTES = 2**18


class _Call(NamedTuple):
    """What follows from the shapes and strides of a call's inputs."""

    code: Code
    space: tuple[int, ...]
    lengths: dict[Part, int]
    table: NDArray[np.int64]
    sets: int
    grain: int
    most: int
    private: list[int]
    """The sums for which each part of the batch has its own totals."""


class RegionKernel(GroupKernel):
    """It takes the sizes of its batch and the lengths of its loops from its arrays, and one code serves them all."""

    __name__, takes_other_sizes = "compiled", True

    def __init__(self, group: NodeGroup, parts: Sequence[Part], margins: Mapping[int, Widths]) -> None:
        """An output with `margins` is written into the middle of an array with so many zeros around it."""
        self._margins = margins
        space = parts[0].space
        self._space: tuple[Any, ...] = space
        made = {port: (part, at) for part in parts for at, port in enumerate(part.outputs)}
        read = dict.fromkeys(port for part in parts for port in part.reads if port not in made)
        inputs = [port for port in read if port.is_stack or not _is_held(port)]
        outputs = [next(port for port in made if port.value is value) for value in group.outputs]
        lacking = [at for at, port in enumerate(outputs) if port.axis_count < len(space)]
        sums = [at for at in lacking if _is_sum(*made[outputs[at]])]
        flags = Operand(outputs[0].value.builder, "", TensorMeta(space, FLAG_DTYPE))
        ports = [*inputs, *outputs, *([Port(flags, tuple(range(len(space))))] if space else [])]
        dtypes = [_wide(x.value.dtype) if at - len(inputs) in sums else x.value.dtype for at, x in enumerate(ports)]
        scans = [part for part in parts if part.open_length is not None]
        self._lengths = {part: part.attrs["length"] for part in scans}
        self._region = Region(parts, inputs, outputs, ports, dtypes, sums, scans)
        self._group_inputs = {value: at for at, value in enumerate(group.inputs)}
        self._positions = [self._group_inputs[port.value] for port in inputs]
        every = nested_parts(parts)
        self.is_builtin = all(part.node.kernel.is_builtin for part in every)
        self._has_loops = any(part.bodies for part in parts)
        self._most_lanes = _lanes_for(every, self._has_loops) if space else 1
        self._layouts = Layouts(ports, len(space), self._most_lanes)
        self._entry_seconds = sum(part.cost.work for part in parts) + 1e-10
        self._codes: dict[object, Code] = {}
        self._calls: dict[object, _Call] = {}
        self._compiling, self._ties = new_lock(), TieCount(every)
        self._referrals = functools.cache(functools.partial(Referrals, parts, outputs, sums))
        used = {*outputs, *(port for part in parts for port in part.reads)}
        self.scratch_bytes = self._buffer_bytes([port for port in made if port.is_stack and port in used])
        if space and not self._has_loops and not margins:
            self.cut = _leading_cut(space[0], group, self._region, list(read))

    def _buffer_bytes(self, stacks: Sequence[Port]) -> int:
        region, entries = self._region, math.prod(self._space)
        direct = [port for at, port in enumerate(region.outputs) if at not in region.sums]
        at_once = min(entries, most_threads() * self._most_lanes)
        total = sum(at_once * x.meta.size * x.value.dtype.itemsize for x in stacks if x not in direct)
        for port in (region.outputs[at] for at in region.sums):
            is_narrow = _wide(port.value.dtype) != port.value.dtype
            total += is_narrow * 2 * port.value.meta.size * port.value.dtype.itemsize
        return int(total) if total > _UNCOUNTED_BYTES else 0

    def resized(self, sizes: Mapping[str, int]) -> RegionKernel:
        twin = copy.copy(self)
        twin._space = substitute_shape(self._region.parts[0].open_space, sizes)
        twin._lengths = {part: with_sizes(part.open_length, sizes) for part in self._lengths}
        if (twin._space, twin._lengths) == (self._space, self._lengths):
            return self
        twin._calls = {}
        return twin

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        # Lanes overlap, and marked entries are computed again.
        return False

    def __call__(self, inputs: list[Array], outputs: list[Array]) -> None:
        arrays = [inputs[at] for at in self._positions]
        if self._margins:
            outputs = [_interior(x, self._margins[at]) if at in self._margins else x for at, x in enumerate(outputs)]
        region = self._region
        if not self._space:
            call = self._call_for(arrays, outputs, searches=False)
            call.code.run((*arrays, *outputs, *_further_objects(call, _callback_for(call))))
            return
        totals = outputs.copy()
        for at in region.sums:
            wide = region.dtypes[len(arrays) + at]
            totals[at] = outputs[at] if wide == outputs[at].dtype else np.empty(outputs[at].shape, wide)
        searches = self._ties.are_usual
        flags = self._run_batch(call := self._call_for(arrays, totals, searches), arrays, totals)
        if flags is not None and not searches and self._ties.repay_search(flags):
            flags = self._run_batch(call := self._call_for(arrays, totals, True), arrays, totals)
        if flags is not None:
            referrals = self._referrals()
            fed = [inputs[self._group_inputs[value]] for value, _ in referrals.fed]
            referrals.settle(flags, self._lengths, call.code.warners, fed, totals)
        for at in region.sums:
            if totals[at] is not outputs[at]:
                outputs[at][...] = totals[at]

    def _run_batch(self, call: _Call, arrays: list[Array], outputs: list[Array]) -> NDArray[np.uint32] | None:
        """Returns the flags of the entries, if any is set."""
        callback = _callback_for(call)
        flags = np.zeros(call.space if call.code.has_flags else 0, FLAG_DTYPE)
        for at in self._region.sums:
            outputs[at].fill(0)

        def run_sets(start: int, stop: int) -> tuple[int, list[Array]]:
            own = outputs.copy()
            for at in call.private if start else ():
                own[at] = np.zeros(outputs[at].shape, outputs[at].dtype)
            try:
                return call.code.run((*arrays, *own, flags, *_further_objects(call, callback)), start, stop), own
            except KeyboardInterrupt:
                _abandon(callback)
                raise

        try:
            found = map_ranges(run_sets, call.sets, call.grain, call.most)
        finally:
            _abandon(callback)
        for at in call.private:
            for _, own in found[1:]:
                outputs[at] += own[at]
        return flags if any(is_flagged for is_flagged, _ in found) else None

    def _call_for(self, arrays: Sequence[Array], outputs: Sequence[Array], searches: bool) -> _Call:
        key = *[x.strides for x in arrays], *[x.shape for x in arrays], searches
        if (call := self._calls.get(key)) is None:
            _keep(self._calls, key, call := self._prepare(arrays, outputs, searches))
        return call

    def _prepare(self, arrays: Sequence[Array], outputs: Sequence[Array], searches: bool) -> _Call:
        region, first = self._region, len(arrays)
        # A stretch passes a piece of the first axis.
        space = self._space
        if self.cut:
            space = (
                next(x.shape[0] for x, port in zip(arrays, region.inputs, strict=True) if 0 in port.cuts),
                *space[1:],
            )
        strides = [x.strides for x in (*arrays, *outputs)] + [_dense_strides(space, FLAG_DTYPE)] * bool(space)
        layout = self._layouts.of(space, strides)
        kind = layout.lanes, layout.accesses, searches
        with self._compiling:
            code = self._codes.get(kind) or Code(region, *kind)
            _keep(self._codes, kind, code)
        seconds = layout.lanes * self._entry_seconds
        grain = math.ceil(GRAIN_SECONDS / seconds)
        # Threads that share totals must not meet in one of them.
        private = [at for at in region.sums if layout.accesses[first + at].outer[:1] != (None,)]
        for at in private:
            grain = max(grain, _TERMS_PER_PRIVATE_TOTAL * outputs[at].size // (layout.lanes * region.outputs[at].size))
        unit = layout.sets // layout.sizes[0] if len(private) < len(region.sums) else 1
        table = np.array([*self._lengths.values(), *layout.sizes, *layout.table], np.int64)
        most = max(grain, int(_MOST_SECONDS / seconds))
        return _Call(code, space, self._lengths, table, layout.sets, -(-grain // unit) * unit, most, private)

    def summary(self) -> str:
        count = len(nested_parts(self._region.parts))
        batch = f", for {' × '.join(map(str, self._space))} entries in {self._most_lanes} lanes" if self._space else ""
        return f"{count} ops in one pass{batch}"

    def describe_parts(self) -> str:
        return _described(self._region.parts)


def _described(parts: Sequence[Part]) -> str:
    lines = []
    for part in parts:
        note = "" if part.form else f"  # calls {part.node.kernel.name}: {part.node.why_not_compiled}"
        lines.append(format_node(part.node) + note)
        for name, body in part.bodies.items():
            lines += [f"  {name}:", textwrap.indent(_described(body.parts), "    ")]
    return "\n".join(filter(None, lines))


def _is_held(port: Port) -> bool:
    return is_embedded(port.value) and (port.value.known_zero or not port.cuts)


def _is_sum(part: Part, position: int) -> bool:
    """Otherwise every entry gives the whole result."""
    combine = part.labels.combines[position]
    return combine is not None and combine.op is not None


def _wide(dtype: DType) -> DType:
    return np.promote_types(dtype, float) if dtype.kind in "fc" else dtype


def _lanes_for(parts: Sequence[Part], has_loops: bool) -> int:
    """Two registers hide each other's latency, unless there are enough numbers for that already."""
    sizes = [real_dtype(x.value.dtype).itemsize for part in parts for x in part.outputs if x.value.dtype.kind in "fc"]
    is_wide = (
        sum(part.size for part in parts) > _MANY_NUMBERS if has_loops else max(x.size for x in parts) > _LARGE_ENTRY
    )
    return vector_bytes() // max(sizes, default=8) * (1 if is_wide else 2)


def _interior(array: Array, margins: Widths) -> Array:
    """What is left, once the margins are filled with zeros."""
    for dim, (before, after) in enumerate(margins):
        if before or after:
            lines = array.swapaxes(0, dim)
            lines[:before] = lines[len(lines) - after :] = 0
            array = lines[before : len(lines) - after].swapaxes(0, dim)
    return array


def _dense_strides(shape: Sequence[int], dtype: DType) -> list[int]:
    return [math.prod(shape[dim + 1 :]) * dtype.itemsize for dim in range(len(shape))]


def _callback_for(call: _Call) -> Callback | None:
    return Callback(call.code.sites) if call.code.calls_python else None


def _further_objects(call: _Call, callback: Callback | None) -> list[Any]:
    extras = (
        np.empty(call.lengths[x.loop] * x.step_bytes + ALIGNMENT, np.uint8) if isinstance(x, Stack) else x
        for x in call.code.extras
    )
    return [call.table, callback, callback and callback.mailbox, *extras]


def _abandon(callback: Callback | None) -> None:
    """Loops on other threads stop at their next poll."""
    if callback:
        callback.is_abandoned = True


def _keep(known: dict[object, Any], key: object, value: Any) -> None:
    if len(known) >= _KEPT_LAYOUTS and key not in known:
        known.clear()
    known[key] = value


def _leading_cut(size: int, group: NodeGroup, region: Region, read: Sequence[Port]) -> LeadingCut | None:
    """For a stretch, if the first axis is the first dim of every array that has it."""
    ports = [*read, *region.outputs]
    is_cut = {port.value: 0 in port.cuts for port in ports}
    is_alike = all(is_cut[port.value] == (0 in port.cuts) and 0 not in port.cuts[1:] for port in ports)
    adds_up = all(0 in port.cuts or at in region.sums for at, port in enumerate(region.outputs))
    if not (is_alike and adds_up and any(0 in port.cuts for port in region.inputs)):
        return None
    return LeadingCut(size, tuple(is_cut[x] for x in group.inputs), tuple(is_cut[x] for x in group.outputs))
