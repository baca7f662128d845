"""Ops that pass their input on unchanged."""

from opdef import ForwardOp, GradOpMaker, Input, KernelContext, Operand, OpMaker, Output, TensorMeta
from opdef.extend import Array, Gradients, Labels, PlannedOp, axis_rule, rewrite
from opdef.ops.views import view_kernel


class StopGradient(OpMaker, type="stop_gradient", differentiable=False):
    """The input, which `gradients` treats as a constant from here on."""

    X = Input("...")
    Out = Output("...")


@view_kernel(StopGradient)
def stop_gradient(ctx: KernelContext, X: Array) -> Array:
    return X


class MatchShape(OpMaker, type="match_shape", internal=True, moves="copies"):
    """The input, once it is known to have the shape of `like`."""

    X = Input("*S")
    Like = Input("*S", shape_only=True, doc="Only its shape is read, so it need not be computed.")
    Out = Output("*S")


@view_kernel(MatchShape)
def match_shape(ctx: KernelContext, X: Array, Like: TensorMeta) -> Array:
    return X


@axis_rule(MatchShape)
def match_shape_labels(X: TensorMeta, Like: TensorMeta) -> Labels:
    return Labels(X="...", Like="...", Out="...")


class MatchShapeGradOpMaker(GradOpMaker, op=MatchShape):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out")}


@rewrite(StopGradient)
@rewrite(MatchShape)
def the_input_itself(op: PlannedOp) -> Operand | None:
    """Gradients are built and shapes checked by now. Known zeros would act differently on infinity."""
    return None if op.X.known_zero else op.X
