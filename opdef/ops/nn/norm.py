"""Batch and layer normalisation. Half precision is computed in float32."""

from opdef import (
    POSITIVE,
    Attr,
    Draw,
    Input,
    InvalidArgumentError,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    composite,
    infer_shape,
    ops,
    samples,
)
from opdef.extend import Samples, format_shape, normalize_axis, provably_differ, unify_shapes
from opdef.ops.math.reduction import widened
from opdef.ops.nn.windows import NN_DTYPES


class BatchNorm(OpMaker, type="batch_norm"):
    """Batch normalisation: `(x - mean) / sqrt(variance + epsilon) * scale + bias`.

    `mean`, `variance`, `scale` and `bias` have one entry for each channel. Pass stored statistics for inference, or
    those of the batch for training. Gradients flow through the statistics.
    """

    X = Input("*S", dtypes=NN_DTYPES)
    Mean = Input("C", dtypes=NN_DTYPES)
    Variance = Input("C", dtypes=NN_DTYPES, domain=POSITIVE)
    Scale = Input("C", dtypes=NN_DTYPES)
    Bias = Input("C", dtypes=NN_DTYPES)
    Out = Output("*S")
    epsilon: float = Attr(1e-5, ge=0)
    axis: int = Attr(1, doc="The dim of the channels.")


@infer_shape(BatchNorm)
def infer_batch_norm(
    X: TensorMeta,
    Mean: TensorMeta,
    Variance: TensorMeta,
    Scale: TensorMeta,
    Bias: TensorMeta,
    *,
    epsilon: float,
    axis: int,
) -> TensorMeta:
    channels = X.shape[normalize_axis(axis, X.ndim)]
    if provably_differ(channels, Mean.shape[0]):
        raise InvalidArgumentError(f"X has {channels} channels in dim {axis}, but Mean has {Mean.shape[0]}")
    return X


def channel_factor(variance: Operand, scale: Operand, epsilon: float) -> Operand:
    return scale / ops.sqrt(widened(variance) + epsilon)


@composite(BatchNorm)
def batch_norm(
    X: Operand, Mean: Operand, Variance: Operand, Scale: Operand, Bias: Operand, *, epsilon: float, axis: int
) -> Operand:
    channels = (..., *[None] * (X.ndim - 1 - normalize_axis(axis, X.ndim)))
    factor = channel_factor(Variance, Scale, epsilon)
    return ((widened(X) - Mean[channels]) * factor[channels] + Bias[channels]).astype(X.dtype)


@samples(BatchNorm)
def batch_norm_samples(draw: Draw) -> Samples:
    for shape, axis in [((4, 3), 1), ((2, 3, 2, 4), 1), ((2, 4, 3), -1), ((0, 3, 2), 1)]:
        statistics = {"Mean": draw(3), "Variance": draw(3, domain=POSITIVE), "Scale": draw(3), "Bias": draw(3)}
        yield {"X": draw(*shape), **statistics, "axis": axis, "epsilon": 0.01}


class LayerNorm(OpMaker, type="layer_norm"):
    """Layer normalisation: gives the input mean 0 and variance 1 over its last dims, then scales and shifts it."""

    X = Input("*S", dtypes=NN_DTYPES)
    Scale = Input(dtypes=NN_DTYPES, optional=True, doc="Its shape is that of the normalised dims.")
    Bias = Input(dtypes=NN_DTYPES, optional=True, doc="Its shape is that of the normalised dims.")
    Out = Output("*S")
    epsilon: float = Attr(1e-5, ge=0, doc="Added to the variance.")
    axis: int = Attr(-1, doc="The first of the normalised dims, which run to the last.")


@infer_shape(LayerNorm)
def infer_layer_norm(
    X: TensorMeta, Scale: TensorMeta | None, Bias: TensorMeta | None, *, epsilon: float, axis: int
) -> TensorMeta:
    shape = X.shape[normalize_axis(axis, X.ndim) :]
    for slot, given in {"Scale": Scale, "Bias": Bias}.items():
        if given is not None and unify_shapes(given.shape, shape) is None:
            raise InvalidArgumentError(f"{slot} must have shape {format_shape(shape)}, not {format_shape(given.shape)}")
    return X


@composite(LayerNorm)
def layer_norm(X: Operand, Scale: Operand | None, Bias: Operand | None, *, epsilon: float, axis: int) -> Operand:
    x, axes = widened(X), range(normalize_axis(axis, X.ndim), X.ndim)
    centred = x - ops.mean(x, axes, keepdims=True)
    out = centred / ops.sqrt(ops.mean(centred * centred, axes, keepdims=True) + epsilon)
    out = out if Scale is None else out * Scale
    return (out if Bias is None else out + Bias).astype(X.dtype)


@samples(LayerNorm)
def layer_norm_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 5)}
    yield {"X": draw(2, 3, 4), "Scale": draw(3, 4), "Bias": draw(3, 4), "axis": 1, "epsilon": 0.1}
    yield {"X": draw(0, 4), "Bias": draw(4)}
