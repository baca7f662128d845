"""What every format gets from the registry: telling by content, folders, counted warnings and marked ops."""

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.core.meta import TensorMeta
from opdef.files import formats
from opdef.files.problems import Problem
from opdef.interop.stand_in import stand_in


class Toy(formats.Format):
    suffix = ".toy"
    framework = "toy"

    def recognizes(self, ends):
        return ends.startswith(b"toy")

    def read(self, path):
        text = path.read_text()
        with opdef.program_guard(opdef.Program()) as program:
            x = opdef.data("x", ["B", 3], "float32")
            if "strange" not in text:
                causes = [None, None, "same", "same", "same"]
                words = ["old", "old", "a is odd", "b is odd", "c is odd"]
                pairs = enumerate(zip(words, causes, strict=True))
                return program, [Problem(f"op {at}", word, "warning", cause=cause) for at, (word, cause) in pairs]
            (y,) = stand_in("strange", [ops.exp(x)], [TensorMeta((-1, 5), x.dtype)])
            (z,) = stand_in("Reshape", [ops.sin(y)], [TensorMeta((5,), x.dtype)], is_to_blame=False)
            program.fetch_names = [z.name]
        kind = opdef.InvalidArgumentError if "damaged" in text else opdef.UnimplementedError
        return program, [Problem("op 1", "op 'strange' is not supported", error_type=kind)]

    def write(self, program, path, fetch_names, values):
        path.write_text("toy")


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setattr(formats, "_formats", {**formats._formats, ".toy": Toy()})


@pytest.fixture
def doubling():
    with opdef.program_guard(opdef.Program()) as program:
        program.fetch_names = [(opdef.data("x", [2], "float32") * opdef.parameter("w", np.full(2, 2, "float32"))).name]
    return program


@pytest.mark.parametrize("name", ["m", "m.bin", "m.onnx"])
def test_content_decides_before_the_name(name, doubling, tmp_path):
    for _ in range(2):
        opdef.save(doubling, tmp_path / name, format="opdef")
    np.testing.assert_array_equal(opdef.Executor().run(opdef.load(tmp_path / name), {"x": [3, 4]}), [[6, 8]])
    opdef.save(doubling, tmp_path / name, format="toy")
    assert opdef.load(tmp_path / name).var("x").ndim == 2


def test_a_format_can_be_named(tmp_path):
    (tmp_path / "m.json").write_text("no header")
    assert opdef.load(tmp_path / "m.json", format="toy").feed_names == ["x"]
    with pytest.raises(opdef.InvalidArgumentError, match=r"one of 'opdef', .*'toy', not 'json'"):
        opdef.load(tmp_path / "m.json", format="json")


def test_a_folder_with_one_model_is_enough(cli, doubling, tmp_path):
    for name in ("config.json", "vocabulary.json", "._m.json"):
        (tmp_path / name).write_text('{"format": 1}')
    assert "holds no model" in cli("show", ".").err
    opdef.save(doubling, "m.json")
    assert "[6. 8.]" in cli("run", ".", "--feed", "[3, 4]").out
    assert [cli(command, ".").code for command in ("show", "validate")] == [0, 0]
    assert cli("convert", ".", "m.toy").code == 0
    assert "several models; name one of m.json, m.toy" in cli("show", ".").err
    assert opdef.load(tmp_path, format="opdef").var("x").ndim == 1


def test_a_warning_that_repeats_is_given_once(cli, tmp_path):
    (tmp_path / "m.toy").write_text("toy")
    lines = ["m.toy: warning: op 0: old (and 1 more like it)", "m.toy: warning: op 2: a is odd (and 2 more like it)"]
    assert cli("show", "m.toy").err.splitlines() == lines
    assert cli("validate", "m.toy").out.splitlines() == [*lines, "m.toy: ok, 2 warnings"]


def test_unsupported_ops_are_shown_and_marked_but_never_run(cli, tmp_path):
    (tmp_path / "m.toy").write_text("toy, strange")
    shown = cli("show", "m.toy", "--shape", "x=2,3")
    assert (shown.code, shown.err) == (0, "m.toy: op 1: op 'strange' is not supported\n")
    assert "= unsupported(X=[exp_0], op='strange'" in shown.out
    types = [op["type"] for op in cli("show", "m.toy", "--json").json["ops"]]
    assert types == ["exp", "unsupported", "sin", "unread"]
    cli("show", "m.toy", "--out", "m.dot")
    red = [line for line in (tmp_path / "m.dot").read_text().splitlines() if "#ff8182" in line]
    assert red == ['  op1 [label="strange\\n(unsupported)", fillcolor="#ff8182"];']
    assert [cli(*words).code for words in [("run", "m.toy"), ("convert", "m.toy", "m.json")]] == [1, 1]
    with pytest.raises(opdef.UnimplementedError):
        opdef.load("m.toy")
    (tmp_path / "m.toy").write_text("toy, strange and damaged")
    assert cli("show", "m.toy").code == 1
