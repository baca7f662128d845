"""The steps in the gradients of decompositions that look at gaps between values, and the checks among them.

Each check marks the matrices that its reference kernel would speak of, and leaves the words to that.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from opdef.backends.cpu.codegen.arrays import Array, Index, Variable
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import indices, loop, rarely
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.numbers import Number, abs1, cast, conj, hypot, is_pair, isfinite, where
from opdef.backends.cpu.codegen.tensors import Formula, Tensor, any_element, new, reduced, stored
from opdef.backends.cpu.codegen.values import BOOL
from opdef.backends.cpu.forms.elementwise import maximum
from opdef.backends.cpu.forms.linalg.products import product
from opdef.backends.cpu.forms.linalg.steps import any_of, plus_products
from opdef.core.dtypes import DType, epsilon, real_dtype
from opdef.ops.linalg.spectrum import asymmetry_tolerance, tie_tolerance

_TERMS: dict[str, Any] = {
    "in_lanes": Limit(128, 128),
    "alone": Limit(64, 64),
    "nanoseconds": 15,
    "call_microseconds": 40,
    "compile_milliseconds": 5,
}


called_hypot = subroutine(hypot)
"""The checks take dozens of these. Written in place, they would be most of what there is to compile."""


def magnitude(x: Number) -> Number:
    return called_hypot(x.real, x.imag) if is_pair(x) else abs(x)


def largest(x: Tensor, axes: tuple[int, ...] | None = None) -> Any:
    """The greatest magnitude, or NaN. Over `axes` it is an array."""
    real = real_dtype(x.dtype)
    found = reduced(Formula(magnitude, x, dtype=real), axes or range(len(x.shape)), maximum, 0, real)
    return found if axes else found[(0,) * found.ndim]


def pairs(size: int) -> Iterator[tuple[Index, Index]]:
    unroll = size <= 4 or None
    return ((i, j) for i in loop(size, unroll=unroll) for j in loop(i, unroll=unroll))


def _scale_at(values: Array, sensitivity: Array | None) -> Callable[[Index, Index], Number]:
    scale = largest(values)
    if sensitivity is None:
        return lambda i, j: scale
    return lambda i, j: maximum(scale, maximum(abs(sensitivity[i]), abs(sensitivity[j])))


@form("divide_by_gaps", **_TERMS)
def divide_by_gaps(ctx: FormContext, x: Array, values: Array, sensitivity: Array | None) -> Formula:
    scale, tolerance = largest(values), tie_tolerance(len(values), values.dtype)

    def quotient(entry: Number, left: Number, right: Number, *own: Number) -> Number:
        level = maximum(scale, maximum(*map(abs, own))) if own else scale
        is_tied = abs(right - left) <= tolerance * level
        return where(is_tied, 0, entry / where(is_tied, 1, right - left))

    vectors = [values] if sensitivity is None else [values, sensitivity]
    return Formula(quotient, x, *(side for v in vectors for side in (v[:, None], v[None, :])), dtype=x.dtype)


def _depends_on_a_tie(
    values: Array,
    sensitivity: Array | None,
    values_grad: Array,
    vectors: Callable[[], tuple[Tensor, Callable[[Index, Index], Number]]],
    any_tie: bool,
) -> Number:
    """As `first_on_a_tie`."""
    size, scale_at = len(values), _scale_at(values, sensitivity)
    tolerance, tied = asymmetry_tolerance(values_grad.dtype), tie_tolerance(size, values.dtype)

    def is_within(i: Index, j: Index, part: float) -> Number:
        return abs(values[j] - values[i]) <= part * scale_at(i, j)

    def on_pairs() -> Iterator[Number]:
        (reach, mixing), visible = vectors(), tolerance * largest(values_grad)
        for i, j in indices([size, size]):
            told_apart = (values[j] - values[i] == 0) & (abs(values_grad[j] - values_grad[i]) > visible)
            cancelled = magnitude(mixing(i, j)) < tolerance**2 * reach[0, j]
            matters = cancelled | (is_within(i, j, tied) & ((reach[0, j] != 0) | told_apart | any_tie))
            yield matters & is_within(i, j, narrow) & cast(i != j, BOOL)

    narrow = max(tied, asymmetry_tolerance(values.dtype) ** 2)
    return rarely(any_of(is_within(i, j, narrow) for i, j in pairs(size)), lambda: any_of(on_pairs()))


def _turns(along: Iterator[Number], dtype: DType, size: Number) -> Number:
    """Whether the loss depends on a vector's phase."""
    return any_of(abs(x.imag) > asymmetry_tolerance(dtype) * size for x in along)


@form("check_spectral_gradient", **_TERMS)
def check_spectral_gradient(
    ctx: FormContext,
    values_grad: Array,
    values: Array,
    projection: Array,
    mixing: Array,
    sensitivity: Array | None,
    *,
    any_tie: bool,
) -> Array:
    if values.dtype.kind == "c" and not ctx.is_zero("Projection"):
        ctx.refer(_turns((projection[i, i] for i in loop(len(values))), values.dtype, largest(projection)))
    if not ctx.ties_settled:
        ctx.warn(
            _depends_on_a_tie(
                values,
                sensitivity,
                values_grad,
                lambda: (largest(projection, (0,)), lambda i, j: mixing[i, j]),
                any_tie,
            )
        )
    return values_grad


def _is_zero_value(values: Array, at: Index) -> Number:
    return values[at] <= tie_tolerance(len(values), values.dtype) * values[0]


@form("check_singular_gradient", **_TERMS)
def check_singular_gradient(
    ctx: FormContext, u: Array, s: Array, v: Array, u_grad: Array, s_grad: Array, v_grad: Array, *, any_tie: bool
) -> Array:
    count, with_vectors = len(s), not (ctx.is_zero("U_GRAD") and ctx.is_zero("V_GRAD"))

    def projection(i: Index, j: Index) -> Number:
        sides = ((conj(x[k, i]), grad[k, j]) for x, grad in ((u, u_grad), (v, v_grad)) for k in loop(len(x)))
        return plus_products(cast(0, u.dtype), sides)

    def vectors() -> tuple[Tensor, Callable[[Index, Index], Number]]:
        reach = stored(Formula(maximum, largest(u_grad, (0,)), largest(v_grad, (0,)), dtype=s.dtype))
        return reach, lambda i, j: projection(i, j) - conj(projection(j, i))

    def on_zeros() -> Iterator[Number]:
        left, right = largest(u_grad, (0,)), largest(v_grad, (0,))
        visible = asymmetry_tolerance(s.dtype) * largest(s_grad)
        for k in loop(count):
            left_used, right_used = left[0, k] > 0, right[0, k] > 0
            loose = (left_used & (len(u) > count)) | (right_used & (len(v) > count)) | (left_used & right_used)
            yield _is_zero_value(s, k) & (loose | ((abs(s_grad[k]) > visible) & with_vectors) | any_tie)

    if with_vectors and u.dtype.kind == "c":
        ctx.refer(_turns((projection(k, k) for k in loop(count)), u.dtype, maximum(largest(u_grad), largest(v_grad))))
    if not ctx.ties_settled:
        ctx.warn(_depends_on_a_tie(s, None, s_grad, vectors, any_tie))
        if with_vectors or any_tie:
            ctx.warn(rarely(_is_zero_value(s, count - 1), lambda: any_of(on_zeros())))
    return s_grad


@form("check_full_rank", **_TERMS)
def check_full_rank(ctx: FormContext, s: Array) -> Array:
    ctx.warn(_is_zero_value(s, len(s) - 1))
    return s


@form("pair_sums", **_TERMS)
def pair_sums(ctx: FormContext, w: Array) -> Array:
    level, out = tie_tolerance(len(w), w.dtype) * largest(w), new(*ctx.out, w.lanes)
    vanishes = Variable(False, BOOL)
    for i, j in indices(out.shape, len(w) <= 4 or None):
        total = where(i == j, math.inf, w[i] + w[j])
        vanishes.value |= abs(total) <= level
        out[i, j] = where(abs(total) <= level, math.inf, total)
    ctx.warn(vanishes.value)
    return out.settle()


@form("qr_scale", **_TERMS)
def qr_scale(ctx: FormContext, r: Array) -> Number:
    columns, tolerance = largest(r, (0,)), tie_tolerance(r.shape[1], ctx.out.dtype)
    ctx.refer(any_of(abs(r[k, k]) <= tolerance * columns[0, k] for k in loop(len(r))))
    return largest(columns)


@form("finite_slopes", **_TERMS)
def finite_slopes(ctx: FormContext, x: Array, points: Array) -> Formula:
    def is_missing(slope: Number, point: Number) -> Number:
        return ~isfinite(slope) & isfinite(point)

    ctx.warn(any_element(is_missing, x, points))
    return Formula(lambda slope, point: where(is_missing(slope, point), 0, slope), x, points, dtype=ctx.out.dtype)


@form("funmh", **_TERMS | {"in_lanes": Limit(64, 64)})
def funmh(ctx: FormContext, v: Array, w: Array, values: Array, *_: object) -> Array:
    ctx.refer(any_element(lambda point, value: isfinite(point) & ~isfinite(value), w, values))
    scaled = stored(Formula(lambda entry, value: entry * value, v, values, dtype=v.dtype))
    return product(scaled, (stored(Formula(conj, v, dtype=v.dtype)) if v.dtype.kind == "c" else v).T)


@form("check_hermitian", **_TERMS | {"nanoseconds": 2})
def check_hermitian(ctx: FormContext, x: Array) -> Array:
    tolerance, is_complex = epsilon(x.dtype) ** (1 / 3), x.dtype.kind == "c"

    def is_something_else() -> Number:
        gap = largest(Formula(lambda a, b: a - conj(b), x, x.T, dtype=x.dtype))
        mirrored = Formula(
            lambda a, b: magnitude(a) - magnitude(b) if is_complex else a + b, x, x.T, dtype=real_dtype(x.dtype)
        )
        size = largest(x)
        return (gap > tolerance * size) & (largest(mirrored) < tolerance * gap)

    corner = tolerance * abs(x[0, 0].real) / 2
    suspect = any_element(lambda a, b: abs1(a - conj(b)) > corner, x, x.T)
    ctx.warn(rarely(suspect, is_something_else))
    return x
