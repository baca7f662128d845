"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import functools
from typing import Literal

from opdef import ops
from opdef.core.dtypes import INTEGER, accumulator_dtype
from opdef.core.errors import UnimplementedError
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads, reads_plainly
from opdef.interop.onnx.tensors import dtype_of
from opdef.interop.reading import Tensors

for _name in "Abs", "Ceil", "Det", "Erf", "Exp", "Expm1", "Floor", "IsNaN", "Log", "Log1p", "Round", "Sign", "Sqrt":
    reads_plainly(_name, _name.lower())
for _name in "cos", "cosh", "sin", "sinh", "tan", "tanh":
    reads_plainly(_name.title(), _name)
    reads_plainly(f"A{_name}", f"arc{_name}")
for _name, _native in {
    "Neg": "negative",
    "Not": "logical_not",
    "BitwiseNot": "invert",
    "Reciprocal": "reciprocal",
}.items():
    reads_plainly(_name, _native)
for _name, _native in {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "MatMul": "matmul",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}.items():
    reads_plainly(_name, _native, 2)
reads_plainly("Where", "where", 3)


def _floor_is_lower(a: Operand, b: Operand) -> Operand:
    """Where rounding a quotient of integers down is not rounding it towards zero."""
    return ops.logical_and(a % b != 0, (a < 0) != (b < 0))


@reads("Div", "divide")
def divide(A: Operand, B: Operand) -> Operand:
    return A // B + _floor_is_lower(A, B).astype(A.dtype) if A.dtype in INTEGER else A / B


@reads("Mod", "remainder")
def remainder(A: Operand, B: Operand, *, fmod: bool = False) -> Operand:
    if not fmod:
        return A % B
    if A.dtype in INTEGER:
        return A % B - B * _floor_is_lower(A, B).astype(A.dtype)
    # Unlike abs, this has the slope 1 at 0.
    sign = ops.where(ops.signbit(A), -1, 1).astype(A.dtype)
    return A * sign % abs(B) * sign


@reads("Pow", "pow")
def power(X: Operand, Y: Operand) -> Operand:
    if X.dtype in INTEGER:
        return ops.pow(X, Y.astype(X.dtype if Y.dtype in INTEGER else "float64")).astype(X.dtype)
    return ops.pow(X, Y if Y.dtype == X.dtype else Y.astype(accumulator_dtype(X.dtype))).astype(X.dtype)


@reads("BitShift", "left_shift right_shift")
def shift(X: Operand, Y: Operand, *, direction: Literal["LEFT", "RIGHT"]) -> Operand:
    last = 8 * X.dtype.itemsize - 1
    fits = (Y >= 0) & (last >= Y)
    if direction == "RIGHT" and X.dtype.kind == "i":
        return ops.right_shift(X, ops.where(fits, Y, last))
    return ops.where(fits, (ops.left_shift if direction == "LEFT" else ops.right_shift)(X, ops.where(fits, Y, 0)), 0)


@reads("Max", "maximum")
def maximum(data: Tensors) -> Operand:
    return functools.reduce(ops.maximum, data)


@reads("Min", "minimum")
def minimum(data: Tensors) -> Operand:
    return functools.reduce(ops.minimum, data)


@reads("Sum", "add")
def total(data: Tensors) -> Operand:
    return functools.reduce(ops.add, data)


@reads("Mean", "add")
def mean(data: Tensors) -> Operand:
    return total(data) / len(data)


@reads("Clip", "clip")
def clip(
    X: Operand,
    low: Operand | None = None,
    high: Operand | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Operand:
    return ops.clip(X, min if low is None else low, max if high is None else high)


@reads("IsInf", "isinf")
def is_infinite(X: Operand, *, detect_negative: bool = True, detect_positive: bool = True) -> Operand:
    return ops.isinf(X) & ops.where(X < 0, detect_negative, detect_positive)


@reads("Cast", "cast", ignored="saturate round_mode")
def cast(X: Operand, *, to: int) -> Operand:
    return X.astype(dtype_of(to))


@reads("CastLike", "cast", ignored="saturate round_mode")
def cast_like(X: Operand, like: Operand) -> Operand:
    return X.astype(like.dtype)


@reads("BitCast", "cast")
def bit_cast(X: Operand, *, to: int) -> Operand:
    """Between integers only."""
    dtype = dtype_of(to)
    if not {X.dtype, dtype} <= set(INTEGER) or X.dtype.itemsize != dtype.itemsize:
        raise UnimplementedError(f"reading the bits of {X.dtype} as {dtype} is not supported")
    return X.astype(dtype)


@reads("Gemm", "matmul")
def gemm(
    A: Operand,
    B: Operand,
    C: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Operand:
    product = (A.mT if transA else A) @ (B.mT if transB else B)
    product = product if alpha == 1 else alpha * product
    if C is not None and beta != 0:
        product = product + (C if beta == 1 else beta * C)
    return product.astype(A.dtype)


@reads("Einsum", "einsum")
def einsum(operands: Tensors, *, equation: str) -> Operand:
    return ops.einsum(equation, *operands)
