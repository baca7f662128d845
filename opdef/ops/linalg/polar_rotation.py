"""The polar decomposition whose orthogonal factor never reflects."""

import numpy as np

from opdef import (
    FLOATING,
    POSITIVE,
    POSITIVE_DEFINITE,
    Attr,
    DegenerateSpectrumWarning,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    composite,
    kernel,
    ops,
    samples,
)
from opdef.extend import Array, Gradients, Samples
from opdef.ops.linalg.batches import first_marked
from opdef.ops.linalg.polar import Side
from opdef.ops.linalg.singularity import FULL_RANK
from opdef.ops.linalg.spectrum import tie_tolerance


class PolarRotation(OpMaker, type="polar_rotation"):
    """The polar decomposition with a proper rotation: the nearest `u` whose determinant is 1, and a symmetric `p`.

    If the determinant of `a` is negative, so is the eigenvalue of `p` with the least magnitude. Derivatives of every
    order are exact, also at ties and for a matrix that flattens one direction. They give a warning only where several
    rotations are equally near.
    """

    X = Input("... N N", dtypes=FLOATING, domain=FULL_RANK, arg="a")
    U = Output("... N N")
    P = Output("... N N")
    side: Side = Attr("right", doc="The matrix is `u @ p` for 'right', and `p @ u` for 'left'.")


@composite(PolarRotation)
def polar_rotation(X: Operand, *, side: Side) -> tuple[Operand, Operand]:
    u, s, vh = ops.svd(X, full_matrices=False)
    is_last = ops.arange(X.shape[-1]) == X.shape[-1] - 1
    signs = ops.where(is_last, ops.sign(ops.det(u @ vh))[..., None, None], 1)
    basis = vh.mT if side == "right" else u
    return (u * signs) @ vh, (basis * (s[..., None, :] * signs)) @ basis.mT


class PolarRotationGradOpMaker(GradOpMaker, op=PolarRotation):
    """On the right, P is Uᵀ X, and U turns by U Z for the skew Z with P Z + Z P = Uᵀ dX - dXᵀ U."""

    def apply(self, op: ForwardOp) -> Gradients:
        # The left decomposition is the right one of the transpose.
        x, u, u_grad = (value if op.side == "right" else value.mT for value in (op.X, op.U, op.grad("U")))
        p_grad = (op.grad("P") + op.grad("P").mT) / 2
        grad = u @ (p_grad + SkewSylvester.call(op.P, u.mT @ (u_grad + x @ p_grad)))
        return {"X": grad if op.side == "right" else grad.mT}


@samples(PolarRotation)
def polar_rotation_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 3, domain=FULL_RANK) * np.array([2, -0.3, 1], draw.dtype)}


class SkewSylvester(OpMaker, type="skew_sylvester", linear_in=["Y"], internal=True):
    """The skew Z for which P Z + Z P is Y - Yᵀ, for a symmetric P that may be singular."""

    P = Input("... N N", dtypes=FLOATING, domain=POSITIVE_DEFINITE)
    Y = Input("... N N", dtypes=FLOATING)
    Out = Output("... N N")


@composite(SkewSylvester)
def skew_sylvester(P: Operand, Y: Operand) -> Operand:
    values, vectors = ops.eigh(P)
    sums: Operand = PairSums.call(values)
    return vectors @ (vectors.mT @ (Y - Y.mT) @ vectors / sums) @ vectors.mT


class SkewSylvesterGradOpMaker(GradOpMaker, op=SkewSylvester):
    def apply(self, op: ForwardOp) -> Gradients:
        y_grad = SkewSylvester.call(op.P, op.grad("Out"))
        return {"P": (y_grad @ op.Out + op.Out @ y_grad) / 2, "Y": y_grad}


class PairSums(OpMaker, type="pair_sums", differentiable=False, internal=True):
    """`w[i] + w[j]` as divisors: infinite on the diagonal, and with a warning wherever a sum is 0 within rounding."""

    W = Input("... N", dtypes=FLOATING, domain=POSITIVE)
    Out = Output("... N N")


@kernel(PairSums, backend="any")
def pair_sums(ctx: KernelContext, W: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp, size = ctx.xp, W.shape[-1]
    sums = xp.where(ctx.asarray(np.eye(size, dtype=bool)), np.inf, W[..., :, None] + W[..., None, :])
    vanishing = xp.abs(sums) <= tie_tolerance(size, ctx.out.dtype) * xp.max(xp.abs(W), axis=-1)[..., None, None]
    if matrix := first_marked(ctx, vanishing, core_dims=2):
        ctx.warn(
            f"{matrix} has several nearest rotations, so there is no derivative. The gradient is finite, but leaves "
            "out the turn from one of them to another",
            DegenerateSpectrumWarning,
        )
    return xp.where(vanishing, np.inf, sums)
