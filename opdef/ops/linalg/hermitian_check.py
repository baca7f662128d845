"""The warning for a matrix that looks Hermitian in either triangle alone, and is not."""

from opdef import HERMITIAN, INEXACT, ForwardOp, GradOpMaker, Input, KernelContext, OpMaker, Output
from opdef.extend import Array, Gradients, epsilon, is_complex
from opdef.ops.linalg.batches import first_marked
from opdef.ops.linalg.scaling import largest
from opdef.ops.views import view_kernel


class CheckHermitian(OpMaker, type="check_hermitian", linear_in=["X"], internal=True):
    """Passes on matrices, and warns of one such as `1j * h`, which is stored whole and is plainly not Hermitian.

    A complex matrix counts as stored whole if its triangles mirror each other in magnitude. A real one is warned of
    only if it is skew-symmetric. Anything else may be what was left in a triangle that is not read.
    """

    X = Input("... N N", dtypes=INEXACT, domain=HERMITIAN)
    Out = Output("... N N")


@view_kernel(CheckHermitian)
def check_hermitian(ctx: KernelContext, X: Array) -> Array:
    xp, dtype = ctx.xp, ctx.dtype_of(X)
    # One entry rules out most real matrices, for which a pass over all would slow small `eigh` by a third.
    if not ctx.out.size or not (is_complex(dtype) or xp.any(X[..., 0, 0] == 0)):
        return X
    tolerance, magnitudes = epsilon(dtype) ** (1 / 3), xp.abs(X)
    gaps = xp.abs(X - xp.conj(X).mT)
    if xp.max(gaps) <= tolerance * xp.min(magnitudes[..., 0, 0]):
        return X
    gap = xp.max(gaps, axis=(-2, -1))
    mismatch = largest(ctx, magnitudes - magnitudes.mT if is_complex(dtype) else X + X.mT)
    if matrix := first_marked(ctx, (gap > tolerance * largest(ctx, X)) & (mismatch < tolerance * gap)):
        ctx.warn(
            f"{matrix} is not Hermitian, and only one of its triangles is read. For the exponential of any matrix use "
            "ops.expm. For a function of c * h, where h is Hermitian, use ops.funmh, as in "
            "ops.funmh(h, lambda w: ops.exp(-1j * w)). If one triangle is meant, call ops.hermitian first",
            RuntimeWarning,
        )
    return X


class CheckHermitianGradOpMaker(GradOpMaker, op=CheckHermitian):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out")}
