"""Powers, square roots and reciprocals."""

import numpy as np

from opdef import (
    COMPLEX,
    FLOATING,
    NONZERO,
    POSITIVE,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    composite,
    kernel,
    ops,
    samples,
)
from opdef.extend import DIFFERENTIABLE, HALF, INTEGER, Array, Gradients, PlannedOp, Samples, real_scalar, rewrite
from opdef.ops.math.elementwise import Analytic, Binary, RealBinary, namespace_kernel, numeric_dtype
from opdef.ops.math.reduction import widened
from opdef.ops.promotion import inexact_dtype


class Pow(Binary, type="pow", numpy="numpy.power", promote=numeric_dtype):
    """`x1` to the power `x2`, elementwise. An integer to a negative integer power is refused."""

    X = Input("...", domain=POSITIVE, arg="x1", doc="A negative real base needs a whole exponent.")


namespace_kernel(Pow)


@kernel(Pow, backend="any", dtypes=INTEGER)
def integer_pow(ctx: KernelContext, X: Array, Y: Array) -> Array:
    if ctx.out.size and ctx.xp.any(Y < 0):
        raise InvalidArgumentError("Y holds a negative exponent, which integers cannot take; cast X to a float")
    power = ctx.xp.pow(X, Y)
    # JAX reads only six bits of the exponent, which makes 0 ** 64 one.
    return power if ctx.xp is np else ctx.xp.where((X == 0) & (Y != 0), X, power)


@kernel(Pow, backend="any", dtypes=COMPLEX)
def complex_pow(ctx: KernelContext, X: Array, Y: Array) -> Array:
    power = ctx.xp.pow(X, Y)
    # In PyTorch a complex 0 ** 0 is NaN.
    return power if ctx.xp is np else ctx.xp.where(Y == 0, ctx.asarray(1, ctx.out.dtype), power)


class PowGradOpMaker(GradOpMaker, op=Pow):
    def apply(self, op: ForwardOp) -> Gradients:
        # In half precision, y - 1 is rounded, and x ** (y - 1) can overflow where the slope does not.
        x, y, known = widened(op.X), widened(op.Y), op.Y.constant_value
        gradients: dict[str, Operand | None] = {"X": None, "Y": _exponent_gradient(op, x)}
        if op.needs("X"):
            slope = y * x ** (y - 1) if known is not None and known.all() else ScaledPow.call(y, x, y - 1)
            gradients["X"] = op.grad("Out") * slope.conj()
        return gradients


def _exponent_gradient(op: ForwardOp, x: Operand) -> Operand | None:
    """At a base of 0 the power is 0 for every positive exponent, so its slope is 0."""
    return op.grad("Out") * (op.Out * ops.log(ops.where(x == 0, 1, x))).conj() if op.needs("Y") else None


class ScaledPow(OpMaker, type="scaled_pow", internal=True):
    """`scale * x ** y`, and 0 wherever `scale` is, even if the power overflows.

    Each derivative of `pow` by its base has this form. Those past a whole exponent have a scale of 0.
    """

    Scale = Input("...", dtypes=DIFFERENTIABLE)
    X = Input("...", dtypes=DIFFERENTIABLE, domain=POSITIVE)
    Y = Input("...", dtypes=DIFFERENTIABLE)
    Out = Output("...")


@composite(ScaledPow)
def scaled_pow(Scale: Operand, X: Operand, Y: Operand) -> Operand:
    return Scale * X ** ops.where(Scale == 0, 0, Y)


class ScaledPowGradOpMaker(GradOpMaker, op=ScaledPow):
    def apply(self, op: ForwardOp) -> Gradients:
        x, y, grad = op.X, op.Y, op.grad("Out")
        return {
            "Scale": grad * (x**y).conj() if op.needs("Scale") else None,
            "X": grad * ScaledPow.call(op.Scale * y, x, y - 1).conj() if op.needs("X") else None,
            "Y": _exponent_gradient(op, x),
        }


@rewrite(Pow)
def small_power(op: PlannedOp) -> Operand | None:
    """Products are faster, and can be fused. Half precision would round each of several."""
    x: Operand = op.X
    match real_scalar(op.Y), x.dtype in FLOATING:
        case 1, _:
            return x
        case 2, _:
            return ops.square(x)
        case 3, True:
            return ops.square(x) * x
        case 4, True:
            return ops.square(ops.square(x))
        case -1, True:
            return 1 / x
    return None


@samples(Pow)
def pow_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, domain=POSITIVE), "Y": draw(3, domain=POSITIVE)}


class Sqrt(Analytic, type="sqrt", numpy="numpy.sqrt"):
    """The principal square root of each element."""

    X = Input("...", domain=POSITIVE)


namespace_kernel(Sqrt)


class SqrtGradOpMaker(GradOpMaker, op=Sqrt):
    def apply(self, op: ForwardOp) -> Gradients:
        # The root of -0.0 is -0.0; adding zero keeps the slope there from being -inf.
        return {"X": op.grad("Out") / (2 * op.Out.conj() + 0)}


class Square(OpMaker, type="square", numpy="numpy.square", promote=numeric_dtype):
    """Each element times itself."""

    X = Input("...")
    Out = Output("...")


namespace_kernel(Square)


class SquareGradOpMaker(GradOpMaker, op=Square):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * op.X.conj() * 2}


class Reciprocal(OpMaker, type="reciprocal", numpy="numpy.reciprocal"):
    """1 over each element. Integers are refused; `1 / x` takes them."""

    X = Input("...", dtypes=DIFFERENTIABLE, domain=NONZERO)
    Out = Output("...")


namespace_kernel(Reciprocal)


class ReciprocalGradOpMaker(GradOpMaker, op=Reciprocal):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": -op.grad("Out") * op.Out.conj() * op.Out.conj()}


class Hypot(RealBinary, type="hypot", numpy="numpy.hypot", promote=inexact_dtype):
    """`sqrt(x1**2 + x2**2)`, without overflow on the way. Its gradient at the origin is 0."""


namespace_kernel(Hypot)


class HypotGradOpMaker(GradOpMaker, op=Hypot):
    def apply(self, op: ForwardOp) -> Gradients:
        # In half precision the result is coarse near 0, and overflows soon.
        length = Hypot.call(widened(op.X), widened(op.Y)) if op.Out.dtype in HALF else op.Out
        length = ops.where(length == 0, 1, length)
        return {"X": op.grad("Out") * (op.X / length), "Y": op.grad("Out") * (op.Y / length)}

    def of_square(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * op.X, "Y": op.grad("Out") * op.Y}
