"""The code of direct convolution, with neighbouring cells of the result in the lanes. It serves all sizes.

A band of the input is copied, with its padding, into planes whose rows have a common pitch. A stride splits each
channel into one plane per phase. Then every tap of the filter is one offset into the planes, the same for all cells,
so a run of lanes may cross from row to row. Cells that fall between two rows are computed and not stored.

Small images would leave most lanes empty. For them each tap gets a plane of its own, with no cells between the rows,
and a plane holds several images.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from opdef.backends.cpu.codegen.arrays import Array, Index, Run, Variable
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import loop, when
from opdef.backends.cpu.codegen.entry import Caller, Compiled
from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.codegen.numbers import Number, larger, smaller, times_plus, where
from opdef.backends.cpu.codegen.values import INDEX, lane_numbers, shuffled
from opdef.backends.cpu.conv_layout import FILTERS, WIDTH, Sizes
from opdef.core.dtypes import DType


@functools.cache
def convolution(dtype: DType) -> Compiled:
    """It computes a range of tasks, each some filters on a band of one image, or on several whole images."""
    return Compiled(lambda caller: _Convolution(caller, dtype).write())


def _between(first: Index, end: Index) -> Number:
    """Which lanes have such a number. They are compared in 32 bits, which takes half the registers."""
    numbers = lane_numbers(WIDTH).astype("int32")
    return (numbers >= first.astype("int32")) & (numbers < end.astype("int32"))


# Inside the whole function, LLVM would keep some of the innermost loop's pointers on the stack.
@subroutine
def _tiles(
    planes: Sequence[Array], filters: Sequence[Array], taps: Array, depth: Index, cells: Index, sums: Array, step: Index
) -> None:
    """Each filter's sums, `step` apart. The filters read one set of planes, or each its own."""

    def tile(at: Index, runs: int) -> None:
        totals = [[Variable(0, sums.dtype, WIDTH) for _ in range(runs)] for _ in filters]
        sources, next_filters = [plane[at:] for plane in planes], filters[-1][depth:]
        for tap in loop(depth):
            offset = taps[tap]
            # In a deep layer, the weights come from main memory and are used only a few times.
            next_filters.view(FILTERS * tap).pointer.prefetch()
            for k, (weights, row) in enumerate(zip(filters, totals, strict=True)):
                if k < len(sources):
                    values = [sources[k][offset:][Run(run * WIDTH, WIDTH)] for run in range(runs)]
                weight = weights[tap]
                for total, run_of_cells in zip(row, values, strict=True):
                    total.value = times_plus(run_of_cells, weight, total.value)
        for k, row in enumerate(totals):
            for run, total in enumerate(row):
                sums[Run(k * step + at + run * WIDTH, WIDTH)] = total.value

    # With one run each, the filters' sums take 12 of AVX2's 16 registers. AVX-512 has room for more.
    most_runs = 1 if vector_bytes() < 64 else 4 if sums.dtype.itemsize == 4 and len(planes) == 1 else 2
    runs = (cells + WIDTH - 1) // WIDTH
    wide_end = runs // most_runs * most_runs * WIDTH
    for at in loop(0, wide_end, most_runs * WIDTH):
        tile(at, most_runs)
    for left in range(1, most_runs):
        with when(runs % most_runs == left):
            tile(wide_end, left)


class _Convolution:
    def __init__(self, caller: Caller, dtype: DType) -> None:
        def flat(position: int, kind: DType = dtype, alignment: int = 1) -> Array:
            return caller.data(position, alignment).array([2**62], kind)

        self._caller = caller
        self.x, self.filters, self.shift, self.scale, self.bias, self.residual, self.out, self.ramp = map(
            flat, range(8)
        )
        self.taps, self.phases, self.origins, sizes = (flat(position, INDEX) for position in range(8, 12))
        self.planes, self.sums = (flat(position, alignment=WIDTH * dtype.itemsize) for position in (12, 13))
        self.n = Sizes(*(sizes[at] for at in range(len(Sizes._fields))))

    def write(self) -> None:
        n = self.n
        bands = (n.out_height + n.band - 1) // n.band
        parts = (n.outputs + n.outputs_per_task - 1) // n.outputs_per_task
        for task in loop(self._caller.start, self._caller.stop):
            first_image, part = task // (bands * parts) * n.images_per_task, task // bands % parts
            first_row, images = task % bands * n.band, smaller(n.images_per_task, n.batch - first_image)
            rows = smaller(n.band, n.out_height - first_row)
            self._fill_planes(first_image, images, part * n.input_step, first_row, rows)
            cells, first_output = (rows - 1) * n.pitch + n.out_width, part * n.outputs_per_task
            count = smaller(n.outputs_per_task, n.outputs - first_output)
            for first in loop(0, count, FILTERS):
                # Filters past the last repeat it.
                chosen = [smaller(first + k, count - 1) for k in range(FILTERS)]
                starts = [(first_output + k) * n.depth for k in chosen]
                self._add_up([self.origins[k] for k in chosen], starts, images * cells)
                for k in loop(chosen[-1] + 1 - first):
                    for image in loop(images):
                        sums = k * n.sums_per_filter + image * cells
                        self._finish(first_image + image, first_output + first + k, first_row, rows, cells, sums)

    def _fill_planes(
        self, first_image: Index, images: Index, first_channel: Index, first_row: Index, rows: Index
    ) -> None:
        n = self.n
        for channel in loop(smaller(n.inputs_per_task, n.channels - first_channel)):
            for phase in loop(n.phases):
                top, left = self.phases[2 * phase], self.phases[2 * phase + 1]
                for image in loop(images):
                    source = ((first_image + image) * n.channels + first_channel + channel) * n.height
                    for row in loop(rows + n.halo):
                        y = top + (first_row + row) * n.down
                        to = (channel * n.phases + phase) * n.plane_size + (image * rows + row) * n.pitch
                        self._copy_row((source + y) * n.width, left, where((y >= 0) & (y < n.height), n.width, 0), to)

    def _copy_row(self, start: Index, first: Index, width: Index, to: Index) -> None:
        """One phase of a row, with zeros outside the image. What is stored past its end is overwritten next."""
        step, pitch = self.n.across, self.n.pitch

        def cells(at: Index) -> Number:
            return self.x.view(start + at).pointer.load_where(_between(-at, width - at), self.x.dtype)

        with when(step == 1):
            for column in loop(0, pitch, WIDTH):
                self.planes[Run(to + column, WIDTH)] = cells(first + column)
        with when(step == 2):
            for column in loop(0, pitch, WIDTH):
                halves = cells(first + 2 * column), cells(first + 2 * column + WIDTH)
                self.planes[Run(to + column, WIDTH)] = shuffled(*halves, range(0, 2 * WIDTH, 2))
        with when(step > 2):
            for column in loop(pitch):
                self.planes[Run(to + column, WIDTH)] = cells(first + step * column)

    def _add_up(self, origins: Sequence[Index], starts: Sequence[Index], cells: Index) -> None:
        planes, filters = tuple(self.planes[at:] for at in origins), tuple(self.filters[at:] for at in starts)
        rest = filters, self.taps, self.n.depth, cells, self.sums, self.n.sums_per_filter
        with when(origins[0] == origins[-1]):
            _tiles(planes[:1], *rest)
        with when(origins[0] != origins[-1]):
            _tiles(planes, *rest)

    def _finish(self, image: Index, channel: Index, first_row: Index, rows: Index, cells: Index, sums: Index) -> None:
        n, zero = self.n, 0 * rows
        added, factor, plus = self.shift[channel], self.scale[channel], self.bias[channel]
        slope, offset, low, high, gates = (self.ramp[at] for at in range(5))
        # Rows with no cells between them are finished as one.
        is_dense = n.pitch == n.out_width
        length = where(is_dense, cells, n.out_width)
        for row in loop(where(is_dense, 1, rows)):
            start = ((image * n.outputs + channel) * n.out_height + first_row + row) * n.out_width
            for column in loop(0, length, WIDTH):
                inside = _between(zero, smaller(length - column, WIDTH))
                value = Variable(
                    (self.sums[Run(sums + row * n.pitch + column, WIDTH)] + added) * factor + plus, lanes=WIDTH
                )
                with when(n.has_residual):
                    value.value += self.residual.view(start + column).pointer.load_where(inside, self.x.dtype)
                clipped = smaller(high, larger(low, value.value * slope + offset))
                result = where(gates != 0, value.value * clipped, clipped)
                # Some processors are slow at storing part of a run.
                with when(length - column >= WIDTH):
                    self.out[Run(start + column, WIDTH)] = result
                with when(length - column < WIDTH):
                    self.out.view(start + column).pointer.store_where(inside, result)
