"""Attrs and small tensors as JSON. What JSON has no number for is tagged: {"$float": "inf"}, {"$complex": [0, 1]}."""

from __future__ import annotations

import contextlib
import enum
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.core.attrs import AttrField
from opdef.core.dtypes import NAMES, DType, is_differentiable, kind_rank
from opdef.core.errors import InvalidArgumentError, OpdefError, UnimplementedError
from opdef.core.literals import to_array

NON_FINITE = ("inf", "-inf", "nan", "-nan")
LARGEST_EXACT_INTEGER = 2**53
"""Most JSON tools read numbers as float64, and would round a larger one."""


def encode(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return encode(value.value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": f"{'-' if math.copysign(1, value) < 0 else ''}{abs(value)}"}
    if isinstance(value, complex):
        return {"$complex": [encode(value.real), encode(value.imag)]}
    if isinstance(value, list | tuple):
        return list(map(encode, value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, int | float | str | None):
        return value
    raise UnimplementedError(f"JSON has no form for a {type(value).__name__}")


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decode, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$float"}:
        if value["$float"] not in NON_FINITE:
            raise InvalidArgumentError(f"$float is one of {', '.join(NON_FINITE)}, not {value['$float']!r}")
        return float(value["$float"])
    if value.keys() == {"$complex"}:
        parts = decode(value["$complex"])
        if not isinstance(parts, list) or len(parts) != 2 or not all(type(part) in (int, float) for part in parts):
            raise InvalidArgumentError(f"$complex is a list of the real and the imaginary part, not {parts!r}")
        return complex(*to_array(parts, "$complex", np.dtype(float)))
    return {key: decode(item) for key, item in value.items()}


def as_integers(value: Any) -> Any:
    """With 2 for each 2.0 that is surely exact. JSON has one kind of number, so JSON Schema calls both integers."""
    if isinstance(value, list):
        return list(map(as_integers, value))
    if isinstance(value, dict):
        return {key: as_integers(item) for key, item in value.items()}
    return (
        int(value) if isinstance(value, float) and value.is_integer() and abs(value) < LARGEST_EXACT_INTEGER else value
    )


def encode_attr(attr: AttrField, value: Any) -> Any:
    """The JSON form of an attr's value, which has been seen to read back as that value."""
    try:
        encoded = encode(attr.adapter.dump_python(value, warnings=False))
        if repr(decode_attr(attr, encoded)) == repr(value):
            return encoded
        reason = "it would not read back the same"
    except OpdefError as error:
        reason = error.message
    raise UnimplementedError(
        f"attr {attr.name}={value!r} cannot be saved: {reason}; declare it with numbers, strings and lists of them"
    )


def decode_attr(attr: AttrField, encoded: Any) -> Any:
    try:
        return attr.parse(decode(encoded))
    except InvalidArgumentError as error:
        with contextlib.suppress(InvalidArgumentError):
            return attr.parse(as_integers(decode(encoded)))
        hint = f'; write {{"$float": "{encoded}"}} for that number' if encoded in NON_FINITE else ""
        raise InvalidArgumentError(error.message + hint) from None


def encode_scalar(array: NDArray[Any]) -> Any | None:
    """The shortest JSON value that reads back as the very bits of a 0-d array, if there is one."""
    exact = array.item()
    if isinstance(exact, int) and abs(exact) > LARGEST_EXACT_INTEGER:
        return None
    shortest = type(exact)(str(array[()])) if is_differentiable(array.dtype) else exact
    for encoded in map(encode, (shortest, exact)):
        if _cast(decode(encoded), array.dtype).tobytes() == array.tobytes():
            return encoded
    return None


def decode_tensor(encoded: Any, dtype: DType | None) -> NDArray[Any]:
    numbers = decode(encoded)
    array = _cast(as_integers(numbers) if dtype is not None and kind_rank(dtype) == 1 else numbers, dtype)
    if is_differentiable(array.dtype) and (np.isfinite(np.array(numbers, complex)) > np.isfinite(array)).any():
        raise InvalidArgumentError(f"the value is too large for {NAMES[array.dtype]}")
    return array


def _cast(numbers: Any, dtype: DType | None) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return to_array(numbers, "the value", dtype)
