# Generated from the op declarations by `python tools/generate.py`. Do not edit.
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, type_check_only

from numpy.typing import DTypeLike

from opdef.core.dims import DimLike
from opdef.core.operand import Operand, OperandLike
from opdef.ops.indexing.at import add_at as add_at
from opdef.ops.indexing.at import get_at as get_at
from opdef.ops.indexing.at import set_at as set_at
from opdef.ops.indexing.sizes import shape_from as shape_from
from opdef.ops.indexing.sizes import size_from as size_from
from opdef.ops.indexing.unique import bincount as bincount
from opdef.ops.indexing.unique import unique as unique
from opdef.ops.linalg.cho_solve import cho_solve as cho_solve
from opdef.ops.linalg.einsum import einsum as einsum
from opdef.ops.linalg.funmh import funmh as funmh
from opdef.ops.linalg.matrix_functions import expmh as expmh
from opdef.ops.linalg.matrix_functions import logmh as logmh
from opdef.ops.linalg.matrix_functions import powmh as powmh
from opdef.ops.linalg.matrix_functions import sqrtmh as sqrtmh
from opdef.ops.linalg.one_factor import qr as qr
from opdef.ops.linalg.one_factor import svd as svd
from opdef.ops.linalg.triangles import diag as diag
from opdef.ops.math.fft import fft as fft
from opdef.ops.math.fft import fftn as fftn
from opdef.ops.math.fft import hfft as hfft
from opdef.ops.math.fft import ifft as ifft
from opdef.ops.math.fft import ifftn as ifftn
from opdef.ops.math.fft import ihfft as ihfft
from opdef.ops.math.fft import irfft as irfft
from opdef.ops.math.fft import irfftn as irfftn
from opdef.ops.math.fft import rfft as rfft
from opdef.ops.math.fft import rfftn as rfftn
from opdef.ops.math.gamma import digamma as digamma
from opdef.ops.math.gamma import polygamma as polygamma
from opdef.ops.math.random import random_key as random_key
from opdef.ops.shape.fill import ones as ones
from opdef.ops.shape.fill import ones_like as ones_like
from opdef.ops.shape.fill import zeros as zeros
from opdef.ops.shape.fill import zeros_like as zeros_like

def abs(x: OperandLike) -> Operand:
    """The magnitude of each element. Its gradient at 0 is 0.

    Args:
        x: (shape [...]; not zero)

    Returns:
        out: (shape [...]; the real dtype of X)
    """

@type_check_only
class AdamResult(NamedTuple):
    param: Operand
    moment1: Operand
    rms: Operand
    step: Operand

def adam(
    param: OperandLike,
    gradient: OperandLike,
    lr: OperandLike,
    moment1: OperandLike,
    rms: OperandLike,
    step: OperandLike,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-08,
    *,
    weight_decay: float = 0.0,
) -> AdamResult:
    """A step of Adam. The real and imaginary parts of a complex parameter count as separate elements.

    Args:
        param: (shape [*S]; float16, bfloat16, float32, float64, complex64, complex128)
        gradient: (shape [*S]; float16, bfloat16, float32, float64, complex64, complex128)
        lr: (shape []; float32, float64; positive, or with a positive real part)
        moment1: The running mean of the gradient. (shape [*S]; the dtype, but float32 for half
            precision, of Param)
        rms: The root of the running mean of its square. (shape [*S]; the dtype, but float32 for
            half precision, of Param; not negative, in either part)
        step: How many steps came before. (shape []; int64; not negative, in either part)
        weight_decay: This multiple of the parameter is added to the gradient.
        betas: How much of each running mean a step keeps.
        eps: Added to the root of the mean square.

    Returns:
        param: (shape [*S])
        moment1: (shape [*S]; the dtype, but float32 for half precision, of Param)
        rms: (shape [*S]; the dtype, but float32 for half precision, of Param)
        step: (shape []; the dtype of Step)
    """

def add(x1: OperandLike, x2: OperandLike) -> Operand:
    """The elementwise sum.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...])
    """

def all(a: OperandLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Operand:
    """Whether every element along some dims is true or nonzero. It is True if there are no elements.

    Args:
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
    """

def any(a: OperandLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Operand:
    """Whether any element along some dims is true or nonzero. It is False if there are no elements.

    Args:
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
    """

def arange(
    start: float | DimLike | str,
    stop: float | DimLike | str | None = None,
    step: float | DimLike | str = 1,
    dtype: DTypeLike | None = None,
) -> Operand:
    """Evenly spaced values from `start` up to, but not including, `stop`.

    For integer values, `start` and `stop` may be symbolic dims.

    Args:
        start: Given alone, it is the stop, and the start is 0.
        dtype: By default int64, or float64 if an argument is a float.
    """

def arccos(x: OperandLike) -> Operand:
    """The inverse cosine of each element.

    Args:
        x: (shape [...]; between -1 and 1, or complex)

    Returns:
        out: (shape [...])
    """

def arccosh(x: OperandLike) -> Operand:
    """The inverse hyperbolic cosine of each element.

    Args:
        x: (shape [...]; at least 1, or complex)

    Returns:
        out: (shape [...])
    """

def arcsin(x: OperandLike) -> Operand:
    """The inverse sine of each element.

    Args:
        x: (shape [...]; between -1 and 1, or complex)

    Returns:
        out: (shape [...])
    """

def arcsinh(x: OperandLike) -> Operand:
    """The inverse hyperbolic sine of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def arctan(x: OperandLike) -> Operand:
    """The inverse tangent of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def arctan2(x1: OperandLike, x2: OperandLike) -> Operand:
    """The angle of the point whose y is `x1` and whose x is `x2`. Its gradient at the origin is NaN.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def arctanh(x: OperandLike) -> Operand:
    """The inverse hyperbolic tangent of each element.

    Args:
        x: (shape [...]; between -1 and 1, or complex)

    Returns:
        out: (shape [...])
    """

def argmax(a: OperandLike, axis: int | None = None, *, keepdims: bool = False) -> Operand:
    """The position of the first largest element along a dim, as int64.

    Args:
        a: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: None for the position in the flattened input.
        keepdims: Keep the reduced dims, with size 1.
    """

def argmin(a: OperandLike, axis: int | None = None, *, keepdims: bool = False) -> Operand:
    """The position of the first smallest element along a dim, as int64.

    Args:
        a: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: None for the position in the flattened input.
        keepdims: Keep the reduced dims, with size 1.
    """

def argsort(a: OperandLike, axis: int | None = -1) -> Operand:
    """The positions that sort the elements along a dim, as int64. The sort is stable.

    Args:
        a: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: None sorts the flattened input.
    """

def at_kink(value: OperandLike, smooth: OperandLike | None = None, *, x: OperandLike, unknown: OperandLike) -> Operand:
    """`value`, with the derivatives of `smooth`, which equals it. Where `unknown` holds, one in `x` warns.

    Args:
        value: (shape [...]; float16, bfloat16, float32, float64, complex64, complex128)
        smooth: By default, `value` itself. (shape [...]; float16, bfloat16, float32, float64,
            complex64, complex128)
        x: (shape [...]; float16, bfloat16, float32, float64, complex64, complex128)
        unknown: (shape [...]; bool)

    Returns:
        out: (shape [...])
    """

def avg_pool2d(
    x: OperandLike,
    window: int | tuple[int, int],
    stride: int | tuple[int, int] | None = None,
    padding: int | tuple[int, int] | tuple[int, int, int, int] | Literal["valid", "same"] = 0,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Operand:
    """Average pooling: the mean of each window, or NaN for a window with no cells.

    To pool to a given size, use `resize2d` with `mode="area"`.

    Args:
        x: (shape [*S, H, W]; float16, bfloat16, float32, float64)
        stride: By default, `window`.
        padding: One number, (rows, columns) or (top, bottom, left, right). "valid" is 0. "same"
            gives ceil(size / stride) windows, with the odd cell at the end.
        ceil_mode: Round the number of windows up, so that the last may run over the edge.
        count_padding: Padding counts as zeros. What `ceil_mode` adds never counts.
    """

def batch_norm(
    x: OperandLike,
    mean: OperandLike,
    variance: OperandLike,
    scale: OperandLike,
    bias: OperandLike,
    epsilon: float = 1e-05,
    axis: int = 1,
) -> Operand:
    """Batch normalisation: `(x - mean) / sqrt(variance + epsilon) * scale + bias`.

    `mean`, `variance`, `scale` and `bias` have one entry for each channel. Pass stored statistics for inference, or
    those of the batch for training. Gradients flow through the statistics.

    Args:
        x: (shape [*S]; float16, bfloat16, float32, float64)
        mean: (shape [C]; float16, bfloat16, float32, float64)
        variance: (shape [C]; float16, bfloat16, float32, float64; positive, or with a positive
            real part)
        scale: (shape [C]; float16, bfloat16, float32, float64)
        bias: (shape [C]; float16, bfloat16, float32, float64)
        axis: The dim of the channels.

    Returns:
        out: (shape [*S])
    """

def bins(x: OperandLike) -> Operand:
    """A tensor with no elements, and a row for each whole number up to the greatest of `x`.

    Args:
        x: (shape [N]; int8, int16, int32, int64, uint8, uint16, uint32, uint64)

    Returns:
        out: (shape [K, 0]; bool)
    """

def bitwise_and(x1: OperandLike, x2: OperandLike) -> Operand:
    """`x1 & x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64)

    Returns:
        out: (shape [...])
    """

def bitwise_or(x1: OperandLike, x2: OperandLike) -> Operand:
    """`x1 | x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64)

    Returns:
        out: (shape [...])
    """

def bitwise_xor(x1: OperandLike, x2: OperandLike) -> Operand:
    """`x1 ^ x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64)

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

def ceil(x: OperandLike) -> Operand:
    """Each element rounded up.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def check_converged(x: OperandLike, residual: OperandLike, allowed: OperandLike, steps: OperandLike) -> Operand:
    """Passes on the result of an iteration, and refuses it unless every residual is finite and allowed.

    Args:
        x: (shape [*S])
        residual: (shape [*B]; float32, float64)
        allowed: (shape [*B]; float32, float64)
        steps: (shape []; int64)

    Returns:
        out: (shape [*S])
    """

def check_extra_columns(
    columns_grad: OperandLike, columns: OperandLike, checked: OperandLike | None = None, standard_phase: bool = False
) -> Operand:
    """Passes on the gradient of the columns that fill a factor of `svd` or `qr` out to a square.

    Any basis of their span would serve, so it warns if the loss uses one of several. It refuses a loss that
    depends on their phase.

    Args:
        columns_grad: (shape [..., M, K]; float32, float64, complex64, complex128)
        columns: (shape [..., M, K]; float32, float64, complex64, complex128)
        checked: In a derivative of this op, the gradient that it has checked. (shape [..., M,
            K]; float32, float64, complex64, complex128)
        standard_phase: The phase is not arbitrary, and the loss may depend on it.

    Returns:
        out: (shape [..., M, K])
    """

def check_full_rank(s: OperandLike) -> Operand:
    """Passes on descending singular values, and warns if one is zero within rounding.

    Args:
        s: (shape [..., K]; float32, float64; positive, or with a positive real part)

    Returns:
        out: (shape [..., K])
    """

def check_hermitian(x: OperandLike) -> Operand:
    """Passes on matrices, and warns of one such as `1j * h`, which is stored whole and is plainly not Hermitian.

    A complex matrix counts as stored whole if its triangles mirror each other in magnitude. A real one is warned of
    only if it is skew-symmetric. Anything else may be what was left in a triangle that is not read.

    Args:
        x: (shape [..., N, N]; float32, float64, complex64, complex128; Hermitian)

    Returns:
        out: (shape [..., N, N])
    """

def check_kink(x: OperandLike, unknown: OperandLike) -> Operand:
    """Zeros, with a warning if `x` is not zero somewhere that `unknown` holds.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64, complex64, complex128)
        unknown: (shape [...]; bool)

    Returns:
        out: (shape [...])
    """

def check_singular_gradient(
    u: OperandLike,
    s: OperandLike,
    v: OperandLike,
    u_grad: OperandLike,
    s_grad: OperandLike,
    v_grad: OperandLike,
    any_tie: bool = False,
) -> Operand:
    """Passes on the gradient of singular values, after checking that the whole gradient is well defined.

    It warns if the loss depends on the choice of basis among tied singular values or on the vectors of a zero
    one, and refuses a loss that depends on the phase of a pair of vectors.

    Args:
        u: (shape [..., M, K]; float32, float64, complex64, complex128)
        s: (shape [..., K]; the real dtype of U)
        v: (shape [..., N, K]; float32, float64, complex64, complex128)
        u_grad: (shape [..., M, K]; float32, float64, complex64, complex128)
        s_grad: (shape [..., K]; the real dtype of U)
        v_grad: (shape [..., N, K]; float32, float64, complex64, complex128)
        any_tie: Warn of every tie and zero.

    Returns:
        out: (shape [..., K]; the real dtype of U)
    """

def check_spectral_gradient(
    values_grad: OperandLike,
    values: OperandLike,
    projection: OperandLike,
    mixing: OperandLike,
    sensitivity: OperandLike | None = None,
    any_tie: bool = False,
) -> Operand:
    """Passes on the gradient of eigenvalues, after checking that the whole gradient is well defined.

    It warns if the loss depends on the choice of basis among tied eigenvalues, and refuses a loss that
    depends on an eigenvector's phase.

    Args:
        values_grad: (shape [..., N]; float32, float64, complex64, complex128)
        values: (shape [..., N]; float32, float64, complex64, complex128)
        projection: The eigenvectors' conjugate transpose times their gradient. (shape [..., N,
            N]; float32, float64, complex64, complex128)
        mixing: What is made of that to be divided by the gaps. (shape [..., N, N]; float32,
            float64, complex64, complex128)
        sensitivity: How far rounding the matrix moves each value, over epsilon, if that can
            exceed the largest value. (shape [..., N]; float32, float64, complex64, complex128)
        any_tie: Warn of every tie.

    Returns:
        out: (shape [..., N])
    """

def cholesky(a: OperandLike, *, upper: bool = False) -> Operand:
    """The Cholesky factor: the lower triangular `L`, with a positive diagonal, for which `a = L @ L.mH`.

    A matrix that is not positive definite is refused. NaN or infinity in the triangle that is read gives NaN, for that
    matrix alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; Hermitian positive
            definite)
        upper: Read the upper triangle, not the lower, and return `L.mH`.

    Returns:
        out: (shape [..., N, N])
    """

def clip(a: OperandLike, min: OperandLike | None = None, max: OperandLike | None = None) -> Operand:
    """Limits each element to the range from `min` to `max`, as `minimum(maximum(a, min), max)` does.

    An element that equals a bound gets half of the gradient, and the bound gets the other half.

    Args:
        a: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        min: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        max: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def cofactors(a: OperandLike, directions: Sequence[OperandLike] | None = None) -> Operand:
    """The matrix of cofactors, which is the derivative of `det`.

    With `directions`, it gives the derivative of that matrix along each of them in turn. The result is a polynomial in
    `a`, so it exists for singular matrices too: a small determinant is never divided by. With `d` directions it takes
    memory for N**(d + 1) numbers per matrix.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128)
        directions: (shape [..., N, N]; float32, float64, complex64, complex128)

    Returns:
        out: (shape [..., N, N])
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
    """Joins tensors along an existing dim."""

def cond(pred: OperandLike, true_body: Callable[..., Any], false_body: Callable[..., Any]) -> list[Operand]:
    """The node that `opdef.cond` builds. Its bodies take no arguments, and close over what they need.

    Args:
        pred: (shape []; bool)
    """

def conj(x: OperandLike) -> Operand:
    """The complex conjugate of each element. A real input is copied.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64, complex64, complex128)

    Returns:
        out: (shape [...])
    """

def conv2d(
    x: OperandLike,
    filter: OperandLike,
    bias: OperandLike | None = None,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] | tuple[int, int, int, int] | Literal["valid", "same"] = 0,
    dilation: int | tuple[int, int] = 1,
    groups: int = 1,
) -> Operand:
    """The 2-D convolution of a batch of images. The filters are not flipped, as is usual in neural networks.

    Half precision accumulates in float32.

    Args:
        x: (shape [N, C, H, W]; float16, bfloat16, float32, float64)
        filter: I is C divided by `groups`. (shape [O, I, KH, KW]; float16, bfloat16, float32,
            float64)
        bias: (shape [O]; float16, bfloat16, float32, float64)
        padding: One number, (rows, columns) or (top, bottom, left, right). "valid" is 0. "same"
            gives ceil(size / stride) windows, with the odd cell at the end.
        dilation: The distance between a window's cells.
        groups: The channels form this many groups, each with its own filters.
    """

def conv2d_transpose(
    x: OperandLike,
    filter: OperandLike,
    bias: OperandLike | None = None,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] | tuple[int, int, int, int] | Literal["valid", "same"] = 0,
    dilation: int | tuple[int, int] = 1,
    groups: int = 1,
    *,
    size: tuple[DimLike | str, DimLike | str] | None = None,
) -> Operand:
    """The transposed convolution, which enlarges images by `stride`.

    It is the adjoint of `conv2d` with the same filters and attrs.

    Args:
        x: (shape [N, C, H, W]; float16, bfloat16, float32, float64)
        filter: The result has I times `groups` channels. (shape [C, I, KH, KW]; float16,
            bfloat16, float32, float64)
        bias: (shape [O]; float16, bfloat16, float32, float64)
        padding: One number, (rows, columns) or (top, bottom, left, right). "valid" is 0. "same"
            gives ceil(size / stride) windows, with the odd cell at the end.
        dilation: The distance between a window's cells.
        size: The result's height and width, one of the sizes that `conv2d` takes to X's. By
            default the smallest, or X's times `stride` for "same".
    """

def copysign(x1: OperandLike, x2: OperandLike) -> Operand:
    """The magnitude of `x1` with the sign of `x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64; not zero)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64; not zero)

    Returns:
        out: (shape [...])
    """

def cos(x: OperandLike) -> Operand:
    """The cosine of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def cosh(x: OperandLike) -> Operand:
    """The hyperbolic cosine of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def cumprod(a: OperandLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Operand:
    """The running product along a dim, in double precision. Its gradients are exact at zeros, to any order.

    Args:
        axis: None runs over the flattened input.
        dtype: Of the result; by default the input's, or 64 bits for integers.
    """

def cumsum(a: OperandLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Operand:
    """The running sum along a dim. Half precision accumulates in float32, and a long sum in double precision.

    Args:
        axis: None runs over the flattened input.
        dtype: Of the result; by default the input's, or 64 bits for integers.
    """

def depend(x: OperandLike, dep: Sequence[OperandLike]) -> Operand:
    """Returns `x`. A run that needs the result also performs the parameter updates that `dep` depends on.

    Args:
        dep: (float16, bfloat16, float32, float64, complex64, complex128)
    """

def det(a: OperandLike) -> Operand:
    """The determinant of each matrix. Its derivatives are right at singular matrices too.

    A matrix with NaN or infinity gives NaN, for that matrix alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128)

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

def discarded_part(a: OperandLike, rcond: float) -> Operand:
    """What a cutoff removes from a matrix: `a - a @ pinv(a, rcond) @ a`, without that formula's cancellation.

    Args:
        a: (shape [..., M, N]; float32, float64, complex64, complex128; of full rank)
        rcond: Singular values up to this times the largest are discarded.

    Returns:
        out: (shape [..., M, N])
    """

def divide(x1: OperandLike, x2: OperandLike) -> Operand:
    """The elementwise quotient. Integers give float64.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...])
    """

def divide_by_gaps(x: OperandLike, values: OperandLike, sensitivity: OperandLike | None = None) -> Operand:
    """`x[i, j] / (values[j] - values[i])`, and 0 where the two values are tied, as on the diagonal.

    Args:
        x: (shape [..., N, N]; float32, float64, complex64, complex128)
        values: (shape [..., N]; float32, float64, complex64, complex128)
        sensitivity: How far rounding the matrix moves each value, over epsilon, if that can
            exceed the largest value. (shape [..., N]; float32, float64, complex64, complex128)

    Returns:
        out: (shape [..., N, N])
    """

def divided_differences(points: OperandLike, values: OperandLike, noise: OperandLike, slopes: OperandLike) -> Operand:
    """(f(w[j]) - f(w[i])) / (w[j] - w[i]) at (i, j), or the mean of f' between the two where that is more accurate.

    Args:
        points: w. (shape [..., N]; float32, float64)
        values: f(w). (shape [..., N]; float32, float64)
        noise: A bound on the rounding error in f(w). (shape [..., N]; float32, float64;
            positive, or with a positive real part)
        slopes: f' at w[j] + t (w[i] - w[j]), with t = (1 - 1/√5) / 2. (shape [..., N, N];
            float32, float64)

    Returns:
        out: (shape [..., N, N])
    """

def dot(x: OperandLike, y: OperandLike) -> Operand:
    """The sum of products over the last dim, with no conjugation. Half precision accumulates in float32.

    This is not `numpy.dot`: two matrices give the dot product of each pair of rows. For the matrix product, use
    `matmul`. The shapes must be equal, except that a last dim of 0 on either side gives zeros.

    Args:
        x: (shape [..., N]; int32, int64, float16, bfloat16, float32, float64, complex64,
            complex128)
        y: (shape [..., M]; int32, int64, float16, bfloat16, float32, float64, complex64,
            complex128)

    Returns:
        out: (shape [...])
    """

def dropout(x: OperandLike, key: OperandLike, rate: float) -> Operand:
    """Each element becomes 0 with probability `rate`. The others are divided by `1 - rate`, which keeps the mean.

    Args:
        x: (shape [*S]; float16, bfloat16, float32, float64, complex64, complex128)
        key: From `random_key` or `random_split`. (shape [2]; uint32)

    Returns:
        out: (shape [*S])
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

@type_check_only
class EighGeneralizedResult(NamedTuple):
    eigenvalues: Operand
    eigenvectors: Operand

def eigh_generalized(a: OperandLike, b: OperandLike, UPLO: Literal["L", "U"] = "L") -> EighGeneralizedResult:
    """Solves the generalized eigenvalue problem `a @ v = b @ v * w`, as `scipy.linalg.eigh(a, b)` does.

    A `b` that is not positive definite is refused. Ties, phases, NaN and infinity are treated as in `eigh`.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; Hermitian)
        b: (shape [..., N, N]; float32, float64, complex64, complex128; Hermitian positive
            definite)
        UPLO: The triangle of each matrix that is read.

    Returns:
        eigenvalues: In ascending order. (shape [..., N]; the real dtype of A)
        eigenvectors: One per column, scaled so that `v.mH @ b @ v` is the identity. (shape
            [..., N, N])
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

def eigvals(a: OperandLike) -> Operand:
    """The eigenvalues of square matrices, complex even for a real spectrum. The gradient is that of `eig`.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128)

    Returns:
        eigenvalues: In the order that `eig` gives. (shape [..., N]; the complex dtype of X)
    """

def eigvalsh(a: OperandLike, UPLO: Literal["L", "U"] = "L") -> Operand:
    """The eigenvalues of Hermitian matrices. The gradient is that of `eigh`.

    A matrix with NaN or infinity in the triangle that is read gives NaN, for that matrix alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; Hermitian)
        UPLO: The triangle that is read.

    Returns:
        eigenvalues: In ascending order. (shape [..., N]; the real dtype of X)
    """

def elu(x: OperandLike, alpha: float = 1.0) -> Operand:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64; not zero)

    Returns:
        out: (shape [...])
    """

def empty_of_sizes(sizes: OperandLike) -> Operand:
    """A tensor with no elements, whose shape is the given sizes and then 0.

    Args:
        sizes: A scalar, or a vector of known length. (int8, int16, int32, int64, uint8, uint16,
            uint32, uint64)
    """

def equal(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1 == x2`, elementwise.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def erf(x: OperandLike) -> Operand:
    """The error function of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def erfc(x: OperandLike) -> Operand:
    """`1 - erf(x)`, accurate where that is small.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def erfinv(x: OperandLike) -> Operand:
    """The inverse error function of each element. It is infinite at ±1, and NaN beyond.

    Args:
        x: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64; between -1 and 1)

    Returns:
        out: (shape [...])
    """

def exp(x: OperandLike) -> Operand:
    """e to the power of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def expand_dims(a: OperandLike, axis: int | Sequence[int]) -> Operand:
    """A view with new dims of size 1.

    Args:
        axis: Where the new dims are in the result.
    """

def expm(A: OperandLike) -> Operand:
    """The matrix exponential of each matrix, even one that is not diagonalizable.

    It is computed in double precision, since each squaring doubles the rounding error. NaN or infinity gives NaN, for
    that matrix alone.

    Args:
        A: (shape [..., N, N]; float32, float64, complex64, complex128)

    Returns:
        out: (shape [..., N, N])
    """

def expm1(x: OperandLike) -> Operand:
    """`exp(x) - 1`, accurate near 0.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def expm_derivative(x: OperandLike, direction: OperandLike) -> Operand:
    """The derivative of `expm` at A along E, which is the upper right block of the exponential of [[A, E], [0, A]].

    Args:
        x: (shape [..., N, N]; float32, float64, complex64, complex128)
        direction: (shape [..., N, N]; float32, float64, complex64, complex128)

    Returns:
        out: (shape [..., N, N])
    """

def extrapolate(shifts: OperandLike, values: OperandLike, body: Callable[..., Any]) -> list[Operand]:
    """The body's results at `values`, found from those at points up to `shifts` away.

    The body must give zeros for the matrices that are not shifted, so that it need not run if none is.

    Args:
        shifts: (float32, float64)
        values: (float32, float64, complex64, complex128)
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

def finite_slopes(x: OperandLike, points: OperandLike) -> Operand:
    """Divided differences with zero, and a warning, for each that is not finite although its points are.

    Args:
        x: (shape [..., M, N]; float32, float64)
        points: (shape [..., N]; float32, float64)

    Returns:
        out: (shape [..., M, N])
    """

def fixed_point(
    init: Sequence[OperandLike],
    body: Callable[..., Any],
    tol: float | None = None,
    max_steps: int = 1000,
    batch_dims: int = 0,
) -> list[Operand]:
    """The node that `opdef.fixed_point` builds.

    Args:
        init: The first guess. (float32, float64, complex64, complex128)
        body: Takes a guess, and returns the next.
        tol: The change at which it stops, relative to the largest entry.
        batch_dims: Entries along this many leading dims converge each on their own.
    """

def floor(x: OperandLike) -> Operand:
    """Each element rounded down.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def floor_divide(x1: OperandLike, x2: OperandLike) -> Operand:
    """`x1 // x2`: the quotient rounded down, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: An integer 0 is refused. (shape [...]; bool, int8, int16, int32, int64, uint8,
            uint16, uint32, uint64, float16, bfloat16, float32, float64; not zero)

    Returns:
        out: (shape [...])
    """

def fold2d(
    x: OperandLike,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] | tuple[int, int, int, int] | Literal["valid", "same"] = 0,
    dilation: int | tuple[int, int] = 1,
    *,
    size: tuple[DimLike | str, DimLike | str],
) -> Operand:
    """Images in which each cell is the sum of the windows that cover it: the adjoint of `unfold2d`.

    Args:
        x: (shape [*S, KH, KW, OH, OW]; float16, bfloat16, float32, float64)
        padding: One number, (rows, columns) or (top, bottom, left, right). "valid" is 0. "same"
            gives ceil(size / stride) windows, with the odd cell at the end.
        dilation: The distance between a window's cells.
        size: The images' height and width.
    """

def fourier(
    a: OperandLike,
    kind: Literal["fft", "ifft", "rfft", "irfft"] = "fft",
    n: DimLike | str | None = None,
    axis: int = -1,
    norm: Literal["backward", "ortho", "forward"] = "backward",
) -> Operand:
    """A discrete Fourier transform along one dim. Call `ops.fft`, its relatives or `numpy.fft`, which build this op.

    Args:
        a: (float32, float64, complex64, complex128)
        kind: The function of `numpy.fft`.
        n: The length of the signal. The input is cut, or padded with zeros, to fit.
        norm: The direction that divides by `n`; with 'ortho', each divides by its root.
    """

def full(shape: DimLike | Sequence[DimLike | str], fill_value: Any, dtype: DTypeLike | None = None) -> Operand:
    """A tensor with one value throughout. To repeat a variable, use `broadcast_to`.

    Args:
        fill_value: A number or a dim.
        dtype: By default bool, int64, float64 or complex128, as `fill_value` is.
    """

def full_like(a: OperandLike, fill_value: Any, dtype: DTypeLike | None = None) -> Operand:
    """One value throughout, in the shape of `a`.

    Args:
        a: Only its shape and dtype are read.
        fill_value: A number or a dim.
        dtype: By default that of `a`.
    """

def funmh_grad(
    eigenvectors: OperandLike,
    eigenvalues: OperandLike,
    values: OperandLike,
    x: OperandLike | None = None,
    captured: Sequence[OperandLike] | None = None,
    *,
    differences: OperandLike,
    out_grad: OperandLike,
    f: Callable[..., Any] | None = None,
) -> Operand:
    """The Hermitian gradient of `funmh`: V (D ∘ H) Vᴴ, where H is the Hermitian part of Vᴴ dOut V.

    Only those three inputs are read. The others lead the second derivative back to the function.

    Args:
        eigenvectors: (shape [..., N, N]; float32, float64, complex64, complex128)
        eigenvalues: (shape [..., N]; the real dtype of Eigenvectors)
        values: The function of each eigenvalue. (shape [..., N]; the real dtype of
            Eigenvectors)
        x: The input of `eigh`. It is not read. (shape [..., N, N]; the dtype of Eigenvectors)
        captured: Not read; `f` has taken its place. (float16, bfloat16, float32, float64,
            complex64, complex128)
        differences: D: the function's divided differences. (shape [..., N, N]; the real dtype
            of Eigenvectors)
        out_grad: (shape [..., N, N]; float32, float64, complex64, complex128)
        f: The elementwise function that gave `Values`. With it, the spectrum must be that of
            `X`.

    Returns:
        x_grad: (shape [..., N, N])
    """

def gammaln(x: OperandLike) -> Operand:
    """The logarithm of the magnitude of the gamma function of each element.

    Args:
        x: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64; positive, or with a positive real part)

    Returns:
        out: (shape [...])
    """

def gelu(x: OperandLike, approximate: bool = False) -> Operand:
    """`x` times the standard normal distribution function at `x`.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64)
        approximate: Use the usual approximation by tanh.

    Returns:
        out: (shape [...])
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

def hard_sigmoid(x: OperandLike, slope: float = 0.16666666666666666, offset: float = 0.5) -> Operand:
    """`slope * x + offset`, clipped to [0, 1].

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def hard_swish(x: OperandLike) -> Operand:
    """`x * clip(x + 3, 0, 6) / 6`.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def hermitian(x: OperandLike, UPLO: Literal["L", "U"] = "L") -> Operand:
    """Builds Hermitian matrices by mirroring one triangle. The diagonal's imaginary part is dropped.

    The whole gradient goes to that triangle, so it equals finite differences entry by entry.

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

def hypot(x1: OperandLike, x2: OperandLike) -> Operand:
    """`sqrt(x1**2 + x2**2)`, without overflow on the way. Its gradient at the origin is 0.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def imag(val: OperandLike) -> Operand:
    """The imaginary part of a complex input, as a view.

    Args:
        val: (shape [...]; complex64, complex128)

    Returns:
        out: (shape [...]; the real dtype of X)
    """

def inv(a: OperandLike) -> Operand:
    """The inverse of each matrix.

    A singular matrix is refused. One that is singular only within the rounding of single precision gives a warning. NaN
    or infinity gives NaN, for that matrix alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; of full rank)

    Returns:
        out: (shape [..., N, N])
    """

def invert(x: OperandLike) -> Operand:
    """`~x`: each bit of an integer flipped, or a bool negated.

    Args:
        x: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64)

    Returns:
        out: (shape [...])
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

def isfinite(x: OperandLike) -> Operand:
    """Whether each element is neither NaN nor infinite.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def isinf(x: OperandLike) -> Operand:
    """Whether each element is infinite.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def isnan(x: OperandLike) -> Operand:
    """Whether each element is NaN.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def kron(a: OperandLike, b: OperandLike) -> Operand:
    """The Kronecker product: a copy of `b` for each element of `a`, multiplied by that element.

    As in `numpy.kron`, all dims take part, and none is a batch dim.
    """

def layer_norm(
    x: OperandLike,
    scale: OperandLike | None = None,
    bias: OperandLike | None = None,
    epsilon: float = 1e-05,
    axis: int = -1,
) -> Operand:
    """Layer normalisation: gives the input mean 0 and variance 1 over its last dims, then scales and shifts it.

    Args:
        x: (shape [*S]; float16, bfloat16, float32, float64)
        scale: Its shape is that of the normalised dims. (float16, bfloat16, float32, float64)
        bias: Its shape is that of the normalised dims. (float16, bfloat16, float32, float64)
        epsilon: Added to the variance.
        axis: The first of the normalised dims, which run to the last.

    Returns:
        out: (shape [*S])
    """

def leaky_relu(x: OperandLike, slope: float = 0.01) -> Operand:
    """`x` where it is positive, and `slope * x` elsewhere.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64; not zero)

    Returns:
        out: (shape [...])
    """

def left_shift(x1: OperandLike, x2: OperandLike) -> Operand:
    """The bits of `x1` moved `x2` places to the left, elementwise.

    Args:
        x1: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64)
        x2: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64; not
            negative)

    Returns:
        out: (shape [...])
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

def limit_at_ties(
    plain: Sequence[OperandLike],
    values: OperandLike,
    vectors: Sequence[OperandLike],
    vectorgrads: Sequence[OperandLike],
    seeds: Sequence[OperandLike],
    body: Callable[..., Any],
    axes: Sequence[Literal[-1, -2]] = (),
    singular: bool = False,
    order: int = 1,
    nested: bool = False,
    handed_to: str | None = None,
) -> list[Operand]:
    """The gradients that a decomposition's rule gave, with their limits for the matrices whose values are close.

    It warns where there is none.

    Args:
        plain: What the rule gave. (float32, float64, complex64, complex128)
        values: (float32, float64, complex64, complex128)
        vectors: (float32, float64, complex64, complex128)
        vectorgrads: (float32, float64, complex64, complex128)
        seeds: (float16, bfloat16, float32, float64, complex64, complex128)
        body: Gives `Plain` and `VectorGrads` again, and is linear in `Seeds`.
        axes: For each of `Vectors`, the dim that counts them.
        singular: The values are singular values.
        order: Which derivative this is.
        nested: The gradients that arrive have been divided by the same gaps.
        handed_to: What may get the vectors as they are, for the warning.
    """

def linear_recurrence(a: OperandLike, b: OperandLike, axis: int = -1) -> Operand:
    """`out[i] = a[i] * out[i - 1] + b[i]` along a dim, from `out[0] = b[0]`.

    The gradient of a running product is such a recurrence, and so is that of a recurrence. None of them divides.

    Args:
        a: (shape [*S]; float32, float64, complex64, complex128)
        b: (shape [*S]; float32, float64, complex64, complex128)

    Returns:
        out: (shape [*S])
    """

def log(x: OperandLike) -> Operand:
    """The natural logarithm of each element.

    Args:
        x: (shape [...]; positive, or with a positive real part)

    Returns:
        out: (shape [...])
    """

def log10(x: OperandLike) -> Operand:
    """The logarithm to base 10 of each element.

    Args:
        x: (shape [...]; positive, or with a positive real part)

    Returns:
        out: (shape [...])
    """

def log1p(x: OperandLike) -> Operand:
    """`log(1 + x)`, accurate for a real `x` near 0.

    Args:
        x: (shape [...]; above -1, or complex)

    Returns:
        out: (shape [...])
    """

def log2(x: OperandLike) -> Operand:
    """The logarithm to base 2 of each element.

    Args:
        x: (shape [...]; positive, or with a positive real part)

    Returns:
        out: (shape [...])
    """

def log_softmax(x: OperandLike, axis: int | Sequence[int] | None = -1) -> Operand:
    """`log(softmax(x))`, which stays accurate where the probability rounds to 0 or 1.

    Args:
        x: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: The dims over which the probabilities sum to 1; None for all.
    """

def logaddexp(x1: OperandLike, x2: OperandLike) -> Operand:
    """`log(exp(x1) + exp(x2))`, without overflow. Equal infinities share the gradient evenly.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def logical_and(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether both `x1` and `x2` are true or not zero, elementwise.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def logical_not(x: OperandLike) -> Operand:
    """Whether each element is false or zero.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def logical_or(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1` or `x2` is true or not zero, elementwise.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def logical_xor(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether exactly one of `x1` and `x2` is true or not zero, elementwise.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def logsumexp(a: OperandLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Operand:
    """`log(sum(exp(a)))` over some dims, without overflow. It is -inf if there are no elements.

    Half precision accumulates in float32. Where the result is infinite, the elements that equal it share the gradient
    evenly.

    Args:
        a: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
    """

@type_check_only
class LstsqResult(NamedTuple):
    x: Operand
    residuals: Operand
    rank: Operand
    s: Operand

def lstsq(a: OperandLike, b: OperandLike, rcond: float | None = None) -> LstsqResult:
    """The least-squares solution of `a @ x = b`, for matrices of any shape and rank.

    If several `x` fit equally well, it gives the one of least norm. Derivatives treat the rank as fixed, as those of
    `pinv` do. NaN or infinity gives NaN, for that system alone.

    Args:
        a: (shape [..., M, N]; float32, float64, complex64, complex128; of full rank)
        b: One right-hand side per column. `b` is a vector only if it is 1-D. (shape [..., M,
            K?]; float32, float64, complex64, complex128)
        rcond: Singular values up to this times the largest count as zero; by default max(M, N)
            times epsilon.

    Returns:
        x: (shape [..., N, K?])
        residuals: The squared length of `b - a @ x`, whatever the rank. (shape [..., K?]; the
            real dtype of X)
        rank: 0 for a matrix with NaN or infinity. (shape [...]; int32)
        s: Of `a`, in descending order. (shape [..., min(M, N)]; the real dtype of X)
    """

@type_check_only
class LuResult(NamedTuple):
    p: Operand
    l: Operand
    u: Operand

def lu(a: OperandLike) -> LuResult:
    """The LU decomposition with partial pivoting: `a = p @ l @ u`.

    `p` is a permutation matrix, `l` is lower triangular with a unit diagonal, and `u` is upper triangular. The gradient
    is refused if `u` has a zero on its diagonal. NaN or infinity gives NaN, for that matrix alone.

    Args:
        a: (shape [..., M, N]; float32, float64, complex64, complex128; of full rank)

    Returns:
        p: (shape [..., M, M]; the real dtype of X)
        l: (shape [..., M, min(M, N)])
        u: (shape [..., min(M, N), N])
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

def max(a: OperandLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Operand:
    """The largest element over some dims. Elements that tie share the gradient evenly.

    Args:
        a: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
    """

def max_pool2d(
    x: OperandLike,
    window: int | tuple[int, int],
    stride: int | tuple[int, int] | None = None,
    padding: int | tuple[int, int] | tuple[int, int, int, int] | Literal["valid", "same"] = 0,
    ceil_mode: bool = False,
) -> Operand:
    """Max pooling: the largest value in each window. Padding counts as -inf, and tied cells share the gradient.

    Args:
        x: (shape [*S, H, W]; float16, bfloat16, float32, float64)
        stride: By default, `window`.
        padding: One number, (rows, columns) or (top, bottom, left, right). "valid" is 0. "same"
            gives ceil(size / stride) windows, with the odd cell at the end.
        ceil_mode: Round the number of windows up, so that the last may run over the edge.
    """

def maximum(x1: OperandLike, x2: OperandLike) -> Operand:
    """The larger of `x1` and `x2`, elementwise. At a tie each gets half of the gradient.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def mean(
    a: OperandLike, axis: int | Sequence[int] | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Operand:
    """The mean over some dims. It is NaN if there are no elements.

    The intermediate sum does not overflow. Half precision accumulates in float32.

    Args:
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
        dtype: Of the result; by default the input's, or float64 for integers.
    """

def min(a: OperandLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Operand:
    """The smallest element over some dims. Elements that tie share the gradient evenly.

    Args:
        a: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
    """

def minimum(x1: OperandLike, x2: OperandLike) -> Operand:
    """The smaller of `x1` and `x2`, elementwise. At a tie each gets half of the gradient.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

@type_check_only
class MomentumResult(NamedTuple):
    param: Operand
    velocity: Operand

def momentum(
    param: OperandLike,
    gradient: OperandLike,
    lr: OperandLike,
    velocity: OperandLike,
    momentum: float = 0.9,
    nesterov: bool = False,
    *,
    weight_decay: float = 0.0,
) -> MomentumResult:
    """A step with momentum: `velocity = momentum * velocity + gradient`, then `param -= lr * velocity`.

    Args:
        param: (shape [*S]; float16, bfloat16, float32, float64, complex64, complex128)
        gradient: (shape [*S]; float16, bfloat16, float32, float64, complex64, complex128)
        lr: (shape []; float32, float64; positive, or with a positive real part)
        velocity: (shape [*S]; the dtype, but float32 for half precision, of Param)
        weight_decay: This multiple of the parameter is added to the gradient.
        nesterov: Step along `gradient + momentum * velocity` instead.

    Returns:
        param: (shape [*S])
        velocity: (shape [*S]; the dtype, but float32 for half precision, of Param)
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

def nextafter(x1: OperandLike, x2: OperandLike) -> Operand:
    """The float next to `x1` in the direction of `x2`, elementwise. Its gradient is that of `x1` itself.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def nonzero(a: OperandLike) -> list[Operand]:
    """For each dim, the positions along it of the elements that are not zero, in row-major order.

    Returns:
        out: An int64 vector for each dim of `a`.
    """

def norm(
    x: OperandLike,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Operand:
    """The norms of `numpy.linalg.norm`: of vectors over one dim, and of matrices over two.

    At a kink the gradient is a subgradient: 0 for a zero entry or a zero norm, and equal shares for tied extremes.

    Args:
        x: (float16, bfloat16, float32, float64, complex64, complex128; not zero)
        ord: Any number for vectors; 'fro', 'nuc', ±1, ±2 or ±inf for matrices. None is
            Euclidean.
        axis: One dim, or those of the rows and the columns; None for all.
        keepdims: Keep the reduced dims, with size 1.
    """

def not_equal(x1: OperandLike, x2: OperandLike) -> Operand:
    """Whether `x1 != x2`, elementwise.

    Args:
        x1: (shape [...])
        x2: (shape [...])

    Returns:
        out: (shape [...]; bool)
    """

def pad(
    array: OperandLike,
    pad_width: Any,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    constant_values: Any = 0,
) -> Operand:
    """The input with new elements before and after it in each dim.

    Args:
        pad_width: A pair (before, after) for each dim; one pair or one number serves them all.
        mode: What the new elements hold, as in `numpy.pad`.
        constant_values: One number, for the mode "constant".
    """

def pair_sums(w: OperandLike) -> Operand:
    """`w[i] + w[j]` as divisors: infinite on the diagonal, and with a warning wherever a sum is 0 within rounding.

    Args:
        w: (shape [..., N]; float32, float64; positive, or with a positive real part)

    Returns:
        out: (shape [..., N, N])
    """

def pinv(a: OperandLike, rcond: float | None = None, *, rtol: float | None = None) -> Operand:
    """The Moore-Penrose pseudo-inverse. NaN or infinity gives NaN, for that matrix alone.

    Derivatives are exact at any rank and at tied singular values. They hold the rank fixed, as the cutoff does.

    Args:
        a: (shape [..., M, N]; float32, float64, complex64, complex128; of full rank)
        rcond: Singular values up to this times the largest count as zero; by default max(M, N)
            times epsilon.
        rtol: Another name for `rcond`.

    Returns:
        out: (shape [..., N, M])
    """

@type_check_only
class PolarResult(NamedTuple):
    u: Operand
    p: Operand

def polar(a: OperandLike, side: Literal["right", "left"] = "right") -> PolarResult:
    """The polar decomposition: a `u` with orthonormal columns or rows, and a positive semidefinite `p`.

    Of all such matrices, `u` is the nearest to `a`. Derivatives of every order are exact at tied singular values. A
    matrix below full rank has no derivative, and asking for one gives a warning.

    Args:
        a: (shape [..., M, N]; float32, float64, complex64, complex128; of full rank)
        side: The matrix is `u @ p` for 'right', and `p @ u` for 'left'.

    Returns:
        u: (shape [..., M, N])
    """

@type_check_only
class PolarRotationResult(NamedTuple):
    u: Operand
    p: Operand

def polar_rotation(a: OperandLike, side: Literal["right", "left"] = "right") -> PolarRotationResult:
    """The polar decomposition with a proper rotation: the nearest `u` whose determinant is 1, and a symmetric `p`.

    If the determinant of `a` is negative, so is the eigenvalue of `p` with the least magnitude. Derivatives of every
    order are exact, also at ties and for a matrix that flattens one direction. They give a warning only where several
    rotations are equally near.

    Args:
        a: (shape [..., N, N]; float32, float64; of full rank)
        side: The matrix is `u @ p` for 'right', and `p @ u` for 'left'.

    Returns:
        u: (shape [..., N, N])
        p: (shape [..., N, N])
    """

def polar_sylvester(x: OperandLike, y: OperandLike) -> Operand:
    """The Z for which sqrt(X Xᴴ) Z + Z sqrt(Xᴴ X) is Y, from which every derivative of `polar` follows.

    It divides by sums of singular values and never by their gaps.

    Args:
        x: (shape [..., M, N]; float32, float64, complex64, complex128; of full rank)
        y: (shape [..., M, N]; float32, float64, complex64, complex128)

    Returns:
        out: (shape [..., M, N])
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

def prelu(x: OperandLike, slope: OperandLike) -> Operand:
    """`leaky_relu` with slopes that can be learned. They broadcast against `x`.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64; not zero)
        slope: (shape [...]; float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def prod(
    a: OperandLike, axis: int | Sequence[int] | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Operand:
    """The product over some dims. It is 1 if there are no elements.

    It accumulates in double precision. Its gradients are exact at zeros, to any order.

    Args:
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
        dtype: Of the result; by default the input's, or 64 bits for integers.
    """

def qr_scale(r: OperandLike) -> Operand:
    """The largest magnitude in each triangular factor, which must have no zero on its diagonal.

    An entry that is zero within the rounding of its column is refused: `qr` has no derivative there.

    Args:
        r: (shape [..., K, K]; float32, float64, complex64, complex128; of full rank)

    Returns:
        out: (shape [...]; the real dtype of R)
    """

def random_integers(
    key: OperandLike, shape: DimLike | Sequence[DimLike | str], low: DimLike | str, high: DimLike | str
) -> Operand:
    """Random int64 values, uniform from `low` to `high - 1`.

    Args:
        key: From `random_key` or `random_split`. A batch gives draws for each. (shape [..., 2];
            uint32)
    """

def random_normal(
    key: OperandLike, shape: DimLike | Sequence[DimLike | str] = (), dtype: DTypeLike = "float64"
) -> Operand:
    """Random values from the standard normal distribution. Every dtype gets the float64 values, rounded.

    Args:
        key: From `random_key` or `random_split`. A batch gives draws for each. (shape [..., 2];
            uint32)
    """

def random_split(key: OperandLike, num: DimLike | str = 2) -> Operand:
    """Splits a key into `num` independent keys, the rows of the result. Do not draw from a key after you split it.

    Args:
        key: From `random_key` or `random_split`. A batch gives draws for each. (shape [..., 2];
            uint32)
    """

def random_uniform(
    key: OperandLike, shape: DimLike | Sequence[DimLike | str] = (), dtype: DTypeLike = "float64"
) -> Operand:
    """Random values that are uniform in [0, 1).

    Args:
        key: From `random_key` or `random_split`. A batch gives draws for each. (shape [..., 2];
            uint32)
    """

def real(val: OperandLike) -> Operand:
    """The real part of a complex input, as a view.

    Args:
        val: (shape [...]; complex64, complex128)

    Returns:
        out: (shape [...]; the real dtype of X)
    """

def reciprocal(x: OperandLike) -> Operand:
    """1 over each element. Integers are refused; `1 / x` takes them.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64, complex64, complex128; not zero)

    Returns:
        out: (shape [...])
    """

def relu(x: OperandLike) -> Operand:
    """Each element, or 0 where it is negative. NaN stays NaN, and the gradient at 0 is 0.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64; not zero)

    Returns:
        out: (shape [...])
    """

def remainder(x1: OperandLike, x2: OperandLike) -> Operand:
    """`x1 % x2`, which has the sign of `x2`, elementwise.

    Args:
        x1: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        x2: An integer 0 is refused. (shape [...]; bool, int8, int16, int32, int64, uint8,
            uint16, uint32, uint64, float16, bfloat16, float32, float64; not zero)

    Returns:
        out: (shape [...])
    """

def reshape(a: OperandLike, shape: DimLike | Sequence[DimLike | str]) -> Operand:
    """The elements, read in row-major order, in another shape. A view where the strides allow.

    Args:
        shape: One dim may be -1, and takes the size that is left.
    """

def resize2d(
    x: OperandLike,
    size: tuple[DimLike | str, DimLike | str] | None = None,
    scale: float | tuple[float, float] | None = None,
    mode: Literal["nearest", "bilinear", "area"] = "bilinear",
    align: Literal["centers", "corners", "origins"] = "centers",
) -> Operand:
    """Resizes images to another height and width.

    Args:
        x: (shape [*S, H, W]; float16, bfloat16, float32, float64)
        size: The result's height and width.
        scale: In place of `size`, a factor; the size is rounded down.
        mode: "area" averages every cell that a result cell overlaps: adaptive pooling.
        align: With r the ratio of the sizes, result cell d reads position r(d + 0.5) - 0.5 for
            "centers" and rd for "origins". "corners" lines up the first and the last cells.
            "area" does not use it.
    """

def resize2d_grad(
    x: OperandLike,
    out_grad: OperandLike,
    size: tuple[DimLike | str, DimLike | str] | None = None,
    scale: float | tuple[float, float] | None = None,
    mode: Literal["nearest", "bilinear", "area"] = "bilinear",
    align: Literal["centers", "corners", "origins"] = "centers",
) -> Operand:
    """The adjoint of `resize2d`.

    Args:
        x: (shape [*S, H, W])
        out_grad: (shape [*S, OH, OW]; float16, bfloat16, float32, float64)
        size: The result's height and width.
        scale: In place of `size`, a factor; the size is rounded down.
        mode: "area" averages every cell that a result cell overlaps: adaptive pooling.
        align: With r the ratio of the sizes, result cell d reads position r(d + 0.5) - 0.5 for
            "centers" and rd for "origins". "corners" lines up the first and the last cells.
            "area" does not use it.
    """

def right_shift(x1: OperandLike, x2: OperandLike) -> Operand:
    """The bits of `x1` moved `x2` places to the right, elementwise. The sign is kept.

    Args:
        x1: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64)
        x2: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64; not
            negative)

    Returns:
        out: (shape [...])
    """

def round(a: OperandLike, decimals: int = 0) -> Operand:
    """Each element rounded to the nearest multiple of `10**-decimals`; halves go to the even one.

    Args:
        a: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64, complex64, complex128)

    Returns:
        out: (shape [...])
    """

def scaled_pow(scale: OperandLike, x: OperandLike, y: OperandLike) -> Operand:
    """`scale * x ** y`, and 0 wherever `scale` is, even if the power overflows.

    Each derivative of `pow` by its base has this form. Those past a whole exponent have a scale of 0.

    Args:
        scale: (shape [...]; float16, bfloat16, float32, float64, complex64, complex128)
        x: (shape [...]; float16, bfloat16, float32, float64, complex64, complex128; positive,
            or with a positive real part)
        y: (shape [...]; float16, bfloat16, float32, float64, complex64, complex128)

    Returns:
        out: (shape [...])
    """

@type_check_only
class ScanResult(NamedTuple):
    carry: list[Operand]
    ys: list[Operand]
    states: list[Operand]

def scan(
    init: Sequence[OperandLike] | None = None,
    xs: Sequence[OperandLike] | None = None,
    *,
    body: Callable[..., Any],
    length: DimLike | str,
    reverse: bool = False,
) -> ScanResult:
    """The node that `opdef.scan` builds.

    Args:
        init: The carries before the first step.
        xs: Step t gets entry t of each.
        body: Takes the carries and the entries. Returns the new carries, then entries of Ys.
        reverse: Take the steps from the last entry to the first.

    Returns:
        carry: The carries after the last step.
        states: The carries before each step, which the gradient reads.
    """

def scatter(a: OperandLike, indices: OperandLike, values: OperandLike, axis: int | None = None) -> Operand:
    """A copy of `a` with `values` written at `indices` along a dim. It writes where `take` would read.

    If an index repeats, its last value stays, and only that value gets a gradient. An index out of range is refused.

    Args:
        indices: (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
        values: It broadcasts to the shape of `take(a, indices, axis)`.
        axis: None counts positions in the flattened input.
    """

def scatter_add(a: OperandLike, indices: OperandLike, values: OperandLike, axis: int | None = None) -> Operand:
    """A copy of `a` with `values` added at `indices` along a dim. It adds where `take` would read.

    A repeated index adds each time. An index out of range is refused. Half precision accumulates in float32, and many
    repeats accumulate in double precision.

    Args:
        a: (int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64, complex64, complex128)
        indices: (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
        values: It broadcasts to the shape of `take(a, indices, axis)`. (int8, int16, int32,
            int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64,
            complex64, complex128)
        axis: None counts positions in the flattened input.
    """

def searchsorted(a: OperandLike, v: OperandLike, side: Literal["left", "right"] = "left") -> Operand:
    """For each of `v`, the position in `a` at which it could be inserted without breaking the order.

    Args:
        a: In ascending order, with NaN last. (shape [N]; bool, int8, int16, int32, int64,
            uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64)
        v: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)
        side: Whether a value goes before or after those that equal it.

    Returns:
        out: (shape [...]; int64)
    """

def set_slice(x: OperandLike, values: OperandLike, index: Any) -> Operand:
    """A copy of `x` with `values` at a basic index.

    Args:
        values: It broadcasts to the shape of `x[index]`.
        index: As for `slice`.
    """

def sgd(param: OperandLike, gradient: OperandLike, lr: OperandLike, *, weight_decay: float = 0.0) -> Operand:
    """A step of gradient descent: `param -= lr * gradient`.

    Args:
        param: (shape [*S]; float16, bfloat16, float32, float64, complex64, complex128)
        gradient: (shape [*S]; float16, bfloat16, float32, float64, complex64, complex128)
        lr: (shape []; float32, float64; positive, or with a positive real part)
        weight_decay: This multiple of the parameter is added to the gradient.

    Returns:
        param: (shape [*S])
    """

def sigmoid(x: OperandLike) -> Operand:
    """`1 / (1 + exp(-x))` for each element. Value and gradient stay accurate in both tails.

    Args:
        x: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def sign(x: OperandLike) -> Operand:
    """`x / abs(x)` for each element, and 0 for 0. The gradient of a real input, or at 0, is 0.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64, complex64, complex128; not zero)

    Returns:
        out: (shape [...])
    """

def signbit(x: OperandLike) -> Operand:
    """Whether each element has its sign bit set, as -0.0 does.

    Args:
        x: (shape [...]; bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
            float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...]; bool)
    """

def silu(x: OperandLike) -> Operand:
    """`x * sigmoid(x)`, also called swish.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def sin(x: OperandLike) -> Operand:
    """The sine of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def sinh(x: OperandLike) -> Operand:
    """The hyperbolic sine of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def skew_sylvester(p: OperandLike, y: OperandLike) -> Operand:
    """The skew Z for which P Z + Z P is Y - Yᵀ, for a symmetric P that may be singular.

    Args:
        p: (shape [..., N, N]; float32, float64; Hermitian positive definite)
        y: (shape [..., N, N]; float32, float64)

    Returns:
        out: (shape [..., N, N])
    """

def slice(x: OperandLike, index: Any) -> Operand:
    """The view `x[index]`.

    Args:
        index: Integers, slices, None and ..., or their text, as in ["...", "1:-1", 0].
    """

def slice_grad(out_grad: OperandLike, index: Any, shape: DimLike | Sequence[DimLike | str]) -> Operand:
    """Zeros of `shape`, with the input at `index`.

    Args:
        out_grad: (float16, bfloat16, float32, float64, complex64, complex128, bool)
    """

@type_check_only
class SlogdetResult(NamedTuple):
    sign: Operand
    logabsdet: Operand

def slogdet(a: OperandLike) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude, neither of which overflows.

    A singular matrix gives 0 and -inf, and its gradient is refused. NaN or infinity gives NaN, for that matrix alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; of full rank)

    Returns:
        sign: For a complex matrix, a number of magnitude 1. (shape [...])
        logabsdet: (shape [...]; the real dtype of X)
    """

def softmax(x: OperandLike, axis: int | Sequence[int] | None = -1) -> Operand:
    """`exp(x) / sum(exp(x))` along the last dim or others, without overflow.

    Args:
        x: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: The dims over which the probabilities sum to 1; None for all.
    """

def softplus(x: OperandLike, beta: float = 1.0) -> Operand:
    """`log(1 + exp(beta * x)) / beta`, without overflow.

    Args:
        x: (shape [...]; float16, bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def solve(a: OperandLike, b: OperandLike) -> Operand:
    """Solves the linear system `a @ x = b`.

    A singular matrix is refused. One that is singular only within the rounding of single precision gives a warning. NaN
    or infinity in `a` or `b` gives NaN, for that system alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; of full rank)
        b: One right-hand side per column. `b` is a vector only if it is 1-D. (shape [..., N,
            K?]; float32, float64, complex64, complex128)

    Returns:
        out: (shape [..., N, K?])
    """

def solve_stein(r: OperandLike, c: OperandLike, p: OperandLike) -> Operand:
    """The `y` for which `y - r.mH @ r @ y @ p.mH @ p` is `c`. It couples the kept and discarded parts of a matrix.

    The 2-norms of `r` and `p` must have a product below 1.

    Args:
        r: (shape [..., M, N]; float32, float64, complex64, complex128; of 2-norm below 1)
        c: (shape [..., N, M]; float32, float64, complex64, complex128)
        p: (shape [..., N, M]; float32, float64, complex64, complex128; of 2-norm below 1)

    Returns:
        out: (shape [..., N, M])
    """

def solve_triangular(
    a: OperandLike,
    b: OperandLike,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Operand:
    """Solves `a @ x = b` for a triangular `a`. The other triangle is not read, and its gradient is zero.

    A zero on the diagonal is refused. NaN or infinity in what is read gives NaN, for that system alone.

    Args:
        a: (shape [..., N, N]; float32, float64, complex64, complex128; of full rank)
        b: One right-hand side per column. `b` is a vector only if it is 1-D. (shape [..., N,
            K?]; float32, float64, complex64, complex128)
        trans: 1 or 'T' solves with the transpose of `a`, and 2 or 'C' with `a.mH`.
        lower: Read the lower triangle, not the upper.
        unit_diagonal: Take the diagonal to be ones, without reading it.

    Returns:
        out: (shape [..., N, K?])
    """

def sort(a: OperandLike, axis: int | None = -1) -> Operand:
    """The elements along a dim in ascending order, with NaN last. The sort is stable.

    Args:
        a: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        axis: None sorts the flattened input.
    """

def split(ary: OperandLike, indices_or_sections: int | Sequence[DimLike | str], axis: int = 0) -> list[Operand]:
    """A list of views that cut the input along a dim.

    Args:
        indices_or_sections: A number of equal pieces, or the positions of the cuts.
    """

def sqrt(x: OperandLike) -> Operand:
    """The principal square root of each element.

    Args:
        x: (shape [...]; positive, or with a positive real part)

    Returns:
        out: (shape [...])
    """

def square(x: OperandLike) -> Operand:
    """Each element times itself.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def squeeze(a: OperandLike, axis: int | Sequence[int] | None = None) -> Operand:
    """A view without some dims of size 1.

    Args:
        axis: None removes all dims of size 1. It is refused if a symbolic dim might be 1.
    """

def stack(arrays: Sequence[OperandLike], axis: int = 0) -> Operand:
    """Joins tensors of the same shape along a new dim."""

def stop_gradient(x: OperandLike) -> Operand:
    """The input, which `gradients` treats as a constant from here on.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

def store_parameter(param: OperandLike, value: OperandLike) -> Operand:
    """The value, with no gradient. A run that needs it also makes it the parameter's new value.

    Args:
        param: (shape [*S])
        value: (shape [*S]; the dtype of Param)

    Returns:
        out: (shape [*S])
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

def svd_grad(
    u: OperandLike, s: OperandLike, v: OperandLike, u_grad: OperandLike, s_grad: OperandLike, v_grad: OperandLike
) -> Operand | None:
    """The gradient of `svd`: U (diag(dS) + K) Vᴴ, plus what dU and dV have outside the span of U and V, over S.

    With A and B the skew-Hermitian parts of Uᴴ dU and Vᴴ dV, K[i, j] is (A + B)[i, j] / (S[j] - S[i]) plus
    (A - B)[i, j] / (S[j] + S[i]). S is never squared, which would halve the range of scales. A term whose
    divisor is zero within rounding is left out.

    Args:
        u: (shape [..., M, K]; float32, float64, complex64, complex128)
        s: (shape [..., K]; the real dtype of U)
        v: (shape [..., N, K]; float32, float64, complex64, complex128)
        u_grad: (shape [..., M, K]; float32, float64, complex64, complex128)
        s_grad: (shape [..., K]; the real dtype of U)
        v_grad: (shape [..., N, K]; float32, float64, complex64, complex128)

    Returns:
        x_grad: (shape [..., M, N])
    """

def svdvals(x: OperandLike) -> Operand:
    """The singular values of each matrix. NaN or infinity gives NaN, for that matrix alone.

    Args:
        x: (shape [..., M, N]; float32, float64, complex64, complex128)

    Returns:
        s: In descending order. (shape [..., min(M, N)]; the real dtype of X)
    """

def take(a: OperandLike, indices: OperandLike, axis: int | None = None) -> Operand:
    """The entries at `indices` along a dim. An index out of range is refused.

    Args:
        indices: Its dims take the place of `axis` in the result. (int8, int16, int32, int64,
            uint8, uint16, uint32, uint64)
        axis: None reads the flattened input.
    """

def take_along_axis(arr: OperandLike, indices: OperandLike, axis: int | None = -1) -> Operand:
    """The entries at `indices` along a dim, with different indices for each position in the other dims.

    It works as `numpy.take_along_axis` does. An index out of range is refused.

    Args:
        indices: It has the rank of `arr`, and broadcasts with it except along `axis`. (int8,
            int16, int32, int64, uint8, uint16, uint32, uint64)
        axis: None reads the flattened input.
    """

def tan(x: OperandLike) -> Operand:
    """The tangent of each element.

    Args:
        x: (shape [...]; not an odd multiple of π/2)

    Returns:
        out: (shape [...])
    """

def tanh(x: OperandLike) -> Operand:
    """The hyperbolic tangent of each element.

    Args:
        x: (shape [...])

    Returns:
        out: (shape [...])
    """

@type_check_only
class ThreefryResult(NamedTuple):
    high: Operand
    low: Operand

def threefry(key: OperandLike, counter: OperandLike) -> ThreefryResult:
    """The block cipher Threefry-2x32 of Salmon et al. (2011), with 20 rounds: 64 random bits for each counter.

    Args:
        key: (shape [..., 2]; uint32)
        counter: (shape [...]; int64)

    Returns:
        high: (shape [...])
        low: (shape [...])
    """

def tie_shifts(
    values: OperandLike,
    vectors: Sequence[OperandLike],
    seeds: Sequence[OperandLike] | None = None,
    *,
    body: Callable[..., Any],
    axes: Sequence[Literal[-1, -2]] = (),
    singular: bool = False,
    order: int = 1,
    nested: bool = False,
    handed_to: str | None = None,
    count: int = 1,
) -> Operand:
    """What `limit_at_ties` adds to each value at its longest step, whatever its `Seeds` are.

    Args:
        values: (float32, float64, complex64, complex128)
        vectors: (float32, float64, complex64, complex128)
        axes: For each of `Vectors`, the dim that counts them.
        singular: The values are singular values.
        order: Which derivative this is.
        nested: The gradients that arrive have been divided by the same gaps.
        handed_to: What may get the vectors as they are, for the warning.
        count: How many of the body's results are the rule's gradients.
    """

@type_check_only
class TopKResult(NamedTuple):
    values: Operand
    indices: Operand

def top_k(x: OperandLike, k: DimLike | str, axis: int = -1, largest: bool = True) -> TopKResult:
    """The `k` largest elements along a dim, largest first, and their positions.

    NaN counts as largest. Of equal elements, the earlier comes first.

    Args:
        x: (bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
            float32, float64)
        largest: False gives the smallest elements, smallest first.

    Returns:
        indices: As int64.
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

def trunc(x: OperandLike) -> Operand:
    """Each element rounded towards zero.

    Args:
        x: (shape [...]; int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16,
            bfloat16, float32, float64)

    Returns:
        out: (shape [...])
    """

def unfold2d(
    x: OperandLike,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] | tuple[int, int, int, int] | Literal["valid", "same"] = 0,
    dilation: int | tuple[int, int] = 1,
    *,
    window: int | tuple[int, int],
    fill: float = 0.0,
) -> Operand:
    """Every window of some images, as [..., window height, window width, steps down, steps across].

    Args:
        x: (shape [*S, H, W]; float16, bfloat16, float32, float64)
        padding: One number, (rows, columns) or (top, bottom, left, right). "valid" is 0. "same"
            gives ceil(size / stride) windows, with the odd cell at the end.
        dilation: The distance between a window's cells.
        fill: The value of the padding.
    """

@type_check_only
class UniqueAllResult(NamedTuple):
    values: Operand
    indices: Operand
    inverse_indices: Operand
    counts: Operand

def unique_all(x: OperandLike, axis: int | None = None, equal_nan: bool = True) -> UniqueAllResult:
    """The distinct elements in ascending order, with where and how often they occur.

    The gradient of a value goes to its first occurrence.

    Args:
        axis: Compare whole slices along this dim. None compares single elements.
        equal_nan: All NaNs count as one value. Slices that hold a NaN always differ.

    Returns:
        indices: Where each value first occurs.
        inverse_indices: For each element of `x`, its position among the values.
    """

def vector_norm(
    x: OperandLike, *, axis: int | Sequence[int] | None = None, keepdims: bool = False, ord: float = 2.0
) -> Operand:
    """`sum(abs(x) ** ord) ** (1 / ord)` over any dims. Half precision accumulates in float32.

    At a kink the gradient is a subgradient: 0 for a zero entry or a zero norm, and equal shares for tied extremes.

    Args:
        x: (float16, bfloat16, float32, float64, complex64, complex128; not zero)
        axis: The dims to reduce; None for all.
        keepdims: Keep the reduced dims, with size 1.
        ord: inf and -inf give the extreme magnitudes; 0 counts nonzero entries.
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

@type_check_only
class WhileLoopResult(NamedTuple):
    carry: list[Operand]
    steps: Operand
    most_steps: Operand

def while_loop(init: Sequence[OperandLike], condition: Callable[..., Any], body: Callable[..., Any]) -> WhileLoopResult:
    """The node that `opdef.while_loop` builds.

    Args:
        init: The carries before the first step.
        condition: Takes the carries, and returns whether there is another step.
        body: Takes the carries, and returns the new ones.

    Returns:
        carry: The carries after the last step.
        steps: How many steps there were.
        most_steps: The same, but under `vmap` the largest of the batch.
    """

def zero_gradient(shape: DimLike | Sequence[DimLike | str], dtype: DTypeLike) -> Operand:
    """The gradient of an output that was not used. It takes no memory, and linear ops skip it.

    Unlike ordinary zeros, it stays zero when multiplied by infinity or NaN.
    """

def fill_diagonal_tensor_(x: Operand, y: OperandLike, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Operand:
    """Writes the result of `fill_diagonal_tensor` into the eager tensor `x`, and returns `x`."""
