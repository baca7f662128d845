"""Linear least squares."""

from opdef import (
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
    kernel,
    ops,
    real_of,
    samples,
)
from opdef.extend import Array, Gradients, Samples, epsilon, real_dtype
from opdef.ops.linalg.batches import nan_where, nan_where_any
from opdef.ops.linalg.norm import unit_of
from opdef.ops.linalg.pinv import CUTOFF_DOC, cut_svd, through_discarded_part, without_row_space
from opdef.ops.linalg.scaling import in_range, rescaled
from opdef.ops.linalg.singularity import FULL_RANK
from opdef.ops.linalg.solve import as_columns, as_solution
from opdef.ops.linalg.svd import SvdGrad
from opdef.ops.math.accumulation import add_up


class Lstsq(OpMaker, type="lstsq"):
    """The least-squares solution of `a @ x = b`, for matrices of any shape and rank.

    If several `x` fit equally well, it gives the one of least norm. Derivatives treat the rank as fixed, as those of
    `pinv` do. NaN or infinity gives NaN, for that system alone.
    """

    X = Input("... M N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    Y = Input(
        "... M K?", dtypes=INEXACT, arg="b", doc="One right-hand side per column. `b` is a vector only if it is 1-D."
    )
    Solution = Output("... N K?", arg="x")
    Residuals = Output("... K?", dtype=real_of(X), doc="The squared length of `b - a @ x`, whatever the rank.")
    Rank = Output("...", dtype="int32", doc="0 for a matrix with NaN or infinity.")
    SingularValues = Output("... min(M, N)", dtype=real_of(X), arg="s", doc="Of `a`, in descending order.")
    rcond: float | None = Attr(None, ge=0, doc=CUTOFF_DOC)


@kernel(Lstsq, backend="any")
def lstsq(ctx: KernelContext, X: Array, Y: Array, *, rcond: float | None) -> tuple[Array, Array, Array, Array]:
    xp, real = ctx.xp, real_dtype(ctx.out.dtype)
    batch = ctx.out.shape[: -1 if Y.ndim == 1 else -2]
    columns = as_columns(Y)
    if 0 in X.shape:
        solution, misfit = ctx.zeros(*ctx.out), xp.broadcast_to(columns, (*batch, *columns.shape[-2:]))
        rank, values = ctx.zeros(batch, "int32"), ctx.zeros((*batch, min(X.shape[-2:])), real)
    else:
        # Factors rounded to single precision would cost as many digits as the condition number has.
        left, right = in_range(ctx, ctx.in_double(X)), in_range(ctx, ctx.in_double(columns))
        cutoff = max(X.shape[-2:]) * epsilon(real) if rcond is None else rcond
        u, values, vh, kept = cut_svd(ctx, left.matrices, cutoff)
        # Applying the factors in turn keeps the residual small, which multiplying by the pseudo-inverse does not.
        reached = xp.where(kept[..., None], xp.conj(u).mT @ right.matrices, 0.0)
        solved = xp.conj(vh).mT @ (reached / xp.where(kept, values, 1.0)[..., None])
        solution = as_solution(ctx, solved, left, right)
        exact = xp.all(kept, axis=-1)[..., None, None] & (X.shape[-2] <= X.shape[-1])
        misfit = rescaled(xp.where(exact, 0.0, right.matrices - u @ reached), 2, times=right.exponent)
        misfit = nan_where_any(ctx, misfit, left.spoiled, right.spoiled)
        rank = xp.sum(ctx.astype(kept if left.spoiled is None else kept & ~left.spoiled[..., None], "int32"), axis=-1)
        values = nan_where(ctx, left.spoiled, rescaled(values, 1, times=left.exponent))
    residuals = ctx.astype(add_up(ctx, xp.abs(misfit) ** 2, (misfit.ndim - 2,)), real)
    return (
        ctx.astype(solution, ctx.out.dtype),
        residuals[..., 0] if Y.ndim == 1 else residuals,
        xp.asarray(xp.broadcast_to(ctx.astype(rank, "int32"), batch), copy=True),
        xp.asarray(xp.broadcast_to(ctx.astype(values, real), (*batch, values.shape[-1])), copy=True),
    )


class LstsqGradOpMaker(GradOpMaker, op=Lstsq):
    def apply(self, op: ForwardOp) -> Gradients:
        """With P the pseudo-inverse, r the misfit and y = Pᴴ g: `b` gets y, and `a` gets -y xᴴ + r (P y)ᴴ + Pᴴ x qᴴ.

        Here q is the part of g that `a` ignores. Passing g bᴴ to the gradient of `pinv` would give the same, but with
        an error that grows as the square of the condition number.
        """
        b, x, grad, weights = (
            value[..., None] if op.Y.ndim == 1 else value
            for value in (op.Y, op.Solution, op.grad("Solution"), op.grad("Residuals"))
        )
        unit, (rows, columns), rank = unit_of(op.X), op.X.shape[-2:], op.Rank[..., None, None]
        a, p = op.X / unit, ops.pinv(op.X, op.rcond) * unit
        rest = None if op.rcond is None else ops.discarded_part(op.X, op.rcond) / unit

        misfit = ops.where(rank == rows, 0, without_row_space(a.mH, p.mH, b / unit - a @ x))
        pull = 2 * weights[..., None, :] * (misfit * unit)
        grad = grad / unit if rest is None else grad / unit - rest.mH @ pull
        y, ignored = p.mH @ grad, ops.where(rank == columns, 0, without_row_space(a, p, grad))
        a_grad = misfit @ (p @ y).mH + (p.mH @ x) @ ignored.mH - (y + pull) @ x.mH
        if rest is not None:
            a_grad += through_discarded_part(p, rest, ignored @ (b / unit).mH)
            a_grad += through_discarded_part(p.mH, rest.mH, misfit @ grad.mH).mH
        b_grad = (y + pull)[..., 0] if op.Y.ndim == 1 else y + pull
        return {"X": a_grad + _through_singular_values(op.X, op.grad("SingularValues")), "Y": b_grad}


def _through_singular_values(matrices: Operand, grad: Operand) -> Operand:
    if grad.known_zero:
        return ops.zero_gradient(matrices.shape, matrices.dtype)
    u, values, vh = ops.svd(matrices, full_matrices=False)
    unused = [ops.zero_gradient(vectors.shape, vectors.dtype) for vectors in (u, vh.mT)]
    result: Operand = SvdGrad.call(u, values, vh.mH, unused[0], grad, unused[1])
    return result


@samples(Lstsq, only=True)
def lstsq_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 4, 2, domain=FULL_RANK), "Y": draw(4)}
    yield {"X": draw(0, 2), "Y": draw(0, 1)}
    yield {"X": draw(4, 3) / 20 + draw(4, 1) @ draw(1, 3), "Y": draw(2, 4, 2), "rcond": 0.3}
