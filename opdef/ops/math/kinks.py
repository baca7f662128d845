"""The nodes that stand in a gradient where it passes a length, such as a norm, which may be 0."""

import functools

import numpy as np

from opdef import (
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    composite,
    kernel,
    ops,
    samples,
)
from opdef.extend import BOOL, DIFFERENTIABLE, Array, Gradients, Samples, broadcast_shapes


class AtKink(OpMaker, type="at_kink", linear_in=["Value Smooth"], internal=True):
    """`value`, with the derivatives of `smooth`, which equals it. Where `unknown` holds, one in `x` warns."""

    Value = Input("...", dtypes=DIFFERENTIABLE)
    Smooth = Input("...", dtypes=DIFFERENTIABLE, optional=True, doc="By default, `value` itself.")
    X = Input("...", dtypes=DIFFERENTIABLE, mixed_dtypes=True)
    Unknown = Input("...", dtypes=BOOL)
    Out = Output("...")


@composite(AtKink)
def at_kink(Value: Operand, Smooth: Operand | None, X: Operand, Unknown: Operand) -> Operand:
    shape = functools.reduce(broadcast_shapes, (x.shape for x in (Value, Smooth, X, Unknown) if x is not None))
    return Value if Value.shape == shape else ops.broadcast_to(Value, shape)


@samples(AtKink, only=True)
def at_kink_samples(draw: Draw) -> Samples:
    yield {"Value": draw(2, 3), "X": draw(2, 3), "Unknown": np.zeros(3, bool)}


class AtKinkGradOpMaker(GradOpMaker, op=AtKink):
    def apply(self, op: ForwardOp) -> Gradients:
        grad, doubted = op.grad("Out"), op.Unknown.constant_value
        gradients: dict[str, Operand | None] = {"Value": None, "Smooth": None, "X": None}
        if doubted is None or doubted.any():
            gradients["X"] = CheckKink.call(grad, op.Unknown) if op.needs("X") else None
            # A forward derivative is built from this gradient, and may be differentiated in turn.
            grad = AtKink.call(grad, None, op.X, op.Unknown)
        return gradients | {"Value" if op.Smooth is None else "Smooth": grad}


class CheckKink(OpMaker, type="check_kink", linear_in=["X"], internal=True):
    """Zeros, with a warning if `x` is not zero somewhere that `unknown` holds."""

    X = Input("...", dtypes=DIFFERENTIABLE)
    Unknown = Input("...", dtypes=BOOL)
    Out = Output("...")


@kernel(CheckKink, backend="any")
def check_kink(ctx: KernelContext, X: Array, Unknown: Array) -> Array:
    if ctx.xp.any(Unknown) and ctx.xp.any(Unknown & (X != 0)):
        ctx.warn(
            "a second or higher derivative passes through this kink, exactly at 0. Either it does not exist, or opdef "
            "cannot establish it, and the result leaves out the kink's part. A square is exact: write the loss as a "
            "function of `length ** 2`",
            RuntimeWarning,
        )
    return ctx.zeros(*ctx.out)


class CheckKinkGradOpMaker(GradOpMaker, op=CheckKink):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": CheckKink.call(op.grad("Out"), op.Unknown)}


@samples(CheckKink, only=True)
def check_kink_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "Unknown": np.zeros(3, bool)}
