"""Hermitian eigendecompositions: Jacobi's rotations for the smallest matrices, and the QL iteration for the rest."""

from __future__ import annotations

import itertools
import math

from opdef.backends.cpu.codegen.arrays import Array, empty
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import assign, leave_if, loop, unrolled, when
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.numbers import Number, abs1, abs2, conj, smaller
from opdef.backends.cpu.codegen.values import DOUBLE, any_lane
from opdef.backends.cpu.forms.linalg.moves import Rotation, sort_by, standardise
from opdef.backends.cpu.forms.linalg.steps import (
    EPSILON,
    TINY,
    UNROLLED_SIDE,
    State,
    any_non_finite,
    any_of,
    entries,
    fill_identity,
    folded,
    is_faint,
    lower_triangle,
    multiply_by,
    scales_of,
    spoil,
    total,
    wide,
)
from opdef.backends.cpu.forms.linalg.tridiagonal import diagonalise_by_ql, put_large_rows_last
from opdef.ops.linalg.eigenvalues import Eigvalsh
from opdef.ops.linalg.eigh import Eigh
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.spectrum import pivot_threshold

# About four are usual.
MAX_SWEEPS = 16
# With a row this far below the whole, the small values of an indefinite matrix need the large ones rotated first.
STEEP_ROW = 2e-3


@form(Eigh, in_lanes=Limit(96, 96), alone=Limit(32, 24), nanoseconds=170)
def eigh(ctx: FormContext, x: Array, *, UPLO: Triangle) -> tuple[Array, Array]:
    values, vectors = empty(x.shape[:1], DOUBLE), empty(x.shape, wide(x.dtype))
    ctx.refer(_decompose(x if UPLO == "L" else x.T, UPLO == "U", values, vectors))
    return values, vectors


@form(Eigvalsh, in_lanes=Limit(128, 96), alone=Limit(32, 24), nanoseconds=90)
def eigvalsh(ctx: FormContext, x: Array, *, UPLO: Triangle) -> Array:
    values = empty(x.shape[:1], DOUBLE)
    ctx.refer(_decompose(x if UPLO == "L" else x.T, UPLO == "U", values, None))
    return values


@subroutine
def _decompose(x: Array, mirrored: bool, values: Array, vectors: Array | None) -> Number:
    """Reads the lower triangle of `x`, or if `mirrored` its conjugate. Returns where it is in doubt."""
    size = len(x)
    with unrolled(is_small := size <= UNROLLED_SIDE):
        w, rows = empty([size], DOUBLE) if is_small else values, empty([size], DOUBLE)
        a = empty(x.shape, wide(x.dtype)) if is_small or vectors is None else vectors
        for i in loop(size):
            a[i, i] = x[i, i].real
            rows[i] = abs(a[i, i].real)
            for j in loop(i):
                a[i, j] = conj(x[i, j]) if mirrored else x[i, j]
                rows[j] += abs1(a[i, j])
                rows[i] += abs1(a[i, j])
        spoiled = any_non_finite(a[index] for index in lower_triangle(size))
        scale, shrink = scales_of(total(entries(rows)))
        for index in lower_triangle(size):
            a[index] *= shrink
        doubtful = any_of(is_faint(row, scale) for row in entries(rows))
        if is_small:
            v = None if vectors is None else empty(x.shape, a.dtype)
            origins, graded = empty([size], DOUBLE), folded(smaller, math.inf, entries(rows)) < STEEP_ROW * scale
            if size > 2:
                assign(origins, 0.0)
                with when(any_lane(graded), rare=True):
                    put_large_rows_last(a, graded, origins)
            doubtful |= _diagonalise_by_rotations(a, w, v)
            if size > 2 and v is not None:
                with when(any_lane(graded), rare=True):
                    sort_by(origins, v)
        else:
            v = vectors
            doubtful |= diagonalise_by_ql(a, w, rows, with_vectors=v is not None)
        sort_by(w, None if v is None else v.T)
        multiply_by(w, scale)
        for j in loop(size) if v is not None else ():
            standardise(v.T[j], pivot_threshold(size))  # type: ignore[union-attr]
        spoil(spoiled, w, v)
        for result, found in (values, w), (vectors, v):
            if result is not None and result is not found:
                assign(result, found)
    return doubtful & ~spoiled


def _diagonalise_by_rotations(a: Array, w: Array, v: Array | None) -> Number:
    """A coupling is judged by its own two values, so small ones keep their digits. Returns where it never ended."""
    size, state = len(a), State(unfinished=False)
    # In this order, neighbours share no row and can run side by side.
    pairs = sorted(
        itertools.combinations(range(size), 2), key=lambda pair: ((size - 1 - pair[0]) ^ (size - 1 - pair[1]), -pair[1])
    )
    for i in range(size):
        w[i] = a[i, i].real
    if v is not None:
        fill_identity(v)

    def is_coupled(p: int, q: int) -> Number:
        return abs2(a[q, p]) > abs(w[p] * w[q]) * (EPSILON / 2) ** 2 + TINY**2

    for _ in loop(MAX_SWEEPS, unroll=False):
        for p, q in pairs:
            turn = Rotation.of(is_coupled(p, q), w[q] - w[p], conj(a[q, p]))
            w[p], w[q], a[q, p] = w[p] - turn.shift, w[q] + turn.shift, 0.0
            for k in set(range(size)) - {p, q}:
                turned = turn.of_columns(*(a[k, j] if k > j else conj(a[j, k]) for j in (p, q)))
                for j, entry in zip((p, q), turned, strict=True):
                    a[max(k, j), min(k, j)] = entry if k > j else conj(entry)
            for k in range(size) if v is not None else ():
                v[k, p], v[k, q] = turn.of_columns(v[k, p], v[k, q])  # type: ignore[index]
        state.unfinished = any_of(is_coupled(p, q) for p, q in pairs[:-1])
        leave_if(~any_lane(state.unfinished))
    return state.unfinished
