"""Resizing, one dim at a time. Each new cell is a weighted sum of the old cells around its position."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

from opdef import ops
from opdef.core.dtypes import INTEGER
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import normalize_axes
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads, site
from opdef.interop.onnx.table.computed import along, constant, dim, dims, vector
from opdef.interop.onnx.table.reductions import dtype_limits
from opdef.interop.reading import Ints
from opdef.interop.sizes import stored_numbers
from opdef.ops.math.reduction import widened

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDED: dict[str, Callable[[Operand], Operand]] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": lambda x: ops.floor(x),
    "ceil": lambda x: ops.ceil(x),
}


class _Stretch(NamedTuple):
    axis: int
    size: Any
    scale: Operand
    """A float64 scalar."""


def _float(size: Any) -> Operand:
    return ops.full((), size, "float64")


def _by_scales(x: Operand, axes: Ints, scales: Operand) -> list[_Stretch]:
    found = []
    for axis, number, scale in zip(axes, stored_numbers(scales) or [None] * len(axes), scales, strict=True):
        if number is not None and not 0 < number < math.inf:
            raise InvalidArgumentError(f"a scale must be positive and finite, not {number}")
        scale = ops.stop_gradient(scale) if number is None else constant(number, scales.dtype)
        if number is not None and (ratio := Fraction(number)).denominator <= 1024:
            size = x.shape[axis] * ratio.numerator // ratio.denominator
        else:
            # The product is rounded to single precision first, so that 10 cells times 0.7 are 7.
            size = dim((scale * x.shape[axis]).astype("int64"))
        if number != 1:
            found.append(_Stretch(axis, size, scale.astype("float64")))
    return found


def _by_sizes(x: Operand, axes: Ints, sizes: Operand, policy: str) -> list[_Stretch]:
    old = vector([x.shape[axis] for axis in axes])
    scales = sizes / old
    if policy != "stretch":
        scales = ops.broadcast_to((ops.min if policy == "not_larger" else ops.max)(scales), scales.shape)
        sizes = (scales * old + 0.5).astype("int64")
    found = map(_Stretch, axes, dims(sizes), scales)
    return [one for one in found if one.size != x.shape[one.axis] or policy != "stretch"]


def _positions(old: Any, stretch: _Stretch, mode: Coordinates, region: tuple[Any, Any]) -> Operand:
    cells, scale, new = ops.arange(stretch.size).astype("float64"), stretch.scale, _float(stretch.size)
    centres = (cells + 0.5) / scale
    match mode:
        case "asymmetric":
            return cells / scale
        case "tf_half_pixel_for_nn":
            return centres
        case "pytorch_half_pixel":
            return ops.where(new > 1, centres - 0.5, 0)
        case "half_pixel_symmetric":
            return centres - 0.5 + (_float(old) - new / scale) / 2
        case "align_corners":
            return cells * _float(old - 1) / ops.maximum(new - 1, 1)
        case "tf_crop_and_resize":
            start, end = region
            fraction = ops.where(new > 1, cells / ops.maximum(new - 1, 1), 0.5)
            return ops.multiply(start + fraction * (end - start), _float(old - 1))
    return centres - 0.5


def _cubic_weights(distance: Operand, a: float) -> Operand:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return ops.where(distance <= 1, near, ops.where(distance < 2, far, 0))


def _blended(x: Operand, axis: int, positions: Operand, a: float | None, shrink: Operand, inside_only: bool) -> Operand:
    """Linearly, or by the cubic with the coefficient `a`. The filter is stretched by 1 / `shrink`."""
    radius = dim(ops.ceil((1 if a is None else 2) / shrink).astype("int64"))
    cells = ops.floor(positions)[:, None] + ops.arange(1 - radius, 1 + radius)
    distance = abs(cells - positions[:, None]) * shrink
    weights = ops.maximum(1 - distance, 0) if a is None else _cubic_weights(distance, a)
    nearest = ops.clip(cells, 0, x.shape[axis] - 1)
    weights = ops.where(nearest == cells, weights, 0) if inside_only else weights
    weights = along((weights / ops.sum(weights, 1, keepdims=True)).astype(x.dtype), axis, x.ndim + 1)
    # A cell with no weight must not bring its NaN or infinity.
    return ops.sum(ops.where(weights == 0, 0, ops.take(x, nearest.astype("int64"), axis)) * weights, axis + 1)


@reads("Resize Upsample", "take")
def resize(
    X: Operand,
    roi: Operand | None = None,
    scales: Operand | None = None,
    sizes: Operand | None = None,
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Operand:
    coordinates, is_old = coordinate_transformation_mode, site().opset < 11
    if is_old:
        scales, coordinates = roi, "asymmetric"
    axes, crops = normalize_axes(axes or None, X.ndim), coordinates == "tf_crop_and_resize"
    given = sizes if sizes is not None and sizes.meta.size != 0 else scales
    if given is None or given.shape != (len(axes),) or (crops and (roi is None or roi.shape != (2 * len(axes),))):
        raise InvalidArgumentError(f"it needs scales or sizes{', and a roi,' * crops} for {len(axes)} dims")
    found = _by_sizes(X, axes, given, keep_aspect_ratio_policy) if given is sizes else _by_scales(X, axes, given)
    stretches = {axis: _Stretch(axis, X.shape[axis], _float(1)) for axis in axes if crops}
    x = X if mode == "nearest" else X.astype("float64") if X.dtype in INTEGER else widened(X)
    outside = constant(False)
    for axis, stretch in (stretches | {one.axis: one for one in found}).items():
        region: Any = (0, 1)
        if crops and roi is not None:
            region = tuple(ops.stop_gradient(roi[axes.index(axis) :: len(axes)]).astype("float64"))
        old = X.shape[axis]
        positions = _positions(old, stretch, coordinates, region)
        outside = outside | along((positions < 0) | (positions > old - 1), axis, X.ndim)
        if mode == "nearest":
            # Single precision decides the cells that fall on a border as it does in ONNX Runtime.
            positions = positions.astype("float32")
            cells = _ROUNDED["floor" if is_old else nearest_mode](positions)
            cells = ops.where(stretch.scale < 1, ops.ceil(positions), cells) if is_old else cells
            x = ops.take(x, ops.clip(cells.astype("int64"), 0, old - 1), axis)
        else:
            shrink = ops.minimum(stretch.scale, 1) if antialias else _float(1)
            x = _blended(x, axis, positions, cubic_coeff_a if mode == "cubic" else None, shrink, exclude_outside)
    x = ops.where(outside, extrapolation_value, x) if crops else x
    if x.dtype != X.dtype and X.dtype in INTEGER:
        x = ops.clip(ops.round(x), *map(float, dtype_limits(X.dtype)))
    return x.astype(X.dtype)
