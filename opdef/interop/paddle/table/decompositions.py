"""Factorisations of matrices, and what is computed from them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from opdef import ops
from opdef.core.dims import max_dim
from opdef.core.dtypes import epsilon
from opdef.core.errors import UnimplementedError
from opdef.core.meta import TensorMeta
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import reads, twin, writes
from opdef.ops.linalg.spectrum import rounding_level

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer

_FREE_PHASE = "Paddle picks other signs and phases for the vectors."

twin("eigh", outputs="Eigenvalues Eigenvectors", note=_FREE_PHASE, UPLO="L")
twin("eig", outputs="Eigenvalues Eigenvectors", note=_FREE_PHASE)
twin("svd", outputs="U S VH", note=_FREE_PHASE, full_matrices=False)
twin("cholesky", upper=False)
twin("det", "determinant", inputs="Input")
twin("qr", outputs="Q R", mode="reduced")


# It is written by its composite, `eig`, whose order a gradient relies on and the legacy `eigvals` does not keep.
@reads("eigvals", "eigvals")
def read_eigvals(X: Operand) -> Operand:
    """Paddle may return them in another order."""
    return ops.eigvals(X)


@reads("eig_grad", "eig_grad", outputs="X@GRAD")
def read_eig_grad(
    Eigenvalues: Operand, Eigenvectors: Operand, Eigenvalues_GRAD: Operand, Eigenvectors_GRAD: Operand
) -> Any:
    """It gives the true gradient also where Paddle does not."""
    return ops.eig_grad(Eigenvalues, Eigenvectors, Eigenvalues_GRAD, Eigenvectors_GRAD)


@reads("eigh_grad", "eigh_grad", outputs="X@GRAD")
def read_eigh_grad(
    Eigenvalues: Operand,
    Eigenvectors: Operand,
    Eigenvalues_GRAD: Operand,
    Eigenvectors_GRAD: Operand,
    *,
    UPLO: Literal["L", "U"] = "L",
) -> Any:
    return ops.eigh_grad(Eigenvalues, Eigenvectors, Eigenvalues_GRAD, Eigenvectors_GRAD, UPLO)


@reads("svd_grad", "svd_grad", outputs="X@GRAD")
def read_svd_grad(
    X: Operand,
    U: Operand,
    S: Operand,
    VH: Operand,
    U_GRAD: Operand | None = None,
    S_GRAD: Operand | None = None,
    VH_GRAD: Operand | None = None,
    *,
    full_matrices: Literal[False] = False,
) -> Any:
    u_grad, s_grad, vh_grad = (
        ops.zeros_like(factor) if grad is None else grad for factor, grad in ((U, U_GRAD), (S, S_GRAD), (VH, VH_GRAD))
    )
    return ops.svd_grad(U, S, VH.mH, u_grad, s_grad, vh_grad.mH)


@writes("check_singular_gradient", "")
def write_check_singular_gradient(
    out: Writer, U: Operand, S: Operand, V: Operand, U_GRAD: Operand, S_GRAD: Operand, V_GRAD: Operand, *, any_tie: bool
) -> Operand:
    """Left out: Paddle does not warn of ties."""
    return ops.broadcast_to(S_GRAD, out.result.shape)


@writes("check_hermitian", "")
def write_check_hermitian(out: Writer, X: Operand) -> Operand:
    """Left out: Paddle does not warn."""
    return X


@writes("divide_by_gaps", "elementwise_div")
def write_divide_by_gaps(out: Writer, X: Operand, Values: Operand, Sensitivity: Operand | None) -> Operand:
    if Sensitivity is not None:
        raise UnimplementedError("it is written only without a sensitivity")
    return _over_gaps(X, Values)


def _over_gaps(x: Operand, values: Operand) -> Operand:
    """Paddle's `where` takes no complex numbers."""
    gaps, largest = values[..., None, :] - values[..., :, None], ops.max(abs(values), -1)[..., None, None]
    apart = (abs(gaps) > rounding_level(largest, values.shape[-1])).astype(largest.dtype)
    return x * apart / (gaps * apart + (1 - apart))


@writes("eigh_grad", "matmul_v2")
def write_eigh_grad(out: Writer, w: Operand, v: Operand, w_grad: Operand, v_grad: Operand, *, UPLO: str) -> Operand:
    """By its formula, which stays finite at tied eigenvalues."""
    projection = v.mH @ v_grad
    return (v * w_grad[..., None, :] + v @ _over_gaps((projection - projection.mH) / 2, w)) @ v.mH


@writes("eig_grad", "matmul_v2 inverse")
def write_eig_grad(out: Writer, w: Operand, v: Operand, w_grad: Operand, v_grad: Operand) -> Operand:
    """By its formula, as the legacy op can disagree with finite differences."""
    left, projection = ops.inv(v).mH, v.mH @ v_grad
    lengthening = v.mH @ (v * ops.diagonal(projection.real, 0, -2, -1)[..., None, :])
    return (left * w_grad[..., None, :] + left @ _over_gaps(projection - lengthening, w.conj())) @ v.mH


@reads("eigvalsh", "eigvalsh", outputs="Eigenvalues")
def read_eigvalsh(X: Operand, *, UPLO: Literal["L", "U"] = "L") -> Operand:
    return ops.eigvalsh(X, UPLO)


@writes("eigvalsh", "eigvalsh")
def write_eigvalsh(out: Writer, X: Operand, *, UPLO: str) -> Any:
    return out.finish("eigvalsh", {"X": X}, "Eigenvalues Eigenvectors", UPLO=UPLO, is_test=True)


@writes("svdvals", "svd")
def write_svdvals(out: Writer, X: Operand) -> Operand:
    return ops.svd(X, full_matrices=False).S


@reads("slogdeterminant", "slogdet")
def read_slogdet(Input: Operand) -> Operand:
    return ops.stack([part.astype(Input.dtype) for part in ops.slogdet(Input)])


@writes("slogdet", "slogdeterminant")
def write_slogdet(out: Writer, X: Operand) -> tuple[Operand, Operand]:
    both = out.op("slogdeterminant", {"Input": X}, TensorMeta((2, *X.shape[:-2]), X.dtype))
    return both[0], both[1].real


@reads("lstsq", "lstsq", outputs="Solution")
def read_lstsq(
    X: Operand, Y: Operand, *, rcond: float = 0.0, driver: Literal["gels", "gelsy", "gelsd", "gelss"] = "gels"
) -> Operand:
    """Only the solution, since what the other outputs hold depends on the driver."""
    return ops.lstsq(X, Y, None if driver == "gels" or rcond < 0 else rcond).x


@writes("pinv", "svd")
def write_pinv(out: Writer, X: Operand, *, rcond: float | None, rtol: float | None) -> Operand:
    u, s, vh = ops.svd(X, full_matrices=False)
    kept = _kept(s, X, rtol if rcond is None else rcond)
    return (vh.mH * ops.where(kept, 1 / s, 0)[..., None, :]) @ u.mH


@writes("lstsq", "svd")
def write_lstsq(out: Writer, X: Operand, Y: Operand, *, rcond: float | None) -> tuple[Operand, ...]:
    columns = Y[:, None] if Y.ndim == 1 else Y
    solution, s = ops.pinv(X, rcond) @ columns, ops.svdvals(X)
    residuals = ops.sum(ops.square(abs(columns - X @ solution)), -2)
    batch = solution.shape[:-2]
    rank = ops.broadcast_to(ops.sum(_kept(s, X, rcond), -1).astype("int32"), batch)
    if Y.ndim == 1:
        solution, residuals = solution[..., 0], residuals[..., 0]
    return solution, residuals, rank, ops.broadcast_to(s, batch + s.shape[-1:])


def _kept(singular_values: Operand, matrices: Operand, rcond: float | None) -> Operand:
    dtype = singular_values.dtype
    cutoff = ops.dim_value(max_dim(*matrices.shape[-2:]), dtype) * epsilon(dtype) if rcond is None else rcond
    return singular_values > singular_values[..., :1] * cutoff
