"""Computed integers as dims. A tensor with no elements carries them, so they cost no memory."""

from typing import Any

import numpy as np

from opdef import (
    Draw,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    samples,
)
from opdef.extend import INTEGER, Array, OperandLike, Samples, as_dim, as_shape, plain_function


class EmptyOfSizes(OpMaker, type="empty_of_sizes", differentiable=False, internal=True):
    """A tensor with no elements, whose shape is the given sizes and then 0."""

    Sizes = Input(dtypes=INTEGER, doc="A scalar, or a vector of known length.")
    Out = Output(from_values="K")


@infer_shape(EmptyOfSizes)
def infer_empty_of_sizes(Sizes: TensorMeta) -> TensorMeta:
    if Sizes.ndim > 1 or not isinstance(Sizes.size, int):
        raise InvalidArgumentError(f"sizes come from a scalar or a vector of known length, not from {Sizes}")
    return TensorMeta((*as_shape(np.broadcast_to(-1, Sizes.size)), 0), np.dtype(bool))


@kernel(EmptyOfSizes, backend="any")
def empty_of_sizes(ctx: KernelContext, Sizes: Array) -> Array:
    return ctx.zeros((*_checked(ctx.to_host(Sizes)), 0), "bool")


def _checked(sizes: Array) -> tuple[int, ...]:
    found = tuple(sizes.ravel().tolist())
    if min(found, default=0) < 0:
        raise InvalidArgumentError(f"a computed size is {min(found)}, but no size can be negative")
    return found


@samples(EmptyOfSizes, only=True)
def empty_of_sizes_samples(draw: Draw) -> Samples:
    yield {"Sizes": np.array(3, draw.dtype)}


def _sizes(sizes: Operand, ndim: int, kind: str) -> tuple[Any, ...]:
    if sizes.ndim != ndim or sizes.dtype not in INTEGER:
        raise InvalidArgumentError(f"it takes {kind}, but {sizes.name!r} is {sizes.meta}")
    if (known := sizes.constant_value) is not None:
        return _checked(known)
    shape: tuple[Any, ...] = EmptyOfSizes.call(sizes).shape[:-1]
    return shape


@plain_function
def size_from(n: OperandLike) -> Any:
    """Turns a computed integer into a dim, which you can use in any shape. For an eager tensor it gives an int.

    The executor stops to learn such a size, and plans the rest of the run once for each size. A negative size is
    refused.
    """
    return _sizes(n, 0, "one integer")[0] if isinstance(n, Operand) else as_dim(n)


@plain_function
def shape_from(sizes: Operand) -> tuple[Any, ...]:
    """Turns a computed vector of integers into a shape. It is `size_from` for all of its entries at once."""
    if not isinstance(sizes, Operand):
        raise InvalidArgumentError(f"it takes a tensor, not {type(sizes).__name__}")
    return _sizes(sizes, 1, "a vector of integers")
