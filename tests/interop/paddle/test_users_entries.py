"""A user's op is read and written through `opdef.extend`."""

import numpy as np
import pytest

import opdef
from opdef import extend, ops
from opdef.core import registry
from opdef.interop.paddle.graph import parse_graph
from opdef.interop.paddle.rules import WRITINGS
from tests.helpers import build
from tests.interop.paddle.legacy import meta, op, run_here, write_graph

X = np.float32([1, 2, 3])


@pytest.fixture
def times():
    class Times(opdef.OpMaker, type="times"):
        X = opdef.Input("...", dtypes=opdef.FLOATING)
        Out = opdef.Output("...")
        factor: float = 0.1

    opdef.composite(Times)(lambda X, *, factor: X * factor)
    return Times


def saved(folder, factor=3.0):
    program, _, result = build(lambda x: ops.times(x, factor), X)
    opdef.save(program, folder / "m.pdmodel", fetch_list=[result])
    return folder / "m.pdmodel"


def last_op(path):
    return parse_graph(path.read_bytes()).blocks[0][-2]


def write_as_custom_op(times, **attrs):
    extend.writes("paddle", times)(
        lambda X, *, factor: extend.ForeignOp("my_times", {"X": X}, attrs={"by": factor, **attrs})
    )


def test_a_writer_may_build_other_ops_or_leave_a_call_to_the_composite(times, tmp_path):
    extend.writes("paddle", times)(lambda X, *, factor: X + X if factor == 2 else None)
    for factor, legacy in ((2.0, "elementwise_add"), (3.0, "elementwise_mul")):
        assert last_op(saved(tmp_path, factor)).type == legacy
        np.testing.assert_array_equal(run_here(tmp_path / "m.pdmodel", {"x0": X}), [factor * X])


def test_attrs_keep_their_kind_and_one_that_paddle_cannot_hold_is_named(times, tmp_path):
    write_as_custom_op(times, floats=(0.5, 1.0), ints=[1, 2], text="a")
    assert last_op(saved(tmp_path)).attrs == {"by": 3.0, "floats": (0.5, 1.0), "ints": (1, 2), "text": "a"}
    write_as_custom_op(times, nothing=None)
    with pytest.raises(opdef.UnimplementedError, match="attr nothing of the legacy op my_times cannot hold None"):
        saved(tmp_path)


def test_the_table_is_not_used_for_a_users_op_that_shares_a_newer_name(times, tmp_path, monkeypatch):
    monkeypatch.setitem(WRITINGS, "times", WRITINGS["exp"])
    np.testing.assert_array_equal(run_here(saved(tmp_path), {"x0": X}), [3 * X])


def test_a_users_reader_comes_before_the_table(tmp_path):
    path = write_graph(tmp_path / "m.pdmodel", [op("exp", "X=x", "Out=y")], {"x": meta(3)}, ["y"], None, {"y": meta(3)})
    extend.reads("paddle", "exp")(lambda X: 2 * X)
    np.testing.assert_array_equal(run_here(path, {"x": X}), [2 * X])
    extend.reads("paddle", "exp")(lambda X: None)
    with pytest.raises(opdef.InvalidArgumentError, match="exp: its reader returned NoneType for Out"):
        opdef.load(path)


@pytest.mark.parametrize("slip", [1, 1.001])
def test_the_checker_compares_the_way_out_and_back(times, slip):
    write_as_custom_op(times)
    assert "paddle format" not in opdef.testing.check_op(times, quick=True, order=0).passed

    @extend.reads("paddle", "my_times")
    def read(X, *, by: float):
        return ops.times(X, by * slip)

    if slip == 1:
        assert opdef.testing.check_op(times, quick=True, order=0).passed["paddle format"]
    else:
        with pytest.raises(AssertionError, match="times failed: paddle format"):
            opdef.testing.check_op(times, quick=True, order=0)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: extend.reads("padle", "a"), "did you mean 'paddle'"),
        (lambda: extend.reads("paddle", "a", outputs="Out"), "outputs is a list"),
        (lambda: extend.reads("paddle", "a")(lambda X, *, axis: X), "each attr with its type"),
        (lambda: extend.writes("paddle", "times")(lambda X: X), r"must take \(X, \*, factor\)"),
    ],
)
def test_mistakes_are_refused_where_they_are_declared(times, declare, message):
    with pytest.raises(opdef.OpdefError, match=message):
        declare()


def test_a_plugin_that_fails_leaves_no_entry_or_rewrite(tmp_path):
    with pytest.raises(ZeroDivisionError), registry.all_or_nothing():  # noqa: PT012
        extend.reads("paddle", "exp")(lambda X: X)
        extend.writes("paddle", "exp")(lambda X: X)
        extend.rewrite("exp")(lambda op: op.X)
        raise ZeroDivisionError
    program, feed, result = build(ops.exp, X)
    opdef.save(program, tmp_path / "m.pdmodel", fetch_list=[result])
    (found,) = opdef.Executor().run(opdef.load(tmp_path / "m.pdmodel"), feed)
    np.testing.assert_allclose(found, np.exp(X), rtol=1e-6)
