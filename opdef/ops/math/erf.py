"""The error function."""

import math

from opdef import ops
from opdef.core import Array, KernelContext, kernel
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.math.elementwise import Analytic


class Erf(Analytic, type="erf"):
    """The error function of each element."""


@kernel(Erf)
def erf(ctx: KernelContext, X: Array) -> Array:
    from scipy import special

    return ctx.astype(special.erf(ctx.widen(X)), ctx.out.dtype)


class ErfGradOpMaker(GradOpMaker, op=Erf):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * (2 / math.sqrt(math.pi) * ops.exp(-(op.X * op.X))).conj()}
