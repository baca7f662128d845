"""Elementwise ops. Real arithmetic, comparisons and logic give NumPy's values exactly."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef.backends.cpu.codegen import elementary
from opdef.backends.cpu.codegen.arrays import Array
from opdef.backends.cpu.codegen.elementary import from_c_library
from opdef.backends.cpu.codegen.forms import FormContext, never, tensor_form
from opdef.backends.cpu.codegen.numbers import (
    Complex,
    Number,
    cast,
    conj,
    copysign,
    hypot,
    is_pair,
    isfinite,
    isnan,
    sqrt,
    where,
)
from opdef.backends.cpu.codegen.tensors import Formula, Tensor, any_element, filled, stored
from opdef.backends.cpu.codegen.values import BOOL, constant, intrinsic
from opdef.core.dtypes import DType
from opdef.core.meta import TensorMeta

_EVERY_KIND, _ORDERED = "biufc", "biuf"
_SERIES: dict[str, Any] = {"nanoseconds": 4}


def _elementwise(op: str, function: Callable[..., Number], kinds: str = _EVERY_KIND, **terms: Any) -> None:
    """`kinds` are those of the last input's dtype."""

    def covers(*inputs: TensorMeta) -> bool:
        return inputs[-1].dtype.kind in kinds

    def emit(ctx: FormContext, *inputs: Tensor) -> Formula:
        return Formula(function, *inputs, dtype=ctx.out.dtype)

    tensor_form(op, streams=True, when=covers, **terms)(emit)


def _truth(x: Number) -> Number:
    return cast(x, BOOL)


def _or_logic(arithmetic: Callable[..., Number], logic: Callable[..., Number]) -> Callable[..., Number]:
    return lambda x, y: (logic if x.dtype == BOOL else arithmetic)(x, y)


def maximum(x: Number, y: Number) -> Number:
    return where((x > y) | isnan(x), x, y)


def minimum(x: Number, y: Number) -> Number:
    return where((x < y) | isnan(x), x, y)


def _sign(x: Number) -> Number:
    return where(x > 0, 1, abs(x) if x.dtype.kind == "u" else where(x < 0, -1, abs(x)))


def isinf(x: Number) -> Number:
    return isinf(x.real) | isinf(x.imag) if is_pair(x) else abs(x) == math.inf


def _rounding(name: str) -> Callable[[Number], Number]:
    return lambda x: intrinsic(name, x) if x.dtype.kind == "f" else x


def _pow(x: Number, y: Number) -> Number:
    if y.number in (0, 1, 2):
        return 1 if y.number == 0 else x if y.number == 1 else x * x
    return from_c_library("pow", x, y)


def _logaddexp(x: Number, y: Number) -> Number:
    return where(x == y, x + math.log(2), maximum(x, y) + elementary.log1p(elementary.exp(-abs(x - y))))


def _exp(x: Number) -> Number:
    if not is_pair(x):
        return elementary.exp(x)
    # In two factors, since a part may be finite where the magnitude is not.
    first = where(x.real > 0, 0.5 * x.real, x.real)
    size = elementary.exp(first)
    rest, turns = where(x.real > 0, size, 1), isfinite(x.imag) | (x.real != -math.inf)
    real, imag = (where(turns, wave(x.imag) * size * rest, 0) for wave in (elementary.cos, elementary.sin))
    return Complex(where(~isfinite(x.imag) & (x.real == math.inf), math.inf, real), where(x.imag == 0, x.imag, imag))


_elementwise("add", _or_logic(operator.add, operator.or_))
_elementwise("subtract", operator.sub, "iufc")
_elementwise("multiply", _or_logic(operator.mul, operator.and_))
_elementwise("divide", operator.truediv, "fc", nanoseconds=1.2)
_elementwise("negative", operator.neg, "iufc")
_elementwise("square", lambda x: x * x, "iufc")
_elementwise("reciprocal", lambda x: 1 / x, "f", nanoseconds=1.2)
_elementwise("abs", abs)
_elementwise("sqrt", sqrt, "f", nanoseconds=1.2)
_elementwise("hypot", hypot, "f", **_SERIES)
_elementwise("copysign", copysign, "f")
_elementwise("signbit", lambda x: copysign(1.0, x) < 0, "f")
_elementwise("sign", _sign, "iuf")
_elementwise("maximum", maximum, _ORDERED)
_elementwise("minimum", minimum, _ORDERED)
_elementwise("relu", lambda x: where(x <= 0, 0, x), "iuf")
_elementwise("where", where, nanoseconds=2)
_elementwise("conj", conj)
_elementwise("real", lambda x: x.real)
_elementwise("imag", lambda x: x.imag)
_elementwise("complex", Complex, "f")
_elementwise("isnan", isnan)
_elementwise("isinf", isinf, "fc")
_elementwise("isfinite", isfinite, "fc")
_elementwise("equal", operator.eq)
_elementwise("not_equal", operator.ne)
_elementwise("less", operator.lt, _ORDERED)
_elementwise("less_equal", operator.le, _ORDERED)
_elementwise("greater", operator.gt, _ORDERED)
_elementwise("greater_equal", operator.ge, _ORDERED)
_elementwise("logical_not", lambda x: ~_truth(x))
_elementwise("invert", operator.invert, "biu")
_elementwise("exp", _exp, "fc", **_SERIES)
_elementwise("logaddexp", _logaddexp, "f", nanoseconds=20)
for _name in "floor", "ceil", "trunc":
    _elementwise(_name, _rounding(_name), _ORDERED)
for _name, _combine in ("and", operator.and_), ("or", operator.or_), ("xor", operator.xor):
    _elementwise(f"bitwise_{_name}", _combine, "biu")
    _elementwise(f"logical_{_name}", lambda x, y, combine=_combine: combine(_truth(x), _truth(y)))
for _name in "expm1", "log", "log1p", "tanh", "sigmoid", "sin", "cos":
    _elementwise(_name, getattr(elementary, _name), "f", **_SERIES)
# The C library takes one number at a time, where NumPy has vector code for these.
_elementwise("pow", _pow, "f", leads=never, **_SERIES)
for _name in ("tan", "sinh", "cosh", "log2", "log10", "arctan2"):
    _elementwise(_name, functools.partial(from_c_library, _name.replace("arc", "a")), "f", leads=never, **_SERIES)
for _name in "sin", "cos", "tan", "sinh", "cosh", "tanh":
    _elementwise(f"arc{_name}", functools.partial(from_c_library, f"a{_name}"), "f", leads=never, **_SERIES)
for _name in "erf", "erfc":
    _elementwise(_name, getattr(elementary, _name), "f", nanoseconds=15)


@tensor_form("round", streams=True, when=lambda X, *, decimals: X.dtype.kind == "f" and not decimals)
def round_to_whole(ctx: FormContext, x: Tensor, *, decimals: int) -> Formula:
    return Formula(_rounding("rint"), x, dtype=x.dtype)


@tensor_form("cast", streams=True)
def converted(ctx: FormContext, x: Tensor, *, dtype: DType) -> Formula:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        # What NumPy gives beyond the range depends on the CPU.
        x, limits = stored(x), np.iinfo(dtype)
        ctx.refer(any_element(lambda a: ~((a > float(limits.min) - 1) & (a < float(limits.max))), x))
    return Formula(lambda a: a, x, dtype=dtype)


def _of_integers(X: TensorMeta, Y: TensorMeta) -> bool:
    return X.dtype.kind in "iu"


def _divmod(x: Number, y: Number) -> tuple[Number, Number]:
    """Rounds down. The CPU traps on a divisor of 0, and of -1 with the least integer."""
    if x.dtype.kind == "u":
        return x // where(y == 0, 1, y), x % where(y == 0, 1, y)
    divisor = where((y == 0) | (y == -1), 1, y)
    quotient, rest = where(y == -1, -x, x // divisor), x % divisor
    is_over = (rest != 0) & ((rest < 0) != (y < 0))
    return where(is_over, quotient - 1, quotient), where(is_over, rest + y, rest)


@tensor_form("floor_divide", when=_of_integers)
def floor_divide(ctx: FormContext, x: Array, y: Array) -> Formula:
    ctx.refer(any_element(lambda b: b == 0, y))
    return Formula(lambda a, b: _divmod(a, b)[0], x, y, dtype=x.dtype)


def _float_remainder(x: Number, y: Number) -> Number:
    rest = from_c_library("fmod", x, y)
    return where(rest == 0, copysign(0.0, y), where((rest < 0) != (y < 0), rest + y, rest))


@tensor_form("remainder", when=lambda X, Y: X.dtype.kind in "iuf", nanoseconds=5)
def remainder(ctx: FormContext, x: Array, y: Array) -> Formula:
    if x.dtype.kind == "f":
        return Formula(_float_remainder, x, y, dtype=x.dtype)
    ctx.refer(any_element(lambda b: b == 0, y))
    return Formula(lambda a, b: _divmod(a, b)[1], x, y, dtype=x.dtype)


@tensor_form("left_shift", "right_shift", when=_of_integers)
def shift(ctx: FormContext, x: Array, y: Array) -> Formula:
    last, is_left = 8 * x.dtype.itemsize - 1, ctx.node.schema.type == "left_shift"

    def shifted(a: Number, places: Number) -> Number:
        is_far = (places > last) | (places < 0)
        near = (operator.lshift if is_left else operator.rshift)(a, where(is_far, last, places))
        return near if x.dtype.kind == "i" and not is_left else where(is_far, 0, near)

    ctx.refer(any_element(lambda b: b < 0, y))
    return Formula(shifted, x, y, dtype=x.dtype)


@tensor_form("check_kink", call_microseconds=6)
def check_kink(ctx: FormContext, x: Array, unknown: Array) -> Array:
    ctx.warn(any_element(lambda a, flag: flag & (a != 0), x, unknown))
    return filled(ctx.out.shape, constant(0), ctx.out.dtype)
