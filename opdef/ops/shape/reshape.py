"""The same elements in another shape."""

import math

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
    ShapeAttr,
    TensorMeta,
    infer_shape,
    samples,
)
from opdef.extend import (
    Array,
    Gradients,
    Labels,
    PlannedOp,
    Samples,
    Shape,
    as_shape,
    axis_rule,
    format_shape,
    provably_differ,
    rewrite,
)
from opdef.ops.views import view_kernel


class Reshape(OpMaker, type="reshape", numpy="numpy.reshape", linear_in=["X"], moves="copies"):
    """The elements, read in row-major order, in another shape. A view where the strides allow."""

    X = Input(arg="a")
    Out = Output()
    shape: ShapeAttr = Attr(doc="One dim may be -1, and takes the size that is left.")


@infer_shape(Reshape)
def infer_reshape(X: TensorMeta, *, shape: Shape) -> TensorMeta:
    refusal = f"X has shape {format_shape(X.shape)}, which cannot become {format_shape(as_shape(shape))}"
    given = math.prod(dim for dim in shape if dim != -1)
    if shape.count(-1) > 1 or (-1 in shape and given == 0):
        raise InvalidArgumentError(f"{refusal}: the size of -1 is ambiguous")
    shape = tuple(X.size // given if dim == -1 else dim for dim in shape)
    if provably_differ(math.prod(shape), X.size):
        raise InvalidArgumentError(f"{refusal}: it has {X.size} elements")
    return TensorMeta(shape, X.dtype)


@view_kernel(Reshape)
def reshape(ctx: KernelContext, X: Array, *, shape: Shape) -> Array:
    return ctx.xp.reshape(X, ctx.out.shape)


@axis_rule(Reshape)
def reshape_labels(X: TensorMeta, *, shape: Shape) -> Labels:
    """A dim survives if it keeps its size and its stride."""
    before, after = (
        [(size, math.prod(dims[axis:])) if X.size != 0 else None for axis, size in enumerate(dims)]
        for dims in (X.shape, infer_reshape(X, shape=shape).shape)
    )
    return Labels(X=(..., *before), Out=(..., *(dim if dim in before else None for dim in after)), resized=["shape"])


@rewrite(Reshape)
def already_in_shape(op: PlannedOp) -> Operand | None:
    """Known zeros would act differently on infinity."""
    return op.X if op.X.shape == op.Out.shape and not op.X.known_zero else None


class ReshapeGradOpMaker(GradOpMaker, op=Reshape):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Reshape.call(op.grad("Out"), op.X.shape)}


@samples(Reshape)
def reshape_samples(draw: Draw) -> Samples:
    for given, shape in [((2, 3, 4), (4, 6)), ((2, 6), (2, -1, 3)), ((1, 1), ()), ((0, 3), (3, 0, 2))]:
        yield {"X": draw(*given), "shape": shape}
