"""Elementary functions of real values, within 4 ulp for every input.

One number goes to the C library. For lanes, the argument is reduced to a short interval, where a Taylor series is cut
off below the rounding error. The error functions use fitted polynomials, in single precision only.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from opdef.backends.cpu.codegen.arrays import Variable, empty
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import exactly, loop, when
from opdef.backends.cpu.codegen.function import current
from opdef.backends.cpu.codegen.numbers import (
    Number,
    copysign,
    exponent_and_fraction,
    floor,
    larger,
    power_of_two,
    rint,
    smaller,
    times_plus,
    where,
)
from opdef.backends.cpu.codegen.values import DOUBLE, SINGLE, abreast, alike, any_lane, called

_LN_2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")
# Past this, the multiple of π/2 needs more digits than the pieces leave room for, and the C library takes over.
_LARGEST_ANGLE = 2.0**20
# Further series in one function are called, which keeps its code short.
_MOST_IN_PLACE = 12


def from_c_library(name: str, *numbers: Number) -> Number:
    """A function of math.h, which takes the lanes one by one."""
    values = abreast(alike(*numbers))
    if values[0].lanes > 1:
        return _lane_by_lane(name, *values)
    return called(f"{name}f" if values[0].dtype == SINGLE else name, values[0].dtype, values)


@subroutine
def _lane_by_lane(name: str, *values: Number) -> Number:
    dtype, lanes = values[0].dtype, values[0].lanes
    rows = empty([len(values)], dtype, lanes)
    for row, value in enumerate(values):
        rows[row] = value
    table = rows.pointer.array([len(values), lanes], dtype)
    for lane in loop(lanes):
        table[0, lane] = from_c_library(name, *(table[row, lane] for row in range(len(values))))
    return rows[0]


def _in_lanes(series: Callable[[Number], Number]) -> Callable[[Number], Number]:
    def in_place(x: Number) -> Number:
        with exactly():
            return series(x)

    by_call = subroutine(in_place)

    @functools.wraps(series)
    def either(x: Number) -> Number:
        if x.lanes == 1:
            return from_c_library(series.__name__, x)
        current().series_in_place += 1
        return (in_place if current().series_in_place <= _MOST_IN_PLACE else by_call)(x)

    return either


@functools.cache
def _pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to `constant`. All but the last are short, so that their small multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(constant)[1] - bits)
        pieces.append(constant // unit * unit)
        constant -= pieces[-1]
    return [float(piece) for piece in (*pieces, constant)]


def _ln_2_pieces(x: Number) -> list[float]:
    return _pieces(_LN_2, 15 if x.dtype == SINGLE else 41, 2)


def _polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """The coefficients begin with the constant. Even and odd powers run side by side, to halve the latency."""
    square, halves = x * x, []
    for half in (coefficients[::2], coefficients[1::2]):
        total = half[-1]
        for coefficient in reversed(half[:-1]):
            total = times_plus(square, total, coefficient)
        halves.append(total)
    return times_plus(x, halves[1], halves[0])


def _reduced(x: Number, pieces: list[float]) -> tuple[Number, Number]:
    """The whole n nearest to x / c, and x - n·c, for the c that `pieces` add up to."""
    multiple = rint(x * (1 / sum(pieces)))
    for piece in pieces:
        x = times_plus(multiple, -piece, x)
    return multiple, x


def _exp_parts(x: Number) -> tuple[Number, Number]:
    """n and q such that exp(x) is 2**n·(1 + q)."""
    exponent, rest = _reduced(x, _ln_2_pieces(x))
    series = _polynomial(rest, [1 / math.factorial(k) for k in range(2, 8 if x.dtype == SINGLE else 14)])
    return exponent, times_plus(rest * rest, series, rest)


def _clipped(x: Number, lowest: float) -> Number:
    """Between `lowest` and just past where `exp` overflows. NaN stays NaN."""
    return larger(lowest, smaller((np.finfo(x.dtype).maxexp + 0.25) * math.log(2), x))


@_in_lanes
def exp(x: Number) -> Number:
    info = np.finfo(x.dtype)
    exponent, excess = _exp_parts(_clipped(x, (info.minexp - info.nmant - 2) * math.log(2)))
    # Two factors reach the subnormals and infinity, which one normal number cannot.
    half = floor(exponent * 0.5)
    return (excess + 1) * power_of_two(half) * power_of_two(exponent - half)


@_in_lanes
def expm1(x: Number) -> Number:
    exponent, excess = _exp_parts(_clipped(x, -50))
    half_scale = power_of_two(exponent - 1)
    return copysign(where(exponent == 0, excess, times_plus(half_scale, excess, half_scale - 0.5) * 2), x)


@_in_lanes
def tanh(x: Number) -> Number:
    exponent, excess = _exp_parts(smaller(20, abs(x)) * 2)
    scale = power_of_two(exponent)
    # With e = exp(2|x|), it is (e - 1) / (e + 1), and 1 - 2 / (e + 1) keeps more digits near 1.
    near_one = exponent > 1
    quotient = where(near_one, 2, times_plus(scale, excess, scale - 1)) / times_plus(scale, excess, scale + 1)
    return copysign(where(near_one, 1 - quotient, quotient), x)


def sigmoid(x: Number) -> Number:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


@functools.cache
def _fitted(function: Callable[[float], float], end: float, degree: int) -> list[float]:
    """The coefficients of the polynomial that meets `function` at the Chebyshev points between 0 and `end`."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [0, end])
    return [float(coefficient) for coefficient in series.convert(kind=np.polynomial.Polynomial).coef]


def _erf_excess(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square) - 1


def _log_erfc_past_one(x: float) -> float:
    return math.log(math.erfc(1 + x))


def _scaled_erfc(t: float) -> float:
    """exp(x²)·erfc(x) / s for s = 2 / (2 + x) = 1 - t, which varies slowly."""
    x = 2 / (1 - t) - 2
    return math.exp(x * x) * math.erfc(x) / (1 - t)


@_in_lanes
def erf(x: Number) -> Number:
    if x.dtype != SINGLE:
        return from_c_library("erf", x)
    size = smaller(4, abs(x))
    near = times_plus(size, _polynomial(size * size, _fitted(_erf_excess, 1, 6)), size)
    exponent, excess = _exp_parts(_polynomial(size - 1, _fitted(_log_erfc_past_one, 3, 8)))
    return copysign(where(size >= 1, 1 - (excess + 1) * power_of_two(exponent), near), x)


@_in_lanes
def erfc(x: Number) -> Number:
    if x.dtype != SINGLE:
        return from_c_library("erfc", x)
    # In single precision, the rounding of x² alone would cost 30 ulp.
    size = smaller(10.5, abs(x)).astype(DOUBLE)
    share = 2 / (2 + size)
    exponent, excess = _exp_parts(-size * size)
    tail = (excess + 1) * power_of_two(exponent) * share * _polynomial(1 - share, _fitted(_scaled_erfc, 0.84, 11))
    return where(x < 0, 2 - tail, tail).astype(SINGLE)


@_in_lanes
def log(x: Number) -> Number:
    info = np.finfo(x.dtype)
    subnormal, boost = x < float(info.smallest_normal), info.nmant + 1
    exponent, fraction = exponent_and_fraction(where(subnormal, x * 2.0**boost, x))
    high = fraction > math.sqrt(2)
    exponent = where(subnormal, exponent - boost, exponent)
    exponent = where(high, exponent + 1, exponent)
    # log(1 + f) is 2·atanh(s) for s = f / (2 + f), and 2s is f - s·f.
    f = where(high, fraction * 0.5, fraction) - 1
    s = f / (2 + f)
    square = s * s
    series = _polynomial(square, [2 / (2 * k + 1) for k in range(1, 5 if x.dtype == SINGLE else 11)])
    leading, trailing = _ln_2_pieces(x)
    rest = times_plus(exponent, trailing, times_plus(s, times_plus(square, series, -f), f))
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), times_plus(exponent, leading, rest), special)


@_in_lanes
def log1p(x: Number) -> Number:
    rounded = 1 + x
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return copysign(log(rounded) + lost, x)


def _sine(x: Number, name: str) -> Number:
    """The sine or the cosine. Near a root, the reduction needs double precision even for float32."""
    is_single = x.dtype == SINGLE
    multiple, rest = (y.astype(x.dtype) for y in _reduced(x.astype(DOUBLE), _pieces(_HALF_PI, 32, 4 - 2 * is_single)))
    square, terms = rest * rest, range(1, 6 if is_single else 9)
    sine = times_plus(rest * square, _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), rest)
    cosine = times_plus(square, _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms]), 1)
    turns = (multiple + int(name == "cos")) * 0.25
    turns = turns - floor(turns)
    size = where((turns == 0) | (turns == 0.5), sine, cosine)
    result, far = Variable(where(turns < 0.5, size, -size), lanes=x.lanes), abs(x) > _LARGEST_ANGLE
    with when(any_lane(far), rare=True):
        result.value = where(far, from_c_library(name, x), result.value)
    return result.value


@_in_lanes
def sin(x: Number) -> Number:
    return where(x == 0, x, _sine(x, "sin"))


@_in_lanes
def cos(x: Number) -> Number:
    return _sine(x, "cos")
