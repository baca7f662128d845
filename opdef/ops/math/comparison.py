"""Comparisons, and `where`, which chooses by their results."""

import numpy as np

from opdef import ForwardOp, GradOpMaker, Input, InvalidArgumentError, KernelContext, OpMaker, Output, kernel, same_as
from opdef.extend import BOOL, INTEGER, Array, DType, Gradients, common_dtype
from opdef.ops.math.elementwise import Binary, RealBinary, namespace_kernel


def _comparable_dtype(*dtypes: DType) -> DType:
    common = common_dtype(*dtypes)
    if common not in INTEGER and all(dtype in INTEGER for dtype in dtypes):
        both = ", ".join(map(str, dtypes))
        raise InvalidArgumentError(f"no dtype holds both of {both} exactly; cast one to the other")
    return np.dtype("uint8") if common in BOOL else common


class Comparison(Binary, promote=_comparable_dtype, differentiable=False):
    Out = Output("...", dtype="bool")


class Ordering(Comparison):
    X = RealBinary.X
    Y = RealBinary.Y


class Equal(Comparison, type="equal", numpy="numpy.equal"):
    """Whether `x1 == x2`, elementwise."""


class NotEqual(Comparison, type="not_equal", numpy="numpy.not_equal"):
    """Whether `x1 != x2`, elementwise."""


class Less(Ordering, type="less", numpy="numpy.less"):
    """Whether `x1 < x2`, elementwise."""


class LessEqual(Ordering, type="less_equal", numpy="numpy.less_equal"):
    """Whether `x1 <= x2`, elementwise."""


class Greater(Ordering, type="greater", numpy="numpy.greater"):
    """Whether `x1 > x2`, elementwise."""


class GreaterEqual(Ordering, type="greater_equal", numpy="numpy.greater_equal"):
    """Whether `x1 >= x2`, elementwise."""


for comparison in (Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual):
    namespace_kernel(comparison)


class Where(OpMaker, type="where", promote=common_dtype, kernel_dtype="X", linear_in=["X Y"], moves="copies"):
    """`x` where `condition` holds, and `y` elsewhere."""

    Condition = Input("...", dtypes=BOOL)
    X = Input("...")
    Y = Input("...")
    Out = Output("...", dtype=same_as(X))


@kernel(Where, backend="any")
def where(ctx: KernelContext, Condition: Array, X: Array, Y: Array) -> Array:
    return ctx.xp.where(Condition, X, Y)


class WhereGradOpMaker(GradOpMaker, op=Where):
    def apply(self, op: ForwardOp) -> Gradients:
        return {
            "X": Where.call(op.Condition, op.grad("Out"), 0) if op.needs("X") else None,
            "Y": Where.call(op.Condition, 0, op.grad("Out")) if op.needs("Y") else None,
        }
