"""New tensors: copies, fills and grids. Those that take no array are reached through `like=x`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import ops
from opdef.core.dims import Dim, DimLike, max_dim
from opdef.core.dtypes import (
    as_dtype,
    common_dtype,
    float64,
    is_differentiable,
    real_dtype,
)
from opdef.core.errors import InvalidArgumentError
from opdef.core.operand import Operand, OperandLike
from opdef.transforms.numpy_api.arguments import (
    as_operand,
    converted,
    inexact,
    require,
    symbols_in,
    unsafely_cast,
)
from opdef.transforms.numpy_api.shapes import broadcast_arrays, moveaxis, ravel
from opdef.transforms.numpy_api.table import serves


@serves(np.asarray)
def asarray(a: Any, dtype: DTypeLike | None = None, *, copy: bool | None = None) -> Operand:
    is_plain = next(symbols_in([a]), None) is None
    value = as_operand(np.asarray(a, dtype) if is_plain and dtype is not None else a)
    result = value if dtype is None else unsafely_cast(value, as_dtype(dtype))
    if copy is False and result is not a:
        raise InvalidArgumentError("copy=False, but the result cannot share the argument's memory")
    return result.copy() if copy and isinstance(a, Operand) else result


@serves(np.array)
def array(a: Any, dtype: DTypeLike | None = None, *, copy: bool | None = True, ndmin: int = 0) -> Operand:
    result = asarray(a, dtype, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@serves(np.copy, np.positive)
def copy(a: Operand) -> Operand:
    return a.copy()


@serves(np.astype)
def astype(x: Operand, dtype: DTypeLike, *, copy: bool = True) -> Operand:
    return asarray(x, dtype, copy=copy or None)


@serves(np.full)
def full(shape: Any, fill_value: OperandLike, dtype: DTypeLike | None = None) -> Operand:
    if isinstance(fill_value, Operand):
        return ops.broadcast_to(asarray(fill_value, dtype), shape).copy()
    return ops.full(shape, fill_value if isinstance(fill_value, Dim) else np.array(fill_value, dtype).item(), dtype)


@serves(np.zeros, np.empty)
def zeros(shape: Any, dtype: DTypeLike | None = None) -> Operand:
    return ops.zeros(shape, np.dtype(dtype))


@serves(np.ones)
def ones(shape: Any, dtype: DTypeLike | None = None) -> Operand:
    return ops.ones(shape, np.dtype(dtype))


@serves(np.full_like)
def full_like(a: Operand, fill_value: OperandLike, dtype: DTypeLike | None = None, *, shape: Any = None) -> Operand:
    return full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


@serves(np.zeros_like, np.empty_like)
def zeros_like(a: Operand, dtype: DTypeLike | None = None, *, shape: Any = None) -> Operand:
    return full_like(a, 0, dtype, shape=shape)


@serves(np.ones_like)
def ones_like(a: Operand, dtype: DTypeLike | None = None, *, shape: Any = None) -> Operand:
    return full_like(a, 1, dtype, shape=shape)


@serves(np.eye)
def eye(N: DimLike, M: DimLike | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Operand:
    return ops.eye(N, M, k, np.dtype(dtype))


@serves(np.identity)
def identity(n: DimLike, dtype: DTypeLike | None = None) -> Operand:
    return eye(n, dtype=dtype)


@serves(np.tri)
def tri(N: DimLike, M: DimLike | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Operand:
    return ops.tril(ones((N, N if M is None else M), dtype), k)


@serves(np.linspace)
def linspace(
    start: OperandLike,
    stop: OperandLike,
    num: DimLike = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Any:
    if isinstance(num, int) and num < 0:
        raise InvalidArgumentError(f"num must not be negative, but it is {num}")
    span = inexact(ops.subtract(ops.multiply(stop, 1.0), start))
    step = span / max_dim(num - endpoint, 1)
    counts = ops.arange(num)[(..., *[None] * span.ndim)]
    points = counts.astype(real_dtype(span.dtype)) * step + start
    if endpoint:
        points = ops.where(counts == max_dim(num - 1, 1), stop, points)
    if dtype is not None and not is_differentiable(as_dtype(dtype)):
        points = ops.floor(points)
    points = converted(moveaxis(points, 0, axis), dtype)
    return (points, step) if retstep else points


@serves(np.logspace)
def logspace(
    start: OperandLike, stop: OperandLike, num: int = 50, endpoint: bool = True, base: float = 10.0
) -> Operand:
    return ops.pow(base, linspace(start, stop, num, endpoint))


@serves(np.geomspace)
def geomspace(start: Operand, stop: Operand, num: int = 50, endpoint: bool = True) -> Operand:
    return start * logspace(0, ops.log10(stop.astype(common_dtype(stop.dtype, float64)) / start), num, endpoint)


@serves(np.meshgrid)
def meshgrid(*xi: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Operand, ...]:
    require("indexing", indexing, "xy", "ij")
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [
        ops.reshape(x, [x.size if dim == place else 1 for dim in range(len(xi))])
        for x, place in zip(xi, places, strict=True)
    ]
    return tuple(grid.copy() if copy else grid for grid in (lines if sparse else broadcast_arrays(*lines)))


@serves(np.diag)
def diag(v: Operand, k: int = 0) -> Operand:
    return ops.diag(v, k)


@serves(np.diagflat)
def diagflat(v: Operand, k: int = 0) -> Operand:
    return ops.diag_embed(ravel(v), k)


@serves(np.vander)
def vander(x: Operand, N: DimLike | None = None, increasing: bool = False) -> Operand:
    x = x.astype(common_dtype(x.dtype, np.dtype(int)))
    powers = x[:, None] ** ops.arange(x.shape[0] if N is None else N)
    return powers if increasing else powers[:, ::-1]
