"""Hermitian eigendecomposition by cyclic Jacobi rotations, and its gradient, with the batch in the lanes.

Jacobi's method makes the same moves on every matrix, which suits lanes, and unlike a closed form it loses
nothing near ties. A rotation that a lane does not need leaves that lane exactly as it was, so a result does
not depend on its neighbours in the batch.
"""

from __future__ import annotations

from typing import Any

from opdef.backends.cpu.simd.compiler import inlined
from opdef.backends.cpu.simd.exponents import epsilon, power_of_two, scale_exponent
from opdef.backends.cpu.simd.lanes import (
    WIDTH,
    abs2,
    any_lane,
    conj,
    copysign,
    imag,
    larger,
    larger_part,
    like,
    nan_like,
    real,
    sqrt,
    where,
)
from opdef.backends.cpu.simd.memory import load, scratch, store

# Convergence is quadratic, and takes under a dozen sweeps at the sizes for which this is used.
MAX_SWEEPS = 40
DEPENDS_ON_TIE, DEPENDS_ON_PHASE = 1, 2


def eigh(x: Any, values: Any, vectors: Any, mirrored: bool, pivot_threshold: float) -> None:
    """Reads the lower triangle of `x`, or with `mirrored` its conjugate. With no rows in `vectors`, only values."""
    size, rows = x.shape[1], vectors.shape[1]
    a, v, w = scratch((size, size), x), scratch((rows, size), x), scratch((size,), values)
    for first in range(0, len(x), WIDTH):
        exponent, spoiled = _load_scaled(x, first, mirrored, a, w)
        for i in range(rows):
            for j in range(size):
                v[i, j] = like(a[0, 0], 1.0 if i == j else 0.0)
        for _ in range(MAX_SWEEPS):
            if not _sweep(a, w, v):
                break
        sort_with_columns(w, v)
        for j in range(size):
            store(values, (first, j), where(spoiled, nan_like(exponent), w[j] * power_of_two(exponent)))
            if rows:
                phase = where(spoiled, nan_like(a[0, 0]), standard_phase(v, j, pivot_threshold))
                for i in range(rows):
                    store(vectors, (first, i, j), v[i, j] * phase)


@inlined
def _load_scaled(x: Any, first: int, mirrored: bool, a: Any, w: Any) -> tuple[Any, Any]:
    """Put the diagonal in `w` and what is above it in `a`, scaled to about 1; zeros if any is not finite."""
    largest = poison = like(w[0], 0)
    for i in range(len(w)):
        for j in range(i, len(w)):
            entry = load(x, (first, j, i))
            a[i, j] = entry = like(entry, real(entry)) if i == j else entry if mirrored else conj(entry)
            largest = larger(larger_part(entry), largest)
            poison += abs2(entry * 0)
    spoiled, exponent = poison != 0, scale_exponent(largest)
    shrink = power_of_two(-exponent)
    for i in range(len(w)):
        for j in range(i, len(w)):
            a[i, j] = where(spoiled, 0, a[i, j] * shrink)
        w[i] = real(a[i, i])
    return exponent, spoiled


@inlined
def _sweep(a: Any, w: Any, v: Any) -> bool:
    """One rotation for each pair of indices. Returns whether any was needed."""
    size, rotated = len(w), False
    rounding = abs2(epsilon(w[0]))
    for p in range(size):
        for q in range(p + 1, size):
            coupling = abs2(a[p, q])
            # Relative to the two diagonal entries, so that small eigenvalues of a graded matrix keep their digits.
            needed = coupling > rounding * (abs(w[p] * w[q]) * 0.0625 + rounding)
            if not any_lane(needed):
                continue
            rotated = True
            c, s, shift = rotation(w[q] - w[p], a[p, q], coupling, needed)
            w[p] -= shift
            w[q] += shift
            a[p, q] = where(needed, 0, a[p, q])
            for k in range(p):
                a[k, p], a[k, q] = rotate(a[k, p], a[k, q], c, s)
            for k in range(p + 1, q):
                below, a[k, q] = rotate(conj(a[p, k]), a[k, q], c, s)
                a[p, k] = conj(below)
            for k in range(q + 1, size):
                a[p, k], a[q, k] = rotate(a[p, k], a[q, k], c, conj(s))
            for k in range(len(v)):
                v[k, p], v[k, q] = rotate(v[k, p], v[k, q], c, s)
    return rotated


@inlined
def rotation(gap: Any, off_diagonal: Any, coupling: Any, needed: Any) -> tuple[Any, Any, Any]:
    """The cosine and sine that diagonalise a 2×2 Hermitian block, and how far its diagonal entries move apart."""
    ratio = where(needed, 2 / (gap + copysign(sqrt(gap * gap + 4 * coupling), gap)), 0)
    shift = ratio * coupling
    c = 1 / sqrt(1 + ratio * shift)
    return c, off_diagonal * (ratio * c), shift


@inlined
def rotate(left: Any, right: Any, c: Any, s: Any) -> tuple[Any, Any]:
    return left * c - conj(s) * right, s * left + right * c


@inlined
def sort_with_columns(w: Any, v: Any) -> None:
    """Sort `w` in ascending order, moving the columns of `v` along. Equal values keep their order."""
    for end in range(len(w) - 1, 0, -1):
        for j in range(end):
            swap = w[j] > w[j + 1]
            if any_lane(swap):
                w[j], w[j + 1] = where(swap, w[j + 1], w[j]), where(swap, w[j], w[j + 1])
                for k in range(len(v)):
                    v[k, j], v[k, j + 1] = where(swap, v[k, j + 1], v[k, j]), where(swap, v[k, j], v[k, j + 1])


@inlined
def standard_phase(v: Any, j: int, pivot_threshold: float) -> Any:
    """The factor that gives column `j`, of length near 1, length 1 and a positive first large entry."""
    pivot = v[len(v) - 1, j]
    length2 = abs2(pivot)
    for i in range(len(v) - 2, -1, -1):
        length2 += abs2(v[i, j])
        pivot = where(abs2(v[i, j]) > pivot_threshold, v[i, j], pivot)
    return conj(pivot) / sqrt(abs2(pivot) * length2)


def eigh_grad(
    values: Any,
    vectors: Any,
    values_grad: Any,
    vectors_grad: Any,
    out: Any,
    findings: Any,
    has_vectors_grad: bool,
    tie_tolerance: float,
    asymmetry_tolerance: float,
) -> None:
    """V (diag(dw) + K) Vᴴ. `findings` gets 0, DEPENDS_ON_TIE or DEPENDS_ON_PHASE for each matrix."""
    size = values.shape[1]
    v, m, product = scratch((size, size), vectors), scratch((size, size), vectors), scratch((size, size), vectors)
    w, dw, usage = scratch((size,), values), scratch((size,), values), scratch((size,), values)
    zero = like(w[0], 0)
    for first in range(0, len(values), WIDTH):
        w_scale = dw_scale = turning = m_scale = finding = zero
        for i in range(size):
            w[i], dw[i], usage[i] = load(values, (first, i)), load(values_grad, (first, i)), zero
            w_scale, dw_scale = larger(abs(w[i]), w_scale), larger(abs(dw[i]), dw_scale)
            for j in range(size):
                v[i, j] = load(vectors, (first, i, j))
        if has_vectors_grad:
            for j in range(size):
                for k in range(size):
                    product[0, k] = load(vectors_grad, (first, k, j))
                for i in range(size):
                    total = like(v[0, 0], 0)
                    for k in range(size):
                        total += conj(v[k, i]) * product[0, k]
                    m[i, j] = total
                    usage[j] = larger(larger_part(total), usage[j])
                turning, m_scale = larger(abs(imag(m[j, j])), turning), larger(usage[j], m_scale)
        for i in range(size):
            m[i, i] = like(v[0, 0], dw[i])
            for j in range(i + 1, size):
                gap = w[j] - w[i]
                tied = abs(gap) <= tie_tolerance * w_scale
                told_apart = (gap == 0) & (abs(dw[j] - dw[i]) > asymmetry_tolerance * dw_scale)
                finding = where(tied & (told_apart | (usage[i] + usage[j] > 0)), DEPENDS_ON_TIE, finding)
                m[i, j] = (
                    where(tied, 0, (m[i, j] - conj(m[j, i])) / gap * 0.5) if has_vectors_grad else like(v[0, 0], 0)
                )
                m[j, i] = conj(m[i, j])
        store(findings, (first,), where(turning > asymmetry_tolerance * m_scale, DEPENDS_ON_PHASE, finding))
        store_congruence(out, first, v, m, product)


@inlined
def store_congruence(out: Any, first: int, v: Any, m: Any, product: Any) -> None:
    """Store V M Vᴴ for a Hermitian M. `product` is scratch space."""
    size = len(v)
    for i in range(size):
        for j in range(size):
            total = like(v[0, 0], 0)
            for k in range(size):
                total += v[i, k] * m[k, j]
            product[i, j] = total
        for j in range(i + 1):
            total = like(v[0, 0], 0)
            for k in range(size):
                total += product[i, k] * conj(v[j, k])
            if j < i:
                store(out, (first, j, i), conj(total))
            store(out, (first, i, j), total)
