"""Repeating a tensor along new dims and dims of size 1."""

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
    samples,
)
from opdef.extend import Array, Gradients, Labels, Samples, Shape, axis_rule, format_shape, may_broadcast_to
from opdef.ops.views import view_kernel


class BroadcastTo(OpMaker, type="broadcast_to", numpy="numpy.broadcast_to", linear_in=["X"], moves="copies"):
    """A view that repeats the input to fill `shape`."""

    X = Input(arg="array")
    Out = Output()
    shape: ShapeAttr = Attr()


@infer_shape(BroadcastTo)
def infer_broadcast_to(X: TensorMeta, *, shape: Shape) -> TensorMeta:
    if -1 in shape or not may_broadcast_to(X.shape, shape):
        raise InvalidArgumentError(
            f"X has shape {format_shape(X.shape)}, which does not broadcast to {format_shape(shape)}"
        )
    return TensorMeta(shape, X.dtype)


@view_kernel(BroadcastTo)
def broadcast_to(ctx: KernelContext, X: Array, *, shape: Shape) -> Array:
    return ctx.xp.broadcast_to(X, shape)


@axis_rule(BroadcastTo)
def broadcast_labels(X: TensorMeta, *, shape: Shape) -> Labels:
    return Labels(X="...", Out="...", resized=["shape"])


class BroadcastToGradOpMaker(GradOpMaker, op=BroadcastTo):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out")}


@samples(BroadcastTo)
def broadcast_to_samples(draw: Draw) -> Samples:
    for given, shape in [((3, 1), (2, 3, 4)), ((), (3,)), ((2, 3), (2, 3)), ((1, 3), (0, 3))]:
        yield {"X": draw(*given), "shape": shape}
