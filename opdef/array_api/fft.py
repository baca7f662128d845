"""The standard's extension for Fourier transforms."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from opdef.array_api.adapting import one_as
from opdef.array_api.functions import arange
from opdef.core.dims import DimLike
from opdef.core.operand import Operand

fft = one_as(np.fft.fft)
fftn = one_as(np.fft.fftn)
fftshift = one_as(np.fft.fftshift)
hfft = one_as(np.fft.hfft)
ifft = one_as(np.fft.ifft)
ifftn = one_as(np.fft.ifftn)
ifftshift = one_as(np.fft.ifftshift)
ihfft = one_as(np.fft.ihfft)
irfft = one_as(np.fft.irfft)
irfftn = one_as(np.fft.irfftn)
rfft = one_as(np.fft.rfft)
rfftn = one_as(np.fft.rfftn)


def fftfreq(n: DimLike, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: str | None = None) -> Operand:
    return (ifftshift(arange(n, device=device) - n // 2) / n / d).astype(np.dtype(dtype))


def rfftfreq(n: DimLike, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: str | None = None) -> Operand:
    return (arange(n // 2 + 1, device=device) / n / d).astype(np.dtype(dtype))
