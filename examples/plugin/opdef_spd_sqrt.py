from typing import Literal

import numpy as np

import opdef


class SpdSqrt(opdef.OpMaker, type="spd_sqrt"):
    """The positive definite square root of `X + eps I`."""

    X = opdef.Input("... N N", dtypes=opdef.INEXACT, domain=opdef.POSITIVE_DEFINITE)
    Out = opdef.Output("... N N")
    eps: float = opdef.Attr(0.0, ge=0, doc="Added to each eigenvalue.")
    UPLO: Literal["L", "U"] = opdef.Attr("L", doc="The triangle that is read.")


@opdef.kernel(SpdSqrt)
def spd_sqrt(ctx: opdef.KernelContext, X: np.ndarray, *, eps: float, UPLO: Literal["L", "U"]) -> np.ndarray:
    w, v = np.linalg.eigh(X, UPLO)
    return (v * np.sqrt(w + eps)[..., None, :]) @ v.mT.conj()


class SpdSqrtGradOpMaker(opdef.GradOpMaker, op=SpdSqrt):
    def apply(self, op: opdef.ForwardOp) -> dict[str, opdef.Operand]:
        s, v = opdef.ops.eigh(op.Out)
        inner = v.mH @ op.grad("Out") @ v / (s[..., :, None] + s[..., None, :])
        return {"X": v @ (inner + inner.mH) @ v.mH / 2}
