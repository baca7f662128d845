"""The error function."""

import math

from opdef import ForwardOp, GradOpMaker, KernelContext, kernel, ops
from opdef.extend import Array, Gradients, imported
from opdef.ops.math.elementwise import Analytic


class Erf(Analytic, type="erf"):
    """The error function of each element."""


@kernel(Erf)
def erf(ctx: KernelContext, X: Array) -> Array:
    return ctx.astype(imported("scipy.special").erf(ctx.widen(X)), ctx.out.dtype)


class ErfGradOpMaker(GradOpMaker, op=Erf):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * (2 / math.sqrt(math.pi) * ops.exp(-(op.X * op.X))).conj()}
