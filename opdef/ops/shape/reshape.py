"""The same elements in another shape."""

from opdef.core import (
    Array,
    Attr,
    Draw,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    Samples,
    ShapeAttr,
    TensorMeta,
    infer_shape,
    samples,
)
from opdef.core.dims import floor_divide, product, provably_differ
from opdef.core.meta import Shape, as_shape, format_shape
from opdef.core.rows import Rows, row_wise
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.views import view_kernel


class Reshape(OpMaker, type="reshape", linear_in=["X"]):
    """The elements, read in row-major order, in another shape. A view where the strides allow."""

    X = Input(arg="a")
    Out = Output()
    shape: ShapeAttr = Attr(doc="One dim may be -1, and takes the size that is left.")


@infer_shape(Reshape)
def infer_reshape(X: TensorMeta, *, shape: Shape) -> TensorMeta:
    refusal = f"X has shape {format_shape(X.shape)}, which cannot become {format_shape(as_shape(shape))}"
    given = product(dim for dim in shape if dim != -1)
    if shape.count(-1) > 1 or (-1 in shape and given == 0):
        raise InvalidArgumentError(f"{refusal}: the size of -1 is ambiguous")
    shape = tuple(floor_divide(X.size, given) if dim == -1 else dim for dim in shape)
    if provably_differ(product(shape), X.size):
        raise InvalidArgumentError(f"{refusal}: it has {X.size} elements")
    return TensorMeta(shape, X.dtype)


@view_kernel(Reshape)
def reshape(ctx: KernelContext, X: Array, *, shape: Shape) -> Array:
    return ctx.xp.reshape(X, ctx.out.shape)


@row_wise(Reshape)
def reshape_rows(X: TensorMeta, *, shape: Shape) -> Rows | None:
    keeps_rows = shape[:1] == X.shape[:1] or (shape[:1] == (-1,) and product(shape[1:]) == product(X.shape[1:]))
    return Rows(resized=["shape"]) if keeps_rows else None


class ReshapeGradOpMaker(GradOpMaker, op=Reshape):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Reshape.call(op.grad("Out"), op.X.shape)}


@samples(Reshape)
def reshape_samples(draw: Draw) -> Samples:
    for given, shape in [((2, 3, 4), (4, 6)), ((3, 4), (2, -1, 3)), ((1, 1), ()), ((0, 3), (3, 0, 2))]:
        yield {"X": draw(*given), "shape": shape}
