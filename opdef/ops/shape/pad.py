"""Extending a tensor past its edges."""

from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from opdef import (
    Attr,
    DimAttr,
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
    kernel,
    ops,
    samples,
)
from opdef.extend import Accepts, Array, Deferred, Gradients, Labels, Samples, all_but, axis_rule, bounds
from opdef.ops.shape.scalar import Scalar, ScalarAttr, scalar_array

Mode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
Widths: TypeAlias = tuple[tuple[Any, Any], ...]
_DIM_SCHEMA = {"type": ["integer", "string"]}
_PAIR_SCHEMA = {"type": "array", "items": _DIM_SCHEMA, "minItems": 1, "maxItems": 2}
_WIDTHS_SCHEMA = {"anyOf": [{"type": "array", "items": _PAIR_SCHEMA}, _PAIR_SCHEMA, _DIM_SCHEMA]}


def _as_pairs(widths: Any) -> Any:
    """NumPy's short forms, `2` and `(1, 2)`, as a list of one pair."""
    widths = widths if isinstance(widths, tuple) else (widths,)
    rows = widths if all(isinstance(row, tuple) for row in widths) else (widths,)
    return tuple(row * 2 if len(row) == 1 else row for row in rows)


class Pad(OpMaker, type="pad", numpy="numpy.pad", moves="pads"):
    """The input with new elements before and after it in each dim."""

    X = Input(arg="array")
    Out = Output()
    pad_width: Annotated[
        tuple[tuple[DimAttr, DimAttr], ...],
        Deferred("BeforeValidator", _as_pairs),
        Deferred("WithJsonSchema", _WIDTHS_SCHEMA),
        Accepts("Any"),
    ] = Attr(doc="A pair (before, after) for each dim; one pair or one number serves them all.")
    mode: Mode = Attr("constant", doc="What the new elements hold, as in `numpy.pad`.")
    constant_values: ScalarAttr = Attr(0, keyword_only=True, doc='One number, for the mode "constant".')


def per_dim(widths: Widths, ndim: int) -> Widths:
    if len(widths) not in (1, ndim):
        raise InvalidArgumentError(f"pad_width has {len(widths)} pairs, but X has {ndim} dims")
    return widths * ndim if len(widths) == 1 else widths


@infer_shape(Pad)
def infer_pad(X: TensorMeta, *, pad_width: Widths, mode: Mode, constant_values: Scalar) -> TensorMeta:
    if any(bounds(width)[1] < 0 for pair in pad_width for width in pair):
        raise InvalidArgumentError(f"pad_width {pad_width} holds a negative width; to crop, use a slice")
    if mode != "constant" and constant_values != 0:
        raise InvalidArgumentError(f"mode {mode!r} takes no constant_values")
    scalar_array(constant_values, X.dtype, "constant_values")
    shape = []
    for axis, (size, (before, after)) in enumerate(zip(X.shape, per_dim(pad_width, X.ndim), strict=True)):
        if mode != "constant" and size == 0 and bounds(before + after)[0] > 0:
            raise InvalidArgumentError(f"dim {axis} of X is empty, so mode {mode!r} has nothing to repeat")
        shape.append(before + size + after)
    return TensorMeta(tuple(shape), X.dtype)


@axis_rule(Pad)
def pad_labels(X: TensorMeta, *, pad_width: Widths, **_: Any) -> Labels:
    widths = per_dim(pad_width, X.ndim)
    dims = all_but([axis for axis, pair in enumerate(widths) if pair != (0, 0)], X.ndim)
    return Labels(X=dims, Out=dims, batched={"pad_width": ((0, 0), *widths)})


@kernel(Pad, backend="any")
def pad(ctx: KernelContext, X: Array, *, pad_width: Widths, mode: Mode, constant_values: Scalar) -> Array:
    widths = per_dim(pad_width, X.ndim)
    if mode == "constant" or not any(map(any, widths)):
        out = ctx.zeros(ctx.out.shape, ctx.out.dtype)
        out[...] = ctx.asarray(scalar_array(constant_values, ctx.out.dtype, "constant_values"))
        out[(*_interior(X.shape, widths), ...)] = X
        return out
    for axis, pair in enumerate(widths):
        if any(pair):
            X = ctx.xp.take(X, ctx.asarray(np.pad(np.arange(X.shape[axis]), pair, mode)), axis=axis)
    return X


def _interior(shape: tuple[Any, ...], widths: Widths) -> tuple[slice, ...]:
    return tuple(slice(before, before + size) for size, (before, _) in zip(shape, widths, strict=True))


class PadGradOpMaker(GradOpMaker, op=Pad):
    def apply(self, op: ForwardOp) -> Gradients:
        grad, widths = op.grad("Out"), per_dim(op.pad_width, op.X.ndim)
        if op.mode == "constant":
            return {"X": grad[_interior(op.X.shape, widths)]}
        for axis, (size, pair) in enumerate(zip(op.X.shape, widths, strict=True)):
            if pair != (0, 0):
                zeros = ops.zero_gradient((*grad.shape[:axis], size, *grad.shape[axis + 1 :]), grad.dtype)
                grad = ops.scatter_add(zeros, Pad.call(ops.arange(size), pair, op.mode), grad, axis)
        return {"X": grad}


@samples(Pad)
def pad_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "pad_width": [(1, 0), (2, 1)], "constant_values": 1}
    yield {"X": draw(2, 3), "pad_width": (1, 4), "mode": "reflect"}
    yield {"X": draw(0, 2), "pad_width": [(0, 0), (1, 1)], "mode": "edge"}
