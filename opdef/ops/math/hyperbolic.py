"""Hyperbolic functions and their inverses."""

from opdef import POSITIVE, Domain, ForwardOp, GradOpMaker, Input, ops
from opdef.extend import Gradients, is_complex
from opdef.ops.math.elementwise import Analytic, namespace_kernel
from opdef.ops.math.trigonometric import WITHIN_ONE, cos_of_arcsin


class Sinh(Analytic, type="sinh", numpy="numpy.sinh"):
    """The hyperbolic sine of each element."""


namespace_kernel(Sinh)


class SinhGradOpMaker(GradOpMaker, op=Sinh):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * Cosh.call(op.X).conj()}


class Cosh(Analytic, type="cosh", numpy="numpy.cosh"):
    """The hyperbolic cosine of each element."""


namespace_kernel(Cosh)


class CoshGradOpMaker(GradOpMaker, op=Cosh):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * Sinh.call(op.X).conj()}


class Tanh(Analytic, type="tanh", numpy="numpy.tanh"):
    """The hyperbolic tangent of each element."""


namespace_kernel(Tanh)


class TanhGradOpMaker(GradOpMaker, op=Tanh):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * (1 - op.Out * op.Out).conj()}


class Arcsinh(Analytic, type="arcsinh", numpy="numpy.arcsinh"):
    """The inverse hyperbolic sine of each element."""


namespace_kernel(Arcsinh, "asinh")


class ArcsinhGradOpMaker(GradOpMaker, op=Arcsinh):
    def apply(self, op: ForwardOp) -> Gradients:
        x = op.X
        # arcsinh(x) is -i arcsin(ix). Multiplying by 1j would lose the zero's sign, which picks a side of the cut.
        root = cos_of_arcsin(ops.complex(-x.imag, x.real)) if is_complex(x.dtype) else ops.hypot(x, 1)
        return {"X": op.grad("Out") / root.conj()}


class Arccosh(Analytic, type="arccosh", numpy="numpy.arccosh"):
    """The inverse hyperbolic cosine of each element."""

    X = Input("...", domain=Domain("at least 1, or complex", lambda x: POSITIVE.draw(x) + 1))


namespace_kernel(Arccosh, "acosh")


class ArccoshGradOpMaker(GradOpMaker, op=Arccosh):
    def apply(self, op: ForwardOp) -> Gradients:
        # Subtracting -1 keeps the sign of a zero imaginary part, which picks a side of the cut.
        return {"X": op.grad("Out") / (ops.sqrt(op.X - 1) * ops.sqrt(op.X - -1)).conj()}


class Arctanh(Analytic, type="arctanh", numpy="numpy.arctanh"):
    """The inverse hyperbolic tangent of each element."""

    X = Input("...", domain=WITHIN_ONE)


namespace_kernel(Arctanh, "atanh")


class ArctanhGradOpMaker(GradOpMaker, op=Arctanh):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / (1 - op.X.conj()) / (1 + op.X.conj())}
