"""The pseudo-inverse."""

import numpy as np

from opdef import (
    INEXACT,
    NONZERO,
    Attr,
    Domain,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    samples,
)
from opdef.extend import Array, Gradients, Samples, epsilon
from opdef.ops.linalg.batches import nan_where, nan_where_any, without_non_finite
from opdef.ops.linalg.einsum import einsum
from opdef.ops.linalg.norm import unit_of
from opdef.ops.linalg.scaling import in_range, rescaled
from opdef.ops.linalg.singularity import FULL_RANK

CONTRACTION = Domain("of 2-norm below 1", lambda x: x / (1 + np.linalg.norm(x, axis=(-2, -1), keepdims=True)))
CUTOFF_DOC = "Singular values up to this times the largest count as zero; by default max(M, N) times epsilon."


def cut_svd(ctx: KernelContext, matrices: Array, rcond: float | None) -> tuple[Array, Array, Array, Array]:
    """The thin SVD of finite matrices, and which singular values are above the cutoff."""
    u, values, vh = ctx.xp.linalg.svd(matrices, full_matrices=False)
    cutoff = max(matrices.shape[-2:]) * epsilon(ctx.dtype_of(values)) if rcond is None else rcond
    return u, values, vh, values > cutoff * values[..., :1]


class Pinv(OpMaker, type="pinv"):
    """The Moore-Penrose pseudo-inverse. NaN or infinity gives NaN, for that matrix alone.

    Derivatives are exact at any rank and at tied singular values. They hold the rank fixed, as the cutoff does.
    """

    X = Input("... M N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    Out = Output("... N M")
    rcond: float | None = Attr(None, ge=0, doc=CUTOFF_DOC)
    rtol: float | None = Attr(None, ge=0, keyword_only=True, doc="Another name for `rcond`.")


@infer_shape(Pinv)
def infer_pinv(X: TensorMeta, *, rcond: float | None, rtol: float | None) -> TensorMeta:
    if rcond is not None and rtol is not None:
        raise InvalidArgumentError("rcond and rtol are two names for the cutoff; give only one")
    return TensorMeta((*X.shape[:-2], X.shape[-1], X.shape[-2]), X.dtype)


@kernel(Pinv, backend="any")
def pinv(ctx: KernelContext, X: Array, *, rcond: float | None, rtol: float | None) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp = ctx.xp
    matrices, spoiled, exponent = in_range(ctx, X)
    u, values, vh, kept = cut_svd(ctx, matrices, rtol if rcond is None else rcond)
    inverse = xp.conj((u * xp.where(kept, 1 / values, 0.0)[..., None, :]) @ vh).mT
    return nan_where(ctx, spoiled, rescaled(inverse, 2, over=exponent))


def _product(*matrices: Operand) -> Operand:
    """A chain of matrix products, in an order that never makes a square of the long side."""
    letters = "ijklmn"[: len(matrices) + 1]
    terms = ",".join(f"...{letters[index : index + 2]}" for index in range(len(matrices)))
    return einsum(f"{terms}->...i{letters[-1]}", *matrices)


class PinvGradOpMaker(GradOpMaker, op=Pinv):
    def apply(self, op: ForwardOp) -> Gradients:
        unit, rcond = unit_of(op.X), op.rtol if op.rcond is None else op.rcond
        # What the default cutoff drops is rounding noise.
        rest = None if rcond is None else DiscardedPart.call(op.X, rcond) / unit
        return {"X": _pull_back(op.X / unit, op.Out * unit, rest, op.grad("Out")) / unit / unit}


def _pull_back(a: Operand, p: Operand, rest: Operand | None, grad: Operand) -> Operand:
    """-Pᴴ G Pᴴ, a term for the turning of the row space, and its mirror image for the column space."""
    rows = _through_row_space(a, p, rest, grad)
    columns = _through_row_space(a.mH, p.mH, None if rest is None else rest.mH, grad.mH).mH
    return rows + columns - _product(p.mH, grad, p.mH)


def _through_row_space(a: Operand, p: Operand, rest: Operand | None, grad: Operand) -> Operand:
    turning = without_row_space(a, p, grad)
    plain = _product(p.mH, p, turning.mH)
    return plain if rest is None else plain + through_discarded_part(p, rest, turning)


def without_row_space(a: Operand, p: Operand, columns: Operand) -> Operand:
    """The part of `columns` that `a` ignores. A second projection removes rounding that `p` would magnify."""
    once = columns - _product(p, a, columns)
    return once - _product(p, a, once)


def through_discarded_part(p: Operand, rest: Operand, turning: Operand) -> Operand:
    """What the row space's term gains when the discarded singular values, in `rest`, are not zero."""
    coupled: Operand = SolveStein.call(rest, turning, p)
    return _product(p.mH, p, (coupled - turning).mH) + _product(rest, coupled, p.mH, p, p.mH)


class DiscardedPart(OpMaker, type="discarded_part", internal=True):
    """What a cutoff removes from a matrix: `a - a @ pinv(a, rcond) @ a`, without that formula's cancellation."""

    X = Input("... M N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    Out = Output("... M N")
    rcond: float = Attr(ge=0, doc="Singular values up to this times the largest are discarded.")


@kernel(DiscardedPart, backend="any")
def discarded_part(ctx: KernelContext, X: Array, *, rcond: float) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    matrices, spoiled, exponent = in_range(ctx, X)
    u, values, vh, kept = cut_svd(ctx, matrices, rcond)
    discarded = (u * ctx.xp.where(kept, 0.0, values)[..., None, :]) @ vh
    return nan_where(ctx, spoiled, rescaled(discarded, 2, times=exponent))


class DiscardedPartGradOpMaker(GradOpMaker, op=DiscardedPart):
    def apply(self, op: ForwardOp) -> Gradients:
        unit, grad = unit_of(op.X), op.grad("Out")
        a, p = op.X / unit, Pinv.call(op.X, op.rcond) * unit
        direct = grad - _product(a, p, grad) - _product(grad, p, a)
        return {"X": direct - _pull_back(a, p, op.Out / unit, _product(a.mH, grad, a.mH))}


class SolveStein(OpMaker, type="solve_stein", linear_in=["C"], internal=True):
    """The `y` for which `y - r.mH @ r @ y @ p.mH @ p` is `c`. It couples the kept and discarded parts of a matrix.

    The 2-norms of `r` and `p` must have a product below 1.
    """

    R = Input("... M N", dtypes=INEXACT, domain=CONTRACTION)
    C = Input("... N M", dtypes=INEXACT)
    P = Input("... N M", dtypes=INEXACT, domain=CONTRACTION)
    Out = Output("... N M")


@kernel(SolveStein, backend="any")
def solve_stein(ctx: KernelContext, R: Array, C: Array, P: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp = ctx.xp
    (R, left_spoiled), (P, right_spoiled) = without_non_finite(ctx, R), without_non_finite(ctx, P)
    (_, r, left), (_, p, right) = (xp.linalg.svd(side, full_matrices=False) for side in (R, P))
    ratios = (r[..., :, None] * p[..., None, :]) ** 2
    core = (left @ C @ xp.conj(right).mT) * (ratios / (1 - ratios))
    return nan_where_any(ctx, C + xp.conj(left).mT @ core @ right, left_spoiled, right_spoiled)


class SolveSteinGradOpMaker(GradOpMaker, op=SolveStein):
    def apply(self, op: ForwardOp) -> Gradients:
        r, p = op.R, op.P
        adjoint = SolveStein.call(r, op.grad("Out"), p)
        pairs = [(op.Out, adjoint), (adjoint, op.Out)]
        r_terms = [_product(r, first, p.mH, p, second.mH) for first, second in pairs]
        p_terms = [_product(p, first.mH, r.mH, r, second) for first, second in pairs]
        return {"R": r_terms[0] + r_terms[1], "C": adjoint, "P": p_terms[0] + p_terms[1]}


@samples(SolveStein, only=True)
def solve_stein_samples(draw: Draw) -> Samples:
    yield {"R": draw(2, 3, 2, domain=CONTRACTION), "C": draw(2, 2, 3), "P": draw(2, 3, domain=CONTRACTION)}


@samples(Pinv)
@samples(DiscardedPart, only=True)
def cutoff_samples(draw: Draw) -> Samples:
    """The gradients jump where a singular value crosses the cutoff, so these stay well clear of it."""
    yield {"X": draw(2, 4, 3) / 20 + draw(2, 4, 1, domain=NONZERO) @ draw(2, 1, 3, domain=NONZERO), "rcond": 0.3}
