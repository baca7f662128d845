"""The eigendecomposition of Hermitian matrices."""

import numpy as np

from opdef import (
    HERMITIAN,
    INEXACT,
    Attr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    composite,
    invariants,
    kernel,
    real_of,
    same_as,
    samples,
)
from opdef.extend import Array, Gradients, Samples, Spectrum
from opdef.ops.linalg.batches import nan_where
from opdef.ops.linalg.grading import large_rows_first, rows_put_back
from opdef.ops.linalg.hermitian import Triangle, hermitian
from opdef.ops.linalg.invariants import projectors
from opdef.ops.linalg.phases import without_turning
from opdef.ops.linalg.scaling import in_range, rescaled
from opdef.ops.linalg.spectrum import CheckSpectralGradient, DivideByGaps, with_real_diagonal, with_standard_phase


class Eigh(OpMaker, type="eigh", numpy="numpy.linalg.eigh", spectrum=Spectrum("Eigenvalues", {"Eigenvectors": -1})):
    """Eigenvalues and eigenvectors of Hermitian matrices.

    A matrix with NaN or infinity in the triangle that is read gives NaN, for that matrix alone.
    """

    X = Input("... N N", dtypes=INEXACT, domain=HERMITIAN, arg="a", doc="Hermitian or real symmetric matrices.")
    Eigenvalues = Output("... N", dtype=real_of(X), doc="In ascending order.")
    Eigenvectors = Output("... N N", doc="One unit vector per column; its first large entry is real and positive.")
    UPLO: Triangle = Attr("L", doc="The triangle that is read.")


@kernel(Eigh, backend="any")
def eigh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> tuple[Array, Array]:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out), ctx.zeros(X.shape, ctx.dtype_of(X))
    matrices, spoiled, exponent = in_range(ctx, hermitian(ctx, X, UPLO=UPLO))
    matrices, places = large_rows_first(matrices)
    values, vectors = ctx.xp.linalg.eigh(matrices)
    values, vectors = rescaled(values, 1, times=exponent), rows_put_back(vectors, places)
    return nan_where(ctx, spoiled, values), nan_where(ctx, spoiled, with_standard_phase(ctx, vectors))


class EighGradOpMaker(GradOpMaker, op=Eigh):
    def apply(self, op: ForwardOp) -> Gradients:
        w, v = op.Eigenvalues, op.Eigenvectors
        v_grad = without_turning(v, op.grad("Eigenvectors"))
        return {"X": EighGrad.call(w, v, op.grad("Eigenvalues"), v_grad, op.UPLO)}


class EighGrad(OpMaker, type="eigh_grad", kernel_dtype="Eigenvectors_GRAD"):
    """The Hermitian gradient of `eigh`: V (diag(dw) + K) Vᴴ.

    With P = Vᴴ dV, K[i, j] is (P - Pᴴ)[i, j] / 2 over the gap w[j] - w[i]. At a tie K is 0, which is exact
    if the loss depends only on the span of the tied vectors.
    """

    Eigenvalues = Input("... N", dtype=real_of("Eigenvectors"))
    Eigenvectors = Input("... N N", dtypes=INEXACT)
    Eigenvalues_GRAD = Input("... N", dtype=real_of(Eigenvectors))
    Eigenvectors_GRAD = Input("... N N", dtypes=INEXACT)
    X_GRAD = Output("... N N", dtype=same_as(Eigenvectors), optional=True)
    UPLO: Triangle = Attr("L", doc="The forward op's. The gradient is the same for either triangle.")


@composite(EighGrad)
def eigh_grad(
    Eigenvalues: Operand,
    Eigenvectors: Operand,
    Eigenvalues_GRAD: Operand,
    Eigenvectors_GRAD: Operand,
    *,
    UPLO: Triangle,
) -> Operand:
    w, v = Eigenvalues, Eigenvectors
    projection = v.mH @ Eigenvectors_GRAD
    mixing = projection - projection.mH
    stretch: Operand = CheckSpectralGradient.call(Eigenvalues_GRAD, w, projection, mixing)
    rotation: Operand = DivideByGaps.call(mixing, w) / 2
    return (v * stretch[..., None, :] + v @ rotation) @ v.mH


# The rest is for `check_op`: what no choice of phase changes, and a valid call of the gradient op.


@invariants(Eigh)
def eigh_invariants(Eigenvalues: Operand, Eigenvectors: Operand, *, UPLO: Triangle) -> list[Operand]:
    return [Eigenvalues, projectors(Eigenvectors)]


@samples(EighGrad)
def eigh_grad_samples(draw: Draw) -> Samples:
    w, v = np.linalg.eigh(draw(2, 3, 3, domain=HERMITIAN))
    yield {
        "Eigenvalues": w,
        "Eigenvectors": v,
        "Eigenvalues_GRAD": draw(2, 3, dtype=w.dtype),
        "Eigenvectors_GRAD": v @ with_real_diagonal(draw(2, 3, 3)),
    }
