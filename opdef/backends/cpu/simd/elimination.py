"""Linear systems, inverses, determinants and Cholesky factors, with the batch in the lanes."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef.backends.cpu.simd.compiler import subroutine
from opdef.backends.cpu.simd.lanes import abs1, abs2, any_lane, conj, copysign, larger, like, marks, real, sqrt, where
from opdef.backends.cpu.simd.matrices import copy, fill_identity, is_moderate, reciprocal, total_size

# A Cholesky pivot that is less than this part of its diagonal entry could be negative after other roundings.
LEAST_PIVOT = 1e-6


def solve(operands: Any) -> int:
    """Without right-hand sides in `b` it inverts, and `times_det` turns that into the adjugate."""
    a, b, out, det, spare, times_det, max_condition, max_size = operands[0]
    if len(b):
        copy(b, out)
    else:
        fill_identity(out)
    det[0], doubtful = _eliminate(a, out, spare, max_condition)
    for i in range(len(a) - 1, -1, -1):
        for j in range(out.shape[1]):
            total = out[i, j]
            for k in range(i + 1, len(a)):
                total -= a[i, k] * out[k, j]
            out[i, j] = total * a[i, i]
    if times_det:
        doubtful |= ~is_moderate(abs1(det[0]))
        for i in range(len(a)):
            for j in range(out.shape[1]):
                out[i, j] *= det[0]
    return marks(doubtful | ~(total_size(out) < max_size))


@subroutine
def _eliminate(a: Any, b: Any, probe: Any, max_condition: float) -> tuple[Any, Any]:
    """Make `a` upper triangular by partial pivoting, with reciprocals on its diagonal, and do the same to `b`.

    Returns the determinant, which is NaN if it left the moderate range on the way, and where `a` is doubtful.
    """
    size, zero = len(a), like(real(a[0, 0]), 0)
    norm, det = total_size(a) / size, like(a[0, 0], 1)
    doubtful = ~is_moderate(norm)
    for k in range(size):
        best, row = abs1(a[k, k]), zero + k
        for i in range(k + 1, size):
            row, best = where(abs1(a[i, k]) > best, i, row), larger(abs1(a[i, k]), best)
        for i in range(k + 1, size):
            swap = row == i
            if any_lane(swap):
                for j in range(k, size):
                    a[k, j], a[i, j] = where(swap, a[i, j], a[k, j]), where(swap, a[k, j], a[i, j])
                for j in range(b.shape[1]):
                    b[k, j], b[i, j] = where(swap, b[i, j], b[k, j]), where(swap, b[k, j], b[i, j])
        det *= where(row == k, a[k, k], -a[k, k])
        det = where(is_moderate(abs1(det)), det, np.nan)
        a[k, k] = inverse = reciprocal(a[k, k])
        for i in range(k + 1, size):
            factor = a[i, k] * inverse
            for j in range(k + 1, size):
                a[i, j] -= factor * a[k, j]
            for j in range(b.shape[1]):
                b[i, j] -= factor * b[k, j]
    # The condition number is about as large as the solution for signs that are chosen to make it grow.
    for i in range(size - 1, -1, -1):
        total = like(det, 0)
        for k in range(i + 1, size):
            total -= a[i, k] * probe[k]
        probe[i] = (total + copysign(norm, real(total))) * a[i, i]
        doubtful |= ~(abs1(probe[i]) < max_condition)
    return det, doubtful


def solve_triangular(operands: Any) -> int:
    a, b, out, lower, conjugated, unit_diagonal = operands[0]
    size = len(a)
    inverse, magnitude = like(a[0, 0], 1), like(real(a[0, 0]), 0)
    doubtful = magnitude > 0
    for step in range(size):
        i = step if lower else size - 1 - step
        start, stop = (0, i) if lower else (i + 1, size)
        if conjugated:
            for k in range(size):
                a[i, k] = conj(a[i, k])
        if not unit_diagonal:
            inverse = reciprocal(a[i, i])
            doubtful |= ~is_moderate(abs1(a[i, i]))
        for j in range(out.shape[1]):
            total = b[i, j]
            for k in range(start, stop):
                total -= a[i, k] * out[k, j]
            out[i, j] = total * inverse
            magnitude += abs1(out[i, j])
    return marks(doubtful | ~(magnitude < np.inf))


def cholesky(operands: Any) -> int:
    """Reads the lower triangle of `a`, and writes its factor to `out` or, with `transposed`, to `out.T`."""
    a, out, inverses, transposed = operands[0]
    lower = out.T if transposed else out
    doubtful = like(inverses[0], 0) > 0
    for i in range(len(a)):
        pivot = entry = real(a[i, i])
        for j in range(i):
            total = a[i, j]
            for k in range(j):
                total -= lower[i, k] * conj(lower[j, k])
            lower[i, j], lower[j, i] = total * inverses[j], 0.0
            pivot -= abs2(lower[i, j])
        doubtful |= ~(is_moderate(entry) & (pivot > LEAST_PIVOT * entry))
        lower[i, i], inverses[i] = sqrt(pivot), 1 / sqrt(pivot)
    return marks(doubtful)
