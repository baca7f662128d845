"""When the ops that work along given dims leave the leading dim alone."""

from collections.abc import Sequence
from typing import Any

from opdef.core import TensorMeta
from opdef.core.dims import product
from opdef.core.dtypes import HALF, DType
from opdef.core.meta import Shape, normalize_axes
from opdef.core.rows import Rows, row_wise
from opdef.ops.math.extrema import Max, Min
from opdef.ops.math.logsumexp import LogSumExp
from opdef.ops.math.reduction import Axes
from opdef.ops.math.sum import Sum
from opdef.ops.nn.softmax import LogSoftmax, Softmax
from opdef.ops.shape.broadcast import BroadcastTo
from opdef.ops.shape.diagonal import Diagonal, FillDiagonalTensor
from opdef.ops.shape.identity import MatchShape
from opdef.ops.shape.index import Index, Span
from opdef.ops.shape.join import Concat, Stack
from opdef.ops.shape.reshape import Reshape
from opdef.ops.shape.slice import Slice, SliceGrad
from opdef.ops.shape.transpose import Transpose, permutation


def _spares_rows(axis: Axes, ndim: int) -> Rows | None:
    return None if 0 in normalize_axes(axis, ndim) else Rows()


@row_wise(Max, Min, LogSumExp, Softmax, LogSoftmax)
def along_other_dims(X: TensorMeta, *, axis: Axes, **_: Any) -> Rows | None:
    return _spares_rows(axis, X.ndim)


@row_wise(Sum)
def sum_rows(X: TensorMeta, *, axis: Axes, keepdims: bool, dtype: DType | None) -> Rows | None:
    # Partial sums in half precision would be rounded before they are added.
    rounds_early = (X.dtype if dtype is None else dtype) in HALF
    return _spares_rows(axis, X.ndim) or (None if rounds_early else Rows(summed=True))


@row_wise(Concat)
def concat_rows(X: list[TensorMeta], *, axis: int) -> Rows | None:
    return _spares_rows(axis, X[0].ndim)


@row_wise(Stack)
def stack_rows(X: list[TensorMeta], *, axis: int) -> Rows | None:
    return _spares_rows(axis, X[0].ndim + 1)


@row_wise(Diagonal)
def diagonal_rows(X: TensorMeta, *, offset: int, axis1: int, axis2: int) -> Rows | None:
    return _spares_rows((axis1, axis2), X.ndim)


@row_wise(FillDiagonalTensor)
def fill_diagonal_rows(X: TensorMeta, Y: TensorMeta, *, offset: int, dim1: int, dim2: int) -> Rows | None:
    return _spares_rows((dim1, dim2), X.ndim)


@row_wise(Transpose)
def transpose_rows(X: TensorMeta, *, axes: Sequence[int] | None) -> Rows | None:
    return Rows() if permutation(axes, X.ndim)[0] == 0 else None


@row_wise(Reshape)
def reshape_rows(X: TensorMeta, *, shape: Shape) -> Rows | None:
    keeps_rows = shape[:1] == X.shape[:1] or (shape[:1] == (-1,) and product(shape[1:]) == product(X.shape[1:]))
    return Rows(resized=["shape"]) if keeps_rows else None


@row_wise(BroadcastTo)
def broadcast_rows(X: TensorMeta, *, shape: Shape) -> Rows | None:
    return Rows(resized=["shape"]) if X.ndim == len(shape) and X.shape[0] == shape[0] else None


@row_wise(MatchShape)
def match_shape_rows(X: TensorMeta, Like: TensorMeta) -> Rows | None:
    return Rows()


def _takes_all_rows(index: Index, ndim: int) -> bool:
    if index[:1] == (...,):
        return sum(entry is not None for entry in index[1:]) < ndim
    return not index or index[0] == Span(None, None, 1)


@row_wise(Slice)
def slice_rows(X: TensorMeta, *, index: Index) -> Rows | None:
    return Rows() if _takes_all_rows(index, X.ndim) else None


@row_wise(SliceGrad)
def slice_grad_rows(Out_GRAD: TensorMeta, *, index: Index, shape: Shape) -> Rows | None:
    return Rows(resized=["shape"]) if _takes_all_rows(index, len(shape)) else None
