"""Cutting a tensor into consecutive pieces."""

import functools
import itertools
import operator

from opdef import (
    Attr,
    Axis,
    DimAttr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    ResourceExhaustedError,
    TensorMeta,
    infer_shape,
    ops,
    samples,
)
from opdef.extend import Array, Gradients, Samples, Shape, normalize_axis, provably_differ
from opdef.ops.shape.index import Index, Span, array_index, indexed_shape
from opdef.ops.views import view_kernel

MAX_SECTIONS = 65_536


class Split(OpMaker, type="split", numpy="numpy.split", linear_in=["X"], moves="copies"):
    """A list of views that cut the input along a dim."""

    X = Input(arg="ary")
    Out = Output(variadic=True)
    indices_or_sections: int | tuple[DimAttr, ...] = Attr(doc="A number of equal pieces, or the positions of the cuts.")
    axis: Axis = Attr(0)


def check_sections(sections: int) -> None:
    if not 1 <= sections <= MAX_SECTIONS:
        kind = InvalidArgumentError if sections < 1 else ResourceExhaustedError
        raise kind(f"the number of sections must be from 1 to {MAX_SECTIONS}, not {sections}")


def _pieces(shape: Shape, cuts: int | Shape, axis: int) -> list[Index]:
    """The basic index of each piece."""
    axis = normalize_axis(axis, len(shape))
    if isinstance(cuts, int):
        cuts = tuple(shape[axis] // cuts * piece for piece in range(1, cuts))
    whole = (Span(None, None, 1),) * axis
    return [(*whole, Span(start, stop, 1)) for start, stop in itertools.pairwise([None, *cuts, None])]


@infer_shape(Split)
def infer_split(X: TensorMeta, *, indices_or_sections: int | Shape, axis: int) -> list[TensorMeta]:
    if not isinstance(indices_or_sections, int):
        pieces = _pieces(X.shape, indices_or_sections, axis)
        return [TensorMeta(indexed_shape(X.shape, index), X.dtype) for index in pieces]
    sections, axis = indices_or_sections, normalize_axis(axis, X.ndim)
    check_sections(sections)
    if provably_differ(X.shape[axis] % sections, 0):
        raise InvalidArgumentError(f"dim {axis} of X has size {X.shape[axis]}, which is no multiple of {sections}")
    return [TensorMeta((*X.shape[:axis], X.shape[axis] // sections, *X.shape[axis + 1 :]), X.dtype)] * sections


@view_kernel(Split)
def split(ctx: KernelContext, X: Array, *, indices_or_sections: int | Shape, axis: int) -> list[Array]:
    return [X[array_index(index, X.shape)] for index in _pieces(X.shape, indices_or_sections, axis)]


class SplitGradOpMaker(GradOpMaker, op=Split):
    def apply(self, op: ForwardOp) -> Gradients:
        if isinstance(op.indices_or_sections, int):
            return {"X": ops.concat(op.grad("Out"), op.axis)}
        # Cuts that are out of order give pieces that overlap.
        pieces = zip(op.grad("Out"), _pieces(op.X.shape, op.indices_or_sections, op.axis), strict=True)
        return {"X": functools.reduce(operator.add, (ops.slice_grad(*piece, op.X.shape) for piece in pieces))}


@samples(Split)
def split_samples(draw: Draw) -> Samples:
    yield {"X": draw(4, 2), "indices_or_sections": 2}
    yield {"X": draw(2, 5), "indices_or_sections": [1, -1], "axis": -1}
    yield {"X": draw(4), "indices_or_sections": [3, 1, 9]}
