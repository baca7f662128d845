"""Exponentials and logarithms."""

import math

from opdef import POSITIVE, Domain, ForwardOp, GradOpMaker, Input, ops
from opdef.extend import Gradients
from opdef.ops.math.elementwise import Analytic, RealBinary, namespace_kernel
from opdef.ops.promotion import inexact_dtype


class Exp(Analytic, type="exp", numpy="numpy.exp"):
    """e to the power of each element."""


namespace_kernel(Exp)


class ExpGradOpMaker(GradOpMaker, op=Exp):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * op.Out.conj()}


class Log(Analytic, type="log", numpy="numpy.log"):
    """The natural logarithm of each element."""

    X = Input("...", domain=POSITIVE)


namespace_kernel(Log)


class LogGradOpMaker(GradOpMaker, op=Log):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / op.X.conj()}


class Expm1(Analytic, type="expm1", numpy="numpy.expm1"):
    """`exp(x) - 1`, accurate near 0."""


namespace_kernel(Expm1)


class Expm1GradOpMaker(GradOpMaker, op=Expm1):
    def apply(self, op: ForwardOp) -> Gradients:
        # Out + 1 has no digits left for a very negative X.
        return {"X": op.grad("Out") * Exp.call(op.X).conj()}


class Log1p(Analytic, type="log1p", numpy="numpy.log1p"):
    """`log(1 + x)`, accurate for a real `x` near 0."""

    X = Input("...", domain=Domain("above -1, or complex", lambda x: POSITIVE.draw(x) - 1))


namespace_kernel(Log1p)


class Log1pGradOpMaker(GradOpMaker, op=Log1p):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / (1 + op.X.conj())}


class Log2(Analytic, type="log2", numpy="numpy.log2"):
    """The logarithm to base 2 of each element."""

    X = Input("...", domain=POSITIVE)


namespace_kernel(Log2)


class Log2GradOpMaker(GradOpMaker, op=Log2):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / op.X.conj() / math.log(2)}


class Log10(Analytic, type="log10", numpy="numpy.log10"):
    """The logarithm to base 10 of each element."""

    X = Input("...", domain=POSITIVE)


namespace_kernel(Log10)


class Log10GradOpMaker(GradOpMaker, op=Log10):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / op.X.conj() / math.log(10)}


class LogAddExp(RealBinary, type="logaddexp", numpy="numpy.logaddexp", promote=inexact_dtype):
    """`log(exp(x1) + exp(x2))`, without overflow. Equal infinities share the gradient evenly."""


namespace_kernel(LogAddExp)


class LogAddExpGradOpMaker(GradOpMaker, op=LogAddExp):
    def apply(self, op: ForwardOp) -> Gradients:
        lead = ops.where(ops.isinf(op.X) & (op.X == op.Y), 0, op.X - op.Y)
        return {"X": op.grad("Out") * ops.sigmoid(lead), "Y": op.grad("Out") * ops.sigmoid(-lead)}
