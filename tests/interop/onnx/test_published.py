"""all-MiniLM-L6-v2, plain and quantised, and the example that uses it. Without a network these tests are skipped."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from numpy.testing import assert_allclose

import opdef
from tests.interop.onnx.models import run, write

EXAMPLE = Path(__file__).parents[3] / "examples" / "sentences.py"
MODELS = ["model", "model_quantized"]


def download(name):
    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    except LocalEntryNotFoundError:
        pytest.skip("the model cannot be downloaded")


def tokens(rng, batch, length):
    return {
        "input_ids": rng.integers(0, 30_000, (batch, length)),
        "attention_mask": (np.arange(length) < rng.integers(1, length + 1, (batch, 1))).astype("int64"),
        "token_type_ids": rng.integers(0, 2, (batch, length)),
    }


def feeds(sizes):
    return [tokens(np.random.default_rng(0), *pair) for pair in sizes]


def check(feeds, plain, quantised):
    """Against ONNX Runtime's results, or the first features of them."""
    programs, executor = [opdef.load(download(name)) for name in MODELS], opdef.Executor()
    for feed, exact, rounded in zip(feeds, plain, quantised, strict=True):
        found = [executor.run(program, feed)[0][..., : exact.shape[-1]] for program in programs]
        assert_allclose(found[0], exact, atol=2e-5, strict=True)
        # A last digit can move a value to the next integer, and later layers amplify that, as they do between ONNX
        # Runtime's own optimisation levels. The test of single stages is the sharp one.
        assert abs(found[1] - rounded).mean() < abs(exact - rounded).mean() / 2


def test_both_models_match_recorded_results():
    """The file has the first 16 features from ONNX Runtime 1.32, for each model and then each size."""
    with np.load(Path(__file__).with_name("minilm.npz")) as file:
        recorded = list(file.values())
    check(feeds([(1, 1), (2, 19)]), recorded[:2], recorded[2:])


def test_both_models_match_at_any_batch_size_and_length(onnxruntime):
    given = feeds([(1, 1), (3, 7), (2, 19), (8, 64), (5, 33), (1, 512)])
    check(given, *([result for (result,) in onnxruntime(download(name), *given)] for name in MODELS))


def test_each_quantised_stage_matches_given_the_same_integers(onnxruntime, rng, tmp_path):
    model, feed = onnx.load(download("model_quantized")), tokens(rng, 3, 40)
    nodes = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    names = [name for node in nodes for name in node.output]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    (expected,) = onnxruntime(write(model, tmp_path), feed)
    # opdef still computes them, but what follows reads ONNX Runtime's.
    for node in model.graph.node:
        node.input[:] = [f"given {name}" if name in names else name for name in node.input]
    given = zip(names, expected[1:], strict=True)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, f"given {name}") for name, x in given)
    found = run(write(model, tmp_path), **feed)
    assert len(found) == 1 + 3 * 24
    for ours, theirs in zip(found, expected, strict=True):
        if theirs.dtype == "uint8":
            steps = abs(ours.astype(int) - theirs)
            assert steps.max() <= 1
            assert steps.mean() < 1e-3
        else:
            assert_allclose(ours, theirs, 1e-5, 1e-5 if theirs.ndim else 0, strict=True)


def test_the_shares_of_words_add_up_to_the_similarity():
    download("model")
    comparer = runpy.run_path(str(EXAMPLE))["Comparer"]()
    shares, blanked, similarity = comparer.shares("the guitar", "music")
    assert sum(share for _, share in shares) == pytest.approx(similarity - blanked, abs=1e-3)
    assert max(shares, key=lambda pair: pair[1])[0] == "guitar"
