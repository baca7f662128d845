"""The ops that take a gradient to its limit at a tie. The code tells close values from others, and passes those on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from opdef.backends.cpu.codegen.arrays import Array, Index, Variable
from opdef.backends.cpu.codegen.control import indices, loop, rarely
from opdef.backends.cpu.codegen.forms import FormContext, tensor_form
from opdef.backends.cpu.codegen.numbers import Number, larger
from opdef.backends.cpu.codegen.tensors import Formula, any_element, filled, new, reduced
from opdef.backends.cpu.codegen.values import BOOL
from opdef.backends.cpu.forms.elementwise import maximum
from opdef.backends.cpu.forms.linalg.spectra import called_hypot, largest, magnitude, pairs
from opdef.backends.cpu.forms.linalg.steps import any_of
from opdef.core.dtypes import real_dtype
from opdef.ops.linalg.spectrum import tie_tolerance
from opdef.ops.linalg.tie_rules import accuracy_of

_TERMS: dict[str, Any] = {"nanoseconds": 1, "call_microseconds": 40}


def _gaps(w: Array, singular: bool) -> Iterator[tuple[Index, Index, Number]]:
    for i, j in pairs(len(w)):
        yield i, j, abs(w[i] - w[j])
    if singular:
        for i in loop(len(w), unroll=len(w) <= 4 or None):
            yield i, i, abs(w[i])


def _may_be_close(values: Array, singular: bool, nested: bool) -> Number:
    def of_one(w: Array) -> Number:
        reach = accuracy_of(values.dtype, nested).narrow * larger(largest(w), 1)
        if w.dtype.kind == "c":
            return any_of(gap <= reach for *_, gap in _gaps(w, singular))
        near_zero = any_element(lambda x: x <= reach, w) if singular else False
        return any_element(lambda x, y: abs(x - y) <= reach, w[1:], w[:-1]) | near_zero if len(w) > 1 else near_zero

    # The columns of a Hessian repeat one spectrum.
    distinct = [size if stride else 1 for size, stride in zip(values.shape[:-1], values.strides, strict=False)]
    return any_of(of_one(values.view(index)) for index in indices(distinct))


def _has_close_pair(
    w: Array, gradient: Array, factors: Sequence[tuple[Array, Array]], singular: bool, narrow: float
) -> Number:
    """As `TieRules._close_pairs`, with a margin for rounding. `factors` are vectors as columns, and their gradient."""
    real, count = real_dtype(w.dtype), len(w)

    def lengths(x: Array) -> Array:
        return reduced(Formula(magnitude, x[:, :count], dtype=real), [0], called_hypot, 0, real)

    reach = new([count], real, max(x.lanes for pair in factors for x in pair))
    sizes = [(lengths(v), lengths(grad)) for v, grad in factors]
    for k in loop(count):
        terms = [grad[0, k] * v[0, k] * v[0, k] * v[0, k] for v, grad in sizes]
        reach[k] = maximum(terms[0], terms[-1])
    norm, size, narrow = largest(w), largest(gradient), 1.01 * narrow
    level, found = 1.01 * tie_tolerance(count, w.dtype) * norm, Variable(False, BOOL)
    for i, j, gap in _gaps(w, singular):
        is_close = (gap < narrow * larger(abs(w[i]), abs(w[j]))) | (gap * size < narrow * maximum(reach[i], reach[j]))
        found.value |= (gap <= level) | (is_close & (gap < narrow * larger(norm, 1)))
    return found.value


@tensor_form("limit_at_ties", when=lambda Plain, Values, Vectors, *_, **__: len(Vectors) in (1, 2), **_TERMS)
def limit_at_ties(
    ctx: FormContext,
    plain: list[Array],
    values: Array,
    vectors: list[Array],
    vector_grads: list[Array],
    *_: object,
    axes: Sequence[int],
    singular: bool,
    nested: bool,
    **__: object,
) -> list[Array]:
    def of_one(index: tuple[Index, ...]) -> Number:
        sides = zip(vectors, vector_grads, axes, strict=True)
        factors = [(v[index], grad[index]) if axis == -1 else (v[index].T, grad[index].T) for v, grad, axis in sides]
        return _has_close_pair(
            values.view(index), plain[0].view(index), factors, singular, accuracy_of(values.dtype, nested).narrow
        )

    suspect = _may_be_close(values, singular, nested)
    ctx.refer(rarely(suspect, lambda: any_of(map(of_one, indices(values.shape[:-1])))))
    return plain


@tensor_form("tie_shifts", **_TERMS)
def tie_shifts(ctx: FormContext, values: Array, *_: object, singular: bool, nested: bool, **__: object) -> Array:
    ctx.refer(_may_be_close(values, singular, nested))
    return filled(ctx.out.shape, 0, ctx.out.dtype)


@tensor_form("extrapolate", **_TERMS)
def extrapolate(ctx: FormContext, shifts: Array, *_: object, **__: object) -> list[Array]:
    ctx.refer(any_element(lambda shift: shift != 0, shifts))
    return [filled(shape, 0, dtype) for shape, dtype in ctx.outputs]
