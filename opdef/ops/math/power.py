"""Powers and square roots."""

import numpy as np

from opdef import ops
from opdef.core import Array, Input, InvalidArgumentError, KernelContext, Operand, kernel
from opdef.core.domains import POSITIVE
from opdef.core.dtypes import BOOL, SIGNED, DType, common_dtype
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.math.elementwise import Analytic, Binary, namespace_kernel


def _power_dtype(*dtypes: DType) -> DType:
    common = common_dtype(*dtypes)
    return np.dtype("int8") if common in BOOL else common


class Pow(Binary, type="pow", promote=_power_dtype):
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


class Sqrt(Analytic, type="sqrt"):
    """The principal square root of each element."""

    X = Input("...", domain=POSITIVE)


namespace_kernel(Sqrt)


class SqrtGradOpMaker(GradOpMaker, op=Sqrt):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") / (2 * op.Out.conj())}
