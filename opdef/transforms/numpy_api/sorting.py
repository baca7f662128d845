"""NumPy's sorting, which unlike the ops takes complex numbers, such as the results of `eigvals`."""

from __future__ import annotations

import numpy as np

from opdef import ops
from opdef.core.dtypes import is_complex
from opdef.core.operand import Operand
from opdef.transforms.numpy_api.sets import lexsort
from opdef.transforms.numpy_api.shapes import ravel
from opdef.transforms.numpy_api.table import serves


@serves(np.argsort)
def argsort(a: Operand, axis: int | None = -1) -> Operand:
    if not is_complex(a.dtype):
        return ops.argsort(a, axis)
    a, axis = (ravel(a), 0) if axis is None else (a, axis)
    # By the real part and then the imaginary part, but a number with a NaN in it comes after all without.
    return lexsort([a.imag, a.real, ops.isnan(a.imag), ops.isnan(a.real)], axis)


@serves(np.sort)
def sort(a: Operand, axis: int | None = -1) -> Operand:
    return ops.take_along_axis(a, argsort(a, axis), axis) if is_complex(a.dtype) else ops.sort(a, axis)
