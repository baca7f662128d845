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
    """The singular value decomposition of each matrix: `U`, `S` and `Vh`, as from `numpy.linalg.svd`.

    With `full_matrices`, `U` and `Vh` are square. With `compute_uv=False`, the result is `svdvals(a)` alone.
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
    """The QR decomposition: `a = Q @ R`, where `Q` has orthonormal columns and `R` is upper triangular.

    `Q` has min(M, N) columns, or M with `mode="complete"`. With `mode="r"`, the result is `R` alone.
    """
    return Qr.call(a).R if mode == "r" else QrResult(*Qr.call(a, mode))
