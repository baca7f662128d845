"""The logarithm of the gamma function, and its derivatives."""

import math

import numpy as np

from opdef import POSITIVE, Attr, ForwardOp, GradOpMaker, Input, KernelContext, Operand, OpMaker, Output, kernel
from opdef.extend import BOOL, REAL, Array, Gradients, OperandLike, imported, plain_function
from opdef.ops.promotion import inexact_dtype


class GammaFunction(OpMaker, promote=inexact_dtype):
    X = Input("...", dtypes=BOOL + REAL, domain=POSITIVE)
    Out = Output("...")


class Gammaln(GammaFunction, type="gammaln", numpy="scipy.special.gammaln"):
    """The logarithm of the magnitude of the gamma function of each element."""


@kernel(Gammaln)
def gammaln(ctx: KernelContext, X: Array) -> Array:
    x = ctx.in_double(X)
    # SciPy takes a reciprocal near 0, which overflows for a subnormal number.
    tiny = abs(x) < np.finfo(float).smallest_normal
    return ctx.astype(np.where(tiny, -np.log(abs(x)), imported("scipy.special").gammaln(x)), ctx.out.dtype)


class GammalnGradOpMaker(GradOpMaker, op=Gammaln):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * digamma(op.X)}


class Polygamma(GammaFunction, type="polygamma"):
    """Derivative number `n + 1` of `gammaln`."""

    n: int = Attr(ge=0, le=170)


@kernel(Polygamma)
def polygamma_on_host(ctx: KernelContext, X: Array, *, n: int) -> Array:
    x = ctx.in_double(X)
    values = (-1) ** (n + 1) * float(math.factorial(n)) * _zeta(n + 1, x) if n else imported("scipy.special").psi(x)
    return ctx.astype(np.asarray(values), ctx.out.dtype)


def _zeta(power: int, x: Array) -> Array:
    """The sum of `(x + k) ** -power` over k from 0 up. SciPy would add the negative terms one by one, however many."""
    zeta, negative = imported("scipy.special").zeta, x < 0
    sums = np.asarray(zeta(power, np.where(negative, x - np.floor(x), x)))
    below = x[negative]
    sums[negative] += (-1) ** power * (zeta(power, np.ceil(below) - below) - zeta(power, 1 - below))
    return sums


class PolygammaGradOpMaker(GradOpMaker, op=Polygamma):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out") * polygamma(op.n + 1, op.X)}


@plain_function
def polygamma(n: int, x: OperandLike) -> Operand:
    """The `n`-th derivative of `digamma`, for each element of `x`."""
    result: Operand = Polygamma.call(x, n)
    return result


@plain_function
def digamma(x: OperandLike) -> Operand:
    """The derivative of `gammaln`, for each element."""
    return polygamma(0, x)
