"""Resizing images."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from opdef import ops
from opdef.core.dims import DimLike, max_dim, provably_differ
from opdef.core.errors import UnimplementedError
from opdef.core.meta import Shape, TensorMeta, is_concrete
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Tensors, reads, reads_gradient, writes
from opdef.interop.paddle.sizes import fixed_numbers, sizes_of
from opdef.interop.paddle.table.shape import known_or_open
from opdef.interop.paddle.table.windows import (
    ChannelsFirst,
    on_batches,
    padded,
)
from opdef.ops.nn.resize import scaled
from opdef.ops.nn.windows import pair

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer


def _shortest(factor: float) -> float:
    """The decimal that a float32 was rounded from."""
    return float(str(np.float32(factor)))


def _may_shrink_to_one(old: Shape, new: Shape, scale: Any) -> list[bool]:
    """For the height and the width. Paddle reads the first cell for a result dim of 1, and not the center."""
    return [
        before not in (1, after) and not provably_differ(after, 1) and (factor is None or factor < 1)
        for before, after, factor in zip(old[-2:], new, pair(scale), strict=True)
    ]


def _resized(x: Operand, size: Any, scale: Any, *, mode: Any, align: Any) -> Operand:
    shrinks = _may_shrink_to_one(x.shape, size, scale)
    if align == "centers" and any(shrinks):
        # Each slice is the first cell for a result dim of 1, and else the whole dim.
        ends = (1 + (new - 1) * old if may else None for old, new, may in zip(x.shape[-2:], size, shrinks, strict=True))
        x = ops.broadcast_to(x[(..., *map(slice, ends))], x.shape)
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
        """A result dim of 1 takes the first cell."""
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
reads_gradient("nearest_interp_v2 bilinear_interp_v2", "resize2d_grad")


@writes("resize2d", "nearest_interp_v2 bilinear_interp_v2 pool2d")
def write_resize2d(out: Writer, X: Operand, *, size: Shape | None, scale: Any, mode: str, align: str) -> Operand:
    """Nearest cells by their centers only for whole factors, and "area" only to a known size."""
    new = out.result.shape[-2:]
    if mode == "area":
        if not is_concrete(new):
            raise UnimplementedError("legacy adaptive pooling cannot take a symbolic size")
        adaptive = {"pooling_type": "avg", "ksize": new, "adaptive": True, "strides": [1, 1], "paddings": [0, 0]}
        return on_batches(X, out.result, lambda x, meta: out.op("pool2d", {"X": x}, meta, **adaptive))
    leftovers = [factor % 1 for factor in pair(scale)] if scale else map(operator.mod, new, X.shape[-2:])
    if mode == "nearest" and align == "centers" and any(leftover != 0 for leftover in leftovers):
        raise UnimplementedError(
            'the legacy op finds nearest cells by their centers only for whole factors; use align="origins"'
        )
    shrinks = _may_shrink_to_one(X.shape, new, scale)
    if align != "centers" or mode == "nearest" or not any(shrinks):
        return _interpolated(out, X, new, scale, mode, align)
    larger: Shape
    skipped: list[DimLike]
    if scale:
        # Shrinking reads nothing past the image, so more cells after it only add cells to the result.
        added = [math.ceil(2 / factor) * may for factor, may in zip(pair(scale), shrinks, strict=True)]
        X = padded(X, (0, added[0]), (0, added[1]))
        larger, skipped = tuple(map(scaled, X.shape[-2:], pair(scale))), [0, 0]
    else:
        # The middle one of three cells has the center of a single one.
        skipped = [max_dim(2 - cells, 0) if may else 0 for cells, may in zip(new, shrinks, strict=True)]
        larger = tuple(cells + 2 * skip for cells, skip in zip(new, skipped, strict=True))
    wanted = (slice(skip, skip + cells) for cells, skip in zip(new, skipped, strict=True))
    return ops.reshape(_interpolated(out, X, larger, scale, mode, align)[(..., *wanted)], out.result.shape)


@writes("resize2d_grad", "matmul_v2")
def write_resize2d_grad(out: Writer, X: Operand, Out_GRAD: Operand, *, size: Any, scale: Any, **how: Any) -> Operand:
    """By a matrix for each dim, so one NaN or infinity spoils its whole image."""

    def weights(old: DimLike, new: DimLike, factor: float | None) -> Operand:
        units = ops.eye(old, dtype=Out_GRAD.dtype)[..., None]
        return ops.resize2d(units, None if factor else (new, 1), (factor, 1.0) if factor else None, **how)[..., 0]

    down, across = map(weights, X.shape[-2:], Out_GRAD.shape[-2:], pair(scale))
    return down @ Out_GRAD @ across.mT


def _interpolated(out: Writer, images: Operand, new: Shape, scale: Any, mode: str, align: str) -> Operand:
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
    result = TensorMeta((*images.shape[:-2], *new), images.dtype)
    return on_batches(
        images, result, lambda x, meta: out.op(f"{mode}_interp_v2", {"X": x, "SizeTensor": sizes}, meta, **attrs)
    )
