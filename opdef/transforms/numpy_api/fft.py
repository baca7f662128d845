"""The functions of `numpy.fft`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.axes import Axes
from opdef.core.dims import DimLike
from opdef.core.meta import normalize_axes
from opdef.core.operand import Operand
from opdef.transforms.numpy_api.shapes import as_tuple, roll
from opdef.transforms.numpy_api.table import serves


def _serve_in_two_dims(function: Callable[..., Any], in_any_dims: Callable[..., Operand]) -> None:
    @serves(function)
    def transform(
        a: Operand, s: Sequence[DimLike] | None = None, axes: Sequence[int] = (-2, -1), norm: str | None = None
    ) -> Operand:
        return in_any_dims(a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn"):
    serves(getattr(np.fft, _name))(getattr(ops, _name))
    if _name.endswith("n"):
        _serve_in_two_dims(getattr(np.fft, _name.replace("n", "2")), getattr(ops, _name))


def _shifted(x: Operand, axes: Axes, sign: int) -> Operand:
    dims = normalize_axes(axes if axes is None else as_tuple(axes), x.ndim, "axes")
    return roll(x, [sign * (x.shape[dim] // 2) for dim in dims], dims) if dims else x.copy()


serves(np.fft.fftshift)(lambda x, axes=None: _shifted(x, axes, 1))
serves(np.fft.ifftshift)(lambda x, axes=None: _shifted(x, axes, -1))
