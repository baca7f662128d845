"""Arithmetic, comparisons, logic, casts and products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from opdef import ops
from opdef.core.dtypes import BOOL, INTEGER, DType, float64
from opdef.core.meta import is_concrete
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import Out, single, wide, writes, writes_by_composite
from opdef.interop.onnx.tensors import CODES
from opdef.ops.linalg.subscripts import read_equation


def _as(native: str, foreign: str, dtype: Any = None, in_double: Callable[..., Operand] | None = None) -> None:
    @writes(native, foreign)
    def write(out: Out, *inputs: Operand) -> Operand:
        return in_double(*inputs) if in_double and inputs[0].dtype == float64 else out.op(foreign, *inputs, dtype=dtype)


def _in_single(native: str, foreign: str) -> None:
    @writes(native, foreign)
    def write(out: Out, x: Operand) -> Operand:
        """Not in float64."""
        return out.op(foreign, single(x))


def _composed(native: str, foreign: str, formula: Callable[..., Operand]) -> None:
    writes(native, foreign)(lambda out, *inputs: formula(*inputs))


def _log1p(x: Operand) -> Operand:
    """The ratio makes up for the digits of `x` that adding 1 rounds away."""
    total = 1 + x
    return ops.where((total == 1) | (x == math.inf), x, ops.log(total) * (x / (total - 1)))


def _expm1(x: Operand) -> Operand:
    power = ops.exp(x)
    return ops.where(power == 1, x, ops.where(abs(x) < 1, (power - 1) * (x / ops.log(power)), power - 1))


def _hypot(x: Operand, y: Operand) -> Operand:
    large, small = ops.maximum(abs(x), abs(y)), ops.minimum(abs(x), abs(y))
    length = ops.where(large == 0, 0, large * ops.sqrt(1 + ops.square(small / large)))
    return ops.where(ops.isinf(x) | ops.isinf(y), math.inf, length)


def _arcsinh(x: Operand) -> Operand:
    size = abs(x)
    near = ops.log1p(size + size * (size / (1 + ops.hypot(size, 1))))
    return ops.sign(x) * ops.where(size > 1e9, ops.log(size) + math.log(2), near)


def _arccosh(x: Operand) -> Operand:
    return ops.where(x > 1e9, ops.log(x) + math.log(2), ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1)))


def _arctan2(y: Operand, x: Operand) -> Operand:
    ratio = ops.where(y == 0, 0 * ops.sign(x), ops.where(abs(y) == abs(x), 1, abs(y / x)))
    return ops.copysign(ops.where(ops.signbit(x), math.pi - ops.arctan(ratio), ops.arctan(ratio)), y)


def _logaddexp(x: Operand, y: Operand) -> Operand:
    return ops.where(x == y, x + math.log(2), ops.maximum(x, y) + ops.log1p(ops.exp(-abs(x - y))))


for _native in "abs", "add", "cos", "exp", "log", "pow", "reciprocal", "sin", "sqrt", "tanh":
    _as(_native, _native.capitalize())
for _native, _foreign in {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "matmul": "MatMul",
}.items():
    _as(_native, _foreign)
for _native, _foreign in {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}.items():
    _as(_native, _foreign, "bool")
for _native, _foreign in {"arcsin": "Asin", "arccos": "Acos", "arctan": "Atan", "erf": "Erf", "det": "Det"}.items():
    _in_single(_native, _foreign)

_as("sigmoid", "Sigmoid", in_double=lambda x: ops.exp(ops.minimum(x, 0)) / (1 + ops.exp(-abs(x))))
_as("tan", "Tan", in_double=lambda x: ops.sin(x) / ops.cos(x))
_as("sinh", "Sinh", in_double=lambda x: (ops.expm1(x) - ops.expm1(-x)) / 2)
_as("cosh", "Cosh", in_double=lambda x: (ops.exp(x) + ops.exp(-x)) / 2)
_as("arcsinh", "Asinh", in_double=_arcsinh)
_as("arccosh", "Acosh", in_double=_arccosh)
_as("arctanh", "Atanh", in_double=lambda x: (ops.log1p(x) - ops.log1p(-x)) / 2)
_composed("square", "Mul", lambda x: x * x)
_composed("log1p", "Log", _log1p)
_composed("expm1", "Exp", _expm1)
_composed("log2", "Log", lambda x: ops.log(x) / math.log(2))
_composed("log10", "Log", lambda x: ops.log(x) / math.log(10))
_composed("logaddexp", "Log", _logaddexp)
_composed("hypot", "Sqrt", _hypot)
_composed("arctan2", "Atan", _arctan2)
_composed("not_equal", "Equal", lambda x, y: ~(x == y))
_composed("isnan", "Equal", lambda x: x != x)
_composed("isinf", "Equal", lambda x: x != x if x.dtype in INTEGER else abs(x) == math.inf)
_composed("isfinite", "Less", lambda x: x == x if x.dtype in INTEGER else abs(x) < math.inf)
_composed("signbit", "Less", lambda x: (x < 0) | (1 / x < 0))
_composed("copysign", "Mul", lambda x, y: abs(x) * (1 - 2 * ops.signbit(y).astype(x.dtype)))
_composed("trunc", "Floor", lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)))
_composed("imag", "Expand", ops.zeros_like)
_composed("dot", "ReduceSum", lambda x, y: ops.sum(x * y, -1))
writes_by_composite("scaled_pow")


@writes("erfc", "Erf")
def erfc(out: Out, x: Operand) -> Operand:
    """Not in float64. It is `1 - erf(x)`, so results below 1e-7 are lost."""
    return 1 - ops.erf(x)


@writes("sign", "Sign")
def sign(out: Out, x: Operand) -> Operand:
    return ops.where(x == x, out.op("Sign", x), x)


@writes("relu", "Relu")
def relu(out: Out, x: Operand) -> Operand:
    return ops.maximum(x, 0) if x.dtype in INTEGER else out.op("Relu", x)


@writes("floor ceil", "Floor Ceil")
def whole(out: Out, x: Operand) -> Operand:
    return x if x.dtype in INTEGER else out.op(out.schema.type.capitalize(), x)


@writes("round", "Round")
def rounded(out: Out, x: Operand, *, decimals: int) -> Operand | None:
    """Integers only to whole numbers."""
    if x.dtype in INTEGER:
        return x if decimals >= 0 else None
    if not decimals:
        return out.op("Round", x)
    scale = 10.0 ** abs(decimals)
    result = ops.round(x * scale) / scale if decimals > 0 else ops.round(x / scale) * scale
    return ops.where(ops.isfinite(result), result, x)


@writes("remainder", "Mod")
def remainder(out: Out, x: Operand, y: Operand) -> Operand:
    if x.dtype in INTEGER:
        return out.op("Mod", x, y)
    rest = out.op("Mod", x, y, fmod=1)
    return ops.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


@writes("floor_divide", "Mod Div")
def floor_divide(out: Out, x: Operand, y: Operand) -> Operand:
    if x.dtype in INTEGER:
        return out.op("Div", x - x % y, y)
    rest = out.op("Mod", x, y, fmod=1)
    quotient = ops.round((x - rest) / y) - ((rest != 0) & ((rest < 0) != (y < 0))).astype(x.dtype)
    return ops.where(y == 0, x / y, quotient)


def _logic(name: str, bitwise: str) -> None:
    @writes(f"logical_{name.lower()}", name, any_dtype=True)
    def on_truth(out: Out, *inputs: Operand) -> Operand:
        return out.op(name, *(x.astype("bool") for x in inputs))

    @writes(bitwise, f"Bitwise{name}", any_dtype=True)
    def on_bits(out: Out, *inputs: Operand) -> Operand:
        return out.op(name if inputs[0].dtype in BOOL else f"Bitwise{name}", *inputs)


_logic("And", "bitwise_and")
_logic("Or", "bitwise_or")
_logic("Xor", "bitwise_xor")
_logic("Not", "invert")


@writes("where", "Where", any_dtype=True)
def where(out: Out, condition: Operand, x: Operand, y: Operand) -> Operand:
    chosen = wide(x)
    return out.op("Where", condition.astype("bool"), chosen, wide(y), dtype=chosen.dtype).astype(x.dtype)


@writes("cast", "Cast", any_dtype=True)
def cast(out: Out, x: Operand, *, dtype: DType) -> Operand:
    out.check_dtype(x.dtype)
    return x if x.dtype == dtype else out.op("Cast", x, dtype=dtype, to=CODES[dtype])


@writes("einsum", "Einsum")
def einsum(out: Out, operands: list[Operand], *, subscripts: str) -> Operand | None:
    if all(is_concrete(x.shape) for x in operands):
        return None
    inputs, output, _ = read_equation(subscripts, [x.shape for x in operands])
    return out.op("Einsum", *operands, equation=f"{','.join(inputs)}->{output}")
