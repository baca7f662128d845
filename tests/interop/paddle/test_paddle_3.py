"""Paddle 3's JSON: each op in it, files as people keep them, and files that are damaged or too large."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import opdef
from opdef import extend
from opdef.core import limits
from opdef.interop.paddle.pir_names import ROWS
from opdef.interop.paddle.table import READINGS
from tests.interop.paddle.cases import CASES
from tests.interop.paddle.legacy import arrays, assert_agree, run_here
from tests.interop.paddle.record import TRANSLATED

VECTOR = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [-1], "NCHW", [], 0]}


def op(kind, inputs, outputs, **attrs):
    listed = [{"N": name, "AT": {"D": value}} for name, value in attrs.items()]
    return {"#": kind, "A": listed, "I": [{"%": n} for n in inputs], "O": [{"%": n, "TT": VECTOR} for n in outputs]}


def region(ops):
    return {"blocks": [{"args": [], "ops": ops}]}


def write(path, *ops, version=4):
    """Value 1 is fed, and value 2 is fetched."""
    ops = [op("1.data", [], [1], name="x"), *ops, op("1.fetch", [2], [3], name="y", col=0)]
    document = {"base_code": {"magic": "pir", "version": version}, "program": {"regions": [region(ops)]}}
    path.write_text(json.dumps(document))
    return path


def test_every_row_names_an_entry_of_the_table():
    assert {row.legacy for row in ROWS.values()} <= READINGS.keys()


def test_each_op_gives_paddle_3s_result(tmp_path):
    with zipfile.ZipFile(TRANSLATED) as archive:
        archive.extractall(tmp_path)
    recorded = [case for case in CASES if (tmp_path / f"{case.name}.json").exists()]
    assert len(recorded) > 0.8 * len(CASES)
    for case in recorded:
        graph = (case.write(tmp_path) if case.weights else tmp_path / case.name).with_suffix(".json")
        assert_agree(run_here(graph, case.feed), list(arrays(graph.with_suffix(".npz")).values()), 2e-6)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_graph_that_an_editor_saved_again_among_other_files(encoding, networks, tmp_path):
    folder = shutil.copytree(networks / "3.3.1/loops", tmp_path / "m")
    document = json.loads((folder / "model.json").read_text())
    text = json.dumps(dict(reversed(document.items())), indent=2)
    (folder / "model.json").write_text(text, encoding, newline="\r\n")
    (folder / "config.json").write_text("{}")
    expected = arrays(folder / "expected0.npz")
    assert_agree(run_here(folder, arrays(folder / "feed0.npz")), list(expected.values()), 1e-5)


def test_converting_in_place_never_changes_the_weights_of_the_original(networks, tmp_path):
    folder = shutil.copytree(networks / "3.3.1/loops", tmp_path / "m")
    program, weights = opdef.load(folder), (folder / "model.pdiparams").read_bytes()
    opdef.save(program, folder / "model.pdmodel")
    with pytest.raises(opdef.PreconditionNotMetError, match=r"change model\.pdiparams, which model\.json needs"):
        opdef.save(program, folder / "model.pdmodel", scope={"linear_0.b_0": np.zeros(3, "float32")})
    assert (folder / "model.pdiparams").read_bytes() == weights


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([op("1.relu", [7], [2])], "damaged at ops[1]: it reads value 7, which no earlier op gives"),
        ([{"#": "1.relu"}], 'damaged at ops[1]: an op has a name in "#"'),
        ([op("1.relu", [1, 1], [2])], "ops[1]: relu: input #1 is not supported"),
        ([op("1.relu", [1], [2], novelty=1)], "relu: attr novelty=1 is not supported"),
        ([op("1.tril", [1], [2], diagonal=2**63)], "attr diagonal=<an unknown kind of value> is not supported"),
        ([op("1.sequence_pool", [1], [2])], "op 'pd_op.sequence_pool' is not supported (1 op)"),
        ([op("1.if", [1], [2]) | {"regions": [region([])] * 2}], "does not end by yielding its results"),
    ],
)
def test_what_is_wrong_is_named(ops, message, tmp_path):
    (problem,) = opdef.validate(write(tmp_path / "m.json", *ops))
    assert message in str(problem)


def test_a_later_version_and_a_truncated_file_are_named(tmp_path):
    path = write(tmp_path / "m.json", op("1.relu", [1], [2]), version=5)
    with pytest.raises(opdef.UnimplementedError, match="has version 5, but opdef reads versions 1 to 4"):
        opdef.load(path)
    path.write_text(path.read_text()[:-4])
    with pytest.raises(opdef.InvalidArgumentError, match="the file ends too soon"):
        opdef.load(path)


def test_too_many_ops_are_refused_before_the_text_is_parsed(tmp_path, monkeypatch):
    path = write(tmp_path / "m.json", *[op("1.relu", [1], [2])] * 9)
    path.write_text(path.read_text()[:-4])
    monkeypatch.setattr(limits, "MAX_OPS", 10)
    with pytest.raises(opdef.ResourceExhaustedError, match="at most 10 ops"):
        opdef.load(path)


def test_a_long_list_cannot_be_passed_to_ever_more_ops(tmp_path, monkeypatch):
    path = write(tmp_path / "m.json", op("0.combine", [1] * 200, [4]), *[op("1.add_n", [4], [2])] * 20)
    monkeypatch.setattr(limits, "MAX_JSON_CONTAINERS", 2000)
    with pytest.raises(opdef.ResourceExhaustedError, match="at most 2,000 inputs in all"):
        opdef.load(path)


def test_regions_that_nest_too_deeply_are_refused(tmp_path):
    inner = op("1.relu", [1], [2])
    for _ in range(40):
        inner = op("1.if", [1], []) | {"regions": [region([inner]), region([])]}
    with pytest.raises(opdef.ResourceExhaustedError, match="levels deep"):
        opdef.load(write(tmp_path / "m.json", inner))


def test_a_users_entry_has_the_name_that_the_refusal_gave(tmp_path):
    @extend.reads("paddle", "pd_op.shifted")
    def read_shifted(x, y, *, by: float):
        return x * y + by

    path = write(tmp_path / "m.json", op("1.shifted", [1, 1], [2], by=0.5))
    np.testing.assert_array_equal(run_here(path, {"x": [2, 3]}), [[4.5, 9.5]])
