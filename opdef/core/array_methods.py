"""The methods that an operand shares with `numpy.ndarray`, and the hooks by which NumPy hands over its calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opdef.core.errors import InvalidArgumentError, suggestion
from opdef.core.numpy_hooks import serving

if TYPE_CHECKING:
    from opdef.core.operand import Operand, OperandLike

_Axes: TypeAlias = int | Sequence[int] | None
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def check_device(device: object) -> None:
    if device not in (None, ArrayMethods.device):
        raise InvalidArgumentError(f"device={device!r} is not supported: `place` says where a whole program runs")


def _build(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Operand:
    result: Operand = serving("dispatch").build(function, args, kwargs)
    return result


class ArrayMethods:
    """Each method is the NumPy function of its name, and takes that function's further keywords."""

    __slots__ = ()
    device = "cpu"
    """For the array API. Where a program runs is the executor's choice."""

    def __array_function__(
        self, function: Callable[..., Any], types: Sequence[type], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return serving("dispatch").on_function(self, function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return serving("dispatch").on_ufunc(self, ufunc, method, args, kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise InvalidArgumentError(
                f"there is no version {api_version!r} of the array API{suggestion(api_version, API_VERSIONS)}"
            )
        namespace: ModuleType = serving("array_api")
        return namespace

    def to_device(self, device: str, /, *, stream: None = None) -> Self:
        check_device(device)
        return self

    def all(self, axis: _Axes = None, *, keepdims: bool = False, **options: Any) -> Operand:
        return _build(np.all, self, axis, keepdims=keepdims, **options)

    def any(self, axis: _Axes = None, *, keepdims: bool = False, **options: Any) -> Operand:
        return _build(np.any, self, axis, keepdims=keepdims, **options)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False, **options: Any) -> Operand:
        return _build(np.argmax, self, axis, keepdims=keepdims, **options)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False, **options: Any) -> Operand:
        return _build(np.argmin, self, axis, keepdims=keepdims, **options)

    def argsort(self, axis: int | None = -1, **options: Any) -> Operand:
        return _build(np.argsort, self, axis, **options)

    def clip(self, min: OperandLike | None = None, max: OperandLike | None = None, **options: Any) -> Operand:
        return _build(np.clip, self, min, max, **options)

    def conjugate(self) -> Operand:
        return _build(np.conjugate, self)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None, **options: Any) -> Operand:
        return _build(np.cumprod, self, axis, dtype, **options)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None, **options: Any) -> Operand:
        return _build(np.cumsum, self, axis, dtype, **options)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Operand:
        return _build(np.diagonal, self, offset, axis1, axis2)

    def dot(self, other: OperandLike, /, **options: Any) -> Operand:
        return _build(np.dot, self, other, **options)

    def flatten(self, order: str = "C") -> Operand:
        return self.ravel(order).copy()

    def max(self, axis: _Axes = None, *, keepdims: bool = False, **options: Any) -> Operand:
        return _build(np.max, self, axis, keepdims=keepdims, **options)

    def mean(
        self, axis: _Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False, **options: Any
    ) -> Operand:
        return _build(np.mean, self, axis, dtype, keepdims=keepdims, **options)

    def min(self, axis: _Axes = None, *, keepdims: bool = False, **options: Any) -> Operand:
        return _build(np.min, self, axis, keepdims=keepdims, **options)

    def nonzero(self) -> tuple[Operand, ...]:
        return tuple(_build(np.nonzero, self))

    def prod(
        self, axis: _Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False, **options: Any
    ) -> Operand:
        return _build(np.prod, self, axis, dtype, keepdims=keepdims, **options)

    def ravel(self, order: str = "C") -> Operand:
        return _build(np.ravel, self, order)

    def repeat(self, repeats: OperandLike, axis: int | None = None) -> Operand:
        return _build(np.repeat, self, repeats, axis)

    def reshape(self, *shape: Any, **options: Any) -> Operand:
        """The dims come as one sequence or one by one."""
        return _build(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def round(self, decimals: int = 0, **options: Any) -> Operand:
        return _build(np.round, self, decimals, **options)

    def searchsorted(self, v: OperandLike, side: str = "left", sorter: OperandLike | None = None) -> Operand:
        return _build(np.searchsorted, self, v, side, sorter)

    def squeeze(self, axis: _Axes = None) -> Operand:
        return _build(np.squeeze, self, axis)

    def std(self, axis: _Axes = None, dtype: DTypeLike | None = None, *, ddof: float = 0, **options: Any) -> Operand:
        return _build(np.std, self, axis, dtype, ddof=ddof, **options)

    def sum(
        self, axis: _Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False, **options: Any
    ) -> Operand:
        return _build(np.sum, self, axis, dtype, keepdims=keepdims, **options)

    def swapaxes(self, axis1: int, axis2: int) -> Operand:
        return _build(np.swapaxes, self, axis1, axis2)

    def take(self, indices: OperandLike, axis: int | None = None, **options: Any) -> Operand:
        return _build(np.take, self, indices, axis, **options)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None) -> Operand:
        return _build(np.trace, self, offset, axis1, axis2, dtype)

    def transpose(self, *axes: Any) -> Operand:
        """The axes come as one sequence or one by one."""
        return _build(np.transpose, self, axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None)

    def var(self, axis: _Axes = None, dtype: DTypeLike | None = None, *, ddof: float = 0, **options: Any) -> Operand:
        return _build(np.var, self, axis, dtype, ddof=ddof, **options)
