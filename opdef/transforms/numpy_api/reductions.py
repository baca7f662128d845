"""Reductions with `where` or `initial`, those that skip NaN, and the methods of ufuncs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import ops
from opdef.core.axes import Axes
from opdef.core.dtypes import (
    is_differentiable,
)
from opdef.core.errors import InvalidArgumentError
from opdef.core.operand import Operand, OperandLike
from opdef.transforms.numpy_api.arguments import (
    as_operand,
    known,
)
from opdef.transforms.numpy_api.shapes import flat_or_along, size
from opdef.transforms.numpy_api.table import serves


def _serve_total(function: Any, skipping_nan: Any, ufunc: np.ufunc, reduce: Any, combine: Any) -> None:
    def total(
        a: Operand,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: OperandLike | None = None,
        where: Operand | None = None,
    ) -> Operand:
        kept = a if where is None else ops.where(where, a, a.dtype.type(ufunc.identity))
        result: Operand = reduce(kept, axis, dtype, keepdims=keepdims)
        return result if initial is None else combine(result, initial).astype(result.dtype)

    serves(function)(total)
    serves(skipping_nan)(_with_nan_as(ufunc.identity, total))
    serves(ufunc.reduce)(_along_first(total))


def _serve_extremum(function: Sequence[Any], skipping_nan: Any, ufunc: np.ufunc, reduce: Any, combine: Any) -> None:
    def extremum(
        a: Operand,
        axis: Axes = None,
        *,
        keepdims: bool = False,
        initial: OperandLike | None = None,
        where: Operand | None = None,
    ) -> Operand:
        if initial is None:
            if where is not None:
                raise InvalidArgumentError("where needs an initial value too")
            return reduce(a, axis, keepdims=keepdims)  # type: ignore[no-any-return]
        start = as_operand(initial).astype(a.dtype)
        if size(a, axis) == 0:
            return ops.sum(a, axis, a.dtype, keepdims=keepdims) + start
        return combine(reduce(a if where is None else ops.where(where, a, start), axis, keepdims=keepdims), start)  # type: ignore[no-any-return]

    @serves(skipping_nan)
    def nan_extremum(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Operand:
        found: Operand = reduce(_nan_to(a, -math.inf if ufunc is np.maximum else math.inf), axis, keepdims=keepdims)
        is_lost = ops.all(ops.isnan(a), axis, keepdims=keepdims)
        return ops.where(is_lost, math.nan, found) if is_differentiable(a.dtype) else found

    @serves(ufunc.accumulate)
    def accumulate(array: Operand, axis: int = 0) -> Operand:
        positions = np.arange(known(array.shape[axis], "the length"))
        # Each pass doubles how far back an element has looked.
        for power in range(max(len(positions) - 1, 1).bit_length()):
            earlier = ops.take(array, np.maximum(positions - 2**power, 0), axis)
            is_kept = (array > earlier if ufunc is np.maximum else array < earlier) | ops.isnan(array)
            array = ops.where(is_kept, array, earlier)
        return array

    serves(*function)(extremum)
    serves(ufunc.reduce)(_along_first(extremum))


def _serve_test(function: Any, ufunc: np.ufunc, reduce: Any) -> None:
    @serves(function)
    def test(a: Operand, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Any:
        return reduce(a if where is None else ops.where(where, a, ufunc.identity), axis, keepdims=keepdims)

    serves(ufunc.reduce)(_along_first(test))


def _nan_to(a: Operand, value: float) -> Operand:
    return ops.where(ops.isnan(a), value, a) if is_differentiable(a.dtype) else a


def _with_nan_as(value: float, function: Callable[..., Operand]) -> Callable[..., Operand]:
    return functools.wraps(function)(lambda a, *args, **kwargs: function(_nan_to(a, value), *args, **kwargs))


def _along_first(function: Callable[..., Operand]) -> Callable[..., Operand]:
    """The methods of a ufunc work along the first dim by default."""
    return functools.wraps(function)(lambda a, axis=0, *args, **kwargs: function(a, axis, *args, **kwargs))


_serve_total(np.sum, np.nansum, np.add, ops.sum, ops.add)
_serve_total(np.prod, np.nanprod, np.multiply, ops.prod, ops.multiply)
_serve_extremum([np.max, np.amax], np.nanmax, np.maximum, ops.max, ops.maximum)
_serve_extremum([np.min, np.amin], np.nanmin, np.minimum, ops.min, ops.minimum)
_serve_test(np.all, np.logical_and, ops.all)
_serve_test(np.any, np.logical_or, ops.any)
serves(np.logaddexp.reduce)(_along_first(ops.logsumexp))
serves(np.add.accumulate)(_along_first(ops.cumsum))
serves(np.multiply.accumulate)(_along_first(ops.cumprod))
serves(np.nancumsum)(_with_nan_as(0, ops.cumsum))
serves(np.nancumprod)(_with_nan_as(1, ops.cumprod))


def _serve_cumulative(function: Any, running: Callable[..., Operand], identity: int) -> None:
    @serves(function)
    def cumulative(
        x: Operand, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
    ) -> Operand:
        if axis is None and x.ndim > 1:
            raise InvalidArgumentError(f"x has {x.ndim} dims, so it needs an axis")
        x, axis = flat_or_along(x, axis)
        result = running(x, axis, dtype)
        widths = [(int(dim == axis), 0) for dim in range(x.ndim)]
        return ops.pad(result, widths, constant_values=identity) if include_initial else result


_serve_cumulative(np.cumulative_sum, ops.cumsum, 0)
_serve_cumulative(np.cumulative_prod, ops.cumprod, 1)


def _serve_position(function: Any, find: Callable[..., Operand], worst: float) -> None:
    @serves(function)
    def position(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Operand:
        """As in NumPy, a line that is all NaN is refused, here by the `take` that reads past the end."""
        found = find(_nan_to(a, worst), axis, keepdims=keepdims)
        return ops.take(
            ops.arange(size(a, axis)), found + size(a, axis) * ops.all(ops.isnan(a), axis, keepdims=keepdims)
        )


_serve_position(np.nanargmax, ops.argmax, -math.inf)
_serve_position(np.nanargmin, ops.argmin, math.inf)


@serves(np.count_nonzero)
def count_nonzero(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Operand:
    return ops.sum(a != 0, axis, keepdims=keepdims)


@serves(np.ptp)
def ptp(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Operand:
    return ops.max(a, axis, keepdims=keepdims) - ops.min(a, axis, keepdims=keepdims)
