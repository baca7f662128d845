"""The singular value decomposition."""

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
    TensorMeta,
    composite,
    infer_shape,
    invariants,
    kernel,
    min_dim,
    ops,
    real_of,
    samples,
)
from opdef.extend import Array, Gradients, Labels, Samples, Spectrum, axis_rule, is_complex, real_dtype
from opdef.ops.linalg.batches import first_marked, identities, nan_where, passed_on
from opdef.ops.linalg.grading import rows_put_back, with_large_lines_first
from opdef.ops.linalg.phases import turning, without_turning
from opdef.ops.linalg.scaling import in_range, rescaled
from opdef.ops.linalg.spectrum import (
    DivideByGaps,
    asymmetry_tolerance,
    first_on_a_tie,
    gaps_between,
    has_weights,
    rounding_level,
    standard_phases,
    tie_tolerance,
    warn_of_ties,
    with_real_diagonal,
)
from opdef.ops.linalg.subspaces import leading_columns, outside_span, refuse_turning


class Svdvals(
    OpMaker, type="svdvals", numpy="numpy.linalg.svdvals", spectrum=Spectrum("S", singular=True, part_of="svd")
):
    """The singular values of each matrix. NaN or infinity gives NaN, for that matrix alone."""

    X = Input("... M N", dtypes=INEXACT)
    S = Output("... min(M, N)", dtype=real_of(X), doc="In descending order.")


@kernel(Svdvals, backend="any")
def svdvals(ctx: KernelContext, X: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    matrices, spoiled, exponent = in_range(ctx, X)
    values = ctx.xp.linalg.svdvals(with_large_lines_first(matrices)[0])
    return nan_where(ctx, spoiled, rescaled(values, 1, times=exponent))


@composite(Svdvals)
def svdvals_by_svd(X: Operand) -> Operand:
    values: Operand = Svd.call(X, full_matrices=False).S
    return values


class Svd(OpMaker, type="svd", spectrum=Spectrum("S", {"U": -1, "Vh": -2}, singular=True)):
    """The singular value decomposition (SVD): each matrix is `(U * S[..., None, :]) @ Vh`.

    NaN or infinity gives NaN, for that matrix alone.
    """

    X = Input("... M N", dtypes=INEXACT, arg="a")
    U = Output(arg="U", doc="One unit vector per column; its first large entry is real and positive.")
    S = Output("... min(M, N)", dtype=real_of(X), arg="S", doc="In descending order.")
    Vh = Output(arg="Vh", doc="One unit vector per row.")
    full_matrices: bool = Attr(True, doc="Fill `U` and `Vh` out to squares. Otherwise each has min(M, N) vectors.")


@infer_shape(Svd)
def infer_svd(X: TensorMeta, *, full_matrices: bool) -> tuple[TensorMeta, TensorMeta, TensorMeta]:
    *batch, rows, columns = X.shape
    count = min_dim(rows, columns)
    return (
        TensorMeta((*batch, rows, rows if full_matrices else count), X.dtype),
        TensorMeta((*batch, count), real_dtype(X.dtype)),
        TensorMeta((*batch, columns if full_matrices else count, columns), X.dtype),
    )


@axis_rule(Svd)
def svd_labels(X: TensorMeta, *, full_matrices: bool) -> Labels:
    return Labels(X="... _ _", U="... _ _", S="... _", Vh="... _ _")


@kernel(Svd, backend="any")
def svd(ctx: KernelContext, X: Array, *, full_matrices: bool) -> tuple[Array, Array, Array]:
    xp, count = ctx.xp, min(X.shape[-2:])
    if 0 in X.shape:
        left, values, right = infer_svd(TensorMeta(X.shape, ctx.out.dtype), full_matrices=full_matrices)
        return identities(ctx, left), ctx.zeros(*values), identities(ctx, right)
    matrices, spoiled, exponent = in_range(ctx, X)
    matrices, rows, columns = with_large_lines_first(matrices)
    u, s, vh = xp.linalg.svd(matrices, full_matrices=full_matrices)
    u, s, vh = rows_put_back(u, rows), rescaled(s, 1, times=exponent), rows_put_back(vh.mT, columns).mT
    # A right vector turns with its left one. The extra ones have none, and follow the same rule by themselves.
    phases = standard_phases(ctx, u)
    row_phases = xp.conj(phases[..., :count])
    if vh.shape[-2] > count:
        row_phases = xp.concat([row_phases, standard_phases(ctx, vh[..., count:, :].mT)], axis=-1)
    return nan_where(ctx, spoiled, u * phases), nan_where(ctx, spoiled, s), nan_where(ctx, spoiled, vh * row_phases.mT)


class SvdGradOpMaker(GradOpMaker, op=Svd):
    def apply(self, op: ForwardOp) -> Gradients:
        count, rows = op.S.shape[-1], op.reached("Vh") if op.full_matrices else None
        columns = op.reached("U") if op.full_matrices else None
        u, u_grad = leading_columns(op.U, op.grad("U"), count, columns, standard_phase=True)
        rows = rows if rows is None else ops.broadcast_to(rows, op.Vh.shape).mT
        v, v_grad = leading_columns(op.Vh.mH, op.grad("Vh").mH, count, rows, standard_phase=True)
        if is_complex(u.dtype):
            u_grad = without_turning(u, u_grad, turning(v, v_grad))
        return {"X": SvdGrad.call(u, op.S, v, u_grad, op.grad("S"), v_grad)}


class SingularGradients(OpMaker):
    """A decomposition with no extra vectors, and the gradient of each factor."""

    U = Input("... M K", dtypes=INEXACT)
    S = Input("... K", dtype=real_of(U))
    V = Input("... N K", dtypes=INEXACT)
    U_GRAD = Input("... M K", dtypes=INEXACT)
    S_GRAD = Input("... K", dtype=real_of(U))
    V_GRAD = Input("... N K", dtypes=INEXACT)


class SvdGrad(SingularGradients, type="svd_grad", internal=True):
    """The gradient of `svd`: U (diag(dS) + K) Vᴴ, plus what dU and dV have outside the span of U and V, over S.

    With A and B the skew-Hermitian parts of Uᴴ dU and Vᴴ dV, K[i, j] is (A + B)[i, j] / (S[j] - S[i]) plus
    (A - B)[i, j] / (S[j] + S[i]). S is never squared, which would halve the range of scales. A term whose
    divisor is zero within rounding is left out.
    """

    X_GRAD = Output("... M N", optional=True)


@composite(SvdGrad)
def svd_grad(
    U: Operand,
    S: Operand,
    V: Operand,
    U_GRAD: Operand,
    S_GRAD: Operand,
    V_GRAD: Operand,
) -> Operand:
    stretch: Operand = CheckSingularGradient.call(U, S, V, U_GRAD, S_GRAD, V_GRAD)
    left, right = U.mH @ U_GRAD, V.mH @ V_GRAD
    together, opposed = left + right, left - right
    rotation: Operand = DivideByGaps.call(together - together.mH, S) / 2
    turned = over_singular_sums(U, S, V, (opposed - opposed.mH) / 2, U_GRAD, V_GRAD)
    return (U * stretch[..., None, :] + U @ rotation) @ V.mH + turned


def over_singular_sums(u: Operand, s: Operand, v: Operand, core: Operand, left: Operand, right: Operand) -> Operand:
    """U (core[i, j] / (S[i] + S[j])) Vᴴ, plus the parts of `left` S⁻¹ Vᴴ and U S⁻¹ `right`ᴴ outside the spans."""
    row = s[..., None, :]
    level = rounding_level(ops.sum(row[..., :1], -1, keepdims=True), s.shape[-1])

    def divide(x: Operand, divisor: Operand) -> Operand:
        negligible = divisor <= level
        return ops.where(negligible, 0, x / ops.where(negligible, 1, divisor))

    columns = u @ divide(core, row + row.mT)
    if (rest := outside_span(u, left)) is not None:
        columns = columns + divide(rest, row)
    total = columns @ v.mH
    if (rest := outside_span(v, right)) is not None:
        total = total + u @ divide(rest, row).mH
    return total


class CheckSingularGradient(SingularGradients, type="check_singular_gradient", internal=True):
    """Passes on the gradient of singular values, after checking that the whole gradient is well defined.

    It warns if the loss depends on the choice of basis among tied singular values or on the vectors of a zero
    one, and refuses a loss that depends on the phase of a pair of vectors.
    """

    Out = Output("... K", dtype=real_of("U"))
    any_tie: bool = Attr(False, doc="Warn of every tie and zero.")


@kernel(CheckSingularGradient, backend="any")
def check_singular_gradient(
    ctx: KernelContext, U: Array, S: Array, V: Array, U_GRAD: Array, S_GRAD: Array, V_GRAD: Array, *, any_tie: bool
) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp, count = ctx.xp, S.shape[-1]
    left = right = ctx.zeros((count,), ctx.out.dtype)
    if with_vectors := not (ctx.is_zero("U_GRAD") and ctx.is_zero("V_GRAD")):
        left, right = xp.max(xp.abs(U_GRAD), axis=-2), xp.max(xp.abs(V_GRAD), axis=-2)
        along = xp.sum(xp.conj(U) * U_GRAD, axis=-2) + xp.sum(xp.conj(V) * V_GRAD, axis=-2)
        refuse_turning(ctx, along, xp.max(xp.maximum(left, right), axis=-1), "a singular vector")

    def vectors() -> tuple[Array, Array]:
        together = xp.conj(U).mT @ U_GRAD + xp.conj(V).mT @ V_GRAD
        return xp.maximum(left, right)[..., None, :], together - xp.conj(together).mT

    if ctx.ties_settled:
        return passed_on(ctx, S_GRAD)
    if matrix := first_on_a_tie(ctx, gaps_between(ctx, S), S_GRAD, vectors, any_tie):
        warn_of_ties(ctx, matrix, "singular values")
    # At zero a left and a right vector are no longer a pair, and on the longer side neither is determined.
    left_used, right_used = left > 0, right > 0
    visible = asymmetry_tolerance(ctx.out.dtype) * xp.max(xp.abs(S_GRAD), axis=-1, keepdims=True)
    loose = (left_used & (U.shape[-2] > count)) | (right_used & (V.shape[-2] > count)) | (left_used & right_used)
    loose = loose | ((xp.abs(S_GRAD) > visible) & with_vectors) | any_tie
    if matrix := first_marked(ctx, xp.any(zero_values(ctx, S) & loose, axis=-1)):
        ctx.warn(
            f"{matrix} has a singular value of zero, whose vectors are not determined, and the derivative depends "
            "on them. It is finite, but leaves out the terms that divide by that value",
            DegenerateSpectrumWarning,
        )
    return passed_on(ctx, S_GRAD)


def zero_values(ctx: KernelContext, values: Array) -> Array:
    """Which of some descending singular values are zero within rounding."""
    return values <= tie_tolerance(values.shape[-1], ctx.dtype_of(values)) * values[..., :1]


class CheckSingularGradientGradOpMaker(GradOpMaker, op=CheckSingularGradient):
    def apply(self, op: ForwardOp) -> Gradients:
        left, right = (ops.zero_gradient(vectors.shape, vectors.dtype) for vectors in (op.U, op.V))
        checked = op.grad("Out")
        if op.any_tie or has_weights(op.S_GRAD):
            checked = CheckSingularGradient.call(op.U, op.S, op.V, left, checked, right, any_tie=not op.any_tie)
        return dict.fromkeys(["U", "S", "V", "U_GRAD", "V_GRAD"]) | {"S_GRAD": checked}


@invariants(Svd)
def svd_invariants(U: Operand, S: Operand, Vh: Operand, *, full_matrices: bool) -> list[Operand]:
    count = S.shape[-1]
    return [S, U[..., :, None, :count] * Vh.mT[..., None, :, :count]]


@samples(SvdGrad, only=True)
@samples(CheckSingularGradient, only=True)
def singular_gradient_samples(draw: Draw) -> Samples:
    for shape in (2, 3, 2), (2, 3), (2, 2), (0, 2, 2):
        u, s, vh = np.linalg.svd(draw(*shape))
        v, count = vh.mT.conj(), s.shape[-1]
        u_grad, v_grad = (full @ with_real_diagonal(draw(*full.shape[:-1], count)) for full in (u, v))
        gradients = {"U_GRAD": u_grad, "S_GRAD": draw(*s.shape, dtype=s.dtype), "V_GRAD": v_grad}
        yield {"U": u[..., :count], "S": s, "V": v[..., :count], **gradients}
