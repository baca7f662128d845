"""The functions of `numpy.linalg` that are no single op."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.dims import max_dim, provably_differ
from opdef.core.dtypes import (
    epsilon,
)
from opdef.core.errors import InvalidArgumentError
from opdef.core.operand import Operand
from opdef.transforms.numpy_api.arguments import (
    inexact,
    promoted,
    require,
)
from opdef.transforms.numpy_api.shapes import moveaxis, ravel
from opdef.transforms.numpy_api.table import serves

serves(np.linalg.diagonal)(lambda x, *, offset=0: ops.diagonal(x, offset, -2, -1))
serves(np.linalg.trace)(lambda x, *, offset=0, dtype=None: ops.trace(x, offset, -2, -1, dtype))


def _read(a: Operand, hermitian: bool) -> Operand:
    return ops.hermitian(inexact(a)) if hermitian else inexact(a)


@serves(np.linalg.svd)
def svd(a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    return ops.svd(_read(a, hermitian), bool(full_matrices)) if compute_uv else ops.svdvals(_read(a, hermitian))


@serves(np.linalg.qr)
def qr(a: Operand, mode: str = "reduced") -> Operand:
    require("mode", mode, "reduced", "complete", "r")
    return ops.qr(inexact(a)).R


@serves(np.linalg.pinv)
def pinv(a: Operand, rcond: float | None = None, hermitian: bool = False, *, rtol: Any = ...) -> Operand:
    """NumPy's default cutoff is 1e-15. That of the op, and of the array API, is asked for with `rtol=None`."""
    if rtol is not ...:
        return ops.pinv(_read(a, hermitian), rcond, rtol=rtol)
    return ops.pinv(_read(a, hermitian), 1e-15 if rcond is None else rcond)


@serves(np.linalg.lstsq)
def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> tuple[Operand, ...]:
    a, b = promoted(inexact(a), inexact(b))
    x, residuals, rank, s = ops.lstsq(a, b, epsilon(a.dtype) / 2 if rcond is not None and rcond < 0 else rcond)
    is_wide = isinstance(excess := a.shape[-2] - a.shape[-1], int) and excess <= 0
    return x, ravel(residuals)[: 0 if is_wide else None], rank, s


@serves(np.linalg.matrix_norm)
def matrix_norm(x: Operand, *, keepdims: bool = False, ord: Any = "fro") -> Operand:
    return ops.norm(inexact(x), ord, (-2, -1), keepdims)


@serves(np.linalg.matrix_power)
def matrix_power(a: Operand, n: int) -> Operand:
    if a.ndim < 2 or provably_differ(a.shape[-1], a.shape[-2]):
        raise InvalidArgumentError(f"it takes square matrices, not {a.meta}")
    n = operator.index(n)
    if n < 0:
        return matrix_power(ops.inv(inexact(a)), -n)
    if n < 2:
        return a if n else ops.broadcast_to(ops.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@serves(np.linalg.matrix_rank)
def matrix_rank(
    A: Operand, tol: Operand | None = None, hermitian: bool = False, *, rtol: Operand | None = None
) -> Operand:
    if tol is not None and rtol is not None:
        raise InvalidArgumentError("give tol or rtol, not both")
    if A.ndim < 2:
        return ops.any(A).astype(int)
    s = ops.svdvals(_read(A, hermitian))
    if tol is not None:
        return ops.sum(s > tol[..., None], -1)
    share = max_dim(*A.shape[-2:]) * epsilon(s.dtype) if rtol is None else rtol[..., None]
    return ops.sum(s > s[..., :1] * share, -1)


@serves(np.linalg.cond)
def cond(x: Operand, p: Any = None) -> Operand:
    x = inexact(x)
    if p not in (None, 2, -2):
        return matrix_norm(x, ord=p) * matrix_norm(ops.inv(x), ord=p)
    s = ops.svdvals(x)
    ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return ops.where(s[..., 0] == 0, math.inf, ratio)


@serves(np.linalg.tensorinv)
def tensorinv(a: Operand, ind: int = 2) -> Operand:
    if ind < 1:
        raise InvalidArgumentError(f"ind must be at least 1, not {ind}")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return ops.reshape(ops.inv(ops.reshape(inexact(a), (math.prod(rows), math.prod(columns)))), columns + rows)


@serves(np.linalg.tensorsolve)
def tensorsolve(a: Operand, b: Operand, axes: Sequence[int] | None = None) -> Operand:
    a, b = promoted(inexact(moveaxis(a, axes, range(-len(axes), 0)) if axes else a), inexact(b))
    shape = a.shape[b.ndim :]
    return ops.reshape(ops.solve(ops.reshape(a, (b.size, math.prod(shape))), ravel(b)), shape)
