"""Gradient descent, plain and with momentum."""

from opdef import Attr, Input, Operand, Output, composite
from opdef.ops.optim.update import STATE_DTYPE, Update, decayed, descended


class Sgd(Update, type="sgd"):
    """A step of gradient descent: `param -= lr * gradient`."""


@composite(Sgd)
def sgd(Param: Operand, Grad: Operand, LearningRate: Operand, *, weight_decay: float) -> Operand:
    return descended(Param, LearningRate, decayed(Param, Grad, weight_decay))


class Momentum(Update, type="momentum"):
    """A step with momentum: `velocity = momentum * velocity + gradient`, then `param -= lr * velocity`."""

    Velocity = Input("*S", dtype=STATE_DTYPE)
    VelocityOut = Output("*S", dtype=STATE_DTYPE, updates=Velocity, arg="velocity")
    momentum: float = Attr(0.9, ge=0, lt=1)
    nesterov: bool = Attr(False, doc="Step along `gradient + momentum * velocity` instead.")


@composite(Momentum)
def descend_with_momentum(
    Param: Operand,
    Grad: Operand,
    LearningRate: Operand,
    Velocity: Operand,
    *,
    weight_decay: float,
    momentum: float,
    nesterov: bool,
) -> tuple[Operand, Operand]:
    grad = decayed(Param, Grad, weight_decay)
    velocity = momentum * Velocity + grad
    return descended(Param, LearningRate, grad + momentum * velocity if nesterov else velocity), velocity
