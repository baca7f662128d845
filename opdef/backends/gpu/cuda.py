"""Compiles the CUDA sources of this folder. CuPy keeps what it compiles in its cache on disk."""

from __future__ import annotations

import functools
from importlib import resources
from typing import Any

import cupy

from opdef.core.dtypes import NAMES, DType

C_TYPES = {
    "int32": "unsigned int",  # Unsigned, so that overflow wraps as it does in NumPy.
    "int64": "unsigned long long",
    "float16": "Half",
    "bfloat16": "BFloat",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


@functools.cache
def compiled(source: str, function: str, dtype: DType, **constants: int) -> Any:
    """`function` of `<source>.cu`, with the type `T` and some integer constants defined for it."""
    folder = resources.files(__package__)
    parts = [
        (folder / "numbers.cuh").read_text(encoding="utf-8"),
        f"using T = {C_TYPES[NAMES[dtype]]};",
        *(f"constexpr int {name} = {int(value)};" for name, value in constants.items()),
        (folder / f"{source}.cu").read_text(encoding="utf-8"),
    ]
    return cupy.RawModule(code="\n".join(parts), options=("--std=c++17",)).get_function(function)
