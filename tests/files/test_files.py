import enum
import errno
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.core.dtypes import ALL
from opdef.files import formats
from opdef.files.problems import Problem
from tests.helpers import build, hermitian


def spectral_program():
    program = opdef.Program()
    with opdef.program_guard(program):
        x = opdef.data("x", [None, "N", "N"], "complex128")
        loss = ops.sum(ops.eigh(x).eigenvalues ** 2) * opdef.parameter("scale", 0.5)
        (gradient,) = opdef.gradients(loss, [x])
    program.fetch_names = [loss.name, gradient.name]
    return program


def holding(*arrays, make=opdef.constant):
    program = opdef.Program()
    with opdef.program_guard(program):
        program.fetch_names = [make(array).name for array in arrays]
    return program


def reloaded(program, folder):
    opdef.save(program, folder / "model.json")
    return opdef.load(folder / "model.json")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def results_of(path):
    return opdef.Executor().run(opdef.load(path))


def test_forward_and_backward_survive(tmp_path, rng):
    program = spectral_program()
    loaded = reloaded(program, tmp_path)
    assert str(loaded) == str(program)
    assert (loaded.feed_names, loaded.fetch_names) == (["x"], program.fetch_names)
    assert [op.is_backward for op in loaded.ops] == [op.is_backward for op in program.ops]
    x = hermitian(rng, (2, 3, 3), "complex128")
    loss, gradient = opdef.Executor().run(loaded, {"x": x})
    np.testing.assert_allclose(loss, np.sum(abs(x) ** 2) / 2)
    np.testing.assert_allclose(gradient, x, atol=1e-12)


def test_the_bytes_depend_on_the_program_alone(tmp_path):
    folders = [tmp_path / name for name in "abc"]
    for folder in folders:
        folder.mkdir()
    loaded = reloaded(spectral_program(), folders[0])
    reloaded(spectral_program(), folders[1])
    reloaded(loaded, folders[2])
    assert contents(folders[0]) == contents(folders[1]) == contents(folders[2])
    text = (folders[2] / "model.json").read_text()
    assert tmp_path.name not in text
    assert "test_files" not in text
    assert sum('"type"' in line for line in text.splitlines()) == len(loaded.ops)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_bit_pattern_survives(tmp_path, rng, dtype):
    bits = rng.integers(0, 2 if dtype.kind == "b" else 256, 60 * dtype.itemsize, np.uint8)
    values = bits.view(dtype)
    arrays = [values.reshape(3, 20).T, values[:0], *(values[index, ...] for index in range(60))]
    if dtype.kind not in "biu":
        arrays += [np.array(special).astype(dtype) for special in (0.1, -0.0, math.inf, -math.inf, math.nan, -math.nan)]
    loaded = reloaded(holding(*arrays), tmp_path)
    for name, array in zip(loaded.fetch_names, arrays, strict=True):
        value = loaded.var(name).constant_value
        assert (value.dtype, value.shape, value.tobytes()) == (dtype, array.shape, array.tobytes())
    json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)


def test_scalar_constants_are_readable_and_need_no_tensor_file(tmp_path):
    reloaded(holding(np.float32(0.1), 3, True, 2j, -math.inf), tmp_path)
    assert list(contents(tmp_path)) == ["model.json"]
    variables = json.loads((tmp_path / "model.json").read_text())["blocks"][0]["vars"]
    assert [entry["value"] for entry in variables] == [0.1, 3, True, {"$complex": [0, 2]}, {"$float": "-inf"}]


class Mode(enum.Enum):
    FAST = "fast"
    EXACT = "exact"


def declare_with_attr(annotation):
    body = {"X": opdef.Input("..."), "Out": opdef.Output("..."), "__annotations__": {"option": annotation}}
    return type("Tagged", (opdef.OpMaker,), body, type="tagged")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (float, math.nan),
        (float, -0.0),
        (list[float], (math.inf, -math.inf, 1e-320)),
        (float | Literal["inf"], "inf"),
        (float | Literal["inf"], math.inf),
        (int | float, 2.0),
        (int, 2**70),
        (complex, complex(math.inf, -1)),
        (Mode, Mode.EXACT),
        (dict[str, float], {"é": math.inf}),
    ],
)
def test_attrs_survive_exactly(tmp_path, annotation, value):
    tagged = declare_with_attr(annotation)
    program, _, _ = build(lambda x: tagged.call(x, value), 1.0)
    assert repr(reloaded(program, tmp_path).ops[0].attrs["option"]) == repr(value)
    json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(("annotation", "value"), [(bytes, b"a"), (Mode | str, Mode.FAST), (dict[int, int], {1: 2})])
def test_an_attr_that_would_change_is_refused_when_saving(tmp_path, annotation, value):
    tagged = declare_with_attr(annotation)
    program, _, _ = build(lambda x: tagged.call(x, value), 1.0)
    with pytest.raises(opdef.UnimplementedError, match=r"tagged: attr option=.* cannot be saved"):
        opdef.save(program, tmp_path / "model.json")
    assert contents(tmp_path) == {}


def test_dims_that_inference_leaves_unknown_keep_their_names(tmp_path):
    class Select(opdef.OpMaker, type="select"):
        X = opdef.Input()
        Out = opdef.Output()

    opdef.infer_shape(Select)(lambda X: opdef.TensorMeta((None,), X.dtype))
    program = opdef.Program()
    with opdef.program_guard(program):
        picked = Select.call(opdef.data("x", [None]))
        ops.broadcast_to(opdef.data("y", [None]), picked.shape)
    assert str(reloaded(program, tmp_path)) == str(program)


@pytest.mark.parametrize("name", ["poids é", "../../w", "a\\b\0", 'q"\n', "file", "\udc80"], ids=ascii)
def test_any_name_survives_and_stays_inside_the_archive(tmp_path, name):
    loaded = reloaded(holding([1.0, 2.0], make=lambda value: opdef.parameter(name, value)), tmp_path)
    assert loaded.fetch_names == [name]
    assert opdef.Executor().run(loaded)[0].tolist() == [1, 2]
    with np.load(next(tmp_path.glob("*.npz"))) as archive:
        assert not set("/\\") & set(*archive.files)


def test_training_resumes_exactly(tmp_path, rng):
    program, feed, executor = opdef.Program(), {"x": rng.standard_normal((8, 3))}, opdef.Executor()
    with opdef.program_guard(program):
        loss = ops.sum((opdef.data("x", ["B", 3], "float64") @ opdef.parameter("w", np.ones(3)) - 1) ** 2)
        step = opdef.optim.Adam(0.1).minimize(loss)
    for _ in range(3):
        executor.run(program, feed, [step])
    opdef.save(program, tmp_path / "model.json", [loss, step], scope=executor.scope)
    loaded, resumed = opdef.load(tmp_path / "model.json"), opdef.Executor()
    losses = [(executor.run(program, feed, [loss, step])[0], resumed.run(loaded, feed)[0]) for _ in range(3)]
    assert [a for a, _ in losses] == [b for _, b in losses]
    assert losses[0] != losses[-1]


def test_a_parameter_may_have_no_value(typed, tmp_path):
    path = typed([{"name": "w", "kind": "parameter", "shape": [2]}], [], fetch=["w"])
    executor = opdef.Executor()
    executor.scope["w"] = np.float32([1, 2])
    assert executor.run(reloaded(opdef.load(path), tmp_path))[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.txt", {}, r"must end with \.json"),
        ("missing/model.json", {}, "cannot save .*No such file"),
        ("model.json", {"fetch_list": ["x@GRAP"]}, "did you mean 'x@GRAD'"),
        ("model.json", {"scope": {"scale": [1.0]}}, r"float64\[\] in the program, but float64\[1\] in the scope"),
        ("model.json", {"scope": opdef.Executor()}, "such as executor.scope"),
    ],
)
def test_a_refused_save_writes_nothing(tmp_path, name, options, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.save(spectral_program(), tmp_path / name, **options)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("failing_file", [0, 1], ids=["tensors", "document"])
@pytest.mark.parametrize("new", [[1.0, 2.0], [3.0, 4.0]], ids=["same tensors", "other tensors"])
def test_a_full_disk_leaves_the_folder_as_it_was(tmp_path, monkeypatch, failing_file, new):
    opdef.save(holding([1.0, 2.0]), tmp_path / "model.json")
    before, files = contents(tmp_path), iter(range(2))

    def fsync(descriptor):
        if next(files) == failing_file:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(opdef.ResourceExhaustedError, match=r"cannot save .*model\.json: No space"):
        opdef.save(holding(new), tmp_path / "model.json")
    assert contents(tmp_path) == before


def test_a_killed_save_leaves_the_old_version(tmp_path):
    opdef.save(holding([1.0, 2.0]), tmp_path / "model.json")
    script = """
import os, sys, opdef
with opdef.program_guard(opdef.Program()) as program:
    value = opdef.constant([3.0, 4.0])
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]).endswith(".json") and os._exit(9))
opdef.save(program, sys.argv[1], [value])
"""
    root = Path(opdef.__file__).parent.parent
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "model.json"], cwd=root).returncode == 9
    assert len(list(tmp_path.glob("*.npz"))) == 2
    assert results_of(tmp_path / "model.json")[0].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["model.json", "modèle [1].json"])
def test_saving_again_removes_only_tensors_that_nothing_names(tmp_path, name):
    opdef.save(holding([1.0]), tmp_path / name)
    # With sorted keys and a long comment, the backup names its tensors at its very end.
    backup = json.loads((tmp_path / name).read_bytes()) | {"comment": "-" * 200_000}
    (tmp_path / "backup.json").write_text(json.dumps(backup, sort_keys=True))
    for value in (2.0, 3.0, 3.0):
        opdef.save(holding([value]), tmp_path / name)
    assert len(contents(tmp_path)) == 4
    assert (results_of(tmp_path / "backup.json"), results_of(tmp_path / name)) == ([1], [3])


def test_saving_keeps_links_and_permissions(tmp_path):
    (tmp_path / "runs").mkdir()
    target, link = tmp_path / "runs" / "5.json", tmp_path / "latest.json"
    opdef.save(holding([1.0]), target)
    target.chmod(0o600)
    link.symlink_to(target)
    opdef.save(holding([2.0]), link)
    assert link.is_symlink()
    assert results_of(link) == results_of(target) == [2]
    assert [path.stat().st_mode & 0o777 for path in target.parent.iterdir()] == [0o600, 0o600]


def test_a_wrong_tensor_file_is_one_problem(tmp_path):
    opdef.save(holding([1.0, 2.0], [3.0]), tmp_path / "model.json")
    archive = next(tmp_path.glob("*.npz"))
    archive.write_bytes(archive.read_bytes().replace(np.float64(2).tobytes(), np.float64(4).tobytes()))
    (problem,) = opdef.validate(tmp_path / "model.json")
    assert f"{archive.name} is damaged" in problem.message
    archive.unlink()
    with pytest.raises(opdef.NotFoundError, match=f"^[^\n]*{archive.name} is missing[^\n]*$"):
        opdef.load(tmp_path / "model.json")


def test_errors_of_a_loaded_node_point_at_the_file(tmp_path):
    program, _, product = build(lambda a, b: -a @ b, np.ones((2, 2)), np.ones((2, 2)), symbolic=True)
    loaded = reloaded(program, tmp_path)
    lines = (tmp_path / "model.json").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if '"type": "matmul"' in text)
    place = rf"loaded from .*model\.json:{line}, blocks\[0\]\.ops\[1\]"
    with pytest.raises(opdef.InvalidArgumentError, match=place):
        opdef.Executor().run(loaded, {"x0": np.ones((2, 2)), "x1": np.ones((3, 2))}, product.name)
    opdef.gradients(loaded.var(product.name), loaded.var("x1"))
    assert str(loaded.ops[-1].origin).startswith("in the gradient of matmul, loaded from")
    assert str(loaded.ops[-1].origin).endswith("ops[1]")


def test_a_format_can_be_plugged_in(tmp_path, monkeypatch):
    class Folder(formats.Format):
        suffix = ".toy"

        def claims(self, path):
            return (path / "toy").exists()

        def read(self, path):
            return holding(float((path / "toy").read_text())), [Problem("op 0", "it is a toy", "warning")]

        def write(self, program, path, fetch_names, values):
            path.mkdir()
            (path / "toy").write_text(str(values[fetch_names[0]]))

    monkeypatch.setattr(formats, "_formats", dict(formats._formats))
    formats.register_format(Folder())
    opdef.save(holding(7.0), tmp_path / "a.toy")
    assert results_of(tmp_path / "a.toy") == [7]
    assert list(map(str, opdef.validate(tmp_path / "a.toy"))) == [f"{tmp_path / 'a.toy'}: warning: op 0: it is a toy"]
