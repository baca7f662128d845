"""The error function."""

import math

from opdef import ops
from opdef.core import Array, KernelContext, kernel
from opdef.core.locks import imported
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.math.elementwise import Analytic


class Erf(Analytic, type="erf"):
    """The error function of each element."""


@kernel(Erf)
def erf(ctx: KernelContext, X: Array) -> Array:
    return ctx.astype(imported("scipy.special").erf(ctx.widen(X)), ctx.out.dtype)


class ErfGradOpMaker(GradOpMaker, op=Erf):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * (2 / math.sqrt(math.pi) * ops.exp(-(op.X * op.X))).conj()}
