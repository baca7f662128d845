"""Reordering dims."""

from collections.abc import Sequence

from opdef import (
    Attr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    samples,
)
from opdef.extend import Array, Gradients, Labels, Samples, axis_rule, normalize_axes
from opdef.ops.views import view_kernel


class Transpose(OpMaker, type="transpose", numpy="numpy.transpose", linear_in=["X"], moves="copies"):
    """A view with the dims in another order."""

    X = Input(arg="a")
    Out = Output()
    axes: Sequence[int] | None = Attr(None, doc="The input dim for each output dim; None reverses them.")


def permutation(axes: Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    if axes is not None and len(axes) != ndim:
        raise InvalidArgumentError(f"axes must list all {ndim} dims of X, but it is {list(axes)}")
    return tuple(reversed(range(ndim))) if axes is None else normalize_axes(axes, ndim, "axes")


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


@infer_shape(Transpose)
def infer_transpose(X: TensorMeta, *, axes: Sequence[int] | None) -> TensorMeta:
    return TensorMeta(tuple(X.shape[axis] for axis in permutation(axes, X.ndim)), X.dtype)


@view_kernel(Transpose)
def transpose(ctx: KernelContext, X: Array, *, axes: Sequence[int] | None) -> Array:
    return ctx.xp.permute_dims(X, permutation(axes, X.ndim))


@axis_rule(Transpose)
def transpose_labels(X: TensorMeta, *, axes: Sequence[int] | None) -> Labels:
    order = permutation(axes, X.ndim)
    return Labels(X=(..., *range(X.ndim)), Out=(..., *order), batched={"axes": (0, *(axis + 1 for axis in order))})


class TransposeGradOpMaker(GradOpMaker, op=Transpose):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Transpose.call(op.grad("Out"), inverse(permutation(op.axes, op.X.ndim)))}


@samples(Transpose)
def transpose_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 4), "axes": (1, -1, 0)}
