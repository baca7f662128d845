"""Linear systems, inverses and Cholesky factors."""

from __future__ import annotations

import math
from typing import Any

from opdef.backends.cpu.codegen.arrays import Array, empty
from opdef.backends.cpu.codegen.control import assign, loop
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.numbers import (
    Number,
    abs1,
    abs2,
    cast,
    conj,
    copysign,
    is_pair,
    sqrt,
    times_plus,
    where,
)
from opdef.backends.cpu.codegen.values import DOUBLE
from opdef.backends.cpu.forms.linalg.moves import bring_up, place_of_greatest
from opdef.backends.cpu.forms.linalg.steps import (
    State,
    any_non_finite,
    any_of,
    as_columns,
    by_size,
    entries,
    fill_identity,
    is_moderate,
    lower_triangle,
    plus_products,
    reciprocal,
    spoil,
    total,
    wide,
    widened,
)
from opdef.core.dtypes import DType, epsilon, real_dtype
from opdef.ops.linalg.cholesky import Cholesky
from opdef.ops.linalg.eig import InvertEigenvectors
from opdef.ops.linalg.solve import Inv, Solve, SolveTriangular, Transposition

SOLVE: dict[str, Any] = {"in_lanes": Limit(48, 48), "alone": Limit(48, 32), "nanoseconds": 40}
# Far short of where the reference begins to refuse, since it is only an estimate that is held to this.
MAX_CONDITION = 1e8
# Likewise, short of where the reference warns of a matrix that was rounded to single precision.
MAX_CONDITION_IN_SINGLE = 1e5
# A Cholesky pivot that is less than this part of its diagonal entry could be negative after other roundings.
LEAST_PIVOT = 1e-6


def eliminate(a: Array, b: Array | None) -> Number:
    """Make `a` upper triangular by partial pivoting, and do the same to `b`. Returns the sign of the permutation."""
    size, swaps = len(a), State(sign=1.0)
    for k in loop(size - 1):
        row = place_of_greatest(k, ((i, abs1(a[i, k])) for i in loop(k, size)))
        bring_up(row, k, a[:, k:], *[] if b is None else [b])
        swaps.sign = where(row == cast(k, DOUBLE), swaps.sign, -swaps.sign)
        pivot = where(a[k, k] == 0, 1, a[k, k])
        for i in loop(k + 1, size):
            # A true quotient cancels a repeated row exactly.
            factor = -a[i, k] * conj(pivot) / abs2(pivot) if is_pair(pivot) else -a[i, k] / pivot
            for part in [a[:, k + 1 :]] if b is None else [a[:, k + 1 :], b]:
                for j in loop(part.shape[1]):
                    part[i, j] = times_plus(factor, part[k, j], part[i, j])
    return swaps.sign


def max_condition(dtype: DType) -> float:
    return MAX_CONDITION if real_dtype(dtype) == DOUBLE else MAX_CONDITION_IN_SINGLE


def solve_in_place(a: Array, b: Array, most_condition: float) -> Number:
    """`a` is left triangular, with reciprocals on its diagonal. Returns the sign of its permutation, and the doubt."""
    size, probe = len(a), empty(a.shape[:1], a.dtype)
    norm = total(map(abs1, entries(a))) * (1 / size)
    sign = eliminate(a, b)
    for i in loop(size - 1, -1, -1):
        a[i, i] = inverse = reciprocal(a[i, i])
        for j in loop(b.shape[1]):
            b[i, j] = plus_products(b[i, j], ((-a[i, k], b[k, j]) for k in loop(i + 1, size))) * inverse
        # The condition number is about as large as the solution for signs that are chosen to make it grow.
        so_far = plus_products(cast(0, a.dtype), ((-a[i, k], probe[k]) for k in loop(i + 1, size)))
        probe[i] = (so_far + copysign(norm, so_far.real)) * inverse
    is_sound = is_moderate(norm) & (total(map(abs1, entries(probe))) < most_condition)
    return sign, ~is_sound | any_non_finite(entries(b))


@by_size
def _solve(x: Array, y: Array | None, out: Array, most_size: float) -> Number:
    """Inverts if there is no `y`."""
    a, b = widened(x), empty(out.shape, out.dtype)
    if y is None:
        fill_identity(b)
    else:
        assign(b, y)
    spoiled = any_non_finite(number for given in (x, y) if given is not None for number in entries(given))
    _, doubtful = solve_in_place(a, b, max_condition(x.dtype))
    if most_size < math.inf:
        doubtful |= total(map(abs1, entries(b))) > most_size
    spoil(spoiled, b)
    assign(out, b)
    return doubtful & ~spoiled


@form(Solve, **SOLVE)
def solve(ctx: FormContext, x: Array, y: Array) -> Array:
    out = empty(y.shape, wide(x.dtype))
    ctx.refer(_solve(x, as_columns(y), as_columns(out), math.inf))
    return out


@form(Inv, **SOLVE)
def inv(ctx: FormContext, x: Array) -> Array:
    out = empty(x.shape, wide(x.dtype))
    ctx.refer(_solve(x, None, out, math.inf))
    return out


@form(InvertEigenvectors, **SOLVE)
def invert_eigenvectors(ctx: FormContext, x: Array) -> Array:
    out = empty(x.shape, wide(x.dtype))
    ctx.refer(_solve(x, None, out, 0.5 * epsilon(x.dtype) ** -0.5))
    return out


@form(SolveTriangular, **SOLVE)
def solve_triangular(
    ctx: FormContext, x: Array, y: Array, *, trans: Transposition, lower: bool, unit_diagonal: bool
) -> Array:
    out, plain = empty(y.shape, wide(x.dtype)), trans in (0, "N")
    # With its equations and unknowns in reverse order, an upper triangular system is a lower one.
    order = slice(None, None, 1 if lower == plain else -1)
    sides = (x if plain else x.T)[order, order], as_columns(y)[order], as_columns(out)[order]
    ctx.refer(_substitute(*sides, trans in (2, "C"), unit_diagonal))
    return out


@by_size
def _substitute(lower: Array, b: Array, out: Array, conjugated: bool, unit_diagonal: bool) -> Number:
    def entry(i: int, j: int) -> Number:
        return cast(conj(lower[i, j]) if conjugated else lower[i, j], out.dtype)

    size = len(lower)
    for i in loop(size):
        inverse = 1.0 if unit_diagonal else reciprocal(entry(i, i))
        for j in loop(out.shape[1]):
            start = cast(b[i, j], out.dtype)
            out[i, j] = plus_products(start, ((-entry(i, k), out[k, j]) for k in loop(i))) * inverse
    doubtful = any_non_finite(entries(out))
    if not unit_diagonal:
        doubtful |= any_of(~is_moderate(abs1(entry(i, i))) for i in loop(size))
    spoiled = any_non_finite(entry(i, j) for i, j in lower_triangle(size, -unit_diagonal))
    spoiled |= any_non_finite(entries(b))
    spoil(spoiled, out)
    return doubtful & ~spoiled


@form(Cholesky, in_lanes=Limit(96, 96), alone=Limit(48, 32), nanoseconds=15)
def cholesky(ctx: FormContext, x: Array, *, upper: bool) -> Array:
    out = empty(x.shape, wide(x.dtype))
    ctx.refer(_factor(x.T, out.T) if upper else _factor(x, out))
    return out


@by_size
def _factor(a: Array, lower: Array) -> Number:
    inverses, state = empty(a.shape[:1], DOUBLE), State(doubtful=False)
    for i in loop(len(a)):
        for j in loop(i):
            start = cast(a[i, j], lower.dtype)
            rest = plus_products(start, ((-lower[i, k], conj(lower[j, k])) for k in loop(j)))
            lower[i, j], lower[j, i] = rest * inverses[j], 0.0
        entry = cast(a[i, i].real, DOUBLE)
        pivot = entry - total(abs2(lower[i, j]) for j in loop(i))
        state.doubtful |= ~(is_moderate(entry) & (pivot > LEAST_PIVOT * entry))
        lower[i, i], inverses[i] = sqrt(pivot), 1 / sqrt(pivot)
    spoiled = any_non_finite(a[index] for index in lower_triangle(len(a), -1))
    spoiled |= any_non_finite(a[i, i].real for i in loop(len(a)))
    spoil(spoiled, lower)
    return state.doubtful & ~spoiled
