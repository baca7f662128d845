"""Elementary functions in vector arithmetic, within 4 ulp for every input.

Each reduces its argument to a short interval, where a Taylor series is cut off below the rounding error.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opdef.backends.cpu.fusion.vectors import Vector

_LN_2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")
# Past this, the multiple of π/2 needs more digits than the pieces leave room for, and the C library takes over.
_LARGEST_ANGLE = 2.0**20


def _pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to `constant`. All but the last are short, so that their small multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(constant)[1] - bits)
        pieces.append(constant // unit * unit)
        constant -= pieces[-1]
    return [float(piece) for piece in (*pieces, constant)]


def _ln_2_pieces(x: Vector) -> list[float]:
    return _pieces(_LN_2, 15 if x.is_single else 41, 2)


def _reduced(x: Vector, pieces: list[float]) -> tuple[Vector, Vector]:
    """The whole n nearest to x / c, and x - n·c, for the c that `pieces` add up to."""
    multiple = (x * (1 / sum(pieces))).call("rint")
    for piece in pieces:
        x = multiple.times_plus(-piece, x)
    return multiple, x


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """n and q such that exp(x) is 2**n·(1 + q)."""
    exponent, rest = _reduced(x, _ln_2_pieces(x))
    series = rest.polynomial([1 / math.factorial(k) for k in range(2, 8 if x.is_single else 14)])
    return exponent, (rest * rest).times_plus(series, rest)


def _overflow_point(x: Vector) -> float:
    return (x.info.maxexp + 0.25) * math.log(2)


def exp(x: Vector) -> Vector:
    lowest = (x.info.minexp - x.info.nmant - 2) * math.log(2)
    exponent, excess = _exp_parts(x.at_most(_overflow_point(x)).at_least(lowest))
    # Two factors reach the subnormals and infinity, which one normal number cannot.
    half = (exponent * 0.5).call("floor")
    return (excess + 1) * half.power_of_two() * (exponent - half).power_of_two()


def expm1(x: Vector) -> Vector:
    exponent, excess = _exp_parts(x.at_most(_overflow_point(x)).at_least(-50))
    half_scale = (exponent - 1).power_of_two()
    result = exponent.equals(0).choose(excess, half_scale.times_plus(excess, half_scale - 0.5) * 2)
    return result.call("copysign", x)


def tanh(x: Vector) -> Vector:
    exponent, excess = _exp_parts(abs(x).at_most(20) * 2)
    scale = exponent.power_of_two()
    # With e = exp(2|x|), it is (e - 1) / (e + 1), and 1 - 2 / (e + 1) keeps more digits near 1.
    near_one = exponent > 1
    quotient = near_one.choose(2, scale.times_plus(excess, scale - 1)) / scale.times_plus(excess, scale + 1)
    return near_one.choose(1 - quotient, quotient).call("copysign", x)


def sigmoid(x: Vector) -> Vector:
    small = exp(-abs(x))
    return (x < 0).choose(small, 1) / (1 + small)


def log(x: Vector) -> Vector:
    subnormal, boost = x < float(x.info.smallest_normal), x.info.nmant + 1
    exponent, fraction = subnormal.choose(x * 2.0**boost, x).exponent_and_fraction()
    high = fraction > math.sqrt(2)
    exponent = exponent + high.choose(1, 0) - subnormal.choose(boost, 0)
    # log(1 + f) is 2·atanh(s) for s = f / (2 + f), and 2s is f - s·f.
    f = high.choose(fraction * 0.5, fraction) - 1
    s = f / (2 + f)
    square = s * s
    series = square.polynomial([2 / (2 * k + 1) for k in range(1, 5 if x.is_single else 11)])
    leading, trailing = _ln_2_pieces(x)
    result = exponent.times_plus(leading, exponent.times_plus(trailing, s.times_plus(square.times_plus(series, -f), f)))
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Vector) -> Vector:
    rounded = 1 + x
    lost = ((rounded > 0) & (rounded < math.inf)).choose((x - (rounded - 1)) / rounded, 0)
    return (log(rounded) + lost).call("copysign", x)


def _sine(x: Vector, quarter_turns: int) -> Vector:
    """sin(x + quarter_turns·π/2). Near a root, the reduction needs double precision even for float32."""
    multiple, rest = _reduced(x.as_double() if x.is_single else x, _pieces(_HALF_PI, 32, 2 if x.is_single else 4))
    if x.is_single:
        multiple, rest = multiple.as_single(), rest.as_single()
    square, terms = rest * rest, range(1, 6 if x.is_single else 9)
    sine = (rest * square).times_plus(square.polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in terms]), rest)
    cosine = square.times_plus(square.polynomial([(-1) ** k / math.factorial(2 * k) for k in terms]), 1)
    turns = (multiple + quarter_turns) * 0.25
    turns = turns - turns.call("floor")
    result = (turns.equals(0) | turns.equals(0.5)).choose(sine, cosine)
    return (turns < 0.5).choose(result, -result)


def sin(x: Vector) -> Vector:
    return (abs(x) > _LARGEST_ANGLE).patch(lambda: x.call("sin"), x.equals(0).choose(x, _sine(x, 0)))


def cos(x: Vector) -> Vector:
    return (abs(x) > _LARGEST_ANGLE).patch(lambda: x.call("cos"), _sine(x, 1))
