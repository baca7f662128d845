"""Eigenvalues without their eigenvectors."""

from opdef import (
    HERMITIAN,
    INEXACT,
    Attr,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    complex_of,
    composite,
    invariants,
    kernel,
    ops,
    real_of,
)
from opdef.extend import Array, Spectrum
from opdef.ops.linalg.batches import nan_where
from opdef.ops.linalg.grading import large_rows_first
from opdef.ops.linalg.hermitian import Triangle, hermitian
from opdef.ops.linalg.invariants import unordered
from opdef.ops.linalg.scaling import in_range, rescaled


class Eigvalsh(
    OpMaker, type="eigvalsh", numpy="numpy.linalg.eigvalsh", spectrum=Spectrum("Eigenvalues", part_of="eigh")
):
    """The eigenvalues of Hermitian matrices. The gradient is that of `eigh`.

    A matrix with NaN or infinity in the triangle that is read gives NaN, for that matrix alone.
    """

    X = Input("... N N", dtypes=INEXACT, domain=HERMITIAN, arg="a")
    Eigenvalues = Output("... N", dtype=real_of(X), doc="In ascending order.")
    UPLO: Triangle = Attr("L", doc="The triangle that is read.")


@kernel(Eigvalsh, backend="any")
def eigvalsh(ctx: KernelContext, X: Array, *, UPLO: Triangle) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    matrices, spoiled, exponent = in_range(ctx, hermitian(ctx, X, UPLO=UPLO))
    values = ctx.xp.linalg.eigvalsh(large_rows_first(matrices)[0])
    return nan_where(ctx, spoiled, rescaled(values, 1, times=exponent))


@composite(Eigvalsh)
def eigvalsh_by_eigh(X: Operand, *, UPLO: Triangle) -> Operand:
    return ops.eigh(X, UPLO).eigenvalues


class Eigvals(OpMaker, type="eigvals", numpy="numpy.linalg.eigvals", spectrum=Spectrum("Eigenvalues", part_of="eig")):
    """The eigenvalues of square matrices, complex even for a real spectrum. The gradient is that of `eig`."""

    X = Input("... N N", dtypes=INEXACT, arg="a")
    Eigenvalues = Output("... N", dtype=complex_of(X), doc="In the order that `eig` gives.")


@composite(Eigvals)
def eigvals(X: Operand) -> Operand:
    # Without the vectors LAPACK may return another order, and the gradient would go to the wrong eigenvalue.
    return ops.eig(X).eigenvalues


@invariants(Eigvals)
def eigvals_invariants(Eigenvalues: Operand) -> list[Operand]:
    return unordered(Eigenvalues)
