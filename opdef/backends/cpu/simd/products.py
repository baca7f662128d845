"""Matrix products, with the batch in the lanes."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef.backends.cpu.simd.compiler import inlined, subroutine
from opdef.backends.cpu.simd.lanes import conj, is_complex, like, marks, real
from opdef.backends.cpu.simd.matrices import total_size


def matmul(operands: Any) -> int:
    x, y, out = operands[0]
    multiply(x, y, out)
    return marks(~(total_size(out) < np.inf)) if is_complex(out[0, 0]) else 0


@inlined
def multiply(x: Any, y: Any, out: Any) -> None:
    _multiply(x, y, out, out.shape[1])


@subroutine
def multiply_to_hermitian(x: Any, y: Any, out: Any) -> None:
    """A product that is known to be Hermitian, for half the work."""
    # A plain 0 would get a compilation of its own.
    _multiply(x, y, out, np.intp(0))
    for i in range(len(out)):
        out[i, i] = real(out[i, i])
        for j in range(i):
            out[j, i] = conj(out[i, j])


@subroutine
def _multiply(x: Any, y: Any, out: Any, upper_diagonals: int) -> None:
    """Two rows by two columns at a time, which halves the loads. An odd one at the edge is computed twice."""
    rows, columns = out.shape
    zero = like(out[0, 0], 0)
    for top in range(0, rows, 2):
        bottom = min(top + 1, rows - 1)
        for left in range(0, min(columns, bottom + 1 + upper_diagonals), 2):
            right = min(left + 1, columns - 1)
            a = b = c = d = zero
            for k in range(len(y)):
                upper, lower, first, second = x[top, k], x[bottom, k], y[k, left], y[k, right]
                a, b, c, d = a + upper * first, b + upper * second, c + lower * first, d + lower * second
            out[top, left], out[top, right], out[bottom, left], out[bottom, right] = a, b, c, d
