"""Eigenvalues and eigenvectors of general matrices from their Schur form, with the batch in the lanes."""

from __future__ import annotations

from typing import Any

from opdef.backends.cpu.simd.compiler import subroutine
from opdef.backends.cpu.simd.lanes import abs1, abs2, any_lane, conj, imag, is_complex, like, marks, real, sqrt, where
from opdef.backends.cpu.simd.matrices import fill_identity, reciprocal, scale_to_one, standardise, total_size
from opdef.backends.cpu.simd.schur import CLOSE_CALL, balance, iterate, reduce_to_hessenberg, split_block

# A triangular matrix whose eigenvector, scaled to end in 1, has a larger entry is nearly defective.
MAX_GROWTH = 1e4


def eig(operands: Any) -> int:
    """`h`, `z` and `u` have the type of `a`; `t`, `x` and the results are complex."""
    a, w, v, h, z, u, scales, couplings, t, x, pivot_threshold = operands[0]
    size = len(w)
    scale, doubtful = scale_to_one(a)
    doubtful |= balance(a, scales)
    level = CLOSE_CALL * total_size(a) / size
    fill_identity(z)
    for i in range(size + 1):
        for j in range(size + 1):
            h[i, j] = a[i, j] if max(i, j) < size else like(a[0, 0], 0)
    reduce_to_hessenberg(h, z, u)
    doubtful |= iterate(h, z, couplings, level)
    for i in range(size):
        w[i] = h[i, i]
        for j in range(size):
            t[i, j], v[i, j] = h[i, j], z[i, j]
    if not is_complex(a[0, 0]):
        doubtful |= _split_blocks(h, t, v, w, level)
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
def _split_blocks(h: Any, t: Any, z: Any, w: Any, level: Any) -> Any:
    """Rotate each 2×2 block of `t`, a complex copy of `h`, to a triangle. Returns where their order is in doubt."""
    size, doubtful = len(w), level < 0
    for k in range(size - 1):
        below, corner = h[k + 1, k], h[k + 1, k + 1]
        paired = abs1(below) > 0
        if not any_lane(paired):
            continue
        far, near, close = split_block(h[k, k], h[k, k + 1], below, corner)
        doubtful |= paired & (close | (abs1(h[k, k + 1]) < 1e-7 * level))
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
