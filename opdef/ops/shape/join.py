"""Joining tensors along a dim that they have, or along a new one."""

import itertools
from collections.abc import Sequence

from opdef import (
    Attr,
    Axis,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    samples,
)
from opdef.extend import Array, Gradients, Samples, Shape, TangentOp, format_shape, normalize_axis, unify_shapes


class Join(OpMaker, linear_in=["X"], moves="copies"):
    X = Input(variadic=True, arg="arrays")
    Out = Output()
    axis: Axis = Attr(0)


def _common_shape(inputs: Sequence[TensorMeta], except_axis: int | None) -> Shape:
    shapes = [tuple(0 if axis == except_axis else dim for axis, dim in enumerate(x.shape)) for x in inputs]
    common = shapes[0]
    for position, shape in enumerate(shapes):
        unified = unify_shapes(common, shape)
        if unified is None:
            rule = "one shape" if except_axis is None else f"one shape except in dim {except_axis}"
            raise InvalidArgumentError(
                f"X must all have {rule}, but X[0] has {format_shape(inputs[0].shape)} "
                f"and X[{position}] has {format_shape(inputs[position].shape)}"
            )
        common = unified
    return common


class Concat(Join, type="concat", numpy="numpy.concatenate"):
    """Joins tensors along an existing dim."""


@infer_shape(Concat)
def infer_concat(X: list[TensorMeta], *, axis: int) -> TensorMeta:
    axis = normalize_axis(axis, X[0].ndim)
    shape = _common_shape(X, except_axis=axis)
    return TensorMeta((*shape[:axis], sum(x.shape[axis] for x in X), *shape[axis + 1 :]), X[0].dtype)


@kernel(Concat, backend="any")
def concat(ctx: KernelContext, X: list[Array], *, axis: int) -> Array:
    return ctx.xp.concat(X, axis=axis)


class ConcatGradOpMaker(GradOpMaker, op=Concat):
    def apply(self, op: ForwardOp) -> Gradients:
        whole = (slice(None),) * normalize_axis(op.axis, op.Out.ndim)
        edges = itertools.accumulate((x.shape[op.axis] for x in op.X), initial=0)
        return {"X": [op.grad("Out")[(*whole, slice(*span))] for span in itertools.pairwise(edges)]}

    def jvp(self, op: TangentOp) -> Gradients:
        return {"Out": Concat.call(op.tangent("X"), op.axis)}


class Stack(Join, type="stack", numpy="numpy.stack"):
    """Joins tensors of the same shape along a new dim."""


@infer_shape(Stack)
def infer_stack(X: list[TensorMeta], *, axis: int) -> TensorMeta:
    shape = _common_shape(X, except_axis=None)
    axis = normalize_axis(axis, len(shape) + 1)
    return TensorMeta((*shape[:axis], len(X), *shape[axis:]), X[0].dtype)


@kernel(Stack, backend="any")
def stack(ctx: KernelContext, X: list[Array], *, axis: int) -> Array:
    return ctx.xp.stack(X, axis=axis)


class StackGradOpMaker(GradOpMaker, op=Stack):
    def apply(self, op: ForwardOp) -> Gradients:
        whole = (slice(None),) * normalize_axis(op.axis, op.Out.ndim)
        return {"X": [op.grad("Out")[(*whole, position)] for position in range(len(op.X))]}

    def jvp(self, op: TangentOp) -> Gradients:
        return {"Out": Stack.call(op.tangent("X"), op.axis)}


@samples(Concat)
def concat_samples(draw: Draw) -> Samples:
    yield {"X": [draw(2, 3), draw(2, 0), draw(2, 1)], "axis": 1}
