"""Values that the framework makes from attrs alone."""

from opdef import (
    Attr,
    DimAttr,
    DTypeAttr,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    ShapeAttr,
    TensorMeta,
    infer_shape,
    kernel,
)
from opdef.extend import Array, DimLike, DType, Labels, Shape, axis_rule, format_shape, to_array
from opdef.ops.views import view_kernel


class ZeroGradient(OpMaker, type="zero_gradient", differentiable=False, all_zeros=True, internal=True):
    """The gradient of an output that was not used. It takes no memory, and linear ops skip it.

    Unlike ordinary zeros, it stays zero when multiplied by infinity or NaN.
    """

    Out = Output()
    shape: ShapeAttr = Attr()
    dtype: DTypeAttr = Attr()


@infer_shape(ZeroGradient)
def infer_zero_gradient(*, shape: Shape, dtype: DType) -> TensorMeta:
    if -1 in shape:
        raise InvalidArgumentError(f"shape {format_shape(shape)} has the negative dim -1")
    return TensorMeta(shape, dtype)


@axis_rule(ZeroGradient)
def zero_gradient_labels(*, shape: Shape, dtype: DType) -> Labels:
    return Labels(Out="...", resized=["shape"])


@view_kernel(ZeroGradient)
def zero_gradient(ctx: KernelContext, *, shape: Shape, dtype: DType) -> Array:
    return ctx.xp.broadcast_to(ctx.zeros((), dtype), shape)


class DimValue(OpMaker, type="dim_value", differentiable=False, internal=True):
    """The size of a dim as a scalar, which is what `loss / x.shape[0]` divides by."""

    Out = Output()
    dim: DimAttr = Attr()
    dtype: DTypeAttr = Attr("int64")


@infer_shape(DimValue)
def infer_dim_value(*, dim: DimLike, dtype: DType) -> TensorMeta:
    return TensorMeta((), dtype)


@kernel(DimValue, backend="any")
def dim_value(ctx: KernelContext, *, dim: int, dtype: DType) -> Array:
    return ctx.asarray(to_array(dim, f"the size {dim}", dtype))
