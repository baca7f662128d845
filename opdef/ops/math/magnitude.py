"""The absolute value and the sign."""

from opdef import NONZERO, ForwardOp, GradOpMaker, Input, KernelContext, Operand, OpMaker, Output, kernel, ops, real_of
from opdef.extend import BOOL, NUMERIC, REAL, Array, Gradients, is_complex
from opdef.ops.math.elementwise import RealBinary, namespace_kernel
from opdef.ops.promotion import inexact_dtype


class Abs(OpMaker, type="abs", numpy="numpy.abs"):
    """The magnitude of each element. Its gradient at 0 is 0."""

    X = Input("...", domain=NONZERO)
    Out = Output("...", dtype=real_of(X))


namespace_kernel(Abs)


@kernel(Abs, backend="any", dtypes=BOOL)
def abs_of_bool(ctx: KernelContext, X: Array) -> Array:
    return ctx.xp.asarray(X, copy=True)


def over_length(x: Operand, length: Operand) -> Operand:
    """`x / length` for a real `length`. Complex division takes its reciprocal first, which overflows near 0."""
    return ops.complex(x.real / length, x.imag / length) if is_complex(x.dtype) else x / length


class AbsGradOpMaker(GradOpMaker, op=Abs):
    def apply(self, op: ForwardOp) -> Gradients:
        direction = over_length(op.X, ops.where(op.Out == 0, 1, op.Out)) if is_complex(op.X.dtype) else ops.sign(op.X)
        return {"X": op.grad("Out") * direction}

    def of_square(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * op.X}


class Sign(OpMaker, type="sign", numpy="numpy.sign"):
    """`x / abs(x)` for each element, and 0 for 0. The gradient of a real input, or at 0, is 0."""

    X = Input("...", dtypes=NUMERIC, domain=NONZERO)
    Out = Output("...")


namespace_kernel(Sign)


class SignGradOpMaker(GradOpMaker, op=Sign):
    def apply(self, op: ForwardOp) -> Gradients:
        if not is_complex(op.X.dtype):
            return {"X": None}
        # Only a change of phase moves the result.
        turn = (op.Out.conj() * op.grad("Out")).imag / ops.where(op.X == 0, 1, abs(op.X))
        return {"X": 1j * op.Out * turn}


class CopySign(RealBinary, type="copysign", numpy="numpy.copysign", promote=inexact_dtype):
    """The magnitude of `x1` with the sign of `x2`, elementwise."""

    X = Input("...", dtypes=BOOL + REAL, domain=NONZERO, arg="x1")
    Y = Input("...", dtypes=BOOL + REAL, domain=NONZERO, arg="x2")


namespace_kernel(CopySign)


class CopySignGradOpMaker(GradOpMaker, op=CopySign):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * (Sign.call(op.X) * Sign.call(op.Out)), "Y": None}
