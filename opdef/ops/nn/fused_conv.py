"""A convolution together with what follows it in a network, and the rewrites that gather those nodes into one."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from opdef import FLOATING, Attr, Input, Operand, Output, TensorMeta, composite, infer_shape, ops
from opdef.extend import PlannedOp, normalize_axis, plan_only, rewrite
from opdef.ops.math.arithmetic import Add, Multiply
from opdef.ops.math.extrema import Clip
from opdef.ops.nn.activations import HardSigmoid, HardSwish
from opdef.ops.nn.conv import Conv2d, Conv2dTranspose, conv2d, infer_conv2d
from opdef.ops.nn.norm import BatchNorm, channel_factor
from opdef.ops.nn.relu import Relu
from opdef.ops.nn.windows import Sliding, margins, pair


class Ramp(NamedTuple):
    """The activation `clip(slope * x + offset, low, high)`, and if `gates`, that times `x`."""

    slope: float = 1.0
    offset: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    gates: bool = False


@plan_only("fused_conv2d")
class FusedConv2d(Sliding):
    """`ramp((conv2d(x, filter) + shift) * scale + bias + residual)`, with a shift, scale and bias per channel."""

    X = Input("N C H W", dtypes=FLOATING)
    Filter = Input("O I KH KW", dtypes=FLOATING)
    Shift = Input("O", dtypes=FLOATING, optional=True)
    Scale = Input("O", dtypes=FLOATING, optional=True)
    Bias = Input("O", dtypes=FLOATING, optional=True)
    Residual = Input("N O OH OW", dtypes=FLOATING, optional=True)
    Out = Output()
    groups: int = Attr(1)
    ramp: tuple[float, float, float, float, bool] | None = Attr(None)
    block: tuple[int, int] | None = Attr(None, doc="Last of all, runs of channels become blocks of cells this large.")


_STAGES = ("Shift", "Scale", "Bias", "Residual", "ramp")


@infer_shape(FusedConv2d)
def infer_fused_conv2d(
    X: Any, Filter: Any, Shift: Any, Scale: Any, Bias: Any, Residual: Any, *, ramp: Any, block: Any, **conv: Any
) -> TensorMeta:
    (batch, channels, height, width), (down, across) = infer_conv2d(X, Filter, None, **conv).shape, block or (1, 1)
    return TensorMeta((batch, channels // (down * across), height * down, width * across), X.dtype)


@composite(FusedConv2d)
def fused_conv2d(
    X: Operand, Filter: Operand, Shift: Any, Scale: Any, Bias: Any, Residual: Any, *, ramp: Any, block: Any, **conv: Any
) -> Operand:
    y = conv2d(X, Filter, Shift, **conv)
    y = y if Scale is None else y * Scale[:, None, None]
    y = y if Bias is None else y + Bias[:, None, None]
    y = y if Residual is None else y + Residual
    if ramp is not None:
        slope, offset, low, high, gates = ramp
        clipped = ops.clip(y * slope + offset if (slope, offset) != (1, 0) else y, low, high)
        y = y * clipped if gates else clipped
    if block is None:
        return y
    batch, channels, height, width = y.shape
    blocks = ops.reshape(y, (batch, channels // math.prod(block), *block, height, width))
    return ops.fold2d(blocks, block, size=(height * block[0], width * block[1]))


@rewrite(Conv2d)
def as_fused_conv2d(op: PlannedOp) -> Any:
    return FusedConv2d.call(op.X, op.Filter, op.Bias, **op.attrs) if op.X.dtype in FLOATING else None


@rewrite(Conv2dTranspose)
def blocks_by_pointwise_conv(op: PlannedOp) -> Any:
    """Where the windows tile the result, each cell of a window is a pointwise convolution."""
    channels, outputs, *window = op.Filter.shape
    tiles = pair(op.stride) == tuple(window) and pair(op.dilation) == (1, 1) and margins(op.padding) == margins(0)
    if (
        op.X.dtype not in FLOATING
        or not tiles
        or op.size not in (None, tuple(map(operator.mul, op.X.shape[2:], window)))
    ):
        return None
    inputs, cells = channels // op.groups, outputs * math.prod(window)
    filters = ops.reshape(ops.reshape(op.Filter, (op.groups, inputs, cells)).mT, (op.groups * cells, inputs, 1, 1))
    return FusedConv2d.call(op.X, filters, _per_filter(op.Bias, window), groups=op.groups, block=window)


def _per_filter(vector: Any, block: Any) -> Any:
    """A number for each of the result's channels, repeated for the filters that fill its blocks."""
    if vector is None or block is None:
        return vector
    return ops.take(vector, np.arange(vector.shape[0]).repeat(math.prod(block)))


def _open_conv(op: PlannedOp, value: Operand, stage: str) -> PlannedOp | None:
    """The convolution behind `value`, if nothing else reads that, and it ends before `stage`."""
    conv = op.source(value, FusedConv2d, unshared=True)
    ends_before = conv and all(getattr(conv, later) is None for later in _STAGES[_STAGES.index(stage) :])
    return conv if ends_before else None


def _extended(conv: PlannedOp, **stages: Any) -> Any:
    kept = {stage: getattr(conv, stage) for stage in _STAGES}
    return FusedConv2d.call(conv.X, conv.Filter, **{**conv.attrs, **kept, **stages})


def _per_channel(value: Operand, images: Operand) -> Operand | None:
    """`value` as a vector, if it broadcasts to `images` with at most one number for each channel."""
    channels = images.shape[1]
    if (1,) * (4 - value.ndim) + value.shape not in ((1, 1, 1, 1), (1, channels, 1, 1)):
        return None
    vector = ops.reshape(value, -1)
    return vector if vector.shape == (channels,) else vector * np.ones(int(channels), value.dtype)


def _into_conv(op: PlannedOp, *stages: str) -> Any:
    """Make one operand of a commutative op the first of `stages` that it fits."""
    for images, other in ((op.X, op.Y), (op.Y, op.X)):
        for stage in stages:
            if conv := _open_conv(op, images, stage):
                whole = other if other.shape == images.shape and conv.block is None else None
                operand = whole if stage == "Residual" else _per_filter(_per_channel(other, images), conv.block)
                if operand is not None:
                    return _extended(conv, **{stage: operand})
    return None


@rewrite(Add)
def add_into_conv(op: PlannedOp) -> Any:
    return _into_conv(op, "Shift", "Bias", "Residual")


@rewrite(Multiply)
def multiply_into_conv(op: PlannedOp) -> Any:
    return _into_conv(op, "Scale")


@rewrite(BatchNorm)
def batch_norm_into_conv(op: PlannedOp) -> Any:
    conv = _open_conv(op, op.X, "Scale")
    if conv is None or normalize_axis(op.axis, 4) != 1:
        return None
    factor = channel_factor(op.Variance, op.Scale, op.epsilon)
    mean, scale, bias = (_per_filter(vector, conv.block) for vector in (op.Mean, factor, op.Bias))
    return _extended(conv, Shift=-mean if conv.Shift is None else conv.Shift - mean, Scale=scale, Bias=bias)


def _activated(op: PlannedOp, ramp: Ramp) -> Any:
    conv = _open_conv(op, op.X, "ramp")
    return conv and _extended(conv, ramp=tuple(ramp))


@rewrite(Relu)
def relu_into_conv(op: PlannedOp) -> Any:
    return _activated(op, Ramp(low=0.0))


@rewrite(HardSigmoid)
def hard_sigmoid_into_conv(op: PlannedOp) -> Any:
    return _activated(op, Ramp(op.slope, op.offset, 0.0, 1.0))


@rewrite(HardSwish)
def hard_swish_into_conv(op: PlannedOp) -> Any:
    return _activated(op, Ramp(1 / 6, 0.5, 0.0, 1.0, gates=True))


@rewrite(Clip)
def clip_into_conv(op: PlannedOp) -> Any:
    low, high = (None if bound is None or bound.ndim else bound.constant_value for bound in (op.Min, op.Max))
    if low is None or high is None or not low <= high:
        return None
    return _activated(op, Ramp(low=low.item(), high=high.item()))
