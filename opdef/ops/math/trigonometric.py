"""Trigonometric functions and their inverses, in radians.

On a branch cut the sign of a zero picks the side, for the gradient as for the value.
"""

from opdef import Domain, ForwardOp, GradOpMaker, Input, Operand, ops
from opdef.extend import Gradients, is_complex
from opdef.ops.math.elementwise import Analytic, RealBinary, namespace_kernel
from opdef.ops.promotion import inexact_dtype

WITHIN_ONE = Domain("between -1 and 1, or complex", lambda x: 0.9 * x / (1 + abs(x)))
OFF_THE_POLES = Domain("not an odd multiple of π/2", WITHIN_ONE.draw)


class Sin(Analytic, type="sin", numpy="numpy.sin"):
    """The sine of each element."""


namespace_kernel(Sin)


class SinGradOpMaker(GradOpMaker, op=Sin):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * Cos.call(op.X).conj()}


class Cos(Analytic, type="cos", numpy="numpy.cos"):
    """The cosine of each element."""


namespace_kernel(Cos)


class CosGradOpMaker(GradOpMaker, op=Cos):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": -op.grad("Out") * Sin.call(op.X).conj()}


class Tan(Analytic, type="tan", numpy="numpy.tan"):
    """The tangent of each element."""

    X = Input("...", domain=OFF_THE_POLES)


namespace_kernel(Tan)


class TanGradOpMaker(GradOpMaker, op=Tan):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * (1 + op.Out * op.Out).conj()}


def cos_of_arcsin(x: Operand) -> Operand:
    """`sqrt(1 - x**2)`, accurate near ±1 and on the side of the cut that `arcsin` takes."""
    if is_complex(x.dtype):
        # Subtracting a real number keeps the sign of a zero imaginary part; adding one does not.
        return ops.sqrt(-(x - 1)) * ops.sqrt(x - -1)
    return ops.sqrt((1 - x) * (1 + x))


class Arcsin(Analytic, type="arcsin", numpy="numpy.arcsin"):
    """The inverse sine of each element."""

    X = Input("...", domain=WITHIN_ONE)


namespace_kernel(Arcsin, "asin")


class ArcsinGradOpMaker(GradOpMaker, op=Arcsin):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / cos_of_arcsin(op.X).conj()}


class Arccos(Analytic, type="arccos", numpy="numpy.arccos"):
    """The inverse cosine of each element."""

    X = Input("...", domain=WITHIN_ONE)


namespace_kernel(Arccos, "acos")


class ArccosGradOpMaker(GradOpMaker, op=Arccos):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": -op.grad("Out") / cos_of_arcsin(op.X).conj()}


class Arctan(Analytic, type="arctan", numpy="numpy.arctan"):
    """The inverse tangent of each element."""


namespace_kernel(Arctan, "atan")


class ArctanGradOpMaker(GradOpMaker, op=Arctan):
    def apply(self, op: ForwardOp) -> Gradients:
        # 1 + X**2 is divided out factor by factor, since it overflows long before the gradient does.
        if is_complex(op.X.dtype):
            return {"X": op.grad("Out") / (op.X.conj() + 1j) / (op.X.conj() - 1j)}
        length = ops.hypot(op.X, 1)
        return {"X": op.grad("Out") / length / length}


class Arctan2(RealBinary, type="arctan2", numpy="numpy.arctan2", promote=inexact_dtype):
    """The angle of the point whose y is `x1` and whose x is `x2`. Its gradient at the origin is NaN."""


namespace_kernel(Arctan2, "atan2")


class Arctan2GradOpMaker(GradOpMaker, op=Arctan2):
    def apply(self, op: ForwardOp) -> Gradients:
        length = ops.hypot(op.X, op.Y)
        scaled = op.grad("Out") / length
        return {"X": scaled * (op.Y / length), "Y": -scaled * (op.X / length)}
