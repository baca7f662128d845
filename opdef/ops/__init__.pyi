# Generated from the op declarations by `python tools/generate.py`. Do not edit.
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, type_check_only

from numpy.typing import DTypeLike

from opdef.core.dims import DimLike
from opdef.core.operand import Operand, OperandLike

def abs(x: OperandLike) -> Operand:
    """The magnitude of each element. Its gradient at 0 is 0.

    Args:
        x: (shape [...]; not zero)

    Returns:
        out: (shape [...]; the real dtype of X)
    """

def add(x1: OperandLike, x2: OperandLike) -> Operand:
    """The elementwise sum.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...])
    """

def broadcast_to(array: OperandLike, shape: DimLike | Sequence[DimLike | str]) -> Operand:
    """A view that repeats the input to fill `shape`."""

def cast(x: OperandLike, dtype: DTypeLike) -> Operand:
    """The input in another dtype. Floats are truncated to integers; complex to real is refused.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def check_spectral_gradient(
    values_grad: OperandLike, values: OperandLike, projection: OperandLike, any_tie: bool = False
) -> Operand:
    """Passes on the gradient of eigenvalues, after checking that the whole gradient is well defined.

    It warns if the loss depends on the choice of basis among tied eigenvalues, and refuses a loss that
    depends on an eigenvector's phase.

    Args:
        values_grad: (shape [..., N]; float32, float64, complex64, complex128)
        values: (shape [..., N]; float32, float64, complex64, complex128)
        projection: The eigenvectors' conjugate transpose times their gradient. (shape [..., N,
            N]; float32, float64, complex64, complex128)
        any_tie: Warn of every tie, as a second derivative must.

    Returns:
        out: (shape [..., N])
    """

def complex(real: OperandLike, imag: OperandLike) -> Operand:
    """Complex numbers from their real and imaginary parts.

    Args:
        real: (shape [...]; float32, float64)
        imag: (shape [...]; float32, float64)

    Returns:
        out: (shape [...]; the complex dtype of X)
    """

def concat(arrays: Sequence[OperandLike], axis: int = 0) -> Operand:
    """Tensors one after another along an existing dim."""

def conj(x: OperandLike) -> Operand:
    """The complex conjugate of each element. A real input is copied.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64, complex64, complex128)

    Returns:
        out: (shape [...])
    """

def diag_embed(x: OperandLike, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Operand:
    """Square matrices with the last dim of `x` on a diagonal, and zeros elsewhere.

    Args:
        x: (shape [*S, N])
        offset: A positive offset moves along `dim2`. The matrices grow to make room.
        dim1: The dim of the result that holds the rows.
        dim2: The dim of the result that holds the columns.
    """

def diagonal(a: OperandLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Operand:
    """A view of a diagonal: the other dims in order, then the diagonal.

    Args:
        offset: A positive offset moves along `axis2`.
    """

def dim_value(dim: DimLike | str, dtype: DTypeLike = "int64") -> Operand:
    """The size of a dim as a scalar, which is what `loss / x.shape[0]` divides by."""

def divide(x1: OperandLike, x2: OperandLike) -> Operand:
    """The elementwise quotient. Integers give float64.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...])
    """

def divide_by_gaps(x: OperandLike, values: OperandLike) -> Operand:
    """`x[i, j] / (values[j] - values[i])`, and 0 where the two values are tied, as on the diagonal.

    Args:
        x: (shape [..., N, N]; float32, float64, complex64, complex128)
        values: (shape [..., N]; float32, float64, complex64, complex128)

    Returns:
        out: (shape [..., N, N])
    """

def dot(x: OperandLike, y: OperandLike) -> Operand:
    """The sum of products over the last dim, with no conjugation. Half precision accumulates in float32.

    The shapes must be equal, except that a last dim of 0 on either side gives zeros.

    Args:
        x: (shape [..., N]; int32, int64, float16, bfloat16, float32, float64, complex64,
            complex128)
        y: (shape [..., M]; int32, int64, float16, bfloat16, float32, float64, complex64,
            complex128)

    Returns:
        out: (shape [...])
    """

@type_check_only
class EigResult(NamedTuple):
    eigenvalues: Operand
    eigenvectors: Operand

def eig(a: OperandLike) -> EigResult:
    """Eigenvalues and right eigenvectors of square matrices, complex even for a real spectrum.

    A matrix with NaN or infinity gives NaN, for that matrix alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128)

    Returns:
        eigenvalues: In no particular order. (shape [..., N]; the complex dtype of X)
        eigenvectors: One unit vector per column; its first large entry is real and positive.
            (shape [..., N, N]; the complex dtype of X)
    """

def eig_grad(
    eigenvalues: OperandLike, eigenvectors: OperandLike, eigenvalues_grad: OperandLike, eigenvectors_grad: OperandLike
) -> Operand | None:
    """The complex gradient of `eig`: V⁻ᴴ (diag(dw) + K) Vᴴ. A real input gets its real part.

    With P = Vᴴ dV, K is P - Vᴴ V diag(Re P) over the conjugate gaps between eigenvalues, and 0 at a tie. The
    subtracted term is the part of dV that would change the vectors' length. A defective matrix is refused.

    Args:
        eigenvalues: (shape [..., N]; complex64, complex128)
        eigenvectors: (shape [..., N, N]; complex64, complex128)
        eigenvalues_grad: (shape [..., N]; complex64, complex128)
        eigenvectors_grad: (shape [..., N, N]; complex64, complex128)

    Returns:
        x_grad: (shape [..., N, N])
    """

@type_check_only
class EighResult(NamedTuple):
    eigenvalues: Operand
    eigenvectors: Operand

def eigh(a: OperandLike, UPLO: Literal["L", "U"] = "L") -> EighResult:
    """Eigenvalues and eigenvectors of Hermitian matrices.

    A matrix with NaN or infinity in the triangle that is read gives NaN, for that matrix alone.

    Args:
        a: Hermitian or real symmetric matrices. (shape [..., N, N]; float32, float64,
            complex64, complex128; Hermitian)
        UPLO: The triangle that is read.

    Returns:
        eigenvalues: In ascending order. (shape [..., N]; the real dtype of X)
        eigenvectors: One unit vector per column; its first large entry is real and positive.
            (shape [..., N, N])
    """

def eigh_grad(
    eigenvalues: OperandLike,
    eigenvectors: OperandLike,
    eigenvalues_grad: OperandLike,
    eigenvectors_grad: OperandLike,
    UPLO: Literal["L", "U"] = "L",
) -> Operand | None:
    """The Hermitian gradient of `eigh`: V (diag(dw) + K) Vᴴ.

    With P = Vᴴ dV, K[i, j] is (P - Pᴴ)[i, j] / 2 over the gap w[j] - w[i]. At a tie K is 0, which is exact
    if the loss depends only on the span of the tied vectors.

    Args:
        eigenvalues: (shape [..., N]; the real dtype of Eigenvectors)
        eigenvectors: (shape [..., N, N]; float32, float64, complex64, complex128)
        eigenvalues_grad: (shape [..., N]; the real dtype of Eigenvectors)
        eigenvectors_grad: (shape [..., N, N]; float32, float64, complex64, complex128)
        UPLO: The forward op's. The gradient is the same for either triangle.

    Returns:
        x_grad: (shape [..., N, N]; the dtype of Eigenvectors)
    """

def equal(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1 == x2`, elementwise.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def exp(x: OperandLike) -> Operand:
    """e to the power of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def eye(N: DimLike | str, M: DimLike | str | None = None, k: int = 0, dtype: DTypeLike = "float64") -> Operand:
    """A matrix with ones on a diagonal and zeros elsewhere. Its sizes may be symbolic.

    Args:
        N: The number of rows.
        M: The number of columns; by default `N`.
        k: The diagonal: 0 is the main one, and positive ones lie above it.
    """

def fill_diagonal_tensor(x: OperandLike, y: OperandLike, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Operand:
    """A copy of `x` with `y` on a diagonal.

    Args:
        x: (bool, int8, uint8, int32, int64, float16, float32, float64, complex64, complex128)
        y: Its shape is the other dims of `x` in order, then the diagonal's length. (bool, int8,
            uint8, int32, int64, float16, float32, float64, complex64, complex128)
        offset: A positive offset moves along `dim2`. Past the edge the diagonal is empty.
    """

def greater(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1 > x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...]; bool)
    """

def greater_equal(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1 >= x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...]; bool)
    """

def hermitian(x: OperandLike, UPLO: Literal["L", "U"] = "L") -> Operand:
    """The Hermitian matrices of which one triangle is given. The diagonal's imaginary part is dropped.

    The gradient is folded back onto that triangle, so it equals finite differences entry by entry.

    Args:
        x: (shape [..., N, N]; float32, float64, complex64, complex128)
        UPLO: The triangle that is read.

    Returns:
        out: (shape [..., N, N])
    """

def hermitian_grad(out_grad: OperandLike, UPLO: Literal["L", "U"] = "L") -> Operand:
    """Folds a gradient onto one triangle: each entry gets its own and its mirror image's conjugate.

    Args:
        out_grad: (shape [..., N, N]; float32, float64, complex64, complex128)
        UPLO: The triangle that is written.

    Returns:
        x_grad: (shape [..., N, N])
    """

def imag(val: OperandLike) -> Operand:
    """The imaginary part, as a view of every second number of the input.

    Args:
        val: (shape [...]; complex64, complex128)

    Returns:
        out: (shape [...]; the real dtype of X)
    """

def inv(a: OperandLike) -> Operand:
    """The inverse of each matrix. A singular one is refused; one with NaN or infinity gives NaN, for itself alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; of full rank)

    Returns:
        out: (shape [..., N, N])
    """

def invert_eigenvectors(x: OperandLike) -> Operand:
    """The inverse of a matrix of unit eigenvectors, whose size says how near to defective their matrix is.

    The gradient of `eig` loses as many digits as the inverse is large. Past half of them this op warns, and
    when under two are left it refuses.

    Args:
        x: (shape [..., N, N]; complex64, complex128)

    Returns:
        out: (shape [..., N, N])
    """

def less(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1 < x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...]; bool)
    """

def less_equal(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1 <= x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...]; bool)
    """

def log(x: OperandLike) -> Operand:
    """The natural logarithm of each element.

    Args:
        x: (shape [...]; positive, or with a positive real part)

    Returns:
        out: (shape [...])
    """

def match_shape(x: OperandLike, like: OperandLike) -> Operand:
    """The input, once it is known to have the shape of `like`.

    Args:
        x: (shape [*S])
        like: Only its shape is read, so it need not be computed. (shape [*S])

    Returns:
        out: (shape [*S])
    """

def matmul(x1: OperandLike, x2: OperandLike) -> Operand:
    """The matrix product `x1 @ x2`. A 1-D operand is a row on the left and a column on the right.

    Args:
        x1: (shape [..., M?, K])
        x2: (shape [..., K, N?])

    Returns:
        out: (shape [..., M?, N?])
    """

def mean(
    a: OperandLike, axis: int | Sequence[int] | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Operand:
    """The mean over some dims; NaN over none. Half precision accumulates in float32.

    Args:
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
        dtype: Of the result; by default the input's, or float64 for integers.
    """

def multiply(x1: OperandLike, x2: OperandLike) -> Operand:
    """The elementwise product.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...])
    """

def negative(x: OperandLike) -> Operand:
    """Each element with its sign flipped.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64, complex64, complex128)

    Returns:
        out: (shape [...])
    """

def not_equal(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1 != x2`, elementwise.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def pow(x1: OperandLike, x2: OperandLike) -> Operand:
    """`x1` to the power `x2`, elementwise. An integer to a negative integer power is refused.

    Args:
        x1: A negative real base needs a whole exponent. (shape [...]; positive, or with a
            positive real part)
        x2: (shape [...])

    Returns:
        out: (shape [...])
    """

def real(val: OperandLike) -> Operand:
    """The real part, as a view of every second number of the input.

    Args:
        val: (shape [...]; complex64, complex128)

    Returns:
        out: (shape [...]; the real dtype of X)
    """

def reshape(a: OperandLike, shape: DimLike | Sequence[DimLike | str]) -> Operand:
    """The elements, read in row-major order, in another shape. A view where the strides allow.

    Args:
        shape: One dim may be -1, and takes the size that is left.
    """

def sign(x: OperandLike) -> Operand:
    """-1, 0 or 1 for each element, and NaN for NaN.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def slice(x: OperandLike, index: Any) -> Operand:
    """The view `x[index]`.

    Args:
        index: Integers, slices, None and ..., or their text, as in ["...", "1:-1", 0].
    """

def slice_grad(out_grad: OperandLike, index: Any, shape: DimLike | Sequence[DimLike | str]) -> Operand:
    """Zeros of `shape`, with the input at `index`.

    Args:
        out_grad: (float16, bfloat16, float32, float64, complex64, complex128)
    """

def solve(a: OperandLike, b: OperandLike) -> Operand:
    """The `x` for which `a @ x` is `b`.

    A singular matrix is refused. NaN or infinity in `a` or `b` gives NaN, for that system alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; of full rank)
        b: One right-hand side per column. Only a 1-D `b` is a vector. (shape [..., N, K?];
            float32, float64, complex64, complex128)

    Returns:
        out: (shape [..., N, K?])
    """

def solve_triangular(
    a: OperandLike,
    b: OperandLike,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Operand:
    """The `x` for which `a @ x` is `b`, reading one triangle of `a`. The other triangle's gradient is zero.

    A zero on the diagonal is refused. NaN or infinity in what is read gives NaN, for that system alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; of full rank)
        b: One right-hand side per column. Only a 1-D `b` is a vector. (shape [..., N, K?];
            float32, float64, complex64, complex128)
        trans: 1 or 'T' solves with the transpose of `a`, and 2 or 'C' with `a.mH`.
        lower: Read the lower triangle, not the upper.
        unit_diagonal: Take the diagonal to be ones, without reading it.

    Returns:
        out: (shape [..., N, K?])
    """

def sqrt(x: OperandLike) -> Operand:
    """The principal square root of each element.

    Args:
        x: (shape [...]; positive, or with a positive real part)

    Returns:
        out: (shape [...])
    """

def stack(arrays: Sequence[OperandLike], axis: int = 0) -> Operand:
    """Tensors of one shape side by side along a new dim."""

def stop_gradient(x: OperandLike) -> Operand:
    """The input, which `gradients` treats as a constant from here on.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def subtract(x1: OperandLike, x2: OperandLike) -> Operand:
    """The elementwise difference.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...])
    """

def sum(
    a: OperandLike, axis: int | Sequence[int] | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Operand:
    """The sum over some dims. Half precision accumulates in float32.

    Args:
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
        dtype: Of the result; by default the input's, or 64 bits for integers.
    """

def sum_to(x: OperandLike, shape: DimLike | Sequence[DimLike | str]) -> Operand:
    """The sum over the dims along which `shape` was broadcast: the adjoint of `broadcast_to`.

    Args:
        x: (float16, bfloat16, float32, float64, complex64, complex128)
    """

def tanh(x: OperandLike) -> Operand:
    """The hyperbolic tangent of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def trace(a: OperandLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None) -> Operand:
    """The sum of a diagonal. As in `numpy.trace`, a batch of matrices needs `axis1=-2, axis2=-1`.

    Args:
        offset: A positive offset moves along `axis2`.
        dtype: Of the result; by default the input's, or 64 bits for integers.
    """

def transpose(a: OperandLike, axes: Sequence[int] | None = None) -> Operand:
    """A view with the dims in another order.

    Args:
        axes: The input dim for each output dim; None reverses them.
    """

def tril(m: OperandLike, k: int = 0) -> Operand:
    """The lower triangle of each matrix, with zeros above it.

    Args:
        m: (shape [..., M, N])
        k: The last diagonal that is kept: 0 is the main one, and positive ones lie above it.

    Returns:
        out: (shape [..., M, N])
    """

def triu(m: OperandLike, k: int = 0) -> Operand:
    """The upper triangle of each matrix, with zeros below it.

    Args:
        m: (shape [..., M, N])
        k: The last diagonal that is kept: 0 is the main one, and positive ones lie above it.

    Returns:
        out: (shape [..., M, N])
    """

def where(condition: OperandLike, x: OperandLike, y: OperandLike) -> Operand:
    """`x` where `condition` holds, and `y` elsewhere.

    Args:
        condition: (shape [...]; bool)
        x: (shape [...])
        y: (shape [...])

    Returns:
        out: (shape [...]; the dtype of X)
    """

def zero_gradient(shape: DimLike | Sequence[DimLike | str], dtype: DTypeLike) -> Operand:
    """The gradient of an output that was not used. It takes no memory, and linear ops skip it.

    Unlike ordinary zeros, it stays zero when multiplied by infinity or NaN.
    """
