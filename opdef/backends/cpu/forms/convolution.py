"""The code of direct convolution, with neighbouring cells of the result in the lanes. It serves all sizes.

A band of the input is copied, with its padding, into planes whose rows have a common pitch. A stride splits each
channel into one plane per phase. Then every tap of the filter is one offset into the planes, the same for all cells,
so a run of lanes may cross from row to row. Cells that fall between two rows are computed and not stored.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from opdef.backends.cpu.codegen.arrays import Array, Index, Run, Variable
from opdef.backends.cpu.codegen.control import loop, when
from opdef.backends.cpu.codegen.entry import Caller, Compiled
from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.codegen.numbers import Number, larger, smaller, times_plus, where
from opdef.backends.cpu.codegen.values import INDEX, lane_numbers, shuffled
from opdef.backends.cpu.conv import FILTERS, WIDTH, Sizes
from opdef.core.dtypes import DType


@functools.cache
def convolution(dtype: DType) -> Compiled:
    """It computes a range of tasks, each a band of rows of some groups of one image."""
    return Compiled(lambda caller: _Convolution(caller, dtype).write())


def _between(first: Index, end: Index) -> Number:
    """Which lanes have such a number. They are compared in 32 bits, which takes half the registers."""
    numbers = lane_numbers(WIDTH).astype("int32")
    return (numbers >= first.astype("int32")) & (numbers < end.astype("int32"))


class _Convolution:
    def __init__(self, caller: Caller, dtype: DType) -> None:
        def flat(position: int, kind: DType = dtype) -> Array:
            return caller.data(position).array([2**62], kind)

        self._caller = caller
        self.x, self.filters, self.shift, self.scale, self.bias, self.residual, self.out, self.ramp = map(
            flat, range(8)
        )
        self.taps, self.phases, self.origins, sizes = (flat(position, INDEX) for position in range(8, 12))
        self.planes, self.sums = flat(12), flat(13)
        self.n = Sizes(*(sizes[at] for at in range(len(Sizes._fields))))

    def write(self) -> None:
        n = self.n
        bands = (n.out_height + n.band - 1) // n.band
        parts = (n.outputs + n.outputs_per_task - 1) // n.outputs_per_task
        for task in loop(self._caller.start, self._caller.stop):
            image, part, first_row = task // (bands * parts), task // bands % parts, task % bands * n.band
            rows = smaller(n.band, n.out_height - first_row)
            self._fill_planes(image, part * n.inputs_per_task, first_row, rows)
            cells, first_output = (rows - 1) * n.pitch + n.out_width, part * n.outputs_per_task
            count = smaller(n.outputs_per_task, n.outputs - first_output)
            for first in loop(0, count, FILTERS):
                # Filters past the last repeat it.
                chosen = [smaller(first + k, count - 1) for k in range(FILTERS)]
                self._add_up([self.origins[k] for k in chosen], [(first_output + k) * n.depth for k in chosen], cells)
                for k in loop(chosen[-1] + 1 - first):
                    self._finish(image, first_output + first + k, first_row, rows, cells, k * n.sums_per_filter)

    def _fill_planes(self, image: Index, first_channel: Index, first_row: Index, rows: Index) -> None:
        n = self.n
        for channel in loop(smaller(n.inputs_per_task, n.channels - first_channel)):
            source = (image * n.channels + first_channel + channel) * n.height
            for phase in loop(n.phases):
                top, left = self.phases[2 * phase], self.phases[2 * phase + 1]
                for row in loop(rows + n.halo):
                    y = top + (first_row + row) * n.down
                    to = ((channel * n.phases + phase) * (n.band + n.halo) + row) * n.pitch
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
        # With one run each, the filters take 12 of AVX2's 16 registers. AVX-512 has room for two.
        most_runs = 2 if vector_bytes() == 64 else 1
        wide_end = (cells + WIDTH - 1) // (most_runs * WIDTH) * (most_runs * WIDTH)
        for is_one_group in True, False:
            with when((origins[0] == origins[-1]) == is_one_group):
                own = [origins[0]] * FILTERS if is_one_group else origins
                for at in loop(0, wide_end, most_runs * WIDTH):
                    self._tile(own, starts, at, most_runs)
                if most_runs > 1:
                    with when(wide_end < cells):
                        self._tile(own, starts, wide_end, 1)

    def _tile(self, origins: Sequence[Index], starts: Sequence[Index], at: Index, runs: int) -> None:
        """Its sums, filters by cells, stay in registers."""
        totals = [[Variable(0, self.x.dtype, WIDTH) for _ in range(runs)] for _ in range(FILTERS)]
        planes, filters = [self.planes[origin + at :] for origin in origins], [self.filters[at:] for at in starts]
        for tap in loop(self.n.depth):
            offset, cells = self.taps[tap], {}
            for origin, plane, weights, row in zip(origins, planes, filters, totals, strict=True):
                if origin.name not in cells:
                    cells[origin.name] = [plane[offset:][Run(run * WIDTH, WIDTH)] for run in range(runs)]
                weight = weights[tap]
                for total, run_of_cells in zip(row, cells[origin.name], strict=True):
                    total.value = times_plus(run_of_cells, weight, total.value)
        for k, row in enumerate(totals):
            for run, total in enumerate(row):
                self.sums[Run(k * self.n.sums_per_filter + at + run * WIDTH, WIDTH)] = total.value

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
