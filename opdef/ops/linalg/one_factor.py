"""`ops.svd` and `ops.qr`, with NumPy's arguments for a single factor. An op cannot change how many outputs it has."""

from typing import Literal, NamedTuple, overload

from opdef import InvalidArgumentError, Operand
from opdef.extend import OperandLike, plain_function
from opdef.ops.linalg.qr import Mode, Qr
from opdef.ops.linalg.svd import Svd, Svdvals


class SvdResult(NamedTuple):
    U: Operand
    S: Operand
    Vh: Operand


class QrResult(NamedTuple):
    Q: Operand
    R: Operand


@overload
def svd(a: OperandLike, full_matrices: bool = True, compute_uv: Literal[True] = True) -> SvdResult: ...
@overload
def svd(a: OperandLike, full_matrices: bool = True, *, compute_uv: Literal[False]) -> Operand: ...
@plain_function
def svd(a: OperandLike, full_matrices: bool = True, compute_uv: bool = True) -> SvdResult | Operand:
    """Orthonormal `U` and `Vh`, and descending singular values `S`, whose product is each matrix of `a`.

    With `full_matrices`, `U` and `Vh` are filled out to squares. Without `compute_uv`, the result is `svdvals(a)`.
    """
    if compute_uv not in (True, False):
        raise InvalidArgumentError(f"compute_uv must be a bool, not {compute_uv!r}")
    return SvdResult(*Svd.call(a, full_matrices)) if compute_uv else Svdvals.call(a)


@overload
def qr(a: OperandLike, mode: Mode = "reduced") -> QrResult: ...
@overload
def qr(a: OperandLike, mode: Literal["r"]) -> Operand: ...
@plain_function
def qr(a: OperandLike, mode: Literal["reduced", "complete", "r"] = "reduced") -> QrResult | Operand:
    """Orthonormal columns `Q` and an upper triangle `R` whose product is each matrix of `a`.

    `Q` has min(M, N) columns, or with `mode="complete"` M. With `mode="r"`, the result is `R` alone.
    """
    return Qr.call(a).R if mode == "r" else QrResult(*Qr.call(a, mode))
