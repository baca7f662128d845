"""Basic indexing, which `x[...]` builds."""

from typing import Any

from opdef import (
    Attr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    ShapeAttr,
    TensorMeta,
    infer_shape,
    kernel,
    samples,
)
from opdef.extend import (
    BOOL,
    DIFFERENTIABLE,
    Array,
    Gradients,
    Labels,
    Samples,
    Shape,
    axis_rule,
    format_shape,
    unify_shapes,
)
from opdef.ops.shape.index import FULL, Index, IndexAttr, array_index, index_labels, indexed_shape
from opdef.ops.views import view_kernel


class Slice(OpMaker, type="slice", linear_in=["X"], moves="copies"):
    """The view `x[index]`."""

    X = Input()
    Out = Output()
    index: IndexAttr = Attr(doc='Integers, slices, None and ..., or their text, as in ["...", "1:-1", 0].')


@infer_shape(Slice)
def infer_slice(X: TensorMeta, *, index: Index) -> TensorMeta:
    return TensorMeta(indexed_shape(X.shape, index), X.dtype)


@view_kernel(Slice)
def slice_view(ctx: KernelContext, X: Array, *, index: Index) -> Array:
    return X[array_index(index, X.shape)]


@axis_rule(Slice)
def slice_labels(X: TensorMeta, *, index: Index) -> Labels:
    whole, part = index_labels(index, X.shape)
    return Labels(X=whole, Out=part, batched={"index": (FULL, *index)})


class SliceGradOpMaker(GradOpMaker, op=Slice):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": SliceGrad.call(op.grad("Out"), op.index, op.X.shape)}


class SliceGrad(OpMaker, type="slice_grad", linear_in=["Out_GRAD"], internal=True, moves="pads"):
    """Zeros of `shape`, with the input at `index`."""

    Out_GRAD = Input(dtypes=(*DIFFERENTIABLE, *BOOL))
    X_GRAD = Output()
    index: IndexAttr = Attr()
    shape: ShapeAttr = Attr()


@infer_shape(SliceGrad)
def infer_slice_grad(Out_GRAD: TensorMeta, *, index: Index, shape: Shape) -> TensorMeta:
    expected = indexed_shape(shape, index)
    if unify_shapes(expected, Out_GRAD.shape) is None:
        raise InvalidArgumentError(
            f"Out@GRAD must have shape {format_shape(expected)}, not {format_shape(Out_GRAD.shape)}"
        )
    return TensorMeta(shape, Out_GRAD.dtype)


@kernel(SliceGrad, backend="any")
def slice_grad(ctx: KernelContext, Out_GRAD: Array, *, index: Index, shape: tuple[int, ...]) -> Array:
    out = ctx.zeros(shape, ctx.out.dtype)
    # The array API standard does not allow None in an index that is assigned to.
    where = tuple(entry for entry in array_index(index, shape) if entry is not None)
    out[where] = ctx.xp.reshape(Out_GRAD, out[where].shape)
    return out


@axis_rule(SliceGrad)
def slice_grad_labels(Out_GRAD: TensorMeta, *, index: Index, shape: Shape) -> Labels:
    whole, part = index_labels(index, shape)
    return Labels(Out_GRAD=part, X_GRAD=whole, resized=["shape"], batched={"index": (FULL, *index)})


class SliceGradGradOpMaker(GradOpMaker, op=SliceGrad):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"Out_GRAD": Slice.call(op.grad("X_GRAD"), op.index)}


SAMPLE_INDICES = [("::-2", None, "1:"), ("...", -1), (1, 2), ("2:1",), ("-9:9", "3:0:-1")]


@samples(Slice)
def slice_samples(draw: Draw) -> Samples:
    for index in SAMPLE_INDICES:
        yield {"X": draw(3, 4), "index": index}


@samples(SliceGrad)
def slice_grad_samples(draw: Draw) -> Samples:
    for index in SAMPLE_INDICES:
        shape: tuple[Any, ...] = indexed_shape((3, 4), SliceGrad.schema.attrs["index"].parse(index))
        yield {"Out_GRAD": draw(*shape), "index": index, "shape": (3, 4)}
