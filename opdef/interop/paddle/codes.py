"""The numbers by which Paddle knows element types."""

from opdef.core.dtypes import BY_NAME, NAMES, DType
from opdef.core.errors import UnimplementedError

_NAMES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}
DTYPES = {code: BY_NAME[name] for code, name in _NAMES.items()}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnimplementedError(f"element type {code} is not supported")
    return DTYPES[code]


def code_of(dtype: DType) -> int:
    if dtype not in _CODES:
        raise UnimplementedError(f"legacy Paddle has no dtype {NAMES[dtype]}")
    return _CODES[dtype]
