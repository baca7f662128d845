"""Sliding windows, and what else the ops on images share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from opdef import ops
from opdef.core.dims import product
from opdef.core.errors import UnimplementedError
from opdef.core.meta import Shape, TensorMeta, is_concrete
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Ints, reads, writes
from opdef.ops.nn.windows import Count, Padding, pair, slides

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer

ChannelsFirst = Literal["NCHW", "AnyLayout"]
Algorithm = Literal["EXPLICIT", "VALID", "SAME"]
Two = tuple[int, int]
Counts = tuple[Count, Count]
Paddings = Two | tuple[int, int, int, int]


def padding_of(paddings: Paddings, algorithm: Algorithm) -> Any:
    return {"EXPLICIT": paddings, "VALID": 0, "SAME": "same"}[algorithm]


def explicit_paddings(size: Shape, window: Any, stride: Any, padding: Padding, dilation: Any = 1) -> Any:
    """The legacy `paddings`. Those of "same" depend on the size unless the stride is 1."""
    rows, columns = slides(size, window, stride, padding, dilation)
    sides = (rows.before, rows.after, columns.before, columns.after)
    if not is_concrete(sides):
        raise UnimplementedError('here the legacy op needs a known image size for padding "same" with a stride')
    return sides[::2] if sides[::2] == sides[1::2] else sides


def padded(images: Operand, rows: Any, columns: Any, fill: float = 0.0) -> Operand:
    return ops.pad(images, [(0, 0)] * (images.ndim - 2) + [rows, columns], constant_values=fill)


def on_batches(x: Operand, result: TensorMeta, write: Callable[[Operand, TensorMeta], Operand]) -> Operand:
    """Legacy image ops take exactly four dims."""
    if x.ndim == 4:
        return write(x, result)
    batch = (product(x.shape[:-2]), 1)
    written = write(ops.reshape(x, batch + x.shape[-2:]), TensorMeta(batch + result.shape[-2:], result.dtype))
    return ops.reshape(written, result.shape)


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
    framed = padded(images, (rows.before, rows.after), (columns.before, columns.after), fill)
    shape = (images.shape[0], product(out.result.shape[-4:-2]), product(out.result.shape[-2:]))
    return ops.reshape(out.op("unfold", {"X": framed}, TensorMeta(shape, X.dtype), "Y", **attrs), out.result.shape)


@writes("fold2d", "fold index_add")
def write_fold2d(out: Writer, X: Operand, *, size: Shape, **sliding: Any) -> Operand:
    attrs, (rows, columns) = _window_attrs(size, X.shape[-4:-2], **sliding)
    flat = ops.reshape(X, (product(X.shape[:-4]), product(X.shape[-4:-2]), product(X.shape[-2:])))
    meta = TensorMeta((flat.shape[0], 1, rows.padded_size, columns.padded_size), X.dtype)
    if is_concrete(size):
        framed = out.op("fold", {"X": flat}, meta, "Y", output_sizes=meta.shape[2:], **attrs)
    else:
        down, across = (
            ops.arange(one.taps)[:, None] * one.dilation + ops.arange(steps) * one.stride
            for one, steps in zip((rows, columns), X.shape[-2:], strict=True)
        )
        cells = ops.reshape(down[:, None, :, None] * columns.padded_size + across[:, None, :], flat.shape[1:])
        blank = ops.zeros((flat.shape[0], product(meta.shape[2:])), X.dtype)
        framed = ops.reshape(ops.scatter_add(blank, cells, flat, 1), meta.shape)
    return ops.reshape(framed[..., rows.image, columns.image], out.result.shape)
