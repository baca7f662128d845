"""The boxes of detectors. A box lists its left, top, right and bottom."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from opdef import ops
from opdef.core.dims import DimLike, min_dim, provably_differ
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.operand import Operand
from opdef.graph.building import constant
from opdef.interop.layers.boxes import suppress
from opdef.interop.paddle.rules import Ints, reads
from opdef.ops.nn.windows import Count

Floats = tuple[float, ...]
Four = tuple[float, float, float, float]
_MAX_PRIORS_IN_A_CELL = 2**16


def _cells(rows: DimLike, columns: DimLike, dtype: Any) -> Operand:
    """The column and the row of each cell: [rows, columns, 2]."""
    places = ops.arange(columns), ops.arange(rows)[:, None]
    return ops.stack([ops.broadcast_to(one.astype(dtype), (rows, columns)) for one in places], -1)


def _width_and_height(images: Operand, dtype: Any) -> Operand:
    _, _, height, width = images.shape
    return ops.stack([ops.dim_value(dim, dtype) for dim in (width, height)])


def _centers(features: Operand, image: Operand, step_w: float, step_h: float, offset: float) -> tuple[Operand, Operand]:
    """In pixels: the centers of the cells, [rows, columns, 1, 2], and the steps between them."""
    dtype = features.dtype
    steps = _width_and_height(image, dtype) / _width_and_height(features, dtype)
    steps = constant(np.array([step_w, step_h], dtype)) if step_w and step_h else steps
    return ((_cells(features.shape[2], features.shape[3], dtype) + offset) * steps)[:, :, None], steps


def _priors(centers: Operand, sizes: Sequence[Any], image: Operand) -> Operand:
    halves, whole = np.array(sizes, centers.dtype) / 2, _width_and_height(image, centers.dtype)
    return ops.concat([(centers - halves) / whole, (centers + halves) / whole], -1)


def _stretched(side: float, ratio: float) -> tuple[float, float]:
    return side * math.sqrt(ratio), side / math.sqrt(ratio)


def _check_prior_count(count: int) -> None:
    if not 0 < count <= _MAX_PRIORS_IN_A_CELL:
        raise InvalidArgumentError(f"a cell may have 1 to {_MAX_PRIORS_IN_A_CELL:,} priors, not {count:,}")


@reads("prior_box", "arange concat", outputs="Boxes Variances")
def read_prior_box(
    Input: Operand,
    Image: Operand,
    *,
    min_sizes: Floats,
    variances: Four,
    max_sizes: Floats = (),
    aspect_ratios: Annotated[Floats, Field(max_length=256)] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Operand, Operand]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    _check_prior_count(len(min_sizes) * len(ratios))
    sizes = []
    for at, side in enumerate(min_sizes):
        square, *others = (_stretched(side, ratio) for ratio in ratios)
        large = [_stretched(math.sqrt(side * max_sizes[at]), 1)] if max_sizes else []
        sizes += [square, *large, *others] if min_max_aspect_ratios_order else [square, *others, *large]
    boxes = _priors(_centers(Input, Image, step_w, step_h, offset)[0], sizes, Image)
    return ops.clip(boxes, 0, 1) if clip else boxes, ops.broadcast_to(np.array(variances, boxes.dtype), boxes.shape)


@reads("density_prior_box", "arange concat", outputs="Boxes Variances")
def read_density_prior_box(
    Input: Operand,
    Image: Operand,
    *,
    densities: tuple[Count, ...],
    fixed_sizes: Floats,
    fixed_ratios: Floats,
    variances: Four,
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Operand, Operand]:
    """Boxes are cut off at the image's edges even without `clip`."""
    _check_prior_count(len(fixed_ratios) * sum(density**2 for density in densities))
    priors = [
        (_stretched(side, ratio), [density], (column + 0.5, row + 0.5))
        for side, density in zip(fixed_sizes, densities, strict=True)
        for ratio, row, column in itertools.product(fixed_ratios, range(density), range(density))
    ]
    sizes, per_side, places = (np.array(one, Input.dtype) for one in zip(*priors, strict=True))
    centers, steps = _centers(Input, Image, step_w, step_h, offset)
    step = ops.trunc(ops.mean(steps))
    boxes = _priors(centers - step / 2 + ops.trunc(step / per_side) * places, list(sizes), Image)
    boxes = ops.concat([ops.maximum(boxes[..., :2], 0), ops.minimum(boxes[..., 2:], 1)], -1)
    boxes = ops.reshape(boxes, (-1, 4)) if flatten_to_2d else boxes
    return ops.clip(boxes, 0, 1) if clip else boxes, ops.broadcast_to(np.array(variances, boxes.dtype), boxes.shape)


@reads("box_coder", "exp log concat", outputs="OutputBox")
def read_box_coder(
    PriorBox: Operand,
    PriorBoxVar: Operand | None = None,
    TargetBox: Operand | None = None,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: tuple[()] | Four = (),
) -> Operand:
    decodes, margin = code_type == "decode_center_size", int(not box_normalized)
    if TargetBox is None or (PriorBox.ndim, TargetBox.ndim) != (2, 2 + decodes):
        raise InvalidArgumentError(f"it takes a PriorBox of 2 dims and a TargetBox of {2 + decodes}")
    spread = constant(np.array(variance or [1] * 4, TargetBox.dtype)) if PriorBoxVar is None else PriorBoxVar
    priors, spread = (x[..., None, :] if decodes and axis else x for x in (PriorBox, spread))
    size = priors[..., 2:] - priors[..., :2] + margin
    center = priors[..., :2] + size / 2
    if not decodes:
        low, high = TargetBox[:, None, :2], TargetBox[:, None, 2:]
        return ops.concat([((low + high) / 2 - center) / size, ops.log(abs((high - low + margin) / size))], -1) / spread
    deltas = spread * TargetBox
    moved, half = deltas[..., :2] * size + center, ops.exp(deltas[..., 2:]) * size / 2
    return ops.concat([moved - half, moved + half - margin], -1)


@reads("yolo_box", "sigmoid exp concat", outputs="Boxes Scores")
def read_yolo_box(
    X: Operand,
    ImgSize: Operand,
    *,
    anchors: Ints,
    class_num: Count,
    conf_thresh: float = 0.01,
    downsample_ratio: Count = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Operand, Operand]:
    (batch, _, rows, columns), count = X.shape, len(anchors) // 2
    per_anchor = ops.reshape(X[:, count:] if iou_aware else X, (batch, count, 5 + class_num, rows, columns))
    found = ops.transpose(per_anchor, (0, 1, 3, 4, 2))
    confidence = ops.sigmoid(found[..., 4:5])
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * ops.sigmoid(X[:, :count, :, :, None]) ** iou_aware_factor
    image, grid = ImgSize[:, None, None, None, ::-1].astype(X.dtype), _width_and_height(X, X.dtype)
    cell = _cells(rows, columns, X.dtype) + ops.sigmoid(found[..., :2]) * scale_x_y - (scale_x_y - 1) / 2
    size = ops.exp(found[..., 2:4]) * np.array(anchors, X.dtype).reshape(count, 1, 1, 2)
    center, half = cell * image / grid, size * image / (grid * downsample_ratio) / 2
    low, high = center - half, center + half
    boxes = ops.concat([ops.maximum(low, 0), ops.minimum(high, image - 1)] if clip_bbox else [low, high], -1)
    boxes, scores = (
        ops.reshape(ops.where(confidence < conf_thresh, 0, one), (batch, count * rows * columns, one.shape[-1]))
        for one in (boxes, confidence * ops.sigmoid(found[..., 5:]))
    )
    return boxes, scores


def _at_most(size: DimLike, limit: int) -> DimLike:
    return size if limit < 0 else min_dim(size, limit)


def _suppression(legacy: str, outputs: str, marks_none: bool = False) -> None:
    def read(
        BBoxes: Operand,
        Scores: Operand,
        *,
        score_threshold: float,
        nms_top_k: int,
        keep_top_k: int,
        nms_threshold: float = 0.3,
        nms_eta: float = 1.0,
        background_label: int = 0,
        normalized: bool = True,
    ) -> Any:
        if (BBoxes.ndim, Scores.ndim) != (3, 3) or provably_differ(BBoxes.shape[2], 4):
            raise UnimplementedError("only boxes [N, M, 4] with scores [N, classes, M] are supported")
        batch, classes, per_image = Scores.shape
        is_wanted = (Scores > score_threshold) & (ops.arange(classes)[:, None] != background_label)
        best, order = ops.top_k(ops.where(is_wanted, Scores, -math.inf), _at_most(per_image, nms_top_k))
        boxes, per_class = ops.take_along_axis(BBoxes[:, None], order[..., None], 2), order.shape[2]

        def tighten(threshold: Operand) -> Operand:
            return ops.where(threshold > 0.5, threshold * nms_eta, threshold)

        limit, margin = _at_most(per_class, keep_top_k), int(not normalized)
        kept = suppress(boxes, best > -math.inf, nms_threshold, limit, margin, tighten if nms_eta < 1 else None)
        ranked = ops.reshape(ops.where(kept, best, -math.inf), (batch, classes * per_class))
        top, places = ops.top_k(ranked, _at_most(classes * per_class, keep_top_k))
        # Sorted by their place, the rows go by image, class and score, and those that were not kept come last.
        total, counts = ranked.meta.size, ops.sum(top > -math.inf, 1)
        places = ops.where(top > -math.inf, places + ops.arange(batch)[:, None] * ranked.shape[1], total)
        rows = ops.minimum(ops.sort(ops.reshape(places, -1)), total - 1)
        labels, scores = (rows // per_class % classes).astype(best.dtype), ops.take(best, rows)
        found = ops.concat([labels[:, None], scores[:, None], ops.take(ops.reshape(boxes, (total, 4)), rows, 0)], 1)
        count = ops.sum(counts)
        if marks_none:
            height, width = ops.shape_from(ops.stack([ops.maximum(count, 1), ops.where(count > 0, 6, 1)]))
            return ops.reshape(ops.where(count > 0, found, -1)[:height, :width], (height, width))
        index = (ops.take(order, rows) + rows // ranked.shape[1] * per_image).astype("int32")[:, None]
        height = ops.size_from(count)
        results = [found[:height], index[:height], counts.astype("int32")]
        return tuple(results[: len(outputs.split())])

    read.__doc__ = "With no detections it gives [[-1]]. Nothing tells the images' rows apart." if marks_none else ""
    reads(legacy, "top_k while_loop", outputs)(read)


_suppression("multiclass_nms", "Out", marks_none=True)
_suppression("multiclass_nms2", "Out Index")
_suppression("multiclass_nms3", "Out Index NmsRoisNum")
