"""The LU decomposition."""

import numpy as np

from opdef import (
    INEXACT,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    OpMaker,
    Output,
    kernel,
    ops,
    real_of,
    samples,
)
from opdef.extend import Array, Gradients, Samples, imported, real_dtype
from opdef.ops.linalg.batches import nan_where
from opdef.ops.linalg.scaling import in_range, rescaled
from opdef.ops.linalg.singularity import FULL_RANK


class Lu(OpMaker, type="lu"):
    """The LU decomposition with partial pivoting: `a = p @ l @ u`.

    `p` is a permutation matrix, `l` is lower triangular with a unit diagonal, and `u` is upper triangular. The gradient
    is refused if `u` has a zero on its diagonal. NaN or infinity gives NaN, for that matrix alone.
    """

    X = Input("... M N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    P = Output("... M M", dtype=real_of(X))
    L = Output("... M min(M, N)")
    U = Output("... min(M, N) N")


@kernel(Lu)
def lu(ctx: KernelContext, X: Array) -> tuple[Array, Array, Array]:
    *batch, rows, columns = X.shape
    real, count = real_dtype(X.dtype), min(rows, columns)
    if not X.size:
        identities = np.zeros(ctx.out.shape, real) + np.eye(rows, dtype=real)
        return identities, np.zeros((*batch, rows, count), X.dtype), np.zeros((*batch, count, columns), X.dtype)
    matrices, spoiled, exponent = in_range(ctx, X)
    p, lower, upper = imported("scipy.linalg").lu(np.array(matrices, order="C"), overwrite_a=True, check_finite=False)
    p, lower, upper = (nan_where(ctx, spoiled, factor) for factor in (p, lower, rescaled(upper, 2, times=exponent)))
    return p.real.astype(real, copy=False), lower, upper


class LuGradOpMaker(GradOpMaker, op=Lu):
    """For a square matrix, P L⁻ᴴ F U⁻ᴴ, where F has Lᴴ dL below its diagonal and dU Uᴴ on and above it.

    The rows of L past the square are those of PᵀX times U⁻¹, and the columns of U past it are L⁻¹ times those of PᵀX.
    At least one of these two blocks is empty.
    """

    def apply(self, op: ForwardOp) -> Gradients:
        count = op.U.shape[-2]
        (lower, below), (lower_grad, below_grad) = (
            (x[..., :count, :], x[..., count:, :]) for x in (op.L, op.grad("L"))
        )
        (upper, beside), (upper_grad, beside_grad) = ((x[..., :count], x[..., count:]) for x in (op.U, op.grad("U")))
        core = ops.tril(lower.mH @ ops.tril(lower_grad, -1) - beside_grad @ beside.mH, -1)
        core = core + ops.triu(ops.triu(upper_grad) @ upper.mH - below.mH @ below_grad)
        left = ops.solve_triangular(upper, ops.concat([core, below_grad], -2).mH).mH
        top = ops.concat([left[..., :count, :], beside_grad], -1)
        top = ops.solve_triangular(lower, top, "C", lower=True, unit_diagonal=True)
        bottom = ops.pad(left[..., count:, :], [*[(0, 0)] * (left.ndim - 1), (0, beside.shape[-1])])
        return {"X": op.P @ ops.concat([top, bottom], -2)}


@samples(Lu)
def lu_samples(draw: Draw) -> Samples:
    for rows, columns in (3, 3), (4, 2), (2, 4):
        yield {"X": np.roll(draw(2, rows, columns, domain=FULL_RANK), 1, -2)}
