"""What ONNX's node cases leave out: files, limits, functions, names, and derivatives through a loaded model."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from opdef.core import limits
from tests.cli.conftest import cli  # noqa: F401
from tests.interop.onnx.models import parse, run, write

WEIGHT = np.arange(6, dtype="float32").reshape(3, 2)
X = np.array([[1, -2, 3], [0.5, 0, -1]], "float32")


def dense():
    return parse("(float[batch, 3] x) => (float[batch, 2] y) { y = MatMul(x, w) }", w=WEIGHT)


def with_external_weight(folder, **entries):
    model = dense()
    (folder / "weights.bin").write_bytes(b"head" + WEIGHT.tobytes())
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights.bin", "offset": 4, "length": 24, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return write(model, folder)


def gradient(path, **feed):
    program = opdef.load(path)
    with opdef.program_guard(program):
        (slope,) = opdef.gradients(ops.sum(program.var("y")), [program.var("x")])
    return opdef.Executor().run(program, feed, ["y", slope])


def test_names_dims_and_weights_are_kept(tmp_path):
    program = opdef.load(write(dense(), tmp_path))
    assert (list(program.feed_names), list(program.fetch_names)) == (["x"], ["y"])
    assert (str(program.var("y").meta), program.var("w").kind) == ("float32[batch, 2]", "parameter")
    for x in X, X[:1], X[:0]:
        assert_array_equal(opdef.Executor().run(program, {"x": x})[0], x @ WEIGHT)


def test_dims_without_a_real_name_are_unrelated(tmp_path):
    model = parse("(float[?] a, float[?] b) => (float[?] y) { y = Concat<axis=0>(a, b) }")
    for name in "?", "None", "a b":
        for one in model.graph.input:
            one.type.tensor_type.shape.dim[0].dim_param = name
        assert run(write(model, tmp_path), a=X[0], b=X[1, :1])[0].tolist() == [1, -2, 3, 0.5]


def test_a_model_is_found_by_content_and_in_its_folder(tmp_path):
    write(dense(), tmp_path).rename(tmp_path / "download.bin")
    (tmp_path / "config.json").write_text("{}")
    for path in tmp_path / "download.bin", tmp_path:
        assert_array_equal(run(path, x=X)[0], X @ WEIGHT)


def test_an_output_may_be_an_input_a_weight_or_another_output(tmp_path):
    text = "(float[2, 3] x) => (float[2, 3] x, float[3, 2] w, float[2, 3] a, float[2, 3] b) {"
    found = run(write(parse(text + "a = Identity(x) b = Identity(a) }", w=WEIGHT), tmp_path), x=X)
    for one, expected in zip(found, [X, WEIGHT, X, X], strict=True):
        assert_array_equal(one, expected)


def test_a_wrong_declaration_is_one_warning(tmp_path):
    model = parse("(float[3] x) => (float[4] a, int64[3] b) { a = Neg(x) b = Abs(x) }")
    (problem,) = opdef.validate(write(model, tmp_path))
    assert problem.severity == "warning"
    assert problem.message == "'a' is float32[3], which is not what the file declares (and 1 more like it)"


def test_external_data(tmp_path):
    assert_array_equal(run(with_external_weight(tmp_path), x=X)[0], X @ WEIGHT)


def test_external_data_as_a_download_cache_links_it(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    with_external_weight(blobs)
    for at, file in enumerate(list(blobs.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(blobs / str(at)))
    assert_array_equal(run(snapshot / "model.onnx", x=X)[0], X @ WEIGHT)


@pytest.mark.parametrize("location", ["../other.bin", "sub/../../other.bin", "{top}/other.bin", "link.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "other.bin").write_bytes(bytes(28))
    (folder / "link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(opdef.InvalidArgumentError, match="outside the model's folder"):
        opdef.load(with_external_weight(folder, location=location.format(top=tmp_path)))


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "gone.bin"}, "no such file beside the model"),
        ({"location": ""}, "no such file beside the model"),
        ({"offset": 5}, "takes 24 bytes"),
        ({"offset": -1}, "takes 24 bytes"),
        ({"length": 20}, "takes 24 bytes"),
        ({"offset": "four"}, r"does not hold float32\[3, 2\]"),
    ],
)
def test_external_data_that_does_not_fit_is_refused(tmp_path, entries, words):
    with pytest.raises(opdef.OpdefError, match=words):
        opdef.load(with_external_weight(tmp_path, **entries))


def test_external_data_counts_against_the_memory_limit(tmp_path):
    with opdef.flags(memory_limit=20), pytest.raises(opdef.ResourceExhaustedError, match="memory_limit"):
        opdef.load(with_external_weight(tmp_path))


def test_every_truncation_is_refused(tmp_path):
    whole, path = dense().SerializeToString(), tmp_path / "model.onnx"
    # A file that ends between two fields at the top is another whole message.
    for length in range(len(whole) - len(dense().opset_import[1].SerializeToString()) - 2):
        path.write_bytes(whole[:length])
        with pytest.raises(opdef.InvalidArgumentError, match="not a whole ONNX model"):
            opdef.load(path)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with write(dense(), tmp_path).open("ab") as file:
        file.truncate(limits.MAX_ONNX_BYTES + 1)
    with pytest.raises(opdef.ResourceExhaustedError):
        opdef.load(tmp_path / "model.onnx")


@pytest.mark.parametrize(("dims", "words"), [([2**40, 2**20], "does not hold"), ([-6], "negative"), ([1] * 65, "64")])
def test_a_tensor_with_false_dims_is_refused(tmp_path, dims, words):
    model = dense()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(opdef.OpdefError, match=words):
        opdef.load(write(model, tmp_path))


def function(name, body, attrs=""):
    return f'<domain: "own", opset_import: ["" : 21, "own" : 1]> {name} {attrs} (a) => (b) {{ {body} }}'


def test_functions_take_attrs_and_call_each_other(tmp_path):
    inner = function("Leak", "b = LeakyRelu<alpha: float = @slope>(a)", "<slope: float = 0.25>")
    outer = function("Twice", "c = own.Leak<slope: float = @first>(a) b = own.Leak(c)", "<first>")
    model = parse(f"(float[2, 3] x) => (float[2, 3] y) {{ y = own.Twice<first = 0.5>(x) }} {inner} {outer}")
    assert_array_equal(run(write(model, tmp_path), x=X)[0], np.where(X > 0, X, X / 8))


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        ([function("F0", "b = own.F0(a)")], "no function may call itself"),
        (
            [function(f"F{n}", " ".join(f"b = own.F{n + 1}(a)" for _ in range(10))) for n in range(9)],
            "at most 1,000,000 ops",
        ),
    ],
)
def test_functions_that_would_not_end_are_refused(tmp_path, functions, words):
    model = parse(f"(float[3] x) => (float[3] y) {{ y = own.F0(x) }} {' '.join(functions)}")
    with pytest.raises(opdef.ResourceExhaustedError, match=words):
        opdef.load(write(model, tmp_path))


@pytest.mark.parametrize(
    ("nodes", "opset", "words"),
    [
        ("y = Add(x, z)", 21, "reads 'z', which no earlier node writes"),
        ("y = Neg(x) y = Abs(x)", 21, "'y' is written twice"),
        ("z = Neg(x)", 21, "no node writes the output 'y'"),
        ("y = Neg<factor = 2>(x)", 21, "attr factor=2 is not supported"),
        ("y = Neg(x, x)", 21, "input 1 is not supported"),
        ("y = other.Neg(x)", 21, "imports no opset for 'other.Neg'"),
        ("y = Add(x, x)", 6, "version_converter"),
        ("y = Neg(x)", 999, "opset 999 is past"),
        ("y = Squeeze(x)", 21, "export the model with that size fixed"),
    ],
)
def test_faults_are_named(tmp_path, nodes, opset, words):
    with pytest.raises(opdef.OpdefError, match=words):
        opdef.load(write(parse(f"(float[n] x) => (float[n] y) {{ {nodes} }}", opset), tmp_path))


UNKNOWN_OPS = "(float[n, 3] x) => (float[n, 3] y) { a = own.Cube<by = 2.0>(x) b = Tanh(a) y = own.Cube<by = 1.0>(b) }"


def test_unsupported_ops_are_counted_and_shown(tmp_path, cli):  # noqa: F811
    path = write(parse(UNKNOWN_OPS), tmp_path)
    with pytest.raises(opdef.UnimplementedError, match=r"op 'own.Cube' is not supported \(2 ops\)"):
        opdef.load(path)
    shown = cli("show", path).out
    assert (shown.count("own.Cube"), shown.count("tanh(")) == (2, 1)


def test_a_user_gives_the_entry_for_an_op(tmp_path):
    @opdef.extend.reads("onnx", "own.Cube")
    def cube(X, *, by: float):
        return by * X**3

    assert_allclose(run(write(parse(UNKNOWN_OPS), tmp_path), x=X)[0], np.tanh(2 * X**3) ** 3, rtol=1e-6)


def test_the_commands_read_it(tmp_path, cli):  # noqa: F811
    path = write(dense(), tmp_path)
    assert cli("validate", path).code == 0
    assert cli("convert", path, tmp_path / "copy.json").code == 0
    for file in path, tmp_path / "copy.json":
        assert "[[16. 22.]]" in cli("run", file, "--feed", "x=[[1, 2, 3]]").out


def test_gradient_through_a_branch(tmp_path):
    branches = "then_branch = a () => (float t) { t = Mul(x, x) }, else_branch = b () => (float e) { e = Neg(x) }"
    path = write(parse(f"(float x, bool c) => (float y) {{ y = If<{branches}>(c) }}"), tmp_path)
    assert gradient(path, x=3.0, c=True) == [9, 6]
    assert gradient(path, x=3.0, c=False) == [-3, -1]


@pytest.mark.parametrize(("most", "power"), [(0, 1), (2, 3), (50, 5)])
def test_gradient_through_a_loop_that_stops_early_and_stacks(tmp_path, most, power):
    step = "w = Mul(v, x) on = Less(w, limit) s = Identity(v)"
    body = f"body = step (int64 i, bool c, float v) => (bool on, float w, float s) {{ {step} }}"
    text = f"(float x, int64 m) => (float y, float[?] seen) {{ y, seen = Loop<{body}>(m, yes, x) }}"
    path = write(parse(text, limit=np.float32(100), yes=True), tmp_path)
    assert gradient(path, x=3.0, m=most) == [3**power, power * 3 ** (power - 1)]
    assert run(path, x=3.0, m=most)[1].tolist() == [3**n for n in range(1, power)]


def test_gradient_through_a_scan_of_any_length(tmp_path):
    body = "body = step (float t, float e) => (float u, float s) { u = Add(t, e) s = Identity(u) }"
    text = f"(float[n] x) => (float[n] y) {{ last, y = Scan<num_scan_inputs = 1, {body}>(zero, x) }}"
    sums, slope = gradient(write(parse(text, zero=np.float32(0)), tmp_path), x=X[0])
    assert (sums.tolist(), slope.tolist()) == ([1, -1, 2], [3, 2, 1])
