"""Non-maximum suppression."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opdef import ops
from opdef.core.operand import Operand


def overlap(a: Operand, b: Operand, margin: float = 0.0) -> Operand:
    """Intersection over union of boxes [..., 4], which list a low corner and then the high one.

    `margin` is added to each side's length, as for boxes that count whole pixels. Boxes of no area overlap nothing.
    """

    def area(low: Operand, high: Operand) -> Operand:
        width, height = high[..., 0] - low[..., 0], high[..., 1] - low[..., 1]
        return ops.where((width < 0) | (height < 0), 0, (width + margin) * (height + margin))

    shared = area(ops.maximum(a[..., :2], b[..., :2]), ops.minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return shared / ops.where(shared > 0, union, 1)


def suppress(
    boxes: Operand,
    candidates: Operand,
    threshold: Any,
    limit: Any,
    margin: float = 0.0,
    tighten: Callable[[Operand], Operand] | None = None,
) -> Operand:
    """Which candidates are kept: each in turn, unless it overlaps a kept one by more than `threshold`.

    All lists take their steps together, and a step keeps one box of each.

    Args:
        boxes: [..., M, 4], each list sorted with its best box first.
        candidates: [..., M], of bool, which is also the form of the result.
        limit: The most that a list keeps: a number, a dim or a scalar tensor.
        tighten: From the threshold, the one that holds after another box is kept.
    """
    boxes, places = ops.stop_gradient(boxes), ops.arange(candidates.shape[-1])
    if 0 in candidates.shape:
        return candidates

    def step(count: Operand, allowed: Operand, left: Operand, kept: Operand, worst: Operand) -> list[Operand]:
        first = ops.argmax(left.astype("int32"), -1, keepdims=True)
        chosen = left & (places == first)
        worst = ops.maximum(worst, overlap(ops.take_along_axis(boxes, first[..., None], -2), boxes, margin))
        allowed = tighten(allowed) if tighten else allowed
        return [count + 1, allowed, left & ~chosen & (worst <= allowed), kept | chosen, worst]

    allowed = ops.zeros((), boxes.dtype) + threshold
    nothing = [ops.zeros(candidates.shape, dtype) for dtype in ("bool", boxes.dtype)]
    start = [ops.zeros((), "int64"), allowed.astype(boxes.dtype), candidates, *nothing]
    kept: Operand = ops.while_loop(start, lambda count, _, left, *__: (count < limit) & ops.any(left), step).carry[3]
    return kept
