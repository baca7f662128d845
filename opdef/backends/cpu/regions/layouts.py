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


def layout_of(space: Sequence[int], ports: Sequence[Port], strides: Sequence[Sequence[int]], most_lanes: int) -> Layout:
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(space):
        steps = [
            own[port.cuts.index(axis)] if axis in port.cuts else 0 for port, own in zip(ports, strides, strict=True)
        ]
        if axes and axes[-1][1] == [size * step for step in steps]:
            axes[-1] = axes[-1][0] * size, steps
        elif size > 1:
            axes.append((size, steps))
    axes = axes or [(1, [0] * len(ports))]
    if 2 * axes[-1][0] < most_lanes:
        axes.append(axes.pop(max(range(len(axes)), key=lambda axis: axes[axis][0])))
    table: list[int] = []

    def unless(is_loose: bool, stride: int) -> int | None:
        if is_loose and stride:
            table.append(stride)
            return None
        return stride

    accesses = []
    for at, (port, own) in enumerate(zip(ports, strides, strict=True)):
        along = [steps[at] for _, steps in axes]
        # A stride that spans a dim whose size may change changes with it.
        least = min([abs(stride) for stride in (*along, *own[: port.is_stack]) if stride], default=math.inf)
        outer = tuple([unless(True, stride) for stride in along[:-1]])
        lane = unless(abs(along[-1]) > 4 * port.size * port.value.dtype.itemsize, along[-1])
        core = [
            unless(True, stride) if dim < port.is_stack else 0 if size == 1 else unless(abs(stride) > least, stride)
            for dim, (size, stride) in enumerate(zip(port.meta.shape, own, strict=True))
        ]
        accesses.append(Access(outer, lane, tuple(core)))
    lanes = min(most_lanes, 1 << axes[-1][0].bit_length() - 1)
    return Layout(lanes, tuple(accesses), tuple(size for size, _ in axes), table)
