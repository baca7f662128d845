"""The exponential and the logarithm."""

from opdef.core import Input
from opdef.core.domains import POSITIVE
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.math.elementwise import Analytic, namespace_kernel


class Exp(Analytic, type="exp"):
    """e to the power of each element."""


namespace_kernel(Exp)


class ExpGradOpMaker(GradOpMaker, op=Exp):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * op.Out.conj()}


class Log(Analytic, type="log"):
    """The natural logarithm of each element."""

    X = Input("...", domain=POSITIVE)


namespace_kernel(Log)


class LogGradOpMaker(GradOpMaker, op=Log):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / op.X.conj()}
