"""Sampling images at computed points, and choosing among boxes."""

from __future__ import annotations

import itertools
from typing import Any, Literal

from opdef import ops
from opdef.core.dims import max_dim
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import unify_shapes
from opdef.core.operand import Operand
from opdef.interop.layers.boxes import suppress
from opdef.interop.layers.sampling import Padding, grid_sample
from opdef.interop.onnx.rules import reads, site
from opdef.interop.onnx.table.computed import along, check_rank, dim, dims, moved, scalar
from opdef.ops.math.reduction import widened


@reads("GridSample", "take_along_axis")
def sample(
    X: Operand,
    grid: Operand,
    *,
    align_corners: bool = False,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Padding = "zeros",
) -> Operand:
    kind: Any = mode.removeprefix("bi")
    return grid_sample(X, grid, kind, padding_mode, align_corners).astype(X.dtype)


@reads("AffineGrid", "matmul")
def affine_grid(theta: Operand, size: Operand, *, align_corners: bool = False) -> Operand:
    check_rank(theta, 3, 3)
    sizes, matrices = dims(size)[2:], widened(theta)
    if len(sizes) not in (2, 3) or unify_shapes(theta.shape[1:], (len(sizes), len(sizes) + 1)) is None:
        raise InvalidArgumentError(f"{theta.meta} does not hold maps of images with {len(sizes)} dims")
    columns = ops.expand_dims(matrices, tuple(range(1, 1 + len(sizes))))
    grid = columns[..., -1]
    for at, count in enumerate(sizes):
        cells = ops.arange(count).astype(matrices.dtype)
        points = 2 * cells / max_dim(count - 1, 1) if align_corners else (2 * cells + 1) / count
        grid = grid + along(points - 1, 1 + at, grid.ndim) * columns[..., len(sizes) - 1 - at]
    return grid.astype(theta.dtype)


@reads("NonMaxSuppression", "while_loop")
def non_max_suppression(
    boxes: Operand,
    scores: Operand,
    limit: Operand | None = None,
    most_overlap: Operand | None = None,
    least_score: Operand | None = None,
    *,
    center_point_box: bool = False,
) -> Operand:
    for tensor in boxes, scores:
        check_rank(tensor, 3, 3)
    first, second = boxes[..., :2], boxes[..., 2:]
    first, second = (first - second / 2, first + second / 2) if center_point_box else (first, second)
    corners = ops.concat([ops.minimum(first, second), ops.maximum(first, second)], -1)
    best, order = ops.top_k(scores, scores.shape[-1])
    candidates = ops.ones(best.shape, "bool") if least_score is None else best > scalar(least_score)
    overlap, count = (0 if x is None else scalar(x) for x in (most_overlap, limit))
    kept = suppress(ops.take_along_axis(corners[:, None], order[..., None], 2), candidates, overlap, count)
    image, label, rank = ops.nonzero(kept)
    box = ops.take(order, (image * order.shape[1] + label) * order.shape[2] + rank)
    return ops.stack([image, label, box], 1)


def _bin_taps(start: Operand, extent: Operand, bins: int, ratio: int, size: Any) -> list[tuple[Operand, Operand]]:
    """Along one dim, the cells below and above each sample with their weights, as [boxes, bins, samples]."""
    start, width = start[:, None, None], extent[:, None, None] / bins
    counts = ops.full_like(width, ratio) if ratio else ops.maximum(ops.ceil(width), 0)
    samples = ops.arange(ratio or dim(ops.max(ops.pad(counts, 1)).astype("int64"))).astype(width.dtype)
    counts, is_used = ops.maximum(counts, 1), samples < counts
    points = start + width * (ops.arange(bins, dtype=width.dtype)[:, None] + (samples + 0.5) / counts)
    share = (is_used & (points >= -1) & (points <= size)).astype(width.dtype) / counts
    points = ops.clip(points, 0, size - 1)
    below, past = points.astype("int64"), points - ops.floor(points)
    return [(below, share * (1 - past)), (ops.minimum(below + 1, size - 1), share * past)]


@reads("RoiAlign", "take")
def roi_align(
    X: Operand,
    boxes: Operand,
    images: Operand,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Operand:
    """In the mode "avg"."""
    check_rank(X, 4, 4)
    check_rank(boxes, 2, 2)
    is_centred = site().opset >= 16 and coordinate_transformation_mode != "output_half_pixel"
    (batch, channels, height, width), corners = X.shape, boxes * spatial_scale - 0.5 * is_centred
    extents = corners[:, 2:] - corners[:, :2]
    extents = extents if is_centred else ops.maximum(extents, 1)
    down = _bin_taps(corners[:, 1], extents[:, 1], output_height, sampling_ratio, height)
    across = _bin_taps(corners[:, 0], extents[:, 0], output_width, sampling_ratio, width)
    cells, total = ops.reshape(moved(X, 1, -1), (batch * height * width, channels)), ops.zeros((), X.dtype)
    for (row, row_weight), (column, column_weight) in itertools.product(down, across):
        positions = (images[:, None, None] * height + row)[..., None, None] * width + column[:, None, None]
        weights = row_weight[..., None, None] * column_weight[:, None, None]
        total = total + ops.sum(ops.take(cells, positions, 0) * weights[..., None], (2, 4))
    return moved(total, -1, 1)
