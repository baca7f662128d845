"""Arithmetic, comparisons, rounding, casts and products."""

from __future__ import annotations

import math
from typing import Any

from opdef import ops
from opdef.core.dims import min_dim
from opdef.core.dtypes import INTEGER, UNSIGNED, DType
from opdef.core.errors import UnimplementedError
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import (
    Out,
    by_composite,
    signed,
    writes,
    writes_by_composite,
    writes_by_formula,
    writes_plainly,
)
from opdef.interop.onnx.tensors import CODES
from opdef.ops.linalg.subscripts import read_equation

writes_plainly("abs", "Abs")
writes_plainly("add", "Add")
writes_plainly("subtract", "Sub")
writes_plainly("multiply", "Mul")
writes_plainly("divide", "Div")
writes_plainly("reciprocal", "Reciprocal")
writes_plainly("sqrt", "Sqrt")
writes_plainly("maximum", "Max")
writes_plainly("minimum", "Min")
writes_plainly("matmul", "MatMul")
writes_plainly("equal", "Equal", "bool")
writes_plainly("less", "Less", "bool")
writes_plainly("less_equal", "LessOrEqual", "bool")
writes_plainly("greater", "Greater", "bool")
writes_plainly("greater_equal", "GreaterOrEqual", "bool")
writes_by_formula("square", "Mul", lambda x: x * x)
writes_by_formula("not_equal", "Equal", lambda x, y: ~(x == y))
writes_by_formula("isnan", "Equal", lambda x: x != x)
writes_by_formula("isinf", "Equal", lambda x: x != x if x.dtype in INTEGER else abs(x) == math.inf)
writes_by_formula("isfinite", "Less", lambda x: x == x if x.dtype in INTEGER else abs(x) < math.inf)
writes_by_formula("signbit", "Less", lambda x: (x < 0) | (1 / x < 0))
writes_by_formula("copysign", "Mul", lambda x, y: abs(x) * (1 - 2 * ops.signbit(y).astype(x.dtype)))
writes_by_composite("scaled_pow")


@writes("negative", "Neg")
def negative(out: Out, x: Operand) -> Operand:
    return out.op("Neg", signed(x))


@writes("pow", "Pow")
def power(out: Out, x: Operand, y: Operand) -> Operand:
    if x.dtype not in INTEGER:
        return out.op("Pow", x, y)

    # ONNX Runtime's Pow goes through float64, which rounds large integers.
    def step(total: Operand, base: Operand, bits: Operand) -> list[Operand]:
        return [ops.where(bits % 2 == 1, total * base, total), base * base, bits // 2]

    first = [ops.full(out.result.shape, 1, x.dtype), x, y]
    return ops.while_loop(first, lambda total, base, bits: ops.any(bits > 0), step).carry[0]


@writes("sign", "Sign")
def sign(out: Out, x: Operand) -> Operand:
    return ops.where(x == x, out.op("Sign", x), x)


@writes("relu", "Relu")
def relu(out: Out, x: Operand) -> Operand:
    return ops.maximum(x, 0) if x.dtype in INTEGER else out.op("Relu", x)


@writes("floor ceil", "Floor Ceil")
def whole(out: Out, x: Operand) -> Operand:
    return x if x.dtype in INTEGER else out.op(out.schema.type.capitalize(), x)


@writes("trunc", "Floor Ceil")
def trunc(out: Out, x: Operand) -> Operand:
    return x if x.dtype in INTEGER else ops.where(x > 0, ops.floor(x), ops.ceil(x))


@writes("round", "Round")
def rounded(out: Out, x: Operand, *, decimals: int) -> Operand:
    if x.dtype in INTEGER:
        return x if decimals >= 0 else _nearest_multiple(x if x.dtype == "uint64" else x.astype("int64"), 10**-decimals)
    if not decimals:
        return out.op("Round", x)
    scale = 10.0 ** abs(decimals)
    result = ops.round(x * scale) / scale if decimals > 0 else ops.round(x / scale) * scale
    return ops.where(ops.isfinite(result), result, x)


def _nearest_multiple(x: Operand, unit: int) -> Operand:
    units = x // unit
    return (units + (x % unit + units % 2 > unit // 2).astype(x.dtype)) * unit


def _is_rounded_up(rest: Operand, divisor: Operand) -> Operand:
    """Whether the division that left `rest`, by rounding towards zero, went above the exact quotient."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@writes("remainder", "Mod")
def remainder(out: Out, x: Operand, y: Operand) -> Operand:
    if x.dtype in INTEGER:
        return out.op("Mod", x, y)
    rest = out.op("Mod", x, y, fmod=1)
    return ops.where(_is_rounded_up(rest, y), rest + y, rest)


@writes("floor_divide", "Div Mod")
def floor_divide(out: Out, x: Operand, y: Operand) -> Operand:
    if x.dtype in UNSIGNED:
        return out.op("Div", x, y)
    if x.dtype in INTEGER:
        if y.constant_value is None or (y.constant_value == -1).any():
            # ONNX Runtime crashes when it divides the least integer by -1.
            x, y = ops.where(y == -1, -x, x), ops.where(y == -1, 1, y)
        quotient = out.op("Div", x, y)
        return quotient - _is_rounded_up(x - quotient * y, y).astype(x.dtype)
    rest = out.op("Mod", x, y, fmod=1)
    return ops.where(y == 0, x / y, ops.round((x - rest) / y) - _is_rounded_up(rest, y).astype(x.dtype))


@writes("where", "Where", any_dtype=True)
def where(out: Out, condition: Operand, x: Operand, y: Operand) -> Operand:
    """ONNX Runtime gives 0.0 for a -0.0 that it takes from `x`."""
    chosen = signed(x)
    return out.op("Where", condition.astype("bool"), chosen, signed(y), dtype=chosen.dtype).astype(x.dtype)


@writes("cast", "Cast", any_dtype=True)
def cast(out: Out, x: Operand, *, dtype: DType) -> Operand:
    return x if x.dtype == dtype else out.op("Cast", x, dtype=dtype, to=CODES[dtype])


@writes("dot", "ReduceSum")
def dot(out: Out, x: Operand, y: Operand) -> Operand:
    if x.shape[-1] != y.shape[-1]:
        # One of them may be empty.
        x, y = (one[..., : min_dim(x.shape[-1], y.shape[-1])] for one in (x, y))
    return ops.sum(x * y, -1)


@writes("einsum", "MatMul", any_dtype=True)
def einsum(out: Out, operands: list[Operand], *, subscripts: str) -> Any:
    # ONNX Runtime's Einsum crashes on empty tensors. The composite broadcasts only the dims that it knows to be 1.
    equation = read_equation(subscripts, [x.shape for x in operands])
    spread = [
        ops.broadcast_to(x, [1 if own == 1 else size for own, size in zip(x.shape, equation.shape_of(on), strict=True)])
        for x, on in zip(operands, equation.inputs, strict=True)
    ]
    return by_composite(out, spread, subscripts=subscripts)


@writes("det", "Det")
def det(out: Out, x: Operand) -> Operand:
    """Only in float32. Its gradient cannot be written."""
    if x.dtype == "float64":
        raise UnimplementedError("ONNX Runtime has it in float32 only")
    return out.op("Det", x)
