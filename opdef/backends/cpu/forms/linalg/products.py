"""Matrix products inside other forms."""

from __future__ import annotations

import itertools

from opdef.backends.cpu.codegen.arrays import Array, Variable
from opdef.backends.cpu.codegen.control import loop
from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.codegen.numbers import times_plus
from opdef.backends.cpu.forms.linalg.steps import blocks, by_size


@by_size
def multiply(x: Array, y: Array, out: Array, adds: bool = False) -> None:
    """A tile of sums stays in registers, for one register's lanes at a time. With `adds`, `out` is added to."""
    size = out.real.dtype.itemsize
    lanes = min(out.lanes, vector_bytes() // size)
    for lane in loop(0, out.lanes, lanes, unroll=None if lanes == out.lanes else False):
        left, right, result = (
            a if a.lanes == 1 else a.but(pointer=a.pointer.moved(lane * size), lanes=lanes) for a in (x, y, out)
        )
        for rows in blocks(len(out), 2 if out.dtype.kind == "c" else 4):
            for columns in blocks(out.shape[1], 2):
                cells = list(itertools.product(rows, columns))
                sums = [Variable(result[cell] if adds else 0.0, out.dtype, lanes) for cell in cells]
                for k in loop(x.shape[1]):
                    for (i, j), so_far in zip(cells, sums, strict=True):
                        so_far.value = times_plus(left[i, k], right[k, j], so_far.value)
                for cell, found in zip(cells, sums, strict=True):
                    result[cell] = found.value
