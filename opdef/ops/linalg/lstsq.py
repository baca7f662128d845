"""Linear least squares."""

import math

from opdef import ops
from opdef.core import (
    Array,
    Attr,
    Draw,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    Samples,
    composite,
    kernel,
    real_of,
    samples,
)
from opdef.core.dims import max_dim
from opdef.core.dtypes import INEXACT, epsilon, real_dtype
from opdef.ops.linalg.batches import nan_where, without_non_finite
from opdef.ops.linalg.norm import unit_of
from opdef.ops.linalg.pinv import CUTOFF_DOC, cut_svd
from opdef.ops.linalg.singularity import FULL_RANK
from opdef.ops.linalg.solve import as_solution, finite_columns, nan_where_any


class Lstsq(OpMaker, type="lstsq"):
    """The shortest `x` that minimises the length of `b - a @ x`, for matrices of any shape and rank.

    NaN or infinity gives NaN, for that system alone. Derivatives hold the rank fixed, as those of `pinv` do.
    """

    X = Input("... M N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    Y = Input("... M K?", dtypes=INEXACT, arg="b", doc="One right-hand side per column. Only a 1-D `b` is a vector.")
    Solution = Output("... N K?", arg="x")
    Residuals = Output("... K?", dtype=real_of(X), doc="The squared length of `b - a @ x`, whatever the rank.")
    Rank = Output("...", dtype="int32", doc="0 for a matrix with NaN or infinity.")
    SingularValues = Output("... min(M, N)", dtype=real_of(X), arg="s", doc="Of `a`, in descending order.")
    rcond: float | None = Attr(None, ge=0, doc=CUTOFF_DOC)


@kernel(Lstsq, backend="any")
def lstsq(ctx: KernelContext, X: Array, Y: Array, *, rcond: float | None) -> tuple[Array, Array, Array, Array]:
    xp, real = ctx.xp, real_dtype(ctx.out.dtype)
    batch = ctx.out.shape[: -1 if Y.ndim == 1 else -2]
    columns = Y[:, None] if Y.ndim == 1 else Y
    if 0 in X.shape:
        solution, misfit = ctx.zeros(*ctx.out), xp.broadcast_to(columns, (*batch, *columns.shape[-2:]))
        rank, values = ctx.zeros(batch, "int32"), ctx.zeros((*batch, min(X.shape[-2:])), real)
    else:
        (matrices, spoiled), (right, right_spoiled) = without_non_finite(ctx, X), finite_columns(ctx, Y)
        u, values, vh, kept = cut_svd(ctx, matrices, rcond)
        # Applying the factors in turn keeps the residual small, which multiplying by the pseudo-inverse does not.
        reached = xp.where(kept[..., None], xp.conj(u).mT @ right, 0.0)
        solved = xp.conj(vh).mT @ (reached / xp.where(kept, values, 1.0)[..., None])
        solution = as_solution(ctx, solved, spoiled, right_spoiled)
        exact = xp.all(kept, axis=-1)[..., None, None] & (X.shape[-2] <= X.shape[-1])
        misfit = nan_where_any(ctx, xp.where(exact, 0.0, right - u @ reached), spoiled, right_spoiled)
        rank = xp.sum(ctx.astype(kept if spoiled is None else kept & ~spoiled[..., None], "int32"), axis=-1)
        values = nan_where(ctx, spoiled, values)
    residuals = xp.sum(xp.abs(misfit) ** 2, axis=-2)
    return (
        solution,
        residuals[..., 0] if Y.ndim == 1 else residuals,
        xp.asarray(xp.broadcast_to(ctx.astype(rank, "int32"), batch), copy=True),
        xp.asarray(xp.broadcast_to(values, (*batch, values.shape[-1])), copy=True),
    )


@composite(Lstsq)
def lstsq_by_pinv(X: Operand, Y: Operand, *, rcond: float | None) -> tuple[Operand, Operand, Operand, Operand]:
    """What the gradients go through."""
    unit, columns = unit_of(X), Y[:, None] if Y.ndim == 1 else Y
    matrices = X / unit
    scaled = ops.pinv(matrices, rcond) @ columns
    misfit = columns - matrices @ scaled
    solution, residuals = scaled / unit, ops.sum((misfit * misfit.conj()).real, -2)
    batch, values = solution.shape[:-2], ops.svdvals(X)
    largest = ops.vector_norm(values, axis=-1, keepdims=True, ord=math.inf)
    cutoff = largest * epsilon(X.dtype) * max_dim(*X.shape[-2:]) if rcond is None else largest * rcond
    return (
        solution[..., 0] if Y.ndim == 1 else solution,
        residuals[..., 0] if Y.ndim == 1 else residuals,
        ops.broadcast_to(ops.sum(values > cutoff, -1, "int32"), batch),
        ops.broadcast_to(values, (*batch, values.shape[-1])),
    )


@samples(Lstsq)
def lstsq_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 4, 2, domain=FULL_RANK), "Y": draw(4)}
    yield {"X": draw(4, 3) / 20 + draw(4, 1) @ draw(1, 3), "Y": draw(2, 4, 2), "rcond": 0.3}
