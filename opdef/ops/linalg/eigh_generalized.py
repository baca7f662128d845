"""The generalised Hermitian eigenproblem."""

from typing import Any

import numpy as np

from opdef import (
    HERMITIAN,
    INEXACT,
    POSITIVE_DEFINITE,
    Attr,
    ForwardOp,
    GradOpMaker,
    Input,
    Operand,
    OpMaker,
    Output,
    composite,
    invariants,
    ops,
    real_of,
)
from opdef.extend import Closure, Gradients, Spectrum, body_gradients, common_dtype, is_complex, real_dtype
from opdef.ops.linalg.eigh import eigh_invariants
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.norm import unit_of
from opdef.ops.linalg.phases import against_turning, turning
from opdef.ops.linalg.spectrum import CheckSpectralGradient, DivideByGaps


class EighGeneralized(OpMaker, type="eigh_generalized", spectrum=Spectrum("Eigenvalues", {"Eigenvectors": -1})):
    """Solves the generalized eigenvalue problem `a @ v = b @ v * w`, as `scipy.linalg.eigh(a, b)` does.

    A `b` that is not positive definite is refused. Ties, phases, NaN and infinity are treated as in `eigh`.
    """

    A = Input("... N N", dtypes=INEXACT, domain=HERMITIAN)
    B = Input("... N N", dtypes=INEXACT, domain=POSITIVE_DEFINITE)
    Eigenvalues = Output("... N", dtype=real_of(A), doc="In ascending order.")
    Eigenvectors = Output("... N N", doc="One per column, scaled so that `v.mH @ b @ v` is the identity.")
    UPLO: Triangle = Attr("L", doc="The triangle of each matrix that is read.")


@composite(EighGeneralized)
def eigh_generalized(A: Operand, B: Operand, *, UPLO: Triangle) -> tuple[Operand, Operand]:
    # Rounding the steps to single precision would cost as many digits as B's condition number has.
    a, b = (x.astype(common_dtype(x.dtype, np.dtype(float))) for x in (A, B))
    lower = _lower_factor(b, UPLO)
    half = ops.solve_triangular(lower, ops.hermitian(a, UPLO), lower=True)
    values, vectors = ops.eigh(ops.solve_triangular(lower, half.mH, lower=True))
    return values.astype(real_dtype(A.dtype)), ops.solve_triangular(lower, vectors, "C", lower=True).astype(A.dtype)


class EighGeneralizedGradOpMaker(GradOpMaker, op=EighGeneralized):
    """A's gradient is V Z Vᴴ, as for `eigh`. B's weighs Z by the mean of two eigenvalues, and rescales the vectors."""

    def apply(self, op: ForwardOp) -> Gradients:
        w, v, v_grad = op.Eigenvalues, op.Eigenvectors, op.grad("Eigenvectors")
        projection = v.mH @ v_grad
        through_phases: Any = ops.zero_gradient(v.shape, v.dtype)
        if is_complex(v.dtype) and not v_grad.known_zero:
            # It is Lᴴ V that has the standard phase, for the Cholesky factor L.
            factor, b = Closure.of(lambda b: _lower_factor(b, op.UPLO), [v.meta]), ops.broadcast_to(op.B, v.shape)
            standard = factor(b).mH @ v
            correction = against_turning(standard, turning(v, v_grad))
            projection = projection + standard.mH @ correction
            (through_phases,), _ = body_gradients(factor, [b], [v @ correction.mH])
        mixing = projection - projection.mH
        sensitivity = None if projection.known_zero else _sensitivity(ops.hermitian(op.A, op.UPLO), op.B, w, v)
        unused = ops.zero_gradient(v.shape, v.dtype)
        stretch = CheckSpectralGradient.call(op.grad("Eigenvalues"), w, unused, unused, sensitivity)
        core = ops.diag_embed(stretch) + DivideByGaps.call(mixing, w, sensitivity) / 2
        weighed = core * (w[..., None, :] / 2 + w[..., None] / 2) + (projection + projection.mH) / 4
        return {"A": v @ core @ v.mH, "B": ops.subtract(through_phases, v @ weighed @ v.mH)}


def _lower_factor(b: Operand, UPLO: Triangle) -> Operand:
    return ops.cholesky(b) if UPLO == "L" else ops.cholesky(b, upper=True).mH


def _sensitivity(a: Operand, b: Operand, w: Operand, v: Operand) -> Operand:
    """The effect on each eigenvalue of rounding A and B, both scaled so that B has ones on its diagonal."""
    lengths = ops.sqrt(ops.diagonal(b, 0, -2, -1).real)[..., None]
    largest = unit_of(a / lengths / lengths.mT)[..., 0]
    return ops.sum(abs(lengths * v) ** 2, -2) * ops.maximum(largest, abs(w))


invariants(EighGeneralized)(eigh_invariants)
