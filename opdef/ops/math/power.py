"""Powers, square roots and reciprocals."""

from opdef import ops
from opdef.core import (
    Array,
    Draw,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    Samples,
    kernel,
    samples,
)
from opdef.core.domains import NONZERO, POSITIVE
from opdef.core.dtypes import DIFFERENTIABLE, FLOATING, SIGNED, inexact_dtype
from opdef.core.rewrites import PlannedOp, real_scalar, rewrite
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.math.elementwise import Analytic, Binary, RealBinary, namespace_kernel, numeric_dtype


class Pow(Binary, type="pow", promote=numeric_dtype):
    """`x1` to the power `x2`, elementwise. An integer to a negative integer power is refused."""

    X = Input("...", domain=POSITIVE, arg="x1", doc="A negative real base needs a whole exponent.")


namespace_kernel(Pow)


@kernel(Pow, backend="any", dtypes=SIGNED)
def integer_pow(ctx: KernelContext, X: Array, Y: Array) -> Array:
    if ctx.out.size and ctx.xp.any(Y < 0):
        raise InvalidArgumentError("Y holds a negative exponent, which integers cannot take; cast X to a float")
    return ctx.xp.pow(X, Y)


class PowGradOpMaker(GradOpMaker, op=Pow):
    def apply(self, op: ForwardOp) -> Gradients:
        x, y, grad = op.X, op.Y, op.grad("Out")
        return {
            "X": grad * (y * x ** _lowered_exponent(x, y)).conj() if op.needs("X") else None,
            # At a base of 0 the power is 0 for every positive exponent, so its slope is 0.
            "Y": grad * (op.Out * ops.log(ops.where(x == 0, 1, x))).conj() if op.needs("Y") else None,
        }


def _lowered_exponent(x: Operand, y: Operand) -> Operand:
    """`y - 1`, except that 0**0 is constant: its slope must not become 0 * 0**-1."""
    if y.constant_value is not None and y.constant_value.all():
        return y - 1
    return ops.where((x == 0) * (y == 0), 0, y - 1)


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


class Sqrt(Analytic, type="sqrt"):
    """The principal square root of each element."""

    X = Input("...", domain=POSITIVE)


namespace_kernel(Sqrt)


class SqrtGradOpMaker(GradOpMaker, op=Sqrt):
    def apply(self, op: ForwardOp) -> Gradients:
        # The root of -0.0 is -0.0; adding zero keeps the slope there from being -inf.
        return {"X": op.grad("Out") / (2 * op.Out.conj() + 0)}


class Square(OpMaker, type="square", promote=numeric_dtype):
    """Each element times itself."""

    X = Input("...")
    Out = Output("...")


namespace_kernel(Square)


class SquareGradOpMaker(GradOpMaker, op=Square):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * op.X.conj() * 2}


class Reciprocal(OpMaker, type="reciprocal"):
    """1 over each element. Integers are refused; `1 / x` takes them."""

    X = Input("...", dtypes=DIFFERENTIABLE, domain=NONZERO)
    Out = Output("...")


namespace_kernel(Reciprocal)


class ReciprocalGradOpMaker(GradOpMaker, op=Reciprocal):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": -op.grad("Out") * op.Out.conj() * op.Out.conj()}


class Hypot(RealBinary, type="hypot", promote=inexact_dtype):
    """`sqrt(x1**2 + x2**2)`, without overflow on the way. Its gradient at the origin is 0."""


namespace_kernel(Hypot)


class HypotGradOpMaker(GradOpMaker, op=Hypot):
    def apply(self, op: ForwardOp) -> Gradients:
        length = ops.where(op.Out == 0, 1, op.Out)
        return {"X": op.grad("Out") * (op.X / length), "Y": op.grad("Out") * (op.Y / length)}
