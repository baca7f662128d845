"""The largest or smallest few elements."""

import numpy as np

from opdef import (
    Attr,
    Axis,
    DimAttr,
    Draw,
    Input,
    InvalidArgumentError,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    composite,
    infer_shape,
    ops,
    samples,
)
from opdef.extend import BOOL, REAL, DimLike, Samples, bounds, normalize_axis
from opdef.ops.shape.along import on_axis


class TopK(OpMaker, type="top_k"):
    """The `k` largest elements along a dim, largest first, and their positions.

    NaN counts as largest. Of equal elements, the earlier comes first.
    """

    X = Input(dtypes=BOOL + REAL)
    Values = Output()
    Indices = Output(doc="As int64.")
    k: DimAttr = Attr(ge=0)
    axis: Axis = Attr(-1)
    largest: bool = Attr(True, doc="False gives the smallest elements, smallest first.")


@infer_shape(TopK)
def infer_top_k(X: TensorMeta, *, k: DimLike, axis: int, largest: bool) -> tuple[TensorMeta, TensorMeta]:
    axis = normalize_axis(axis, X.ndim)
    if bounds(X.shape[axis] - k)[1] < 0:
        raise InvalidArgumentError(f"attr k is {k}, but X has only {X.shape[axis]} elements along dim {axis}")
    shape = (*X.shape[:axis], k, *X.shape[axis + 1 :])
    return TensorMeta(shape, X.dtype), TensorMeta(shape, np.dtype("int64"))


@composite(TopK)
def top_k(X: Operand, *, k: DimLike, axis: int, largest: bool) -> tuple[Operand, Operand]:
    axis = normalize_axis(axis, X.ndim)
    backwards = on_axis(axis, slice(None, None, -1))
    # Reversed before and after the sort, equal elements are in order again. Negating would spoil NaN and integers.
    order = (X.shape[axis] - 1) - ops.argsort(X[backwards], axis)[backwards] if largest else ops.argsort(X, axis)
    shape = infer_top_k(X.meta, k=k, axis=axis, largest=largest)[0].shape
    indices = ops.reshape(order[on_axis(axis, slice(k))], shape)
    return ops.take_along_axis(X, indices, axis), indices


@samples(TopK)
def top_k_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 5), "k": 3}
    yield {"X": draw(4, 2), "k": 2, "axis": 0, "largest": False}
    yield {"X": draw(2, 0), "k": 0}
