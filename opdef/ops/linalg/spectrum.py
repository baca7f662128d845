"""What eigendecompositions share: when values are tied, the gaps between them, and when no gradient exists."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opdef import (
    INEXACT,
    Attr,
    DegenerateSpectrumWarning,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    kernel,
    ops,
    samples,
)
from opdef.extend import Array, DimLike, DType, Gradients, Samples, common_dtype, epsilon, is_complex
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


class Gaps(NamedTuple):
    """Between each two values, with `values[j] - values[i]` at (i, j)."""

    width: Array
    tied: Array
    """Where the width is zero within rounding."""
    narrow: Array
    """Where dividing by it magnifies rounding to more than `asymmetry_tolerance`."""


def gaps_between(ctx: KernelContext, values: Array, sensitivity: Array | None = None) -> Gaps:
    xp, dtype = ctx.xp, ctx.dtype_of(values)
    width = values[..., None, :] - values[..., :, None]
    size, scale = xp.abs(width), xp.max(xp.abs(values), axis=-1)[..., None, None]
    if sensitivity is not None:
        own = xp.abs(sensitivity)
        scale = xp.maximum(scale, xp.maximum(own[..., None, :], own[..., :, None]))
    tolerance = tie_tolerance(values.shape[-1], dtype)
    return Gaps(width, size <= tolerance * scale, size <= max(tolerance, asymmetry_tolerance(dtype) ** 2) * scale)


def first_on_a_tie(
    ctx: KernelContext, gaps: Gaps, values_grad: Array, vectors: Callable[[], tuple[Array, Array]], any_tie: bool
) -> str | None:
    """Words for the first matrix whose gradient depends on a tie, or None.

    Args:
        vectors: Gives a row with the size of each vector's gradient, and the matrix that is divided by the gaps.
        any_tie: Every tie counts, whatever the gradients are.
    """
    xp, tolerance = ctx.xp, asymmetry_tolerance(ctx.dtype_of(values_grad))
    narrow = gaps.narrow & ~ctx.asarray(np.eye(values_grad.shape[-1], dtype=bool))
    if not xp.any(narrow):
        return None
    reach, mixing = vectors()
    # Only exact ties are held to equal gradients: across a gap of rounding, a steep loss has unequal ones.
    spread = xp.abs(values_grad[..., None, :] - values_grad[..., :, None])
    told_apart = (gaps.width == 0) & (spread > tolerance * xp.max(xp.abs(values_grad), axis=-1)[..., None, None])
    # Over a narrow gap, what is left of terms that cancel is mostly their rounding.
    cancelled = xp.abs(mixing) < tolerance**2 * reach
    return first_marked(ctx, narrow & (cancelled | (gaps.tied & ((reach != 0) | told_apart | any_tie))), core_dims=2)


def warn_of_ties(ctx: KernelContext, matrix: str, values: str = "eigenvalues") -> None:
    if not ctx.ties_settled:
        ctx.warn(
            f"{matrix} has tied {values}, or nearly tied ones. If the loss tells them apart, its first derivative "
            "does not exist there. If it uses their vectors, this gradient op alone cannot establish it. The result "
            "leaves out the terms that divide by their gap",
            DegenerateSpectrumWarning,
        )


def phase_error(matrix: str, vector: str = "an eigenvector") -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the loss depends on the complex phase of {vector} of {matrix}. That phase is arbitrary, so there "
        "is no gradient; use quantities that it leaves unchanged, such as abs(v) or v @ v.mH"
    )


class DivideByGaps(OpMaker, type="divide_by_gaps", promote=common_dtype, linear_in=["X"], internal=True):
    """`x[i, j] / (values[j] - values[i])`, and 0 where the two values are tied, as on the diagonal."""

    X = Input("... N N", dtypes=INEXACT)
    Values = Input("... N", dtypes=INEXACT)
    Sensitivity = Input("... N", dtypes=INEXACT, optional=True, doc=SENSITIVITY_DOC)
    Out = Output("... N N")


@kernel(DivideByGaps, backend="any")
def divide_by_gaps(ctx: KernelContext, X: Array, Values: Array, Sensitivity: Array | None) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    gaps, tied, _ = gaps_between(ctx, Values, Sensitivity)
    zero, one = (ctx.asarray(value, ctx.out.dtype) for value in (0, 1))
    return ctx.xp.where(tied, zero, X / ctx.xp.where(tied, one, gaps))


class DivideByGapsGradOpMaker(GradOpMaker, op=DivideByGaps):
    def apply(self, op: ForwardOp) -> Gradients:
        scaled = DivideByGaps.call(op.grad("Out"), op.Values.conj(), op.Sensitivity)
        through_gaps = scaled * op.Out.conj()
        return {"X": scaled, "Values": ops.sum(through_gaps, -1) - ops.sum(through_gaps, -2), "Sensitivity": None}


class CheckSpectralGradient(OpMaker, type="check_spectral_gradient", promote=common_dtype, internal=True):
    """Passes on the gradient of eigenvalues, after checking that the whole gradient is well defined.

    It warns if the loss depends on the choice of basis among tied eigenvalues, and refuses a loss that
    depends on an eigenvector's phase.
    """

    Values_GRAD = Input("... N", dtypes=INEXACT)
    Values = Input("... N", dtypes=INEXACT)
    Projection = Input("... N N", dtypes=INEXACT, doc="The eigenvectors' conjugate transpose times their gradient.")
    Mixing = Input("... N N", dtypes=INEXACT, doc="What is made of that to be divided by the gaps.")
    Sensitivity = DivideByGaps.Sensitivity
    Out = Output("... N")
    any_tie: bool = Attr(False, doc="Warn of every tie.")


@kernel(CheckSpectralGradient, backend="any")
def check_spectral_gradient(
    ctx: KernelContext,
    Values_GRAD: Array,
    Values: Array,
    Projection: Array,
    Mixing: Array,
    Sensitivity: Array | None,
    *,
    any_tie: bool,
) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp, tolerance = ctx.xp, asymmetry_tolerance(ctx.out.dtype)
    if is_complex(ctx.out.dtype) and not ctx.is_zero("Projection"):
        turning = xp.max(xp.abs(xp.imag(xp.linalg.diagonal(Projection))), axis=-1)
        if matrix := first_marked(ctx, turning > tolerance * xp.max(xp.abs(Projection), axis=(-2, -1))):
            raise phase_error(matrix)

    def vectors() -> tuple[Array, Array]:
        return xp.max(xp.abs(Projection), axis=-2, keepdims=True), Mixing

    if ctx.ties_settled:
        return passed_on(ctx, Values_GRAD)
    if matrix := first_on_a_tie(ctx, gaps_between(ctx, Values, Sensitivity), Values_GRAD, vectors, any_tie):
        warn_of_ties(ctx, matrix)
    return passed_on(ctx, Values_GRAD)


def has_weights(values_grad: Operand) -> bool:
    """Whether the values are weighed one by one with an input. Equal weights at a tie may then move apart."""
    seen, pending = {values_grad}, [values_grad]
    while pending:
        value = pending.pop()
        if (node := value.producer) is None:
            if value.constant_value is None and not value.known_zero:
                return True
        elif not node.schema.traits.spectrum:
            alike = {x for x in node.read_operands() if x.shape[-1:] == values_grad.shape[-1:]} - seen
            seen |= alike
            pending += (x for x in alike if x.ndim <= values_grad.ndim)
    return False


class CheckSpectralGradientGradOpMaker(GradOpMaker, op=CheckSpectralGradient):
    def apply(self, op: ForwardOp) -> Gradients:
        checked, unused = op.grad("Out"), ops.zero_gradient(op.Projection.shape, op.Projection.dtype)
        if op.any_tie or has_weights(op.Values_GRAD):
            checked = CheckSpectralGradient.call(
                checked, op.Values, unused, unused, op.Sensitivity, any_tie=not op.any_tie
            )
        return dict.fromkeys(["Values", "Projection", "Mixing", "Sensitivity"]) | {"Values_GRAD": checked}


@samples(CheckSpectralGradient)
def check_spectral_gradient_samples(draw: Draw) -> Samples:
    projection = with_real_diagonal(draw(2, 3, 3))
    yield {"Values_GRAD": draw(2, 3), "Values": draw(2, 3), "Projection": projection, "Mixing": draw(2, 3, 3)}


def with_real_diagonal(projection: Array) -> Array:
    """A sample of Vᴴ dV for a loss that does not depend on the phase of any column of V."""
    return np.where(np.eye(*projection.shape[-2:]) == 1, projection.real, projection)
