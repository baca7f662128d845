"""What elementwise ops share: their slots, and kernels that are one array API function."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from opdef import Input, KernelContext, OpMaker, Output, kernel
from opdef.extend import BOOL, REAL, Array, DType, common_dtype
from opdef.ops.promotion import inexact_dtype


def numeric_dtype(*dtypes: DType) -> DType:
    """As `numpy.power` promotes: bools alone give int8."""
    common = common_dtype(*dtypes)
    return np.dtype("int8") if common in BOOL else common


class Binary(OpMaker, promote=common_dtype):
    """Two operands that broadcast and promote as in NumPy."""

    X = Input("...", arg="x1")
    Y = Input("...", arg="x2")
    Out = Output("...")


class RealBinary(Binary):
    X = Input("...", dtypes=BOOL + REAL, arg="x1")
    Y = Input("...", dtypes=BOOL + REAL, arg="x2")


class Analytic(OpMaker, promote=inexact_dtype):
    """A function of one operand, for which integers become floats as in NumPy."""

    X = Input("...")
    Out = Output("...")


def namespace_kernel(op: type[OpMaker], name: str | None = None, dtypes: Iterable[DTypeLike] | None = None) -> None:
    """Register the array API function `name`, by default the op's type, as the portable kernel."""
    schema = op.schema
    function = name or schema.type

    def unary(ctx: KernelContext, X: Array) -> Array:
        return getattr(ctx.xp, function)(X)

    def binary(ctx: KernelContext, X: Array, Y: Array) -> Array:
        return getattr(ctx.xp, function)(X, Y)

    compute = unary if len(schema.inputs) == 1 else binary
    compute.__name__ = compute.__qualname__ = function
    kernel(op, backend="any", dtypes=dtypes)(compute)
