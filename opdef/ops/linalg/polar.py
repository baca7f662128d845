"""The polar decomposition."""

from typing import Literal, TypeAlias

from opdef import (
    FLOATING,
    INEXACT,
    POSITIVE,
    Attr,
    DegenerateSpectrumWarning,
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
    kernel,
    ops,
)
from opdef.extend import Array, Gradients, Labels, axis_rule
from opdef.ops.linalg.batches import first_marked, passed_on
from opdef.ops.linalg.singularity import FULL_RANK
from opdef.ops.linalg.svd import over_singular_sums, zero_values

Side: TypeAlias = Literal["right", "left"]


class Polar(OpMaker, type="polar"):
    """The polar decomposition: a `u` with orthonormal columns or rows, and a positive semidefinite `p`.

    Of all such matrices, `u` is the nearest to `a`. Derivatives of every order are exact at tied singular values. A
    matrix below full rank has no derivative, and asking for one gives a warning.
    """

    X = Input("... M N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    U = Output("... M N")
    P = Output()
    side: Side = Attr("right", doc="The matrix is `u @ p` for 'right', and `p @ u` for 'left'.")


@infer_shape(Polar)
def infer_polar(X: TensorMeta, *, side: Side) -> tuple[TensorMeta, TensorMeta]:
    size = X.shape[-1 if side == "right" else -2]
    return X, TensorMeta((*X.shape[:-2], size, size), X.dtype)


@axis_rule(Polar)
def polar_labels(X: TensorMeta, *, side: Side) -> Labels:
    return Labels(X="... _ _", U="... _ _", P="... _ _")


@composite(Polar)
def polar(X: Operand, *, side: Side) -> tuple[Operand, Operand]:
    u, s, vh = ops.svd(X, full_matrices=False)
    basis = vh.mH if side == "right" else u
    return u @ vh, (basis * s[..., None, :]) @ basis.mH


class PolarGradOpMaker(GradOpMaker, op=Polar):
    def apply(self, op: ForwardOp) -> Gradients:
        # P is Uᴴ X on the right and X Uᴴ on the left, which leaves only U to differentiate.
        x, u, p_grad = op.X, op.U, (op.grad("P") + op.grad("P").mH) / 2
        direct, through_u = (u @ p_grad, x @ p_grad) if op.side == "right" else (p_grad @ u, p_grad @ x)
        return {"X": direct + _unitary_gradient(x, u, op.grad("U") + through_u)}


def _unitary_gradient(x: Operand, u: Operand, grad: Operand) -> Operand:
    solution: Operand = PolarSylvester.call(x, grad - u @ (grad.mH @ u))
    # For a square U, Uᴴ times this is skew-Hermitian. The rest is rounding, divided by the least singular value.
    return (solution - u @ (solution.mH @ u)) / 2 if u.shape[-1] == u.shape[-2] else solution


class PolarSylvester(OpMaker, type="polar_sylvester", linear_in=["Y"], internal=True):
    """The Z for which sqrt(X Xᴴ) Z + Z sqrt(Xᴴ X) is Y, from which every derivative of `polar` follows.

    It divides by sums of singular values and never by their gaps.
    """

    X = Input("... M N", dtypes=INEXACT, domain=FULL_RANK)
    Y = Input("... M N", dtypes=INEXACT)
    Out = Output("... M N")


@composite(PolarSylvester)
def polar_sylvester(X: Operand, Y: Operand) -> Operand:
    u, s, vh = ops.svd(X, full_matrices=False)
    left, right = Y @ vh.mH, Y.mH @ u
    return over_singular_sums(u, CheckFullRank.call(s), vh.mH, u.mH @ left, left, right)


class PolarSylvesterGradOpMaker(GradOpMaker, op=PolarSylvester):
    def apply(self, op: ForwardOp) -> Gradients:
        x, z, u = op.X, op.Out, Polar.call(op.X).u
        y_grad = PolarSylvester.call(x, op.grad("Out"))
        # The two roots are X Uᴴ and Uᴴ X, and their gradients are -y_grad Zᴴ and -Zᴴ y_grad.
        direct = y_grad @ (z.mH @ u) + u @ (z.mH @ y_grad)
        through_u = z @ (y_grad.mH @ x) + x @ (y_grad.mH @ z)
        return {"X": -direct - _unitary_gradient(x, u, through_u), "Y": y_grad}


class CheckFullRank(OpMaker, type="check_full_rank", internal=True):
    """Passes on descending singular values, and warns if one is zero within rounding."""

    S = Input("... K", dtypes=FLOATING, domain=POSITIVE)
    Out = Output("... K")


@kernel(CheckFullRank, backend="any")
def check_full_rank(ctx: KernelContext, S: Array) -> Array:
    if ctx.out.size and (matrix := first_marked(ctx, zero_values(ctx, S)[..., -1])):
        ctx.warn(
            f"{matrix} is below full rank, where its polar factors have no derivative. The gradient is finite, but "
            "leaves out the terms that divide by a singular value of zero",
            DegenerateSpectrumWarning,
        )
    return passed_on(ctx, S)


class CheckFullRankGradOpMaker(GradOpMaker, op=CheckFullRank):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"S": op.grad("Out")}
