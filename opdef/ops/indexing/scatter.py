"""Writing elements at integer positions, and into a slice."""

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
    composite,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    INTEGER,
    Array,
    Batch,
    Gradients,
    Labels,
    Mapped,
    Samples,
    axis_rule,
    batch_rule,
    format_shape,
    may_broadcast_to,
)
from opdef.ops.shape.along import along, array_along
from opdef.ops.shape.index import FULL, Index, IndexAttr, array_index, index_labels, indexed_shape
from opdef.ops.shape.slice import SAMPLE_INDICES
from opdef.ops.shape.take import checked_positions, infer_scatter_add, scattered_in_batch, taken_labels


class Scatter(OpMaker, type="scatter", linear_in=["X Values"], moves="copies"):
    """A copy of `a` with `values` written at `indices` along a dim. It writes where `take` would read.

    If an index repeats, its last value stays, and only that value gets a gradient. An index out of range is refused.
    """

    X = Input(arg="a")
    Indices = Input(dtypes=INTEGER)
    Values = Input(doc="It broadcasts to the shape of `take(a, indices, axis)`.")
    Out = Output()
    axis: Axis | None = Attr(None, doc="None counts positions in the flattened input.")


infer_shape(Scatter)(infer_scatter_add)


@axis_rule(Scatter)
def scatter_labels(X: TensorMeta, Indices: TensorMeta, Values: TensorMeta, *, axis: int | None) -> Labels:
    target, positions, taken = taken_labels(X, Indices, axis)
    values = [None if label in positions else label for label in taken[len(taken) - Values.ndim :]]
    return Labels(X=target, Values=values, Out=target)


@kernel(Scatter)
def scatter(ctx: KernelContext, X: Array, Indices: Array, Values: Array, *, axis: int | None) -> Array:
    lines, axis = array_along(ctx, X, axis)
    before, after = lines.shape[:axis], lines.shape[axis + 1 :]
    positions = checked_positions(ctx, Indices, lines.shape[axis]).ravel()
    # NumPy may walk an index of several dims in any order, and a vector from its start.
    values = np.broadcast_to(Values, (*before, *Indices.shape, *after)).reshape(*before, positions.size, *after)
    out = lines.copy()
    out[(slice(None),) * axis + (positions,)] = values
    return out.reshape(X.shape)


@batch_rule(Scatter)
def batch_scatter(batch: Batch, X: Mapped, Indices: Mapped, Values: Mapped, *, axis: int | None) -> Operand:
    return scattered_in_batch(Scatter, batch, X, Indices, Values, axis)


class ScatterGradOpMaker(GradOpMaker, op=Scatter):
    def apply(self, op: ForwardOp) -> Gradients:
        grad, (shape, axis) = op.grad("Out"), along(op.X.shape, op.axis)
        turns = ops.reshape(ops.arange(op.Indices.meta.size), op.Indices.shape)
        last_turns = Scatter.call(ops.zeros(shape[axis], turns.dtype), op.Indices, turns)
        stays = (ops.take(last_turns, op.Indices) == turns)[(..., *[None] * (len(shape) - axis - 1))]
        return {
            "X": Scatter.call(grad, op.Indices, 0, op.axis),
            "Values": ops.where(stays, ops.take(grad, op.Indices, op.axis), 0),
        }


@samples(Scatter)
def scatter_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "Indices": np.array([5, 0, 0, -1]), "Values": draw(4)}
    yield {"X": draw(2, 3), "Indices": np.array([[2, 0], [2, 1]]), "Values": draw(2), "axis": 1}
    yield {"X": draw(3, 2), "Indices": np.array([1, -2], "int32"), "Values": draw(2, 2), "axis": -2}
    yield {"X": draw(3, 2), "Indices": np.array(1), "Values": draw(), "axis": 0}


class SetSlice(OpMaker, type="set_slice", linear_in=["X Values"], internal=True, moves="copies"):
    """A copy of `x` with `values` at a basic index."""

    X = Input()
    Values = Input(doc="It broadcasts to the shape of `x[index]`.")
    Out = Output()
    index: IndexAttr = Attr(doc="As for `slice`.")


@infer_shape(SetSlice)
def infer_set_slice(X: TensorMeta, Values: TensorMeta, *, index: Index) -> TensorMeta:
    if not may_broadcast_to(Values.shape, expected := indexed_shape(X.shape, index)):
        raise InvalidArgumentError(
            f"Values must broadcast to {format_shape(expected)}, but it has shape {format_shape(Values.shape)}"
        )
    return X


@axis_rule(SetSlice)
def set_slice_labels(X: TensorMeta, Values: TensorMeta, *, index: Index) -> Labels:
    whole, part = index_labels(index, X.shape)
    return Labels(X=whole, Values=part[len(part) - Values.ndim :], Out=whole)


@kernel(SetSlice, backend="any")
def set_slice(ctx: KernelContext, X: Array, Values: Array, *, index: Index) -> Array:
    out = ctx.xp.asarray(X, copy=True)
    # The array API standard does not allow None in an index that is assigned to.
    where = array_index(index, X.shape)
    without_new_dims = tuple(entry for entry in where if entry is not None)
    values = ctx.xp.broadcast_to(Values, out[where].shape)
    out[without_new_dims] = ctx.xp.reshape(values, out[without_new_dims].shape)
    return out


@composite(SetSlice)
def set_slice_by_positions(X: Operand, Values: Operand, *, index: Index) -> Operand:
    numbered = ops.reshape(ops.arange(math.prod(X.shape)), X.shape)
    return ops.scatter(X, ops.slice(numbered, index), Values)


@batch_rule(SetSlice)
def batch_set_slice(batch: Batch, X: Mapped, Values: Mapped, *, index: Index) -> Operand:
    values = batch.full(Values, len(indexed_shape(X.meta.shape, index))) if Values.is_batched else Values.value
    return ops.set_slice(batch.full(X), values, (FULL, *index))


class SetSliceGradOpMaker(GradOpMaker, op=SetSlice):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": SetSlice.call(op.grad("Out"), 0, op.index), "Values": ops.slice(op.grad("Out"), op.index)}


@samples(SetSlice)
def set_slice_samples(draw: Draw) -> Samples:
    for index in SAMPLE_INDICES:
        shape = indexed_shape((3, 4), SetSlice.schema.attrs["index"].parse(index))
        yield {"X": draw(3, 4), "Values": draw(*map(int, shape)), "index": index}
    yield {"X": draw(3, 4), "Values": draw(1, 2), "index": (":", "1:3")}
