"""How a call's arrays lie along the batch. What is likely to change with a size is left out of the code."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from opdef.backends.cpu.regions.parts import Port


class Access(NamedTuple):
    """The strides of an array, in bytes. None stands for the next number in the call's table."""

    outer: tuple[int | None, ...]
    """Along the axes of the batch, but for the last."""
    lane: int | None
    own: tuple[int | None, ...]
    """Along the dims of an entry."""


class Layout(NamedTuple):
    """The code depends on `lanes` and `accesses` alone."""

    lanes: int
    accesses: tuple[Access, ...]
    sizes: tuple[int, ...]
    """Of the axes, where those that every array steps through evenly count as one."""
    table: list[int]

    @property
    def sets_per_row(self) -> int:
        return -(-self.sizes[-1] // self.lanes)

    @property
    def sets(self) -> int:
        """Of lanes. The last one of a row overlaps the one before."""
        return math.prod(self.sizes[:-1]) * self.sets_per_row


class Layouts:
    """Those of one region. A call with a new size asks for one, so what does not change is worked out once."""

    def __init__(self, ports: Sequence[Port], axes: int, most_lanes: int) -> None:
        self._most_lanes = most_lanes
        self._dims = [[port.cuts.index(axis) if axis in port.cuts else None for port in ports] for axis in range(axes)]
        # For each array: the widest gap between entries that is fixed, and the dims of an entry that have a stride.
        self._entries = [
            (
                (1 if x.is_stack else 4) * x.size * x.value.dtype.itemsize,
                x.is_stack,
                [size > 1 for size in x.meta.shape],
            )
            for x in ports
        ]

    def of(self, space: Sequence[int], strides: Sequence[Sequence[int]]) -> Layout:
        sizes, steps = self._axes(space, strides)
        table, accesses = [], []
        for (widest_gap, is_stack, is_long), own, *along in zip(self._entries, strides, *steps, strict=True):
            # A stride that spans a dim whose size may change changes with it.
            least = min(filter(None, map(abs, (*along, *own[:is_stack]))), default=math.inf) if any(is_long) else 0
            core = [stride if counts else 0 for stride, counts in zip(own, is_long, strict=True)]
            limits = [*[0] * (len(along) - 1), widest_gap, *[least] * len(core)]
            if is_stack:
                core[0], limits[len(along)] = own[0], 0
            kept: list[int | None] = []
            for stride, limit in zip((*along, *core), limits, strict=True):
                if abs(stride) > limit:
                    table.append(stride)
                kept.append(None if abs(stride) > limit else stride)
            accesses.append(Access(tuple(kept[: len(along) - 1]), kept[len(along) - 1], tuple(kept[len(along) :])))
        return Layout(min(self._most_lanes, 1 << sizes[-1].bit_length() - 1), tuple(accesses), tuple(sizes), table)

    def _axes(self, space: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
        """The size of each, and every array's stride along it. The last is long enough for the lanes, if any is."""
        sizes: list[int] = []
        steps: list[list[int]] = []
        for size, dims in zip(space, self._dims, strict=True):
            along = [0 if dim is None else own[dim] for dim, own in zip(dims, strides, strict=True)]
            if steps and steps[-1] == [size * step for step in along]:
                sizes[-1], steps[-1] = sizes[-1] * size, along
            elif size > 1:
                sizes.append(size)
                steps.append(along)
        if not sizes:
            return [1], [[0] * len(strides)]
        if 2 * sizes[-1] < self._most_lanes:
            longest = sizes.index(max(sizes))
            sizes.append(sizes.pop(longest))
            steps.append(steps.pop(longest))
        return sizes, steps
