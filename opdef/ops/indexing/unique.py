"""The distinct elements of a tensor, and how often each whole number occurs."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef import (
    Attr,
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
    max_dim,
    ops,
    samples,
)
from opdef.extend import INTEGER, Array, DimLike, Gradients, OperandLike, Samples, plain_function
from opdef.ops.shape.along import along


class UniqueAll(OpMaker, type="unique_all"):
    """The distinct elements in ascending order, with where and how often they occur.

    The gradient of a value goes to its first occurrence.
    """

    X = Input()
    Values = Output(from_values="K")
    Indices = Output(from_values="K", doc="Where each value first occurs.")
    Inverse = Output(arg="inverse_indices", doc="For each element of `x`, its position among the values.")
    Counts = Output(from_values="K")
    axis: int | None = Attr(None, doc="Compare whole slices along this dim. None compares single elements.")
    equal_nan: bool = Attr(True, doc="All NaNs count as one value. Slices that hold a NaN always differ.")


@infer_shape(UniqueAll)
def infer_unique_all(X: TensorMeta, *, axis: int | None, equal_nan: bool) -> tuple[TensorMeta, ...]:
    shape, at = along(X.shape, axis)
    int64 = np.dtype("int64")
    inverse = TensorMeta(X.shape if axis is None else (shape[at],), int64)
    each = TensorMeta(("K",), int64)
    return TensorMeta((*shape[:at], "K", *shape[at + 1 :]), X.dtype), each, inverse, each


@kernel(UniqueAll, backend="any")
def unique_all(ctx: KernelContext, X: Array, *, axis: int | None, equal_nan: bool) -> tuple[Array, ...]:
    # The array API standard has no axis here, and leaves the order open.
    wide = ctx.to_host(ctx.widen(X))
    values, first, inverse, counts = np.unique(wide, True, True, True, axis, equal_nan=equal_nan)
    inverse = inverse.reshape(X.shape if axis is None else -1)
    return ctx.asarray(values, ctx.out.dtype), *(ctx.asarray(x, "int64") for x in (first, inverse, counts))


class UniqueAllGradOpMaker(GradOpMaker, op=UniqueAll):
    def apply(self, op: ForwardOp) -> Gradients:
        zeros = ops.zero_gradient(op.X.shape, op.X.dtype)
        return {"X": ops.scatter_add(zeros, op.Indices, op.grad("Values"), op.axis)}


@samples(UniqueAll)
def unique_all_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3)}
    yield {"X": draw(3, 2), "axis": -2}
    yield {"X": draw(3)[[0, 1, 0, 2, 0]]}


@plain_function
def unique(x: OperandLike, axis: int | None = None) -> Operand:
    """The distinct elements in ascending order: the first result of `unique_all`."""
    return ops.unique_all(x, axis).values


class Bins(OpMaker, type="bins", differentiable=False, internal=True):
    """A tensor with no elements, and a row for each whole number up to the greatest of `x`."""

    X = Input("N", dtypes=INTEGER)
    Out = Output("K 0", dtype="bool", from_values="K")


@kernel(Bins, backend="any")
def bins(ctx: KernelContext, X: Array) -> Array:
    if X.shape[0] and (least := int(ctx.xp.min(X))) < 0:
        raise InvalidArgumentError(f"X holds {least}, but bincount counts only numbers from 0 up")
    return ctx.zeros((int(ctx.xp.max(X)) + 1 if X.shape[0] else 0, 0), "bool")


@samples(Bins, only=True)
def bins_samples(draw: Draw) -> Samples:
    yield {"X": np.array([1, 4, 1], draw.dtype)}
    yield {"X": np.zeros(0, draw.dtype)}


@plain_function
def bincount(x: OperandLike, weights: OperandLike | None = None, minlength: DimLike | Operand = 0) -> Operand:
    """Counts how often each number from 0 to `max(x)` occurs in `x`, as `numpy.bincount` does.

    With `weights`, it adds up the weights of each number instead, in their dtype. The result's size depends on the
    values of `x`. If you know the number of bins, `scatter_add` into zeros avoids that.
    """
    length = max_dim(Bins.call(x).shape[0], ops.size_from(minlength))
    terms: Any = np.int64(1) if weights is None else ops.match_shape(weights, x)
    return ops.scatter_add(ops.zeros(length, terms.dtype), x, terms)
