"""Saving a program as a legacy model."""

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.core import registry
from opdef.interop.paddle.table import WRITINGS
from tests.helpers import build
from tests.interop.paddle.legacy import SMALL, assert_agree


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pdmodel"


def test_the_table_names_only_ops_that_exist():
    assert WRITINGS.keys() <= {schema.type for schema in registry.all_ops()}


def test_names_stay_and_what_the_outputs_do_not_need_goes(path, run_file):
    with opdef.program_guard(opdef.Program()) as program:
        x, label = opdef.data("größe/x", ["B", 2], "float64"), opdef.data("label", ["B"], "int64")
        y = x @ opdef.parameter("w", np.eye(2)) + np.arange(5000.0)[:, None, None]
        ops.expm(y[0, :2] * label[0])
    opdef.save(program, path, [y, x, y], scope={"w": 2 * np.eye(2)})
    again = opdef.load(path)
    assert (again.feed_names, again.fetch_names) == ([x.name], [y.name, x.name, y.name])
    fed = np.array([[1.0, 2]])
    expected = 2 * fed + np.arange(5000.0)[:, None, None]
    assert_agree(run_file(path, {x.name: fed}), [expected, fed, expected], 0)


def test_a_users_op_is_written_by_its_composite(path, run_file):
    class Doubled(opdef.OpMaker, type="doubled"):
        X = opdef.Input("...")
        Out = opdef.Output("...")

    @opdef.composite(Doubled)
    def doubled(X):
        return X + X

    program, feed, y = build(Doubled.call, [1.0, 2], symbolic=True)
    opdef.save(program, path, y)
    np.testing.assert_array_equal(run_file(path, feed), [[2, 4]])


def test_every_op_without_a_legacy_form_is_named_and_old_files_stay(path):
    opdef.save(opdef.load(SMALL), path)
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    program, _, y = build(lambda x: ops.hypot(ops.expm(ops.expm(x)), 1), np.eye(2))
    with pytest.raises(opdef.UnimplementedError, match=r"expm: .* \(2 ops\)\n  hypot: .* \(1 op\)"):
        opdef.save(program, path, y)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_a_graph_without_weights_is_not_saved_beside_old_ones(path):
    path.write_bytes(SMALL.read_bytes())
    program = opdef.load(path)
    opdef.save(program, path)
    assert list(path.parent.iterdir()) == [path]
    opdef.save(opdef.load(SMALL), path)
    with pytest.raises(opdef.PreconditionNotMetError, match=r"m\.pdiparams would be taken for their values"):
        opdef.save(program, path)


@pytest.mark.parametrize(
    ("name", "outputs", "message"),
    [
        ("x", lambda x: [], "needs outputs"),
        ("feed", lambda x: -x, "keeps the variable name 'feed' for itself"),
        ("x", lambda x: ops.broadcast_to(x, [2**40]), "attr shape of the legacy op expand_v2 cannot hold"),
    ],
)
def test_refusals(name, outputs, message, path):
    with opdef.program_guard(opdef.Program()) as program:
        fetches = outputs(opdef.data(name, [], "float64"))
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.save(program, path, fetches)
    assert not list(path.parent.iterdir())
