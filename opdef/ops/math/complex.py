"""Taking complex numbers apart and putting them together."""

import numpy as np

from opdef import (
    COMPLEX,
    FLOATING,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    OpMaker,
    Output,
    complex_of,
    kernel,
    real_of,
)
from opdef.extend import NUMERIC, Array, Gradients, common_dtype
from opdef.ops.math.elementwise import namespace_kernel
from opdef.ops.views import view_kernel


class Part(OpMaker, linear_in=["X"]):
    X = Input("...", dtypes=COMPLEX, arg="val")
    Out = Output("...", dtype=real_of(X))


class Real(Part, type="real"):
    """The real part of a complex input, as a view."""


@view_kernel(Real)
def real(ctx: KernelContext, X: Array) -> Array:
    return ctx.xp.real(X)


class RealGradOpMaker(GradOpMaker, op=Real):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out")}


class Imag(Part, type="imag"):
    """The imaginary part of a complex input, as a view."""


@view_kernel(Imag)
def imag(ctx: KernelContext, X: Array) -> Array:
    return ctx.xp.imag(X)


class ImagGradOpMaker(GradOpMaker, op=Imag):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Complex.call(0, op.grad("Out"))}


class Complex(OpMaker, type="complex", promote=common_dtype, linear_in=["X Y"]):
    """Complex numbers from their real and imaginary parts."""

    X = Input("...", dtypes=FLOATING, arg="real")
    Y = Input("...", dtypes=FLOATING, arg="imag")
    Out = Output("...", dtype=complex_of(X))


@kernel(Complex)
def complex_on_host(ctx: KernelContext, X: Array, Y: Array) -> Array:
    out = np.empty(ctx.out.shape, ctx.out.dtype)
    out.real, out.imag = X, Y
    return out


@kernel(Complex, backend="any")
def complex_from_parts(ctx: KernelContext, X: Array, Y: Array) -> Array:
    # 1j * inf has a NaN real part, so the non-finite values of Y are chosen, not multiplied.
    xp, dtype = ctx.xp, ctx.out.dtype
    imaginary = ctx.astype(Y, dtype) * 1j
    for found, part in ((xp.isnan(Y), np.nan), (np.inf == Y, np.inf), (-np.inf == Y, -np.inf)):
        imaginary = xp.where(found, ctx.asarray(complex(0, part), dtype), imaginary)
    return ctx.astype(X, dtype) + imaginary


class ComplexGradOpMaker(GradOpMaker, op=Complex):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out").real, "Y": op.grad("Out").imag}


class Conj(OpMaker, type="conj", numpy="numpy.conj", linear_in=["X"]):
    """The complex conjugate of each element. A real input is copied."""

    X = Input("...", dtypes=NUMERIC)
    Out = Output("...")


namespace_kernel(Conj, dtypes=COMPLEX)
namespace_kernel(Conj, "positive")


class ConjGradOpMaker(GradOpMaker, op=Conj):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out").conj()}
