"""Quantised tensors. Products of integers are taken in float64, which is exact for them and has BLAS."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef import ops
from opdef.core.dtypes import INTEGER, DType
from opdef.core.errors import UnimplementedError
from opdef.core.meta import normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads
from opdef.interop.onnx.table.computed import along, scalar
from opdef.interop.onnx.table.reductions import dtype_limits
from opdef.interop.onnx.table.windows import AutoPad, conv
from opdef.interop.onnx.tensors import dtype_of
from opdef.interop.reading import Ints
from opdef.ops.math.reduction import widened


def _spread(values: Operand, x: Operand, axis: int, block_size: int = 0) -> Operand:
    """A scale or a zero point, which is given for the tensor, along an axis or by blocks, as it broadcasts to `x`."""
    if block_size:
        return ops.take(values, ops.arange(x.shape[normalize_axis(axis, x.ndim)]) // block_size, axis)
    if values.meta.size == 1:
        return scalar(values)
    return along(values, normalize_axis(axis, x.ndim), x.ndim) if values.ndim == 1 else values


def _saturated(x: Operand, zero: Operand | int, dtype: DType) -> Operand:
    if dtype not in INTEGER or dtype.itemsize > 2:
        raise UnimplementedError(f"quantising to {dtype} is not supported")
    return ops.clip(ops.round(widened(x)) + zero, *dtype_limits(dtype)).astype(dtype)


@reads("QuantizeLinear", "round", ignored="saturate")
def quantize(
    X: Operand,
    scale: Operand,
    zero: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Operand:
    """No gradient passes through integers."""
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else np.dtype("uint8")
    working = dtype_of(precision) if precision else scale.dtype
    ratio = X.astype(working) / _spread(scale, X, axis, block_size).astype(working)
    return _saturated(ratio, 0 if zero is None else _spread(zero, X, axis, block_size), dtype)


def _centred(x: Operand, zero: Operand | None, axis: int, dtype: Any = "float64", block_size: int = 0) -> Operand:
    return x.astype(dtype) if zero is None else x.astype(dtype) - _spread(zero, x, axis, block_size).astype(dtype)


@reads("DequantizeLinear", "multiply")
def dequantize(
    X: Operand,
    scale: Operand,
    zero: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Operand:
    values = _centred(X, zero, axis, "float32", block_size) * _spread(scale, X, axis, block_size)
    return values.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@reads("MatMulInteger", "matmul")
def integer_matmul(A: Operand, B: Operand, a_zero: Operand | None = None, b_zero: Operand | None = None) -> Operand:
    return (_centred(A, a_zero, -2) @ _centred(B, b_zero, -1)).astype("int32")


@reads("QLinearMatMul", "matmul")
def quantized_matmul(
    A: Operand,
    a_scale: Operand,
    a_zero: Operand,
    B: Operand,
    b_scale: Operand,
    b_zero: Operand,
    scale: Operand,
    zero: Operand,
) -> Operand:
    factor = widened(_spread(a_scale, A, -2)) * _spread(b_scale, B, -1) / scale
    return _saturated(integer_matmul(A, B, a_zero, b_zero).astype("float32") * factor, zero, zero.dtype)


@reads("ConvInteger", "conv2d", ignored="kernel_shape")
def integer_conv(
    X: Operand,
    W: Operand,
    x_zero: Operand | None = None,
    w_zero: Operand | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Operand:
    x, filters = _centred(X, x_zero, 1), _centred(W, w_zero, 0)
    result = conv(x, filters, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
    return ops.round(result).astype("int32")


@reads("QLinearConv", "conv2d", ignored="kernel_shape")
def quantized_conv(
    X: Operand,
    x_scale: Operand,
    x_zero: Operand,
    W: Operand,
    w_scale: Operand,
    w_zero: Operand,
    scale: Operand,
    zero: Operand,
    B: Operand | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Operand:
    sums = integer_conv(
        X, W, x_zero, w_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    sums = sums if B is None else sums + along(B, 1, sums.ndim)
    return _saturated(sums.astype("float32") * (x_scale * _spread(w_scale, sums, 1) / scale), zero, zero.dtype)
