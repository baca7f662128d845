"""Convolution and its transpose."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from opdef import ops
from opdef.core.meta import is_concrete
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import reads, writes
from opdef.interop.paddle.table.windows import (
    Algorithm,
    ChannelsFirst,
    Paddings,
    Two,
    explicit_paddings,
    padding_of,
)
from opdef.ops.nn.conv import transposed_size
from opdef.ops.nn.windows import pair, slides

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer


def _plus_bias(images: Operand, bias: Operand | None) -> Operand:
    return images if bias is None else images + ops.reshape(bias, (-1, 1, 1))


@reads("conv2d depthwise_conv2d", "conv2d", outputs="Output")
def read_conv2d(
    Input: Operand,
    Filter: Operand,
    *,
    strides: Two = (1, 1),
    paddings: Paddings = (0, 0),
    padding_algorithm: Algorithm = "EXPLICIT",
    dilations: Two = (1, 1),
    groups: int = 1,
    data_format: ChannelsFirst = "NCHW",
) -> Operand:
    """SAME padding resets the dilations to 1."""
    dilation = 1 if padding_algorithm == "SAME" else dilations
    return ops.conv2d(Input, Filter, None, strides, padding_of(paddings, padding_algorithm), dilation, groups)


@writes("conv2d", "conv2d depthwise_conv2d")
def write_conv2d(
    out: Writer,
    X: Operand,
    Filter: Operand,
    Bias: Operand | None,
    *,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Operand:
    same = padding == "same" and pair(dilation) == (1, 1)
    images = out.finish(
        "depthwise_conv2d" if groups > 1 and Filter.shape[1] == 1 else "conv2d",
        {"Input": X, "Filter": Filter},
        "Output",
        strides=pair(stride),
        paddings=[0, 0] if same else explicit_paddings(X.shape, Filter.shape[2:], stride, padding, dilation),
        padding_algorithm="SAME" if same else "EXPLICIT",
        dilations=pair(dilation),
        groups=groups,
        data_format="NCHW",
    )
    return _plus_bias(images, Bias)


@reads("conv2d_transpose depthwise_conv2d_transpose", "conv2d_transpose", outputs="Output")
def read_conv2d_transpose(
    Input: Operand,
    Filter: Operand,
    *,
    strides: Two = (1, 1),
    paddings: Paddings = (0, 0),
    padding_algorithm: Algorithm = "EXPLICIT",
    dilations: Two = (1, 1),
    groups: int = 1,
    output_padding: tuple[()] | Two = (),
    output_size: tuple[()] | Two = (),
    data_format: ChannelsFirst = "NCHW",
) -> Operand:
    """SAME padding is worked out from the input's size, which must be known unless the stride is 1."""
    window, padding = Filter.shape[2:], padding_of(paddings, padding_algorithm)
    if padding == "same":
        dilations, padding = (1, 1), explicit_paddings(Input.shape, window, strides, padding)
    size: Any = output_size or None
    if size is None and any(output_padding):
        smallest = transposed_size(Input.shape, window, strides, padding, dilations)
        size = tuple(map(operator.add, smallest, output_padding))
    return ops.conv2d_transpose(Input, Filter, None, strides, padding, dilations, groups, size=size)


@writes("conv2d_transpose", "conv2d_transpose")
def write_conv2d_transpose(
    out: Writer,
    X: Operand,
    Filter: Operand,
    Bias: Operand | None,
    *,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    size: Any,
) -> Operand:
    window, size = Filter.shape[2:], out.result.shape[2:]
    rows, columns = slides(size, window, stride, padding, dilation)
    unpadded = transposed_size(X.shape, window, stride, 0, dilation)
    extra = tuple(map(operator.sub, (rows.padded_size, columns.padded_size), unpadded))
    if not is_concrete((*extra, rows.before, rows.after, columns.before, columns.after)):
        # The legacy attrs are numbers, so make the largest image that X could come from, and cut this one out.
        largest: Any = tuple(cells + step - 1 for cells, step in zip(unpadded, pair(stride), strict=True))
        whole = ops.conv2d_transpose(X, Filter, Bias, stride, 0, dilation, groups, size=largest)
        return ops.reshape(whole[..., rows.image, columns.image], out.result.shape)
    images = out.finish(
        "conv2d_transpose",
        {"Input": X, "Filter": Filter},
        "Output",
        strides=pair(stride),
        paddings=explicit_paddings(size, window, stride, padding, dilation),
        padding_algorithm="EXPLICIT",
        dilations=pair(dilation),
        groups=groups,
        output_padding=extra if any(extra) else [],
        output_size=[],
        data_format="NCHW",
    )
    return _plus_bias(images, Bias)
