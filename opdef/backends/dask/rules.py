"""The labels of the built-in ops whose patterns do not say all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from opdef.backends.dask.labels import Combine, Dims, Labels, by_patterns, labelling, leading, summing
from opdef.backends.dask.scattering import ScatterAlongAxis
from opdef.core import TensorMeta
from opdef.core.meta import normalize_axes, normalize_axis
from opdef.core.node import Node
from opdef.ops.linalg.dot import Dot
from opdef.ops.linalg.einsum import Einsum
from opdef.ops.linalg.matmul import Matmul
from opdef.ops.linalg.norm import VectorNorm
from opdef.ops.linalg.polar import Polar
from opdef.ops.linalg.qr import Qr
from opdef.ops.linalg.subscripts import read_equation
from opdef.ops.linalg.svd import Svd
from opdef.ops.linalg.triangles import DiagEmbed
from opdef.ops.math import logic
from opdef.ops.math.cumulative import CumProd, CumSum, LinearRecurrence
from opdef.ops.math.extrema import ArgMax, ArgMin, Max, Min
from opdef.ops.math.logsumexp import LogSumExp
from opdef.ops.math.prod import Prod
from opdef.ops.math.reduction import Axes
from opdef.ops.math.sort import ArgSort, Sort
from opdef.ops.math.sum import Sum
from opdef.ops.nn.conv import Conv2d, Conv2dTranspose
from opdef.ops.nn.pool import AvgPool2d, MaxPool2d
from opdef.ops.nn.resize import Resize2d, Resize2dGrad
from opdef.ops.nn.softmax import LogSoftmax, Softmax
from opdef.ops.nn.windows import Fold2d, Unfold2d
from opdef.ops.shape.broadcast import BroadcastTo
from opdef.ops.shape.diagonal import Diagonal, FillDiagonalTensor
from opdef.ops.shape.fill import Full
from opdef.ops.shape.identity import MatchShape
from opdef.ops.shape.index import Index, Span, spelled_out
from opdef.ops.shape.join import Concat, Stack
from opdef.ops.shape.pad import Pad, Widths
from opdef.ops.shape.reshape import Reshape
from opdef.ops.shape.slice import Slice, SliceGrad
from opdef.ops.shape.sources import ZeroGradient
from opdef.ops.shape.split import Split
from opdef.ops.shape.squeeze import ExpandDims, Squeeze
from opdef.ops.shape.take import ScatterAdd, Take, TakeAlongAxis
from opdef.ops.shape.transpose import Transpose, permutation


def _out(node: Node) -> TensorMeta:
    return node.all_results()[0].meta


def _except(axes: Axes, ndim: int) -> Dims:
    whole = normalize_axes(axes, ndim)
    return [None if axis in whole else axis for axis in range(ndim)]


def _alike(node: Node, dims: Dims) -> Labels:
    return Labels([dims] * len(node.all_operands()), [dims] * len(node.all_results()))


def _reduction(X: TensorMeta, axis: Axes, keepdims: bool, combine: Combine | None) -> Labels:
    kept = [label for label in _except(axis, X.ndim) if keepdims or label is not None]
    return Labels([range(X.ndim)], [kept], combine)


@labelling(Sum, Prod)
def accumulation(node: Node, X: TensorMeta, *, axis: Axes, keepdims: bool, dtype: object) -> Labels:
    return _reduction(X, axis, keepdims, Combine(node.schema.type, {"dtype": _out(node).dtype}))


@labelling(Max, Min, logic.All, logic.Any)
def choice(node: Node, X: TensorMeta, *, axis: Axes, keepdims: bool) -> Labels:
    return _reduction(X, axis, keepdims, Combine(node.schema.type, {}, rounds=False))


@labelling(LogSumExp)
def logsumexp(node: Node, X: TensorMeta, *, axis: Axes, keepdims: bool) -> Labels:
    return _reduction(X, axis, keepdims, Combine(node.schema.type, {}))


@labelling(VectorNorm)
def vector_norm(node: Node, X: TensorMeta, *, axis: Axes, keepdims: bool, ord: float) -> Labels:
    return _reduction(X, axis, keepdims, Combine(node.schema.type, {"ord": ord}) if ord else summing(_out(node)))


@labelling(ArgMax, ArgMin)
def position(node: Node, X: TensorMeta, *, axis: Axes, keepdims: bool) -> Labels:
    return _reduction(X, axis, keepdims, None)


@labelling(Matmul)
def matmul(node: Node, X: TensorMeta, Y: TensorMeta) -> Labels:
    rows, columns = ["M"][: X.ndim - 1], ["N"][: Y.ndim - 1]
    x, y, out = (range(-max(0, ndim - 2), 0) for ndim in (X.ndim, Y.ndim, max(X.ndim, Y.ndim)))
    return Labels([[*x, *rows, "K"], [*y, "K", *columns]], [[*out, *rows, *columns]], summing(_out(node)))


@labelling(Dot)
def dot(node: Node, X: TensorMeta, Y: TensorMeta) -> Labels:
    return Labels([range(X.ndim)] * 2, [range(X.ndim - 1)], summing(_out(node)))


@labelling(Einsum)
def einsum(node: Node, X: list[TensorMeta], *, subscripts: str) -> Labels:
    equation = read_equation(subscripts, [x.shape for x in X])
    return Labels([list(letters) for letters in equation.inputs], [list(equation.output)], summing(_out(node)))


@labelling(Svd, Qr, Polar)
def factorisation(node: Node, *_: object, **__: object) -> Labels | None:
    return by_patterns(node)


@labelling(Softmax, LogSoftmax, Sort, ArgSort, CumSum, CumProd, LinearRecurrence, Concat, Split, TakeAlongAxis)
def along_axis(node: Node, *_: object, axis: Axes, **__: object) -> Labels | None:
    return None if axis is None else _alike(node, _except(axis, _out(node).ndim))


@labelling(ScatterAlongAxis)
def scatter_along_axis(node: Node, *_: object, axis: int, shape: Sequence[int]) -> Labels:
    return _alike(node, _except(axis, len(shape)))._replace(resized=["shape"])


@labelling(MatchShape)
def match_shape(node: Node, X: TensorMeta, Like: TensorMeta) -> Labels:
    return _alike(node, range(X.ndim))


@labelling(Pad)
def pad(node: Node, X: TensorMeta, *, pad_width: Widths, **_: object) -> Labels:
    return _alike(node, [None if any(pad_width[axis % len(pad_width)]) else axis for axis in range(X.ndim)])


@labelling(Stack)
def stack(node: Node, X: list[TensorMeta], *, axis: int) -> Labels:
    out = _except(axis, X[0].ndim + 1)
    return Labels([[label for label in out if label is not None]] * len(X), [out])


@labelling(Transpose)
def transpose(node: Node, X: TensorMeta, *, axes: Sequence[int] | None) -> Labels:
    return Labels([range(X.ndim)], [permutation(axes, X.ndim)])


@labelling(Reshape, ExpandDims, Squeeze)
def reshape(node: Node, X: TensorMeta, **attrs: object) -> Labels | None:
    """A dim survives if it keeps its size and its stride."""
    before, after = ([(size, math.prod(x.shape[axis:])) for axis, size in enumerate(x.shape)] for x in (X, _out(node)))
    kept = [dim if dim in before else None for dim in after]
    return Labels([before], [kept], resized=list(attrs.keys() & {"shape"})) if X.size else None


@labelling(BroadcastTo, Full, ZeroGradient)
def filling(node: Node, *inputs: TensorMeta, shape: Sequence[int], **_: object) -> Labels:
    return Labels([range(-x.ndim, 0) for x in inputs], [range(-len(shape), 0)], resized=["shape"])


def _indexed(index: Index, shape: Sequence[int]) -> tuple[Dims, Dims]:
    entries = spelled_out(index, tuple(shape))
    labels = [position if entry == Span(None, None, 1) else None for position, entry in enumerate(entries)]
    return (
        [label for label, entry in zip(labels, entries, strict=True) if entry is not None],
        [label for label, entry in zip(labels, entries, strict=True) if not isinstance(entry, int)],
    )


@labelling(Slice)
def slicing(node: Node, X: TensorMeta, *, index: Index) -> Labels:
    whole, part = _indexed(index, X.shape)
    return Labels([whole], [part])


@labelling(SliceGrad)
def slice_grad(node: Node, Out_GRAD: TensorMeta, *, index: Index, shape: Sequence[int]) -> Labels:
    whole, part = _indexed(index, shape)
    return Labels([part], [whole], resized=["shape"])


def _matrices_and_diagonals(ndim: int, first: int, second: int) -> tuple[Dims, Dims]:
    matrices = _except((first, second), ndim)
    return matrices, [*(label for label in matrices if label is not None), None]


@labelling(Diagonal)
def diagonal(node: Node, X: TensorMeta, *, offset: int, axis1: int, axis2: int) -> Labels:
    matrices, diagonals = _matrices_and_diagonals(X.ndim, axis1, axis2)
    return Labels([matrices], [diagonals])


@labelling(DiagEmbed)
def diag_embed(node: Node, X: TensorMeta, *, offset: int, dim1: int, dim2: int) -> Labels:
    matrices, diagonals = _matrices_and_diagonals(X.ndim + 1, dim1, dim2)
    return Labels([diagonals], [matrices])


@labelling(FillDiagonalTensor)
def fill_diagonal(node: Node, X: TensorMeta, Y: TensorMeta, *, offset: int, dim1: int, dim2: int) -> Labels:
    matrices, diagonals = _matrices_and_diagonals(X.ndim, dim1, dim2)
    return Labels([matrices, diagonals[len(diagonals) - Y.ndim :]], [matrices])


def _taking(X: TensorMeta, Indices: TensorMeta, axis: int | None) -> tuple[Dims, Dims, Dims]:
    positions = range(-Indices.ndim, 0)
    if axis is None:
        return [None] * X.ndim, positions, positions
    axis = normalize_axis(axis, X.ndim)
    return _except(axis, X.ndim), positions, [*range(axis), *positions, *range(axis + 1, X.ndim)]


@labelling(Take)
def take(node: Node, X: TensorMeta, Indices: TensorMeta, *, axis: int | None) -> Labels:
    source, positions, taken = _taking(X, Indices, axis)
    return Labels([source, positions], [taken])


@labelling(ScatterAdd)
def scatter_add(node: Node, X: TensorMeta, Indices: TensorMeta, Values: TensorMeta, *, axis: int | None) -> Labels:
    target, positions, taken = _taking(X, Indices, axis)
    # Each block adds X in again.
    combine = summing(X) if node.operands[0][0].known_zero else None
    return Labels([target, positions, taken[len(taken) - Values.ndim :]], [target], combine)


@labelling(Unfold2d, Fold2d, MaxPool2d, AvgPool2d, Resize2d, Resize2dGrad)
def images(node: Node, *_: Any, **__: object) -> Labels:
    """The dims before height and width are batch dims in all but name."""
    values = node.all_operands(), node.all_results()
    batch = range(min(value.ndim for group in values for value in group) - 2)
    inputs, outputs = ([leading(batch, value.ndim) for value in group] for group in values)
    return Labels(inputs, outputs)


@labelling(Conv2d, Conv2dTranspose)
def convolution(node: Node, *_: Any, **__: object) -> Labels:
    weights = node.all_operands()[1:]
    return Labels([leading([0], 4), *([None] * value.ndim for value in weights)], [leading([0], 4)])
