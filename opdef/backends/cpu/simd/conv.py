"""Direct convolution, with neighbouring cells of the result in the lanes.

A band of the input is copied, with its padding, into planes whose rows have a common pitch. A stride splits each
channel into one plane per phase. Then every tap of the filter is one offset into the planes, the same for all cells,
so a run of lanes may cross from row to row. Cells that fall between two rows are computed and not stored.
"""

from __future__ import annotations

from typing import Any

from opdef.backends.cpu.simd.compiler import inlined
from opdef.backends.cpu.simd.lanes import WIDTH, larger, smaller
from opdef.backends.cpu.simd.runs import element, evens, load_part, load_run, store_part, store_run
from opdef.backends.cpu.simd.tiles import (
    FILTERS,
    WIDE_RUNS,
    narrow_grouped_tile,
    narrow_tile,
    wide_grouped_tile,
    wide_tile,
)


@inlined
def _cells(x: Any, start: int, at: int, width: int) -> Any:
    if at >= 0 and at + WIDTH <= width:
        return load_run(x, start + at)
    return load_part(x, start + at, -at, width - at)


@inlined
def _copy_row(x: Any, start: int, first: int, step: int, width: int, planes: Any, to: int, pitch: int) -> None:
    """Every `step`th cell of the row at `start`, from column `first`, with zeros outside the image."""
    column = 0
    while column < pitch:
        at = first + column * step
        lanes = _cells(x, start, at, width)
        if step == 2:
            lanes = evens(lanes, _cells(x, start, at + WIDTH, width))
        # What is stored past the cells that count is overwritten next.
        store_run(planes, to + column, lanes)
        column += WIDTH if step <= 2 else 1


def convolve(
    x: Any,
    filters: Any,
    shift: Any,
    scale: Any,
    bias: Any,
    residual: Any,
    out: Any,
    ramp: Any,
    taps: Any,
    phases: Any,
    origins: Any,
    sizes: Any,
    planes: Any,
    sums: Any,
    first_task: int,
    end_task: int,
) -> None:
    """Compute `fused_conv2d` for some tasks, each a band of rows of some groups of one image. See `Layout`."""
    _, channels, height, width = x.shape
    _, outputs, out_height, out_width = out.shape
    down, across, inputs_per_task, outputs_per_task, band, halo, pitch = sizes
    bands, parts = -(-out_height // band), -(-outputs // outputs_per_task)
    slope, offset, low, high, gates = ramp
    depth = len(taps)

    for task in range(first_task, end_task):
        image, part, first_row = task // (bands * parts), task // bands % parts, task % bands * band
        rows = min(band, out_height - first_row)
        for channel in range(min(inputs_per_task, channels - part * inputs_per_task)):
            source = (image * channels + part * inputs_per_task + channel) * height
            for phase in range(len(phases)):
                top, left = element(phases, 2 * phase), element(phases, 2 * phase + 1)
                for row in range(rows + halo):
                    y, to = top + (first_row + row) * down, (channel * len(phases) + phase) * (band + halo) + row
                    inside = width if 0 <= y < height else 0
                    _copy_row(x, (source + y) * width, left, across, inside, planes, to * pitch, pitch)

        cells, length = (rows - 1) * pitch + out_width, len(sums) // FILTERS
        first_output = part * outputs_per_task
        arrays = (planes, taps, filters[first_output:], sums)
        count = min(outputs_per_task, outputs - first_output)
        for first in range(0, count, FILTERS):
            # Filters past the last repeat it.
            a, z = first, min(first + FILTERS, count) - 1
            b, c, d, e = min(a + 1, z), min(a + 2, z), min(a + 3, z), min(a + 4, z)
            groups = (origins[a], origins[b], origins[c], origins[d], origins[e], origins[z])
            starts = (a * depth, b * depth, c * depth, d * depth, e * depth, z * depth)
            at = 0
            while at < cells:
                wide, one_group = WIDE_RUNS > 1 and cells - at > WIDTH, groups[0] == groups[-1]
                if wide and one_group:
                    wide_tile(arrays, groups, starts, at, length)
                elif wide:
                    wide_grouped_tile(arrays, groups, starts, at, length)
                elif one_group:
                    narrow_tile(arrays, groups, starts, at, length)
                else:
                    narrow_grouped_tile(arrays, groups, starts, at, length)
                at += WIDE_RUNS * WIDTH

            # Rows with no cells between them are finished as one.
            runs, run = (1, cells) if pitch == out_width else (rows, out_width)
            for index in range(z + 1 - a):
                channel = first_output + first + index
                added, factor, plus = element(shift, channel), element(scale, channel), element(bias, channel)
                for row in range(runs):
                    start = ((image * outputs + channel) * out_height + first_row + row) * out_width
                    for column in range(0, run, WIDTH):
                        value = (load_run(sums, index * length + row * pitch + column) + added) * factor + plus
                        if residual.size:
                            value += load_part(residual, start + column, 0, run - column)
                        clipped = smaller(high, larger(low, value * slope + offset))
                        value = value * clipped if gates else clipped
                        # Some processors are slow at storing part of a run.
                        if run - column >= WIDTH:
                            store_run(out, start + column, value)
                        else:
                            store_part(out, start + column, value, 0, run - column)
