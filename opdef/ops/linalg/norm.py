"""Vector and matrix norms that neither overflow nor underflow on the way."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from opdef import (
    NONZERO,
    Attr,
    Axes,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    composite,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    DIFFERENTIABLE,
    Array,
    Combine,
    Gradients,
    Labels,
    Samples,
    accumulator_dtype,
    axis_rule,
    common_dtype,
    is_complex,
    normalize_axes,
    real_dtype,
)
from opdef.ops.math.accumulation import add_up
from opdef.ops.math.magnitude import over_length
from opdef.ops.math.reduction import reduced_shape, reduction_labels, with_reduced_dims

Order: TypeAlias = float | Literal["fro", "nuc"] | None
MATRIX_ORDERS = (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


class VectorNorm(OpMaker, type="vector_norm", numpy="numpy.linalg.vector_norm"):
    """`sum(abs(x) ** ord) ** (1 / ord)` over any dims. Half precision accumulates in float32.

    At a kink the gradient is a subgradient: 0 for a zero entry or a zero norm, and equal shares for tied extremes.
    """

    X = Input(dtypes=DIFFERENTIABLE, domain=NONZERO)
    Out = Output()
    axis: Axes = Attr(None, keyword_only=True, doc="The dims to reduce; None for all.")
    keepdims: bool = Attr(False, keyword_only=True, doc="Keep the reduced dims, with size 1.")
    ord: float = Attr(2.0, keyword_only=True, doc="inf and -inf give the extreme magnitudes; 0 counts nonzero entries.")


@infer_shape(VectorNorm)
def infer_vector_norm(X: TensorMeta, *, axis: Axes, keepdims: bool, ord: float) -> TensorMeta:
    if math.isnan(ord):
        raise InvalidArgumentError("attr ord cannot be nan")
    return TensorMeta(reduced_shape(X.shape, axis, keepdims), real_dtype(X.dtype))


@axis_rule(VectorNorm)
def vector_norm_labels(X: TensorMeta, *, axis: Axes, keepdims: bool, ord: float) -> Labels:
    return reduction_labels(X, axis, keepdims, Combine("vector_norm", {"ord": ord}) if ord else Combine("sum"))


@kernel(VectorNorm, backend="any")
def vector_norm(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool, ord: float) -> Array:
    if 0 in X.shape:
        return ctx.asarray(np.full(ctx.out.shape, math.inf if ord < 0 else 0), ctx.out.dtype)
    # Below 1, the root magnifies the rounding of the sum, and ratios too small for single precision still count.
    wide = ctx.in_double(X) if 0 < abs(ord) < 1 else ctx.widen(X)
    norms = _norms(ctx, ctx.xp.abs(wide), normalize_axes(axis, X.ndim), ord)
    return ctx.astype(ctx.xp.reshape(norms, ctx.out.shape), ctx.out.dtype)


def _norms(ctx: KernelContext, magnitudes: Array, axes: tuple[int, ...], ord: float) -> Array:
    xp, dtype = ctx.xp, ctx.dtype_of(magnitudes)
    if ord in (0, 1):
        return add_up(ctx, magnitudes if ord else ctx.astype(magnitudes != 0, dtype), axes, keepdims=True)
    if ord == 2:
        squares = add_up(ctx, magnitudes * magnitudes, axes, keepdims=True)
        if xp.all((squares > math.sqrt(np.finfo(dtype).smallest_normal)) & xp.isfinite(squares)):
            return xp.sqrt(squares)
    extreme = (xp.max if ord > 0 else xp.min)(magnitudes, axis=axes, keepdims=True)
    if math.isinf(ord):
        return extreme
    scaled = extreme * add_up(ctx, (magnitudes / extreme) ** ord, axes, keepdims=True) ** (1 / ord)
    return xp.where((extreme == 0) | xp.isinf(extreme), extreme, scaled)


class VectorNormGradOpMaker(GradOpMaker, op=VectorNorm):
    def apply(self, op: ForwardOp) -> Gradients:
        if op.ord == 0:
            return {"X": None}
        grad, norms = (with_reduced_dims(value, op.X.shape, op.axis) for value in (op.grad("Out"), op.Out))
        x = op.X.astype(common_dtype(op.X.dtype, np.dtype(float)) if abs(op.ord) < 1 else accumulator_dtype(op.X.dtype))
        if x.dtype != op.X.dtype:
            norms = VectorNorm.call(x, axis=op.axis, keepdims=True, ord=op.ord)
        return {"X": grad * _slopes(x, norms, op.axis, op.ord)}

    def of_square(self, op: ForwardOp) -> Gradients | None:
        return {"X": with_reduced_dims(op.grad("Out"), op.X.shape, op.axis) * op.X} if op.ord == 2 else None


def _slopes(x: Operand, norms: Operand, axis: Axes, ord: float) -> Operand:
    if ord == 2:
        return over_length(x, ops.where(norms == 0, math.inf, norms))
    magnitudes = abs(x)
    direction = over_length(x, ops.where(magnitudes == 0, math.inf, magnitudes)) if is_complex(x.dtype) else ops.sign(x)
    if ord == 1:
        return direction
    if math.isinf(ord):
        extreme = norms
        if is_complex(x.dtype) and magnitudes.meta.size != 0:
            # Another kernel may have rounded the magnitudes behind `norms` otherwise.
            extreme = (ops.max if ord > 0 else ops.min)(magnitudes, axis, keepdims=True)
        chosen = (magnitudes == extreme).astype(norms.dtype)
        return direction * chosen / ops.sum(chosen, axis, keepdims=True)
    at_kink = (magnitudes == 0) + (norms == 0) if ord < 1 else norms == 0
    ratios = ops.where(at_kink, 1, magnitudes / ops.where(norms == 0, 1, norms))
    return ops.where(at_kink, 0, direction * ratios ** (ord - 1))


@samples(VectorNorm)
def vector_norm_samples(draw: Draw) -> Samples:
    for ord in (2, 1, 0, 3, 0.5, -1, math.inf, -math.inf):
        yield {"X": draw(2, 3, 2, domain=NONZERO), "axis": (0, -1), "ord": ord}


def unit_of(matrices: Operand) -> Operand:
    """A constant for each matrix, dividing by which brings its largest entry to 1. It has dims [..., 1, 1]."""
    largest = VectorNorm.call(ops.stop_gradient(matrices), axis=(-2, -1), keepdims=True, ord=math.inf)
    return ops.where(largest == 0, 1, largest)


class Norm(OpMaker, type="norm", numpy="numpy.linalg.norm"):
    """The norms of `numpy.linalg.norm`: of vectors over one dim, and of matrices over two.

    At a kink the gradient is a subgradient: 0 for a zero entry or a zero norm, and equal shares for tied extremes.
    """

    X = Input(dtypes=DIFFERENTIABLE, domain=NONZERO)
    Out = Output()
    ord: Order = Attr(None, doc="Any number for vectors; 'fro', 'nuc', ±1, ±2 or ±inf for matrices. None is Euclidean.")
    axis: int | Sequence[int] | None = Attr(None, doc="One dim, or those of the rows and the columns; None for all.")
    keepdims: bool = Attr(False, doc="Keep the reduced dims, with size 1.")


@infer_shape(Norm)
def infer_norm(X: TensorMeta, *, ord: Order, axis: Axes, keepdims: bool) -> TensorMeta:
    count = len(normalize_axes(axis, X.ndim))
    if count not in (1, 2) and (ord, axis) != (None, None):
        raise InvalidArgumentError(f"a norm is over 1 or 2 dims, not {count}; give axis, or use ops.vector_norm")
    if count == 1 and isinstance(ord, str):
        raise InvalidArgumentError(f"attr ord cannot be {ord!r} for vectors: it needs two dims in axis")
    if count == 2 and ord not in MATRIX_ORDERS:
        raise InvalidArgumentError(f"attr ord cannot be {ord} for matrices: it is 'fro', 'nuc', ±1, ±2 or ±inf")
    return infer_vector_norm(X, axis=axis, keepdims=keepdims, ord=ord if isinstance(ord, float) else 2)


@composite(Norm)
def norm(X: Operand, *, ord: Order, axis: Axes, keepdims: bool) -> Operand:
    axes = normalize_axes(axis, X.ndim)
    if ord is None or ord == "fro":
        return ops.vector_norm(X, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and ord != "nuc":
        return ops.vector_norm(X, axis=axes, keepdims=keepdims, ord=ord)
    norms = _matrix_norms(X.astype(accumulator_dtype(X.dtype)), ord, axes).astype(real_dtype(X.dtype))
    return ops.reshape(norms, reduced_shape(X.shape, axes, keepdims))


def _matrix_norms(x: Operand, ord: float | Literal["nuc"], axes: Sequence[int]) -> Operand:
    matrices = ops.transpose(x, (*(axis for axis in range(x.ndim) if axis not in axes), *axes))
    if ord == "nuc":
        return ops.vector_norm(ops.svdvals(matrices), axis=-1, ord=1)
    parts = (
        ops.svdvals(matrices) if abs(ord) == 2 else ops.vector_norm(matrices, axis=-2 if abs(ord) == 1 else -1, ord=1)
    )
    return ops.vector_norm(parts, axis=-1, ord=math.copysign(math.inf, ord))


@samples(Norm)
def norm_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 2)}
    yield {"X": draw(2, 3, domain=NONZERO), "ord": 3, "axis": -1, "keepdims": True}
    for ord in ("nuc", 1, -2, math.inf):
        yield {"X": draw(3, 2, 2, domain=NONZERO), "ord": ord, "axis": (2, 0)}
