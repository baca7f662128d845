"""The absolute value and the sign."""

from opdef import ops
from opdef.core import Array, Input, KernelContext, OpMaker, Output, kernel, real_of
from opdef.core.domains import NONZERO
from opdef.core.dtypes import BOOL, REAL, is_complex
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.math.elementwise import namespace_kernel


class Abs(OpMaker, type="abs"):
    """The magnitude of each element. Its gradient at 0 is 0."""

    X = Input("...", domain=NONZERO)
    Out = Output("...", dtype=real_of(X))


namespace_kernel(Abs)


@kernel(Abs, backend="any", dtypes=BOOL)
def abs_of_bool(ctx: KernelContext, X: Array) -> Array:
    return ctx.xp.asarray(X, copy=True)


class AbsGradOpMaker(GradOpMaker, op=Abs):
    def apply(self, op: ForwardOp) -> Gradients:
        direction = op.X / ops.where(op.Out == 0, 1, op.Out) if is_complex(op.X.dtype) else ops.sign(op.X)
        return {"X": op.grad("Out") * direction}


class Sign(OpMaker, type="sign", differentiable=False):
    """-1, 0 or 1 for each element, and NaN for NaN."""

    X = Input("...", dtypes=REAL)
    Out = Output("...")


namespace_kernel(Sign)
