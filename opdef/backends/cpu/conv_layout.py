"""How a direct convolution is cut into tasks, and where its taps lie in a task's planes."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from opdef.core import Array
from opdef.ops.nn.windows import Slide, slides

WIDTH, FILTERS = 16, 6
"""The lanes of a run of cells, and the filters of a tile."""
# A task's planes should stay in the second-level cache.
_BAND_BYTES = 2**18
_MIN_BAND_CELLS = 96
# Work is counted in products of a run by a weight. Copying a run takes as long as this many.
_COPY_WORK = 16
# Less than this is done sooner than another thread wakes.
_WORK_PER_THREAD = 2**20
_WORK_BETWEEN_INTERRUPTS = 2**27


class Sizes(NamedTuple):
    """What the code reads from its table."""

    batch: Any
    channels: Any
    height: Any
    width: Any
    outputs: Any
    out_height: Any
    out_width: Any
    down: Any
    across: Any
    images_per_task: Any
    inputs_per_task: Any
    input_step: Any
    """From one part of the filters to the next. It is 0 if they all read the same channels."""
    outputs_per_task: Any
    band: Any
    halo: Any
    pitch: Any
    plane_size: Any
    depth: Any
    phases: Any
    sums_per_filter: Any
    has_residual: Any


class Layout(NamedTuple):
    taps: Array
    phases: Array
    """For each plane of a channel, the row and the column of the image that its first cell holds."""
    origins: Array
    """For each filter of a task, where the planes of its group begin."""
    sizes: Array
    """In the order of `Sizes`."""
    shape: tuple[int, ...]
    planes_size: int
    sums_size: int
    tasks: int
    grain: int
    most: int

    @property
    def is_threaded(self) -> bool:
        return self.grain < self.tasks


class _Phases(NamedTuple):
    """Along one dim: the first cell of each phase; and for each tap, its phase and its steps into that."""

    firsts: Array
    of_tap: Array
    steps: Array


def _shared_phases(slide: Slide) -> _Phases:
    steps, remainders = np.divmod(np.arange(slide.taps) * slide.dilation, slide.stride)
    used, phase = np.unique(remainders, return_inverse=True)
    return _Phases(used - slide.before, phase, steps)


def _own_phases(slide: Slide) -> _Phases:
    taps = np.arange(slide.taps)
    return _Phases(taps * slide.dilation - slide.before, taps, 0 * taps)


def _ceiling(count: int, unit: int) -> int:
    return -(-count // unit)


def _as_one_row(rows: Slide, columns: Slide) -> tuple[Slide, Slide]:
    """A pointwise convolution need not copy a small image row by row."""
    is_pointwise = all((one.taps, one.stride, one.padded_size) == (1, 1, one.size) for one in (rows, columns))
    if not is_pointwise or (cells := rows.size * columns.size) > _MIN_BAND_CELLS:
        return rows, columns
    return rows._replace(size=1, steps=1), columns._replace(size=cells, steps=cells)


@functools.lru_cache(maxsize=256)
def layout_of(
    threads: int, images: Any, filters: Any, itemsize: int, has_residual: bool, groups: int, *window_attrs: Any
) -> Layout:
    (batch, channels), (outputs, inputs) = images[:2], filters[:2]
    whole = slides(images, filters[2:], *window_attrs)
    rows, columns = _as_one_row(*whole)
    # A task has the fewest groups whose filters fill whole tiles.
    task_groups = min(groups, FILTERS // math.gcd(FILTERS, outputs // groups))

    def laid_out(down: _Phases, across: _Phases) -> tuple[int, Layout]:
        phases = np.array([(top, left) for top in down.firsts for left in across.firsts], np.int64)
        halo, pitch = int(down.steps[-1]), columns.steps + int(across.steps[-1])
        planes, parts = task_groups * inputs * len(phases), _ceiling(groups, task_groups)
        fitting_rows = _BAND_BYTES // ((planes + FILTERS) * pitch * itemsize) - halo
        most_rows = max(fitting_rows, 2 * halo, _ceiling(_MIN_BAND_CELLS, pitch))
        is_dense = not halo and pitch == columns.steps
        stacks = _ceiling(batch, max(1, most_rows // rows.steps) if is_dense else 1)
        stacked, bands = _ceiling(batch, stacks), _ceiling(rows.steps, most_rows)

        runs = stacks * _ceiling((stacked * rows.steps - 1) * pitch + columns.steps, WIDTH)
        copies = batch * channels * len(phases) * (rows.steps + bands * halo) * _ceiling(pitch, WIDTH)
        work = runs * math.prod(filters) + copies * _COPY_WORK
        # The tasks should come out even. Cut whichever costs less to read twice: the planes or the filters.
        shares, task_outputs = max(1, min(threads, work // _WORK_PER_THREAD)), task_groups * outputs // groups
        tasks = stacks * parts * bands
        cuts = shares // math.gcd(shares, tasks) if tasks < 4 * shares else 1
        if stacked > 1 or rows.steps * columns.steps < outputs * bands:
            task_outputs = FILTERS * _ceiling(outputs, FILTERS * cuts) if groups == 1 else task_outputs
        else:
            bands *= cuts
        band = _ceiling(rows.steps, bands)
        tasks = stacks * _ceiling(outputs, task_outputs) * _ceiling(rows.steps, band)
        # With an odd number of runs, the planes are aligned and do not compete for the same sets of the cache.
        plane_size = (_ceiling((stacked * band + halo) * pitch, WIDTH) | 1) * WIDTH
        sums_per_filter = (stacked * band * pitch // WIDTH + 2) * WIDTH
        plane = np.arange(inputs)[:, None, None] * len(phases) + down.of_tap[:, None] * len(across.firsts)
        sizes = Sizes(
            *(batch, channels, rows.size, columns.size),
            *(outputs, rows.steps, columns.steps, rows.stride, columns.stride),
            *(stacked, task_groups * inputs, task_groups * inputs * (groups > 1), task_outputs),
            *(band, halo, pitch, plane_size, math.prod(filters[1:]), len(phases), sums_per_filter, has_residual),
        )
        return work, Layout(
            taps=((plane + across.of_tap) * plane_size + down.steps[:, None] * pitch + across.steps).ravel(),
            phases=phases,
            origins=np.repeat(np.arange(task_groups) * inputs * len(phases) * plane_size, outputs // groups),
            sizes=np.array(sizes),
            shape=(batch, outputs, *(one.steps for one in whole)),
            planes_size=planes * plane_size + 2 * WIDTH,
            sums_size=FILTERS * sums_per_filter + WIDTH,
            tasks=tasks,
            grain=tasks if shares == 1 else max(1, tasks * _WORK_PER_THREAD // (2 * work)),
            most=max(1, tasks * _WORK_BETWEEN_INTERRUPTS // work),
        )

    ways = [_shared_phases, _own_phases] if rows.steps * columns.steps <= _MIN_BAND_CELLS else [_shared_phases]
    return min((laid_out(way(rows), way(columns)) for way in ways), key=lambda found: found[0])[1]
