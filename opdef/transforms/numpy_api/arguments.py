"""NumPy's arguments as operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import ops
from opdef.core.call import builder_of
from opdef.core.dims import Dim
from opdef.core.dtypes import DType, as_dtype, common_dtype, float64, is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.limits import MAX_RANK
from opdef.core.literals import to_array
from opdef.core.operand import Operand

NUMBERS = (bool, int, float, complex, Dim)
"""These have no dtype of their own."""


def symbols_in(values: Sequence[Any], depth: int = MAX_RANK) -> Iterator[Operand | Dim]:
    """The operands and dims in nested lists."""
    for value in values:
        if isinstance(value, Operand | Dim):
            yield value
        elif isinstance(value, list | tuple) and depth:
            yield from symbols_in(value, depth - 1)


def as_operand(value: Any) -> Operand:
    """What `np.asarray` would make of it."""
    if isinstance(value, Operand):
        return ops.cast(value, value.dtype) if value.is_weak else value
    if isinstance(value, Dim):
        return ops.dim_value(value)
    if isinstance(value, list | tuple) and next(symbols_in(value), None) is not None:
        return ops.stack(promoted(*map(as_operand, value)))
    return builder_of([]).constant(to_array(value, "an argument"))


def as_operand_or_number(value: Any) -> Any:
    return value if type(value) in NUMBERS or isinstance(value, Operand) else as_operand(value)


def promoted(*values: Operand) -> list[Operand]:
    dtype = common_dtype(*(value.dtype for value in values)) if values else float64
    return [value.astype(dtype) for value in values]


def inexact(value: Operand) -> Operand:
    """Integers and bools become float64."""
    return value if is_differentiable(value.dtype) else value.astype(float64)


def converted(value: Operand, dtype: DTypeLike | None) -> Operand:
    return value if dtype is None else value.astype(dtype)


def unsafely_cast(value: Operand, dtype: DType) -> Operand:
    """As NumPy casts, which drops an imaginary part."""
    return (value if is_complex(dtype) or dtype.kind == "b" else value.real).astype(dtype)


def in_loop_dtypes(ufunc: np.ufunc, values: Sequence[Any]) -> list[Operand]:
    """The inputs in the dtypes of the loop that NumPy would choose."""
    kinds = [_kind(value) for value in values]
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    except TypeError as error:
        raise InvalidArgumentError(str(error)) from None
    return [as_operand(value).astype(as_dtype(dtype)) for value, dtype in zip(values, dtypes, strict=False)]


def _kind(value: Any) -> Any:
    if not isinstance(value, Operand):
        return {Dim: int, bool: np.dtype(bool)}.get(type(value), type(value))
    return (complex if is_complex(value.dtype) else float) if value.is_weak else value.dtype


def known(size: Any, subject: str) -> int:
    if isinstance(size, Dim | Operand):
        raise UnimplementedError(f"{subject} must be known while tracing, but it is {size!r}")
    return int(size)


def require(name: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise UnimplementedError(f"{name}={value!r} is not supported, only {', '.join(map(repr, supported))}")
