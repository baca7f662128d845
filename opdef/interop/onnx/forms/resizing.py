"""Resizing images, as weighted sums of cells. ONNX's Resize picks other cells at some sizes, and has no adjoint."""

from __future__ import annotations

from typing import Any

from opdef import ops
from opdef.core.dims import DimLike
from opdef.core.meta import Shape, is_concrete
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import Out, writes
from opdef.interop.onnx.table.computed import along
from opdef.ops.nn.resize import Alignment, Mode, Scale, both_taps
from opdef.ops.nn.windows import pair


def _computed_taps(old: DimLike, new: DimLike, scale: float | None, mode: Mode, align: Alignment) -> list[Operand]:
    """What `both_taps` gives for one dim, for sizes that only the run knows."""
    cells, count, new_count = ops.arange(new), ops.full((), old, "int64"), ops.full((), new, "int64")
    if mode == "area":
        first, end = cells * count // new_count, -(-(cells + 1) * count // new_count)
        indices = first + ops.arange(old // new + 2)[:, None]
        return [ops.minimum(indices, count - 1), (indices < end) / (end - first)]
    if align == "corners":
        ratio = (count - 1) / ops.maximum(new_count - 1, 1)
    else:
        ratio = ops.full((), 1 / scale) if scale else count / new_count
    if mode == "nearest":
        position = ratio.astype("float32") * (cells + 0.5 * (align == "centers")).astype("float32")
        nearest = (position.astype("float64") + 0.5 * (align == "corners")).astype("int64")
        return [ops.minimum(nearest, count - 1)[None], ops.ones((1, new))]
    exact = ops.clip(ratio * (cells + 0.5) - 0.5 if align == "centers" else ratio * cells, 0, count - 1)
    below = exact.astype("int64")
    return [ops.stack([below, ops.minimum(below + 1, count - 1)]), ops.stack([1 - (exact - below), exact - below])]


def _taps(out: Out, old: Shape, new: Shape, scale: Scale, mode: Mode, align: Alignment) -> list[list[Operand]]:
    """The indices and the weights, first down and then across."""
    if is_concrete(old[-2:] + new[-2:]):
        return [list(map(out.constant, taps)) for taps in both_taps(old, new, scale, mode, align)]
    return [_computed_taps(*sizes, mode, align) for sizes in zip(old[-2:], new[-2:], pair(scale), strict=True)]


def _weighted(cells: Operand, weights: Operand, axis: int) -> Operand:
    """A cell with no weight must not bring its NaN or infinity."""
    weights = along(weights.astype(cells.dtype), axis, cells.ndim)
    return ops.where(weights == 0, 0, cells) * weights


@writes("resize2d", "Gather")
def resize2d(out: Out, x: Operand, *, size: Shape | None, **how: Any) -> Operand:
    for axis, (indices, weights) in enumerate(_taps(out, x.shape, out.result.shape, **how), x.ndim - 2):
        if how["mode"] == "nearest":
            x = ops.take(x, indices[0], axis)
        else:
            x = ops.sum(_weighted(ops.take(x, indices, axis), weights, axis), axis)
    return x


@writes("resize2d_grad", "ScatterElements")
def resize2d_grad(out: Out, x: Operand, grad: Operand, *, size: Shape | None, **how: Any) -> Operand:
    for axis, (indices, weights) in enumerate(_taps(out, x.shape, grad.shape, **how), x.ndim - 2):
        zeros = ops.zeros((*grad.shape[:axis], x.shape[axis], *grad.shape[axis + 1 :]), grad.dtype)
        grad = ops.scatter_add(zeros, indices, _weighted(ops.expand_dims(grad, axis), weights, axis), axis)
    return grad
