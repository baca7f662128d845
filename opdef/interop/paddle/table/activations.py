"""Activations that have no native op, by their formulas."""

from __future__ import annotations

from dataclasses import replace

from opdef import ops
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import READINGS, reads, written_since


@reads("mish", "softplus tanh")
def read_mish(X: Operand, *, threshold: float = 20.0) -> Operand:
    return X * ops.tanh(ops.where(threshold < X, X, ops.softplus(X)))


@reads("selu", "elu")
def read_selu(X: Operand, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Operand:
    return scale * ops.elu(X, alpha)


@reads("celu", "expm1 where")
def read_celu(X: Operand, *, alpha: float = 1.0) -> Operand:
    return ops.where(X < 0, alpha * ops.expm1(ops.minimum(X, 0) / alpha), X)


@reads("softsign", "abs divide")
def read_softsign(X: Operand) -> Operand:
    return X / (1 + abs(X))


@reads("logsigmoid", "softplus")
def read_logsigmoid(X: Operand) -> Operand:
    return -ops.softplus(-X)


@reads("tanh_shrink", "tanh subtract")
def read_tanh_shrink(X: Operand) -> Operand:
    return X - ops.tanh(X)


@reads("hard_shrink", "where")
def read_hard_shrink(X: Operand, *, threshold: float = 0.5) -> Operand:
    """The threshold itself gives 0; from Paddle 3.1 on, it is kept."""
    return ops.where(abs(X) < threshold if written_since(3, 1) else abs(X) <= threshold, 0, X)


@reads("thresholded_relu", "where")
def read_thresholded_relu(X: Operand, *, threshold: float = 1.0, value: float = 0.0) -> Operand:
    return ops.where(threshold >= X, value, X)


def _soft_shrink(X: Operand, **attrs: float) -> Operand:
    return X - ops.clip(X, -attrs["lambda"], attrs["lambda"])


# Its attr cannot be the name of a Python parameter.
READINGS["softshrink"] = replace(
    READINGS["hard_shrink"], attrs={"lambda": (float, 0.5)}, build=_soft_shrink, native="clip subtract"
)
