"""What the gradients of rectangular factorisations share: the space that orthonormal columns leave out."""

import numpy as np

from opdef import (
    INEXACT,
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
    kernel,
    min_dim,
    ops,
    samples,
)
from opdef.extend import Array, DimLike, Gradients, Samples, is_complex
from opdef.ops.linalg.batches import first_marked, passed_on
from opdef.ops.linalg.phases import without_turning
from opdef.ops.linalg.spectrum import asymmetry_tolerance, phase_error, with_real_diagonal


def outside_span(basis: Operand, vectors: Operand) -> Operand | None:
    """The part of `vectors` that is orthogonal to the columns of `basis`; None if they are known to span all."""
    any_left = min_dim(basis.shape[-2] - basis.shape[-1], 1)
    if any_left == 0:
        return None
    rest = vectors - basis @ (basis.mH @ vectors)
    # For a square basis the rest is rounding alone, which a small singular value would magnify.
    return rest if any_left == 1 else rest * any_left


def leading_columns(
    unitary: Operand, gradient: Operand, count: DimLike, reached: Operand | None, standard_phase: bool = False
) -> tuple[Operand, Operand]:
    """The first `count` columns of a full factor, and their gradient with that of the extra columns folded in.

    The extra columns move only so as to stay orthogonal to the leading ones.
    """
    if unitary.shape[-1] == count:
        return unitary, gradient
    leading, extra = unitary[..., :count], unitary[..., count:]
    extra_gradient = without_turning(extra, gradient[..., count:]) if standard_phase else gradient[..., count:]
    extra_gradient = CheckExtraColumns.call(extra_gradient, extra, standard_phase=standard_phase)
    if reached is not None:
        # A forward derivative meets this before the check, which is then silent on columns that nothing reads.
        is_read = ops.any(ops.broadcast_to(reached, unitary.shape)[..., count:], -2, keepdims=True)
        extra_gradient = extra_gradient * is_read.astype(extra.dtype)
    return leading, gradient[..., :count] - extra @ (extra_gradient.mH @ leading)


class CheckExtraColumns(OpMaker, type="check_extra_columns", linear_in=["Columns_GRAD"], internal=True):
    """Passes on the gradient of the columns that fill a factor of `svd` or `qr` out to a square.

    Any basis of their span would serve, so it warns if the loss uses one of several. It refuses a loss that
    depends on their phase.
    """

    Columns_GRAD = Input("... M K", dtypes=INEXACT)
    Columns = Input("... M K", dtypes=INEXACT)
    Checked = Input(
        "... M K", dtypes=INEXACT, optional=True, doc="In a derivative of this op, the gradient that it has checked."
    )
    Out = Output("... M K")
    standard_phase: bool = Attr(False, doc="The phase is not arbitrary, and the loss may depend on it.")


@kernel(CheckExtraColumns, backend="any")
def check_extra_columns(
    ctx: KernelContext, Columns_GRAD: Array, Columns: Array, Checked: Array | None, *, standard_phase: bool
) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp = ctx.xp
    largest = xp.max(xp.abs(Columns_GRAD), axis=(-2, -1))
    doubtful = (largest > 0) & (Columns.shape[-1] > 1)
    if Checked is not None and is_complex(ctx.out.dtype) and not standard_phase:
        # A forward derivative has no gradient that shows whether the phase matters.
        doubtful = doubtful | ((largest > 0) & xp.all(Checked == 0, axis=(-2, -1)))
    if matrix := first_marked(ctx, doubtful):
        ctx.warn(
            f"the loss uses the extra columns of a full factor of {matrix}, which are an arbitrary basis of the "
            "space that the others leave out. The derivative is exact only if the loss depends on their span alone; "
            'to leave them out, pass full_matrices=False to svd or mode="reduced" to qr',
            DegenerateSpectrumWarning,
        )
    if Checked is None and not standard_phase:
        refuse_turning(ctx, xp.sum(xp.conj(Columns) * Columns_GRAD, axis=-2), largest, "an extra column")
    return passed_on(ctx, Columns_GRAD)


def refuse_turning(ctx: KernelContext, along: Array, largest: Array, vector: str) -> None:
    """`along` is each unit vector's inner product with its gradient, whose imaginary part turns the phase."""
    if is_complex(dtype := ctx.dtype_of(along)):
        turning = ctx.xp.max(ctx.xp.abs(ctx.xp.imag(along)), axis=-1)
        if matrix := first_marked(ctx, turning > asymmetry_tolerance(dtype) * largest):
            raise phase_error(matrix, vector)


class CheckExtraColumnsGradOpMaker(GradOpMaker, op=CheckExtraColumns):
    def apply(self, op: ForwardOp) -> Gradients:
        checked = op.Columns_GRAD if op.Checked is None else op.Checked
        gradient = CheckExtraColumns.call(op.grad("Out"), op.Columns, checked, **op.attrs)
        return {"Columns_GRAD": gradient, "Columns": None, "Checked": None}


@samples(CheckExtraColumns, only=True)
def check_extra_columns_samples(draw: Draw) -> Samples:
    unitary = np.linalg.qr(draw(2, 3, 3)).Q
    yield {"Columns_GRAD": unitary @ with_real_diagonal(draw(2, 3, 1)), "Columns": unitary[..., :1]}
    yield {"Columns_GRAD": draw(2, 3, 1), "Columns": unitary[..., :1], "Checked": draw(2, 3, 1)}
