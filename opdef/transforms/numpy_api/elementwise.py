"""Elementwise functions that are no single op."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from opdef import ops
from opdef.core.dims import provably_differ
from opdef.core.dtypes import (
    is_complex,
    is_differentiable,
)
from opdef.core.errors import InvalidArgumentError
from opdef.core.operand import Operand, OperandLike
from opdef.transforms.numpy_api.arguments import (
    as_operand,
    inexact,
    promoted,
    require,
)
from opdef.transforms.numpy_api.shapes import broadcast_arrays, result_type
from opdef.transforms.numpy_api.table import serves

serves(np.fabs)(lambda x: ops.abs(x))
serves(np.rint)(lambda x: ops.round(x))
serves(np.fix)(lambda x: ops.trunc(x))
serves(np.exp2)(lambda x: 2**x)
serves(np.float_power)(lambda x1, x2: x1**x2)
serves(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
serves(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
serves(np.divmod)(lambda x1, x2: (x1 // x2, x1 % x2))
serves(np.fmax)(lambda x1, x2: ops.where(ops.isnan(x1), x2, ops.where(ops.isnan(x2), x1, ops.maximum(x1, x2))))
serves(np.fmin)(lambda x1, x2: ops.where(ops.isnan(x1), x2, ops.where(ops.isnan(x2), x1, ops.minimum(x1, x2))))
serves(np.heaviside)(lambda x1, x2: ops.where(x1 == 0, x2, (ops.sign(x1) + 1) / 2))
serves(np.logaddexp2)(lambda x1, x2: ops.logaddexp(x1 * math.log(2), x2 * math.log(2)) / math.log(2))
serves(np.real)(lambda val: val.real)
serves(np.imag)(lambda val: val.imag)
serves(np.isreal)(lambda x: x.imag == 0)
serves(np.iscomplex)(lambda x: x.imag != 0)
serves(np.isposinf)(lambda x: x == math.inf)
serves(np.isneginf)(lambda x: x == -math.inf)


@serves(np.cbrt)
def cbrt(x: Operand) -> Operand:
    root = ops.where(x < 0, -x, x) ** (1 / 3)
    # A third is rounded, so a Newton step makes the root of a cube exact.
    step = ops.stop_gradient((abs(x) / (root * root) - root) / 3)
    root = root + ops.where(ops.isfinite(step), step, 0)
    return ops.where(x < 0, -root, root)


@serves(np.fmod)
def fmod(x1: Operand, x2: Operand) -> Operand:
    return x1 % ops.where((x1 < 0) == (x2 < 0), x2, -x2)


@serves(np.modf)
def modf(x: Operand) -> tuple[Operand, Operand]:
    whole = ops.trunc(x)
    return ops.where(ops.isinf(x), 0, x - whole), whole


@serves(np.clip)
def clip(a: OperandLike, a_min: OperandLike | None = None, a_max: OperandLike | None = None) -> Operand:
    return ops.clip(a, a_min, a_max)


@serves(np.angle)
def angle(z: Operand, deg: bool = False) -> Operand:
    radians = ops.arctan2(z.imag, z.real)
    return radians * (180 / math.pi) if deg else radians


@serves(np.sinc)
def sinc(x: Operand) -> Operand:
    t = math.pi * x
    # Near 0 the derivatives of sin(t) / t cancel to noise, and those of its series do not.
    is_small = abs(t) < 0.5
    square, far = ops.where(is_small, t, 0) ** 2, ops.where(is_small, 1, t)
    series = functools.reduce(
        lambda rest, k: 1 - square * rest / (2 * k * (2 * k + 1)), range(8, 0, -1), square * 0 + 1
    )
    return ops.where(is_small, series, ops.sin(far) / far)


@serves(np.nan_to_num)
def nan_to_num(
    x: Operand, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Operand:
    require("copy", copy, True)
    if not is_differentiable(x.dtype):
        return x.copy()
    if is_complex(x.dtype):
        return ops.complex(*(nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag)))
    largest = float(ml_dtypes.finfo(x.dtype).max)
    result = ops.where(ops.isnan(x), nan, x)
    result = ops.where(x == math.inf, largest if posinf is None else posinf, result)
    return ops.where(x == -math.inf, -largest if neginf is None else neginf, result).astype(x.dtype)


@serves(np.isclose)
def isclose(a: OperandLike, b: OperandLike, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Operand:
    b = inexact(b) if isinstance(b, Operand) else b
    size = abs(b) if isinstance(b, Operand | int | float | complex) else b
    close: Operand = ((abs(ops.subtract(a, b)) <= atol + rtol * size) & ops.isfinite(b)) | ops.equal(a, b)
    return close | (ops.isnan(a) & ops.isnan(b)) if equal_nan else close


@serves(np.allclose)
def allclose(a: OperandLike, b: OperandLike, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Operand:
    return ops.all(isclose(a, b, rtol, atol, equal_nan))


@serves(np.array_equal)
def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> Operand:
    if a1.ndim != a2.ndim or any(map(provably_differ, a1.shape, a2.shape)):
        return as_operand(False)
    a2 = a2 if a1.shape == a2.shape else ops.match_shape(a2, a1)
    return ops.all((a1 == a2) | (ops.isnan(a1) & ops.isnan(a2)) if equal_nan else a1 == a2)


@serves(np.select)
def select(condlist: Sequence[Operand], choicelist: Sequence[OperandLike], default: OperandLike = 0) -> Any:
    if not condlist or len(condlist) != len(choicelist):
        raise InvalidArgumentError(f"there are {len(condlist)} conditions for {len(choicelist)} choices")
    dtype = result_type(*choicelist, default)
    result = as_operand(default).astype(dtype)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = ops.where(condition, choice, result)
    return result


@serves(np.piecewise)
def piecewise(x: Operand, condlist: Any, funclist: Sequence[Any]) -> Operand:
    """As in NumPy, a function sees only its own elements, and the last true condition wins."""
    conditions = [
        as_operand(one).astype(bool) for one in (condlist if isinstance(condlist, list | tuple) else [condlist])
    ]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(ops.logical_or, conditions))
    if len(funclist) != len(conditions):
        raise InvalidArgumentError(f"there are {len(conditions)} conditions for {len(funclist)} functions")
    result = ops.zeros_like(x)
    for condition, value in zip(conditions, funclist, strict=True):
        if callable(value):
            (places,) = ops.nonzero(ops.reshape(condition, (x.size,)))
            value = ops.scatter_add(ops.zeros_like(x), places, as_operand(value(ops.take(x, places))).astype(x.dtype))
        result = ops.where(condition, value, result).astype(x.dtype)
    return result


@serves(np.choose)
def choose(a: Operand, choices: Sequence[Operand]) -> Operand:
    positions, *options = broadcast_arrays(a, *promoted(*choices))
    return ops.take_along_axis(ops.stack(options), ops.where(positions < 0, len(options), positions)[None], 0)[0]


@serves(np.polyval)
def polyval(p: Operand, x: Operand) -> Operand:
    result = ops.zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result
