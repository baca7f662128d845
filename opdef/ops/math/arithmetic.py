"""Addition, subtraction, multiplication, division and negation."""

from opdef import ForwardOp, GradOpMaker, Input, InvalidArgumentError, Operand, OpMaker, Output
from opdef.extend import BOOL, NUMERIC, DType, Gradients, PlannedOp, common_dtype, real_scalar, rewrite
from opdef.ops.math.elementwise import Binary, namespace_kernel
from opdef.ops.promotion import quotient_dtype


class Add(Binary, type="add", numpy="numpy.add", linear_in=["X Y"], skips_zero=["X", "Y"]):
    """The elementwise sum."""


namespace_kernel(Add)
namespace_kernel(Add, "logical_or", dtypes=BOOL)


class AddGradOpMaker(GradOpMaker, op=Add):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out"), "Y": op.grad("Out")}


def _numeric_dtype(*dtypes: DType) -> DType:
    common = common_dtype(*dtypes)
    if common in BOOL:
        raise InvalidArgumentError("X and Y are both bool; use != or cast one to a number")
    return common


class Subtract(
    Binary, type="subtract", numpy="numpy.subtract", promote=_numeric_dtype, linear_in=["X Y"], skips_zero=["Y"]
):
    """The elementwise difference."""


namespace_kernel(Subtract)


class SubtractGradOpMaker(GradOpMaker, op=Subtract):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out"), "Y": -op.grad("Out") if op.needs("Y") else None}


class Multiply(Binary, type="multiply", numpy="numpy.multiply", linear_in=["X", "Y"]):
    """The elementwise product."""


namespace_kernel(Multiply)
namespace_kernel(Multiply, "logical_and", dtypes=BOOL)


class MultiplyGradOpMaker(GradOpMaker, op=Multiply):
    def apply(self, op: ForwardOp) -> Gradients:
        return {
            "X": op.grad("Out") * op.Y.conj() if op.needs("X") else None,
            "Y": op.grad("Out") * op.X.conj() if op.needs("Y") else None,
        }


@rewrite(Multiply)
def without_factor_one(op: PlannedOp) -> Operand | None:
    kept: Operand | None = op.Y if real_scalar(op.X) == 1 else op.X if real_scalar(op.Y) == 1 else None
    return kept


class Divide(Binary, type="divide", numpy="numpy.divide", promote=quotient_dtype, linear_in=["X"]):
    """The elementwise quotient. Integers give float64."""


namespace_kernel(Divide)


class DivideGradOpMaker(GradOpMaker, op=Divide):
    def apply(self, op: ForwardOp) -> Gradients:
        # Y is never squared, which would overflow long before the gradient does.
        scaled = op.grad("Out") / op.Y.conj()
        return {"X": scaled, "Y": -scaled * op.Out.conj() if op.needs("Y") else None}


@rewrite(Divide)
def without_divisor_one(op: PlannedOp) -> Operand | None:
    return op.X if real_scalar(op.Y) == 1 else None


class Negative(OpMaker, type="negative", numpy="numpy.negative", linear_in=["X"]):
    """Each element with its sign flipped."""

    X = Input("...", dtypes=NUMERIC)
    Out = Output("...")


namespace_kernel(Negative)


class NegativeGradOpMaker(GradOpMaker, op=Negative):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": -op.grad("Out")}
