"""The maximum and the mean of each window of some images."""

import functools
import math
from typing import Any

from opdef import Attr, Draw, Input, Operand, OpMaker, Output, TensorMeta, composite, infer_shape, ops, samples
from opdef.extend import PlannedOp, Samples, Shape, axis_rule, rewrite
from opdef.ops.math.reduction import widened
from opdef.ops.nn.windows import NN_DTYPES, PADDING_DOC, Padding, Pair, image_by_image, margins, pair, slides

_MOST_SLICED_CELLS = 25


class Pool(OpMaker):
    X = Input("*S H W", dtypes=NN_DTYPES)
    Out = Output()
    window: Pair = Attr()
    stride: Pair | None = Attr(None, doc="By default, `window`.")
    padding: Padding = Attr(0, doc=PADDING_DOC)
    ceil_mode: bool = Attr(False, doc="Round the number of windows up, so that the last may run over the edge.")


def pool_sliding(window: Pair, stride: Pair | None, padding: Padding, ceil_mode: bool) -> dict[str, Any]:
    """The attrs of `unfold2d` that give a pooling op's windows."""
    stride = window if stride is None else stride
    (rows, columns), (down, across) = margins(padding), pair(stride)
    if ceil_mode and rows and columns:
        padding = (rows[0], rows[1] + down - 1, columns[0], columns[1] + across - 1)
    return {"window": window, "stride": stride, "padding": padding, "dilation": 1}


def infer_pool(X: TensorMeta, **pooling: Any) -> TensorMeta:
    rows, columns = slides(X.shape, **pool_sliding(**pooling))
    return TensorMeta((*X.shape[:-2], rows.steps, columns.steps), X.dtype)


def pool_samples(draw: Draw) -> Samples:
    yield {"X": draw(4, 5), "window": 2}
    yield {"X": draw(2, 2, 5, 6), "window": (3, 2), "stride": 2, "padding": (1, 0), "ceil_mode": True}
    yield {"X": draw(1, 2, 4, 3), "window": 3, "stride": (2, 1), "padding": "same"}
    yield {"X": draw(0, 2, 4, 4), "window": 2, "padding": "valid"}


class MaxPool2d(Pool, type="max_pool2d"):
    """Max pooling: the largest value in each window. Padding counts as -inf, and tied cells share the gradient."""


infer_shape(MaxPool2d)(infer_pool)
axis_rule(MaxPool2d)(image_by_image)


@composite(MaxPool2d)
def max_pool2d(X: Operand, **pooling: Any) -> Operand:
    return ops.max(ops.unfold2d(X, fill=-math.inf, **pool_sliding(**pooling)), (-4, -3))


@rewrite(MaxPool2d)
def rows_then_columns(op: PlannedOp) -> Operand | None:
    """Small windows need not be copied out."""
    if math.prod(pair(op.window)) > _MOST_SLICED_CELLS or not all(isinstance(n, int) for n in op.X.shape[-2:]):
        return None
    rows, columns = slides(op.X.shape, **pool_sliding(**op.attrs))
    widths = [(0, 0)] * (op.X.ndim - 2) + [(one.before, one.after) for one in (rows, columns)]
    x = ops.pad(op.X, widths, constant_values=-math.inf) if any(map(any, widths)) else op.X
    x = functools.reduce(ops.maximum, [x[..., rows.cells(tap), :] for tap in range(rows.taps)])
    return functools.reduce(ops.maximum, [x[..., columns.cells(tap)] for tap in range(columns.taps)])


samples(MaxPool2d)(pool_samples)


class AvgPool2d(Pool, type="avg_pool2d"):
    """Average pooling: the mean of each window, or NaN for a window with no cells.

    To pool to a given size, use `resize2d` with `mode="area"`.
    """

    count_padding: bool = Attr(False, doc="Padding counts as zeros. What `ceil_mode` adds never counts.")


@infer_shape(AvgPool2d)
def infer_avg_pool2d(X: TensorMeta, *, count_padding: bool, **pooling: Any) -> TensorMeta:
    return infer_pool(X, **pooling)


axis_rule(AvgPool2d)(image_by_image)


@composite(AvgPool2d)
def avg_pool2d(X: Operand, *, count_padding: bool, **pooling: Any) -> Operand:
    sliding, size = pool_sliding(**pooling), X.shape[-2:]
    totals = ops.sum(ops.unfold2d(widened(X), **sliding), (-4, -3))
    if not pooling["ceil_mode"] and (count_padding or margins(pooling["padding"]) == margins(0)):
        return (totals / math.prod(pair(pooling["window"]))).astype(X.dtype)
    if count_padding:
        size, sliding = _with_padding_inside(size, pooling)
    counts = ops.sum(ops.unfold2d(ops.full(size, 1.0, totals.dtype), **sliding), (0, 1))
    return (totals / counts).astype(X.dtype)


def _with_padding_inside(size: Shape, pooling: dict[str, Any]) -> tuple[Shape, dict[str, Any]]:
    """The size of the padded image, and the sliding that gives the same windows over it."""
    sliding = pool_sliding(**pooling)
    plain = slides(size, **{**sliding, "padding": pooling["padding"]})
    unpadded = pool_sliding(**{**pooling, "padding": 0, "ceil_mode": pooling["padding"] != "same"})
    return tuple(slide.padded_size for slide in plain), unpadded


@samples(AvgPool2d)
def avg_pool2d_samples(draw: Draw) -> Samples:
    for call in pool_samples(draw):
        yield call
        yield {**call, "count_padding": True}
