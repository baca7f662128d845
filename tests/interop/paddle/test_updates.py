"""Graphs that change their weights, in both directions."""

import numpy as np
import pytest

import opdef
from opdef import ops, optim
from tests.interop.paddle.calls import floats
from tests.interop.paddle.legacy import assert_agree, meta, op, run_here, write_graph, write_weights


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pdmodel"


def counting(path, *graph, fetches):
    write_weights(path.with_suffix(".pdiparams"), np.array([2], "int32"))
    counted = [*graph, op("increment", "X=count", "Out=count", step=1.0)]
    return write_graph(path, counted, {"x": meta(2)}, fetches, {"count": np.array([2], "int32")})


def test_each_run_sees_the_weights_that_the_last_one_left(path, run_file):
    counting(path, op("scale", "X=count", "Out=before", scale=10.0), fetches=["before", "count", "x"])
    before, count, x = run_file(path, {"x": np.ones(2, "float32")}, runs=3)
    assert (before.tolist(), count.tolist(), x.tolist()) == ([40], [5], [1, 1])


def test_any_output_makes_the_updates_and_no_other_variable_does(path):
    graph = op("square", "X=x", "Out=inner"), op("exp", "X=inner", "Out=y"), op("tanh", "X=x", "Out=z")
    program, executor = opdef.load(counting(path, *graph, fetches=["y", "z"])), opdef.Executor()
    assert program.fetch_names == ["y", "z"]
    for fetches in (["y"], ["z"], ["inner"], ["y", "z"]):
        executor.run(program, {"x": [0, 1]}, fetches)
    assert executor.scope["count"].tolist() == [5]


def test_a_weight_that_changes_is_not_taken_for_a_size(path):
    counting(path, op("fill_constant", "ShapeTensor=count", "Out=y"), fetches=["y"])
    assert [run_here(path, {"x": [0, 1]}, runs)[0].shape for runs in (1, 3)] == [(2,), (4,)]


def test_a_weight_keeps_its_shape_and_dtype(path):
    counting(path, op("assign", "X=x", "Out=count"), fetches=["x"])
    with pytest.raises(opdef.UnimplementedError, match=r"changing weight 'count' from int32\[1\] to float32\[2\]"):
        opdef.load(path)


@pytest.mark.parametrize(
    "optimizer",
    [optim.SGD(0.1, weight_decay=0.2), optim.Momentum(0.1, nesterov=True), optim.Adam(0.1)],
    ids=["sgd", "momentum", "adam"],
)
def test_a_saved_step_goes_on_training(optimizer, path, run_file):
    with opdef.program_guard(opdef.Program()) as program:
        w, b = (opdef.parameter(name, floats(*shape, dtype="float64")) for name, shape in [("w", (3, 2)), ("b", (2,))])
        loss = ops.mean(ops.tanh(opdef.data("x", ["B", 3], "float64") @ w + b) ** 2)
        fetches = [optimizer.minimize(loss), w]
    feed, executor = {"x": floats(4, 3, dtype="float64")}, opdef.Executor()
    executor.run(program, feed, fetches)
    opdef.save(program, path, fetches, executor.scope)
    first, *_, last = (executor.run(program, feed, fetches) for _ in range(4))
    assert last[0] < first[0]
    assert_agree(run_file(path, feed, runs=4), last, 1e-12)


@pytest.mark.parametrize("runs", [1, 2, 3])
def test_parameters_are_stored_together(runs, path, run_file):
    with opdef.program_guard(opdef.Program()) as program:
        a, b = opdef.parameter("a", [1.0]), opdef.parameter("b", [2.0])
        fetches = [a, ops.store_parameter(a, b), ops.store_parameter(b, a)]
    opdef.save(program, path, fetches)
    executor, expected = opdef.Executor(), [[1], [2], [1]] if runs % 2 else [[2], [1], [2]]
    np.testing.assert_array_equal([executor.run(program, {}, fetches) for _ in range(runs)][-1], expected)
    np.testing.assert_array_equal(run_file(path, {}, runs), expected)


def test_a_stored_feed_is_a_copy():
    with opdef.program_guard(opdef.Program()) as program:
        stored = ops.store_parameter(opdef.parameter("last", [0.0]), opdef.data("x", [1], "float64"))
    executor, x = opdef.Executor(), np.ones(1)
    (result,) = executor.run(program, {"x": x}, [stored])
    x[0] = result[0] = 7
    assert executor.scope["last"].tolist() == [1]
