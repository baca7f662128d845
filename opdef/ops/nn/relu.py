"""The rectifier."""

from opdef import NONZERO, ForwardOp, GradOpMaker, Input, KernelContext, OpMaker, Output, kernel, ops
from opdef.extend import REAL, Array, Gradients


class Relu(OpMaker, type="relu"):
    """Each element, or 0 where it is negative. NaN stays NaN, and the gradient at 0 is 0."""

    X = Input("...", dtypes=REAL, domain=NONZERO)
    Out = Output("...")


@kernel(Relu, backend="any")
def relu(ctx: KernelContext, X: Array) -> Array:
    return ctx.xp.maximum(X, ctx.zeros((), ctx.out.dtype))


class ReluGradOpMaker(GradOpMaker, op=Relu):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": ops.where(op.Out == 0, 0, op.grad("Out"))}
