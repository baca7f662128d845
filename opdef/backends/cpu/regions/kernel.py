"""The kernel of a region: finds the code for a call's layout, and shares its batch among threads."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.codegen.arrays import dense_strides
from opdef.backends.cpu.codegen.function import ALIGNMENT
from opdef.backends.cpu.regions.callbacks import Callback
from opdef.backends.cpu.regions.code import Code
from opdef.backends.cpu.regions.layouts import Layouts
from opdef.backends.cpu.regions.parts import Part
from opdef.backends.cpu.regions.referrals import FLAG_DTYPE, Referrals
from opdef.backends.cpu.regions.region import Region
from opdef.backends.cpu.regions.tie_count import TieCount
from opdef.backends.cpu.regions.writer import Stack
from opdef.core.attr_types import with_sizes
from opdef.core.devices import Array
from opdef.core.locks import new_lock
from opdef.core.meta import substitute_shape
from opdef.core.threads import map_ranges
from opdef.ops.shape.pad import Widths
from opdef.runtime.lowered import GroupKernel

# In the reference kernels' time: the least work that repays waking a thread, and the most that Ctrl-C has to wait for.
GRAIN_SECONDS, _MOST_SECONDS = 1e-3, 0.5
# A part of the batch that has totals of its own has at least this many terms for each of their elements.
_TERMS_PER_PRIVATE_TOTAL = 16
_KEPT_LAYOUTS = 16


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
    """One code serves every size of its batch and every length of its loops."""

    __name__, takes_other_sizes = "compiled", True

    def __init__(self, region: Region, margins: Mapping[int, Widths]) -> None:
        """An output with `margins` is written into the middle of an array with so many zeros around it."""
        self._region, self._margins = region, margins
        self._space: tuple[Any, ...] = region.space
        self._lengths = {part: part.attrs["length"] for part in region.scans}
        self._group_inputs = {value: at for at, value in enumerate(region.group.inputs)}
        self._positions = [self._group_inputs[port.value] for port in region.inputs]
        self._layouts = Layouts(region.ports, len(region.space), region.most_lanes)
        self._entry_seconds = sum(part.cost.work for part in region.parts) + 1e-10
        self._codes: dict[object, Code] = {}
        self._calls: dict[object, _Call] = {}
        self._compiling, self._ties = new_lock(), TieCount(region.every_part)
        self._referrals = functools.cache(functools.partial(Referrals, region.parts, region.outputs, region.sums))
        self.is_builtin = all(part.node.kernel.is_builtin for part in region.every_part)
        self.scratch_bytes, self.cut = region.buffer_bytes(), None if margins else region.leading_cut()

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
        strides = [x.strides for x in (*arrays, *outputs)] + [dense_strides(space, FLAG_DTYPE.itemsize)] * bool(space)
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
        batch = f", for {' × '.join(map(str, self._space))} entries in {self._region.most_lanes} lanes"
        return f"{len(self._region.every_part)} ops in one pass{batch if self._space else ''}"

    def describe_parts(self) -> str:
        return str(self._region)


def _interior(array: Array, margins: Widths) -> Array:
    """What is left, once the margins are filled with zeros."""
    for dim, (before, after) in enumerate(margins):
        if before or after:
            lines = array.swapaxes(0, dim)
            lines[:before] = lines[len(lines) - after :] = 0
            array = lines[before : len(lines) - after].swapaxes(0, dim)
    return array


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
