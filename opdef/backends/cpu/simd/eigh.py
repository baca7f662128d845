"""Hermitian eigendecomposition with the batch in the lanes: reflections to tridiagonal form, then the QL iteration.

Each lane follows its own unconverged block with its own shift, and a step that it does not need leaves it as it was.
So a result does not depend on its neighbours in the batch.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef.backends.cpu.simd.compiler import subroutine
from opdef.backends.cpu.simd.exponents import power_of_two, scale_exponent
from opdef.backends.cpu.simd.lanes import (
    abs1,
    abs2,
    any_lane,
    conj,
    copysign,
    larger,
    like,
    marks,
    real,
    smaller,
    sqrt,
    where,
)
from opdef.backends.cpu.simd.matrices import EPSILON, TIE, TINY, reflector, sort_with_columns, standardise

# About two are usual.
MAX_STEPS_PER_VALUE = 8
# A row makes a matrix graded if it is below both these parts: of all the entries, and of the average row.
SMALL_SHARE, SMALL_ROW = 1 / 48, 0.4


def eigh(operands: Any) -> int:
    """Reads the lower triangle of `x`, or with `mirrored` its conjugate. Without vectors, `v` is only a workspace."""
    x, w, v, e, origins, turns, taus, spare, mirrored, with_vectors, pivot_threshold = operands[0]
    size = len(w)
    total = off_diagonal = like(w[0], 0)
    for i in range(size):
        row = abs(real(x[i, i]))
        total += row
        for j in range(i):
            entry = abs1(x[i, j])
            off_diagonal, row, w[j] = off_diagonal + entry, row + entry, w[j] + entry
        w[i] = row
    least = w[0]
    for i in range(1, size):
        least = smaller(w[i], least)
    graded = (least < (total + 2 * off_diagonal) * min(SMALL_SHARE, SMALL_ROW / size)) & (off_diagonal > 0)
    exponent = scale_exponent(total + off_diagonal)
    shrink = power_of_two(-exponent)
    for i in range(size):
        for j in range(i + 1):
            v[i, j] = (conj(x[i, j]) if mirrored else x[i, j]) * shrink
    doubtful, reordered = ~(total + off_diagonal < np.inf), any_lane(graded)
    if reordered:
        doubtful |= _put_large_rows_last(v, graded, origins, w, e)
    _tridiagonalise(v, w, e, taus, spare)
    if with_vectors:
        _multiply_reflections(v, taus, spare)
    rows = size if with_vectors else 0
    doubtful |= _diagonalise(w, e, v, rows, turns)
    if reordered:
        sort_with_columns(origins[0], v.T, rows)
    sort_with_columns(w, v, rows)
    if with_vectors:
        # Every method leaves a multiple of the identity alone.
        level = where((off_diagonal == 0) & (w[0] == w[size - 1]), -1, TIE * larger(-w[0], w[size - 1]))
        for j in range(size):
            standardise(v.T[j], pivot_threshold)
            if j:
                doubtful |= w[j] - w[j - 1] <= level
    for j in range(size):
        w[j] *= power_of_two(exponent)
    return marks(doubtful)


@subroutine
def _put_large_rows_last(a: Any, graded: Any, origins: Any, sizes: Any, keys: Any) -> Any:
    """Small eigenvalues keep their digits only in that order. `origins[0]` gets the index that each row had.

    Returns where the diagonal spans so much that the iteration would drop a coupling that matters.
    """
    size, doubtful = len(a), graded & ~graded
    for i in range(size):
        sizes[i] = where(graded, abs(real(a[i, i])), i)
        doubtful |= graded & (sizes[i] < TIE)
        for j in range(i):
            a[j, i] = conj(a[i, j])
    for side in (a, a.T):
        for i in range(size):
            keys[i] = sizes[i]
        sort_with_columns(keys, side, size)
    for i in range(size):
        origins[0, i] = like(sizes[0], i)
    sort_with_columns(sizes, origins, 1)
    return doubtful


@subroutine
def _tridiagonalise(a: Any, d: Any, e: Any, taus: Any, p: Any) -> None:
    """From the last row up. `d` gets the diagonal, `e` what is beside it, and each row its reflection's vector."""
    for i in range(len(d) - 1, 0, -1):
        u, d[i] = a[i], real(a[i, i])
        tail = like(d[0], 0)
        for k in range(i - 1):
            tail += abs2(u[k])
        e[i - 1], tau, factor = reflector(conj(u[i - 1]), tail)
        for k in range(i - 1):
            u[k] = conj(u[k]) * factor
        u[i - 1], taus[i] = 1.0, tau
        for j in range(i):
            along = u[j]
            total = real(a[j, j]) * along
            for k in range(j):
                entry = a[j, k]
                total += entry * u[k]
                p[k] += conj(entry) * along
            p[j] = total
        overlap = like(d[0], 0)
        for j in range(i):
            overlap += real(conj(u[j]) * p[j])
        overlap *= 0.5 * abs2(tau)
        for j in range(i):
            along = u[j]
            p[j] = across = tau * p[j] - overlap * along
            for k in range(j + 1):
                a[j, k] = a[j, k] - along * conj(p[k]) - across * conj(u[k])
    d[0] = real(a[0, 0])


@subroutine
def _multiply_reflections(q: Any, taus: Any, sums: Any) -> None:
    """Replace the reflections by their product, which grows from the top left corner."""
    q[0, 0] = 1.0
    for i in range(1, len(q)):
        u = q[i]
        for j in range(i):
            sums[j] = 0.0
        for k in range(i):
            weight = conj(u[k])
            for j in range(i):
                sums[j] += weight * q[k, j]
        for k in range(i):
            weight = taus[i] * u[k]
            for j in range(i):
                q[k, j] -= weight * sums[j]
            q[k, i] = u[k] = 0.0
        q[i, i] = 1.0


@subroutine
def _diagonalise(d: Any, e: Any, v: Any, rows: int, turns: Any) -> Any:
    """Turns the first `rows` rows of `v` along. Returns where the iteration failed."""
    size, settled = len(d), 0
    zero, one = like(d[0], 0), like(d[0], 1)
    failed = unfinished = zero > one
    for _ in range(MAX_STEPS_PER_VALUE * size):
        # Each lane's first unconverged block runs from `top` to `bottom`.
        top = end = bottom = zero + (size - 1)
        corner = below = coupling = zero
        first = size
        for i in range(size - 2, settled - 1, -1):
            coupled = abs(e[i]) > EPSILON * (abs(d[i]) + abs(d[i + 1])) + TINY
            e[i], end = where(coupled, e[i], 0), where(coupled, end, i)
            top, bottom = where(coupled, i, top), where(coupled, end, bottom)
            corner, below = where(coupled, d[i], corner), where(coupled, d[i + 1], below)
            coupling = where(coupled, e[i], coupling)
            first = i if any_lane(coupled) else first
        unfinished, settled = top < bottom, first
        if first == size:
            break
        half_gap, coupling = 0.5 * (below - corner), coupling * coupling
        shift = corner - coupling / (half_gap + copysign(sqrt(half_gap * half_gap + coupling), half_gap))
        c, s, g, p = one, one, zero, zero
        for i in range(size - 2, first - 1, -1):
            inside, starts = (top <= i) & (bottom > i), bottom == i + 1
            bulge, beside = where(starts, e[i], s * e[i]), where(starts, e[i], c * e[i])
            g, lower = where(starts, d[i + 1] - shift, g), where(starts, d[i + 1], d[i + 1] - p)
            length = sqrt(bulge * bulge + g * g)
            failed |= inside & (length < TINY)
            inverse = 1 / length
            s, c = bulge * inverse, g * inverse
            r = (d[i] - lower) * s + 2 * beside * c
            p, g = s * r, c * r - beside
            d[i + 1], e[i + 1] = where(inside, lower + p, d[i + 1]), where(inside & ~starts, length, e[i + 1])
            # The shift of a 2×2 block is its eigenvalue, so what is left of its coupling is rounding.
            d[i], e[i] = where(top == i, d[i] - p, d[i]), where(top == i, where(starts, 0, g), e[i])
            turns[i, 0], turns[i, 1] = where(inside, c, 1), where(inside, s, 0)
        # Two rows at a time share the loads of the rotations. An odd one at the end is computed twice.
        for k in range(0, rows, 2):
            row, other = v[k], v[min(k + 1, rows - 1)]
            x, y = row[size - 1], other[size - 1]
            for i in range(size - 2, first - 1, -1):
                a, b, c, s = row[i], other[i], turns[i, 0], turns[i, 1]
                row[i + 1], other[i + 1], x, y = s * a + c * x, s * b + c * y, c * a - s * x, c * b - s * y
            row[first], other[first] = x, y
    return failed | unfinished
