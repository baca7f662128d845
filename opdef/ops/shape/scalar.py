"""Attr types for one number or dim: of any kind, finite and real, or whole."""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdef import Dim, InvalidArgumentError
from opdef.extend import DIFFERENTIABLE, Accepts, Deferred, DType, as_dim

Scalar: TypeAlias = complex | Dim


def _parse(value: Any) -> Any:
    if isinstance(value, int | float | complex | Dim):
        return value
    if isinstance(value, str) and value in ("inf", "-inf", "nan"):
        return float(value)
    if isinstance(value, str) and isinstance(dim := as_dim(value), Dim):
        return dim
    if isinstance(value, dict) and value.keys() == {"real", "imag"}:
        parts = [_parse(value["real"]), _parse(value["imag"])]
        if all(isinstance(part, int | float) for part in parts):
            return complex(*parts)
    raise InvalidArgumentError("it should be one number or a dim")


def _parse_finite(value: Any) -> Any:
    parsed = _parse(value)
    if isinstance(parsed, bool | complex) or (isinstance(parsed, float) and not math.isfinite(parsed)):
        raise InvalidArgumentError("it should be a finite real number or a dim")
    if isinstance(parsed, int) and abs(parsed) >= 2**63:
        raise InvalidArgumentError("it should fit in int64")
    return parsed


def _parse_whole(value: Any) -> Any:
    parsed = _parse(value)
    if not isinstance(parsed, Dim) and (type(parsed) is not int or not -(2**63) <= parsed < 2**63):
        raise InvalidArgumentError("it should be a dim, or an integer that fits in int64")
    return parsed


def _to_json(value: Scalar) -> Any:
    if isinstance(value, Dim) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value if isinstance(value, int | float) else {"real": _to_json(value.real), "imag": _to_json(value.imag)}


ScalarAttr: TypeAlias = Annotated[
    complex | Dim,
    Deferred("PlainValidator", _parse),
    Deferred("PlainSerializer", _to_json),
    Deferred("WithJsonSchema", {"type": ["boolean", "number", "string", "object"]}),
    Accepts("Any"),
]
FiniteAttr: TypeAlias = Annotated[
    float | Dim,
    Deferred("PlainValidator", _parse_finite),
    Deferred("PlainSerializer", _to_json),
    Deferred("WithJsonSchema", {"type": ["number", "string"]}),
    Accepts("float | DimLike | str"),
]
WholeAttr: TypeAlias = Annotated[
    int | Dim,
    Deferred("PlainValidator", _parse_whole),
    Deferred("PlainSerializer", _to_json),
    Deferred("WithJsonSchema", {"type": ["integer", "string"]}),
    Accepts("DimLike | str"),
]


def natural_dtype(value: Scalar) -> DType:
    return np.dtype(int if isinstance(value, Dim) else type(value))


def scalar_array(value: Scalar, dtype: DType, subject: str) -> NDArray[Any]:
    """`value` in `dtype`. Floats round; anything else that would change it is refused. A dim is checked once fed."""
    if isinstance(value, Dim):
        return np.zeros((), dtype)
    try:
        with np.errstate(all="ignore"):
            array = np.array(value, dtype)
        if dtype in DIFFERENTIABLE or array.item() == value:
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidArgumentError(f"{subject} is {value!r}, which {dtype} cannot hold")
