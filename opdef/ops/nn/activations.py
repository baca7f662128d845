"""Activations that are defined by other ops. Half precision is computed in float32."""

import math

from opdef import NONZERO, Attr, Input, Operand, OpMaker, Output, composite, ops
from opdef.ops.math.reduction import widened
from opdef.ops.nn.windows import NN_DTYPES


class Activation(OpMaker):
    X = Input("...", dtypes=NN_DTYPES)
    Out = Output("...")


class Rectifier(Activation):
    X = Input("...", dtypes=NN_DTYPES, domain=NONZERO)


class HardSigmoid(Activation, type="hard_sigmoid"):
    """`slope * x + offset`, clipped to [0, 1]."""

    slope: float = Attr(1 / 6)
    offset: float = Attr(0.5)


@composite(HardSigmoid)
def hard_sigmoid(X: Operand, *, slope: float, offset: float) -> Operand:
    return ops.clip(widened(X) * slope + offset, 0, 1).astype(X.dtype)


class HardSwish(Activation, type="hard_swish"):
    """`x * clip(x + 3, 0, 6) / 6`."""


@composite(HardSwish)
def hard_swish(X: Operand) -> Operand:
    x = widened(X)
    return (x * (ops.clip(x + 3, 0, 6) / 6)).astype(X.dtype)


class Silu(Activation, type="silu"):
    """`x * sigmoid(x)`, also called swish."""


@composite(Silu)
def silu(X: Operand) -> Operand:
    x = widened(X)
    return (x * ops.sigmoid(x)).astype(X.dtype)


class Gelu(Activation, type="gelu"):
    """`x` times the standard normal distribution function at `x`."""

    approximate: bool = Attr(False, doc="Use the usual approximation by tanh.")


@composite(Gelu)
def gelu(X: Operand, *, approximate: bool) -> Operand:
    x = widened(X)
    if approximate:
        return (x * ops.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))).astype(X.dtype)
    return (x * (ops.erfc(x * -math.sqrt(0.5)) / 2)).astype(X.dtype)


class Softplus(Activation, type="softplus"):
    """`log(1 + exp(beta * x)) / beta`, without overflow."""

    beta: float = Attr(1.0, gt=0)


@composite(Softplus)
def softplus(X: Operand, *, beta: float) -> Operand:
    return (ops.logaddexp(widened(X) * beta, 0) / beta).astype(X.dtype)


class Elu(Rectifier, type="elu"):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float = Attr(1.0)


@composite(Elu)
def elu(X: Operand, *, alpha: float) -> Operand:
    x, positive = widened(X), X > 0
    # The inner `where` keeps the exponential of a large x, and so its gradient, finite.
    return ops.where(positive, x, alpha * ops.expm1(ops.where(positive, 0, x))).astype(X.dtype)


class LeakyRelu(Rectifier, type="leaky_relu"):
    """`x` where it is positive, and `slope * x` elsewhere."""

    slope: float = Attr(0.01)


@composite(LeakyRelu)
def leaky_relu(X: Operand, *, slope: float) -> Operand:
    return ops.where(X > 0, X, (widened(X) * slope).astype(X.dtype))


class Prelu(Rectifier, type="prelu"):
    """`leaky_relu` with slopes that can be learned. They broadcast against `x`."""

    Slope = Input("...", dtypes=NN_DTYPES)


@composite(Prelu)
def prelu(X: Operand, Slope: Operand) -> Operand:
    return ops.where(X > 0, X, X * Slope)
