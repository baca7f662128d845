"""Runs under any Paddle: `python networks.py <folder> [names]` exports small networks in its default format.

Each gets a folder with its files, and with feeds and what Paddle computes for them from those files.
"""

import zlib  # noqa: F401, I001  (Paddle crashes unless this is loaded first.)
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

IS_PADDLE_3 = paddle.__version__.startswith("3")
NETWORKS = {}


def floats(*shape, seed=0):
    return np.random.RandomState([seed, *shape]).standard_normal(shape).astype("float32")


def network(layers=dict, open_dims=(0,), factors=(1,), **feed):
    """The function takes a module that has the layers, and then the feeds.

    Args:
        open_dims: The dims of the feeds that are exported as unknown.
        factors: Paddle runs it once for each, with the feeds times that.
    """

    def register(function):
        NETWORKS[function.__name__] = (function, layers, open_dims, factors, feed)

    return register


@network(
    lambda: {
        "stem": nn.Sequential(nn.Conv2D(3, 4, 3, 2, 1), nn.BatchNorm2D(4), nn.Hardswish()),
        "body": nn.Sequential(
            nn.Conv2D(4, 4, 3, groups=4), nn.ReLU6(), nn.MaxPool2D(2), nn.Conv2DTranspose(4, 4, 2, 2)
        ),
        "norms": nn.Sequential(
            nn.InstanceNorm2D(4), nn.PReLU(4), nn.GroupNorm(2, 4), nn.Mish(), nn.Pad2D([1, 0, 2, 1])
        ),
        "head": nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 3), nn.Softmax()),
    },
    open_dims=(0, 2, 3),
    x=floats(2, 3, 15, 20),
)
def classifier(net, x):
    features = net.norms(net.body(net.stem(x)))
    larger = F.interpolate(features, scale_factor=2) + F.interpolate(features, scale_factor=2, mode="bilinear")
    like = F.interpolate(F.avg_pool2d(x, 3, 2, 1), paddle.shape(features)[2:], mode="bilinear", align_corners=True)
    return net.head(features), larger[:, 0], like[:, 1]


@network(
    lambda: {
        "words": nn.Embedding(7, 8, padding_idx=0),
        "block": nn.TransformerEncoderLayer(8, 2, 8, activation="gelu"),
    },
    open_dims=(0, 1),
    x=np.array([[1, 4, 6, 0], [2, 2, 0, 0], [5, 3, 1, 6]]),
)
def transformer(net, x):
    places = paddle.arange(paddle.shape(x)[1]).astype("float32").unsqueeze(-1)
    mask = paddle.where(x == 0, paddle.full_like(x, -1e4, "float32"), paddle.zeros_like(x, "float32"))
    hidden = net.block(net.words(x) + paddle.sin(places), mask.unsqueeze([1, 2]))
    return hidden.mean(1), hidden.argmax(-1)


@network(x=floats(2, 3, 4), y=floats(2, 3, 4, seed=1))
def arithmetic(net, x, y):
    size, z = x.abs() + 1, paddle.complex(x, y)
    unary = [
        "exp",
        "expm1",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "atan",
        "asinh",
        "erf",
        "floor",
        "ceil",
        "round",
        "trunc",
        "sign",
        "square",
    ]
    nonlinear = [
        "relu",
        "sigmoid",
        "silu",
        "swish",
        "elu",
        "leaky_relu",
        "hardsigmoid",
        "hardtanh",
        "softplus",
        "log_softmax",
        "selu",
        "celu",
    ]
    shrinking = ["softsign", "log_sigmoid", "tanhshrink", "softshrink", "hardshrink", "thresholded_relu"]
    binary = ["subtract", "multiply", "divide", "maximum", "minimum", "remainder", "atan2", "nextafter"]
    tests = ["equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"]
    a, b, i, j = x > 0, y > 0, (x * 9).astype("int64"), (size * 2).astype("int64")
    return [
        paddle.stack([getattr(paddle, name)(x) for name in unary]),
        paddle.stack([getattr(F, name)(x) for name in nonlinear + shrinking]),
        paddle.stack(
            [getattr(paddle, name)(size) for name in ["log", "log2", "log10", "log1p", "sqrt", "rsqrt", "acosh"]]
        ),
        paddle.stack([getattr(paddle, name)(x / size) for name in ["asin", "acos", "atanh"]]),
        paddle.stack([getattr(paddle, name)(x, y) for name in binary]),
        paddle.stack([size**y, size**1.5, size.reciprocal(), x.clip(-0.5, 0.7), paddle.add_n([x, y, x]), 2 - 3 * x]),
        paddle.stack([z.real(), z.conj().imag()]),
        *[getattr(paddle, name)(x.round(), y.round()) for name in tests],
        *[a.logical_and(b), a.logical_or(b), a.logical_xor(b.logical_not()), x.isnan(), x.isinf(), x.isfinite()],
        paddle.stack([i.bitwise_and(j), i.bitwise_or(j), i.bitwise_xor(j.bitwise_not()), i // j, i % j, i * 3 + 1]),
    ]


@network(x=floats(2, 3, 4))
def reductions(net, x):
    names = ["sum", "mean", "prod", "max", "min", "amax", "amin", "logsumexp"]
    return [
        paddle.stack([getattr(paddle, name)(x, [0, 2], keepdim=True) for name in names]),
        paddle.stack([getattr(paddle, name)(x) for name in names]),
        *[(x > 0).any(1), (x > -1).all(), (x > 0).sum(-1), x.argmin(1, keepdim=True), x.argmax(dtype="int32")],
        *[x.cumsum(1), x.cumsum(), x.cumprod(2), x.sort(1), x.argsort(descending=True), *x.topk(2), x.numel()],
        *[paddle.linalg.norm(x, 3, 1), paddle.linalg.norm(x, "fro", [1, 2])],
    ]


@network(x=floats(2, 4, 2, 6), rows=np.array([3, 0]))
def shapes(net, x, rows):
    written = x * 1
    written[:, 1:3, 0] = 5.0
    written[:, 0, :, ::2] = x[:, 3, :, 1::2]
    columns = paddle.to_tensor([[1, 5], [0, 2]])
    return [
        *[x.reshape([0, -1, 3]), x.transpose([0, 3, 1, 2]).flatten(1, 2), x[:, :1].squeeze(1), x[:, ::-1, 1, -4::2]],
        *[*x.split(2, 1), *x.split([1, -1, 2], 3), *x.unbind(2), *x.unstack(2), paddle.concat([x, written], -1)],
        *[x[:, 0].tile([1, 2, 1]), x[:, :1].expand([-1, 2, -1, -1]), x[:, :1].expand_as(x), x.flip([1, 3])],
        *[x.roll([1, -2], [1, 3]), x.roll(5), x.tril(1), x.triu(), x.gather(rows, 1), x.index_select(rows, 3)],
        *[F.one_hot(rows, 5), *paddle.meshgrid(x[0, 0, 0], x[0, :, 1, 0]), x[0, 0].index_sample(columns)],
        *[x[0, 0].take_along_axis(columns, 1), x[0, 0].T.gather_nd(paddle.to_tensor([[4, 1], [0, 0]]))],
        *[F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2), F.unfold(x, 2), F.pad(x, [1, 1, 0, 0], "reflect")],
        *[paddle.eye(2, 3), paddle.full([paddle.shape(x)[0], 2], 1.5), paddle.linspace(0, 1, 4), paddle.assign(x)],
    ]


@network(x=floats(2, 3, 3).astype("float64"))
def matrices(net, x):
    linalg, positive = paddle.linalg, paddle.matmul(x, x, transpose_y=True) + paddle.eye(3, dtype="float64")
    return [
        *[paddle.bmm(x, x), paddle.mv(x[0], x[1, 0]), paddle.dot(x[0], x[1]), paddle.kron(x[0], x[1, :2])],
        *[paddle.einsum("bij,bkj->ki", x, x), x.trace(0, 1, 2), x.diagonal(1, 1, 2), paddle.diag(x[0, 0], 1)],
        *[paddle.diag_embed(x[0]), linalg.inv(x), linalg.det(x), linalg.solve(positive, x[..., :2])],
        *[linalg.cholesky(positive), linalg.triangular_solve(positive, x), linalg.eigvalsh(positive)],
        *[linalg.eigh(positive)[0], linalg.svd(x)[1], linalg.qr(x)[1]],
    ]


@network(
    lambda: {
        "lstm": nn.LSTM(3, 4, 2, "bidirect"),
        "gru": nn.GRU(3, 2, 2, "bidirect"),
        "plain": nn.SimpleRNN(3, 2, time_major=True),
    },
    open_dims=(0, 1),
    x=floats(3, 5, 3),
    lengths=np.array([5, 1, 3]),
)
def recurrent(net, x, lengths):
    whole, (hidden, cell) = net.lstm(x)
    cut, (cut_hidden, cut_cell) = net.lstm(x, sequence_length=lengths)
    return [whole, hidden, cell, cut, cut_hidden, cut_cell, *net.gru(x, sequence_length=lengths), *net.plain(x)]


def loops(net, x):
    count, history = paddle.zeros([1], "int64"), paddle.zeros([paddle.shape(x)[0], 9, 3])
    while count < 9 and x.abs().sum() < 40:
        if x.sum() > 0:  # noqa: SIM108  (Paddle exports the statement.)
            x = net.step(x) * 2
        else:
            x = 1 - x
        history[:, count[0]] = x
        count += 1
    # After no steps, Paddle 2 has a single 0 for the history.
    return x, count, history * paddle.ones([paddle.shape(x)[0], 9, 3])


def branches(net, x):
    y = x * 2
    if x.mean() > 0:
        y, z = y + 1, x.exp()
    elif x.min() < -100:
        z = x * 0
    else:
        y, z = y.tanh(), x - y
    if x.max() > 0:
        y = y * z
    return y, z


def exits(net, x):
    """Branches of different shapes, a `break`, and a variable that only the loop sets."""
    if x.sum() > 0:
        return x[:1] - 1
    for i in range(paddle.shape(x)[0] * 3):
        if x.max() > 6:
            break
        x = x * 1.5 + i.astype("float32")
    count = paddle.zeros([1], "int64")
    while count < 2:
        last = x * count.astype("float32")
        count += 1
    return last


def carries(net, x):
    """Nested loops, variables that change places, and writes in place."""
    a, b, total, i = x, x * 2 + 1, x * 0, paddle.zeros([], "int64")
    while i < (x > 0).sum():
        j = paddle.zeros([], "int64")
        while j <= i:
            total.add_(a * x[j % 2])
            j = j + 1
        a, b, i = b, a, i + 1
    return a, b, total


def selections(net, x):
    count = (x > 0).sum()
    choice = paddle.static.nn.switch_case(count.astype("int32"), {1: lambda: x, 4: lambda: x * 3}, lambda: -x)
    return choice, x[x > 0], x.gather(paddle.nonzero(x[:, 0] > 0)), x[: count // 2], paddle.zeros([count])


# Paddle turns `if` and `while` into ops only in a function that has no decorator.
network(lambda: {"step": nn.Linear(3, 3)}, factors=(1, -1, 50), x=floats(2, 3))(loops)
for function in (branches, exits, carries, selections):
    network(factors=(1, -1), x=floats(2, 3))(function)


@network(x=np.float32([[0.5, -0.5, 1.5, 2.5, 7]]), open_dims=())
def changes(net, x):
    """What some release computes differently from the one before it."""
    row, grid = x[None, None], paddle.to_tensor([[[[-0.75, 0], [-0.25, 0], [0.25, 0]]]])
    shrunk = F.interpolate(row.tile([1, 1, 1, 2]), scale_factor=[1, 0.7])
    whole = x.astype("int64")
    return [
        *[x.round(), F.hardshrink(x), F.grid_sample(row, grid, "nearest"), shrunk, x * 1e-9 == 0],
        *[paddle.divide(whole, whole * 0 + 2), x.masked_fill(x > 1, 3.0), x.astype("float64") * 0.1],
    ]


@network(x=floats(2, 14, 3, 3), image=floats(2, 3, 24, 24), sizes=np.array([[20, 30], [24, 24]], "int32"))
def detector(net, x, image, sizes):
    boxes, scores = paddle.vision.ops.yolo_box(x, sizes, [4, 6, 9, 5], 2, 0.3, 8)
    priors, variances = (one.reshape([-1, 4]) for one in paddle.vision.ops.prior_box(x, image, [6.0], [9.0]))
    deltas = x[:, :8].reshape([0, -1, 4])
    decoded = paddle.vision.ops.box_coder(priors, variances, deltas, "decode_center_size")
    sampled = F.grid_sample(image, x[:, :2].transpose([0, 2, 3, 1]), align_corners=False)
    return [boxes, scores, decoded, sampled, *suppressed(boxes, scores.transpose([0, 2, 1]))]


def suppressed(boxes, scores):
    """As PaddleDetection calls the op, which has no function in Paddle."""
    if IS_PADDLE_3:
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.2, 10, 6, 0.3, False, 1.0, -1)
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    dtypes = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {slot: helper.create_variable_for_type_inference(dtype) for slot, dtype in dtypes.items()}
    attrs = {"score_threshold": 0.2, "nms_top_k": 10, "keep_top_k": 6, "normalized": False, "background_label": -1}
    helper.append_op(type="multiclass_nms3", inputs={"BBoxes": boxes, "Scores": scores}, outputs=outputs, attrs=attrs)
    return list(outputs.values())


class Network(nn.Layer):
    def __init__(self, function, layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_sublayer(name, layer)

    def forward(self, feeds):
        return self.function(self, *feeds)


def export(name, folder):
    function, layers, open_dims, factors, feed = NETWORKS[name]
    paddle.disable_static()
    paddle.seed(0)
    net = Network(function, layers())
    for weight in net.parameters():
        weight.set_value(paddle.uniform(weight.shape, min=0.2 if weight.ndim == 1 else -0.7, max=0.7))
    net.eval()
    specs = [
        paddle.static.InputSpec(
            [None if axis in open_dims else size for axis, size in enumerate(x.shape)], x.dtype, key
        )
        for key, x in feed.items()
    ]
    paddle.jit.save(paddle.jit.to_static(net, [specs], full_graph=True), str(folder / "model"))
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, _, fetches = paddle.static.load_inference_model(str(folder / "model"), executor)
    for at, factor in enumerate(factors):
        scaled = {key: x * factor for key, x in feed.items()}
        np.savez(folder / f"feed{at}.npz", **scaled)
        np.savez(folder / f"expected{at}.npz", *executor.run(program, scaled, fetches))


if __name__ == "__main__":
    for chosen in sys.argv[2:] or NETWORKS:
        export(chosen, Path(sys.argv[1]) / paddle.__version__ / chosen)
