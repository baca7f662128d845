"""Truth values: tests of each element, logical and bitwise operators, `all` and `any`."""

import numpy as np

from opdef import (
    Axes,
    Domain,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    samples,
)
from opdef.extend import BOOL, INTEGER, REAL, Array, Combine, DType, Labels, axis_rule, common_dtype, normalize_axes
from opdef.ops.math.elementwise import Binary, namespace_kernel, numeric_dtype
from opdef.ops.math.reduction import Reduction, reduced_shape, reduction_labels, reduction_samples
from opdef.ops.promotion import inexact_dtype


class Predicate(OpMaker, promote=numeric_dtype, differentiable=False):
    X = Input("...")
    Out = Output("...", dtype="bool")


class IsNan(Predicate, type="isnan", numpy="numpy.isnan"):
    """Whether each element is NaN."""


class IsInf(Predicate, type="isinf", numpy="numpy.isinf"):
    """Whether each element is infinite."""


class IsFinite(Predicate, type="isfinite", numpy="numpy.isfinite"):
    """Whether each element is neither NaN nor infinite."""


class SignBit(Predicate, type="signbit", numpy="numpy.signbit", promote=inexact_dtype):
    """Whether each element has its sign bit set, as -0.0 does."""

    X = Input("...", dtypes=BOOL + REAL)


for predicate in (IsNan, IsInf, IsFinite, SignBit):
    namespace_kernel(predicate)


class LogicalNot(Predicate, type="logical_not", numpy="numpy.logical_not", promote=None):
    """Whether each element is false or zero."""


class Logical(Binary, differentiable=False):
    Out = Output("...", dtype="bool")


class LogicalAnd(Logical, type="logical_and", numpy="numpy.logical_and"):
    """Whether both `x1` and `x2` are true or not zero, elementwise."""


class LogicalOr(Logical, type="logical_or", numpy="numpy.logical_or"):
    """Whether `x1` or `x2` is true or not zero, elementwise."""


class LogicalXor(Logical, type="logical_xor", numpy="numpy.logical_xor"):
    """Whether exactly one of `x1` and `x2` is true or not zero, elementwise."""


def _truth(ctx: KernelContext, X: Array) -> Array:
    return X if ctx.dtype_of(X) in BOOL else X != 0


@kernel(LogicalNot, backend="any")
def logical_not(ctx: KernelContext, X: Array) -> Array:
    return ~_truth(ctx, X)


@kernel(LogicalAnd, backend="any")
def logical_and(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return _truth(ctx, X) & _truth(ctx, Y)


@kernel(LogicalOr, backend="any")
def logical_or(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return _truth(ctx, X) | _truth(ctx, Y)


@kernel(LogicalXor, backend="any")
def logical_xor(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return _truth(ctx, X) ^ _truth(ctx, Y)


def _bits_dtype(*dtypes: DType) -> DType:
    common = common_dtype(*dtypes)
    if common not in BOOL + INTEGER:
        raise InvalidArgumentError(f"it takes bools or integers, and no such dtype holds {', '.join(map(str, dtypes))}")
    return common


class Bitwise(Binary, promote=_bits_dtype, differentiable=False):
    X = Input("...", dtypes=BOOL + INTEGER, arg="x1")
    Y = Input("...", dtypes=BOOL + INTEGER, arg="x2")


class BitwiseAnd(Bitwise, type="bitwise_and", numpy="numpy.bitwise_and"):
    """`x1 & x2`, elementwise."""


class BitwiseOr(Bitwise, type="bitwise_or", numpy="numpy.bitwise_or"):
    """`x1 | x2`, elementwise."""


class BitwiseXor(Bitwise, type="bitwise_xor", numpy="numpy.bitwise_xor"):
    """`x1 ^ x2`, elementwise."""


for bitwise in (BitwiseAnd, BitwiseOr, BitwiseXor):
    namespace_kernel(bitwise)


class Invert(OpMaker, type="invert", numpy="numpy.invert", differentiable=False):
    """`~x`: each bit of an integer flipped, or a bool negated."""

    X = Input("...", dtypes=BOOL + INTEGER)
    Out = Output("...")


namespace_kernel(Invert, "bitwise_invert")


class Shift(Bitwise):
    X = Input("...", dtypes=INTEGER, arg="x1")
    Y = Input("...", dtypes=INTEGER, domain=Domain("not negative", abs), arg="x2")


class LeftShift(Shift, type="left_shift", numpy="numpy.left_shift"):
    """The bits of `x1` moved `x2` places to the left, elementwise."""


class RightShift(Shift, type="right_shift", numpy="numpy.right_shift"):
    """The bits of `x1` moved `x2` places to the right, elementwise. The sign is kept."""


def _shift_count(ctx: KernelContext, Y: Array) -> Array:
    if ctx.out.size and ctx.xp.any(Y < 0):
        raise InvalidArgumentError("Y holds a negative number of places")
    return Y


@kernel(LeftShift, backend="any")
def left_shift(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return ctx.xp.bitwise_left_shift(X, _shift_count(ctx, Y))


@kernel(RightShift, backend="any")
def right_shift(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return ctx.xp.bitwise_right_shift(X, _shift_count(ctx, Y))


class All(Reduction, type="all", numpy="numpy.all", differentiable=False):
    """Whether every element along some dims is true or nonzero. It is True if there are no elements."""


class Any(Reduction, type="any", numpy="numpy.any", differentiable=False):
    """Whether any element along some dims is true or nonzero. It is False if there are no elements."""


@infer_shape(All)
@infer_shape(Any)
def infer_quantifier(X: TensorMeta, *, axis: Axes, keepdims: bool) -> TensorMeta:
    return TensorMeta(reduced_shape(X.shape, axis, keepdims), np.dtype("bool"))


@axis_rule(All)
def all_labels(X: TensorMeta, *, axis: Axes, keepdims: bool) -> Labels:
    return reduction_labels(X, axis, keepdims, Combine("all"))


@axis_rule(Any)
def any_labels(X: TensorMeta, *, axis: Axes, keepdims: bool) -> Labels:
    return reduction_labels(X, axis, keepdims, Combine("any"))


@kernel(All, backend="any")
def all_over_axes(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool) -> Array:
    return ctx.xp.all(_truth(ctx, X), axis=normalize_axes(axis, X.ndim), keepdims=keepdims)


@kernel(Any, backend="any")
def any_over_axes(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool) -> Array:
    return ctx.xp.any(_truth(ctx, X), axis=normalize_axes(axis, X.ndim), keepdims=keepdims)


samples(All)(reduction_samples)
samples(Any)(reduction_samples)
