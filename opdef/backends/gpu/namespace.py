"""CuPy as an array API namespace, with cuSOLVER's limits taken care of for every kernel at once."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import array_api_compat.cupy as standard
import cupy
import numpy as np
from numpy.typing import NDArray

from opdef.core import Array

# cuSOLVER's batched solver fails, or asks for more workspace than there is, on larger batches.
_MAX_BATCH = 2**14
_MAX_BATCH_ELEMENTS = 2**24


def namespace() -> Any:
    linalg = SimpleNamespace(**{**vars(standard.linalg), "eigh": _eigh, "eigvalsh": _eigvalsh})
    return SimpleNamespace(**{**vars(standard), "linalg": linalg})


def to_device(array: NDArray[Any]) -> Array:
    return cupy.asarray(np.asarray(array, order="C"), blocking=True)


def unit_scaled(matrices: Array) -> tuple[Array, Array]:
    """Each matrix over a power of two near its largest entry, and that power, with one dim to spare."""
    largest = cupy.abs(matrices).max(axis=(-2, -1), keepdims=True)
    scale = cupy.ldexp(cupy.ones_like(largest), cupy.frexp(largest)[1] - 1)
    return matrices / scale, scale[..., 0]


def _eigh(matrices: Array) -> tuple[Array, Array]:
    size = matrices.shape[-1]
    # Unlike LAPACK, cuSOLVER does not scale its input against overflow and underflow.
    scaled, scale = unit_scaled(matrices.reshape(-1, size, size))
    batch = max(1, min(_MAX_BATCH, _MAX_BATCH_ELEMENTS // size**2))
    pieces = [cupy.linalg.eigh(scaled[start : start + batch]) for start in range(0, len(scaled), batch)]
    values, vectors = (cupy.concatenate(parts) for parts in zip(*pieces, strict=True))
    return (values * scale).reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def _eigvalsh(matrices: Array) -> Array:
    return _eigh(matrices)[0]
