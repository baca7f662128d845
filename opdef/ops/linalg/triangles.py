"""The triangles and diagonals of matrices."""

from __future__ import annotations

from opdef import (
    Attr,
    Axis,
    DimAttr,
    Draw,
    DTypeAttr,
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
    Array,
    DimLike,
    DType,
    Gradients,
    Labels,
    OperandLike,
    Samples,
    axis_rule,
    bounds,
    normalize_axes,
    plain_function,
    to_array,
)
from opdef.ops.math.sum import infer_sum
from opdef.ops.shape.diagonal import infer_diagonal, matrices_and_diagonals
from opdef.ops.shape.transpose import inverse


def within(k: int, rows: int, columns: int) -> int:
    """The diagonal `k`, or the first one past the edge if it lies further out."""
    return max(-rows, min(k, columns))


class Triangular(OpMaker, linear_in=["X"], moves="pads"):
    X = Input("... M N", arg="m")
    Out = Output("... M N")
    k: int = Attr(0, doc="The last diagonal that is kept: 0 is the main one, and positive ones lie above it.")


class Tril(Triangular, type="tril", numpy="numpy.tril"):
    """The lower triangle of each matrix, with zeros above it."""


@kernel(Tril, backend="any")
def tril(ctx: KernelContext, X: Array, *, k: int) -> Array:
    return ctx.xp.tril(X, k=within(k, *X.shape[-2:]))


class TrilGradOpMaker(GradOpMaker, op=Tril):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Tril.call(op.grad("Out"), op.k)}


class Triu(Triangular, type="triu", numpy="numpy.triu"):
    """The upper triangle of each matrix, with zeros below it."""


@kernel(Triu, backend="any")
def triu(ctx: KernelContext, X: Array, *, k: int) -> Array:
    return ctx.xp.triu(X, k=within(k, *X.shape[-2:]))


class TriuGradOpMaker(GradOpMaker, op=Triu):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Triu.call(op.grad("Out"), op.k)}


class Eye(OpMaker, type="eye", differentiable=False):
    """A matrix with ones on a diagonal and zeros elsewhere. Its sizes may be symbolic."""

    Out = Output()
    N: DimAttr = Attr(doc="The number of rows.")
    M: DimAttr | None = Attr(None, doc="The number of columns; by default `N`.")
    k: int = Attr(0, doc="The diagonal: 0 is the main one, and positive ones lie above it.")
    dtype: DTypeAttr = Attr("float64")


@infer_shape(Eye)
def infer_eye(*, N: DimLike, M: DimLike | None, k: int, dtype: DType) -> TensorMeta:
    for name, size in (("N", N), ("M", M)):
        if size is not None and bounds(size)[1] < 0:
            raise InvalidArgumentError(f"attr {name} is a size, so it cannot be {size}")
    return TensorMeta((N, N if M is None else M), dtype)


@kernel(Eye, backend="any")
def eye(ctx: KernelContext, *, N: int, M: int | None, k: int, dtype: DType) -> Array:
    shape = ctx.out.shape
    return ctx.xp.eye(*shape, k=within(k, *shape), dtype=ctx.zeros((), dtype).dtype, device=ctx.device)


@samples(Eye)
def eye_samples(draw: Draw) -> Samples:
    yield {"N": 3, "dtype": draw.dtype}
    yield {"N": 2, "M": 4, "k": 1, "dtype": draw.dtype}
    yield {"N": 0, "M": 2, "k": -1, "dtype": draw.dtype}


class DiagEmbed(OpMaker, type="diag_embed", linear_in=["X"], moves="pads"):
    """Square matrices with the last dim of `x` on a diagonal, and zeros elsewhere."""

    X = Input("*S N")
    Out = Output()
    offset: int = Attr(0, doc="A positive offset moves along `dim2`. The matrices grow to make room.")
    dim1: Axis = Attr(-2, doc="The dim of the result that holds the rows.")
    dim2: Axis = Attr(-1, doc="The dim of the result that holds the columns.")


def _moving_plane_to(dim1: int, dim2: int, ndim: int) -> tuple[int, ...]:
    """The permutation that takes the last two dims to `dim1` and `dim2`."""
    plane = normalize_axes((dim1, dim2), ndim, "(dim1, dim2)")
    return inverse((*(axis for axis in range(ndim) if axis not in plane), *plane))


@infer_shape(DiagEmbed)
def infer_diag_embed(X: TensorMeta, *, offset: int, dim1: int, dim2: int) -> TensorMeta:
    size = X.shape[-1] + abs(offset)
    shape = (*X.shape[:-1], size, size)
    return TensorMeta(tuple(shape[axis] for axis in _moving_plane_to(dim1, dim2, len(shape))), X.dtype)


@axis_rule(DiagEmbed)
def diag_embed_labels(X: TensorMeta, *, offset: int, dim1: int, dim2: int) -> Labels:
    matrices, diagonals = matrices_and_diagonals(X.ndim + 1, dim1, dim2)
    return Labels(X=diagonals, Out=matrices)


@kernel(DiagEmbed, backend="any")
def diag_embed(ctx: KernelContext, X: Array, *, offset: int, dim1: int, dim2: int) -> Array:
    batch, size = X.shape[:-1], X.shape[-1] + abs(offset)
    flat = ctx.zeros((*batch, size * size), ctx.out.dtype)
    if length := X.shape[-1]:
        first = offset if offset >= 0 else -offset * size
        flat[..., first : first + (length - 1) * (size + 1) + 1 : size + 1] = X
    return ctx.xp.permute_dims(ctx.xp.reshape(flat, (*batch, size, size)), _moving_plane_to(dim1, dim2, X.ndim + 1))


class DiagEmbedGradOpMaker(GradOpMaker, op=DiagEmbed):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": ops.diagonal(op.grad("Out"), op.offset, op.dim1, op.dim2)}


@samples(DiagEmbed)
def diag_embed_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "offset": -1, "dim1": 2, "dim2": 0}


@plain_function
def diag(v: OperandLike, k: int = 0) -> Operand:
    """Makes a diagonal matrix from a vector, or takes the diagonal of a matrix, as `numpy.diag` does.

    For a batch, use `diag_embed` or `diagonal`.
    """
    rank = v.ndim if isinstance(v, Operand) else to_array(v, "v").ndim
    if rank not in (1, 2):
        raise InvalidArgumentError(
            f"v must be a vector or a matrix, but it has {rank} dims; ops.diag_embed and ops.diagonal take batches"
        )
    return ops.diag_embed(v, k) if rank == 1 else ops.diagonal(v, k)


class Trace(OpMaker, type="trace", numpy="numpy.trace", linear_in=["X"]):
    """The sum of a diagonal. As in `numpy.trace`, a batch of matrices needs `axis1=-2, axis2=-1`."""

    X = Input(arg="a")
    Out = Output()
    offset: int = Attr(0, doc="A positive offset moves along `axis2`.")
    axis1: int = Attr(0)
    axis2: int = Attr(1)
    dtype: DTypeAttr | None = Attr(None, doc="Of the result; by default the input's, or 64 bits for integers.")


@infer_shape(Trace)
def infer_trace(X: TensorMeta, *, offset: int, axis1: int, axis2: int, dtype: DType | None) -> TensorMeta:
    return infer_sum(infer_diagonal(X, offset=offset, axis1=axis1, axis2=axis2), axis=-1, keepdims=False, dtype=dtype)


@composite(Trace)
def trace(X: Operand, *, offset: int, axis1: int, axis2: int, dtype: DType | None) -> Operand:
    return ops.sum(ops.diagonal(X, offset, axis1, axis2), -1, dtype)


@samples(Trace)
def trace_samples(draw: Draw) -> Samples:
    yield {"X": draw(3, 3)}
    yield {"X": draw(2, 3, 4), "offset": 1, "axis1": -2, "axis2": -1}
