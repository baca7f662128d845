"""Hermitian eigendecomposition by reflections to tridiagonal form, and then the QL iteration.

Each lane follows its own unconverged block with its own shift, and a step that it does not need leaves it as it was.
"""

from __future__ import annotations

import math

from opdef.backends.cpu.codegen.arrays import Array, Index, Variable, empty
from opdef.backends.cpu.codegen.control import assign, leave_if, loop, when
from opdef.backends.cpu.codegen.numbers import Number, abs2, cast, conj, copysign, smaller, sqrt, times_plus, where
from opdef.backends.cpu.codegen.values import DOUBLE, any_lane
from opdef.backends.cpu.forms.linalg.moves import reflector, sort_by
from opdef.backends.cpu.forms.linalg.steps import EPSILON, TINY, State, blocks, entries, folded, lower_triangle, total

# About two are usual.
MAX_STEPS_PER_VALUE = 8
# A row makes a matrix graded if it is below both these parts: of all the entries, and of the average row.
SMALL_SHARE, SMALL_ROW = 1 / 48, 0.4


def diagonalise_by_ql(a: Array, w: Array, row_sizes: Array, with_vectors: bool) -> Number:
    """From the lower triangle of `a`, which gets the vectors. Returns where the iteration failed."""
    size = len(a)
    e, origins, taus = empty([size], DOUBLE), empty([size], DOUBLE), empty([size], a.dtype)
    least = folded(smaller, math.inf, entries(row_sizes))
    graded = least < total(entries(row_sizes)) * min(SMALL_SHARE, SMALL_ROW / size)
    with when(any_lane(graded)):
        put_large_rows_last(a, graded, origins)
    _tridiagonalise(a, w, e, taus)
    if with_vectors:
        _multiply_reflections(a, taus)
    failed = _iterate(w, e, a if with_vectors else None)
    if with_vectors:
        with when(any_lane(graded)):
            sort_by(origins, a)
    return failed


def put_large_rows_last(a: Array, graded: Number, origins: Array) -> None:
    """Small eigenvalues keep their digits only in that order. `origins` gets the index that each row had."""
    keys = empty(origins.shape, DOUBLE)
    for i, j in lower_triangle(len(a), -1):
        a[j, i] = conj(a[i, j])
    for i in loop(len(a)):
        origins[i] = cast(i, DOUBLE)
        keys[i] = where(graded, abs(a[i, i].real), origins[i])
    sort_by(keys, origins, a, a.T)


def _tridiagonalise(a: Array, d: Array, e: Array, taus: Array) -> None:
    """From the last row up. `d` gets the diagonal, `e` what is beside it, and each row its reflection's vector."""
    p = empty(d.shape, a.dtype)
    for i in loop(len(d) - 1, 0, -1):
        u, d[i] = a[i], a[i, i].real
        e[i - 1], tau, factor = reflector(conj(u[i - 1]), total(abs2(u[k]) for k in loop(i - 1)))
        for k in loop(i - 1):
            u[k] = conj(u[k]) * factor
        u[i - 1], taus[i] = 1.0, tau
        for j in loop(i):
            along = u[j]
            row = Variable(a[j, j].real * along)
            for k in loop(j):
                entry = a[j, k]
                row.value = times_plus(entry, u[k], row.value)
                p[k] = times_plus(conj(entry), along, p[k])
            p[j] = row.value
        overlap = total((conj(u[j]) * p[j]).real for j in loop(i)) * (0.5 * abs2(tau))
        for j in loop(i):
            along = u[j]
            p[j] = across = tau * p[j] - overlap * along
            for k in loop(j + 1):
                a[j, k] = times_plus(-across, conj(u[k]), times_plus(-along, conj(p[k]), a[j, k]))
    d[0] = a[0, 0].real


def _multiply_reflections(q: Array, taus: Array) -> None:
    """Replace the reflections by their product, which grows from the top left corner."""
    sums = empty(taus.shape, q.dtype)
    q[0, 0] = 1.0
    for i in loop(1, len(q)):
        u = q[i]
        assign(sums[:i], 0.0)
        for k in loop(i):
            weight = conj(u[k])
            for j in loop(i):
                sums[j] = times_plus(weight, q[k, j], sums[j])
        for k in loop(i):
            weight = -taus[i] * u[k]
            for j in loop(i):
                q[k, j] = times_plus(weight, sums[j], q[k, j])
            q[k, i] = u[k] = 0.0
        q[i, i] = 1.0


def _iterate(d: Array, e: Array, v: Array | None) -> Number:
    size, settled = len(d), Variable(0, lanes=1)
    turns, outcome = empty([size, 2], DOUBLE), State(unfinished=False, shortest=1.0)
    for _ in loop(MAX_STEPS_PER_VALUE * size):
        top, bottom, shift = _first_block(d, e, settled)
        outcome.unfinished, first = top < bottom, settled.value
        leave_if(first == size)
        chase = State(c=1.0, s=1.0, g=0.0, p=0.0)
        for i in loop(size - 2, first - 1, -1):
            at = cast(i, DOUBLE)
            inside, starts, ends = (top <= at) & (bottom > at), bottom == at + 1, top == at
            upper, below, coupling = d[i], d[i + 1], e[i]
            bulge, beside = where(starts, coupling, chase.s * coupling), where(starts, coupling, chase.c * coupling)
            g, lower = where(starts, below - shift, chase.g), where(starts, below, below - chase.p)
            length = sqrt(bulge * bulge + g * g)
            outcome.shortest = smaller(where(inside, length, 1), outcome.shortest)
            inverse = 1 / length
            chase.s, chase.c = s, c = bulge * inverse, g * inverse
            r = (upper - lower) * s + 2 * beside * c
            chase.p, chase.g = p, g = s * r, c * r - beside
            d[i + 1], e[i + 1] = where(inside, lower + p, below), where(inside & ~starts, length, e[i + 1])
            # The shift of a 2×2 block is its eigenvalue, so what is left of its coupling is rounding.
            d[i], e[i] = where(ends, upper - p, upper), where(ends, where(starts, 0, g), coupling)
            turns[i, 0], turns[i, 1] = where(inside, c, 1), where(inside, s, 0)
        if v is not None:
            _turn_columns(v, turns, first)
    return outcome.unfinished | (outcome.shortest < TINY)


def _first_block(d: Array, e: Array, settled: Variable) -> tuple[Number, Number, Number]:
    """The first and last row of each lane's first unconverged block, and its shift. Moves `settled` on to the least."""
    last, start = len(d) - 1, settled.value
    block = State(top=float(last), end=float(last), bottom=float(last), corner=0.0, below=0.0, coupling=0.0)
    settled.value = len(d)
    for i in loop(last - 1, start - 1, -1):
        at, upper, lower, coupling = cast(i, DOUBLE), d[i], d[i + 1], e[i]
        coupled = coupling * coupling > abs(upper * lower) * EPSILON**2 + TINY**2
        e[i], block.end = where(coupled, coupling, 0), where(coupled, block.end, at)
        block.top, block.bottom = where(coupled, at, block.top), where(coupled, block.end, block.bottom)
        block.corner, block.below = where(coupled, upper, block.corner), where(coupled, lower, block.below)
        block.coupling = where(coupled, coupling, block.coupling)
        settled.value = where(any_lane(coupled), i, settled.value)
    half_gap, square = 0.5 * (block.below - block.corner), abs2(block.coupling)
    shift = block.corner - square / (half_gap + copysign(sqrt(half_gap * half_gap + square), half_gap))
    return block.top, block.bottom, shift


def _turn_columns(v: Array, turns: Array, first: Index) -> None:
    """Several rows at a time share the loads of the rotations."""
    size = len(v)
    for block in blocks(size, 2 if v.lanes > 4 else 4 if v.dtype.kind == "c" else 8):
        rows = [(v[k], Variable(v[k, size - 1])) for k in block]
        for i in loop(size - 2, first - 1, -1):
            c, s = turns[i, 0], turns[i, 1]
            for row, later in rows:
                entry = row[i]
                row[i + 1], later.value = s * entry + c * later.value, c * entry - s * later.value
        for row, later in rows:
            row[first] = later.value
