"""Products."""

import numpy as np

from opdef import (
    Attr,
    Axes,
    DTypeAttr,
    ForwardOp,
    GradOpMaker,
    KernelContext,
    TensorMeta,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    Combine,
    DType,
    Gradients,
    Labels,
    accumulator_dtype,
    axis_rule,
    common_dtype,
    normalize_axes,
)
from opdef.ops.math.cumulative import flipped, product_before
from opdef.ops.math.reduction import (
    Reduction,
    reduced_count,
    reduced_shape,
    reduction_labels,
    reduction_samples,
    with_reduced_dims,
)
from opdef.ops.math.sum import infer_sum
from opdef.ops.shape.transpose import inverse


class Prod(Reduction, type="prod", numpy="numpy.prod"):
    """The product over some dims. It is 1 if there are no elements.

    It accumulates in double precision. Its gradients are exact at zeros, to any order.
    """

    dtype: DTypeAttr | None = Attr(None, doc="Of the result; by default the input's, or 64 bits for integers.")


infer_shape(Prod)(infer_sum)


@axis_rule(Prod)
def prod_labels(X: TensorMeta, *, axis: Axes, keepdims: bool, dtype: DType | None) -> Labels:
    return reduction_labels(X, axis, keepdims, Combine("prod"))


@kernel(Prod, backend="any")
def prod_over_axes(ctx: KernelContext, X: Array, *, axis: Axes, keepdims: bool, dtype: DType | None) -> Array:
    wide = ctx.in_double(ctx.astype(X, accumulator_dtype(ctx.out.dtype)))
    return ctx.astype(ctx.xp.prod(wide, axis=normalize_axes(axis, X.ndim), keepdims=keepdims), ctx.out.dtype)


class ProdGradOpMaker(GradOpMaker, op=Prod):
    def apply(self, op: ForwardOp) -> Gradients:
        """Each element gets the product of the others. `Out / X` would fail at a zero, and where Out underflows."""
        shape, reduced = op.X.shape, normalize_axes(op.axis, op.X.ndim)
        order = (*reduced, *(axis for axis in range(len(shape)) if axis not in reduced))
        moved = ops.transpose(op.X.astype(common_dtype(op.Out.dtype, np.dtype(float))), order)
        lines = ops.reshape(moved, (reduced_count(shape, reduced), *reduced_shape(shape, reduced, keepdims=False)))
        others = product_before(lines, 0) * flipped(product_before(flipped(lines, 0), 0), 0)
        others = ops.transpose(ops.reshape(others, moved.shape), inverse(order))
        return {"X": with_reduced_dims(op.grad("Out"), shape, op.axis) * others.conj()}


samples(Prod)(reduction_samples)
