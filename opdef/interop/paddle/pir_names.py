"""Paddle 3's name for each op, input and attr of the table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Row(NamedTuple):
    legacy: str
    inputs: list[str] | None
    outputs: list[str] | None
    renamed: Mapping[str, str]
    attrs: Mapping[str, Any]


ROWS: dict[str, Row] = {}
UNUSED = "-"


def _row(names: str, inputs: str | None = None, outputs: str | None = None, renamed: str = "", **attrs: Any) -> None:
    """Declare ops of Paddle 3. Wherever a name changed, it is written `new:legacy`.

    Args:
        inputs: The legacy place of each input, in their order; by default the entry's slots. Of `attr|Slot|ListSlot`,
            a constant takes the attr, a tensor the first slot, and a list of tensors the last.
        outputs: Likewise. Those past the end are scratch.
        renamed: The attrs whose name changed.
        attrs: What the legacy op needs besides.
    """
    slots = [None if text is None else text.split() for text in (inputs, outputs)]
    changes = {new: old for new, _, old in (pair.partition(":") for pair in renamed.split())}
    for name, _, legacy in (pair.partition(":") for pair in names.split()):
        ROWS[name] = Row(legacy or name, slots[0], slots[1], changes, attrs)


_row("abs ceil conj erf floor reciprocal sign sqrt rsqrt square trunc round real imag complex")
_row("sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2 nextafter exp expm1 log log2 log10 log1p")
_row("logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not where")
_row("equal not_equal less_than less_equal greater_than greater_equal isnan:isnan_v2 isinf:isinf_v2")
_row("add:elementwise_add subtract:elementwise_sub multiply:elementwise_mul divide:elementwise_div elementwise_pow")
_row("maximum:elementwise_max minimum:elementwise_min remainder:elementwise_mod floor_divide:elementwise_floordiv")
_row("isfinite:isfinite_v2 add_n:sum assign share_data")
_row("masked_fill:where", "Y Condition X")
_row("assign_out:assign", "X -")
_row("cast", renamed="dtype:out_dtype")
_row("scale", "X scale|ScaleTensor")
_row("clip", "X min|Min max|Max", min=0.0, max=0.0)
_row("pow", "X", renamed="y:factor")
_row("increment", renamed="value:step")

_row("relu relu6 sigmoid silu swish gelu elu selu celu softplus softsign logsigmoid tanh_shrink thresholded_relu")
_row("hardswish:hard_swish hardsigmoid:hard_sigmoid hardtanh:brelu hardshrink:hard_shrink prelu softmax log_softmax")
_row("leaky_relu", renamed="negative_slope:alpha")
_row("softshrink", renamed="threshold:lambda")
_row("mish", renamed="lambda:threshold")
_row("dropout", "X - dropout_prob", renamed="mode:dropout_implementation p:dropout_prob")
_row("batch_norm layer_norm instance_norm group_norm", renamed="data_format:data_layout")
_row("conv2d depthwise_conv2d unfold fold pixel_shuffle channel_shuffle shuffle_channel grid_sample:grid_sampler")
_row("conv2d_transpose depthwise_conv2d_transpose", "Input Filter output_size")
_row("pool2d", "X ksize")
_row("max_pool2d_with_index", renamed="kernel_size:ksize")
_row("nearest_interp:nearest_interp_v2 bilinear_interp:bilinear_interp_v2", renamed="data_format:data_layout")
_row("pad", "X pad_value")
_row("pad3d", "X paddings|Paddings", renamed="pad_value:value")
_row("embedding:lookup_table_v2", renamed="sparse:is_sparse")
_row("rnn", "Input PreState WeightList SequenceLength -", "Out DropoutState State")
_row("viterbi_decode prior_box box_coder yolo_box quantize_linear dequantize_linear")
_row("multiclass_nms3", "BBoxes Scores RoisNum")

_row("full:fill_constant assign_value full_batch_size_like:fill_constant_batch_size_like numel:size linspace")
_row("full_int_array:assign_value", renamed="value:values", shape=(-1,))
_row("assign_value_:assign_value", "-")
_row("full_with_tensor:fill_constant", "value|ValueTensor shape|ShapeTensor|ShapeTensorList")
_row("full_like:fill_any_like", "X value")
_row("arange:range shape")
_row("shape64:shape", dtype=3)
_row("eye", "num_rows num_columns")
_row("one_hot:one_hot_v2", "X depth|depth_tensor")

_row("flatten:flatten_contiguous_range stack unstack unbind flip meshgrid expand_as:expand_as_v2")
_row("reshape:reshape2", "X shape|Shape|ShapeTensor")
_row("squeeze:squeeze2", "X axes")
_row("unsqueeze:unsqueeze2", "X axes|AxesTensor|AxesTensorList")
_row("transpose:transpose2", renamed="perm:axis")
_row("expand:expand_v2", "X shape|Shape|expand_shapes_tensor")
_row("tile", "X repeat_times|RepeatTimes|repeat_times_tensor")
_row("concat", "X axis|AxisTensor")
_row("split", "X sections|SectionsTensorList axis|AxisTensor")
_row("split_with_num:split", "X axis|AxisTensor")
_row("reverse", "X axis")
_row("roll", "X shifts|ShiftsTensor")

_BOUNDS = "starts|StartsTensor|StartsTensorList ends|EndsTensor|EndsTensorList"
_row("slice strided_slice", f"Input {_BOUNDS} strides|StridesTensor|StridesTensorList")
_STEPS = "starts|StartsTensorList ends|EndsTensorList steps|StepsTensorList"
_row("set_value", f"Input {_STEPS}")
_row("set_value_with_tensor:set_value", f"Input ValueTensor {_STEPS}")
_row("gather", "X Index axis|Axis")
_row("index_select", renamed="axis:dim")
_row("take_along_axis", renamed="axis:Axis")
_row("index_sample index_add gather_nd scatter nonzero:where_index masked_select")

_REDUCED = "axis:dim keepdim:keep_dim dtype:out_dtype"
_row("sum:reduce_sum mean:reduce_mean prod:reduce_prod max:reduce_max min:reduce_min", "X dim", renamed=_REDUCED)
_row("amax:reduce_amax amin:reduce_amin any:reduce_any all:reduce_all", renamed=_REDUCED)
_row("mean_all:mean logsumexp p_norm cumprod argsort")
_row("frobenius_norm", "X dim")
_row("argmax:arg_max argmin:arg_min cumsum", "X axis")
_row("topk:top_k_v2", "X k|K")

_row("matmul:matmul_v2", renamed="transpose_x:trans_x transpose_y:trans_y")
_row("bmm mv dot kron einsum trace diagonal diag:diag_v2 diag_embed fill_diagonal_tensor")
_row("inverse det:determinant slogdet:slogdeterminant solve triangular_solve cholesky qr svd eig eigh eigvals")
_row("eigvalsh", renamed="uplo:UPLO")
_row("lstsq", "X Y rcond")
_row("tril:tril_triu", lower=True)
_row("triu:tril_triu", lower=False)
