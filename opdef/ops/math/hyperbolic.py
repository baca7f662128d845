"""Hyperbolic functions."""

from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.math.elementwise import Analytic, namespace_kernel


class Tanh(Analytic, type="tanh"):
    """The hyperbolic tangent of each element."""


namespace_kernel(Tanh)


class TanhGradOpMaker(GradOpMaker, op=Tanh):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * (1 - op.Out * op.Out).conj()}
