"""What the forms of matrix ops share: how their loops are written, sums, scaling, and NaN."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from opdef.backends.cpu.codegen.arrays import Array, Index, Variable
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import copied, indices, loop, unrolled, when
from opdef.backends.cpu.codegen.function import current
from opdef.backends.cpu.codegen.numbers import (
    Complex,
    Number,
    abs1,
    abs2,
    cast,
    conj,
    exponent_and_fraction,
    is_pair,
    larger,
    power_of_two,
    smaller,
    times_plus,
    where,
)
from opdef.backends.cpu.codegen.values import BOOL, DOUBLE, any_lane
from opdef.core.dtypes import DType

Emitter = TypeVar("Emitter", bound=Callable[..., Any])

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-140
"""Beside numbers near 1, smaller ones count as zero. The square of a larger one keeps all its digits."""
FAINT_ROW = 1e-50
"""With a row so far below the largest entry, numbers that matter could fall under `TINY`."""
UNROLLED_SIDE = 4


def by_size(emit: Emitter) -> Emitter:
    """Small real matrices get the function's code in place, unrolled. Others call it, and larger ones loop."""

    def written(*arguments: Any) -> Any:
        with unrolled(_is_small(arguments)):
            return emit(*arguments)

    called = subroutine(written)

    @functools.wraps(emit)
    def either(*arguments: Any) -> Any:
        is_real = all(x.dtype.kind != "c" for x in arguments if isinstance(x, Array))
        return (written if is_real and _is_small(arguments, UNROLLED_SIDE - 1) else called)(*arguments)

    return either  # type: ignore[return-value]


def _is_small(arguments: Iterable[Any], side: int = UNROLLED_SIDE) -> bool:
    return all(size <= side for x in arguments if isinstance(x, Array) for size in x.shape)


def if_any(mask: Number) -> contextlib.AbstractContextManager[None]:
    """For steps that change nothing outside the mask. A loop skips them; unrolled code is faster without a branch."""
    return contextlib.nullcontext() if current().unrolls else when(any_lane(mask))


class State:
    """Named `Variable`s, read and written as attributes."""

    def __init__(self, **initial: Number) -> None:
        vars(self)["_cells"] = {name: Variable(number) for name, number in initial.items()}

    def __getattr__(self, name: str) -> Number:
        return self._cells[name].value

    def __setattr__(self, name: str, number: Number) -> None:
        self._cells[name].value = number

    def update(self, mask: Number, **numbers: Number) -> None:
        for name, number in numbers.items():
            setattr(self, name, where(mask, number, getattr(self, name)))


def folded(combine: Callable[[Number, Any], Number], start: Number, terms: Iterable[Any]) -> Number:
    """`functools.reduce` for terms that come from a `loop`. The result has the dtype of `start`."""
    result = Variable(start)
    for term in terms:
        result.value = combine(result.value, term)
    return result.value


def total(terms: Iterable[Number], dtype: DType = DOUBLE) -> Number:
    return folded(operator.add, cast(0, dtype), terms)


def plus_products(start: Number, pairs: Iterable[tuple[Number, Number]]) -> Number:
    return folded(lambda so_far, pair: times_plus(pair[0], pair[1], so_far), start, pairs)


def greatest(sizes: Iterable[Number]) -> Number:
    """Of numbers that are not negative. NaN is passed over."""
    return folded(lambda so_far, size: larger(cast(size, DOUBLE), so_far), 0.0, sizes)


def any_of(masks: Iterable[Number]) -> Number:
    return folded(operator.or_, cast(False, BOOL), masks)


def entries(a: Array) -> Iterator[Number]:
    return (a[index] for index in indices(a.shape))


def lower_triangle(size: Index, offset: int = 0) -> Iterator[tuple[Index, Index]]:
    return ((i, j) for i in loop(size) for j in loop(i + 1 + offset))


def blocks(size: int, length: int) -> Iterator[list[Index]]:
    """The indices below `size`, so many at a time. What is left over has code of its own."""
    whole = size - size % length
    for first in loop(0, whole, length):
        yield [first + k for k in range(length)]
    if whole < size:
        yield list(range(whole, size))


def as_columns(right: Array) -> Array:
    return right[:, None] if right.ndim == 1 else right


def wide(dtype: DType) -> DType:
    return np.result_type(dtype, DOUBLE)


def widened(a: Array) -> Array:
    return copied(a, wide(a.dtype))


def multiply_by(a: Array, factor: Number) -> None:
    for index in indices(a.shape):
        a[index] *= factor


def fill_identity(a: Array) -> None:
    for i, j in indices(a.shape):
        a[i, j] = where(i == j, 1.0, 0.0)


def any_non_finite(numbers: Iterable[Number]) -> Number:
    parts = (part for x in numbers for part in ((x.real, x.imag) if is_pair(x) else (x,)))
    zero = plus_products(cast(0, DOUBLE), ((cast(part, DOUBLE), 0.0) for part in parts))
    return zero != 0


def or_nan(spoiled: Number, x: Number) -> Number:
    return where(spoiled, Complex(math.nan, math.nan) if is_pair(x) else math.nan, x)


def spoil(spoiled: Number, *results: Array | None) -> None:
    with if_any(spoiled):
        for a in results:
            for index in indices(a.shape) if a is not None else ():
                a[index] = or_nan(spoiled, a[index])  # type: ignore[index]


def scales_of(size: Number) -> tuple[Number, Number]:
    """A power of two near `size`, and its reciprocal. Both are normal numbers."""
    exponent = larger(smaller(exponent_and_fraction(size)[0], 1022), -1022)
    return power_of_two(exponent), power_of_two(-exponent)


def scale_to_one(a: Array) -> Number:
    """Divide `a` by a power of two near its size, which is returned."""
    scale, shrink = scales_of(total(map(abs1, entries(a))))
    multiply_by(a, shrink)
    return scale


def is_faint(row_size: Number, scale: Number = 1.0) -> Number:
    return (row_size > 0) & (row_size < FAINT_ROW * scale)


def has_faint_line(a: Array) -> Number:
    """Whether a row or a column is faint."""
    scale = greatest(map(abs1, entries(a)))
    lines = (side[i] for side in (a, a.T) for i in loop(len(side)))
    return any_of(is_faint(total(map(abs1, entries(line))), scale) for line in lines)


def is_moderate(size: Number) -> Number:
    return (size > TINY) & (size < 1 / TINY)


def reciprocal(x: Number) -> Number:
    """For moderate magnitudes."""
    return conj(x) * (1 / abs2(x)) if is_pair(x) else 1 / x
