"""Convolution, pooling and resizing."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from opdef import ops
from opdef.core.dims import product
from opdef.core.dtypes import FLOATING
from opdef.core.errors import UnimplementedError
from opdef.core.meta import Shape, TensorMeta, is_concrete
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Ints, Tensors, reads, writes
from opdef.interop.paddle.sizes import fixed_numbers, sizes_of
from opdef.interop.paddle.table.shape import known_or_open
from opdef.ops.nn.conv import transposed_size
from opdef.ops.nn.pool import pool_sliding
from opdef.ops.nn.resize import scaled
from opdef.ops.nn.windows import Count, Padding, margins, pair, slides

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer

ChannelsFirst = Literal["NCHW", "AnyLayout"]
Algorithm = Literal["EXPLICIT", "VALID", "SAME"]
Two = tuple[int, int]
Counts = tuple[Count, Count]
Paddings = Two | tuple[int, int, int, int]


def _padding(paddings: Paddings, algorithm: Algorithm) -> Any:
    return {"EXPLICIT": paddings, "VALID": 0, "SAME": "same"}[algorithm]


def _explicit(size: Shape, window: Any, stride: Any, padding: Padding, dilation: Any = 1) -> Any:
    """The legacy `paddings`. Those of "same" depend on the size unless the stride is 1."""
    rows, columns = slides(size, window, stride, padding, dilation)
    sides = (rows.before, rows.after, columns.before, columns.after)
    if not is_concrete(sides):
        raise UnimplementedError('here the legacy op needs a known image size for padding "same" with a stride')
    return sides[::2] if sides[::2] == sides[1::2] else sides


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
    return ops.conv2d(Input, Filter, None, strides, _padding(paddings, padding_algorithm), dilation, groups)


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
        paddings=[0, 0] if same else _explicit(X.shape, Filter.shape[2:], stride, padding, dilation),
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
    window, padding = Filter.shape[2:], _padding(paddings, padding_algorithm)
    if padding == "same":
        dilations, padding = (1, 1), _explicit(Input.shape, window, strides, padding)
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
    paddings = _explicit(size, window, stride, padding, dilation)
    extra = tuple(map(operator.sub, size, transposed_size(X.shape, window, stride, paddings, dilation)))
    if not is_concrete(extra):
        raise UnimplementedError("the legacy op cannot take a symbolic size")
    images = out.finish(
        "conv2d_transpose",
        {"Input": X, "Filter": Filter},
        "Output",
        strides=pair(stride),
        paddings=paddings,
        padding_algorithm="EXPLICIT",
        dilations=pair(dilation),
        groups=groups,
        output_padding=extra if any(extra) else [],
        output_size=[],
        data_format="NCHW",
    )
    return _plus_bias(images, Bias)


def _may_be_empty(window: Two, stride: Two, padding: Padding, ceil_mode: bool) -> bool:
    """Whether a window can lie wholly in the padding."""
    sides = margins(pool_sliding(window, stride, padding, ceil_mode)["padding"])
    return any(margin is not None and max(margin) >= taps for margin, taps in zip(sides, window, strict=True))


def _padded(images: Operand, rows: Any, columns: Any, fill: float = 0.0) -> Operand:
    return ops.pad(images, [(0, 0)] * (images.ndim - 2) + [rows, columns], constant_values=fill)


def _average_with_padding(x: Operand, window: Two, stride: Two, padding: Any, ceil_mode: bool) -> Operand:
    """After the image, Paddle counts as much padding as there is before it, whatever `paddings` says."""
    sides = _explicit(x.shape, window, stride, padding)
    if len(sides) == 2:
        return ops.avg_pool2d(x, window, stride, sides, ceil_mode, count_padding=True)
    top, bottom, left, right = pool_sliding(window, stride, sides, ceil_mode)["padding"]
    below, beside = min(top, bottom), min(left, right)
    counted = _padded(x, (top, below), (left, beside))
    return ops.avg_pool2d(counted, window, stride, (0, bottom - below, 0, right - beside))


@reads("pool2d", "max_pool2d avg_pool2d resize2d")
def read_pool2d(
    X: Operand,
    *,
    pooling_type: Literal["max", "avg"],
    ksize: Two,
    strides: Two = (1, 1),
    paddings: Paddings = (0, 0),
    padding_algorithm: Algorithm = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: ChannelsFirst = "NCHW",
) -> Operand:
    """Adaptive pooling is read for averages only: Paddle's CPU kernel for the maximum is not adaptive."""
    if adaptive and pooling_type == "max" and not global_pooling:
        raise UnimplementedError("adaptive max pooling is not supported")
    if global_pooling or (adaptive and ksize == (1, 1)):
        return (ops.max if pooling_type == "max" else ops.mean)(X, (2, 3), keepdims=True)
    if adaptive:
        return ops.resize2d(X, ksize, mode="area")
    padding = _padding(paddings, padding_algorithm)
    if ceil_mode and padding == "same" and strides != (1, 1):
        padding = _explicit(X.shape, ksize, strides, padding)
    if pooling_type == "avg":
        return (ops.avg_pool2d if exclusive else _average_with_padding)(X, ksize, strides, padding, ceil_mode)
    largest = ops.max_pool2d(X, ksize, strides, padding, ceil_mode)
    empty = _may_be_empty(ksize, strides, padding, ceil_mode)
    return ops.maximum(largest, float(np.finfo(np.float32).min)) if empty and X.dtype in FLOATING else largest


def _on_batches(x: Operand, result: TensorMeta, write: Callable[[Operand, TensorMeta], Operand]) -> Operand:
    """Legacy image ops take exactly four dims."""
    if x.ndim == 4:
        return write(x, result)
    batch = (product(x.shape[:-2]), 1)
    written = write(ops.reshape(x, batch + x.shape[-2:]), TensorMeta(batch + result.shape[-2:], result.dtype))
    return ops.reshape(written, result.shape)


def _write_pool(
    kind: str,
    out: Writer,
    X: Operand,
    *,
    window: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_padding: bool = False,
) -> Operand:
    window, stride, same = pair(window), pair(window if stride is None else stride), padding == "same"
    if _may_be_empty(window, stride, padding, ceil_mode):
        raise UnimplementedError("Paddle gives other values for a window that lies wholly in the padding")
    if count_padding and len(sides := _explicit(X.shape, window, stride, padding)) > 2:
        return ops.avg_pool2d(_padded(X, sides[:2], sides[2:]), window, stride, 0, ceil_mode and not same)
    attrs = {
        "pooling_type": kind,
        "ksize": window,
        "strides": stride,
        "ceil_mode": ceil_mode and not same,
        "exclusive": not count_padding,
        "global_pooling": False,
        "adaptive": False,
        "data_format": "NCHW",
        "paddings": [0, 0] if same else list(itertools.chain(*filter(None, margins(padding)))),
        "padding_algorithm": "SAME" if same else "EXPLICIT",
    }
    return _on_batches(X, out.result, lambda x, meta: out.op("pool2d", {"X": x}, meta, **attrs))


for kind in ("max", "avg"):
    writes(f"{kind}_pool2d", "pool2d")(lambda *given, kind=kind, **attrs: _write_pool(kind, *given, **attrs))


def _shortest(factor: float) -> float:
    """The decimal that a float32 was rounded from."""
    return float(str(np.float32(factor)))


def _resized(x: Operand, size: Any, scale: Any, *, mode: Any, align: Any) -> Operand:
    if align == "centers" and 1 in size:
        x = x[(..., *(slice(1 if new == 1 else None) for new in size))]
        scale = scale and tuple(1.0 if new == 1 else factor for new, factor in zip(size, scale, strict=True))
    return ops.resize2d(x, None if scale else size, scale, mode, align)


def _interpolation(legacy: str, keeps_scale: bool) -> None:
    def read(
        X: Operand,
        OutSize: Operand | None = None,
        SizeTensor: Tensors | None = None,
        Scale: Operand | None = None,
        *,
        out_h: int = -1,
        out_w: int = -1,
        scale: float | tuple[float, ...] = (),
        interp_method: Literal["nearest", "bilinear"] = "bilinear",
        align_corners: bool = True,
        align_mode: Literal[0, 1] = 1,
        data_layout: ChannelsFirst = "NCHW",
    ) -> Operand:
        """A result dim of 1 takes the first cell, unless it is symbolic."""
        how: Any = {"mode": interp_method, "align": "corners" if align_corners else "origins"}
        if not align_corners and align_mode == 0 and interp_method == "bilinear":
            how["align"] = "centers"
        if SizeTensor or OutSize is not None:
            height, width = sizes_of(SizeTensor, OutSize)
            return _resized(X, (height, width), None, **how)
        factors = [_shortest(factor) for factor in np.ravel(scale if Scale is None else fixed_numbers(Scale))]
        if not factors or factors[0] <= 0:
            return _resized(X, (out_h, out_w), None, **how)
        down, across = factors[0], factors[-1]
        size = scaled(X.shape[-2], down), scaled(X.shape[-1], across)
        return _resized(X, size, (down, across) if keeps_scale else None, **how)

    reads(legacy, "resize2d", ignored="out_d")(read)


_interpolation("nearest_interp bilinear_interp", keeps_scale=False)
_interpolation("nearest_interp_v2 bilinear_interp_v2", keeps_scale=True)


@writes("resize2d", "nearest_interp_v2 bilinear_interp_v2 pool2d")
def write_resize2d(out: Writer, X: Operand, *, size: Shape | None, scale: Any, mode: str, align: str) -> Operand:
    """Nearest cells by their centers only for whole factors, and "area" only to a known size."""
    new = out.result.shape[-2:]
    if mode == "area":
        if not is_concrete(new):
            raise UnimplementedError("legacy adaptive pooling cannot take a symbolic size")
        adaptive = {"pooling_type": "avg", "ksize": new, "adaptive": True, "strides": [1, 1], "paddings": [0, 0]}
        return _on_batches(X, out.result, lambda x, meta: out.op("pool2d", {"X": x}, meta, **adaptive))
    leftovers = [factor % 1 for factor in pair(scale)] if scale else map(operator.mod, new, X.shape[-2:])
    if mode == "nearest" and align == "centers" and any(leftover != 0 for leftover in leftovers):
        raise UnimplementedError(
            'the legacy op finds nearest cells by their centers only for whole factors; use align="origins"'
        )
    if align == "centers" and any(after == 1 != before for before, after in zip(X.shape[-2:], new, strict=True)):
        raise UnimplementedError("for a result dim of 1, the legacy op takes the first cell and not the center")
    height, width = (-1, -1) if scale else known_or_open(new)
    attrs = {
        "out_h": height,
        "out_w": width,
        "out_d": -1,
        "scale": np.array(pair(scale) if scale else [], np.float32),
        "interp_method": mode,
        "align_corners": align == "corners",
        "align_mode": int(align != "centers"),
        "data_layout": "NCHW",
    }
    sizes = None if scale else out.sizes(new)
    return _on_batches(
        X, out.result, lambda x, meta: out.op(f"{mode}_interp_v2", {"X": x, "SizeTensor": sizes}, meta, **attrs)
    )


def _corners_first(paddings: Ints) -> Any:
    """`unfold` and `fold` list their padding as top, left, bottom, right."""
    top, left, bottom, right = paddings
    return top, bottom, left, right


@reads("unfold", "unfold2d", outputs="Y")
def read_unfold(X: Operand, *, kernel_sizes: Counts, strides: Counts, paddings: Ints, dilations: Counts) -> Operand:
    windows = ops.unfold2d(X, strides, _corners_first(paddings), dilations, window=kernel_sizes)
    return ops.reshape(windows, (X.shape[0], product(windows.shape[1:4]), product(windows.shape[4:])))


@reads("fold", "fold2d", outputs="Y")
def read_fold(
    X: Operand, *, output_sizes: Two, kernel_sizes: Counts, strides: Counts, paddings: Ints, dilations: Counts
) -> Operand:
    padding = _corners_first(paddings)
    steps = [slide.steps for slide in slides(output_sizes, kernel_sizes, strides, padding, dilations)]
    windows = ops.reshape(X, (X.shape[0], X.shape[1] // math.prod(kernel_sizes), *kernel_sizes, *steps))
    return ops.fold2d(windows, strides, padding, dilations, size=output_sizes)


def _window_attrs(size: Shape, window: Any, stride: Any, padding: Any, dilation: Any) -> tuple[dict[str, Any], Any]:
    """The attrs of an unpadded legacy op, and the margins that `pad` or a slice then sees to."""
    attrs = {"kernel_sizes": pair(window), "strides": pair(stride), "paddings": [0] * 4, "dilations": pair(dilation)}
    return attrs, slides(size, window, stride, padding, dilation)


@writes("unfold2d", "unfold")
def write_unfold2d(out: Writer, X: Operand, *, fill: float, **sliding: Any) -> Operand:
    attrs, (rows, columns) = _window_attrs(X.shape, **sliding)
    images = ops.reshape(X, (product(X.shape[:-2]), 1, *X.shape[-2:]))
    padded = _padded(images, (rows.before, rows.after), (columns.before, columns.after), fill)
    shape = (images.shape[0], product(out.result.shape[-4:-2]), product(out.result.shape[-2:]))
    return ops.reshape(out.op("unfold", {"X": padded}, TensorMeta(shape, X.dtype), "Y", **attrs), out.result.shape)


@writes("fold2d", "fold")
def write_fold2d(out: Writer, X: Operand, *, size: Shape, **sliding: Any) -> Operand:
    """Only to a known size."""
    if not is_concrete(size):
        raise UnimplementedError("the legacy op cannot take a symbolic size")
    attrs, (rows, columns) = _window_attrs(size, X.shape[-4:-2], **sliding)
    flat = ops.reshape(X, (product(X.shape[:-4]), product(X.shape[-4:-2]), product(X.shape[-2:])))
    meta = TensorMeta((flat.shape[0], 1, rows.padded_size, columns.padded_size), X.dtype)
    padded = out.op("fold", {"X": flat}, meta, "Y", output_sizes=meta.shape[2:], **attrs)
    return ops.reshape(padded[..., rows.image, columns.image], out.result.shape)
