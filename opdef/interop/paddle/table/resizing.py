"""Resizing images."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from opdef import ops
from opdef.core.dim_parser import as_dim
from opdef.core.dims import DimLike, bounds, max_dim, provably_differ
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import Shape, TensorMeta, format_shape, is_concrete
from opdef.core.operand import Operand
from opdef.graph.building import constant
from opdef.interop.layers.sampling import grid_sample
from opdef.interop.paddle.rules import Tensors, reads, reads_gradient, writes, written_since
from opdef.interop.paddle.table.elementwise import round_half_away
from opdef.interop.paddle.table.shape import known_or_open
from opdef.interop.paddle.table.windows import ChannelsFirst, on_batches
from opdef.interop.sizes import fixed_numbers, sizes_of
from opdef.ops.nn.windows import pair

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer


# A symbolic size must come out as Paddle's does for every dim up to this.
_LARGEST_DIM = 2**14


def _is_plain(factor: float) -> bool:
    """Whether the legacy and the native op agree on it.

    Paddle multiplies sizes by a factor in float32, and copies an image whose size comes out unchanged.
    """
    return (16 * factor).is_integer() and not 1 < factor < 1.5


def _scaled_as_in_paddle(dim: DimLike, factor: np.floating[Any]) -> DimLike:
    """It multiplies in the factor's dtype, and so rounds before it cuts off."""
    if isinstance(dim, int):
        return int(factor.dtype.type(dim) * factor)
    exact, cells = Fraction(float(factor)), np.arange(_LARGEST_DIM + 1)
    sizes = np.floor(cells.astype(factor.dtype) * factor)
    for ratio in (exact.limit_denominator(4096), exact):
        if (sizes == cells.astype(object) * ratio.numerator // ratio.denominator).all():
            return as_dim(dim * ratio.numerator // ratio.denominator)
    raise UnimplementedError(f"scale {factor!s} needs a known image size, as Paddle rounds it unevenly")


def _may_shrink_to_one(old: Shape, new: Shape, scale: Any) -> list[bool]:
    """For the height and the width. Paddle reads the first cell for a result dim of 1, and not the center."""
    return [
        before not in (1, after) and not provably_differ(after, 1) and (factor is None or factor < 1)
        for before, after, factor in zip(old[-2:], new, pair(scale), strict=True)
    ]


def _sampled(x: Operand, size: Shape, ratios: Iterable[Any], *, mode: str, align: str) -> Operand:
    """`resize2d` spelled out, for any ratios of old cells to new ones. "corners" needs no such form."""
    for axis, new, ratio in zip((-2, -1), size, ratios, strict=True):
        last, half = x.shape[axis] - 1, 0.5 * (align == "centers")
        cells = ops.arange(new).astype("float64") + half
        if mode == "nearest":
            position = cells.astype("float32") * ops.cast(ratio, "float32")
            x = ops.take(x, ops.minimum(position.astype("int64"), last), axis)
        else:
            position = ops.clip(cells * ratio - half, 0, last)
            below = position.astype("int64")
            share = ops.reshape((position - below).astype(x.dtype), (new, 1) if axis == -2 else (new,))
            near, far = (ops.take(x, cell, axis) for cell in (below, ops.minimum(below + 1, last)))
            x = ops.where(share > 0, near * (1 - share) + far * share, near)
    return x


def _resized(x: Operand, size: Any, scale: tuple[float, float] | None, *, mode: Any, align: Any) -> Operand:
    shrinks = _may_shrink_to_one(x.shape, size, scale)
    if align == "centers" and any(shrinks):
        # Each slice is the first cell for a result dim of 1, and else the whole dim.
        ends = (1 + (new - 1) * old if may else None for old, new, may in zip(x.shape[-2:], size, shrinks, strict=True))
        x = ops.broadcast_to(x[(..., *map(slice, ends))], x.shape)
    if scale is None or align == "corners":
        return ops.resize2d(x, size, None, mode, align)
    if all(map(_is_plain, scale)):
        return ops.resize2d(x, None, scale, mode, align)
    if any(bounds(dim)[1] < 1 for dim in size):
        raise InvalidArgumentError(f"images of {format_shape(x.shape[-2:])} cannot become {format_shape(size)}")
    changes = [ops.dim_value(new, "int64") != old for old, new in zip(x.shape[-2:], size, strict=True)]
    ratios = [ops.where(changes[0] | changes[1], np.float64(1 / factor), 1) for factor in scale]
    return _sampled(x, size, ratios, mode=mode, align=align)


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
        """A result dim of 1 takes the first cell. A scale that rounds unevenly, as 2.1, needs a known size."""
        how: Any = {"mode": interp_method, "align": "corners" if align_corners else "origins"}
        if not align_corners and align_mode == 0 and interp_method == "bilinear":
            how["align"] = "centers"
        if SizeTensor or OutSize is not None:
            height, width = sizes_of(SizeTensor, OutSize)
            return _resized(X, (height, width), None, **how)
        precision = np.float64 if written_since(3, 3) else np.float32
        factors = np.array(scale if Scale is None else fixed_numbers(Scale), precision, ndmin=1)
        if not factors.size or factors[0] <= 0:
            return _resized(X, (out_h, out_w), None, **how)
        down, across = factors[0], factors[-1]
        size = _scaled_as_in_paddle(X.shape[-2], down), _scaled_as_in_paddle(X.shape[-1], across)
        return _resized(X, size, (float(down), float(across)) if keeps_scale or written_since(3, 0) else None, **how)

    reads(legacy, "resize2d", ignored="out_d")(read)


_interpolation("nearest_interp bilinear_interp", keeps_scale=False)
_interpolation("nearest_interp_v2 bilinear_interp_v2", keeps_scale=True)
reads_gradient("nearest_interp_v2 bilinear_interp_v2", "resize2d_grad")


@reads("grid_sampler", "take_along_axis", outputs="Output")
def read_grid_sampler(
    X: Operand,
    Grid: Operand,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Operand:
    """Halfway between two cells, the nearest is the later one; from Paddle 3.2 on, the even one."""
    rounding = None if written_since(3, 2) else round_half_away
    return grid_sample(X, Grid, "nearest" if mode == "nearest" else "linear", padding_mode, align_corners, rounding)


@writes("resize2d", "nearest_interp_v2 bilinear_interp_v2 pool2d index_select")
def write_resize2d(out: Writer, X: Operand, *, size: Shape | None, scale: Any, mode: str, align: str) -> Operand:
    """The mode "area" only to a known size."""
    new = out.result.shape[-2:]
    if mode == "area":
        if not is_concrete(new):
            raise UnimplementedError("legacy adaptive pooling cannot take a symbolic size")
        adaptive = {"pooling_type": "avg", "ksize": new, "adaptive": True, "strides": [1, 1], "paddings": [0, 0]}
        return on_batches(X, out.result, lambda x, meta: out.op("pool2d", {"X": x}, meta, **adaptive))
    scale = None if align == "corners" or scale is None else pair(scale)
    shrinks = _may_shrink_to_one(X.shape, new, scale) if align == "centers" else [False, False]
    leftovers = [factor % 1 for factor in scale] if scale else map(operator.mod, new, X.shape[-2:])
    # The legacy op takes nearest cells by their origins, which for whole factors are those of the centers too.
    by_centers = mode == "nearest" and align == "centers" and any(leftover != 0 for leftover in leftovers)
    if by_centers or (scale and (any(shrinks) or not all(map(_is_plain, scale)))):
        old = (ops.dim_value(dim, "float64") for dim in X.shape[-2:])
        ratios = [constant(1 / factor) for factor in scale] if scale else map(operator.truediv, old, new)
        return _sampled(X, new, ratios, mode=mode, align=align)
    if not any(shrinks) or mode == "nearest":
        return _interpolated(out, X, new, scale, mode, align)
    # The middle one of three cells has the center of a single one.
    skipped = [max_dim(2 - cells, 0) if may else 0 for cells, may in zip(new, shrinks, strict=True)]
    larger = tuple(cells + 2 * skip for cells, skip in zip(new, skipped, strict=True))
    wanted = (slice(skip, skip + cells) for cells, skip in zip(new, skipped, strict=True))
    return ops.reshape(_interpolated(out, X, larger, None, mode, align)[(..., *wanted)], out.result.shape)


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
