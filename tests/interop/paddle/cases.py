"""Calls of every legacy op that is read. What Paddle returns for them is in exported/results.npz."""

import itertools

import numpy as np

from tests.interop.paddle import model_cases  # noqa: F401
from tests.interop.paddle.calls import CASES, Weight, case, floats, ints, sizes

__all__ = ["CASES"]

x, y, images, square = floats(2, 3, 4), floats(2, 3, 4, seed=1), floats(1, 2, 5, 6), floats(2, 3, 3, dtype="float64")
positive, unit, z = abs(x[0]) + 0.5, np.tanh(x[0]), square + 1j * square.mT
halves, special = np.arange(-5, 6, dtype="float32") / 2, np.array([1, np.nan, np.inf, -np.inf], "float32")
numerators, divisors = ints(7, -7, 7, -7, 6, 0), ints(2, 2, -2, -2, 3, 5)

for name in ("abs", "ceil", "erf", "exp", "expm1", "floor", "sign", "square", "trunc", "round", "assign", "share_data"):
    case(name, X=halves)
for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "atanh"):
    case(name, X=unit)
for name in ("log", "log10", "log1p", "log2", "reciprocal", "sqrt", "rsqrt", "acosh"):
    case(name, X=positive + 1)
for name in ("exp", "expm1", "log", "log10", "log1p", "log2"):
    case(name, X=ints(1, 2, 7))
for name in ("relu", "sigmoid", "silu", "gelu", "elu", "leaky_relu", "hard_sigmoid", "hard_swish", "relu6", "swish"):
    case(name, X=halves * 3)
for name in ("isfinite_v2", "isinf_v2", "isnan_v2"):
    case(name, X=special)
for name in ("conj", "real", "imag", "abs"):
    case(name, X=z[0])
for name in ("and", "or", "xor"):
    case(f"bitwise_{name}", X=numerators, Y=divisors)
    case(f"logical_{name}", X=x[0] > 0, Y=y[0] > 0)
for name in ("add", "sub", "mul", "div", "max", "min", "mod"):
    case(f"elementwise_{name}", X=x, Y=floats(3), axis=1)
for name in ("div", "floordiv", "mod"):
    case(f"elementwise_{name}", X=numerators, Y=divisors)
for name in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"):
    case(name, X=numerators, Y=ints(6))
for name in ("equal", "not_equal"):
    case(name, X=np.array([1e-9, 0, np.inf, np.nan, 1]), Y=np.array([2e-9, 2e-8, np.inf, np.nan, 1 + 1e-9]))
case("elementwise_sub", X=floats(2), Y=x, axis=0)
case("elementwise_mul", X=x, Y=floats(2, 1, 4), axis=0)
case("elementwise_floordiv", X=numerators.astype("int32"), Y=divisors.astype("int32"))
case("elementwise_floordiv", X=numerators.astype("int32"), Y=sizes(-2))
case("elementwise_floordiv", X=ints(-7), Y=divisors[:, None])
case("elementwise_pow", X=positive, Y=floats(4))
case("bitwise_not", X=numerators)
case("logical_not", X=halves > 0)
case("complex", X=x[0], Y=y[0])
case("nextafter", "out", x=halves, y=halves * 0 + 1)
case("atan2", X1=x[0], X2=y[0])
case("where", Condition=x > 0, X=x, Y=y)
case("sum", X=[x, y, x])
case("scale", X=halves, scale=3.0, bias=0.5, bias_after_scale=False)
case("scale", X=halves, ScaleTensor=floats(1), scale=3.0, bias=0.5)
case("scale", X=numerators, scale=2.5, bias=-1.5)
case("scale", X=halves > 0, scale=2.0)
case("pow", X=positive, factor=1.5)
case("pow", X=positive, FactorTensor=floats(1))
case("clip", X=halves, min=-1.0, max=0.7)
case("clip", X=halves, Max=floats(1) * 0 + 2, min=-1.0, max=0.7)
case("clip", X=numerators, min=-2.0, max=6.0)
case("cast", X=halves, in_dtype=5, out_dtype=3)
case("cast", X=halves, in_dtype=5, out_dtype=0)

case("gelu", X=halves, approximate=True)
case("elu", X=halves, alpha=0.3)
case("leaky_relu", X=halves, alpha=0.3)
case("hard_sigmoid", X=halves, slope=0.4, offset=0.3)
case("softplus", X=halves, beta=2.0, threshold=3.0)
case("softmax", X=x, axis=1)
case("log_softmax", X=x)
case("log_softmax", X=x[0] * 100)
for mode, shape in {"all": (1,), "channel": (3,), "element": (1, 3, 4)}.items():
    case("prelu", X=x, Alpha=Weight(floats(*shape)), mode=mode)
for implementation in ("downgrade_in_infer", "upscale_in_train"):
    case("dropout", "Out Mask", X=x[0], is_test=True, dropout_prob=0.25, dropout_implementation=implementation)
for layout, count in {"NCHW": 2, "NHWC": 6}.items():
    statistics = {slot: Weight(floats(count, seed=seed) ** 2) for seed, slot in enumerate(["Mean", "Variance"])}
    learned = {slot: Weight(floats(count, seed=seed)) for seed, slot in enumerate(["Scale", "Bias"], 2)}
    scratch = "Y MeanOut=Mean VarianceOut=Variance SavedMean SavedVariance"
    case("batch_norm", scratch, X=images, **statistics, **learned, is_test=True, epsilon=5e-4, data_layout=layout)
case("layer_norm", "Y Mean Variance", X=x, Scale=Weight(floats(12)), Bias=Weight(floats(12, seed=1)))
case("layer_norm", "Y Mean Variance", X=x, begin_norm_axis=2, epsilon=5e-4)

SLIDING = [
    {},
    {"strides": [2, 1], "paddings": [1, 2]},
    {"strides": [2, 3], "paddings": [0, 1, 2, 0]},
    {"strides": [2, 2], "paddings": [1, 1], "padding_algorithm": "VALID"},
    {"strides": [2, 2], "padding_algorithm": "SAME"},
]
for sliding in SLIDING:
    case("conv2d", "Output", Input=images, Filter=Weight(floats(2, 2, 3, 2)), dilations=[1, 2], **sliding)
    case("conv2d_transpose", "Output", Input=images, Filter=Weight(floats(2, 1, 3, 3)), dilations=[1, 2], **sliding)
    for kind, exclusive in [("max", True), ("avg", True), ("avg", False)]:
        for ceil_mode in (False, True):
            case(
                "pool2d", X=images, pooling_type=kind, ksize=[3, 3], ceil_mode=ceil_mode, exclusive=exclusive, **sliding
            )
case("depthwise_conv2d", "Output", Input=images, Filter=Weight(floats(4, 1, 3, 3)), groups=2, data_format="AnyLayout")
for name, larger in {"conv2d_transpose": "output_padding", "depthwise_conv2d_transpose": "output_size"}.items():
    extra = {larger: [1, 0] if larger == "output_padding" else [11, 12]}
    case(name, "Output", Input=images, Filter=Weight(floats(2, 1, 2, 2)), groups=2, strides=[2, 2], **extra)
for kind in ("max", "avg"):
    case("pool2d", X=images, pooling_type=kind, ksize=[0, 0], paddings=[1, 1], global_pooling=True)
case("pool2d", X=images, pooling_type="avg", ksize=[3, 4], adaptive=True)
case("pool2d", X=images, pooling_type="avg", ksize=[1, 1], adaptive=True)
case("pool2d", X=images, pooling_type="max", ksize=[2, 2], strides=[3, 3], paddings=[1, 1], ceil_mode=True)
for exclusive, paddings in itertools.product([True, False], [[0, 0], [2, 1], [0, 5, 0, 4]]):
    outside = {"ksize": [1, 1], "strides": [3, 3], "paddings": paddings, "ceil_mode": True, "exclusive": exclusive}
    case("pool2d", X=images, pooling_type="avg", **outside)
for method, (corners, mode) in itertools.product(["nearest", "bilinear"], [(True, 1), (False, 0), (False, 1)]):
    how = {"X": images[:, :1], "interp_method": method, "align_corners": corners, "align_mode": mode}
    case(f"{method}_interp", **how, scale=1.5)
    case(f"{method}_interp_v2", **how, scale=np.array([1.5, 0.7], "float32"))
    case(f"{method}_interp_v2", **how, out_h=7, out_w=1)
    case(f"{method}_interp_v2", **how, out_h=5, out_w=4)
for method, (factor, shape) in itertools.product(
    ["nearest", "bilinear"], [(1.1, (5, 6)), (1.1, (12, 1)), (5 / 6, (6, 12))]
):
    how = {"interp_method": method, "align_corners": False, "align_mode": 0}
    case(f"{method}_interp_v2", X=floats(1, 1, *shape), **how, scale=np.array([factor, factor], "float32"))
case("nearest_interp_v2", X=images, SizeTensor=[sizes(3), sizes(4)], OutSize=sizes(2, 2), interp_method="nearest")
case("bilinear_interp", X=images, SizeTensor=[sizes(3), sizes(4)], OutSize=sizes(2, 2))
case("bilinear_interp_v2", X=images, OutSize=sizes(2, 9), scale=np.array([2, 2], "float32"))
case("bilinear_interp_v2", X=images, Scale=Weight(np.array([0.5, 1.5], "float32")), align_corners=False)
window = {"kernel_sizes": [2, 3], "strides": [2, 2], "paddings": [1, 0, 0, 2], "dilations": [2, 1]}
case("unfold", "Y", X=images, **window)
case("fold", "Y", X=floats(1, 6, 6), output_sizes=[4, 5], **{**window, "paddings": [1, 1, 1, 1]})

for name, scratch in {"": "Out", "2": "Out XShape"}.items():
    case(f"reshape{name}", scratch, X=x, shape=[0, -1, 2])
    case(f"transpose{name}", scratch, X=x, axis=[1, 2, 0])
case("squeeze2", "Out XShape", X=x[:1, :, None], axes=[1, -2])
case("unsqueeze2", "Out XShape", X=x[0], axes=[2, 0])
case("flatten2", "Out XShape", X=x, axis=2)
case("reshape2", "Out XShape", X=x, ShapeTensor=[sizes(0), sizes(-1)], Shape=sizes(24), shape=[4, 6])
case("reshape2", "Out XShape", X=x, Shape=sizes(3, 8), shape=[4, 6])
case("squeeze2", "Out XShape", X=x[:1, :, None])
case("unsqueeze2", "Out XShape", X=x[0], AxesTensor=sizes(-1))
case("flatten_contiguous_range", "Out XShape", X=images, start_axis=1, stop_axis=-2)
case("expand_v2", X=x[0, :, :1], shape=[2, -1, 2])
case("expand_v2", X=x[0, :1], expand_shapes_tensor=[sizes(2), sizes(4)], shape=[-1, -1])
case("expand_as_v2", X=x[0, :1], Y=y, target_shape=[2, 3, 4])
case("tile", X=x[0, :2], repeat_times=[2, 1, 3])
case("tile", X=x, RepeatTimes=sizes(2))
case("flip", X=x, axis=[0, -1])
case("channel_shuffle", X=floats(1, 6, 1, 2), groups=2)
case("pixel_shuffle", X=floats(1, 8, 2, 3), upscale_factor=2)
case("concat", X=[x, y[:, :1]], axis=-2)
case("concat", X=[x, y], AxisTensor=sizes(2))
case("stack", "Y", X=[x, y], axis=-1)
case("split", "Out*2", X=x, num=2, axis=2)
case("split", "Out*3", X=x, sections=[1, -1, 1], axis=2)
case("unstack", "Y*3", X=x, num=3, axis=1)
case("pad", X=x[0], paddings=[1, 0, 2, 1], pad_value=0.5)
for mode in ("constant", "reflect", "replicate", "circular"):
    case("pad3d", X=x[None, None], paddings=[2, 0, 0, 1, 1, 0], mode=mode, value=0.5)
case("pad", X=numerators, paddings=[1, 1], pad_value=1.5)
case("depend", "Out=X", X=halves, Dep=[x])

case("slice", Input=x, axes=[0, 2], starts=[-1, 1], ends=[9, -1], decrease_axis=[0])
case("slice", Input=x, axes=[1], StartsTensorList=[sizes(1)], EndsTensor=sizes(3), starts=[-1], ends=[-1])
case("slice", Input=numerators, axes=[0], starts=[-2], ends=[-1], decrease_axis=[0])
for start, end, stride in [
    (1, 9, 2),
    (-1, 0, -2),
    (4, -7, -1),
    (5, -1, -1),
    (-2, 2**31 - 1, 1),
    (9, -3, -1),
    (2**31 - 1, -1, -2),
    (9, 1, -3),
]:
    case("strided_slice", Input=numerators, axes=[0], starts=[start], ends=[end], strides=[stride], infer_flags=[1])
case("gather", X=x, Index=ints(2, 0, 2), axis=1)
case("gather", X=x, Index=ints(3, 1)[:, None], Axis=sizes(2))
case("index_select", X=x, Index=ints(2, 0), dim=-1)
case("lookup_table_v2", Ids=ints(2, 1, 0, 2).reshape(2, 2), W=Weight(x[0]), padding_idx=np.int64(1))
case("index_add", X=x[0], Index=ints(3, 0, 3), AddValue=y[0, :, :3], axis=1)
case("take_along_axis", "Result", Input=x[0], Index=ints(3, 0, 1)[:, None], Axis=1)
case("take_along_axis", "Result", Input=x[0], Index=ints(3, 0)[None], Axis=1)
case("take_along_axis", "Result", Input=x[0], Index=ints(2, 0, 1, 1).reshape(2, 2), Axis=0)

for name in ("sum", "mean", "prod", "max", "min", "amax", "amin"):
    case(f"reduce_{name}", X=x, dim=[0, -1], keep_dim=True)
for name in ("any", "all"):
    case(f"reduce_{name}", X=x > 0, dim=[0])
case("reduce_sum", X=numerators.astype("int32"), reduce_all=True)
case("reduce_sum", X=x > 0, dim=[1], in_dtype=0, out_dtype=3)
case("reduce_prod", X=divisors.astype("int32"))
case("mean", X=x)
case("logsumexp", X=x, axis=[1], keepdim=True)
case("arg_max", X=x, axis=np.int64(1), keepdims=True, dtype=2)
case("arg_min", X=x, axis=np.int64(0), flatten=True, dtype=3)
case("cumsum", X=x, axis=1, reverse=True)
case("cumsum", X=x, flatten=True)
case("cumprod", X=x, dim=1)
case("argsort", "Out Indices", X=x, axis=1, descending=True)
case("top_k_v2", "Out Indices", X=x, k=2)
case("top_k_v2", "Out Indices", X=numerators, K=sizes(4), axis=0)
case("top_k_v2", "Out Indices", X=x, k=2, axis=1, largest=False)
for order in (0.0, 1.0, 3.0, np.inf, -np.inf):
    case("p_norm", X=x, porder=order, axis=1, keepdim=True)
case("p_norm", X=x, asvector=True, axis=-1)
case("frobenius_norm", X=x, dim=[1, 2])

case("shape", Input=x)
case("fill_constant", shape=np.array([2, 1]), dtype=3, value=2.0**24, str_value="16777217")
case("fill_constant", ShapeTensor=sizes(3), shape=np.array([2]), dtype=6, value=0.1)
case("fill_constant", ValueTensor=floats(1), ShapeTensorList=[sizes(2)], dtype=5)
case("fill_constant_batch_size_like", Input=x, shape=[2, -1], input_dim_idx=1, output_dim_idx=1, value=1.5)
case("fill_any_like", X=x[0], value=2.5, dtype=2)
case("fill_zeros_like", X=numerators)
case("assign_value", shape=[2, 1], dtype=5, fp32_values=np.array([0.1, 2], "float32"))
case("range", Start=sizes(7), End=sizes(0), Step=sizes(-3))
for dtype, bounds in itertools.product(["float32", "float64"], [(0, 2.1, 0.3), (9, 0, -0.01)]):
    limits = {slot: Weight(np.array([one], dtype)) for slot, one in zip(["Start", "End", "Step"], bounds, strict=True)}
    case("range", **limits, op_namescope=str(bounds))  # The attr gives the case a name of its own.
case("eye", num_rows=np.int64(2), num_columns=np.int64(3), dtype=5)

symmetric = square @ square.mT + np.eye(3)
case("matmul", X=x, Y=y, transpose_X=True, alpha=0.5)
case("matmul_v2", X=x, Y=y[0], trans_y=True)
case("matmul_v2", X=x, Y=y[0, 0])
case("bmm", X=x, Y=y.mT)
case("mul", X=images, Y=floats(30, 2), x_num_col_dims=2)
case("kron", X=x[0, :2], Y=y[0, 0, :2])
case("dot", X=x[0], Y=y[0])
case("einsum", "Out InnerCache*2 XShape*2", Operands=[x, y], equation="bij,bkj->ki")
case("fill_diagonal_tensor", X=x, Y=floats(2, 3), offset=np.int64(1), dim1=1, dim2=2)
case("diagonal", Input=x, offset=-1, axis1=1, axis2=2)
case("diag_embed", Input=x[0, :2, :2], offset=1)
case("trace", Input=x, offset=1, axis1=1, axis2=2)
case("tril_triu", X=x, diagonal=-1, lower=True)
case("tril_triu", X=x, diagonal=1, lower=False)
case("inverse", "Output", Input=square)
case("determinant", Input=square)
case("slogdeterminant", Input=square)
case("solve", X=square, Y=square[..., :2] + 1)
case("solve", X=square, Y=square[..., 0] + 1)
case("triangular_solve", X=symmetric, Y=square[..., :2], upper=False, transpose=True)
case("triangular_solve", X=symmetric, Y=square[..., :2], upper=True, unitriangular=True)
case("cholesky", X=symmetric, upper=True)
case("eigh", "Eigenvalues Eigenvectors", fetch="Eigenvalues", X=z, UPLO="U")
case("eigvalsh", "Eigenvalues Eigenvectors", X=square, is_test=True)
case("eig", "Eigenvalues Eigenvectors", fetch="Eigenvalues", X=np.triu(square))
case("eigvals", X=square[:, :2, :2])
case("svd", "U S VH", fetch="S", X=x)
case("qr", "Q R", X=x.mT, mode="complete")
case("lstsq", "Solution Residuals Rank SingularValues", X=square.reshape(6, 3), Y=square.reshape(6, 3)[::-1, :2])
rotation = np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3
for name, values, vectors in [("eigh_grad", square[0, 0], rotation), ("eig_grad", z[0, 0], rotation * [1, 1j, -1])]:
    turned = vectors @ (1 - np.eye(3) + np.tri(3))
    spectrum = {"Eigenvalues": values, "Eigenvectors": vectors}
    case(name, "X@GRAD", **spectrum, **{"Eigenvalues@GRAD": values**2, "Eigenvectors@GRAD": turned})
u, vh = np.linalg.qr(x[0].T.astype(float)).Q, rotation
factors = {"X": (u * [3, 2, 0.5]) @ vh, "U": u, "S": np.array([3, 2, 0.5]), "VH": vh, "S@GRAD": square[0, 0]}
case("svd_grad", "X@GRAD", **factors, full_matrices=False)
case("svd_grad", "X@GRAD", **factors, **{"U@GRAD": y[0].T.astype(float), "VH@GRAD": square[1]}, full_matrices=False)
span = {"Input": x, "axes": [2], "starts": [1], "ends": [9], "infer_flags": [1], "decrease_axis": []}
case("slice_grad", "Input@GRAD", **span, **{"Out@GRAD": y[..., 1:]})
case("strided_slice_grad", "Input@GRAD", **span, strides=[2], **{"Out@GRAD": y[..., :2]})
for method, height in itertools.product(["nearest", "bilinear"], [1, 7]):
    how = {"interp_method": method, "align_corners": False, "align_mode": 0, "data_layout": "NCHW"}
    size = {"out_d": -1, "out_h": height, "out_w": 4, "scale": np.array([], "float32")}
    case(f"{method}_interp_v2_grad", "X@GRAD", X=images, **how, **size, **{"Out@GRAD": floats(1, 2, height, 4)})

# Other names, mostly older ones, of ops above.
case("grad_add", X=x, Y=y[0])
case("minus", X=x, Y=y)
case("brelu", X=halves, t_min=-1.0, t_max=0.7)
case("transfer_dtype", X=halves, in_dtype=5, out_dtype=3)
case("fill_zeros_like2", X=numerators, dtype=5)
case("reverse", X=x, axis=[0, -1])
case("expand", X=x[0], expand_times=[2, 3])
case("shuffle_channel", X=floats(1, 6, 1, 2), group=2)
case("unbind", "Out*3", X=Weight(x), axis=-2)
case("lookup_table", Ids=ints(2, 1, 0, 2).reshape(2, 2, 1), W=Weight(x[0]), padding_idx=np.int64(1))
case("index_sample", X=x[0], Index=ints(3, 0, 1, 1, 2, 0).reshape(3, 2))
case("top_k", "Out Indices", X=x, k=2)
case("mv", X=x[0], Vec=y[0, 0])
case("diag_v2", X=x[0], offset=1)
case("diag_v2", X=x[0, 0], offset=-1)
case("diag_v2", X=numerators, offset=2, padding_value=1.5)
case("max_pool2d_with_index", "Out Mask", X=images, ksize=[3, 2], strides=[2, 2], paddings=[1, 0])
case("max_pool2d_with_index", "Out Mask", X=images, ksize=[1, 1], adaptive=True)
case("max_pool2d_with_index", "Out Mask", X=images, ksize=[2, 2], global_pooling=True)

case("increment", "Out=X", X=Weight(ints(4)), step=2.5)
step = {"Param": Weight(x[0]), "Grad": y[0], "LearningRate": Weight(np.array([0.1], "float32"))}
case("sgd", "ParamOut=Param", **step)
for options in [{}, {"use_nesterov": True, "regularization_method": "l2_decay"}]:
    slots = "ParamOut=Param VelocityOut=Velocity"
    case("momentum", slots, **step, Velocity=Weight(x[1]), mu=0.8, regularization_coeff=0.3, **options)
powers = {f"Beta{i}Pow": Weight(np.array([power], "float32")) for i, power in [(1, 0.64), (2, 0.81)]}
state = {"Moment1": Weight(x[1]), "Moment2": Weight(positive), **powers}
slots = " ".join(f"{slot}Out={slot}" for slot in ["Param", *state])
case("adam", slots, **step, **state, beta1=0.8, beta2=0.9, epsilon=0.1)
tensors = {"Beta1Tensor": 0.7, "Beta2Tensor": 0.6, "EpsilonTensor": 0.5}
case("adam", slots, **step, **state, **{slot: np.array([value], "float32") for slot, value in tensors.items()})
