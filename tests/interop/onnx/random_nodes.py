"""Single nodes with random sizes and attrs, in old and new opsets. A maker returns the op, its inputs and its attrs."""

import random

import numpy as np
from onnx import helper, numpy_helper

OPSETS = [9, 10, 11, 12, 13, 18, 19, 21]


class Chance(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.opset = self.choice(OPSETS)
        self.outputs = 1

    def floats(self, *shape):
        return np.random.default_rng(self.getrandbits(32)).normal(size=shape).astype("float32")

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def flag(self):
        return self.randint(0, 1)

    def since(self, opset, **attrs):
        return attrs if self.opset >= opset else {}

    def passed(self, opset, **lists):
        """As inputs from that opset on, and as attrs before it."""
        return ([np.array(one) for one in lists.values()], {}) if self.opset >= opset else ([], lists)


def window(chance, rank):
    taps = chance.ints(rank, 1, 3)
    attrs = {"kernel_shape": taps, "strides": [chance.randint(1, size) for size in taps]}
    if chance.flag():
        return attrs | {"auto_pad": chance.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return attrs | {"pads": [chance.randrange(size) for size in taps * 2], "dilations": chance.ints(rank, 1, 2)}


def conv(chance):
    rank, groups, op = chance.randint(1, 3), chance.randint(1, 2), chance.choice(["Conv", "ConvTranspose"])
    attrs = window(chance, rank) | {"group": groups}
    if op == "ConvTranspose" and "pads" in attrs:
        attrs["output_padding"] = [chance.randrange(stride) for stride in attrs["strides"]]
    x, filters = chance.floats(2, 2 * groups, *chance.ints(rank, 5, 8)), (2 * groups, 2, *attrs["kernel_shape"])
    return op, [x, chance.floats(*filters), chance.floats(2 * groups)], attrs


def pool(chance):
    rank, op = chance.randint(1, 3), chance.choice(["MaxPool", "AveragePool", "LpPool"])
    attrs = window(chance, rank)
    if "pads" in attrs:
        attrs |= chance.since(18 if op == "LpPool" else 10, ceil_mode=chance.flag())
    if chance.opset < {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}[op] or chance.flag():
        attrs.pop("dilations", None)
    if op == "AveragePool" and not (attrs.get("ceil_mode") and "dilations" in attrs):
        attrs["count_include_pad"] = chance.flag()
    if op == "MaxPool":
        chance.outputs, attrs["storage_order"] = chance.randint(1, 2), chance.flag()
    return op, [chance.floats(2, 2, *chance.ints(rank, 5, 8))], attrs


def resize(chance):
    x, mode = chance.floats(1, 2, *chance.ints(2, 4, 8)), chance.choice(["nearest", "linear"])
    scales = np.array([1, 1, *chance.choices([1, 1.5, 2, 3] + [0.5, 0.7] * (chance.opset > 9), k=2)], "float32")
    if chance.opset < 11:
        return "Upsample" if chance.opset == 9 else "Resize", [x, scales], {"mode": mode}
    attrs = {
        "mode": chance.choice([mode, mode, "cubic"]),
        "nearest_mode": chance.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "coordinate_transformation_mode": chance.choice(
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        ),
    }
    nothing = np.zeros(0, "float32") if chance.opset < 13 else None
    given = [scales] if chance.flag() else [nothing, np.array([1, 2, *chance.ints(2, 1, 12)])]
    return "Resize", [x, nothing, *given], attrs


def pad(chance):
    mode = chance.choice(["constant", "reflect", "edge"])
    inputs, attrs = chance.passed(11, pads=chance.ints(4, -1 if mode == "constant" else 0, 2))
    return "Pad", [chance.floats(4, 5), *inputs], attrs | {"mode": mode}


def slices(chance):
    starts, ends = (chance.choices([*range(-7, 8), 2**62, -(2**62)], k=2) for _ in range(2))
    inputs, attrs = chance.passed(10, starts=starts, ends=ends, axes=chance.sample(range(3), 2))
    steps = [np.array(chance.choices([1, 2, -1, -3], k=2))] * bool(inputs)
    return "Slice", [chance.floats(4, 5, 1), *inputs, *steps], attrs


def over_axes(chance):
    op, x = chance.choice(["Softmax", "LogSoftmax", "Hardmax", "Flatten", "Sum", "Mean", "L2"]), chance.floats(2, 3, 4)
    if op not in ("Sum", "Mean", "L2"):
        return op, [x], {"axis": chance.randrange(3)} if chance.flag() else {}
    inputs, attrs = chance.passed(13 if op == "Sum" else 18, axes=chance.sample(range(3), chance.randint(1, 2)))
    return f"Reduce{op}", [x, *inputs], attrs | {"keepdims": chance.flag()}


def recurrent(chance):
    op, gates = chance.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    attrs = {"direction": chance.choice(["forward", "reverse", "bidirectional"]), "hidden_size": 2}
    sides = 1 + (attrs["direction"] == "bidirectional")
    inputs = [chance.floats(*shape) for shape in [(4, 3, 5), (sides, 2 * gates, 5), (sides, 2 * gates, 2)]]
    optional = [chance.floats(sides, 4 * gates), np.array(chance.ints(3, 1, 4), "int32"), chance.floats(sides, 3, 2)]
    if op == "LSTM":
        optional += [chance.floats(sides, 3, 2), chance.floats(sides, 6)]
    attrs |= {"GRU": {"linear_before_reset": chance.flag()}, "LSTM": {"input_forget": chance.flag()}}.get(op, {})
    chance.outputs = 2 + (op == "LSTM")
    return (
        op,
        inputs + [chance.choice([one, None]) for one in optional],
        attrs | ({"clip": 0.7} if chance.flag() else {}),
    )


def suppression(chance):
    chance.opset = max(chance.opset, 11)
    settings = [np.array([chance.randint(0, 6)]), chance.floats(1) % 1, chance.floats(1)]
    inputs = [abs(chance.floats(2, 9, 4)), chance.floats(2, 3, 9), *settings[: chance.randint(1, 3)]]
    return "NonMaxSuppression", inputs, {"center_point_box": chance.flag()}


def sampling(chance):
    chance.opset = 21
    attrs = {
        "mode": chance.choice(["nearest", "linear", "cubic"]),
        "padding_mode": chance.choice(["zeros", "border", "reflection"]),
        "align_corners": chance.flag(),
    }
    return "GridSample", [chance.floats(2, 2, 4, 5), chance.floats(2, 3, 3, 2)], attrs


def integer_division(chance):
    chance.opset, op = max(chance.opset, 10), chance.choice(["Div", "Mod"])
    inputs = [np.array(chance.ints(8, -9, 9)), np.array(chance.choices([-4, -3, -1, 1, 2, 5], k=8))]
    return op, inputs, {"fmod": chance.flag()} if op == "Mod" else {}


MAKERS = [conv, pool, resize, pad, slices, over_axes, recurrent, suppression, sampling, integer_division]


def random_model(make, seed):
    """A model and its feed. The first input may have symbolic dims, and the others are fed or stored."""
    chance = Chance(seed)
    op, inputs, attrs = make(chance)
    names, outputs = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)], "yzw"[: chance.outputs]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    feed = given if chance.random() < 0.3 else {"x0": given["x0"]}
    shapes = {name: x.shape for name, x in feed.items()}
    if chance.flag():
        shapes["x0"] = [f"d{at}" for at in range(inputs[0].ndim)]
    graph = helper.make_graph(
        [helper.make_node(op, names, list(outputs), **attrs)],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), shapes[n])
            for n, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in given.items() if name not in feed],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", chance.opset)]), feed
