"""Activations and normalisation. Where ONNX has a function body too, a native op keeps NaN out of the gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

from opdef import ops
from opdef.core.dims import bounds
from opdef.core.errors import UnimplementedError
from opdef.core.meta import normalize_axis
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads, reads_plainly, site
from opdef.interop.onnx.table.computed import along, check_rank
from opdef.interop.onnx.table.shape import flatten
from opdef.interop.sizes import known_values
from opdef.ops.math.reduction import widened

reads_plainly("Relu", "relu")
reads_plainly("Sigmoid", "sigmoid")
reads_plainly("Softplus", "softplus")
reads_plainly("HardSwish", "hard_swish")


@reads("PRelu", "where")
def prelu(X: Operand, slope: Operand) -> Operand:
    return ops.where(X > 0, X, X * slope)


@reads("LeakyRelu", "leaky_relu")
def leaky_relu(X: Operand, *, alpha: float = 0.01) -> Operand:
    return ops.leaky_relu(X, alpha)


@reads("Elu", "elu")
def elu(X: Operand, *, alpha: float = 1.0) -> Operand:
    return ops.elu(X, alpha)


@reads("Selu", "elu")
def selu(X: Operand, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Operand:
    return gamma * ops.elu(X, alpha)


@reads("HardSigmoid", "hard_sigmoid")
def hard_sigmoid(X: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Operand:
    return ops.hard_sigmoid(X, alpha, beta)


@reads("Gelu", "gelu")
def gelu(X: Operand, *, approximate: Literal["none", "tanh"] = "none") -> Operand:
    return ops.gelu(X, approximate == "tanh")


def _hardmax(x: Operand, axis: int) -> Operand:
    return (along(ops.arange(x.shape[axis]), axis, x.ndim) == ops.argmax(x, axis, keepdims=True)).astype(x.dtype)


def _reads_over_axis(name: str, native: str, apply: Callable[[Operand, int], Operand]) -> None:
    @reads(name, native)
    def read(X: Operand, *, axis: int | None = None) -> Operand | None:
        # Before opset 13, it works on all the dims from the axis on.
        is_old = site().opset < 13
        at = normalize_axis((1 if is_old else -1) if axis is None else axis, X.ndim)
        # ONNX defines it as rounding each step to float16, whose sum overflows only along a longer dim.
        if name == "Softmax" and X.dtype == "float16" and not is_old and bounds(X.shape[at])[1] < 2**15:
            return None
        return ops.reshape(apply(flatten(X, axis=at), 1), X.shape) if is_old and at < X.ndim - 1 else apply(X, at)


_reads_over_axis("Softmax", "softmax", ops.softmax)
_reads_over_axis("LogSoftmax", "log_softmax", ops.log_softmax)
_reads_over_axis("Hardmax", "argmax", _hardmax)


@reads("Dropout", "", ignored="ratio seed")
def dropout(X: Operand, ratio: Operand | None = None, training_mode: Operand | None = None) -> tuple[Operand, Operand]:
    """Not in training mode."""
    if training_mode is not None and ((mode := known_values(training_mode.astype("int64"))) is None or mode.any()):
        raise UnimplementedError("training_mode must be a constant that is false; ops.dropout takes a random key")
    return X, ops.ones(X.shape, "bool" if site().opset >= 10 else X.dtype)


def _moments(x: Operand, axes: Any) -> tuple[Operand, Operand]:
    mean = ops.mean(x, axes, keepdims=True)
    return mean, ops.mean(ops.square(x - mean), axes, keepdims=True)


@reads("BatchNormalization", "batch_norm")
def batch_norm(
    X: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> Any:
    """Training leaves the stored mean and variance alone."""
    axis = min(1, X.ndim - 1)
    stored = [ops.stop_gradient(x) if getattr(x, "kind", None) == "parameter" else x for x in (mean, variance)]
    if not training_mode:
        return ops.batch_norm(X, stored[0], stored[1], scale, bias, epsilon, axis).astype(X.dtype)
    own = [ops.reshape(x, mean.shape) for x in _moments(widened(X), [at for at in range(X.ndim) if at != axis])]
    running = ((old * momentum + new * (1 - momentum)).astype(old.dtype) for old, new in zip(stored, own, strict=True))
    return ops.batch_norm(X, own[0], own[1], scale, bias, epsilon, axis).astype(X.dtype), *running


@reads("InstanceNormalization", "layer_norm")
def instance_norm(X: Operand, scale: Operand, bias: Operand, *, epsilon: float = 1e-5) -> Operand:
    check_rank(X, 3)
    normal = ops.layer_norm(widened(X), epsilon=epsilon, axis=2)
    return (normal * along(scale, 1, X.ndim) + along(bias, 1, X.ndim)).astype(X.dtype)


@reads("LayerNormalization", "layer_norm", ignored="stash_type")
def layer_norm(
    X: Operand, scale: Operand, bias: Operand | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Operand | None:
    shape = X.shape[normalize_axis(axis, X.ndim) :]
    if site().output_count > 1 or any(x.shape != shape for x in (scale, bias) if x is not None):
        return None
    return ops.layer_norm(X, scale, bias, epsilon, axis)


@reads("LpNormalization", "vector_norm")
def lp_normalization(X: Operand, *, axis: int = -1, p: Literal[1, 2] = 2) -> Operand:
    norm = ops.vector_norm(widened(X), axis=axis, keepdims=True, ord=p)
    return (X / ops.where(norm == 0, 1, norm)).astype(X.dtype)


@reads("LRN", "avg_pool2d")
def local_response(X: Operand, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Operand:
    check_rank(X, 2)
    squares = ops.reshape(ops.square(widened(X)), (*X.shape[:2], math.prod(X.shape[2:])))
    means = ops.avg_pool2d(squares, (size, 1), 1, ((size - 1) // 2, size // 2, 0, 0), count_padding=True)
    return (X / (bias + alpha * ops.reshape(means, X.shape)) ** beta).astype(X.dtype)
