"""RMSNorm as a plugin: it fuses with its neighbours, has a rewrite, and is read from and written to Paddle models."""

from typing import Literal

import opdef
from opdef import Operand, extend, ops


class RmsNorm(opdef.OpMaker, type="rms_norm"):
    """`x / sqrt(mean(x ** 2) + epsilon) * scale`, with the mean over the last dim."""

    X = opdef.Input("... N", dtypes=opdef.FLOATING)
    Scale = opdef.Input("N", dtypes=opdef.FLOATING)
    Out = opdef.Output("... N")
    epsilon: float = opdef.Attr(1e-6, gt=0, doc="Keeps a row of zeros finite.")


# With no kernel, the executor opens the composite and fuses its parts with the ops around it.
@opdef.composite(RmsNorm)
def rms_norm(X: Operand, Scale: Operand, *, epsilon: float) -> Operand:
    return X / ops.sqrt(ops.mean(X * X, axis=-1, keepdims=True) + epsilon) * Scale


@extend.rewrite("multiply")
def fold_gain_into_scale(op: extend.PlannedOp) -> Operand | None:
    """`rms_norm(x, scale) * gain` is `rms_norm(x, scale * gain)`, which multiplies one row by the gain, not all."""
    for normalised, gain in ((op.X, op.Y), (op.Y, op.X)):
        norm = op.source(normalised, RmsNorm, unshared=True)
        if norm and gain.shape in ((), norm.Scale.shape):
            result: Operand = RmsNorm.call(norm.X, norm.Scale * gain, norm.epsilon)
            return result
    return None


@extend.reads("paddle", "rms_norm", outputs=["out"], ignored=["quant_round_type", "quant_max_bound", "quant_min_bound"])
def read_rms_norm(
    x: Operand,
    norm_weight: Operand,
    norm_bias: Operand | None = None,
    *,
    epsilon: float,
    begin_norm_axis: int,
    quant_scale: Literal[-1, 0] = -1,
) -> Operand:
    if extend.normalize_axis(begin_norm_axis, x.ndim, "begin_norm_axis") != x.ndim - 1:
        raise opdef.UnimplementedError("only the last dim can be normalised")
    result: Operand = RmsNorm.call(x, norm_weight, epsilon)
    return result if norm_bias is None else result + norm_bias


@extend.writes("paddle", RmsNorm)
def write_rms_norm(X: Operand, Scale: Operand, *, epsilon: float) -> extend.ForeignOp:
    unquantised = {"quant_scale": -1.0, "quant_round_type": 0, "quant_max_bound": 0.0, "quant_min_bound": 0.0}
    attrs = {"epsilon": epsilon, "begin_norm_axis": X.ndim - 1, **unquantised}
    return extend.ForeignOp("rms_norm", {"x": X, "norm_weight": Scale}, ["out", "residual_out"], attrs)
