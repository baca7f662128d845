"""The gaps between eigenvalues, with the batch in the lanes. Whatever comes near a tie is marked."""

from __future__ import annotations

from typing import Any

from opdef.backends.cpu.simd.compiler import subroutine
from opdef.backends.cpu.simd.lanes import abs1, imag, larger, like, marks, real
from opdef.backends.cpu.simd.matrices import is_moderate, largest, reciprocal, total_size

# The sizes of complex numbers that are compared here are each within √2 of their absolute values.
MARGIN = 4


def divide(operands: Any) -> int:
    x, values, sensitivity, out, tie_tolerance = operands[0]
    for i in range(len(values)):
        out[i, i] = 0.0
        for j in range(i):
            inverse = reciprocal(values[j] - values[i])
            out[i, j], out[j, i] = x[i, j] * inverse, -x[j, i] * inverse
    return marks(_is_crowded(values, sensitivity, tie_tolerance) | ~is_moderate(total_size(out) + 1))


def screen(operands: Any) -> int:
    """Passes `values_grad` on, and marks all that `check_spectral_gradient` might have to report."""
    values_grad, values, sensitivity, projection, out, gap_tolerance, phase_tolerance = operands[0]
    turning = scale = like(real(values[0]), 0)
    for i in range(len(values)):
        out[i] = values_grad[i]
        turning, scale = larger(abs(imag(projection[i, i])), turning), larger(largest(projection[i]), scale)
    return marks(_is_crowded(values, sensitivity, gap_tolerance) | (MARGIN * turning > phase_tolerance * scale))


@subroutine
def _is_crowded(values: Any, sensitivity: Any, tolerance: float) -> Any:
    level = MARGIN * tolerance * larger(largest(values), largest(sensitivity))
    crowded = ~is_moderate(level)
    for i in range(len(values)):
        crowded |= ~is_moderate(abs1(values[i]) + 1)
        for j in range(i):
            crowded |= ~(abs1(values[j] - values[i]) > level)
    return crowded
