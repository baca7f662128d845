"""The common functions of Hermitian matrices. Each is `funmh` with one `f`, and has its derivatives."""

from opdef import Operand, ops
from opdef.extend import OperandLike, is_complex, plain_function, to_array
from opdef.ops.linalg.funmh import funmh
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.spectrum import rounding_level


@plain_function
def sqrtmh(x: OperandLike, UPLO: Triangle = "L") -> Operand:
    """The positive semidefinite square root of Hermitian matrices, of which the triangle `UPLO` is read.

    An eigenvalue that only rounding made negative counts as zero. Any other negative one is refused.
    """
    return funmh(x, lambda w: ops.sqrt(w - _rounding_below_zero(w)), UPLO)


@plain_function
def logmh(x: OperandLike, UPLO: Triangle = "L") -> Operand:
    """The logarithm of Hermitian matrices, of which the triangle `UPLO` is read. They must be positive definite."""
    return funmh(x, ops.log, UPLO)


@plain_function
def expmh(x: OperandLike, UPLO: Triangle = "L") -> Operand:
    """The exponential of Hermitian matrices, of which the triangle `UPLO` is read.

    `1j * h` is not Hermitian, and is warned of. Use `expm`, or `funmh(h, lambda w: ops.exp(1j * w))`.
    """
    return funmh(x, ops.exp, UPLO)


@plain_function
def powmh(x: OperandLike, p: OperandLike, UPLO: Triangle = "L") -> Operand:
    """Hermitian matrices, of which the triangle `UPLO` is read, to the power `p`.

    `p` is a number, or a tensor that broadcasts against the batch dims and may be trained. For a real `p` that is
    not whole, negative eigenvalues are treated as in `sqrtmh`.
    """

    def power(w: Operand) -> Operand:
        exponent = (p if isinstance(p, Operand) else to_array(p, "p"))[..., None]
        if is_complex(exponent.dtype):
            return w**exponent
        exponent = exponent.astype(w.dtype)
        return (w - _rounding_below_zero(w) * (exponent % 1 != 0)) ** exponent

    return funmh(x, power, UPLO)


def _rounding_below_zero(w: Operand) -> Operand:
    """Each eigenvalue that is negative within rounding, and zero for the others. Subtracting it keeps the slope."""
    # Summed, because the slice of an unknown dim is not known to have length 1.
    level = rounding_level(ops.sum(w[..., -1:], -1, keepdims=True), w.shape[-1])
    return ops.stop_gradient(ops.where((w < 0) & (w >= -level), w, 0))
