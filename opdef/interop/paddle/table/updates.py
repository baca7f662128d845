"""Optimisers. Each is read as its formula on the file's own state; the reader stores what is written to a weight."""

from __future__ import annotations

import math
from typing import Annotated, Literal

from pydantic import Field

from opdef import ops
from opdef.core.dtypes import INTEGER
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import reads
from opdef.ops.optim.sgd import descend_with_momentum, sgd

Off = Literal[False]


def _number(tensor: Operand) -> Operand:
    return ops.reshape(tensor, ())


@reads("increment", "add")
def read_increment(X: Operand, *, step: float = 1.0) -> Operand:
    return X + (math.trunc(step) if X.dtype in INTEGER else step)


@reads("sgd", "multiply subtract", outputs="ParamOut")
def read_sgd(Param: Operand, Grad: Operand, LearningRate: Operand, *, multi_precision: Off = False) -> Operand:
    return sgd(Param, Grad, _number(LearningRate), weight_decay=0)


@reads("momentum", "multiply add subtract", outputs="ParamOut VelocityOut")
def read_momentum(
    Param: Operand,
    Grad: Operand,
    Velocity: Operand,
    LearningRate: Operand,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Literal["", "l2_decay"] = "",
    regularization_coeff: float = 0.0,
    multi_precision: Off = False,
    # Paddle applies another factor on a GPU, and ignores it on the CPU.
    rescale_grad: Annotated[float, Field(ge=1, le=1)] = 1,
) -> tuple[Operand, Operand]:
    decay = regularization_coeff if regularization_method else 0
    return descend_with_momentum(
        Param, Grad, _number(LearningRate), Velocity, weight_decay=decay, momentum=mu, nesterov=use_nesterov
    )


@reads(
    "adam",
    "multiply add sqrt divide",
    outputs="ParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut",
    ignored="lazy_mode min_row_size_to_use_multithread",
)
def read_adam(
    Param: Operand,
    Grad: Operand,
    LearningRate: Operand,
    Moment1: Operand,
    Moment2: Operand,
    Beta1Pow: Operand,
    Beta2Pow: Operand,
    Beta1Tensor: Operand | None = None,
    Beta2Tensor: Operand | None = None,
    EpsilonTensor: Operand | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    multi_precision: Off = False,
    use_global_beta_pow: Off = False,
    amsgrad: Off = False,
) -> tuple[Operand, ...]:
    """Its state stays Paddle's: the mean square and the powers of the betas."""
    first, second, eps = (
        attr if tensor is None else _number(tensor)
        for attr, tensor in ((beta1, Beta1Tensor), (beta2, Beta2Tensor), (epsilon, EpsilonTensor))
    )
    mean = first * Moment1 + (1 - first) * Grad
    mean_square = second * Moment2 + (1 - second) * ops.square(Grad)
    correction = ops.sqrt(1 - _number(Beta2Pow))
    lr = _number(LearningRate).astype(Param.dtype) * correction / (1 - _number(Beta1Pow))
    param = Param - lr * (mean / (ops.sqrt(mean_square) + eps * correction))
    return param, mean, mean_square, first * Beta1Pow, second * Beta2Pow
