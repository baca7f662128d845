"""The element types, their named groups, and how they promote."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from opdef.core.errors import InvalidArgumentError, suggestion

DType: TypeAlias = np.dtype[Any]


def _group(*names: Any) -> tuple[DType, ...]:
    return tuple(np.dtype(name) for name in names)


BOOL = _group("bool")
SIGNED = _group("int8", "int16", "int32", "int64")
UNSIGNED = _group("uint8", "uint16", "uint32", "uint64")
INTEGER = SIGNED + UNSIGNED
HALF = _group("float16", ml_dtypes.bfloat16)
FLOATING = _group("float32", "float64")
COMPLEX = _group("complex64", "complex128")
INEXACT = FLOATING + COMPLEX
"""The four dtypes of linear algebra."""
DIFFERENTIABLE = HALF + INEXACT
REAL = INTEGER + HALF + FLOATING
NUMERIC = REAL + COMPLEX
ALL = BOOL + NUMERIC

float16, bfloat16 = HALF
float32, float64 = FLOATING
complex64, complex128 = COMPLEX

BY_NAME = {dtype.name: dtype for dtype in ALL}
# `dtype.name` is computed on each read, and costs microseconds.
NAMES = {dtype: name for name, dtype in BY_NAME.items()}
_CANONICAL = {dtype: dtype for dtype in ALL}
_KIND_RANK = {dtype: rank for rank, kind in enumerate([BOOL, INTEGER, HALF + FLOATING, COMPLEX]) for dtype in kind}


def as_dtype(value: DTypeLike) -> DType:
    """The supported, native-order dtype that `value` names."""
    if isinstance(value, np.dtype) and value in _CANONICAL:
        return _CANONICAL[value]
    try:
        name = str(value) if isinstance(value, tuple | None) else np.dtype(value).name
    except (TypeError, ValueError, SyntaxError):
        name = str(value)
    if name not in BY_NAME:
        raise InvalidArgumentError(f"{name!r} is not a supported dtype{suggestion(name, BY_NAME)}")
    return BY_NAME[name]


def as_dtypes(values: Iterable[DTypeLike] | str) -> tuple[DType, ...]:
    dtypes = tuple(dict.fromkeys(map(as_dtype, [values] if isinstance(values, str | type | np.dtype) else values)))
    if not dtypes:
        raise InvalidArgumentError("dtypes is empty")
    return dtypes


def format_dtypes(dtypes: Iterable[DType]) -> str:
    return ", ".join(NAMES[dtype] for dtype in dtypes)


def kind_rank(dtype: DType) -> int:
    """0 for bool, 1 for integers, 2 for floats, 3 for complex numbers."""
    return _KIND_RANK[dtype]


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_differentiable(dtype: DType) -> bool:
    return _KIND_RANK[dtype] >= 2


def real_dtype(dtype: DType) -> DType:
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    return common_dtype(dtype, complex64)


def accumulator_dtype(dtype: DType) -> DType:
    return float32 if dtype.itemsize == 2 and dtype in HALF else dtype


def epsilon(dtype: DType) -> float:
    return 2.0**-7 if dtype == bfloat16 else float(np.finfo(dtype).eps)


@functools.cache
@functools.lru_cache(1024, typed=True)
def common_dtype(*dtypes: DType) -> DType:
    """NumPy's promotion. bfloat16 stays only beside what it holds exactly, else it is float32."""
    if bfloat16 not in dtypes:
        return as_dtype(np.result_type(*dtypes))
    if all(dtype == bfloat16 or dtype.itemsize == 1 for dtype in dtypes):
        return bfloat16
    return common_dtype(*(float32 if dtype == bfloat16 else dtype for dtype in dtypes))


def with_python_scalar(dtype: DType, scalar: DType) -> DType:
    """The dtype of an array beside a Python number, which brings its kind but not its width."""
    if kind_rank(scalar) <= kind_rank(dtype):
        return dtype
    return complex_dtype(dtype) if is_differentiable(dtype) else scalar
