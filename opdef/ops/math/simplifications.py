"""Rewrites of arithmetic that are exact for every value, NaN and infinity included."""

from opdef import ops
from opdef.core import Operand
from opdef.core.dtypes import is_complex
from opdef.core.rewrites import PlannedOp, rewrite, scalar_value
from opdef.ops.math.arithmetic import Divide, Multiply
from opdef.ops.math.power import Pow


def _real_scalar(value: Operand) -> object:
    """Complex infinity times 1 has a NaN part, so complex constants are never simplified."""
    return None if value.producer or is_complex(value.dtype) else scalar_value(value)


@rewrite(Multiply)
def without_factor_one(op: PlannedOp) -> Operand | None:
    x, y = op.X, op.Y
    kept: Operand | None = y if _real_scalar(x) == 1 else x if _real_scalar(y) == 1 else None
    return kept


@rewrite(Divide)
def without_divisor_one(op: PlannedOp) -> Operand | None:
    return op.X if _real_scalar(op.Y) == 1 else None


@rewrite(Pow)
def small_power(op: PlannedOp) -> Operand | None:
    exponent = _real_scalar(op.Y)
    return op.X if exponent == 1 else ops.square(op.X) if exponent == 2 else None
