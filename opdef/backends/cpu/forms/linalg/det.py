"""Determinants and cofactors. A singular matrix takes the same steps as any other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.backends.cpu.codegen.arrays import Array, Variable, empty
from opdef.backends.cpu.codegen.control import assign, exactly, indices, loop, unrolled
from opdef.backends.cpu.codegen.elementary import log
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.numbers import (
    Number,
    abs1,
    abs2,
    cast,
    copysign,
    exponent_and_fraction,
    is_pair,
    larger,
    power_of_two,
    smaller,
    sqrt,
    where,
)
from opdef.backends.cpu.codegen.values import DOUBLE
from opdef.backends.cpu.forms.linalg.products import multiply
from opdef.backends.cpu.forms.linalg.steps import (
    State,
    any_non_finite,
    any_of,
    by_size,
    entries,
    fill_identity,
    folded,
    is_moderate,
    multiply_by,
    or_nan,
    plus_products,
    reciprocal,
    spoil,
    total,
    wide,
    widened,
)
from opdef.backends.cpu.forms.linalg.systems import SOLVE, eliminate, solve_in_place
from opdef.core.meta import TensorMeta
from opdef.ops.linalg.det import Cofactors, Det, Slogdet

DET: dict[str, Any] = {"in_lanes": Limit(48, 48), "alone": Limit(48, 32), "nanoseconds": 15}
# Up to this size a cofactor is one difference of products. A longer expansion would lose the digits of a small one.
MAX_EXPANDED = 3
# The derivative of the cofactors, taken from the inverse, loses as many digits as the condition number has.
MAX_CONDITION_FOR_DERIVATIVE = 1e3
_MOST_EXPONENT = 1000


@form(Det, **DET)
def det(ctx: FormContext, x: Array) -> Number:
    fraction, exponent, doubtful = _determinant(x)
    ctx.refer(doubtful)
    first = _clipped(exponent)
    return fraction * power_of_two(first) * power_of_two(_clipped(exponent - first))


def _clipped(exponent: Number) -> Number:
    return larger(-_MOST_EXPONENT, smaller(_MOST_EXPONENT, exponent))


@form(Slogdet, **DET)
def slogdet(ctx: FormContext, x: Array) -> tuple[Number, Number]:
    fraction, exponent, doubtful = _determinant(x)
    ctx.refer(doubtful)
    size = sqrt(abs2(fraction)) if is_pair(fraction) else abs(fraction)
    sign = fraction / size if is_pair(fraction) else where(size > 0, copysign(1.0, fraction), fraction)
    return where(size == 0, 0, sign), log(size) + exponent * math.log(2)


@by_size
def _determinant(x: Array) -> tuple[Number, Number, Number]:
    """As a number of moderate size and the power of two that it is to be multiplied by; and where it is in doubt."""
    a = widened(x)
    spoiled = any_non_finite(entries(a))
    product = State(fraction=cast(eliminate(a, None), a.dtype), exponent=0.0, doubtful=False)
    for k in loop(len(a)):
        if len(a) > 2 or a.dtype.kind == "c":
            product.fraction, product.exponent = _normalised(product.fraction, product.exponent)
        product.doubtful |= _is_extreme(a[k, k])
        product.fraction *= a[k, k]
    return or_nan(spoiled, product.fraction + 0.0), product.exponent, product.doubtful & ~spoiled


def _normalised(fraction: Number, exponent: Number) -> tuple[Number, Number]:
    moved = exponent_and_fraction(where(fraction == 0, 1, abs1(fraction)))[0]
    return fraction * power_of_two(-moved), exponent + moved


def _is_extreme(x: Number) -> Number:
    return ~is_moderate(abs1(x)) & (x != 0)


def _has_few_directions(X: TensorMeta, Directions: Sequence[TensorMeta]) -> bool:
    return X.shape[-1] <= MAX_EXPANDED or len(Directions) <= 1


@form(Cofactors, **SOLVE, when=_has_few_directions)
def cofactors(ctx: FormContext, x: Array, directions: Sequence[Array]) -> Array:
    out = empty(x.shape, wide(x.dtype))
    if len(directions) >= len(x):
        assign(out, 0.0)
    else:
        ctx.refer(_cofactors(x, out, *directions))
    return out


@by_size
def _cofactors(x: Array, out: Array, *directions: Array) -> Number:
    a = widened(x)
    spoiled = any_non_finite(entries(a))
    if len(a) <= MAX_EXPANDED:
        _expand(a, [widened(direction) for direction in directions], out)
        doubtful = False
    else:
        doubtful = _derivative(a, widened(directions[0]), out.T) if directions else _with_even_rows(a, out)
    doubtful |= ~(total(map(abs1, entries(out))) < float(np.finfo(x.dtype).max))
    spoil(spoiled, out)
    return doubtful & ~spoiled


def _expand(a: Array, directions: Sequence[Array], out: Array) -> None:
    """Each row of a minor comes from `a` or from a direction, in every way that uses each direction once."""
    size = len(a)
    choices = dict.fromkeys(itertools.permutations([*directions, *[a] * (size - 1 - len(directions))]))
    with exactly(), unrolled():
        for i, j in indices(a.shape):
            if size < 3:
                out[i, j] = (-1) ** (i + j) * (next(iter(choices))[0][1 - i, 1 - j] if size == 2 else 1.0)
                continue
            top, bottom, left, right = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
            minors = [x[top, left] * y[bottom, right] - x[top, right] * y[bottom, left] for x, y in choices]
            out[i, j] = sum(minors[1:], minors[0])


def _with_even_rows(a: Array, out: Array) -> Number:
    """Rows of one size get better pivots. A cofactor then takes back the scales of all the rows but its own."""
    exponents = empty(a.shape[:1], DOUBLE)
    for i in loop(len(a)):
        size = total(map(abs1, entries(a[i])))
        exponents[i] = _clipped(exponent_and_fraction(where(size == 0, 1, size))[0])
        multiply_by(a[i], power_of_two(-exponents[i]))
    doubtful, whole = _adjugate(a, out.T), total(entries(exponents))
    for i in loop(len(a)):
        multiply_by(out[i], power_of_two(_clipped(whole - exponents[i])))
    return doubtful | any_of(abs(whole - exponent) > _MOST_EXPONENT for exponent in entries(exponents))


def _adjugate(a: Array, out: Array) -> Number:
    """The determinant times the inverse, by a back substitution that never divides. Returns where it is in doubt."""
    size, state = len(a), State(doubtful=False)

    def extend(product: Variable, k: int) -> None:
        state.doubtful |= _is_extreme(a[k, k]) | _is_extreme(product.value * a[k, k])
        product.value *= a[k, k]

    fill_identity(out)
    before, after = Variable(cast(eliminate(a, out), a.dtype)), Variable(cast(1, a.dtype))
    # Row i is kept as the inverse's times the pivots from the i-th on.
    for i in loop(size - 1, -1, -1):
        between = Variable(cast(-1, a.dtype))
        for k in loop(i + 1, size):
            a[i, k] *= between.value
            between.value *= a[k, k]
        for j in loop(size):
            out[i, j] = plus_products(out[i, j] * after.value, ((a[i, k], out[k, j]) for k in loop(i + 1, size)))
        extend(after, i)
    for i in loop(size):
        for j in loop(size):
            out[i, j] *= before.value
        extend(before, i)
    return state.doubtful


def _derivative(a: Array, direction: Array, out: Array) -> Number:
    """That of the adjugate: det(A) (tr(A⁻¹ E) - A⁻¹ E) A⁻¹."""
    inverse, image = empty(a.shape, a.dtype), empty(a.shape, a.dtype)
    fill_identity(inverse)
    sign, doubtful = solve_in_place(a, inverse, MAX_CONDITION_FOR_DERIVATIVE)
    pivots = (reciprocal(a[k, k]) for k in loop(len(a)))
    determinant = folded(lambda so_far, pivot: so_far * pivot, cast(sign, a.dtype), pivots)
    multiply(inverse, direction, image)
    trace = total((image[k, k] for k in loop(len(a))), a.dtype)
    for i, j in indices(a.shape):
        image[i, j] = (where(i == j, trace, 0) - image[i, j]) * determinant
    multiply(image, inverse, out)
    return doubtful | ~is_moderate(abs1(determinant))
