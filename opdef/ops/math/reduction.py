"""What reductions share: their attrs, their shape, and the way back to their input's shape."""

from collections.abc import Sequence
from typing import TypeAlias

from opdef import ops
from opdef.core import Attr, Input, Operand, OpMaker, Output
from opdef.core.dims import DimLike, product
from opdef.core.meta import Shape, normalize_axes

Axes: TypeAlias = int | Sequence[int] | None


class Reduction(OpMaker):
    X = Input(arg="a")
    Out = Output()
    axis: Axes = Attr(None, doc="The dims to reduce; None for all.")
    keepdims: bool = Attr(False, keyword_only=True, doc="Keep the reduced dims, with size 1.")


def reduced_shape(shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    axes = normalize_axes(axis, len(shape))
    return tuple(1 if index in axes else dim for index, dim in enumerate(shape) if keepdims or index not in axes)


def reduced_count(shape: Shape, axis: Axes) -> DimLike:
    """How many elements go into each result."""
    return product(shape[index] for index in normalize_axes(axis, len(shape)))


def with_reduced_dims(result: Operand, shape: Shape, axis: Axes) -> Operand:
    """A reduction's result, or its gradient, shaped so that it broadcasts against the input."""
    if result.ndim in (0, len(shape)):
        return result
    return ops.reshape(result, reduced_shape(shape, axis, keepdims=True))
