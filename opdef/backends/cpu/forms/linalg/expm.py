"""The matrix exponential and its derivative: halving, a Taylor polynomial, and squaring back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from opdef.backends.cpu.codegen.arrays import Array, empty, reserved
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import assign, indices, leave_if, loop
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.function import current
from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.codegen.numbers import (
    Number,
    abs2,
    cast,
    exponent_and_fraction,
    larger,
    power_of_two,
    smaller,
    where,
)
from opdef.backends.cpu.codegen.values import DOUBLE, any_lane
from opdef.backends.cpu.forms.linalg.products import multiply
from opdef.backends.cpu.forms.linalg.steps import (
    any_non_finite,
    entries,
    greatest,
    multiply_by,
    plus_products,
    spoil,
    total,
    wide,
)
from opdef.core.dtypes import DType
from opdef.ops.linalg.expm import Expm, ExpmDerivative

Jet: TypeAlias = list[Array]
"""A matrix, and its derivative if one is asked for."""

TAYLOR = [1 / math.factorial(k) for k in range(17)]
TAYLOR_REACH = 0.7
"""Up to this 1-norm the polynomial and its derivative are exact in double precision."""
# A larger matrix needs the reference's balancing.
MAX_HALVINGS = 100
_POWERS = 4
_LIMITS: dict[str, Any] = {"in_lanes": Limit(32, 24), "alone": Limit(48, 32)}


@form(Expm, **_LIMITS, nanoseconds=150)
def expm(ctx: FormContext, x: Array) -> Array:
    out = empty(x.shape, wide(x.dtype))
    ctx.refer(_exponential(out, x))
    return out


@form(ExpmDerivative, **_LIMITS, nanoseconds=600)
def expm_derivative(ctx: FormContext, x: Array, direction: Array) -> Array:
    out = empty(x.shape, wide(x.dtype))
    ctx.refer(_exponential(out, x, direction))
    return out


@subroutine
def _exponential(out: Array, *given: Array) -> Number:
    """`out` gets the last part of the jet's exponential. Returns where it is in doubt."""
    *powers, first, second = ([_new_matrix(len(out), out.dtype) for _ in given] for _ in range(_POWERS + 2))
    for part, source in zip(powers[0], given, strict=True):
        assign(_in_runs(part), 0.0)
        assign(part, source)
    a = powers[0][0]
    spoiled = any_non_finite(number for part in powers[0] for number in entries(part))
    norm = greatest(total(map(_magnitude_bound, entries(a.T[j]))) for j in loop(len(a)))
    halvings = larger(exponent_and_fraction(norm * (1 / TAYLOR_REACH))[0] + 1, 0)
    doubtful = halvings > MAX_HALVINGS
    halvings = where(doubtful | spoiled, 0, halvings)
    multiply_by(_in_runs(a), power_of_two(-halvings))
    _taylor_minus_identity(powers, first, second)
    _square_back(first, second, halvings)
    doubtful |= any_non_finite(entries(first[-1]))
    assign(out, first[-1])
    spoil(spoiled, out)
    return doubtful & ~spoiled


def _magnitude_bound(x: Number) -> Number:
    real, imag = abs(x.real), abs(x.imag)
    return larger(real, imag) + 0.5 * smaller(real, imag) if x.dtype.kind == "c" else real


def _run_length(size: int) -> int:
    """For a batch of one, neighbours in a row take the place of the lanes."""
    return vector_bytes() // DOUBLE.itemsize if current().lanes == 1 and size > 2 else 1


def _new_matrix(size: int, dtype: DType) -> Array:
    if (run := _run_length(size)) == 1:
        return empty([size, size], dtype)
    plane = -(-size // run) * run * DOUBLE.itemsize
    row = plane * dtype.itemsize // DOUBLE.itemsize
    return Array(reserved(size * row), (size, size), (row, DOUBLE.itemsize), dtype, 1, plane)


def _in_runs(a: Array) -> Array:
    if (run := _run_length(len(a))) == 1:
        return a
    return a.but(shape=(len(a), -(-len(a) // run)), strides=(a.strides[0], run * DOUBLE.itemsize), lanes=run)


def _multiply(x: Jet, y: Jet, out: Jet, adds: bool = False) -> None:
    for order, part in enumerate(out):
        for k in range(order + 1):
            multiply(x[k], _in_runs(y[order - k]), _in_runs(part), adds or k > 0)


def _taylor_minus_identity(powers: Sequence[Jet], out: Jet, spare: Jet) -> None:
    """By Horner's rule in the fourth power, from the first in `powers`."""
    for k in range(1, _POWERS):
        _multiply(powers[k - 1], powers[0], powers[k])
    for step, lowest in enumerate(range(len(TAYLOR) - 1 - _POWERS, -1, -_POWERS)):
        target, so_far = (out, spare) if step % 2 else (spare, out)
        coefficients = TAYLOR[lowest + 1 : lowest + _POWERS + (step == 0)]
        for order, part in enumerate(target):
            _combine(_in_runs(part), coefficients, [_in_runs(power[order]) for power in powers])
        for i in loop(len(out[0]) if lowest else 0):
            target[0][i, i] += TAYLOR[lowest]
        if step:
            _multiply(powers[-1], so_far, target, adds=True)


def _combine(out: Array, coefficients: Sequence[float], terms: Sequence[Array]) -> None:
    for index in indices(out.shape):
        out[index] = sum(
            c * term[index] for c, term in zip(coefficients[::-1], terms[len(coefficients) - 1 :: -1], strict=True)
        )


def _square_back(result: Jet, spare: Jet, halvings: Number) -> None:
    """As in the reference, the diagonal is also followed as its distance from 1. The direction was never halved."""
    r, squared = result[0], spare[0]
    size, excess = len(r), empty(r.shape[:1], r.dtype)
    for i in loop(size):
        excess[i] = r[i, i]
        r[i, i] += 1
    for done in loop(MAX_HALVINGS, unroll=False):
        goes_on = cast(done, DOUBLE) < halvings
        leave_if(~any_lane(goes_on))
        _multiply(result, result, spare)
        for i in loop(size):
            off_diagonal = ((r[i, j], r[j, i]) for bounds in ((0, i), (i + 1, size)) for j in loop(*bounds))
            excess[i] = plus_products(excess[i] * (2 + excess[i]), off_diagonal)
            squared[i, i] = where(abs2(excess[i]) < 0.25, 1 + excess[i], squared[i, i])
        for order, (old, new) in enumerate(zip(map(_in_runs, result), map(_in_runs, spare), strict=True)):
            for index in indices(old.shape):
                old[index] = where(goes_on, new[index] * 0.5**order, old[index])
