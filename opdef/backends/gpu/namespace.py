"""CuPy as an array API namespace, with its own and cuSOLVER's limits taken care of for every kernel at once."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import array_api_compat.cupy as standard
import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from opdef.backends.gpu.eigh import MAX_JACOBI_SIZE, jacobi
from opdef.core import Array
from opdef.core.dtypes import bfloat16

# cuSOLVER's batched solver fails, or asks for more workspace than there is, on larger batches.
_MAX_BATCH = 2**14
_MAX_BATCH_ELEMENTS = 2**24


def namespace() -> Any:
    iterative = {"eigh": _eigh, "eigvalsh": _eigvalsh, "eig": _eig}
    iterative |= {name: getattr(standard.linalg, name) for name in ("svd", "svdvals")}
    checked = {name: _reporting_failure(function) for name, function in iterative.items()}
    linalg = SimpleNamespace(**{**vars(standard.linalg), **checked, "solve": _solve})
    choosing = {name: _keeping_bfloat16(getattr(standard, name)) for name in ("where", "tril", "triu")}
    return SimpleNamespace(**{**vars(standard), "linalg": linalg, **choosing})


def _reporting_failure(function: Callable[..., Any]) -> Callable[..., Any]:
    """Unless it is asked, CuPy returns whatever cuSOLVER had when it gave up."""

    def checked(*operands: Any, **options: Any) -> Any:
        try:
            with cupyx.errstate(linalg="raise"):
                return function(*operands, **options)
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(f"cuSOLVER did not converge ({error})") from error

    return checked


def _keeping_bfloat16(function: Callable[..., Array]) -> Callable[..., Array]:
    """CuPy's `where`, and what is built on it, widens bfloat16 to float32."""

    def narrowed(*operands: Any, **options: Any) -> Array:
        result = function(*operands, **options)
        dtypes = {part.dtype for part in operands if isinstance(part, cupy.ndarray) and part.dtype != bool}
        return result.astype(bfloat16) if dtypes == {bfloat16} else result

    return narrowed


def _solve(a: Array, b: Array) -> Array:
    """CuPy's own does not broadcast batch dims."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return cupy.linalg.solve(*(cupy.broadcast_to(part, batch + part.shape[-2:]) for part in (a, b)))


def to_device(array: NDArray[Any]) -> Array:
    # `cupy.asarray` would copy to pinned memory first.
    on_device = cupy.ndarray(array.shape, array.dtype)
    on_device.set(np.asarray(array, order="C"))
    # From pinned memory the copy goes on in the background, while the caller may write to the array again.
    cupy.cuda.get_current_stream().synchronize()
    return on_device


def unit_scaled(matrices: Array) -> tuple[Array, Array]:
    """Each matrix over a power of two near its largest entry, and that power, with one dim to spare."""
    largest = cupy.abs(matrices).max(axis=(-2, -1), keepdims=True)
    scale = cupy.ldexp(cupy.ones_like(largest), cupy.frexp(largest)[1] - 1)
    return matrices / scale, scale[..., 0]


def _eig(matrices: Array) -> tuple[Array, Array]:
    """CuPy's own loop over a batch keeps the status of the last matrix only."""
    pairs = [cupy.linalg.eig(matrix) for matrix in matrices.reshape(-1, *matrices.shape[-2:])]
    values, vectors = (cupy.stack(parts) for parts in zip(*pairs, strict=True))
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def _eigh(matrices: Array) -> tuple[Array, Array]:
    size = matrices.shape[-1]
    # cuSOLVER loses the small eigenvalues of a graded matrix, which the CPU keeps.
    if size <= MAX_JACOBI_SIZE:
        return jacobi(matrices, upper=False)
    # Unlike LAPACK, cuSOLVER does not scale its input against overflow and underflow.
    scaled, scale = unit_scaled(matrices.reshape(-1, size, size))
    batch = max(1, min(_MAX_BATCH, _MAX_BATCH_ELEMENTS // size**2))
    pieces = [cupy.linalg.eigh(scaled[start : start + batch]) for start in range(0, len(scaled), batch)]
    values, vectors = (cupy.concatenate(parts) for parts in zip(*pieces, strict=True))
    return (values * scale).reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def _eigvalsh(matrices: Array) -> Array:
    return _eigh(matrices)[0]
