"""Inner products of long rows, with neighbouring elements in the lanes."""

from __future__ import annotations

import functools
from typing import Any

import numba
from numpy.typing import NDArray

from opdef.backends.cpu.simd.compiler import compiled
from opdef.backends.cpu.simd.lanes import WIDTH, like, sum_of_lanes
from opdef.backends.cpu.simd.runs import load_run
from opdef.core.dtypes import DType
from opdef.core.threads import map_ranges

# Summing a run at a time keeps the rounding error of a very long row small.
RUN = 256 * WIDTH


def dot_rows(x: NDArray[Any], y: NDArray[Any], out: NDArray[Any], bytes_per_part: int) -> None:
    """`x` and `y` are contiguous matrices whose rows have at least WIDTH elements."""
    kernel = _kernel_for(out.dtype)
    map_ranges(lambda start, stop: kernel(x, y, out, start, stop), len(out), 1 + bytes_per_part // x[0].nbytes)


@functools.cache
def _kernel_for(dtype: DType) -> Any:
    element = numba.from_dtype(dtype)
    rows = numba.types.Array(element, 2, "C", readonly=True, aligned=False)
    return compiled(_dot_rows, (rows, rows, element[::1], numba.int64, numba.int64))


def _dot_rows(x: Any, y: Any, out: Any, start: int, stop: int) -> None:
    """Two rows from far apart at a time, which keeps more reads of memory in flight. An odd one is done twice."""
    length, half = x.shape[1], (stop - start + 1) // 2
    whole = length - length % WIDTH
    for upper in range(start, start + half):
        lower = min(upper + half, stop - 1)
        upper_total = lower_total = 0.0
        for first in range(0, whole, RUN):
            above = below = like(load_run(x, 0), 0)
            for at in range(first, min(first + RUN, whole), WIDTH):
                above += load_run(x, upper * length + at) * load_run(y, upper * length + at)
                below += load_run(x, lower * length + at) * load_run(y, lower * length + at)
            upper_total += sum_of_lanes(above)
            lower_total += sum_of_lanes(below)
        for at in range(whole, length):
            upper_total += x[upper, at] * y[upper, at]
            lower_total += x[lower, at] * y[lower, at]
        out[upper], out[lower] = upper_total, lower_total
