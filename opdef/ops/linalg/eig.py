"""The eigendecomposition of general square matrices."""

import math

import numpy as np

from opdef import (
    COMPLEX,
    INEXACT,
    DegenerateSpectrumWarning,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    complex_of,
    composite,
    invariants,
    kernel,
    ops,
    samples,
)
from opdef.extend import Array, Gradients, Samples, Spectrum, epsilon, no_answer
from opdef.ops.linalg.batches import first_marked, nan_where, without_non_finite
from opdef.ops.linalg.grading import rows_put_back, similar_with_large_rows_first
from opdef.ops.linalg.invariants import projectors, unordered
from opdef.ops.linalg.norm import unit_of
from opdef.ops.linalg.phases import without_turning
from opdef.ops.linalg.scaling import in_range, rescaled
from opdef.ops.linalg.spectrum import CheckSpectralGradient, DivideByGaps, with_standard_phase


class Eig(OpMaker, type="eig", numpy="numpy.linalg.eig", spectrum=Spectrum("Eigenvalues", {"Eigenvectors": -1})):
    """Eigenvalues and right eigenvectors of square matrices, complex even for a real spectrum.

    A matrix with NaN or infinity gives NaN, for that matrix alone.
    """

    X = Input("... N N", dtypes=INEXACT, arg="a")
    Eigenvalues = Output("... N", dtype=complex_of(X), doc="In no particular order.")
    Eigenvectors = Output(
        "... N N",
        dtype=complex_of(X),
        doc="One unit vector per column; its first large entry is real and positive.",
    )


@kernel(Eig)
def eig(ctx: KernelContext, X: Array) -> tuple[Array, Array]:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out), ctx.zeros(X.shape, ctx.out.dtype)
    matrices, spoiled, exponent = in_range(ctx, X)
    matrices, places = similar_with_large_rows_first(matrices)
    values, vectors = (ctx.astype(part, ctx.out.dtype) for part in ctx.xp.linalg.eig(matrices))
    values, vectors = rescaled(values, 1, times=exponent), rows_put_back(vectors, places)
    return nan_where(ctx, spoiled, values), nan_where(ctx, spoiled, with_standard_phase(ctx, vectors))


class EigGradOpMaker(GradOpMaker, op=Eig):
    def apply(self, op: ForwardOp) -> Gradients:
        w, v = op.Eigenvalues, op.Eigenvectors
        v_grad = without_turning(v, op.grad("Eigenvectors"))
        return {"X": EigGrad.call(w, v, op.grad("Eigenvalues"), v_grad)}


class EigGrad(OpMaker, type="eig_grad", kernel_dtype="Eigenvectors_GRAD", internal=True):
    """The complex gradient of `eig`: V⁻ᴴ (diag(dw) + K) Vᴴ. A real input gets its real part.

    With P = Vᴴ dV, K is P - Vᴴ V diag(Re P) over the conjugate gaps between eigenvalues, and 0 at a tie. The
    subtracted term is the part of dV that would change the vectors' length. A defective matrix is refused.
    """

    Eigenvalues = Input("... N", dtypes=COMPLEX)
    Eigenvectors = Input("... N N", dtypes=COMPLEX)
    Eigenvalues_GRAD = Input("... N", dtypes=COMPLEX)
    Eigenvectors_GRAD = Input("... N N", dtypes=COMPLEX)
    X_GRAD = Output("... N N", optional=True)


@composite(EigGrad)
def eig_grad(
    Eigenvalues: Operand,
    Eigenvectors: Operand,
    Eigenvalues_GRAD: Operand,
    Eigenvectors_GRAD: Operand,
) -> Operand:
    w, v = Eigenvalues, Eigenvectors
    left: Operand = InvertEigenvectors.call(v).mH
    projection = v.mH @ Eigenvectors_GRAD
    sensitivity = None if Eigenvectors_GRAD.known_zero else _sensitivity(w, v, left)
    mixing = projection - v.mH @ (v * ops.diagonal(projection, 0, -2, -1).real[..., None, :])
    stretch: Operand = CheckSpectralGradient.call(Eigenvalues_GRAD, w, projection, mixing, sensitivity)
    rotation: Operand = DivideByGaps.call(mixing, w.conj(), sensitivity)
    return (left * stretch[..., None, :] + left @ rotation) @ v.mH


def _sensitivity(w: Operand, v: Operand, left: Operand) -> Operand:
    """The typical effect on each eigenvalue of rounding each entry. Far from normal, it is what splits a tie."""
    unit = unit_of(w[..., None, :])
    matrices = (v * (w[..., None, :] / unit)) @ left.mH
    return ops.sqrt(ops.sum(abs(left) ** 2 * (abs(matrices) ** 2 @ abs(v) ** 2), -2)) * unit[..., 0]


class InvertEigenvectors(OpMaker, type="invert_eigenvectors", internal=True):
    """The inverse of a matrix of unit eigenvectors, whose size says how near to defective their matrix is.

    The gradient of `eig` loses as many digits as the inverse is large. Past half of them this op warns, and
    when under two are left it refuses.
    """

    X = Input("... N N", dtypes=COMPLEX)
    Out = Output("... N N")


@kernel(InvertEigenvectors, backend="any")
def invert_eigenvectors(ctx: KernelContext, X: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp, rounding = ctx.xp, epsilon(ctx.out.dtype)
    vectors, spoiled = without_non_finite(ctx, X)
    singular = ~xp.isfinite(xp.linalg.slogdet(vectors)[1])
    identity = ctx.asarray(np.eye(X.shape[-1]), ctx.out.dtype)
    inverse = xp.linalg.inv(xp.where(singular[..., None, None], identity, vectors))
    error = rounding * xp.max(xp.abs(inverse), axis=(-2, -1))
    defective = singular | ~(error < 0.01)
    reason = "is defective: its eigenvectors do not span the space, so they give no gradient"
    inverse = no_answer(ctx, defective, reason, inverse)
    if matrix := first_marked(ctx, ~defective & (error > math.sqrt(rounding))):
        ctx.warn(
            f"{matrix} is nearly defective, so its gradient has lost over half of its digits",
            DegenerateSpectrumWarning,
        )
    return nan_where(ctx, spoiled, inverse)


class InvertEigenvectorsGradOpMaker(GradOpMaker, op=InvertEigenvectors):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": -(op.Out.mH @ op.grad("Out") @ op.Out.mH)}


@invariants(Eig)
def eig_invariants(Eigenvalues: Operand, Eigenvectors: Operand) -> list[Operand]:
    return unordered(Eigenvalues, projectors(Eigenvectors))


@samples(EigGrad, only=True)
def eig_grad_samples(draw: Draw) -> Samples:
    for *batch, size in [(3,), (2, 2), (2, 1), (0, 3), (2, 0)]:
        vectors, projection = draw(*batch, size, size), draw(*batch, size, size)
        # The loss must not depend on a phase, so the diagonal of Vᴴ dV is real.
        projection = np.where(np.eye(size, dtype=bool), projection.real, projection)
        yield {
            "Eigenvalues": draw(*batch, size),
            "Eigenvectors": vectors,
            "Eigenvalues_GRAD": draw(*batch, size),
            "Eigenvectors_GRAD": np.linalg.solve(vectors.mT.conj(), projection),
        }
