"""Transcendental functions. Those that ONNX lacks, or that ONNX Runtime has in float32 only, are built from others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.dtypes import float64
from opdef.core.locks import imported
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import Out, writes, writes_by_formula, writes_plainly


def _in_double(native: str, foreign: str, formula: Callable[[Operand], Operand]) -> None:
    @writes(native, foreign)
    def write(out: Out, x: Operand) -> Operand:
        return formula(x) if x.dtype == float64 else out.op(foreign, x)


@writes("sigmoid", "Sigmoid")
def sigmoid(out: Out, x: Operand) -> Operand:
    """In float32, ONNX Runtime's result is off by up to 1e-7, so smaller results are lost."""
    return ops.exp(ops.minimum(x, 0)) / (1 + ops.exp(-abs(x))) if x.dtype == float64 else out.op("Sigmoid", x)


def _log1p(x: Operand) -> Operand:
    """The ratio makes up for the digits of `x` that adding 1 rounds away."""
    total = 1 + x
    return ops.where((total != 1) & (x != math.inf), ops.log(total) * (x / (total - 1)), x)


def _expm1(x: Operand) -> Operand:
    power = ops.exp(x)
    return ops.where(power != 1, ops.where(abs(x) < 1, (power - 1) * (x / ops.log(power)), power - 1), x)


def _logaddexp(x: Operand, y: Operand) -> Operand:
    return ops.where(x == y, x + math.log(2), ops.maximum(x, y) + ops.log1p(ops.exp(-abs(x - y))))


def _hypot(x: Operand, y: Operand) -> Operand:
    large, small = ops.maximum(abs(x), abs(y)), ops.minimum(abs(x), abs(y))
    length = ops.where(large == 0, 0, large * ops.sqrt(1 + ops.square(small / large)))
    return ops.where(ops.isinf(x) | ops.isinf(y), math.inf, length)


def _cosh(x: Operand) -> Operand:
    """`exp(x)` would overflow a little before the result does."""
    root = ops.exp(abs(x) / 2)
    return root * (root / 2) + ops.exp(-abs(x)) / 2


def _sinh(x: Operand) -> Operand:
    return ops.where(abs(x) > 20, ops.sign(x) * ops.cosh(x), (ops.expm1(x) - ops.expm1(-x)) / 2)


def _arcsinh(x: Operand) -> Operand:
    size = abs(x)
    near = ops.log1p(size + size * (size / (1 + ops.hypot(size, 1))))
    return ops.sign(x) * ops.where(size > 1e9, ops.log(size) + math.log(2), near)


def _arccosh(x: Operand) -> Operand:
    return ops.where(x > 1e9, ops.log(x) + math.log(2), ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1)))


def _arctan(x: Operand) -> Operand:
    """The error of the float32 result is so small that it equals its tangent, which the subtraction formula gives."""
    x = ops.clip(x, -1e30, 1e30)
    rough = ops.arctan(x.astype("float32")).astype(x.dtype)
    sine, cosine = ops.sin(rough), ops.cos(rough)
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _arctan2(y: Operand, x: Operand) -> Operand:
    angle = ops.arctan(ops.where(abs(y) == abs(x), ops.sign(abs(y)), abs(y / x)))
    return ops.copysign(ops.where(ops.signbit(x), math.pi - angle, angle), y)


def _polynomial(coefficients: Sequence[float], x: Operand) -> Operand:
    *lower, top = coefficients
    return functools.reduce(lambda total, next_lower: total * x + next_lower, reversed(lower), ops.full_like(x, top))


_BEND = 4


@functools.cache
def _erfc_polynomial(degree: int) -> list[float]:
    """`(1 + x) * exp(x**2) * erfc(x)` for every x from 0 up, as a polynomial in `(x - _BEND) / (x + _BEND)`."""

    def scaled(t: Any) -> Any:
        x = _BEND * (1 + t) / (1 - t)
        return (1 + x) * imported("scipy.special").erfcx(x)

    chebyshev = np.polynomial.chebyshev
    return list(map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled, degree))))


def _erfc(x: Operand) -> Operand:
    size = ops.minimum(abs(x), 30)
    scaled = _polynomial(_erfc_polynomial(24 if x.dtype == float64 else 10), (size - _BEND) / (size + _BEND))
    # The square of the leading bits is exact, so the exponential does not magnify its rounding.
    leading = ops.floor(size * 64) / 64
    tail = ops.exp(-leading * leading) * (ops.exp((leading - size) * (leading + size)) * scaled / (1 + size))
    return ops.where(x < 0, 2 - tail, tail)


def _erf(x: Operand) -> Operand:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)]
    return ops.where(abs(x) >= 1, ops.sign(x) * (1 - ops.erfc(abs(x))), x * _polynomial(series, x * x))


def _erfinv(x: Operand) -> Operand:
    """Halley's method, from the approximation of Winitzki (2008), which has three digits."""
    size = abs(x).astype(float64)
    level = ops.log1p(-size) + ops.log1p(size)
    middle = 2 / (math.pi * 0.147) + level / 2
    guess = ops.sqrt(ops.sqrt(middle * middle - level / 0.147) - middle)
    guess = ops.where(size < 0.01, size * (math.sqrt(math.pi) / 2), guess)
    for _ in range(2):
        excess = ops.where(size < 0.5, ops.erf(guess) - size, (1 - size) - ops.erfc(guess))
        step = excess * ops.exp(guess * guess) * (math.sqrt(math.pi) / 2)
        guess = guess - step / (1 + guess * step)
    return ops.sign(x) * ops.where(size == 1, math.inf, guess)


for _native in "cos", "exp", "log", "sin", "tanh":
    writes_plainly(_native, _native.capitalize())
_in_double("tan", "Tan", lambda x: ops.sin(x) / ops.cos(x))
_in_double("arcsin", "Asin", lambda x: ops.arctan(x / ops.sqrt((1 - x) * (1 + x))))
_in_double("arccos", "Acos", lambda x: 2 * ops.arctan(ops.sqrt((1 - x) / (1 + x))))
_in_double("arctan", "Atan", _arctan)
_in_double("sinh", "Sinh", _sinh)
_in_double("cosh", "Cosh", _cosh)
_in_double("arcsinh", "Asinh", _arcsinh)
_in_double("arccosh", "Acosh", _arccosh)
_in_double("arctanh", "Atanh", lambda x: (ops.log1p(x) - ops.log1p(-x)) / 2)
_in_double("erf", "Erf", _erf)
writes_by_formula("erfc", "Exp", _erfc)
writes_by_formula("erfinv", "Exp Log", _erfinv)
writes_by_formula("log1p", "Log", _log1p)
writes_by_formula("expm1", "Exp", _expm1)
writes_by_formula("log2", "Log", lambda x: ops.log(x) / math.log(2))
writes_by_formula("log10", "Log", lambda x: ops.log(x) / math.log(10))
writes_by_formula("logaddexp", "Exp Log", _logaddexp)
writes_by_formula("hypot", "Sqrt", _hypot)
writes_by_formula("arctan2", "Atan", _arctan2)
