"""Calls of the ops of detectors, recurrent networks and quantised models. `cases` has the others."""

import itertools

import numpy as np

from tests.interop.paddle.calls import Weight, case, floats, ints, sizes

x, images, halves = floats(2, 3, 4), floats(2, 4, 3, 5), np.arange(-5, 6, dtype="float32") / 2


def f32(*values):
    return np.array(values, "float32")


def i32(*values):
    return np.array(values, "int32")


for name in ("mish", "selu", "celu", "softsign", "logsigmoid", "tanh_shrink", "hard_shrink", "softshrink"):
    case(name, X=halves)
case("mish", X=halves, threshold=1.0)
case("selu", X=halves, scale=1.5, alpha=0.5)
case("celu", X=halves, alpha=2.0)
case("hard_shrink", X=halves, threshold=1.5)
case("softshrink", X=halves, **{"lambda": 1.25})
case("thresholded_relu", X=halves, threshold=1.0)

case("instance_norm", "Y SavedMean SavedVariance", X=images, Scale=floats(4), Bias=floats(4, seed=1), epsilon=1e-3)
case("instance_norm", "Y SavedMean SavedVariance", X=x)
case("group_norm", "Y Mean Variance", X=images, Scale=floats(4), Bias=floats(4, seed=1), groups=2, epsilon=1e-3)
case("group_norm", "Y Mean Variance", X=floats(2, 3, 2, 6), Bias=floats(6), groups=3, data_layout="NHWC")
case("group_norm", "Y Mean Variance", X=images, groups=1)

for mode, padding, corners in itertools.product(["bilinear", "nearest"], ["zeros", "border", "reflection"], [0, 1]):
    how = {"mode": mode, "padding_mode": padding, "align_corners": bool(corners)}
    case("grid_sampler", "Output", X=images[:, :2], Grid=floats(2, 3, 4, 2) * 1.5, **how)
case("grid_sampler", "Output", X=images[:1, :1], Grid=f32(-0.75, -0.5, -0.25, 0.5).reshape(1, 1, 2, 2), mode="nearest")
case("grid_sampler", "Output", X=floats(1, 2, 2, 3, 4), Grid=floats(1, 2, 1, 3, 3), align_corners=False)

case("size", Input=x)
case("linspace", Start=Weight(f32(-1)), Stop=Weight(f32(2)), Num=sizes(7), dtype=5)
case("linspace", Start=f32(1), Stop=f32(9), Num=i32(4), dtype=3)
case("one_hot_v2", X=ints(2, 0, 3).reshape(1, 3), depth=4)
case("one_hot_v2", X=i32(1, 0), depth_tensor=i32(3))
case("roll", X=x, shifts=ints(1, -6), axis=ints(1, -1))
case("roll", X=x, shifts=ints(5))
case("roll", X=x, ShiftsTensor=ints(-1), axis=ints(2))
case("meshgrid", "Out*3", X=[floats(2), floats(3), floats(1)])
case("gather_nd", X=x, Index=ints(1, 2, 0, 0, 1, 1).reshape(3, 2))
case("scatter", X=x[0], Ids=ints(2, 0), Updates=x[1, :2])
case("scatter", X=x[0], Ids=ints(2, 2, 0)[:, None], Updates=x[1], overwrite=False)
case("where_index", Condition=x > 0.5)
case("masked_select", "Y", X=x, Mask=x > 0.5)
for mask in (0, 1):
    case("select_input", X=[floats(2 + mask), floats(4)], Mask=i32(mask))

# Sizes and bounds that only the run knows.
case("reshape2", "Out XShape", X=x, Shape=i32(0, -1, 2))
case("expand_v2", X=x[:, :1], Shape=i32(2, -1, 3, 4))
case("tile", X=x[0], RepeatTimes=i32(2, 3))
case("fill_constant", ShapeTensor=i32(2, 3), value=1.5, dtype=5)
case("range", Start=ints(7), End=ints(-2), Step=ints(-4))
case("range", Start=f32(0.5), End=f32(2), Step=f32(0.25))
case("top_k_v2", "Out Indices", X=x, K=i32(2))
case("slice", Input=x, StartsTensor=i32(-2, 1), EndsTensor=i32(9, -1), axes=[1, 2], infer_flags=[-1, -1])


def assignment(starts, ends, steps, axes, **given):
    bounds = {"starts": starts, "ends": ends, "steps": steps, "axes": axes}
    lists = {name: ints(*given.pop(name, ())) for name in ("decrease_axes", "none_axes", "shape")}
    case("set_value", Input=x, **{name: ints(*values) for name, values in bounds.items()}, **lists, dtype=5, **given)


assignment([1, 0], [9, -1], [1, 2], [1, 2], ValueTensor=floats(2, 2))
assignment([-1], [0], [-2], [2], ValueTensor=floats(3, 1))
assignment([1], [2], [1], [1], ValueTensor=floats(2, 4), decrease_axes=[1])
assignment([1], [2], [1], [0], ValueTensor=floats(3, 1, 4), decrease_axes=[0], none_axes=[2])
assignment(
    [], [], [1], [2], ValueTensor=floats(2, 3), StartsTensorList=[ints(2)], EndsTensorList=[ints(3)], decrease_axes=[2]
)


def recurrent(mode, layers, directions, lengths=None, hidden=2):
    steps, batch, width = 4, 3, 3
    rows, count = hidden * {"LSTM": 4, "GRU": 3}.get(mode, 1), layers * directions
    widths = [n for at in range(count) for n in (width if at < directions else hidden * directions, hidden)]
    weights = [floats(rows, n, seed=at) for at, n in enumerate(widths)] + [
        floats(rows, seed=n) for n in range(2 * count)
    ]
    states = [floats(count, batch, hidden, seed=at) for at in range(1 + (mode == "LSTM"))]
    inputs = {"Input": floats(steps, batch, width), "PreState": states, "WeightList": [Weight(w / 2) for w in weights]}
    inputs |= {"SequenceLength": i32(*lengths)} if lengths else {}
    attrs = {"mode": mode, "num_layers": layers, "is_bidirec": directions == 2, "is_test": True, "dropout_prob": 0.5}
    case(
        "rnn", f"Out State*{len(states)} Reserve DropoutState", **inputs, **attrs, input_size=width, hidden_size=hidden
    )


recurrent("LSTM", 1, 1)
recurrent("LSTM", 2, 2, [4, 1, 3])
recurrent("GRU", 2, 1)
recurrent("GRU", 1, 2, [2, 4, 0])
recurrent("RNN_TANH", 1, 2)
recurrent("RNN_RELU", 1, 1, [3, 1, 2])
for ends in (True, False):
    tags = {"Input": floats(3, 4, 5), "Transition": floats(5, 5), "Length": ints(3, 1, 2)}
    case("viterbi_decode", "Scores Path", **tags, include_bos_eos_tag=ends)

cells = {"Input": floats(1, 1, 2, 3), "Image": floats(1, 1, 20, 33), "variances": [0.1, 0.1, 0.2, 0.3]}
for options in [
    {"flip": False, "clip": False},
    {"max_sizes": [9.0, 20.0], "aspect_ratios": [2.0, 0.5, 3.0], "flip": True, "clip": True},
    {"max_sizes": [9.0, 20.0], "aspect_ratios": [2.0], "min_max_aspect_ratios_order": True, "flip": False},
    {"aspect_ratios": [1.0, 2.0], "step_w": 8.0, "step_h": 6.0, "offset": 0.25},
    {"step_w": 8.0, "step_h": 0.0},
]:
    case("prior_box", "Boxes Variances", **cells, min_sizes=[4.0, 12.0], **{"aspect_ratios": f32(), **options})
for options in [{"clip": False}, {"flatten_to_2d": True, "step_w": 9.0, "step_h": 6.0, "offset": 0.75}]:
    priors = {"densities": [3, 1], "fixed_sizes": [4.0, 30.0], "fixed_ratios": [1.0, 2.5]}
    case("density_prior_box", "Boxes Variances", **cells, **priors, **options)


def boxes(*shape, seed=0, size=1.0):
    low = abs(floats(*shape, 2, seed=seed)) * np.float32(size / 4)
    return np.concatenate([low, low + abs(floats(*shape, 2, seed=seed + 1)) * np.float32(size / 4) + size / 2], -1)


for options in [{"PriorBoxVar": abs(floats(3, 4)) + 0.1}, {"variance": [0.1, 0.1, 0.2, 0.3], "box_normalized": False}]:
    case("box_coder", "OutputBox", PriorBox=boxes(3), TargetBox=boxes(2), code_type="encode_center_size", **options)
    case("box_coder", "OutputBox", PriorBox=boxes(3), TargetBox=x, code_type="decode_center_size", **options)
for options in [{"PriorBoxVar": abs(floats(2, 4))}, {}]:
    case("box_coder", "OutputBox", PriorBox=boxes(2), TargetBox=x, code_type="decode_center_size", axis=1, **options)
for channels, options in [
    (14, {"conf_thresh": 0.4, "downsample_ratio": 8}),
    (14, {"clip_bbox": False, "scale_x_y": 1.2}),
    (16, {"iou_aware": True, "iou_aware_factor": 0.25, "conf_thresh": 0.5}),
]:
    inputs = {"X": floats(2, channels, 2, 3), "ImgSize": i32([20, 30], [64, 48])}
    case("yolo_box", "Boxes Scores", **inputs, anchors=[4, 6, 39, 15], class_num=2, **options)

OUTPUTS = {"multiclass_nms": "Out", "multiclass_nms2": "Out Index", "multiclass_nms3": "Out Index NmsRoisNum"}
for name, options in [
    ("multiclass_nms", {}),
    ("multiclass_nms", {"score_threshold": 9.0}),
    ("multiclass_nms2", {"background_label": 1, "nms_top_k": 4}),
    ("multiclass_nms3", {"background_label": -1, "keep_top_k": 5, "normalized": False}),
    ("multiclass_nms3", {"nms_threshold": 0.9, "nms_eta": 0.7}),
    ("multiclass_nms3", {"score_threshold": 9.0}),
]:
    attrs = {"score_threshold": -0.5, "nms_top_k": -1, "keep_top_k": -1, "nms_threshold": 0.45, **options}
    case(name, OUTPUTS[name], BBoxes=boxes(2, 9, size=4.0), Scores=floats(2, 3, 9), **attrs)

for options in [
    {"Scale": f32(127), "quant_axis": -1},
    {"Scale": f32(127), "quant_axis": -1, "round_type": 1},
    {"Scale": f32(1.5, 0.5), "quant_axis": 0, "bit_length": 4},
    {"Scale": f32(1, 2, 0, 4, 5, 6), "quant_axis": 1, "round_type": 1},
    {"Scale": f32(1), "quant_axis": -1, "only_observer": True},
]:
    values, zeros = np.append(halves, f32(-300)).reshape(2, 6), np.ones_like(options["Scale"])
    case("quantize_linear", "Y", X=values, ZeroPoint=zeros, is_test=True, **options)
    case("dequantize_linear", "Y", X=values.round(), ZeroPoint=zeros, is_test=True, **options)
case(
    "dequantize_linear",
    "Y",
    X=Weight(np.int8([[-128, 5], [127, 0]])),
    Scale=f32(2, 3),
    ZeroPoint=f32(0, 0),
    quant_axis=1,
)
