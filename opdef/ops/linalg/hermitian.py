"""Hermitian matrices stored in one triangle."""

from typing import Literal, TypeAlias

import numpy as np

from opdef import INEXACT, Attr, ForwardOp, GradOpMaker, Input, KernelContext, OpMaker, Output, kernel
from opdef.extend import Array, Gradients, is_complex

Triangle: TypeAlias = Literal["L", "U"]


class Hermitian(OpMaker, type="hermitian", linear_in=["X"]):
    """Builds Hermitian matrices by mirroring one triangle. The diagonal's imaginary part is dropped.

    The whole gradient goes to that triangle, so it equals finite differences entry by entry.
    """

    X = Input("... N N", dtypes=INEXACT)
    Out = Output("... N N")
    UPLO: Triangle = Attr("L", doc="The triangle that is read.")


@kernel(Hermitian, backend="any")
def hermitian(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> Array:
    xp, size = ctx.xp, X.shape[-1]
    lower = np.tri(size, dtype=bool)
    read = ctx.asarray(lower if UPLO == "L" else lower.T)
    if not is_complex(ctx.dtype_of(X)):
        return xp.where(read, X, X.mT)
    filled = xp.where(read, X, xp.conj(X.mT))
    return xp.where(ctx.asarray(np.eye(size, dtype=bool)), ctx.astype(xp.real(X), ctx.dtype_of(X)), filled)


class HermitianGradOpMaker(GradOpMaker, op=Hermitian):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": HermitianGrad.call(op.grad("Out"), **op.attrs)}


class HermitianGrad(OpMaker, type="hermitian_grad", linear_in=["Out_GRAD"], internal=True):
    """Folds a gradient onto one triangle: each entry gets its own and its mirror image's conjugate."""

    Out_GRAD = Input("... N N", dtypes=INEXACT)
    X_GRAD = Output("... N N")
    UPLO: Triangle = Attr("L", doc="The triangle that is written.")


@kernel(HermitianGrad, backend="any")
def hermitian_grad(ctx: KernelContext, Out_GRAD: Array, *, UPLO: Triangle) -> Array:
    xp = ctx.xp
    both = Out_GRAD + xp.conj(Out_GRAD.mT)
    folded = xp.tril(both) if UPLO == "L" else xp.triu(both)
    return xp.where(ctx.asarray(np.eye(both.shape[-1], dtype=bool)), both / 2, folded)


class HermitianGradGradOpMaker(GradOpMaker, op=HermitianGrad):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"Out_GRAD": Hermitian.call(op.grad("X_GRAD"), **op.attrs)}
