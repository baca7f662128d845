"""Convolution, pooling and normalisation. In float64 they are built from simpler ops."""

from __future__ import annotations

import math
from typing import Any

from opdef import ops
from opdef.core.dtypes import float32
from opdef.core.meta import Shape, is_concrete, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import Out, by_composite, writes
from opdef.interop.onnx.table.computed import moved
from opdef.interop.onnx.table.windows import window_cells
from opdef.ops.nn.pool import pool_sliding
from opdef.ops.nn.windows import Slide, pair, slides


def _sliding_attrs(both: tuple[Slide, Slide]) -> dict[str, Any]:
    pads = [*(one.before for one in both), *(one.after for one in both)]
    padding = {"pads": pads} if is_concrete(tuple(pads)) else {"auto_pad": "SAME_UPPER"}
    return {"kernel_shape": [one.taps for one in both], "strides": [one.stride for one in both], **padding}


@writes("conv2d", "Conv")
def conv2d(out: Out, x: Operand, filters: Operand, bias: Operand | None, *, groups: int, **sliding: Any) -> Any:
    attrs = _sliding_attrs(slides(x.shape, filters.shape[2:], **sliding))
    if x.dtype != float32 or ("auto_pad" in attrs and pair(sliding["dilation"]) != (1, 1)):
        return by_composite(out, x, filters, bias, groups=groups, **sliding)
    inputs = [one.astype(x.dtype) for one in (x, filters, bias) if one is not None]
    return out.op("Conv", *inputs, group=groups, dilations=pair(sliding["dilation"]), **attrs)


@writes("conv2d_transpose", "ConvTranspose")
def conv2d_transpose(
    out: Out, x: Operand, filters: Operand, bias: Operand | None, *, groups: int, size: Shape | None, **sliding: Any
) -> Any:
    if x.dtype != float32:
        return by_composite(out, x, filters, bias, groups=groups, size=size, **sliding)
    both = slides(out.result.shape, filters.shape[2:], **sliding)
    shape = (*out.result.shape[:2], *((one.steps - 1) * one.stride + one.reach for one in both))
    attrs = {"strides": pair(sliding["stride"]), "dilations": pair(sliding["dilation"]), "group": groups}
    whole = out.op("ConvTranspose", x, filters.astype(x.dtype), shape=shape, **attrs)
    # The padding is cut off, and the last cells are added if no window has reached them.
    after = [size + one.before - full for size, one, full in zip(out.result.shape[2:], both, shape[2:], strict=True)]
    images = out.op("Pad", whole, out.sizes([0, 0, *(-one.before for one in both), 0, 0, *after]))
    return images if bias is None else images + bias[:, None, None]


@writes("max_pool2d avg_pool2d", "MaxPool AveragePool")
def pool(out: Out, x: Operand, *, count_padding: bool | None = None, **pooling: Any) -> Operand | None:
    both = slides(x.shape, **pool_sliding(**pooling))
    attrs = _sliding_attrs(both)
    fits = "pads" in attrs and all(max(one.before, one.after) < one.taps for one in both)
    if x.ndim != 4 or x.dtype != float32 or not fits or (count_padding and pooling["ceil_mode"]):
        return None
    if count_padding is None:
        # ONNX Runtime's MaxPool passes over NaN.
        has_nan = out.op("MaxPool", ops.isnan(x).astype(x.dtype), **attrs) > 0
        return ops.where(has_nan, math.nan, out.op("MaxPool", x, **attrs))
    return out.op("AveragePool", x, count_include_pad=int(count_padding), **attrs)


@writes("unfold2d", "Gather")
def unfold2d(out: Out, x: Operand, *, fill: float, **sliding: Any) -> Operand:
    rows, columns = slides(x.shape, **sliding)
    widths = [(0, 0)] * (x.ndim - 2) + [(rows.before, rows.after), (columns.before, columns.after)]
    bands = ops.take(ops.pad(x, widths, constant_values=fill), window_cells(rows).T, -2)
    return moved(ops.take(bands, window_cells(columns).T, -1), -2, -3)


@writes("fold2d", "ScatterElements")
def fold2d(out: Out, x: Operand, *, size: Shape, **sliding: Any) -> Operand:
    rows, columns = slides(size, x.shape[-4:-2], **sliding)
    x = moved(x, -3, -2)
    bands = ops.scatter_add(ops.zeros((*x.shape[:-2], columns.padded_size), x.dtype), window_cells(columns).T, x, -1)
    zeros = ops.zeros((*x.shape[:-4], rows.padded_size, columns.padded_size), x.dtype)
    return ops.scatter_add(zeros, window_cells(rows).T, bands, -2)[..., rows.image, columns.image]


@writes("batch_norm", "BatchNormalization")
def batch_norm(
    out: Out, x: Operand, mean: Operand, variance: Operand, scale: Operand, bias: Operand, *, epsilon: float, axis: int
) -> Operand | None:
    inputs = x, scale, bias, mean, variance
    if normalize_axis(axis, x.ndim) != 1 or any(one.dtype != float32 for one in inputs):
        return None
    return out.op("BatchNormalization", *inputs, epsilon=float(epsilon))


@writes("gelu", "Gelu")
def gelu(out: Out, x: Operand, *, approximate: bool) -> Operand | None:
    """In float32, ONNX Runtime gives 0 for inputs below about -5.5."""
    return out.op("Gelu", x, approximate="tanh" if approximate else "none") if x.dtype == float32 else None
