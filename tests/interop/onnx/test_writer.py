"""Saving a program as an ONNX model."""

import errno

import numpy as np
import onnx
import pytest

import opdef
from opdef import extend, ops
from opdef.core import limits
from opdef.interop.onnx import serializing
from tests.helpers import build
from tests.interop.onnx.models import parse, write
from tests.interop.onnx.runtimes import assert_same, saved

X = np.float32([-1, 0.25, 3])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def save_call(function, path, *arrays):
    program, feed, outputs = build(function, *arrays)
    saved(program, path, outputs)
    return feed


def declared(values):
    return {one.name: [dim.dim_param or dim.dim_value for dim in one.type.tensor_type.shape.dim] for one in values}


def test_names_and_dims_stay_and_what_the_outputs_do_not_need_goes(path, runtime):
    with opdef.program_guard(program := opdef.Program()):
        labels, x = opdef.data("labels", ["B"], "float32"), opdef.data("tmp_0", ["B", 3], "float32")
        score = x @ opdef.parameter("größe/w:0", X) / labels.shape[0]
        opdef.optim.Adam().minimize(ops.sum((score - labels) ** 2))
    graph = onnx.load(saved(program, path, [score], {"größe/w:0": 2 * X})).graph
    assert (declared(graph.input), declared(graph.output)) == ({"tmp_0": ["B", 3]}, {score.name: ["B"]})
    assert [one.name for one in graph.initializer] == ["größe/w:0"]
    assert_same(runtime(path, {"tmp_0": np.stack([X, -X])})[0], [np.float32([X @ X, -X @ X])], 1e-6)


def test_any_variable_may_be_an_output_and_more_than_once(path, runtime):
    def outputs(x):
        twice = x * 2
        return [x, opdef.parameter("w", X + 1), opdef.constant(X + 2), twice, ops.stop_gradient(twice), twice]

    feed = save_call(outputs, path, X)
    expected = [X, X + 1, X + 2, 2 * X, 2 * X, 2 * X]
    assert_same(runtime(path, feed)[0], expected, 0)
    assert_same(opdef.Executor().run(opdef.load(path), feed), expected, 0)


def test_a_loop_stacks_only_what_is_read(path, runtime):
    feed = save_call(lambda xs: opdef.scan(lambda c, x: (c + x, (-c, c * x)), xs[0], xs)[1][1], path, X)
    (loop,) = [node for node in onnx.load(path).graph.node if node.op_type == "Loop"]
    assert len(loop.output) == 2
    assert_same(runtime(path, feed)[0], [np.float32([1, -0.5, -5.25])], 0)


def test_every_op_without_a_form_is_named_once_with_its_count(path):
    def results(x):
        in_a_loop = opdef.scan(lambda c, row: (c + ops.gammaln(row), None), x[0], x)[0]
        return [ops.inv(ops.inv(x)), ops.eigvalsh(x), abs(x * 1j), in_a_loop, ops.sum(ops.unique(x, 0)) / x.shape[0]]

    with pytest.raises(opdef.UnimplementedError) as caught:
        save_call(results, path, np.eye(2))
    assert str(caught.value).splitlines() == [
        f"cannot save {path}: these ops have no ONNX form:",
        "  scan: it needs gammaln: ONNX has no such op (1 op)",
        "  inv: ONNX has no such op (2 ops)",
        "  eigvalsh: it needs eigh: ONNX has no such op (1 op)",
        "  multiply: ONNX has no arithmetic on complex numbers (1 op)",
        "  abs: ONNX has no arithmetic on complex numbers (1 op)",
        "  unique_all: ONNX does not order NaN, so along an axis only integers can be written (1 op)",
    ]
    assert list(path.parent.iterdir()) == []


def test_a_training_step_or_no_output_is_refused(path):
    program, _, step = build(lambda x: opdef.optim.SGD(0.1).minimize(x @ opdef.parameter("w", X)), X)
    with pytest.raises(opdef.UnimplementedError, match="cannot update a parameter such as 'w'"):
        opdef.save(program, path, step)
    with pytest.raises(opdef.InvalidArgumentError, match="needs outputs"):
        opdef.save(program, path)


def save_large(path, scale=1.0):
    """Three tensors of 2,400 bytes: a constant in a loop's body, one outside it, and a parameter."""
    rows = scale * np.arange(900.0).reshape(300, 3).T

    def result(x):
        return opdef.scan(lambda c, one: (c + one * rows[0], None), opdef.parameter("w", rows[1]), x)[0] * rows[2]

    return save_call(result, path, np.ones(2)), [(rows[1] + 2 * rows[0]) * rows[2]]


@pytest.mark.parametrize(("inline_bytes", "external"), [(0, 3), (3000, 2), (8000, 0)])
def test_tensors_that_do_not_fit_go_into_a_file_beside_the_model(inline_bytes, external, path, runtime, monkeypatch):
    monkeypatch.setattr(serializing, "INLINE_BYTES", inline_bytes)
    feed, expected = save_large(path)
    assert path.read_bytes().count(b"m.onnx.data") == external
    assert path.with_name("m.onnx.data").exists() == bool(external)
    assert_same(runtime(path, feed)[0], expected, 0)
    assert_same(opdef.Executor().run(opdef.load(path), feed), expected, 0)


def fill_the_disk(_, file):
    file.write(b"part")
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((serializing.Serializer, "write_external", fill_the_disk), "No space left"),
        ((limits, "MAX_ONNX_BYTES", 100), "at most 100 bytes"),
    ],
)
def test_a_failed_save_leaves_the_old_files(fault, message, path, monkeypatch):
    monkeypatch.setattr(serializing, "INLINE_BYTES", 0)
    save_large(path)
    before = {one: one.read_bytes() for one in path.parent.iterdir()}
    monkeypatch.setattr(*fault)
    with pytest.raises(opdef.OpdefError, match=message):
        save_large(path, 2.0)
    assert {one: one.read_bytes() for one in path.parent.iterdir()} == before


@pytest.fixture
def leaky():
    class Leaky(opdef.OpMaker, type="leaky"):
        X = opdef.Input("...", dtypes=["float32"], domain=opdef.NONZERO)
        Out = opdef.Output("...")
        slope: float = 0.5

    opdef.composite(Leaky)(lambda X, *, slope: ops.where(X > 0, X, X * slope))
    return Leaky


@pytest.mark.parametrize(
    ("entry", "last_node"),
    [
        (lambda X, *, slope: None, "Where"),
        (lambda X, *, slope: ops.maximum(X, X * slope), "Max"),
        (lambda X, *, slope: extend.ForeignOp("LeakyRelu", {"X": X}, attrs={"alpha": slope}), "LeakyRelu"),
    ],
)
def test_a_users_op_is_written_by_its_entry_or_else_by_its_composite(entry, last_node, leaky, path, runtime):
    extend.writes("onnx", leaky)(entry)
    feed = save_call(ops.leaky, path, X)
    assert onnx.load(path).graph.node[-1].op_type == last_node
    assert_same(runtime(path, feed)[0], [np.float32([-0.5, 0.25, 3])], 0)


def test_an_op_of_another_domain_goes_there_and_back(leaky, path):
    @extend.reads("onnx", "com.example.Leaky")
    def read(X, *, by: float):
        return ops.leaky(X, by)

    extend.writes("onnx", leaky)(
        lambda X, *, slope: extend.ForeignOp("com.example.Leaky", {"X": X}, attrs={"by": slope})
    )
    save_call(lambda x: ops.leaky(x, 0.25) + 1, path, X)
    assert [one.domain for one in onnx.load(path).opset_import] == ["", "com.example"]
    assert opdef.load(path).ops[0].attrs == {"slope": 0.25}
    assert opdef.testing.check_op(leaky, quick=True).passed["onnx format"]


@pytest.mark.parametrize(
    ("op_type", "attrs", "message"),
    [
        ("LeakyRelu6", {}, "No Op registered for LeakyRelu6"),
        ("LeakyRelu", {"slope": 0.5}, "attribute: slope"),
        ("LeakyRelu", {"alpha": 1}, "attribute type"),
        ("LeakyRelu", {"alpha": {}}, "attr alpha of LeakyRelu cannot hold {}"),
        ("PRelu", {}, "input size 1"),
    ],
)
def test_an_entry_that_gives_a_wrong_node_is_refused(op_type, attrs, message, leaky, path):
    extend.writes("onnx", leaky)(lambda X, *, slope: extend.ForeignOp(op_type, {"X": X}, attrs=attrs))
    with pytest.raises(opdef.OpdefError, match=f"leaky: .*{message}"):
        save_call(ops.leaky, path, X)


ENCODER = """(int64[batch, length] ids) => (float[batch, length, 4] hidden) {
    length = Shape <start = 1> (ids)
    zero = Constant <value_ints = [0]> ()
    placed = Slice(places, zero, length, zero)
    embedded = Gather(words, ids)
    x = Add(embedded, placed)
    queries = MatMul(x, w)
    keys = Transpose <perm = [0, 2, 1]> (x)
    scores = MatMul(queries, keys)
    shares = Softmax(scores)
    mixed = MatMul(shares, x)
    bent = Gelu(mixed)
    hidden = LayerNormalization(bent, scale)
}"""


def test_a_loaded_model_is_fine_tuned_and_written_back_for_any_batch_and_length(path, runtime, rng):
    shapes = {"words": (10, 4), "places": (8, 4), "w": (4, 4), "scale": (4,)}
    weights = {name: rng.standard_normal(shape, "float32") for name, shape in shapes.items()}
    model = opdef.load(original := write(parse(ENCODER, **weights), path.parent))
    with opdef.program_guard(model):
        pooled = ops.mean(model.var("hidden"), 1)
        step = opdef.optim.Adam(0.02).minimize(ops.mean((pooled - opdef.data("target", pooled.shape, "float32")) ** 2))
    executor, batch = (
        opdef.Executor(optimize=False),
        {"ids": rng.integers(10, size=(2, 3)), "target": np.eye(2, 4, dtype="f")},
    )
    losses = [executor.run(model, batch, [step])[0] for _ in range(5)]
    assert losses[-1] < 0.7 * losses[0]

    graph = onnx.load(saved(model, path, scope=executor.scope)).graph
    assert declared(graph.input) == {"ids": ["batch", "length"]}
    assert declared(graph.output) == {"hidden": ["batch", "length", 4]}
    assert sorted(one.name for one in graph.initializer) == sorted(weights)
    feeds = [{"ids": rng.integers(10, size=shape)} for shape in ((1, 1), (3, 8))]
    for feed, tuned, before in zip(feeds, runtime(path, *feeds), runtime(original, *feeds), strict=True):
        assert_same(tuned, executor.run(model, feed), 1e-5)
        assert abs(tuned[0] - before[0]).max() > 0.01
