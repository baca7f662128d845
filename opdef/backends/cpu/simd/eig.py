"""Eigenvalues and eigenvectors of general matrices from their Schur form, with the batch in the lanes."""

from __future__ import annotations

from typing import Any

from opdef.backends.cpu.simd.compiler import subroutine
from opdef.backends.cpu.simd.lanes import abs1, abs2, any_lane, conj, imag, is_complex, like, marks, real, sqrt, where
from opdef.backends.cpu.simd.matrices import (
    EPSILON,
    fill_identity,
    largest,
    reciprocal,
    scale_to_one,
    standardise,
    total_size,
)
from opdef.backends.cpu.simd.schur import CLOSE_CALL, balance, iterate, reduce_to_hessenberg, split_block
from opdef.ops.linalg.grading import STEEP

# How far back substitution, or undoing the balancing, may magnify the rounding in an eigenvector.
MAX_GROWTH = 1e4


def eig(operands: Any) -> int:
    """`h`, `z` and `u` have the type of `a`; `t`, `x` and the results are complex."""
    a, w, v, h, z, u, scales, couplings, t, x, pivot_threshold = operands[0]
    size = len(w)
    scale, doubtful = scale_to_one(a)
    doubtful |= _is_steep(a, scales)
    doubtful |= balance(a, scales)
    norm = total_size(a) / size
    level = CLOSE_CALL * norm
    fill_identity(z)
    for i in range(size + 1):
        for j in range(size + 1):
            h[i, j] = a[i, j] if max(i, j) < size else like(a[0, 0], 0)
    reduce_to_hessenberg(h, z, u)
    doubtful |= iterate(h, z, couplings, norm)
    for i in range(size):
        w[i] = h[i, i]
        for j in range(size):
            t[i, j], v[i, j] = h[i, j], z[i, j]
    if not is_complex(a[0, 0]):
        doubtful |= _split_blocks(h, t, v, w, level, scale)
    # From the last column back, each of which needs only those before it.
    for j in range(size - 1, -1, -1):
        x[j] = 1.0
        for i in range(j - 1, -1, -1):
            total = t[i, j]
            for k in range(i + 1, j):
                total += t[i, k] * x[k]
            x[i] = total * reciprocal(w[j] - w[i])
            doubtful |= ~((abs1(w[j] - w[i]) > level) & (abs1(x[i]) < MAX_GROWTH))
        length = like(scale, 0)
        for i in range(size):
            total = v[i, j]
            for k in range(j):
                total += v[i, k] * x[k]
            v[i, j] = total = total * scales[i]
            length += abs2(total)
        inverse = 1 / sqrt(length)
        doubtful |= ~(largest(scales) * inverse < MAX_GROWTH)
        for i in range(size):
            v[i, j] *= inverse
        standardise(v.T[j], pivot_threshold)
    for j in range(size):
        if not is_complex(a[0, 0]):
            # A real matrix has exactly real vectors and exactly conjugate pairs.
            for i in range(size):
                v[i, j] = where(
                    imag(w[j]) < 0, conj(v[i, max(j - 1, 0)]), where(imag(w[j]) > 0, v[i, j], real(v[i, j]))
                )
        w[j] *= scale
    return marks(doubtful)


@subroutine
def _is_steep(a: Any, sizes: Any) -> Any:
    """Marks the matrices that the reference reorders, to keep the digits of their small eigenvalues."""
    zero = like(sizes[0], 0)
    for i in range(len(a)):
        row, column = zero, zero
        for j in range(len(a)):
            row = where(abs1(a[i, j]) > row, abs1(a[i, j]), row)
            column = where(abs1(a[j, i]) > column, abs1(a[j, i]), column)
        sizes[i] = row * column
    steep, level = zero > zero, STEEP * largest(sizes)
    for i in range(len(a)):
        steep |= sizes[i] < level
    return steep


@subroutine
def _split_blocks(h: Any, t: Any, z: Any, w: Any, level: Any, scale: Any) -> Any:
    """Rotate each 2×2 block of `t`, a complex copy of `h`, to a triangle. Returns where their order is in doubt."""
    size, doubtful = len(w), level < 0
    for k in range(size - 1):
        below, corner = h[k + 1, k], h[k + 1, k + 1]
        paired = abs1(below) > 0
        if not any_lane(paired):
            continue
        far, near, close = split_block(h[k, k], h[k, k + 1], below, corner)
        # LAPACK orders a real pair by other rules if the upper entry is zero, or the gap is small in absolute terms.
        entries = abs1(h[k, k] - corner) + abs1(h[k, k + 1]) + abs1(below)
        faint = (imag(far) == 0) & (abs2(far - near) * scale < 32 * EPSILON * entries)
        doubtful |= paired & (close | faint | (abs1(h[k, k + 1]) < CLOSE_CALL * level))
        w[k] = where(paired, corner + far, w[k])
        w[k + 1] = where(paired, where(imag(far) > 0, conj(w[k]), real(corner + near)), w[k + 1])
        inverse = 1 / sqrt(abs2(far) + abs2(below))
        c, s = where(paired, far * inverse, 1), where(paired, below * inverse, 0)
        for j in range(k + 2, size):
            upper, lower = t[k, j], t[k + 1, j]
            t[k, j], t[k + 1, j] = conj(c) * upper + conj(s) * lower, c * lower - s * upper
        t[k, k + 1] = where(
            paired,
            h[k, k + 1] * conj(c) * conj(c) - below * conj(s) * conj(s) + (corner - h[k, k]) * conj(c * s),
            t[k, k + 1],
        )
        for i in range(k + size):
            row = t[i] if i < k else z[i - k]
            row[k], row[k + 1] = row[k] * c + row[k + 1] * s, row[k + 1] * conj(c) - row[k] * conj(s)
    return doubtful
