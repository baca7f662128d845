"""Reading elements at integer positions, and adding to them. Negative positions count from the end."""

import math

import numpy as np

from opdef import (
    Attr,
    Axis,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    INTEGER,
    NUMERIC,
    Array,
    Batch,
    Combine,
    DimLabels,
    Gradients,
    Labels,
    Mapped,
    Samples,
    Shape,
    all_but,
    axis_rule,
    batch_rule,
    broadcast_shapes,
    format_shape,
    may_broadcast_to,
)
from opdef.ops.math.accumulation import MAX_TERMS_IN_SINGLE, accumulable
from opdef.ops.shape.along import along, array_along


def checked_positions(ctx: KernelContext, indices: Array, size: int) -> Array:
    """Non-negative int64 positions. Array libraries differ on one out of range: CuPy wraps it around."""
    ends = (int(ctx.xp.min(indices)), int(ctx.xp.max(indices))) if math.prod(indices.shape) else ()
    for index in ends:
        if not -size <= index < size:
            raise InvalidArgumentError(f"Indices holds {index}, which is out of range for a dim of size {size}")
    positions = ctx.astype(indices, "int64")
    return positions % size if ends and ends[0] < 0 else positions


def _taken_shape(shape: Shape, indices: Shape, axis: int | None) -> Shape:
    shape, axis = along(shape, axis)
    return (*shape[:axis], *indices, *shape[axis + 1 :])


def taken_labels(X: TensorMeta, Indices: TensorMeta, axis: int | None) -> tuple[DimLabels, DimLabels, DimLabels]:
    """Those of the source, of the indices, and of what is taken."""
    positions = range(-Indices.ndim, 0)
    if axis is None:
        return [None] * X.ndim, positions, positions
    _, axis = along(X.shape, axis)
    return all_but([axis], X.ndim), positions, (..., *range(axis), *positions, *range(axis + 1, X.ndim))


class Take(OpMaker, type="take", numpy="numpy.take", linear_in=["X"], moves="copies"):
    """The entries at `indices` along a dim. An index out of range is refused."""

    X = Input(arg="a")
    Indices = Input(dtypes=INTEGER, doc="Its dims take the place of `axis` in the result.")
    Out = Output()
    axis: Axis | None = Attr(None, doc="None reads the flattened input.")


@infer_shape(Take)
def infer_take(X: TensorMeta, Indices: TensorMeta, *, axis: int | None) -> TensorMeta:
    return TensorMeta(_taken_shape(X.shape, Indices.shape, axis), X.dtype)


@axis_rule(Take)
def take_labels(X: TensorMeta, Indices: TensorMeta, *, axis: int | None) -> Labels:
    source, positions, taken = taken_labels(X, Indices, axis)
    return Labels(X=source, Indices=positions, Out=taken)


@kernel(Take, backend="any")
def take(ctx: KernelContext, X: Array, Indices: Array, *, axis: int | None) -> Array:
    source, axis = array_along(ctx, X, axis)
    positions, _ = array_along(ctx, checked_positions(ctx, Indices, source.shape[axis]), None)
    return ctx.xp.reshape(ctx.xp.take(source, positions, axis=axis), ctx.out.shape)


def _along_in_batch(batch: Batch, X: Mapped, axis: int | None) -> tuple[Operand, int]:
    """The batch of what the op works on, and the axis in it."""
    shape, axis = along(X.meta.shape, axis)
    return ops.reshape(batch.full(X), (batch.size, *shape)), axis + 1


@batch_rule(Take)
def batch_take(batch: Batch, X: Mapped, Indices: Mapped, *, axis: int | None) -> Operand:
    if not X.is_batched:
        taken, first = ops.take(X.value, Indices.value, axis), along(X.meta.shape, axis)[1]
        return ops.transpose(taken, (first, *range(first), *range(first + 1, taken.ndim))) if first else taken
    source, at = _along_in_batch(batch, X, axis)
    if not Indices.is_batched:
        return ops.take(source, Indices.value, at)
    lines = (batch.size, *(Indices.meta.size if dim == at else 1 for dim in range(1, source.ndim)))
    taken = ops.take_along_axis(source, ops.reshape(Indices.value, lines), at)
    return ops.reshape(taken, (batch.size, *_taken_shape(X.meta.shape, Indices.meta.shape, axis)))


class TakeGradOpMaker(GradOpMaker, op=Take):
    def apply(self, op: ForwardOp) -> Gradients:
        zeros = ops.zero_gradient(op.X.shape, op.X.dtype)
        return {"X": ScatterAdd.call(zeros, op.Indices, op.grad("Out"), op.axis)}


@samples(Take)
def take_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "Indices": np.array([5, 0, 0, -2])}
    yield {"X": draw(2, 3, 2), "Indices": np.array([[2, 0], [2, 1]], "int32"), "axis": -2}
    yield {"X": draw(3, 2), "Indices": np.array(1), "axis": 0}
    yield {"X": draw(0, 2), "Indices": np.zeros(0, "int64"), "axis": 0}


class ScatterAdd(OpMaker, type="scatter_add", linear_in=["X Values"], moves="adds"):
    """A copy of `a` with `values` added at `indices` along a dim. It adds where `take` would read.

    A repeated index adds each time. An index out of range is refused. Half precision accumulates in float32, and many
    repeats accumulate in double precision.
    """

    X = Input(dtypes=NUMERIC, arg="a")
    Indices = Input(dtypes=INTEGER)
    Values = Input(dtypes=NUMERIC, doc="It broadcasts to the shape of `take(a, indices, axis)`.")
    Out = Output()
    axis: Axis | None = Attr(None, doc="None counts positions in the flattened input.")


@infer_shape(ScatterAdd)
def infer_scatter_add(X: TensorMeta, Indices: TensorMeta, Values: TensorMeta, *, axis: int | None) -> TensorMeta:
    expected = _taken_shape(X.shape, Indices.shape, axis)
    if not may_broadcast_to(Values.shape, expected):
        raise InvalidArgumentError(
            f"Values must broadcast to {format_shape(expected)}, but it has shape {format_shape(Values.shape)}"
        )
    return X


@axis_rule(ScatterAdd)
def scatter_add_labels(X: TensorMeta, Indices: TensorMeta, Values: TensorMeta, *, axis: int | None) -> Labels:
    target, positions, taken = taken_labels(X, Indices, axis)
    values = taken[len(taken) - Values.ndim :]
    return Labels(X=target, Indices=positions, Values=values, Out=target, combine=Combine("sum", if_zero=["X"]))


@kernel(ScatterAdd)
def scatter_add(ctx: KernelContext, X: Array, Indices: Array, Values: Array, *, axis: int | None) -> Array:
    lines, axis = array_along(ctx, X, axis)
    positions = checked_positions(ctx, Indices, lines.shape[axis])
    repeats = int(np.bincount(positions.ravel()).max()) if positions.size > MAX_TERMS_IN_SINGLE else 1
    total = accumulable(ctx, lines, repeats).copy()
    ctx.xp.add.at(total, (slice(None),) * axis + (positions,), ctx.astype(Values, total.dtype))
    return ctx.astype(total.reshape(X.shape), ctx.out.dtype)


@batch_rule(ScatterAdd)
def batch_scatter_add(batch: Batch, X: Mapped, Indices: Mapped, Values: Mapped, *, axis: int | None) -> Operand:
    return scattered_in_batch(ScatterAdd, batch, X, Indices, Values, axis)


def scattered_in_batch(
    op: type[OpMaker], batch: Batch, X: Mapped, Indices: Mapped, Values: Mapped, axis: int | None
) -> Operand:
    target, at = _along_in_batch(batch, X, axis)
    values = batch.full(Values, len(_taken_shape(X.meta.shape, Indices.meta.shape, axis)))
    if not Indices.is_batched:
        return ops.reshape(op.call(target, Indices.value, values, at), (batch.size, *X.meta.shape))
    # The entries lie end to end along the axis. Looking up their positions checks each index against its own entry.
    before, length, after = target.shape[1:at], target.shape[at], target.shape[at + 1 :]
    numbered = ops.reshape(ops.arange(batch.size * length), (batch.size, length))
    positions = ops.take_along_axis(numbered, ops.reshape(Indices.value, (batch.size, Indices.meta.size)), 1)
    target, values = (ops.transpose(x, (*range(1, at), 0, *range(at, x.ndim))) for x in (target, values))
    joined = ops.reshape(target, (*before, batch.size * length, *after))
    total = op.call(joined, ops.reshape(positions, Indices.value.shape), values, at - 1)
    entries = ops.transpose(ops.reshape(total, target.shape), (at - 1, *range(at - 1), *range(at, target.ndim)))
    return ops.reshape(entries, (batch.size, *X.meta.shape))


class ScatterAddGradOpMaker(GradOpMaker, op=ScatterAdd):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out"), "Values": Take.call(op.grad("Out"), op.Indices, op.axis)}


@samples(ScatterAdd)
def scatter_add_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "Indices": np.array([5, 0, 0, -2]), "Values": draw(4)}
    yield {"X": draw(2, 3), "Indices": np.array([[2, 0], [2, 1]]), "Values": draw(2), "axis": 1}


class TakeAlongAxis(OpMaker, type="take_along_axis", numpy="numpy.take_along_axis", linear_in=["X"], moves="copies"):
    """The entries at `indices` along a dim, with different indices for each position in the other dims.

    It works as `numpy.take_along_axis` does. An index out of range is refused.
    """

    X = Input(arg="arr")
    Indices = Input(dtypes=INTEGER, doc="It has the rank of `arr`, and broadcasts with it except along `axis`.")
    Out = Output()
    axis: Axis | None = Attr(-1, doc="None reads the flattened input.")


@infer_shape(TakeAlongAxis)
def infer_take_along_axis(X: TensorMeta, Indices: TensorMeta, *, axis: int | None) -> TensorMeta:
    shape, axis = along(X.shape, axis)
    if Indices.ndim != len(shape):
        raise InvalidArgumentError(f"Indices must have {len(shape)} dims, but it is {Indices}")
    return TensorMeta(broadcast_shapes((*shape[:axis], 1, *shape[axis + 1 :]), Indices.shape), X.dtype)


@kernel(TakeAlongAxis, backend="any")
def take_along_axis(ctx: KernelContext, X: Array, Indices: Array, *, axis: int | None) -> Array:
    source, axis = array_along(ctx, X, axis)
    return ctx.xp.take_along_axis(source, checked_positions(ctx, Indices, source.shape[axis]), axis=axis)


class TakeAlongAxisGradOpMaker(GradOpMaker, op=TakeAlongAxis):
    def apply(self, op: ForwardOp) -> Gradients:
        numbered = ops.reshape(ops.arange(math.prod(op.X.shape)), op.X.shape)
        read = TakeAlongAxis.call(numbered, op.Indices, op.axis)
        return {"X": ScatterAdd.call(ops.zero_gradient(op.X.shape, op.X.dtype), read, op.grad("Out"))}


@samples(TakeAlongAxis)
def take_along_axis_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "Indices": np.array([[2, 2], [0, -1]])}
    yield {"X": draw(3, 1), "Indices": np.array([[2, 0]]), "axis": 0}
    yield {"X": draw(2, 2), "Indices": np.array([3, 0, 3]), "axis": None}
