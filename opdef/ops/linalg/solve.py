"""Square linear systems and inverses."""

from typing import Literal, TypeAlias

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
    samples,
)
from opdef.extend import Array, Gradients, Samples
from opdef.ops.linalg.batches import nan_where, nan_where_any
from opdef.ops.linalg.scaling import InRange, in_range, rescaled
from opdef.ops.linalg.singularity import FULL_RANK, refuse_singular, solve_or_refuse

Transposition: TypeAlias = Literal[0, 1, 2, "N", "T", "C"]
BLOCK_SIZE = 32
"""A larger triangular system is split in two, which leaves most of the work to matrix products."""


class Inv(OpMaker, type="inv", numpy="numpy.linalg.inv"):
    """The inverse of each matrix.

    A singular matrix is refused. One that is singular only within the rounding of single precision gives a warning. NaN
    or infinity gives NaN, for that matrix alone.
    """

    X = Input("... N N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    Out = Output("... N N")


@kernel(Inv, backend="any")
def inv(ctx: KernelContext, X: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    matrices, spoiled, exponent = in_range(ctx, X)
    return nan_where(ctx, spoiled, rescaled(solve_or_refuse(ctx, matrices, None), 2, over=exponent))


class InvGradOpMaker(GradOpMaker, op=Inv):
    def apply(self, op: ForwardOp) -> Gradients:
        adjoint = op.Out.mH
        return {"X": -(adjoint @ op.grad("Out") @ adjoint)}


class System(OpMaker, linear_in=["Y"]):
    X = Input("... N N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    Y = Input(
        "... N K?", dtypes=INEXACT, arg="b", doc="One right-hand side per column. `b` is a vector only if it is 1-D."
    )
    Out = Output("... N K?")


def as_columns(right: Array) -> Array:
    return right[:, None] if right.ndim == 1 else right


def as_solution(ctx: KernelContext, columns: Array, left: InRange, right: InRange) -> Array:
    """The op's result, from the solution of the system whose sides were brought in range."""
    columns = rescaled(columns, 2, times=right.exponent, over=left.exponent)
    return ctx.xp.reshape(nan_where_any(ctx, columns, left.spoiled, right.spoiled), ctx.out.shape)


def _solution_and_gradient(op: ForwardOp) -> tuple[Operand, Operand]:
    """Both as columns."""
    solution, grad = op.Out, op.grad("Out")
    return (solution[..., None], grad[..., None]) if op.Y.ndim == 1 else (solution, grad)


class Solve(System, type="solve", numpy="numpy.linalg.solve"):
    """Solves the linear system `a @ x = b`.

    A singular matrix is refused. One that is singular only within the rounding of single precision gives a warning. NaN
    or infinity in `a` or `b` gives NaN, for that system alone.
    """


@kernel(Solve, backend="any")
def solve(ctx: KernelContext, X: Array, Y: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    left, right = in_range(ctx, X), in_range(ctx, as_columns(Y))
    return as_solution(ctx, solve_or_refuse(ctx, left.matrices, right.matrices), left, right)


class SolveGradOpMaker(GradOpMaker, op=Solve):
    def apply(self, op: ForwardOp) -> Gradients:
        solution, grad = _solution_and_gradient(op)
        right_grad = Solve.call(op.X.mH, grad)
        return {
            "X": -right_grad @ solution.mH if op.needs("X") else None,
            "Y": right_grad[..., 0] if op.Y.ndim == 1 else right_grad,
        }


class SolveTriangular(System, type="solve_triangular"):
    """Solves `a @ x = b` for a triangular `a`. The other triangle is not read, and its gradient is zero.

    A zero on the diagonal is refused. NaN or infinity in what is read gives NaN, for that system alone.
    """

    trans: Transposition = Attr(0, doc="1 or 'T' solves with the transpose of `a`, and 2 or 'C' with `a.mH`.")
    lower: bool = Attr(False, doc="Read the lower triangle, not the upper.")
    unit_diagonal: bool = Attr(False, doc="Take the diagonal to be ones, without reading it.")


@kernel(SolveTriangular, backend="any")
def solve_triangular(
    ctx: KernelContext, X: Array, Y: Array, *, trans: Transposition, lower: bool, unit_diagonal: bool
) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp = ctx.xp
    if trans not in (0, "N"):
        X, lower = (X if trans in (1, "T") else xp.conj(X)).mT, not lower
    triangles = xp.tril(X, k=-int(unit_diagonal)) if lower else xp.triu(X, k=int(unit_diagonal))
    if unit_diagonal:
        triangles = triangles + xp.eye(X.shape[-1], dtype=X.dtype, device=ctx.device)
    left, right = in_range(ctx, triangles), in_range(ctx, as_columns(Y))
    if xp.any(singular := xp.any(xp.linalg.diagonal(left.matrices) == 0, axis=-1)):
        left = in_range(ctx, refuse_singular(ctx, singular, triangles, ", with a zero on its diagonal"))
    if lower:
        # With its equations and unknowns in reverse order, the system is upper triangular.
        backwards = _back_substitute(ctx, xp.flip(left.matrices, axis=(-2, -1)), xp.flip(right.matrices, axis=-2))
        return as_solution(ctx, xp.flip(backwards, axis=-2), left, right)
    return as_solution(ctx, _back_substitute(ctx, left.matrices, right.matrices), left, right)


def _back_substitute(ctx: KernelContext, upper: Array, right: Array) -> Array:
    if upper.shape[-1] <= BLOCK_SIZE:
        # Elimination finds nothing to pivot on or to eliminate in an upper triangle.
        return ctx.xp.linalg.solve(upper, right)
    half = upper.shape[-1] // 2
    tail = _back_substitute(ctx, upper[..., half:, half:], right[..., half:, :])
    head = _back_substitute(ctx, upper[..., :half, :half], right[..., :half, :] - upper[..., :half, half:] @ tail)
    return ctx.xp.concat([head, tail], axis=-2)


class SolveTriangularGradOpMaker(GradOpMaker, op=SolveTriangular):
    def apply(self, op: ForwardOp) -> Gradients:
        solution, grad = _solution_and_gradient(op)
        plain, transposed = op.trans in (0, "N"), op.trans in (1, "T")
        matrices = op.X.conj() if transposed else op.X
        right_grad = SolveTriangular.call(matrices, grad, "C" if plain else "N", op.lower, op.unit_diagonal)
        triangle_grad = None
        if op.needs("X"):
            full = -right_grad @ solution.mH
            full = full if plain else full.mT if transposed else full.mH
            skipped = int(op.unit_diagonal)
            triangle_grad = ops.tril(full, -skipped) if op.lower else ops.triu(full, skipped)
        return {"X": triangle_grad, "Y": right_grad[..., 0] if op.Y.ndim == 1 else right_grad}


@samples(Solve)
@samples(SolveTriangular)
def system_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 3, domain=FULL_RANK), "Y": draw(3)}
    yield {"X": draw(3, 3, domain=FULL_RANK), "Y": draw(2, 3, 1)}
