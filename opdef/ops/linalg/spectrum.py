"""What eigendecompositions share: when values are tied, the gaps between them, and when no gradient exists."""

import math

import numpy as np

from opdef import ops
from opdef.core import (
    Array,
    Attr,
    Draw,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    Samples,
    kernel,
    samples,
)
from opdef.core.dims import DimLike
from opdef.core.dtypes import INEXACT, DType, common_dtype, epsilon, is_complex
from opdef.core.errors import DegenerateSpectrumWarning
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.linalg.batches import first_marked, passed_on

SENSITIVITY_DOC = "How far rounding the matrix moves each value, over epsilon, if that can exceed the largest value."


def tie_tolerance(size: int, dtype: DType) -> float:
    """Values closer than this times the largest magnitude are tied: rounding alone separates them."""
    return 8 * math.sqrt(size) * epsilon(dtype)


def asymmetry_tolerance(dtype: DType) -> float:
    """Gradients that a symmetry of the loss makes equal may differ by this much, relatively."""
    return math.cbrt(epsilon(dtype))


def pivot_threshold(size: int) -> float:
    """An eigenvector's first entry whose squared magnitude exceeds this is made real and positive.

    A unit vector always has one. The factor is irrational so that no exact pattern lands on it.
    """
    return 1 / (math.sqrt(2) * size)


def with_standard_phase(ctx: KernelContext, vectors: Array) -> Array:
    """The columns with a fixed sign or phase, so that every kernel and device returns the same ones."""
    return vectors * standard_phases(ctx, vectors)


def standard_phases(ctx: KernelContext, vectors: Array) -> Array:
    """A row of the factors that make each unit column's first large entry real and positive."""
    xp = ctx.xp
    large = xp.abs(vectors) > math.sqrt(pivot_threshold(vectors.shape[-2]))
    rows = xp.argmax(ctx.astype(large, "uint8"), axis=-2, keepdims=True)
    pivots = xp.take_along_axis(vectors, rows, axis=-2)
    return xp.conj(pivots) / xp.abs(pivots)


def rounding_level(largest: Operand, size: DimLike) -> Operand:
    """`tie_tolerance` as a value of the graph: beside `largest`, anything up to this is zero."""
    return largest * (tie_tolerance(1, largest.dtype) * ops.sqrt(ops.dim_value(size, largest.dtype)))


def gaps_and_ties(ctx: KernelContext, values: Array, sensitivity: Array | None = None) -> tuple[Array, Array]:
    """`values[j] - values[i]` at (i, j), and where that is zero within rounding."""
    xp = ctx.xp
    gaps = values[..., None, :] - values[..., :, None]
    scale = xp.max(xp.abs(values), axis=-1)[..., None, None]
    if sensitivity is not None:
        own = xp.abs(sensitivity)
        scale = xp.maximum(scale, xp.maximum(own[..., None, :], own[..., :, None]))
    return gaps, xp.abs(gaps) <= tie_tolerance(values.shape[-1], ctx.dtype_of(values)) * scale


def warn_of_ties(ctx: KernelContext, matrix: str) -> None:
    ctx.warn(
        f"{matrix} has tied eigenvalues, and the loss uses their eigenvectors or tells them apart. The gradient is "
        "finite, and a first derivative is exact if the loss depends only on the span of those eigenvectors. "
        "For a function of the matrix, such as its square root, it is not: use ops.funmh",
        DegenerateSpectrumWarning,
    )


def phase_error(matrix: str, vector: str = "an eigenvector") -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the loss depends on the complex phase of {vector} of {matrix}. That phase is arbitrary, so there "
        "is no gradient; use quantities that it leaves unchanged, such as abs(v) or v @ v.mH"
    )


class DivideByGaps(OpMaker, type="divide_by_gaps", promote=common_dtype, linear_in=["X"]):
    """`x[i, j] / (values[j] - values[i])`, and 0 where the two values are tied, as on the diagonal."""

    X = Input("... N N", dtypes=INEXACT)
    Values = Input("... N", dtypes=INEXACT)
    Sensitivity = Input("... N", dtypes=INEXACT, optional=True, doc=SENSITIVITY_DOC)
    Out = Output("... N N")


@kernel(DivideByGaps, backend="any")
def divide_by_gaps(ctx: KernelContext, X: Array, Values: Array, Sensitivity: Array | None) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    gaps, tied = gaps_and_ties(ctx, Values, Sensitivity)
    zero, one = (ctx.asarray(value, ctx.out.dtype) for value in (0, 1))
    return ctx.xp.where(tied, zero, X / ctx.xp.where(tied, one, gaps))


class DivideByGapsGradOpMaker(GradOpMaker, op=DivideByGaps):
    def apply(self, op: ForwardOp) -> Gradients:
        scaled = DivideByGaps.call(op.grad("Out"), op.Values.conj(), op.Sensitivity)
        through_gaps = scaled * op.Out.conj()
        return {"X": scaled, "Values": ops.sum(through_gaps, -1) - ops.sum(through_gaps, -2), "Sensitivity": None}


class CheckSpectralGradient(OpMaker, type="check_spectral_gradient", promote=common_dtype):
    """Passes on the gradient of eigenvalues, after checking that the whole gradient is well defined.

    It warns if the loss depends on the choice of basis among tied eigenvalues, and refuses a loss that
    depends on an eigenvector's phase.
    """

    Values_GRAD = Input("... N", dtypes=INEXACT)
    Values = Input("... N", dtypes=INEXACT)
    Projection = Input("... N N", dtypes=INEXACT, doc="The eigenvectors' conjugate transpose times their gradient.")
    Sensitivity = DivideByGaps.Sensitivity
    Out = Output("... N")
    any_tie: bool = Attr(False, doc="Warn of every tie, as a second derivative must.")


@kernel(CheckSpectralGradient, backend="any")
def check_spectral_gradient(
    ctx: KernelContext,
    Values_GRAD: Array,
    Values: Array,
    Projection: Array,
    Sensitivity: Array | None,
    *,
    any_tie: bool,
) -> Array:
    xp, size = ctx.xp, Values.shape[-1]
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    tolerance = asymmetry_tolerance(ctx.out.dtype)
    gaps, tied = gaps_and_ties(ctx, Values, Sensitivity)
    tied = tied & ~ctx.asarray(np.eye(size, dtype=bool))
    if is_complex(ctx.out.dtype) and not ctx.is_zero("Projection"):
        turning = xp.max(xp.abs(xp.imag(xp.linalg.diagonal(Projection))), axis=-1)
        if matrix := first_marked(ctx, turning > tolerance * xp.max(xp.abs(Projection), axis=(-2, -1))):
            raise phase_error(matrix)
    if xp.any(tied):
        # Only exact ties are held to equal gradients: across a gap of rounding, a steep loss has unequal ones.
        spread = xp.abs(Values_GRAD[..., None, :] - Values_GRAD[..., :, None])
        told_apart = (gaps == 0) & (spread > tolerance * xp.max(xp.abs(Values_GRAD), axis=-1)[..., None, None])
        vector_used = xp.any(Projection != 0, axis=-2, keepdims=True)
        if matrix := first_marked(ctx, xp.any(tied if any_tie else tied & (vector_used | told_apart), axis=(-2, -1))):
            warn_of_ties(ctx, matrix)
    return passed_on(ctx, Values_GRAD)


class CheckSpectralGradientGradOpMaker(GradOpMaker, op=CheckSpectralGradient):
    def apply(self, op: ForwardOp) -> Gradients:
        unused = ops.zero_gradient(op.Projection.shape, op.Projection.dtype)
        checked = CheckSpectralGradient.call(op.grad("Out"), op.Values, unused, op.Sensitivity, any_tie=True)
        return {"Values_GRAD": checked, "Values": None, "Projection": None, "Sensitivity": None}


@samples(CheckSpectralGradient)
def check_spectral_gradient_samples(draw: Draw) -> Samples:
    yield {"Values_GRAD": draw(2, 3), "Values": draw(2, 3), "Projection": with_real_diagonal(draw(2, 3, 3))}


def with_real_diagonal(projection: Array) -> Array:
    """A sample of Vᴴ dV for a loss that does not depend on the phase of any column of V."""
    return np.where(np.eye(*projection.shape[-2:]) == 1, projection.real, projection)
