"""The singular value decomposition by one-sided Jacobi rotations, with the batch in the lanes."""

from __future__ import annotations

from typing import Any

from opdef.backends.cpu.simd.compiler import subroutine
from opdef.backends.cpu.simd.lanes import abs2, any_lane, conj, copysign, imag, larger, like, marks, real, sqrt, where
from opdef.backends.cpu.simd.matrices import (
    EPSILON,
    TIE,
    largest,
    scale_columns,
    scale_to_one,
    sort_with_columns,
    standardise,
)
from opdef.backends.cpu.simd.products import multiply

# Convergence is quadratic, and takes about ten at the sizes for which this is used.
MAX_SWEEPS = 30


def svd(operands: Any) -> int:
    """`work` holds the longer vectors of `x` as rows, beside the rotations so far. With no `u`, only values."""
    x, s, u, vh, work, pivot_threshold = operands[0]
    wide = len(x) < x.shape[1]
    rows, long, short = (x, vh, u.T) if wide else (x.T, u.T, vh)
    count, length = rows.shape
    width = work.shape[1]
    scale, doubtful = scale_to_one(x)
    for i in range(count):
        for j in range(length):
            work[i, j] = rows[i, j]
        for j in range(length, width):
            work[i, j] = 1.0 if j - length == i else 0.0
    doubtful |= _orthogonalise(work, length)
    for i in range(count):
        total = like(scale, 0)
        for j in range(length):
            total += abs2(work[i, j])
        s[i] = -sqrt(total)
    sort_with_columns(s, work.T, width if len(u) else 0)
    level = -TIE * s[0]
    for i in range(count):
        doubtful |= ~(-s[i] > level)
        if len(u):
            if i + 1 < count:
                doubtful |= s[i + 1] - s[i] <= level
            inverse = -1 / s[i]
            for j in range(length):
                long[i, j] = work[i, j] * inverse
            for j in range(count):
                short[i, j] = conj(work[i, length + j])
            phase = conj(standardise(u.T[i], pivot_threshold))
            for j in range(vh.shape[1]):
                vh[i, j] *= phase
        s[i] *= -scale
    return marks(doubtful)


@subroutine
def _orthogonalise(work: Any, length: int) -> Any:
    """Rotate pairs of rows until their first `length` entries are orthogonal. Returns where they never were."""
    zero = like(real(work[0, 0]), 0)
    rotated, tolerance = zero > zero, length * EPSILON**2
    for _ in range(MAX_SWEEPS):
        rotated = zero > zero
        for p in range(len(work)):
            for q in range(p + 1, len(work)):
                first, second, overlap = zero, zero, like(work[0, 0], 0)
                for j in range(length):
                    upper, lower = work[p, j], work[q, j]
                    first, second, overlap = first + abs2(upper), second + abs2(lower), overlap + upper * conj(lower)
                coupling, gap = abs2(overlap), second - first
                # The floor lets go of a row that is all rounding error, and whose matrix will be marked for it.
                needed = coupling > tolerance * (first * second + EPSILON**4)
                if not any_lane(needed):
                    continue
                rotated |= needed
                ratio = where(needed, 2 / (gap + copysign(sqrt(gap * gap + 4 * coupling), gap)), 0)
                c = 1 / sqrt(1 + ratio * ratio * coupling)
                s = overlap * (ratio * c)
                for j in range(work.shape[1]):
                    upper, lower = work[p, j], work[q, j]
                    work[p, j], work[q, j] = upper * c - s * lower, conj(s) * upper + lower * c
        if not any_lane(rotated):
            break
    return rotated


def svd_grad(operands: Any) -> int:
    """With no rows in `du`, the vectors have no gradient. Marks whatever the op's check might have to report."""
    u, s, v, du, ds, dv, out, left, right, core, columns, tie_tolerance, asymmetry_tolerance = operands[0]
    count, zero = len(s), like(s[0], 0)
    tie_level, zero_level = tie_tolerance * largest(s), tie_tolerance * s[0]
    doubtful = zero > zero
    for i in range(count):
        doubtful |= s[i] <= zero_level
        for j in range(i):
            doubtful |= abs(s[j] - s[i]) <= asymmetry_tolerance**2 * s[0]
    if not len(du):
        scale_columns(u, ds, columns)
        multiply(columns, v.H, out)
        return marks(doubtful)
    multiply(u.H, du, left)
    multiply(v.H, dv, right)
    turning = scale = zero
    for i in range(count):
        turning = larger(abs(imag(left[i, i] + right[i, i])), turning)
        scale = larger(larger(largest(du.T[i]), largest(dv.T[i])), scale)
        for j in range(count):
            a, b = (left[i, j] - conj(left[j, i])) * 0.5, (right[i, j] - conj(right[j, i])) * 0.5
            gap, total = s[j] - s[i], s[j] + s[i]
            core[i, j] = where(abs(gap) <= tie_level, 0, (a + b) / gap) + where(total <= zero_level, 0, (a - b) / total)
        core[i, i] += ds[i]
    multiply(u, core, columns)
    if len(u) > count:
        _divide_rest(du, u, left, s, zero_level)
        for i in range(len(u)):
            for j in range(count):
                columns[i, j] += du[i, j]
    multiply(columns, v.H, out)
    if len(v) > count:
        _divide_rest(dv, v, right, s, zero_level)
        for i in range(len(u)):
            for j in range(len(v)):
                for k in range(count):
                    out[i, j] += u[i, k] * conj(dv[j, k])
    return marks(doubtful | (turning > asymmetry_tolerance * scale))


@subroutine
def _divide_rest(grad: Any, basis: Any, projection: Any, s: Any, zero_level: Any) -> None:
    """Leave in `grad` its part outside the span of `basis`, over the singular values."""
    for i in range(len(grad)):
        for j in range(len(s)):
            rest = grad[i, j]
            for k in range(len(s)):
                rest -= basis[i, k] * projection[k, j]
            grad[i, j] = where(s[j] <= zero_level, 0, rest / s[j])
