"""The standard's dtypes, and the functions that tell about them and about the namespace."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from opdef.core import dtypes
from opdef.core.array_methods import ArrayMethods, check_device
from opdef.core.dtypes import DType
from opdef.core.limits import MAX_RANK
from opdef.transforms.numpy_api.shapes import can_cast as can_cast
from opdef.transforms.numpy_api.shapes import result_type as result_type

(bool,) = dtypes.BOOL
int8, int16, int32, int64 = dtypes.SIGNED
uint8, uint16, uint32, uint64 = dtypes.UNSIGNED
float32, float64 = dtypes.FLOATING
complex64, complex128 = dtypes.COMPLEX


class FloatInfo(NamedTuple):
    """As Python numbers, which have no dtype to pass on."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    info: Any = ml_dtypes.finfo(result_type(type))
    return FloatInfo(
        info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), info.dtype
    )


def iinfo(type: Any, /) -> np.iinfo[Any]:
    return np.iinfo(result_type(type))


def isdtype(dtype: DType, kind: Any) -> builtins.bool:
    # NumPy does not know bfloat16, which is of the same kinds as float16.
    kinds = kind if isinstance(kind, tuple) else (kind,)
    like = dtypes.float16 if dtype == dtypes.bfloat16 else dtype
    return any(np.isdtype(like, one) if isinstance(one, str) else dtype == one for one in kinds)


class __array_namespace_info__:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return ArrayMethods.device

    def devices(self) -> tuple[str, ...]:
        return (ArrayMethods.device,)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        check_device(device)
        return {"real floating": float64, "complex floating": complex128, "integral": int64, "indexing": int64}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        check_device(device)
        standard = dtypes.BOOL + dtypes.INTEGER + dtypes.INEXACT
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
