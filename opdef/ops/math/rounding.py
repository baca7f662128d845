"""Rounding, and division with a remainder. What is constant between its jumps has no gradient."""

import numpy as np

from opdef import (
    NONZERO,
    Attr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    kernel,
    samples,
)
from opdef.extend import BOOL, DIFFERENTIABLE, INTEGER, REAL, Array, Gradients, Samples
from opdef.ops.math.elementwise import RealBinary, namespace_kernel, numeric_dtype
from opdef.ops.promotion import inexact_dtype


class Rounding(OpMaker, differentiable=False):
    X = Input("...", dtypes=REAL)
    Out = Output("...")


class Floor(Rounding, type="floor", numpy="numpy.floor"):
    """Each element rounded down."""


class Ceil(Rounding, type="ceil", numpy="numpy.ceil"):
    """Each element rounded up."""


class Trunc(Rounding, type="trunc", numpy="numpy.trunc"):
    """Each element rounded towards zero."""


for rounding in (Floor, Ceil, Trunc):
    namespace_kernel(rounding)


class Round(Rounding, type="round", numpy=["numpy.round", "numpy.around"]):
    """Each element rounded to the nearest multiple of `10**-decimals`; halves go to the even one."""

    X = Input("...", dtypes=INTEGER + DIFFERENTIABLE, arg="a")
    decimals: int = Attr(0, ge=-18, le=18)


@kernel(Round, backend="any", dtypes=DIFFERENTIABLE)
def round_floats(ctx: KernelContext, X: Array, *, decimals: int) -> Array:
    xp, wide, scale = ctx.xp, ctx.widen(X), 10.0 ** abs(decimals)
    if decimals == 0:
        return ctx.astype(xp.round(wide), ctx.out.dtype)
    rounded = xp.round(wide * scale) / scale if decimals > 0 else xp.round(wide / scale) * scale
    # A number so large that scaling overflows has no decimals to lose.
    return ctx.astype(xp.where(xp.isfinite(rounded), rounded, wide), ctx.out.dtype)


@kernel(Round, backend="any", dtypes=INTEGER)
def round_integers(ctx: KernelContext, X: Array, *, decimals: int) -> Array:
    if decimals >= 0:
        return ctx.xp.asarray(X, copy=True)
    wide, unit = ctx.astype(X, "uint64" if ctx.out.dtype.kind == "u" else "int64"), 10**-decimals
    units, rest = wide // unit, wide % unit
    up = (rest > unit // 2) | ((rest == unit // 2) & (units % 2 == 1))
    return ctx.astype(ctx.xp.where(up, units + 1, units) * unit, ctx.out.dtype)


class NextAfter(RealBinary, type="nextafter", numpy="numpy.nextafter", promote=inexact_dtype):
    """The float next to `x1` in the direction of `x2`, elementwise. Its gradient is that of `x1` itself."""


namespace_kernel(NextAfter)


class NextAfterGradOpMaker(GradOpMaker, op=NextAfter):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out"), "Y": None}


class Division(RealBinary, promote=numeric_dtype):
    Y = Input("...", dtypes=BOOL + REAL, domain=NONZERO, arg="x2", doc="An integer 0 is refused.")


class FloorDivide(Division, type="floor_divide", numpy="numpy.floor_divide", differentiable=False):
    """`x1 // x2`: the quotient rounded down, elementwise."""


class Remainder(Division, type="remainder", numpy="numpy.remainder"):
    """`x1 % x2`, which has the sign of `x2`, elementwise."""


def _divisor(ctx: KernelContext, Y: Array) -> Array:
    if ctx.out.dtype in INTEGER and ctx.out.size and not ctx.xp.all(Y):
        raise InvalidArgumentError("Y holds a 0, by which integers cannot be divided")
    return ctx.widen(Y)


@kernel(FloorDivide, backend="any")
def floor_divide(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return ctx.astype(ctx.xp.floor_divide(ctx.widen(X), _divisor(ctx, Y)), ctx.out.dtype)


@kernel(Remainder, backend="any")
def remainder(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return ctx.astype(ctx.xp.remainder(ctx.widen(X), _divisor(ctx, Y)), ctx.out.dtype)


class RemainderGradOpMaker(GradOpMaker, op=Remainder):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out"), "Y": -op.grad("Out") * (op.X // op.Y) if op.needs("Y") else None}


@samples(FloorDivide, only=True)
@samples(Remainder, only=True)
def division_samples(draw: Draw) -> Samples:
    # The quotients stay clear of whole numbers, where the result jumps.
    yield {"X": np.array([[7], [-11]]).astype(draw.dtype), "Y": np.array([2, -3, 5]).astype(draw.dtype)}
    yield {"X": draw(0, 2), "Y": draw(2)}
