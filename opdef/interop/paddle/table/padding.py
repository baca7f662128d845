"""Padding."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any, Literal

from opdef import ops
from opdef.core.dims import DimLike, max_dim
from opdef.core.dtypes import INTEGER
from opdef.core.meta import is_concrete
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Ints, reads, writes
from opdef.interop.sizes import sizes_of
from opdef.ops.shape.pad import per_dim

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer


def _fill(x: Operand, value: float) -> float:
    return math.trunc(value) if x.dtype in INTEGER else value


@reads("pad", "pad")
def read_pad(X: Operand, *, paddings: Ints, pad_value: float = 0.0) -> Operand:
    return ops.pad(X, list(zip(paddings[::2], paddings[1::2], strict=True)), constant_values=_fill(X, pad_value))


_PAD_MODES: dict[str, Any] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@reads("pad3d", "pad")
def read_pad3d(
    X: Operand,
    Paddings: Operand | None = None,
    *,
    paddings: Ints = (),
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float = 0.0,
    data_format: Literal["NCDHW"] = "NCDHW",
) -> Operand:
    left, right, top, bottom, front, back = sizes_of(Paddings, paddings)
    widths = [(0, 0), (0, 0), (front, back), (top, bottom), (left, right)]
    return ops.pad(X, widths, _PAD_MODES[mode], constant_values=_fill(X, value) if mode == "constant" else 0)


@reads("pad2d", "pad")
def read_pad2d(
    X: Operand,
    Paddings: Operand | None = None,
    *,
    paddings: Ints = (),
    mode: Literal["constant", "reflect", "edge"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCHW"] = "NCHW",
) -> Operand:
    top, bottom, left, right = sizes_of(Paddings, paddings)
    widths = [(0, 0), (0, 0), (top, bottom), (left, right)]
    return ops.pad(X, widths, mode, constant_values=_fill(X, pad_value) if mode == "constant" else 0)


@writes("pad", "pad index_select")
def write_pad(out: Writer, X: Operand, *, pad_width: Any, mode: Any, constant_values: Any) -> Any:
    widths = per_dim(pad_width, X.ndim)
    flat = tuple(itertools.chain(*widths))
    if mode != "constant" or not is_concrete(flat):
        for axis, (before, after) in enumerate(widths):
            if (before, after) != (0, 0):
                X = _gathered(X, axis, before, after, mode, constant_values)
        return X
    if constant_values == 0:
        return out.finish("pad", {"X": X}, paddings=flat, pad_value=0.0)
    # The legacy attr is a float32, which would round the value.
    inside = ops.pad(ops.ones(X.shape, "float32"), widths) > 0
    return ops.where(inside, ops.pad(X, widths), ops.full((), constant_values, X.dtype))


def _gathered(x: Operand, axis: int, before: DimLike, after: DimLike, mode: str, fill: Any) -> Operand:
    """One dim padded by reading at computed positions, for which the widths need not be attrs."""
    size = x.shape[axis]
    positions = ops.arange(before + size + after) - before
    if mode == "constant":
        x = ops.pad(x, [(1, 1) if dim == axis else (0, 0) for dim in range(x.ndim)], constant_values=fill)
        positions = ops.clip(positions, -1, size) + 1
    elif mode == "edge":
        positions = ops.clip(positions, 0, size - 1)
    elif mode == "wrap":
        positions = positions % size
    elif mode == "symmetric":
        positions = ops.minimum(positions % (2 * size), (-1 - positions) % (2 * size))
    else:
        period = max_dim(2 * size - 2, 1)
        positions = ops.minimum(positions % period, -positions % period)
    return ops.take(x, positions, axis)
