"""Sorting, in ascending order with NaN last. Equal elements keep their order, and so each its own gradient."""

import numpy as np

from opdef import (
    Attr,
    Axis,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import BOOL, REAL, Array, Gradients, Samples
from opdef.ops.math.reduction import orderable
from opdef.ops.shape.along import along, array_along


class Sorting(OpMaker):
    X = Input(dtypes=BOOL + REAL, arg="a")
    Out = Output()
    axis: Axis | None = Attr(-1, doc="None sorts the flattened input.")


class Sort(Sorting, type="sort"):
    """The elements along a dim in ascending order, with NaN last. The sort is stable."""


@infer_shape(Sort)
def infer_sort(X: TensorMeta, *, axis: int | None) -> TensorMeta:
    return TensorMeta(along(X.shape, axis)[0], X.dtype)


@kernel(Sort, backend="any")
def sort(ctx: KernelContext, X: Array, *, axis: int | None) -> Array:
    lines, axis = array_along(ctx, orderable(ctx, X), axis)
    return ctx.astype(ctx.xp.sort(lines, axis=axis, stable=True), ctx.out.dtype)


class SortGradOpMaker(GradOpMaker, op=Sort):
    def apply(self, op: ForwardOp) -> Gradients:
        ranks = ArgSort.call(ArgSort.call(op.X, op.axis), op.axis)
        return {"X": ops.reshape(ops.take_along_axis(op.grad("Out"), ranks, op.axis), op.X.shape)}


class ArgSort(Sorting, type="argsort", differentiable=False):
    """The positions that sort the elements along a dim, as int64. The sort is stable."""


@infer_shape(ArgSort)
def infer_argsort(X: TensorMeta, *, axis: int | None) -> TensorMeta:
    return TensorMeta(along(X.shape, axis)[0], np.dtype("int64"))


@kernel(ArgSort, backend="any")
def argsort(ctx: KernelContext, X: Array, *, axis: int | None) -> Array:
    lines, axis = array_along(ctx, orderable(ctx, X), axis)
    return ctx.astype(ctx.xp.argsort(lines, axis=axis, stable=True), "int64")


@samples(Sort)
@samples(ArgSort)
def sorting_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 4)}
    yield {"X": draw(3, 2), "axis": 0}
    yield {"X": draw(2, 2), "axis": None}
    yield {"X": draw(2, 0)}
