"""Solving with a Cholesky factor."""

from opdef import Attr, Draw, InvalidArgumentError, Operand, composite, ops, samples
from opdef.extend import OperandLike, Samples, plain_function
from opdef.ops.linalg.singularity import FULL_RANK
from opdef.ops.linalg.solve import System


class ChoSolve(System, type="cho_solve"):
    """The solution of a positive definite system, from one triangle of its matrix's Cholesky factor."""

    lower: bool = Attr(doc="The matrix is `a @ a.mH` for a lower triangle, and `a.mH @ a` for an upper one.")


@composite(ChoSolve)
def two_triangular_solves(X: Operand, Y: Operand, *, lower: bool) -> Operand:
    half = ops.solve_triangular(X, Y[:, None] if Y.ndim == 1 else Y, "N" if lower else "C", lower)
    solution = ops.solve_triangular(X, half, "C" if lower else "N", lower)
    return solution[..., 0] if Y.ndim == 1 else solution


@samples(ChoSolve)
def cho_solve_samples(draw: Draw) -> Samples:
    yield {"X": draw(3, 3, 3, domain=FULL_RANK), "Y": draw(3), "lower": True}


@plain_function
def cho_solve(c_and_lower: tuple[OperandLike, bool], b: OperandLike) -> Operand:
    """Solves `a @ x = b` from the Cholesky factor of `a`, as in `cho_solve((cholesky(a), True), b)`.

    `c_and_lower` is a pair: the factor, and whether it is the lower triangle. `b` counts as a vector only if it is 1-D.
    """
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise InvalidArgumentError("the first argument is a pair (factor, lower), such as (ops.cholesky(a), True)")
    factor, lower = c_and_lower
    solution: Operand = ChoSolve.call(factor, b, lower)
    return solution
