"""Fourier transforms. ONNX keeps the real and imaginary parts in a last dim."""

from __future__ import annotations

from typing import Any

from opdef import ops
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads, site
from opdef.interop.onnx.table.computed import around, check_rank, dim, dims, known_numbers, per_dim, scalar, vector
from opdef.ops.math.reduction import widened


def _numbers(parts: Operand) -> Operand:
    if parts.shape[-1] not in (1, 2):
        raise UnimplementedError(f"the last dim of its input must be fixed at 1 or 2, not {parts.shape[-1]}")
    parts = widened(parts)
    return parts[..., 0] if parts.shape[-1] == 1 else ops.complex(parts[..., 0], parts[..., 1])


def _parts(x: Operand, dtype: Any) -> Operand:
    return (ops.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x[..., None]).astype(dtype)


@reads("DFT", "fft")
def dft(
    X: Operand,
    length: Operand | None = None,
    given: Operand | None = None,
    *,
    axis: int | None = None,
    inverse: bool = False,
    onesided: bool = False,
) -> Operand:
    check_rank(X, 2)
    signal, default = _numbers(X), -2 if site().opset >= 20 else 1
    transform = (ops.irfft if inverse else ops.rfft) if onesided else ops.ifft if inverse else ops.fft
    count = None if length is None else dim(length)
    if numbers := [default if axis is None else axis] if given is None else known_numbers(given):
        return _parts(transform(signal, count, normalize_axis(numbers[0], X.ndim)), X.dtype)
    assert given is not None
    chosen = ops.take(ops.arange(X.ndim), scalar(given))
    lines, at = around(signal, chosen)
    result = transform(lines, count, at)
    shape = per_dim(vector([result.shape[at]]), chosen, vector(signal.shape), signal.ndim)
    return _parts(ops.reshape(result, dims(shape)), X.dtype)


@reads("STFT", "fft")
def stft(
    X: Operand, step: Operand, window: Operand | None = None, length: Operand | None = None, *, onesided: bool = True
) -> Operand:
    check_rank(X, 2, 3)
    if window is None and length is None:
        raise InvalidArgumentError("it needs a window or a frame length")
    signal, hop = _numbers(X if X.ndim == 3 else X[..., None]), dim(step)
    count = dim(length) if length is not None else window.meta.size if window is not None else 0
    starts = ops.arange((X.shape[1] - count) // hop + 1) * hop
    frames = ops.take(signal, starts[:, None] + ops.arange(count), 1)
    spectra = ops.fft(frames if window is None else frames * window)
    return _parts(spectra[..., : count // 2 + 1] if onesided else spectra, X.dtype)
