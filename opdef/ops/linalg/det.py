"""Determinants, and their derivatives of every order at matrices of any rank."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from opdef import (
    INEXACT,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    OpMaker,
    Output,
    kernel,
    ops,
    real_of,
    samples,
)
from opdef.extend import Array, Gradients, Samples, common_dtype, epsilon, is_complex
from opdef.ops.linalg.batches import nan_where, nan_where_any, without_non_finite
from opdef.ops.linalg.scaling import exponent_of, in_range, largest, times_power_of_two
from opdef.ops.linalg.singularity import FULL_RANK

ZERO_EXPONENT = -4096.0
"""The scale given to a row or column of zeros: so far down that the cofactors which include it come out as 0."""


class Det(OpMaker, type="det", numpy="numpy.linalg.det"):
    """The determinant of each matrix. Its derivatives are right at singular matrices too.

    A matrix with NaN or infinity gives NaN, for that matrix alone.
    """

    X = Input("... N N", dtypes=INEXACT, arg="a")
    Out = Output("...")


@kernel(Det, backend="any")
def det(ctx: KernelContext, X: Array) -> Array:
    if 0 in X.shape:
        return ctx.zeros(*ctx.out) + 1
    matrices, spoiled, exponent = in_range(ctx, X)
    if exponent is None:
        return nan_where(ctx, spoiled, ctx.xp.linalg.det(matrices))
    # The scale to the power of N can be out of range where the determinant is not.
    sign, logarithm = _slogdet(ctx, ctx.astype(matrices, common_dtype(ctx.out.dtype, np.dtype(float))), exponent)
    return nan_where(ctx, spoiled, ctx.astype(sign * ctx.xp.exp(logarithm), ctx.out.dtype))


def _slogdet(ctx: KernelContext, matrices: Array, exponent: Array | None) -> tuple[Array, Array]:
    sign, logarithm = ctx.xp.linalg.slogdet(matrices)
    if exponent is None:
        return sign, logarithm
    return sign, logarithm + ctx.astype(exponent, ctx.dtype_of(logarithm)) * (matrices.shape[-1] * math.log(2))


class DetGradOpMaker(GradOpMaker, op=Det):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out")[..., None, None] * Cofactors.call(op.X).conj()}


class Slogdet(OpMaker, type="slogdet", numpy="numpy.linalg.slogdet"):
    """The sign of each determinant and the logarithm of its magnitude, neither of which overflows.

    A singular matrix gives 0 and -inf, and its gradient is refused. NaN or infinity gives NaN, for that matrix alone.
    """

    X = Input("... N N", dtypes=INEXACT, domain=FULL_RANK, arg="a")
    Sign = Output("...", doc="For a complex matrix, a number of magnitude 1.")
    LogAbsDet = Output("...", dtype=real_of(X))


@kernel(Slogdet, backend="any")
def slogdet(ctx: KernelContext, X: Array) -> tuple[Array, Array]:
    if 0 in X.shape:
        zeros = ctx.zeros(*ctx.out)
        return zeros + 1, ctx.xp.abs(zeros)
    matrices, spoiled, exponent = in_range(ctx, X)
    sign, logarithm = _slogdet(ctx, matrices, exponent)
    return nan_where(ctx, spoiled, sign), nan_where(ctx, spoiled, logarithm)


class SlogdetGradOpMaker(GradOpMaker, op=Slogdet):
    def apply(self, op: ForwardOp) -> Gradients:
        weight = op.grad("LogAbsDet")
        if is_complex(op.X.dtype):
            weight = ops.complex(weight, (op.grad("Sign") * op.Sign.conj()).imag)
        return {"X": weight[..., None, None] * ops.inv(op.X).mH}


class Cofactors(OpMaker, type="cofactors"):
    """The matrix of cofactors, which is the derivative of `det`.

    With `directions`, it gives the derivative of that matrix along each of them in turn. The result is a polynomial in
    `a`, so it exists for singular matrices too: a small determinant is never divided by. With `d` directions it takes
    memory for N**(d + 1) numbers per matrix.
    """

    X = Input("... N N", dtypes=INEXACT, arg="a")
    Directions = Input("... N N", dtypes=INEXACT, variadic=True, optional=True)
    Out = Output("... N N")


@kernel(Cofactors, backend="any")
def cofactors(ctx: KernelContext, X: Array, Directions: list[Array]) -> Array:
    xp, order = ctx.xp, len(Directions)
    if not ctx.out.size or order >= X.shape[-1]:
        return ctx.zeros(*ctx.out)
    matrices, spoiled = without_non_finite(ctx, X)
    if Directions:
        # Scaling single rows or columns would spread a direction's entries over too wide a range.
        scale = exponent_of(ctx, largest(ctx, matrices))[..., None, None]
        unit, exponent = _by_svd(ctx, times_power_of_two(ctx, matrices, -scale), Directions)
        removed = (X.shape[-1] - 1 - order) * scale
    else:
        scales = _row_and_column_exponents(ctx, matrices)
        unit, exponent = _by_inverse_or_svd(ctx, times_power_of_two(ctx, matrices, -scales))
        removed = xp.sum(xp.linalg.diagonal(scales), axis=-1)[..., None, None] - scales
    exponent = exponent[..., None, None]
    whole = xp.round(exponent)
    return nan_where_any(ctx, times_power_of_two(ctx, unit * 2.0 ** (exponent - whole), whole + removed), spoiled)


def _row_and_column_exponents(ctx: KernelContext, matrices: Array) -> Array:
    """`r[i] + c[j]` at (i, j), such that dividing by 2 to that power brings each row's and column's maximum near 1."""
    xp = ctx.xp
    entries = xp.where(matrices == 0, 2 * ZERO_EXPONENT, exponent_of(ctx, xp.abs(matrices)))
    rows = xp.maximum(xp.max(entries, axis=-1, keepdims=True), ZERO_EXPONENT)
    return rows + xp.maximum(xp.max(entries - rows, axis=-2, keepdims=True), ZERO_EXPONENT)


def _by_inverse_or_svd(ctx: KernelContext, matrices: Array) -> tuple[Array, Array]:
    """The cofactors, as matrices and the power of two by which each is to be multiplied."""
    xp, dtype, shape = ctx.xp, ctx.dtype_of(matrices), matrices.shape
    matrices = xp.reshape(matrices, (-1, *shape[-2:]))
    sign, logarithm = xp.linalg.slogdet(matrices)
    identity = ctx.asarray(np.eye(shape[-1]), dtype)
    try:
        transposed = xp.linalg.inv(xp.where((sign == 0)[:, None, None], identity, matrices)).mT
    except np.linalg.LinAlgError:  # The two eliminations may round differently.
        return _by_svd(ctx, xp.reshape(matrices, shape), [])
    unit, exponent = sign[:, None, None] * transposed, logarithm / math.log(2)
    # The determinant and the inverse each lose as many digits as the inverse is large.
    nearly_singular = (sign == 0) | ~(largest(ctx, transposed) < epsilon(dtype) ** -0.25)
    if xp.any(nearly_singular):
        unit[nearly_singular], exponent[nearly_singular] = _by_svd(ctx, matrices[nearly_singular], [])
    return xp.reshape(unit, shape), xp.reshape(exponent, shape[:-2])


def _by_svd(ctx: KernelContext, matrices: Array, directions: Sequence[Array]) -> tuple[Array, Array]:
    """Cofactors are multiplicative, so those of U S Vᴴ follow from those of the diagonal S."""
    xp = ctx.xp
    u, values, vh = xp.linalg.svd(matrices)
    u_bar, vh_bar = xp.conj(u), xp.conj(vh)
    products, exponent = _products_without(ctx, values, len(directions) + 1)
    core = _at_diagonal(ctx, products, [u_bar.mT @ direction @ vh_bar.mT for direction in directions])
    phase = xp.linalg.slogdet(u @ vh)[0][..., None, None]
    return phase * (u_bar @ core @ vh_bar), exponent


def _along(ctx: KernelContext, array: Array, axes: Sequence[int], count: int) -> Array:
    """The last `len(axes)` dims of `array`, moved to those places among `count` dims."""
    if len(axes) == 2 and axes[0] >= axes[1]:
        array = array.mT if axes[0] > axes[1] else ctx.xp.linalg.diagonal(array)
    return array[(..., *(slice(None) if axis in axes else None for axis in range(count)))]


def _products_without(ctx: KernelContext, values: Array, count: int) -> tuple[Array, Array]:
    """For each choice of `count` different indices, the product of the other values; 0 if an index repeats.

    The values descend, so the largest product is that of the leading ones. It is returned apart, as a power of two.
    """
    xp, size = ctx.xp, values.shape[-1]
    zeros = ctx.astype(values == 0, ctx.dtype_of(values))
    logarithms = xp.log2(values + zeros)

    def left_out(terms: Array) -> Array:
        smallest = xp.sum(terms[..., size - count :], axis=-1)[(..., *[None] * count)]
        return functools.reduce(operator.sub, (_along(ctx, terms, [axis], count) for axis in range(count)), smallest)

    valid = (left_out(zeros) == 0) & (xp.sum(zeros, axis=-1) <= count)[(..., *[None] * count)]
    for pair in itertools.combinations(range(count), 2):
        valid = valid & _along(ctx, ctx.asarray(~np.eye(size, dtype=bool)), pair, count)
    return xp.where(valid, 2.0 ** left_out(logarithms), 0.0), xp.sum(logarithms[..., : size - count], axis=-1)


def _at_diagonal(ctx: KernelContext, products: Array, directions: Sequence[Array]) -> Array:
    """Leibniz's formula: the result and each direction take one row, and share out the same columns in every way."""
    xp, count = ctx.xp, len(directions) + 1
    on_diagonal, terms = ctx.asarray(np.eye(products.shape[-1], dtype=bool)), []
    for columns in itertools.permutations(range(count)):
        term = products * (-1) ** sum(a > b for a, b in itertools.combinations(columns, 2))
        for row, direction in enumerate(directions, start=1):
            term = term * _along(ctx, direction, (row, columns[row]), count)
        term = xp.sum(term, axis=tuple(row - count for row in range(1, count) if row != columns[0]))
        terms.append(term if columns[0] else xp.where(on_diagonal, term[..., None], 0.0))
    return functools.reduce(operator.add, terms)


class CofactorsGradOpMaker(GradOpMaker, op=Cofactors):
    def apply(self, op: ForwardOp) -> Gradients:
        # A derivative of the determinant is symmetric in its directions, of which the gradient is one more.
        given, grad = op.Directions, op.grad("Out").conj()
        return {
            "X": Cofactors.call(op.X, [*given, grad]).conj(),
            "Directions": [Cofactors.call(op.X, [*given[:i], grad, *given[i + 1 :]]).conj() for i in range(len(given))],
        }


@samples(Cofactors)
def cofactors_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 1) @ draw(2, 1, 3)}
    yield {"X": draw(4, 3) @ draw(3, 4), "Directions": [draw(2, 4, 4)]}
