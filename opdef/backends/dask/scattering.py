"""The gradient of `take_along_axis`, as in a cross-entropy loss, in a form that can be cut.

It is built as a scatter into the flattened array, which hides that each line only meets its own indices.
"""

from __future__ import annotations

import math

from opdef import ops
from opdef.core import Attr, Input, Operand, OpMaker, Output, ShapeAttr, TensorMeta, composite, infer_shape
from opdef.core.decorators import axis_rule
from opdef.core.dtypes import INTEGER
from opdef.core.labels import Labels, all_but
from opdef.core.meta import Shape
from opdef.core.node import Node
from opdef.core.rewrites import plan_only
from opdef.ops.shape.fill import Arange
from opdef.ops.shape.reshape import Reshape
from opdef.ops.shape.take import ScatterAdd, TakeAlongAxis


@plan_only("scatter_along_axis")
class ScatterAlongAxis(OpMaker):
    Values = Input("*S")
    Indices = Input(dtypes=INTEGER)
    Out = Output()
    axis: int = Attr()
    shape: ShapeAttr = Attr()


@infer_shape(ScatterAlongAxis)
def infer_scatter_along_axis(Values: TensorMeta, Indices: TensorMeta, *, axis: int, shape: Shape) -> TensorMeta:
    return TensorMeta(shape, Values.dtype)


@axis_rule(ScatterAlongAxis)
def scatter_along_axis_labels(Values: TensorMeta, Indices: TensorMeta, *, axis: int, shape: Shape) -> Labels:
    dims = all_but([axis], len(shape))[1:]
    return Labels(Values=dims, Indices=dims, Out=dims, resized=["shape"])


@composite(ScatterAlongAxis)
def scatter_along_axis(Values: Operand, Indices: Operand, *, axis: int, shape: tuple[int, ...]) -> Operand:
    positions = ops.take_along_axis(ops.reshape(ops.arange(math.prod(shape)), shape), Indices, axis)
    return ops.scatter_add(ops.zero_gradient(shape, Values.dtype), positions, Values)


def as_scatter_along_axis(scatter: Node) -> Operand | None:
    """The result of a `scatter_add` node, if that is the composite above."""
    if scatter.schema is not ScatterAdd.schema:
        return None
    target, positions, values = scatter.all_operands()
    take = _made_by(positions, TakeAlongAxis)
    if take is None or take.attrs["axis"] is None or scatter.attrs["axis"] is not None or not target.known_zero:
        return None
    numbered, indices = take.all_operands()
    reshape = _made_by(numbered, Reshape)
    count = reshape and _made_by(reshape.all_operands()[0], Arange)
    counts_all = count and (count.attrs["stop"], count.attrs["step"]) == (None, 1) and numbered.shape == target.shape
    if not counts_all or values.shape != positions.shape:
        return None
    result: Operand = ScatterAlongAxis.call(values, indices, take.attrs["axis"], target.shape)
    return result


def _made_by(value: Operand, op: type[OpMaker]) -> Node | None:
    return value.producer if value.producer and value.producer.schema is op.schema else None
