"""Complex numbers as pairs of values, and the functions that take either kind."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opdef.backends.cpu.codegen.values import BOOL, Value, alike, constant, intrinsic, select
from opdef.core.dtypes import DType, real_dtype

Number: TypeAlias = Any
"""A `Value`, a `Complex`, or a number of Python."""


class Complex:
    """With a real number on the other side, an operator does half the work."""

    __slots__ = ("imag", "real")

    def __init__(self, real: Number, imag: Number) -> None:
        self.real: Any
        self.imag: Any
        self.real, self.imag = alike(real, imag)

    @property
    def dtype(self) -> DType:
        return np.result_type(self.real.dtype, np.complex64)

    @property
    def lanes(self) -> int:
        return int(max(self.real.lanes, self.imag.lanes))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Number:
        return hypot(self.real, self.imag)

    def __add__(self, other: Number) -> Number:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Complex(self.real + other.real, self.imag + other.imag if is_pair(other) else self.imag)

    def __sub__(self, other: Number) -> Number:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Complex(self.real - other.real, self.imag - other.imag if is_pair(other) else self.imag)

    def __rsub__(self, other: Number) -> Number:
        return Complex(other.real - self.real, other.imag - self.imag if is_pair(other) else -self.imag)

    def __mul__(self, other: Number) -> Number:
        if isinstance(other, np.ndarray):
            return NotImplemented
        if not is_pair(other):
            return Complex(self.real * other, self.imag * other)
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Number) -> Number:
        """Smith's method, as NumPy has it: no square of a part is formed."""
        if isinstance(other, np.ndarray):
            return NotImplemented
        if not is_pair(other):
            return Complex(self.real / other, self.imag / other)
        other = cast(other, np.result_type(self.dtype, getattr(other, "dtype", 0)))
        flat, is_zero = abs(other.real) >= abs(other.imag), other == 0
        large, small = select(flat, other.real, other.imag), select(flat, other.imag, other.real)
        first, second = select(flat, self.real, self.imag), select(flat, self.imag, self.real)
        ratio = small / large
        scale = 1 / (large + small * ratio)
        imag = select(flat, second - first * ratio, first * ratio - second)
        return where(is_zero, self * math.inf, Complex((first + second * ratio) * scale, imag * scale))

    def __rtruediv__(self, other: Number) -> Number:
        return cast(other, self.dtype) / self

    def __eq__(self, other: Number) -> Number:
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Number) -> Number:
        return ~(self == other)

    __radd__, __rmul__ = __add__, __mul__


def is_pair(x: Number) -> bool:
    return type(x) is not Value and isinstance(x, (Complex, complex, np.complexfloating))


def cast(x: Number, dtype: DTypeLike) -> Number:
    """`x` as a `Value` or a `Complex` of `dtype`. A real dtype drops the imaginary part."""
    if type(x) is Value and x.dtype is dtype:
        return x
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return Complex(cast(x.real, real_dtype(dtype)), cast(x.imag, real_dtype(dtype)))
    if is_pair(x):
        return x != 0 if dtype == BOOL else cast(x.real, dtype)
    return x.astype(dtype) if isinstance(x, Value) else constant(x, dtype)


def where(condition: Number, if_true: Number, if_false: Number) -> Number:
    if is_pair(if_true) or is_pair(if_false):
        parts = alike(if_true.real, if_false.real, if_true.imag, if_false.imag)
        return Complex(select(condition, *parts[:2]), select(condition, *parts[2:]))
    return select(condition, if_true, if_false)


def conj(x: Number) -> Number:
    return x.conjugate()


def abs1(x: Number) -> Number:
    """|Re x| + |Im x|."""
    return abs(x.real) + abs(x.imag) if is_pair(x) else abs(x)


def abs2(x: Number) -> Number:
    return x.real * x.real + x.imag * x.imag if is_pair(x) else x * x


def larger(x: Number, y: Number) -> Number:
    """`y` if either is NaN. It is one instruction."""
    return select(x > y, x, y)


def smaller(x: Number, y: Number) -> Number:
    """`y` if either is NaN."""
    return select(x < y, x, y)


def isnan(x: Number) -> Number:
    return x != x


def isfinite(x: Number) -> Number:
    return isfinite(x.real) & isfinite(x.imag) if is_pair(x) else abs(x) < math.inf


def sqrt(x: Number) -> Number:
    return intrinsic("sqrt", x)


def floor(x: Number) -> Number:
    return intrinsic("floor", x)


def rint(x: Number) -> Number:
    return intrinsic("rint", x)


def copysign(x: Number, sign: Number) -> Number:
    return intrinsic("copysign", x, sign)


def times_plus(x: Number, y: Number, addend: Number) -> Number:
    """x·y + addend, with as few roundings as the CPU allows. Long sums of complex products gain most."""
    if not (is_pair(x) or is_pair(y) or is_pair(addend)):
        return intrinsic("fmuladd", x, y, addend) if alike(x, y)[0].dtype.kind == "f" else x * y + addend
    if not (is_pair(x) and is_pair(y)):
        return x * y + addend
    real = times_plus(-x.imag, y.imag, times_plus(x.real, y.real, addend.real))
    return Complex(real, times_plus(x.imag, y.real, times_plus(x.real, y.imag, addend.imag)))


def hypot(x: Number, y: Number) -> Number:
    """Without overflow or underflow on the way."""
    x, y = (abs(part) for part in alike(x, y))
    reach = np.finfo(x.dtype).maxexp // 2
    size, far, back = larger(x, y), 2.0 ** (reach - 4), 2.0 ** (reach + reach // 2)
    one = constant(1, x.dtype)
    scale = select(size > far, 1 / back, select(size < 2.0**20 / far, back, one))
    undo = select(size > far, back, select(size < 2.0**20 / far, 1 / back, one))
    length = sqrt(times_plus(x * scale, x * scale, abs2(y * scale))) * undo
    return select((x == math.inf) | (y == math.inf), math.inf, length)


def _bits(x: Value) -> tuple[Any, DType]:
    return np.finfo(x.dtype), np.dtype(f"u{x.dtype.itemsize}")


def power_of_two(x: Value) -> Number:
    """2 to this whole float, which must be the exponent of a normal number."""
    info, integers = _bits(x)
    # Adding 2**nmant leaves a whole number in the lowest bits.
    return ((x + float(2**info.nmant + info.maxexp - 1)).view(integers) << int(info.nmant)).view(x.dtype)


def exponent_and_fraction(x: Value) -> tuple[Number, Number]:
    """The floats e and 1 <= m < 2 such that this positive normal number is m·2**e."""
    info, integers = _bits(x)
    places, bias, bits = int(info.nmant), int(info.maxexp) - 1, x.view(integers)
    exponent = ((bits >> places) | ((places + bias) << places)).view(x.dtype) - (2**places + bias)
    return exponent, ((bits & (2**places - 1)) | (bias << places)).view(x.dtype)
