"""Activations and normalisation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from opdef import ops
from opdef.core import Axes
from opdef.core.dims import product
from opdef.core.errors import UnimplementedError
from opdef.core.meta import Shape, normalize_axes, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.layers.norms import group_norm
from opdef.interop.paddle.rules import reads, twin, writes
from opdef.ops.nn.norm import batch_norm, layer_norm
from opdef.ops.nn.windows import Count

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer

for name in ["relu", "sigmoid", "silu"]:
    twin(name)
twin("gelu", approximate=False)
twin("elu", alpha=1.0)
twin("leaky_relu", renamed={"alpha": "slope"}, alpha=0.02)
twin("hard_sigmoid", slope=0.2, offset=0.5)


@reads("softmax", "softmax", ignored="data_format")
def read_softmax(X: Operand, *, axis: int = -1) -> Operand:
    """Without Paddle's floor of about 1e-28 on a probability."""
    return ops.softmax(X, axis if X.ndim else None)


@writes("softmax", "softmax")
def write_softmax(out: Writer, X: Operand, *, axis: Axes) -> Any:
    """Paddle puts a floor of about 1e-28 on a probability."""
    axes = normalize_axes(axis, X.ndim)
    if len(axes) == 1:
        return out.finish("softmax", {"X": X}, axis=axes[0])
    order = [*(dim for dim in range(X.ndim) if dim not in axes), *axes]
    moved, kept = ops.transpose(X, order), X.ndim - len(axes)
    rows = ops.softmax(ops.reshape(moved, (*moved.shape[:kept], product(moved.shape[kept:]))))
    return ops.transpose(ops.reshape(rows, moved.shape), list(map(order.index, range(X.ndim))))


@reads("log_softmax", "log_softmax maximum", ignored="data_format")
def read_log_softmax(X: Operand, *, axis: int = -1) -> Operand:
    """No result is more than 64 below the largest."""
    along = axis if X.ndim else None
    exact = ops.log_softmax(X, along)
    return ops.maximum(exact, ops.max(exact, along, keepdims=True) - 64)


@writes("log_softmax", "reduce_max exp reduce_sum log")
def write_log_softmax(out: Writer, X: Operand, *, axis: Axes) -> Operand:
    """By its formula, as the legacy op stops at -64."""
    shifted = X - ops.max(X, axis, keepdims=True)
    return shifted - ops.log(ops.sum(ops.exp(shifted), axis, keepdims=True))


# Paddle's releases disagree on whether other values of these attrs count, so only the usual ones are read.
Six = Annotated[float, Field(ge=6, le=6)]


@reads("hard_swish", "hard_swish")
def read_hard_swish(
    X: Operand, *, threshold: Six = 6, scale: Six = 6, offset: Annotated[float, Field(ge=3, le=3)] = 3
) -> Operand:
    return ops.hard_swish(X)


@writes("hard_swish", "hard_swish")
def write_hard_swish(out: Writer, X: Operand) -> Any:
    return out.finish("hard_swish", {"X": X}, threshold=6.0, scale=6.0, offset=3.0)


@reads("relu6", "clip")
def read_relu6(X: Operand, *, threshold: Six = 6) -> Operand:
    return ops.clip(X, 0, 6)


@reads("swish", "silu")
def read_swish(X: Operand, *, beta: Annotated[float, Field(ge=1, le=1)] = 1) -> Operand:
    return ops.silu(X)


@reads("softplus", "softplus")
def read_softplus(X: Operand, *, beta: float = 1.0, threshold: float = 20.0) -> Operand:
    return ops.where(X * beta > threshold, X, ops.softplus(X, beta))


@writes("softplus", "softplus")
def write_softplus(out: Writer, X: Operand, *, beta: float) -> Any:
    # Past the threshold Paddle returns x, which from 40 on is exact in float64.
    return out.finish("softplus", {"X": X}, beta=beta, threshold=40.0)


@reads("prelu", "prelu")
def read_prelu(
    X: Operand,
    Alpha: Operand,
    *,
    mode: Literal["all", "channel", "element"] = "all",
    data_format: Literal["NCHW", "NCL", "NC", "NCDHW", "AnyLayout"] = "NCHW",
) -> Operand:
    shapes = {"all": (), "channel": (-1, *[1] * (X.ndim - 2)), "element": X.shape[1:]}
    return ops.prelu(X, ops.reshape(Alpha, shapes[mode]))


@writes("prelu", "prelu")
def write_prelu(out: Writer, X: Operand, Slope: Operand) -> Any:
    per_channel = X.ndim > 1 and Slope.shape == (X.shape[1], *[1] * (X.ndim - 2))
    if X.shape == out.result.shape and (per_channel or Slope.meta.size == 1):
        inputs = {"X": X, "Alpha": ops.reshape(Slope, -1)}
        return out.finish("prelu", inputs, mode="channel" if per_channel else "all", data_format="NCHW")
    return ops.where(X > 0, X, X * Slope)


@reads("dropout", "multiply", ignored="seed fix_seed")
def read_dropout(
    X: Operand,
    *,
    is_test: Literal[True],
    dropout_prob: float = 0.5,
    dropout_implementation: Literal["downgrade_in_infer", "upscale_in_train"] = "downgrade_in_infer",
) -> Operand:
    """At inference only."""
    return X * (1 - dropout_prob) if dropout_implementation == "downgrade_in_infer" else X


@reads("batch_norm", "batch_norm", outputs="Y", ignored="momentum")
def read_batch_norm(
    X: Operand,
    Mean: Operand,
    Variance: Operand,
    Scale: Operand | None = None,
    Bias: Operand | None = None,
    *,
    epsilon: float = 1e-5,
    data_layout: Literal["NCHW", "NHWC"] = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Operand:
    """With stored statistics only. They get no gradient, so fine-tuning leaves them as they are."""
    if not use_global_stats and (trainable_statistics or not is_test):
        raise UnimplementedError("training mode, with the statistics of the batch, is not supported")
    scale, bias = ops.ones_like(Mean) if Scale is None else Scale, ops.zeros_like(Mean) if Bias is None else Bias
    axis = -1 if data_layout == "NHWC" else 1
    return ops.batch_norm(X, ops.stop_gradient(Mean), ops.stop_gradient(Variance), scale, bias, epsilon, axis)


@writes("batch_norm", "batch_norm")
def write_batch_norm(
    out: Writer,
    X: Operand,
    Mean: Operand,
    Variance: Operand,
    Scale: Operand,
    Bias: Operand,
    *,
    epsilon: float,
    axis: int,
) -> Operand:
    if normalize_axis(axis, X.ndim) != 1 or X.ndim > 5 or epsilon > 1e-3:
        return batch_norm(X, Mean, Variance, Scale, Bias, epsilon=epsilon, axis=axis)
    inputs = {"X": X, "Mean": Mean, "Variance": Variance, "Scale": Scale, "Bias": Bias}
    scratch = {slot: out.temporary(Mean.meta) for slot in ("SavedMean", "SavedVariance")}
    outputs = {"Y": out.temporary(X.meta), "MeanOut": Mean, "VarianceOut": Variance, **scratch}
    out.append("batch_norm", inputs, outputs, epsilon=epsilon, data_layout="NCHW", is_test=True, use_global_stats=True)
    return outputs["Y"]


def _shaped(x: Operand | None, shape: Shape) -> Operand | None:
    return x if x is None or x.shape == shape else ops.reshape(x, shape)


@reads("layer_norm", "layer_norm", outputs="Y")
def read_layer_norm(
    X: Operand,
    Scale: Operand | None = None,
    Bias: Operand | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Operand:
    shape = X.shape[begin_norm_axis:]
    return ops.layer_norm(X, _shaped(Scale, shape), _shaped(Bias, shape), epsilon, begin_norm_axis)


@writes("layer_norm", "layer_norm")
def write_layer_norm(
    out: Writer, X: Operand, Scale: Operand | None, Bias: Operand | None, *, epsilon: float, axis: int
) -> Any:
    axis = normalize_axis(axis, X.ndim)
    if axis == 0 or epsilon > 1e-3:
        return layer_norm(X, Scale, Bias, epsilon=epsilon, axis=axis)
    flat = (product(X.shape[axis:]),)
    inputs = {"X": X, "Scale": _shaped(Scale, flat), "Bias": _shaped(Bias, flat)}
    return out.finish("layer_norm", inputs, "Y Mean Variance", epsilon=epsilon, begin_norm_axis=axis)


@reads("instance_norm", "layer_norm", outputs="Y", ignored="momentum")
def read_instance_norm(
    X: Operand, Scale: Operand | None = None, Bias: Operand | None = None, *, epsilon: float = 1e-5
) -> Operand:
    return group_norm(X, X.shape[1], Scale, Bias, epsilon)


@reads("group_norm", "layer_norm", outputs="Y")
def read_group_norm(
    X: Operand,
    Scale: Operand | None = None,
    Bias: Operand | None = None,
    *,
    groups: Count,
    epsilon: float = 1e-5,
    data_layout: Literal["NCHW", "AnyLayout", "NCL", "NCDHW", "NHWC", "NLC", "NDHWC"] = "NCHW",
) -> Operand:
    if data_layout.endswith("C"):
        channels_first = ops.transpose(X, (0, -1, *range(1, X.ndim - 1)))
        return ops.transpose(group_norm(channels_first, groups, Scale, Bias, epsilon), (0, *range(2, X.ndim), 1))
    return group_norm(X, groups, Scale, Bias, epsilon)
