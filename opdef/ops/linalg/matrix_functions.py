"""The common functions of Hermitian matrices. Each is `funmh` with one `f`, and has its derivatives."""

from opdef import Operand, ops
from opdef.extend import OperandLike, is_complex, plain_function, to_array
from opdef.ops.linalg.funmh import through_spectrum
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.rounded_zeros import RoundedZeros


@plain_function
def sqrtmh(x: OperandLike, UPLO: Triangle = "L") -> Operand:
    """The positive semidefinite square root of Hermitian matrices. Only the triangle `UPLO` is read.

    An eigenvalue within rounding of zero counts as zero, whatever its sign. Any other negative eigenvalue is refused.
    """
    return through_spectrum("sqrtmh", x, ops.sqrt, UPLO, lambda _, zeros: zeros.of_either_sign() | zeros.below_zero())


@plain_function
def logmh(x: OperandLike, UPLO: Triangle = "L") -> Operand:
    """The matrix logarithm of Hermitian positive definite matrices. Only the triangle `UPLO` is read."""
    return through_spectrum("logmh", x, ops.log, UPLO, lambda _, zeros: zeros.of_either_sign())


@plain_function
def expmh(x: OperandLike, UPLO: Triangle = "L") -> Operand:
    """The matrix exponential of Hermitian matrices. Only the triangle `UPLO` is read.

    `1j * h` is not Hermitian, and gives a warning. For that, use `expm` or `funmh(h, lambda w: ops.exp(1j * w))`.
    """
    return through_spectrum("expmh", x, ops.exp, UPLO)


@plain_function
def powmh(x: OperandLike, p: OperandLike, UPLO: Triangle = "L") -> Operand:
    """Hermitian matrices to the power `p`. Only the triangle `UPLO` is read.

    `p` is a number, or a tensor that broadcasts against the batch dims and may be trained. If `p` is real and not a
    whole number, eigenvalues near or below zero are treated as in `sqrtmh`.
    """
    exponent = (p if isinstance(p, Operand) else to_array(p, "p"))[..., None]
    if is_complex(exponent.dtype):
        return through_spectrum("powmh", x, lambda w: w**exponent, UPLO)

    def is_zero(w: Operand, zeros: RoundedZeros) -> Operand:
        is_fraction = exponent % 1 != 0
        return (zeros.of_either_sign() & (is_fraction | (exponent < 0))) | (zeros.below_zero() & is_fraction)

    return through_spectrum("powmh", x, lambda w: w ** exponent.astype(w.dtype), UPLO, is_zero)
