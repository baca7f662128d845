"""Eigenvalues and eigenvectors of general matrices, from their Schur form."""

from __future__ import annotations

import math
from typing import Any

from opdef.backends.cpu.codegen.arrays import Array, empty
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import assign, copied, indices, loop, when
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.numbers import Number, abs1, abs2, cast, conj, larger, smaller, sqrt, where
from opdef.backends.cpu.codegen.values import DOUBLE, any_lane
from opdef.backends.cpu.forms.linalg.moves import sort_by, standardise
from opdef.backends.cpu.forms.linalg.schur import CLOSE_CALL, balance, iterate, reduce_to_hessenberg, split_block
from opdef.backends.cpu.forms.linalg.steps import (
    EPSILON,
    State,
    any_non_finite,
    any_of,
    entries,
    fill_identity,
    folded,
    greatest,
    multiply_by,
    plus_products,
    reciprocal,
    scale_to_one,
    spoil,
    total,
    wide,
)
from opdef.ops.linalg.eig import Eig
from opdef.ops.linalg.grading import STEEP
from opdef.ops.linalg.spectrum import pivot_threshold
from opdef.ops.linalg.unused_vectors import EigvalsAlone

# How far back substitution, or undoing the balancing, may magnify the rounding in an eigenvector.
MAX_GROWTH = 1e4


_TERMS: dict[str, Any] = {
    "in_lanes": Limit(48, 48),
    "alone": Limit(16, 12),
    "nanoseconds": 300,
    "compile_milliseconds": 200,
}


@form(Eig, **_TERMS)
def eig(ctx: FormContext, x: Array) -> tuple[Array, ...]:
    results = tuple(empty(meta.shape, wide(meta.dtype)) for meta in ctx.outputs)
    ctx.refer(_decompose(x, *results))
    return results


@form(EigvalsAlone, **_TERMS)
def eigvals(ctx: FormContext, x: Array) -> Array:
    values = empty(ctx.out.shape, wide(ctx.out.dtype))
    ctx.refer(_decompose(x, values, empty(x.shape, values.dtype)))
    return values


@subroutine
def _decompose(x: Array, w: Array, v: Array) -> Number:
    size, dtype = len(x), wide(x.dtype)
    h, z = empty([size + 1, size + 1], dtype), empty([size, size + 1], dtype)
    a, scales, origins = h[:size, :size], empty([size], DOUBLE), empty([size], DOUBLE)
    assign(h, 0.0)
    assign(a, x)
    spoiled = any_non_finite(entries(a))
    is_diagonal = total(where(i == j, 0, abs1(a[i, j])) for i, j in indices(a.shape)) == 0
    scale = scale_to_one(a)
    graded, is_tied = _put_large_rows_first(a, origins)
    doubtful = balance(a, scales) | spoiled | is_tied
    norm = total(map(abs1, entries(a))) * (1 / size)
    fill_identity(z)
    reduce_to_hessenberg(h, z)
    doubtful = iterate(h, z, norm, doubtful)
    t = copied(a, w.dtype)
    assign(v, z[:, :size])
    for i in loop(size):
        w[i] = a[i, i]
    if dtype.kind != "c":
        doubtful |= _split_blocks(a, t, v, w, CLOSE_CALL * norm, scale)
    doubtful |= _substitute_back(t, v, w, scales, CLOSE_CALL * norm)
    with when(any_lane(graded)):
        sort_by(origins, v)
    for j in loop(size):
        standardise(v.T[j], pivot_threshold(size))
        # A real matrix has exactly real vectors and exactly conjugate pairs.
        for i in loop(size if dtype.kind != "c" else 0):
            own = where(w[j].imag > 0, v[i, j], v[i, j].real)
            v[i, j] = where(w[j].imag < 0, conj(v[i, where(j == 0, 0, j - 1)]), own)
    multiply_by(w, scale)
    with when(any_lane(is_diagonal)):
        for i in loop(size):
            w[i] = where(is_diagonal, x[i, i], w[i])
            for j in loop(size):
                v[i, j] = where(is_diagonal, where(i == j, 1.0, 0.0), v[i, j])
    spoil(spoiled, w, v)
    return doubtful & ~(spoiled | is_diagonal)


def _put_large_rows_first(a: Array, origins: Array) -> tuple[Number, Number]:
    """As the reference does. `origins` gets the index that each row had. Returns which moved, and which had ties."""
    keys = empty(origins.shape, DOUBLE)
    for i in loop(len(a)):
        keys[i] = greatest(map(abs1, entries(a[i]))) * greatest(map(abs1, entries(a.T[i])))
    least = folded(smaller, math.inf, (where(key > 0, key, math.inf) for key in entries(keys)))
    graded = least < STEEP * folded(larger, 0.0, entries(keys))
    with when(any_lane(graded)):
        for i in loop(len(a)):
            origins[i] = cast(i, DOUBLE)
            keys[i] = where(graded, -keys[i], origins[i])
        sort_by(keys, origins, a, a.T)
    gaps = (keys[i] - keys[i - 1] <= CLOSE_CALL * abs(keys[i]) for i in loop(1, len(a)))
    return graded, graded & any_of(gaps)


def _split_blocks(h: Array, t: Array, z: Array, w: Array, level: Number, scale: Number) -> Number:
    """Rotate each 2×2 block of `t`, a complex copy of `h`, to a triangle. Returns where their order is in doubt."""
    size, state = len(w), State(doubtful=False)
    for k in loop(size - 1):
        first, above, below, corner = h[k, k], h[k, k + 1], h[k + 1, k], h[k + 1, k + 1]
        with when(any_lane(paired := abs(below) > 0)):
            far, near, close = split_block(first, above, below, corner)
            # LAPACK orders a real pair by other rules if the upper entry is zero, or the gap is absolutely small.
            size_of_block = abs(first - corner) + abs(above) + abs(below)
            faint = (far.imag == 0) & (abs2(far - near) * scale < 32 * EPSILON * size_of_block)
            state.doubtful |= paired & (close | faint | (abs(above) < CLOSE_CALL * level))
            w[k] = where(paired, corner + far, w[k])
            w[k + 1] = where(paired, where(far.imag > 0, conj(w[k]), corner + near.real), w[k + 1])
            inverse = 1 / sqrt(abs2(far) + abs2(below))
            c, s = where(paired, far * inverse, 1), where(paired, below * inverse, 0)
            for j in loop(k + 2, size):
                upper, lower = t[k, j], t[k + 1, j]
                t[k, j], t[k + 1, j] = conj(c) * upper + s * lower, c * lower - s * upper
            turned = above * conj(c * c) - below * s * s + (corner - first) * s * conj(c)
            t[k, k + 1] = where(paired, turned, t[k, k + 1])
            for row in (a[i] for a, rows in ((t, k), (z, size)) for i in loop(rows)):
                row[k], row[k + 1] = row[k] * c + row[k + 1] * s, row[k + 1] * conj(c) - row[k] * s
    return state.doubtful


def _substitute_back(t: Array, v: Array, w: Array, scales: Array, level: Number) -> Number:
    """Turn Schur vectors into unit eigenvectors, from the last back, each of which needs only those before it."""
    size, x, state = len(w), empty(w.shape, w.dtype), State(doubtful=False)
    largest_scale = greatest(entries(scales))
    for j in loop(size - 1, -1, -1):
        for i in loop(j - 1, -1, -1):
            x[i] = plus_products(t[i, j], ((t[i, k], x[k]) for k in loop(i + 1, j))) * reciprocal(w[j] - w[i])
            state.doubtful |= ~((abs1(w[j] - w[i]) > level) & (abs1(x[i]) < MAX_GROWTH))
        for i in loop(size):
            v[i, j] = plus_products(v[i, j], ((v[i, k], x[k]) for k in loop(j))) * scales[i]
        inverse = 1 / sqrt(total(map(abs2, entries(v.T[j]))))
        state.doubtful |= ~(largest_scale * inverse < MAX_GROWTH)
        multiply_by(v.T[j], inverse)
    return state.doubtful
