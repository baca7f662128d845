"""Adding and removing dims of size 1."""

from collections.abc import Sequence

from opdef import (
    Attr,
    Axes,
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
    UnimplementedError,
    infer_shape,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    Gradients,
    Labels,
    Samples,
    all_but,
    axis_rule,
    format_shape,
    normalize_axes,
    provably_differ,
)
from opdef.ops.views import view_kernel


class ExpandDims(OpMaker, type="expand_dims", numpy="numpy.expand_dims", linear_in=["X"], moves="copies"):
    """A view with new dims of size 1."""

    X = Input(arg="a")
    Out = Output()
    axis: Axis | Sequence[Axis] = Attr(doc="Where the new dims are in the result.")


@infer_shape(ExpandDims)
def infer_expand_dims(X: TensorMeta, *, axis: int | Sequence[int]) -> TensorMeta:
    ndim = X.ndim + (1 if isinstance(axis, int) else len(axis))
    new, old = normalize_axes(axis, ndim), iter(X.shape)
    return TensorMeta(tuple(1 if index in new else next(old) for index in range(ndim)), X.dtype)


class Squeeze(OpMaker, type="squeeze", numpy="numpy.squeeze", linear_in=["X"], moves="copies"):
    """A view without some dims of size 1."""

    X = Input(arg="a")
    Out = Output()
    axis: Axes = Attr(None, doc="None removes all dims of size 1. It is refused if a symbolic dim might be 1.")


@infer_shape(Squeeze)
def infer_squeeze(X: TensorMeta, *, axis: int | Sequence[int] | None) -> TensorMeta:
    shape = format_shape(X.shape)
    maybe_one = [index for index, dim in enumerate(X.shape) if not provably_differ(dim, 1)]
    removed = maybe_one if axis is None else normalize_axes(axis, X.ndim)
    for index in removed:
        if index not in maybe_one:
            raise InvalidArgumentError(f"dim {index} of X must have size 1, but X has shape {shape}")
        if axis is None and X.shape[index] != 1:
            raise UnimplementedError(f"X has shape {shape}, and {X.shape[index]} may or may not be 1; pass axis")
    return TensorMeta(tuple(dim for index, dim in enumerate(X.shape) if index not in removed), X.dtype)


@axis_rule(Squeeze)
def squeeze_labels(X: TensorMeta, *, axis: Axes) -> Labels:
    """The dims are spelled out, because a piece or a batch may have one more of size 1."""
    removed = tuple(at for at, dim in enumerate(X.shape) if dim == 1) if axis is None else normalize_axes(axis, X.ndim)
    dims = all_but(removed, X.ndim)
    return Labels(X=dims, Out=[label for label in dims if label is not None], attrs={"axis": removed})


@view_kernel(ExpandDims)
@view_kernel(Squeeze)
def with_inferred_shape(ctx: KernelContext, X: Array, *, axis: object) -> Array:
    return ctx.xp.reshape(X, ctx.out.shape)


class ExpandDimsGradOpMaker(GradOpMaker, op=ExpandDims):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": ops.reshape(op.grad("Out"), op.X.shape)}


class SqueezeGradOpMaker(ExpandDimsGradOpMaker, op=Squeeze):
    pass


@samples(ExpandDims)
def expand_dims_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "axis": 1}
    yield {"X": draw(2), "axis": (-1, 0)}


@samples(Squeeze)
def squeeze_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 1, 3), "axis": 1}
    yield {"X": draw(1, 2, 1), "axis": (-1, 0)}
