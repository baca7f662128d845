"""Convolution and pooling, over any number of dims."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from opdef import ops
from opdef.core.dims import bounds, max_dim, min_dim
from opdef.core.dtypes import INTEGER
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import format_shape, is_concrete
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads, site
from opdef.interop.onnx.table.computed import along, check_rank, dims, moved
from opdef.interop.onnx.table.indexing import scattered
from opdef.interop.onnx.table.reductions import dtype_limits
from opdef.interop.onnx.table.shape import padded
from opdef.interop.reading import Ints
from opdef.ops.math.reduction import widened
from opdef.ops.nn.windows import Slide

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


def _each(values: Sequence[Any], count: int, default: int, name: str, least: int = 1) -> Sequence[Any]:
    if values and (len(values) != count or not is_concrete(tuple(values)) or min(values) < least):
        raise InvalidArgumentError(f"{name} must be {count} fixed numbers from {least} up, not {format_shape(values)}")
    return values or (default,) * count


def _halves(total: Any, auto_pad: AutoPad) -> tuple[Any, Any]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _settings(count: int, window: Sequence[Any], strides: Ints, dilations: Ints, pads: Ints) -> list[tuple[int, ...]]:
    """For each dim its taps, stride, dilation, and the cells before and after it."""
    sides = _each(pads, 2 * count, 0, "pads", 0)
    named = {"the window": window or (0,), "strides": strides, "dilations": dilations}
    columns = [_each(values, count, 1, name) for name, values in named.items()]
    return list(zip(*columns, sides[:count], sides[count:], strict=True))


def _slides(
    sizes: Sequence[Any],
    window: Sequence[Any],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: AutoPad = "NOTSET",
) -> list[Slide]:
    found = []
    for size, (taps, stride, gap, *sides) in zip(
        sizes, _settings(len(sizes), window, strides, dilations, pads), strict=True
    ):
        reach = (taps - 1) * gap + 1
        if auto_pad != "NOTSET":
            needed = max_dim((size - 1) // stride * stride + reach - size, 0)
            sides = list(_halves(0 if auto_pad == "VALID" else needed, auto_pad))
        found.append(Slide(size, taps, stride, gap, sides[0], sides[1], (size + sum(sides) - reach) // stride + 1))
    return found


def _widths(slides: Sequence[Slide]) -> list[tuple[Any, Any]]:
    return [(0, 0), (0, 0), *((slide.before, slide.after) for slide in slides)]


def window_cells(slide: Slide) -> Operand:
    """The positions in the padded dim, as [steps, taps]."""
    if bounds(slide.steps)[1] < 1:
        raise InvalidArgumentError(f"a window that spans {slide.reach} cells does not fit in {slide.padded_size}")
    return ops.arange(slide.steps)[:, None] * slide.stride + ops.arange(slide.taps) * slide.dilation


def _windows(x: Operand, slides: Sequence[Slide], fill: Any) -> Operand:
    """As [batch, channels, *steps, taps]."""
    x = ops.pad(x, _widths(slides), constant_values=fill)
    for at, slide in enumerate(slides):
        x = moved(ops.take(x, window_cells(slide), 2 + at), 3 + at, -1)
    return ops.reshape(x, (*x.shape[: 2 + len(slides)], math.prod(slide.taps for slide in slides)))


def _convolved(x: Operand, filters: Operand, bias: Operand | None, slides: Sequence[Slide], groups: int) -> Operand:
    if len(slides) == 1:
        return _convolved(x[:, :, None], filters[:, :, None], bias, [Slide(1, 1, 1, 1, 0, 0, 1), *slides], groups)[
            :, :, 0
        ]
    first, *others = slides
    if len(slides) > 2:
        # The steps along the first dim join the batch, and its taps the channels.
        batch, channels, _, *rest = x.shape
        widths = _widths([first]) + [(0, 0)] * len(rest)
        layers = moved(ops.take(ops.pad(x, widths), window_cells(first), 2), 2, 1)
        images = ops.reshape(layers, (batch * first.steps, channels * first.taps, *rest))
        flat = ops.reshape(filters, (filters.shape[0], filters.shape[1] * first.taps, *filters.shape[3:]))
        result = _convolved(images, flat, bias, others, groups)
        return moved(ops.reshape(result, (batch, first.steps, *result.shape[1:])), 1, 2)
    padding: Any = tuple(itertools.chain(*_widths(slides)[2:]))
    if not is_concrete(padding):
        x, padding = ops.pad(x, _widths(slides)), 0
    (second,) = others
    return ops.conv2d(
        x, filters, bias, (first.stride, second.stride), padding, (first.dilation, second.dilation), groups
    )


@reads("Conv", "conv2d", ignored="kernel_shape")
def conv(
    X: Operand,
    W: Operand,
    B: Operand | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Operand:
    check_rank(X, 3)
    return _convolved(X, W, B, _slides(X.shape[2:], W.shape[2:], strides, dilations, pads, auto_pad), group)


def _transposed(x: Operand, filters: Operand, strides: Ints, dilations: Ints, groups: int) -> Operand:
    """With no padding."""
    if x.ndim == 3:
        return _transposed(x[:, :, None], filters[:, :, None], (1, *strides), (1, *dilations), groups)[:, :, 0]
    if x.ndim == 4:
        return ops.conv2d_transpose(x, filters, None, (strides[0], strides[1]), 0, (dilations[0], dilations[1]), groups)
    # The first dim joins the batch, and its taps the result's channels. Then each tap is added at its place.
    (batch, channels, depth, *rest), (inputs, outputs, taps, *window) = x.shape, filters.shape
    images = ops.reshape(moved(x, 2, 1), (batch * depth, channels, *rest))
    result = _transposed(
        images, ops.reshape(filters, (inputs, outputs * taps, *window)), strides[1:], dilations[1:], groups
    )
    layers = moved(ops.reshape(result, (batch, depth, outputs * groups, taps, *result.shape[2:])), 1, 2)
    slide = Slide((depth - 1) * strides[0] + (taps - 1) * dilations[0] + 1, taps, strides[0], dilations[0], 0, 0, depth)
    zeros = ops.zeros((batch, outputs * groups, slide.size, *result.shape[2:]), x.dtype)
    return ops.scatter_add(zeros, window_cells(slide), layers, 2)


@reads("ConvTranspose", "conv2d_transpose", ignored="kernel_shape")
def conv_transpose(
    X: Operand,
    W: Operand,
    B: Operand | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Operand:
    check_rank(X, 3)
    count = X.ndim - 2
    _, strides, dilations, befores, afters = zip(*_settings(count, W.shape[2:], strides, dilations, pads), strict=True)
    whole, extras = _transposed(X, W, strides, dilations, group), _each(output_padding, count, 0, "output_padding", 0)
    widths: list[tuple[Any, Any]] = [(0, 0), (0, 0)]
    for at, extra in enumerate(extras):
        before, after = befores[at], afters[at]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[at - count] if output_shape else X.shape[2 + at] * strides[at]
            total = whole.shape[2 + at] + extra - wanted
            before = _halves(max_dim(total, 0), auto_pad)[0]
            after = total - before if output_shape else max_dim(total, 0) - before
        widths.append((-before, extra - after))
    result = padded(whole, widths, "constant", 0)
    return result if B is None else result + along(B, 1, X.ndim)


def _rounded_up(slides: list[Slide], ceil_mode: bool) -> list[Slide]:
    """More padding at the end lets the last window run over the edge, if it starts inside."""
    if not ceil_mode:
        return slides
    longer = [one._replace(after=min_dim(one.after + one.stride - 1, one.reach - 1)) for one in slides]
    return [one._replace(steps=(one.padded_size - one.reach) // one.stride + 1) for one in longer]


def _native_pooling(x: Operand, slides: Sequence[Slide]) -> dict[str, Any] | None:
    """The attrs of the native ops, which are faster, if they can do it."""
    padding = tuple(itertools.chain(*_widths(slides)[2:]))
    if len(slides) != 2 or x.dtype in INTEGER or not is_concrete(padding) or any(one.dilation > 1 for one in slides):
        return None
    return {"window": [one.taps for one in slides], "stride": [one.stride for one in slides], "padding": padding}


@reads("MaxPool", "max_pool2d")
def max_pool(
    X: Operand,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,
    strides: Ints = (),
) -> Operand | tuple[Operand, Operand]:
    check_rank(X, 3)
    slides = _slides(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    slides = _rounded_up(slides, ceil_mode and not auto_pad.startswith("SAME"))
    if site().output_count < 2 and (attrs := _native_pooling(X, slides)):
        return ops.max_pool2d(X, **attrs)
    windows = _windows(X, slides, dtype_limits(X.dtype)[0])
    largest = ops.max(windows, -1, keepdims=True)
    order = [0, 1, *range(2, X.ndim)[:: -1 if storage_order else 1]]
    numbered = ops.transpose(ops.reshape(ops.arange(X.meta.size), [X.shape[at] for at in order]), order)
    positions = _windows(numbered, slides, -1)
    first = ops.argmax(((windows == largest) | (windows != windows)) & (positions >= 0), -1, keepdims=True)
    return largest[..., 0], ops.take_along_axis(positions, first)[..., 0]


@reads("AveragePool", "avg_pool2d")
def average_pool(
    X: Operand,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Operand:
    """Not with `ceil_mode`, `count_include_pad` and dilations at once, on which ONNX and ONNX Runtime differ."""
    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        raise UnimplementedError("ceil_mode, count_include_pad and dilations are not supported together")
    check_rank(X, 3)
    given = _slides(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    slides, x = _rounded_up(given, ceil_mode and not auto_pad.startswith("SAME")), X
    if count_include_pad and set(_widths(given)) != {(0, 0)}:
        x = ops.pad(X, _widths(given))
        slides = [
            new._replace(size=old.padded_size, before=0, after=max_dim(new.after - old.after, 0))
            for old, new in zip(given, slides, strict=True)
        ]
    if attrs := _native_pooling(x, slides):
        return ops.avg_pool2d(x, **attrs)
    x = widened(x)
    counts = ops.sum(_windows(ops.ones((1, 1, *x.shape[2:]), x.dtype), slides, 0), -1)
    return (ops.sum(_windows(x, slides, 0), -1) / counts).astype(X.dtype)


@reads("LpPool", "vector_norm")
def lp_pool(
    X: Operand,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Operand:
    check_rank(X, 3)
    slides = _slides(X.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    slides = _rounded_up(slides, ceil_mode and not auto_pad.startswith("SAME"))
    return ops.vector_norm(_windows(widened(X), slides, 0), axis=-1, ord=p).astype(X.dtype)


@reads("GlobalAveragePool", "mean")
def global_average_pool(X: Operand) -> Operand:
    return ops.mean(X, range(2, X.ndim), keepdims=True)


@reads("GlobalMaxPool", "max")
def global_max_pool(X: Operand) -> Operand:
    return ops.max(X, range(2, X.ndim), keepdims=True)


@reads("GlobalLpPool", "vector_norm")
def global_lp_pool(X: Operand, *, p: int = 2) -> Operand:
    return ops.vector_norm(widened(X), axis=range(2, X.ndim), keepdims=True, ord=p).astype(X.dtype)


@reads("MaxUnpool", "scatter")
def max_unpool(
    X: Operand,
    indices: Operand,
    shape: Operand | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Operand:
    """Without `output_shape`, on whose meaning ONNX and ONNX Runtime differ."""
    if shape is not None:
        raise UnimplementedError("input output_shape is not supported")
    check_rank(X, 3)
    pairs = zip(X.shape[2:], _settings(X.ndim - 2, kernel_shape, strides, (), pads), strict=True)
    sizes = (*X.shape[:2], *((size - 1) * stride + taps - sum(sides) for size, (taps, stride, _, *sides) in pairs))
    return ops.reshape(scattered(ops.zeros(math.prod(sizes), X.dtype), [indices], X), sizes)


@reads("Col2Im", "scatter_add")
def columns_to_image(
    X: Operand, image_shape: Operand, block_shape: Operand, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Operand:
    check_rank(X, 3, 3)
    sizes, window = dims(image_shape), dims(block_shape)
    slides = []
    for size, taps, (_, stride, gap, before, after) in zip(
        sizes, window, _settings(len(sizes), (1,) * len(sizes), strides, dilations, pads), strict=True
    ):
        steps = (size + before + after - (taps - 1) * gap - 1) // stride + 1
        slides.append(Slide(size, taps, stride, gap, before, after, steps))
    x = ops.reshape(X, (X.shape[0], X.shape[1] // math.prod(window), *window, *(slide.steps for slide in slides)))
    for at, slide in enumerate(slides):
        # The next dim's steps go in front of its taps, and both become its cells.
        x = moved(x, 2 + len(slides), 2 + at)
        zeros = ops.zeros((*x.shape[: 2 + at], slide.padded_size, *x.shape[4 + at :]), x.dtype)
        x = ops.scatter_add(zeros, window_cells(slide), x, 2 + at)
    return x[(..., *(slide.image for slide in slides))]
