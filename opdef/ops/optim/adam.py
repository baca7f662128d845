"""Adam, which scales each element's step by the size of its recent gradients."""

import math
from collections.abc import Callable
from typing import Annotated, TypeAlias

from opdef import Attr, Domain, Input, Operand, Output, composite, ops, same_as
from opdef.extend import Deferred, is_complex, real_dtype
from opdef.ops.optim.update import STATE_DTYPE, Update, decayed, descended

Decay: TypeAlias = Annotated[float, Deferred("Field", ge=0, lt=1)]
NO_NEGATIVE_PART = Domain(
    "not negative, in either part", lambda x: abs(x.real) + 1j * abs(x.imag) if x.dtype.kind == "c" else abs(x)
)


class Adam(Update, type="adam"):
    """A step of Adam. The real and imaginary parts of a complex parameter count as separate elements."""

    Moment1 = Input("*S", dtype=STATE_DTYPE, doc="The running mean of the gradient.")
    Rms = Input("*S", dtype=STATE_DTYPE, domain=NO_NEGATIVE_PART, doc="The root of the running mean of its square.")
    Step = Input("", dtypes=["int64"], domain=NO_NEGATIVE_PART, doc="How many steps came before.")
    Moment1Out = Output("*S", dtype=STATE_DTYPE, updates=Moment1, arg="moment1")
    RmsOut = Output("*S", dtype=STATE_DTYPE, updates=Rms, arg="rms")
    StepOut = Output("", dtype=same_as(Step), updates=Step, arg="step")
    betas: tuple[Decay, Decay] = Attr((0.9, 0.999), doc="How much of each running mean a step keeps.")
    eps: float = Attr(1e-8, gt=0, allow_inf_nan=False, doc="Added to the root of the mean square.")


@composite(Adam)
def adam(
    Param: Operand,
    Grad: Operand,
    LearningRate: Operand,
    Moment1: Operand,
    Rms: Operand,
    Step: Operand,
    *,
    weight_decay: float,
    betas: tuple[float, float],
    eps: float,
) -> tuple[Operand, ...]:
    grad, step = decayed(Param, Grad, weight_decay), Step + 1
    mean = betas[0] * Moment1 + (1 - betas[0]) * grad
    rms = _by_parts(lambda old, new: _running_rms(old, new, betas[1]), Rms, grad)
    weights = [_total_weight(beta, step.astype(real_dtype(grad.dtype))) for beta in betas]
    direction = _by_parts(lambda m, r: m / (r / ops.sqrt(weights[1]) + eps), mean, rms)
    return descended(Param, LearningRate / weights[0], direction), mean, rms, step


def _running_rms(old: Operand, new: Operand, beta: float) -> Operand:
    """A square that overflowed would stop its element for good. Unlike `hypot`, these ops can be fused."""
    unit = ops.maximum(ops.maximum(old, abs(new)), 1)
    return unit * ops.sqrt(beta * ops.square(old / unit) + (1 - beta) * ops.square(new / unit))


def _total_weight(beta: float, steps: Operand) -> Operand:
    """`1 - beta**steps`, without the cancellation that would cost float32 three digits."""
    return -ops.expm1(steps * (math.log(beta) if beta else -math.inf))


def _by_parts(function: Callable[..., Operand], *values: Operand) -> Operand:
    if not is_complex(values[0].dtype):
        return function(*values)
    return ops.complex(function(*(value.real for value in values)), function(*(value.imag for value in values)))
