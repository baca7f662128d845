"""The plugin of examples/rms_norm, against the formula in NumPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.interop.paddle.graph import parse_graph
from tests.backends.lanes import generated_ops
from tests.helpers import build, run
from tests.interop.paddle.legacy import meta, op, write_graph, write_weights

PLUGIN = Path(__file__).parent.parent / "examples/rms_norm/opdef_rms_norm.py"
# As `paddle.incubate.nn.functional.fused_rms_norm` of Paddle 2.6 builds the node.
ATTRS = {
    "epsilon": 0.25,
    "begin_norm_axis": 1,
    "quant_scale": -1.0,
    "quant_round_type": 0,
    "quant_max_bound": 0.0,
    "quant_min_bound": 0.0,
}


@pytest.fixture(autouse=True)
def plugin():
    runpy.run_path(str(PLUGIN), run_name="opdef_rms_norm")


def formula(x, scale, epsilon=1e-6):
    return x * scale / np.sqrt(np.linalg.norm(x, axis=-1, keepdims=True) ** 2 / x.shape[-1] + epsilon)


def test_it_passes_the_checker():
    assert {"second gradient", "paddle format"} <= opdef.testing.check_op("rms_norm", quick=True).passed.keys()


@pytest.mark.usefixtures("compiled")
def test_it_fuses_with_the_ops_before_and_after_it(rng):
    x, scale = rng.normal(size=(64, 32)), rng.normal(size=32)
    arguments = build(lambda x, scale: [ops.tanh(ops.rms_norm(ops.exp(x), scale))], x, scale)
    np.testing.assert_allclose(opdef.Executor().run(*arguments)[0], np.tanh(formula(np.exp(x), scale)), rtol=1e-12)
    plan = opdef.Executor().explain(*arguments)
    assert generated_ops(plan) >= {"exp", "sqrt", "tanh"}, plan
    assert "not compiled" not in plan


@pytest.mark.parametrize(
    ("gain_shape", "is_shared", "products_of_all_rows"),
    [((4,), False, 2), ((), False, 2), ((5, 1), False, 3), ((4,), True, 3)],
)
@pytest.mark.usefixtures("uncompiled")
def test_a_gain_moves_into_the_scale_where_that_saves_work(rng, gain_shape, is_shared, products_of_all_rows):
    def model(x, scale, gain):
        normalised = ops.rms_norm(x, scale, 0.5)
        return [gain * normalised, *[normalised] * is_shared]

    x, scale, gain = rng.normal(size=(5, 4)), rng.normal(size=4), rng.normal(size=gain_shape)
    np.testing.assert_allclose(run(model, x, scale, gain)[0], gain * formula(x, scale, 0.5), rtol=1e-13)
    plan = opdef.Executor().explain(*build(model, x, scale, gain))
    assert plan.count("float64[5, 4] = multiply") == products_of_all_rows, plan


def paddle_model(folder, inputs="x=x norm_weight=w norm_bias=b", **attrs):
    weights = {"b": np.float32([0.5, 0, -0.5, 1]), "w": np.float32([1, 2, 3, 4])}
    nodes = [op("rms_norm", inputs, "out=y residual_out=r", **ATTRS | attrs), op("tanh", "X=y", "Out=z")]
    write_weights(folder / "m.pdiparams", *weights.values())
    rows = meta(-1, 4)
    return write_graph(folder / "m.pdmodel", nodes, {"x": rows}, ["z"], weights, {"y": rows, "z": rows})


def test_it_is_read_from_a_paddle_model_and_written_back(rng, tmp_path):
    program, x = opdef.load(paddle_model(tmp_path)), rng.normal(size=(3, 4)).astype("float32")
    assert [node.type for node in program.ops] == ["rms_norm", "add", "tanh"]
    expected = np.tanh(formula(x, np.arange(1, 5), 0.25) + np.array([0.5, 0, -0.5, 1]))
    np.testing.assert_allclose(opdef.Executor().run(program, {"x": x})[0], expected, atol=1e-6)

    opdef.save(program, tmp_path / "out.pdmodel")
    (node,) = (one for one in parse_graph((tmp_path / "out.pdmodel").read_bytes()).blocks[0] if one.type == "rms_norm")
    assert (node.inputs, list(node.outputs)) == ({"x": ["x"], "norm_weight": ["w"]}, ["out", "residual_out"])
    assert node.attrs == ATTRS


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quant_scale": 0.5}, "attr quant_scale=0.5 is not supported"),
        ({"begin_norm_axis": 0}, "only the last dim"),
        ({"inputs": "x=x norm_weight=w residual=x"}, "input residual is not supported"),
    ],
)
def test_a_node_that_would_mean_something_else_is_refused(tmp_path, changes, message):
    with pytest.raises(opdef.UnimplementedError, match=message):
        opdef.load(paddle_model(tmp_path, **changes))
