"""The transforms of `numpy.fft`, with its arguments."""

from __future__ import annotations

from collections.abc import Sequence

from opdef import InvalidArgumentError, Operand, ops
from opdef.extend import DIFFERENTIABLE, HALF, DimLike, OperandLike, normalize_axis, plain_function, to_array
from opdef.ops.math.fourier import OPPOSITE, Fourier, Kind, Scaling


def _transform(kind: Kind, a: OperandLike, n: DimLike | None, axis: int, norm: Scaling | None) -> Operand:
    x = a if isinstance(a, Operand) else to_array(a, "a")
    if x.dtype in HALF or x.dtype not in DIFFERENTIABLE:
        x = ops.cast(x, "float32" if x.dtype in HALF else "float64")
    result: Operand = Fourier.call(x, kind, n, axis, "backward" if norm is None else norm)
    return result


def _over_axes(
    kind: Kind, a: OperandLike, s: Sequence[DimLike] | None, axes: Sequence[int] | None, norm: Scaling | None
) -> Operand:
    """A transform of `kind` along the last of `axes`, and complex ones in its direction along the others."""
    x = a if isinstance(a, Operand) else to_array(a, "a")
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if not len(axes) or (s is not None and len(s) != len(axes)):
        raise InvalidArgumentError(f"needs at least one axis, and one length in s for each, not s={s} and axes={axes}")
    lengths = [None] * len(axes) if s is None else s
    *others, last = (
        (x.shape[normalize_axis(axis, x.ndim)] if n == -1 else n, axis) for n, axis in zip(lengths, axes, strict=True)
    )
    result: OperandLike = x
    if kind == "irfft":
        for n, axis in others:
            result = _transform("ifft", result, n, axis, norm)
        return _transform(kind, result, *last, norm)
    result = _transform(kind, result, *last, norm)
    for n, axis in reversed(others):
        result = _transform("ifft" if kind == "ifft" else "fft", result, n, axis, norm)
    return result


@plain_function
def fft(a: OperandLike, n: DimLike | None = None, axis: int = -1, norm: Scaling | None = None) -> Operand:
    """The discrete Fourier transform along a dim, which is first cut or padded with zeros to length `n`."""
    return _transform("fft", a, n, axis, norm)


@plain_function
def ifft(a: OperandLike, n: DimLike | None = None, axis: int = -1, norm: Scaling | None = None) -> Operand:
    """The inverse of `fft`."""
    return _transform("ifft", a, n, axis, norm)


@plain_function
def rfft(a: OperandLike, n: DimLike | None = None, axis: int = -1, norm: Scaling | None = None) -> Operand:
    """The Fourier transform of a real signal. It gives the first `n // 2 + 1` frequencies, which imply the others."""
    return _transform("rfft", a, n, axis, norm)


@plain_function
def irfft(a: OperandLike, n: DimLike | None = None, axis: int = -1, norm: Scaling | None = None) -> Operand:
    """The inverse of `rfft`: a real signal of length `n`. By default the length is even."""
    return _transform("irfft", a, n, axis, norm)


@plain_function
def hfft(a: OperandLike, n: DimLike | None = None, axis: int = -1, norm: Scaling | None = None) -> Operand:
    """The real spectrum of a Hermitian signal of length `n`, from the first half of that signal."""
    x = a if isinstance(a, Operand) else to_array(a, "a")
    return _transform("irfft", x.conj(), n, axis, _opposite(norm))


@plain_function
def ihfft(a: OperandLike, n: DimLike | None = None, axis: int = -1, norm: Scaling | None = None) -> Operand:
    """The inverse of `hfft`."""
    return _transform("rfft", a, n, axis, _opposite(norm)).conj()


def _opposite(norm: Scaling | None) -> Scaling:
    return "forward" if norm is None else OPPOSITE.get(norm, norm)


@plain_function
def fftn(
    a: OperandLike, s: Sequence[DimLike] | None = None, axes: Sequence[int] | None = None, norm: Scaling | None = None
) -> Operand:
    """`fft` along each of `axes`, by default all, with the lengths `s`."""
    return _over_axes("fft", a, s, axes, norm)


@plain_function
def ifftn(
    a: OperandLike, s: Sequence[DimLike] | None = None, axes: Sequence[int] | None = None, norm: Scaling | None = None
) -> Operand:
    """The inverse of `fftn`."""
    return _over_axes("ifft", a, s, axes, norm)


@plain_function
def rfftn(
    a: OperandLike, s: Sequence[DimLike] | None = None, axes: Sequence[int] | None = None, norm: Scaling | None = None
) -> Operand:
    """`rfft` along the last of `axes`, and then `fft` along the others."""
    return _over_axes("rfft", a, s, axes, norm)


@plain_function
def irfftn(
    a: OperandLike, s: Sequence[DimLike] | None = None, axes: Sequence[int] | None = None, norm: Scaling | None = None
) -> Operand:
    """The inverse of `rfftn`: a real signal of shape `s`."""
    return _over_axes("irfft", a, s, axes, norm)
