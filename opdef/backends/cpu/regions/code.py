"""The function of a region: the loop over its batch, and the way in and out for its arrays.

It is called with the arrays, the table, the callback, its mailbox and the writer's extras, and with a range of sets of
lanes. The table holds the length of each scan, the sizes of the axes, and the strides that the layout left open.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from opdef.backends.cpu.codegen.arrays import Array, Index, Variable
from opdef.backends.cpu.codegen.control import indices, loop, when
from opdef.backends.cpu.codegen.entry import Caller, Compiled
from opdef.backends.cpu.codegen.numbers import Number, cast, larger, smaller, where
from opdef.backends.cpu.codegen.tensors import Tensor, element, fill, filled, is_fixed, is_tiny, new, over_lanes
from opdef.backends.cpu.codegen.transposing import put_out
from opdef.backends.cpu.codegen.values import INDEX, any_lane, lane_numbers
from opdef.backends.cpu.regions import loops  # noqa: F401
from opdef.backends.cpu.regions.layouts import Access
from opdef.backends.cpu.regions.referrals import REFERRED
from opdef.backends.cpu.regions.region import Region
from opdef.backends.cpu.regions.writer import Writer


class Code:
    def __init__(self, region: Region, lanes: int, accesses: Sequence[Access], searches: bool) -> None:
        self._region, self._lanes, self._accesses, self._searches = region, lanes, accesses, searches
        self.run = Compiled(self._write, lanes)
        writer = self._writer
        self.extras, self.sites, self.warners = writer.extras, writer.sites, writer.warners
        self.has_flags, self.calls_python = writer.has_flags, bool(writer.sites) or writer.polls
        del self._writer

    def _write(self, caller: Caller) -> Index | None:
        region, lanes = self._region, self._lanes
        table = caller.data(len(region.ports))
        numbers = (table.moved(at * INDEX.itemsize).load(INDEX) for at in itertools.count())
        lengths = {part: next(numbers) for part in region.scans}
        *outer, row_size = [next(numbers) for _ in range(1 + len(self._accesses[0].outer))]
        steps = {port: lengths[part] for part in region.scans for port in (*part.inputs, *part.outputs)}
        self._writer = writer = Writer(caller, len(region.ports) + 1, bool(region.space), lengths)
        writer.searches = self._searches
        arrays, moves = [], []
        for at, (port, dtype, access) in enumerate(zip(region.ports, region.dtypes, self._accesses, strict=True)):
            given = [next(numbers) if x is None else x for x in (*access.outer, access.lane, *access.own)]
            moves.append(given[: len(outer) + 1])
            shape = (steps[port], *port.meta.shape[1:]) if port.is_stack else port.meta.shape
            array = caller.data(at).array(shape, dtype, given[len(outer) + 1 :])
            is_shared = lanes == 1 or (access.lane == 0 and at < len(region.inputs))
            arrays.append(array if is_shared else array.but(lanes=lanes, lane_stride=moves[-1][-1]))
        if not region.space:
            self._write_entries(arrays)
            return None

        per_row, any_flag = (row_size + (lanes - 1)) // lanes, Variable(0, lanes=1)
        for row in loop(caller.start // per_row, (caller.stop + per_row - 1) // per_row):
            index: list[Index] = []
            rest = row
            for size in outer[:0:-1]:
                index, rest = [rest % size, *index], rest // size
            in_row = [
                _moved(x, sum(map(operator.mul, [rest, *index], by[:-1]))) for x, by in zip(arrays, moves, strict=True)
            ]
            totals = {at: _Total(in_row[len(region.inputs) + at], lanes) for at in region.sums}
            for done in loop(larger(caller.start - row * per_row, 0), smaller(caller.stop - row * per_row, per_row)):
                first = smaller(done * lanes, row_size - lanes)
                *here, flags = (_moved(x, first * by[-1]) for x, by in zip(in_row, moves, strict=True))
                writer.flags.value = 0
                results = self._write_entries(here)
                counts = (lane_numbers(lanes) >= done * lanes - first) & (writer.flags.value & REFERRED == 0)
                for at, total in totals.items():
                    total.add(here[len(region.inputs) + at], results[at], counts)
                if writer.has_flags:
                    with when(any_lane(writer.flags.value != 0), rare=True):
                        flags[(0,) * flags.ndim], any_flag.value = writer.flags.value, 1
            for total in totals.values():
                total.end_row()
        return any_flag.value

    def _write_entries(self, arrays: Sequence[Array]) -> list[Tensor]:
        region, writer = self._region, self._writer
        targets = {
            port: arrays[len(region.inputs) + at] for at, port in enumerate(region.outputs) if at not in region.sums
        }
        writer.destinations = {port: array for port, array in targets.items() if port.is_stack}
        results = writer.write(region.parts, dict(zip(region.inputs, arrays, strict=False)), region.outputs)
        for port, result in zip(region.outputs, results, strict=True):
            if port in targets and not port.is_stack:
                put_out(targets[port], result)
        return results


def _moved(x: Array, by: Index) -> Array:
    return x.but(pointer=x.pointer.moved(by))


class _Total:
    """A sum over the batch. If all the lanes go to the same place, each has a total of its own until the row ends."""

    def __init__(self, target: Array, lanes: int) -> None:
        self._is_one_place = lanes == 1 or (is_fixed([target.lane_stride]) and target.lane_stride == 0)
        self._target, self._own = target.but(lanes=1, lane_stride=None), None
        if self._is_one_place and lanes > 1 and is_fixed(target.shape):
            self._own = new(target.shape, target.dtype, lanes)
            fill(self._own, filled((), 0, target.dtype))

    def add(self, target: Array, terms: Tensor, counts: Number) -> None:
        for index in _all(target):
            term = where(counts, cast(element(terms, index), target.dtype), 0)
            if self._own is not None:
                self._own[index] += term
            elif self._is_one_place:
                target.but(lanes=1, lane_stride=None)[index] += over_lanes(term, operator.add)
            else:
                target[index] += term

    def end_row(self) -> None:
        if self._own is not None:
            for index in _all(self._own):
                self._target[index] += over_lanes(self._own[index], operator.add)


def _all(x: Array) -> Any:
    return indices(x.shape, is_tiny(x.shape, 2) or None)
