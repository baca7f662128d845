"""The QR decomposition."""

from typing import Literal, TypeAlias

from opdef import (
    INEXACT,
    Attr,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    invariants,
    kernel,
    min_dim,
    ops,
    real_of,
)
from opdef.extend import Array, Gradients, Labels, axis_rule, no_answer
from opdef.ops.linalg.batches import identities, nan_where
from opdef.ops.linalg.scaling import in_range, rescaled
from opdef.ops.linalg.singularity import FULL_RANK
from opdef.ops.linalg.spectrum import tie_tolerance
from opdef.ops.linalg.subspaces import leading_columns

Mode: TypeAlias = Literal["reduced", "complete"]


class Qr(OpMaker, type="qr", numpy="numpy.linalg.qr"):
    """The QR decomposition of each matrix, with LAPACK's signs.

    The gradient needs the first min(M, N) columns to be independent. NaN or infinity gives NaN, for that matrix alone.
    """

    X = Input("... M N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    Q = Output(arg="Q")
    R = Output(arg="R", doc="Its diagonal is real, and may be negative.")
    mode: Mode = Attr("reduced", doc="`Q` has min(M, N) columns, or for 'complete' M.")


@infer_shape(Qr)
def infer_qr(X: TensorMeta, *, mode: Mode) -> tuple[TensorMeta, TensorMeta]:
    *batch, rows, columns = X.shape
    count = rows if mode == "complete" else min_dim(rows, columns)
    return TensorMeta((*batch, rows, count), X.dtype), TensorMeta((*batch, count, columns), X.dtype)


@axis_rule(Qr)
def qr_labels(X: TensorMeta, *, mode: Mode) -> Labels:
    return Labels(X="... _ _", Q="... _ _", R="... _ _")


@kernel(Qr, backend="any")
def qr(ctx: KernelContext, X: Array, *, mode: Mode) -> tuple[Array, Array]:
    if 0 in X.shape:
        return identities(ctx, ctx.out), ctx.zeros((*X.shape[:-2], ctx.out.shape[-1], X.shape[-1]), ctx.out.dtype)
    matrices, spoiled, exponent = in_range(ctx, X)
    q, r = ctx.xp.linalg.qr(matrices, mode=mode)
    return nan_where(ctx, spoiled, q), nan_where(ctx, spoiled, rescaled(r, 2, times=exponent))


class QrGradOpMaker(GradOpMaker, op=Qr):
    """The first columns factor as Q T, with T square. Those that a wide matrix has left are Q times the rest of R."""

    def apply(self, op: ForwardOp) -> Gradients:
        count = min_dim(*op.X.shape[-2:])
        q, q_grad = leading_columns(op.Q, op.grad("Q"), count, op.reached("Q") if op.mode == "complete" else None)
        r, r_grad = op.R[..., :count, :], ops.triu(op.grad("R")[..., :count, :])
        # The result is the same for any scale. With this one, products of R and its gradient stay in range.
        scale = QrScale.call(r[..., :count])[..., None, None]
        r, q_grad = r / scale, q_grad / scale
        triangle = r[..., :count]
        if wide := r.shape[-1] != count:
            q_grad = q_grad + q @ (r[..., count:] @ r_grad[..., count:].mH)
        mixed = triangle @ r_grad[..., :count].mH - q_grad.mH @ q
        first = ops.solve_triangular(triangle, (q_grad + q @ ops.hermitian(mixed)).mH).mH
        return {"X": ops.concat([first, q @ r_grad[..., count:]], -1) if wide else first}


class QrScale(OpMaker, type="qr_scale", differentiable=False, internal=True):
    """The largest magnitude in each triangular factor, which must have no zero on its diagonal.

    An entry that is zero within the rounding of its column is refused: `qr` has no derivative there.
    """

    R = Input("... K K", dtypes=INEXACT, domain=FULL_RANK)
    Out = Output("...", dtype=real_of(R))


@kernel(QrScale, backend="any")
def qr_scale(ctx: KernelContext, R: Array) -> Array:
    if 0 in R.shape:
        return ctx.zeros(*ctx.out) + 1
    xp = ctx.xp
    columns = xp.max(xp.abs(R), axis=-2)
    dependent = xp.abs(xp.linalg.diagonal(R)) <= tie_tolerance(R.shape[-1], ctx.out.dtype) * columns

    def reason(matrix: str) -> str:
        return (
            f"the first {R.shape[-1]} columns of {matrix} are linearly dependent, so its factors are not determined "
            "and have no gradient"
        )

    return no_answer(ctx, xp.any(dependent, axis=-1), reason, xp.max(columns, axis=-1))


@invariants(Qr)
def qr_invariants(Q: Operand, R: Operand, *, mode: Mode) -> list[Operand]:
    count = min_dim(Q.shape[-2], R.shape[-1])
    q, r = Q[..., :count], R[..., :count, :]
    signs = ops.sign(ops.diagonal(r, 0, -2, -1).real)
    return [q * signs[..., None, :], r * signs[..., None]]
