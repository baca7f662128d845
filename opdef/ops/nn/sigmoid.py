"""The logistic function."""

from opdef import ForwardOp, GradOpMaker, Input, KernelContext, kernel
from opdef.extend import BOOL, REAL, Array, Gradients
from opdef.ops.math.elementwise import Analytic


class Sigmoid(Analytic, type="sigmoid", numpy="scipy.special.expit"):
    """`1 / (1 + exp(-x))` for each element. Value and gradient stay accurate in both tails."""

    X = Input("...", dtypes=BOOL + REAL)


@kernel(Sigmoid, backend="any")
def sigmoid(ctx: KernelContext, X: Array) -> Array:
    xp, wide = ctx.xp, ctx.widen(X)
    small = xp.exp(-xp.abs(wide))
    return ctx.astype(xp.where(wide < 0, small, 1.0) / (1 + small), ctx.out.dtype)


class SigmoidGradOpMaker(GradOpMaker, op=Sigmoid):
    def apply(self, op: ForwardOp) -> Gradients:
        # 1 - Out has no digits left for a large X.
        return {"X": op.grad("Out") * op.Out * Sigmoid.call(-op.X)}
