"""Reading and writing a diagonal."""

import numpy as np

from opdef import (
    INEXACT,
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
    max_dim,
    min_dim,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    DimLabels,
    Gradients,
    Labels,
    Samples,
    Shape,
    all_but,
    axis_rule,
    format_shape,
    normalize_axis,
    unify_shapes,
)
from opdef.ops.shape.transpose import inverse
from opdef.ops.views import view_kernel

FILL_DTYPES = tuple(map(np.dtype, ["bool", "int8", "uint8", "int32", "int64", "float16"])) + INEXACT


def _plane_last(ndim: int, **dims: int) -> tuple[int, ...]:
    """The order of dims that puts the two that span the diagonal at the end."""
    if ndim < 2:
        raise InvalidArgumentError(f"X must have at least 2 dims, but it has {ndim}")
    plane = tuple(normalize_axis(dim, ndim, name) for name, dim in dims.items())
    if plane[0] == plane[1]:
        raise InvalidArgumentError(f"{' and '.join(dims)} must differ, but both are dim {plane[0]}")
    return (*(axis for axis in range(ndim) if axis not in plane), *plane)


def _diagonal_shape(shape: Shape, offset: int, **dims: int) -> Shape:
    *others, rows, columns = (shape[axis] for axis in _plane_last(len(shape), **dims))
    return (*others, max_dim(min_dim(rows + min(offset, 0), columns - max(offset, 0)), 0))


def matrices_and_diagonals(ndim: int, first: int, second: int) -> tuple[DimLabels, DimLabels]:
    """The labels of a tensor whose dims `first` and `second` span a diagonal, and those of the diagonals."""
    matrices = all_but((first, second), ndim)
    return matrices, (*(label for label in matrices if label is not None), None)


class Diagonal(OpMaker, type="diagonal", numpy="numpy.diagonal", linear_in=["X"], moves="copies"):
    """A view of a diagonal: the other dims in order, then the diagonal."""

    X = Input(arg="a")
    Out = Output()
    offset: int = Attr(0, doc="A positive offset moves along `axis2`.")
    axis1: Axis = Attr(0)
    axis2: Axis = Attr(1)


@infer_shape(Diagonal)
def infer_diagonal(X: TensorMeta, *, offset: int, axis1: int, axis2: int) -> TensorMeta:
    return TensorMeta(_diagonal_shape(X.shape, offset, axis1=axis1, axis2=axis2), X.dtype)


@view_kernel(Diagonal)
def diagonal(ctx: KernelContext, X: Array, *, offset: int, axis1: int, axis2: int) -> Array:
    matrices = ctx.xp.permute_dims(X, _plane_last(X.ndim, axis1=axis1, axis2=axis2))
    rows, columns = matrices.shape[-2:]
    return ctx.xp.linalg.diagonal(matrices, offset=max(-rows, min(offset, columns)))


@axis_rule(Diagonal)
def diagonal_labels(X: TensorMeta, *, offset: int, axis1: int, axis2: int) -> Labels:
    matrices, diagonals = matrices_and_diagonals(X.ndim, axis1, axis2)
    return Labels(X=matrices, Out=diagonals)


class DiagonalGradOpMaker(GradOpMaker, op=Diagonal):
    def apply(self, op: ForwardOp) -> Gradients:
        grad = op.grad("Out")
        grad = grad.astype("float32") if grad.dtype == "bfloat16" else grad
        zeros = ops.zero_gradient(op.X.shape, grad.dtype)
        return {"X": FillDiagonalTensor.call(zeros, grad, op.offset, op.axis1, op.axis2)}


class FillDiagonalTensor(OpMaker, type="fill_diagonal_tensor", linear_in=["X Y"], in_place=True, moves="copies"):
    """A copy of `x` with `y` on a diagonal."""

    X = Input(dtypes=FILL_DTYPES)
    Y = Input(dtypes=FILL_DTYPES, doc="Its shape is the other dims of `x` in order, then the diagonal's length.")
    Out = Output()
    offset: int = Attr(0, doc="A positive offset moves along `dim2`. Past the edge the diagonal is empty.")
    dim1: Axis = Attr(0)
    dim2: Axis = Attr(1)


@infer_shape(FillDiagonalTensor)
def infer_fill_diagonal_tensor(X: TensorMeta, Y: TensorMeta, *, offset: int, dim1: int, dim2: int) -> TensorMeta:
    expected = _diagonal_shape(X.shape, offset, dim1=dim1, dim2=dim2)
    if unify_shapes(expected, Y.shape) is None:
        raise InvalidArgumentError(
            f"Y must have shape {format_shape(expected)} to fill that diagonal of {format_shape(X.shape)}, "
            f"but it has shape {format_shape(Y.shape)}"
        )
    return X


@kernel(FillDiagonalTensor, backend="any")
def fill_diagonal_tensor(ctx: KernelContext, X: Array, Y: Array, *, offset: int, dim1: int, dim2: int) -> Array:
    xp, order = ctx.xp, _plane_last(X.ndim, dim1=dim1, dim2=dim2)
    *others, rows, columns = (X.shape[axis] for axis in order)
    # With the plane flattened, a diagonal is a slice with a step of one row and one column.
    flat = xp.reshape(xp.asarray(xp.permute_dims(X, order), copy=True), (*others, rows * columns))
    if length := Y.shape[-1]:
        first = offset if offset >= 0 else -offset * columns
        flat[..., first : first + (length - 1) * (columns + 1) + 1 : columns + 1] = Y
    return xp.permute_dims(xp.reshape(flat, (*others, rows, columns)), inverse(order))


@axis_rule(FillDiagonalTensor)
def fill_diagonal_labels(X: TensorMeta, Y: TensorMeta, *, offset: int, dim1: int, dim2: int) -> Labels:
    matrices, diagonals = matrices_and_diagonals(X.ndim, dim1, dim2)
    return Labels(X=matrices, Y=diagonals, Out=matrices)


class FillDiagonalTensorGradOpMaker(GradOpMaker, op=FillDiagonalTensor):
    def apply(self, op: ForwardOp) -> Gradients:
        grad = op.grad("Out")
        return {
            "X": FillDiagonalTensor.call(grad, ops.zero_gradient(op.Y.shape, grad.dtype), **op.attrs),
            "Y": Diagonal.call(grad, op.offset, op.dim1, op.dim2),
        }


@samples(FillDiagonalTensor)
def fill_diagonal_tensor_samples(draw: Draw) -> Samples:
    yield {"X": draw(3, 4), "Y": draw(3)}
    yield {"X": draw(2, 3), "Y": draw(1), "offset": 2}
    yield {"X": draw(4, 2, 3), "Y": draw(2, 2), "offset": -1, "dim1": -1, "dim2": 0}
    yield {"X": draw(2, 3), "Y": draw(0), "offset": 5}
    yield {"X": draw(0, 3, 3), "Y": draw(0, 3), "dim1": 1, "dim2": 2}
