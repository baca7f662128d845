"""Published models, beside what Paddle 2.6.2 returned for them, and the networks that Paddle itself exports."""

import numpy as np
import pytest

import opdef
from opdef.interop.paddle.graph import parse_graph
from opdef.interop.paddle.pir import parse_pir
from tests.interop.paddle.legacy import arrays, assert_agree, write_weights

MODELS = ["blazeface", "founding_ops", "mtcnn_pnet", "mtcnn_rnet_fluid", "ppocr_cls_v2", "ppocr_det_v3"]


def expectations(folder):
    return {name: x for path in sorted(folder.glob("expected*.npz")) for name, x in arrays(path).items()}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_paddles_results_also_as_json(name, published, tmp_path):
    folder = published / "models" / name
    program, feed, expected = opdef.load(folder), arrays(folder / "feed.npz"), expectations(folder)
    opdef.save(program, tmp_path / "m.json")
    for one, optimize in [(program, False), (opdef.load(tmp_path / "m.json"), True)]:
        assert_agree(opdef.Executor(optimize=optimize).run(one, feed, list(expected)), list(expected.values()), 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_is_written_again_gives_the_same(name, published, run_file, tmp_path):
    folder = published / "models" / name
    expected = expectations(folder)
    opdef.save(opdef.load(folder), tmp_path / "m.pdmodel", list(expected))
    assert_agree(run_file(tmp_path / "m.pdmodel", arrays(folder / "feed.npz")), list(expected.values()), 1e-4)


def test_sizes_are_inferred_right_through(published):
    detector = opdef.load(published / "models/ppocr_det_v3")
    assert str(detector.var("sigmoid_0.tmp_0").meta) == "float32[N, 1, 32*((H + 31) // 32), 32*((W + 31) // 32)]"
    recogniser = opdef.load(published / "graphs/ppocr_rec_v4.pdmodel")
    assert str(recogniser.var(recogniser.fetch_names[0]).meta) == "float32[N, (W + 3) // 8, 6625]"
    assert all(variable.dtype == "float32" for variable in recogniser.global_block().vars.values())


def test_only_the_model_with_a_wrong_rank_has_warnings(published):
    problems = {name: opdef.validate(published / "models" / name) for name in MODELS}
    (warning,) = problems.pop("mtcnn_pnet")
    assert (warning.severity, warning.message.endswith("(and 2 more like it)")) == ("warning", True)
    assert not any(problems.values())


IMAGES = {
    "ppocr_rec_v4.pdmodel": (2, 3, 48, 100),
    "ppocr_rec_v5.json": (2, 3, 48, 100),
    "ppocr_det_v5.json": (2, 3, 64, 96),
    "slanet_en.pdmodel": (2, 3, 64, 96),
}
# For the norms' factors, so that the image neither fades nor saturates the output.
GAINS = {"ppocr_det_v5.json": 1.0, "slanet_en.pdmodel": 2.0}


def with_random_weights(source, folder, rng):
    """The graph's copy, and a feed for it."""
    (graph := folder / source.name).write_bytes(data := source.read_bytes())
    parsed = (parse_pir if source.suffix == ".json" else parse_graph)(data)

    def plausible(name):
        shape = parsed.declared[name].shape
        if len(shape) > 1:
            return rng.standard_normal(shape) * (2 / (shape[0] if len(shape) == 2 else np.prod(shape[1:]))) ** 0.5
        is_factor = ".w_0" in name or ".w_2" in name
        return rng.normal(is_factor * GAINS.get(source.name, 1.1), 0.02, shape)

    write_weights(graph.with_suffix(".pdiparams"), *(plausible(name).astype("float32") for name in parsed.weights))
    if source.name in IMAGES:
        return graph, {"x": rng.standard_normal(IMAGES[source.name], "float32")}
    return graph, {"token_ids": rng.integers(0, 999, (3, 6)), "length": np.array([6, 2, 4])}


@pytest.mark.parametrize("name", ["lac.pdmodel", "ppocr_det_v5.json", "ppocr_rec_v5.json"])
def test_a_graph_opens(name, published):
    assert opdef.load(published / "graphs" / name).fetch_names


def test_the_table_recogniser_runs_its_loop(published, tmp_path, rng):
    graph, feed = with_random_weights(published / "graphs/slanet_en.pdmodel", tmp_path, rng)
    boxes, tokens = opdef.Executor(optimize=False).run(opdef.load(graph), feed)
    assert (boxes.shape, tokens.shape) == ((2, 501, 4), (2, 501, 30))
    np.testing.assert_allclose(tokens.sum(-1), 1, rtol=1e-5)
    assert np.ptp(tokens[:, -1]) > 0


@pytest.mark.parametrize("name", [*IMAGES, "lac.pdmodel"])
def test_a_graph_with_random_weights(name, published, paddle, request, tmp_path, rng):
    graph, feed = with_random_weights(published / "graphs" / name, tmp_path, rng)
    expected = (request.getfixturevalue("paddle3").predict if graph.suffix == ".json" else paddle.run)(graph, feed)
    assert np.ptp(expected[0], axis=0).max() > 1e-2 * expected[0].max()
    assert_agree(opdef.Executor().run(opdef.load(graph), feed), expected, 1e-4)
    opdef.save(opdef.load(graph), tmp_path / "again.pdmodel")
    assert_agree(paddle.run(tmp_path / "again.pdmodel", feed), expected, 1e-4)


FAMILIES = {
    "resnet18": {},
    "resnext50_32x4d": {},
    "mobilenet_v1": {},
    "mobilenet_v2": {},
    "mobilenet_v3_small": {},
    "squeezenet1_1": {},
    # Paddle can export these only for images of a fixed size.
    "shufflenet_v2_x0_25": {"shape": (None, 3, 64, 96)},
    "shufflenet_v2_swish": {"shape": (None, 3, 64, 96)},
    # Its classifier alone has 500 MB of weights.
    "vgg11": {"batch_norm": True, "num_classes": 0},
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_network_of_paddle_vision(name, paddle, tmp_path, rng):
    graph, feed = tmp_path / "m.pdmodel", {"image": rng.standard_normal((2, 3, 64, 96), "float32")}
    paddle.export(graph, name, **FAMILIES[name])
    program, expected = opdef.load(graph), paddle.run(graph, feed)
    assert opdef.validate(graph) == []
    assert_agree(opdef.Executor().run(program, feed), expected, 1e-4)
    opdef.save(program, graph)
    assert_agree(paddle.run(graph, feed), expected, 1e-4)
