"""The error function, its complement and its inverse."""

import math

from opdef import Domain, ForwardOp, GradOpMaker, Input, KernelContext, Operand, kernel, ops
from opdef.extend import BOOL, REAL, Array, Gradients, imported
from opdef.ops.math.elementwise import Analytic


class Erf(Analytic, type="erf", numpy="scipy.special.erf"):
    """The error function of each element."""


@kernel(Erf)
def erf(ctx: KernelContext, X: Array) -> Array:
    return ctx.astype(imported("scipy.special").erf(ctx.widen(X)), ctx.out.dtype)


def _slope(x: Operand) -> Operand:
    return (2 / math.sqrt(math.pi) * ops.exp(-(x * x))).conj()


class ErfGradOpMaker(GradOpMaker, op=Erf):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * _slope(op.X)}


class Erfc(Analytic, type="erfc", numpy="scipy.special.erfc"):
    """`1 - erf(x)`, accurate where that is small."""


@kernel(Erfc)
def erfc(ctx: KernelContext, X: Array) -> Array:
    return ctx.astype(imported("scipy.special").erfc(ctx.widen(X)), ctx.out.dtype)


class ErfcGradOpMaker(GradOpMaker, op=Erfc):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": -op.grad("Out") * _slope(op.X)}


class Erfinv(Analytic, type="erfinv", numpy="scipy.special.erfinv"):
    """The inverse error function of each element. It is infinite at ±1, and NaN beyond."""

    X = Input("...", dtypes=BOOL + REAL, domain=Domain("between -1 and 1", lambda x: x / (1 + abs(x))))


@kernel(Erfinv)
def erfinv(ctx: KernelContext, X: Array) -> Array:
    return ctx.astype(imported("scipy.special").erfinv(ctx.in_double(X)), ctx.out.dtype)


class ErfinvGradOpMaker(GradOpMaker, op=Erfinv):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / _slope(op.Out)}
