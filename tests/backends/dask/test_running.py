"""What a chunked run computes when, what it refuses, and what it tells the user."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import threadpoolctl

import opdef
from opdef import ops
from opdef.cli import main
from opdef.core.threads import thread_count
from tests.backends.dask.chunked import on_chunks
from tests.helpers import build, hermitian


@pytest.fixture
def executor():
    return opdef.Executor(place="dask")


@pytest.fixture
def watched():
    """An op that doubles, and what each call of its kernel saw."""
    calls = []

    class Watched(opdef.OpMaker, type="watched"):
        X = opdef.Input("... N")
        Out = opdef.Output("... N")

    @opdef.kernel(Watched)
    def double(ctx, X):
        blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
        calls.append((X.shape, thread_count(), blas))
        return 2 * X

    return Watched, calls


def test_all_fetches_share_one_computation(executor, watched):
    op, calls = watched
    reads = []
    program, _, fetches = build(lambda x: [y := op.call(x), ops.sum(y), y - ops.max(y)], np.ones((6, 2)))
    x = da.ones((6, 2), chunks=(2, 2)).map_blocks(lambda block: reads.append(1) or block, meta=np.empty((0, 0)))
    executor.run(program, {"x0": x}, fetches)
    assert len(calls) == len(reads) == 3

    lazy = executor.run(program, {"x0": x}, fetches, return_numpy=False)
    assert len(calls) == 3
    assert [array.chunks for array in lazy] == [x.chunks, (), x.chunks]
    stored = [np.empty(array.shape) for array in lazy]
    da.store(lazy, stored)
    assert len(calls) == len(reads) == 6
    assert [array.sum() for array in stored] == [24, 24, 0]


def test_the_tasks_of_a_chunk_do_not_grow_with_the_number_of_reductions(executor):
    def tasks(sums, rows):
        arguments = on_chunks(lambda x: [ops.sum(x + k) for k in range(sums)], np.ones(rows), chunks=[1])
        return len({key for lazy in executor.run(*arguments, return_numpy=False) for key in lazy.dask})

    assert tasks(9, 32) - tasks(9, 16) == tasks(1, 32) - tasks(1, 16)


@pytest.mark.parametrize(("flag", "threads"), [(None, 1), (2, 2)])
def test_a_task_has_one_thread_unless_the_flag_says_otherwise(executor, watched, flag, threads):
    op, calls = watched
    with opdef.flags(num_threads=flag), dask.config.set(num_workers=4):
        executor.run(*on_chunks(op.call, np.ones((8, 3)), chunks=[2]))
    assert [call[:2] for call in calls] == [((2, 3), threads)] * 4
    assert all(blas <= threads for *_, blas in calls)


def test_a_lone_task_keeps_to_the_users_limit_on_threads(executor, watched):
    op, calls = watched
    with threadpoolctl.threadpool_limits(1), dask.config.set(num_workers=4):
        executor.run(*on_chunks(op.call, np.ones((8, 3)), chunks=[8]))
    assert calls == [((8, 3), 1, 1)]


def test_a_large_numpy_feed_is_shared_out(executor):
    with dask.config.set(num_workers=2):
        (result,) = executor.run(*build(ops.negative, np.zeros((2**17, 8))), return_numpy=False)
    assert result.chunks == ((2**16, 2**16), (8,))


def test_results_belong_to_the_caller(executor):
    x = np.arange(4.0)
    arguments = build(lambda x: [x, y := x + 1, y, opdef.constant(np.ones(4))], x)
    lazy = executor.run(*arguments, return_numpy=False)
    for result in executor.run(*arguments):
        assert result.flags.writeable
        assert result.flags.owndata
        result[:] = -1
    np.testing.assert_array_equal(x, np.arange(4))
    x[:] = lazy[1][:] = 9
    assert [array.sum() for array in da.compute(*lazy)] == [6, 36, 10, 4]


def test_chunks_run_through_the_tuned_plan_unless_optimize_is_off():
    program, _, results = build(ops.eigh, np.zeros((1, 3, 3)), symbolic=True)
    feed = {"x0": da.zeros((400_000, 3, 3), chunks=(100_000, 1, 3))}
    plan = opdef.Executor(place="dask").explain(program, feed, results)
    assert "stage 1: 4 blocks of up to [100000]\n    rechunk x0 to [100000, 3, 3]" in plan
    assert "# compiled" in plan
    assert "# compiled" not in opdef.Executor(place="dask", optimize=False).explain(program, feed, results)


def test_an_op_that_needs_a_large_array_whole_says_so_before_any_work(executor):
    program, _, result = build(lambda x: ops.sum(ops.sort(x)), np.zeros(1), symbolic=True)
    never_read = da.zeros(10**13, chunks=10**11).map_blocks(pytest.fail, meta=np.empty(0))
    with pytest.raises(opdef.ResourceExhaustedError) as caught:
        executor.run(program, {"x0": never_read}, result)
    assert str(caught.value).startswith("sort: it needs 'x0', which is float64[10000000000000], on one worker, whole")
    assert "ops.sort(x)" in str(caught.value)


def test_an_op_that_makes_no_promise_sees_the_whole_array_or_is_cut_by_its_composite(executor):
    class Centre(opdef.OpMaker, type="centre"):
        X = opdef.Input("N")
        Out = opdef.Output("N")

    opdef.kernel(Centre)(lambda ctx, X: X - X.mean())
    x = np.arange(1000.0)
    arguments = on_chunks(lambda x: ops.max(Centre.call(x)), x, chunks=[100])
    assert executor.run(*arguments) == [499.5]
    with opdef.flags(memory_limit=x.nbytes):
        with pytest.raises(opdef.ResourceExhaustedError, match="begin its shape patterns with"):
            executor.run(*arguments)
        opdef.composite(Centre)(lambda X: X - ops.mean(X))
        assert executor.run(*arguments) == [499.5]


def test_results_too_large_for_this_process_are_refused(executor):
    with opdef.flags(memory_limit=4000), pytest.raises(opdef.ResourceExhaustedError, match="return_numpy=False"):
        executor.run(*on_chunks(ops.exp, np.ones(1000), chunks=[50]))


@pytest.mark.parametrize(("shape", "chunks"), [((5, 6), (2, 2)), ((40_000, 2), (20_000, 1))])
def test_an_error_names_the_line_and_the_index_in_the_whole_batch(executor, shape, chunks):
    x = np.tile(np.eye(3), (*shape, 1, 1))
    x[-2, -1] = -1
    with pytest.raises(opdef.InvalidArgumentError) as caught, opdef.flags(num_threads=2):
        executor.run(*on_chunks(lambda x: ops.cholesky(x + 0.5), x, chunks=[(*chunks, 3, 3)]))
    assert f"batch index [{shape[0] - 2}, {shape[1] - 1}]" in str(caught.value)
    assert "ops.cholesky(x + 0.5)" in str(caught.value)


@pytest.mark.parametrize("return_numpy", [True, False])
def test_a_node_warns_once_for_all_chunks(executor, rng, return_numpy):
    x = hermitian(rng, (8, 3, 3))
    x[3] = x[6] = np.eye(3)
    arguments = on_chunks(lambda x: opdef.gradients(ops.eigh(x)[1][:, 0] ** 2 * [1, 2, 4], [x]), x, chunks=[(2, 3, 3)])
    with pytest.warns(opdef.DegenerateSpectrumWarning) as caught:
        np.asarray(executor.run(*arguments, return_numpy=return_numpy)[0])
    assert len(caught) == 1
    assert "ops.eigh(x)" in str(caught[0].message)


def test_flags_reach_the_tasks(executor):
    arguments = on_chunks(lambda x: ops.log(x) + 1, np.array([1.0, 2, 3, -1]), chunks=[2])
    with opdef.flags(check_nan_inf=True):
        (lazy,) = executor.run(*arguments, return_numpy=False)
    with pytest.raises(opdef.PreconditionNotMetError, match="log: check_nan_inf"):
        lazy.compute()


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (da.ones(4, chunks=2, dtype="complex128"), "does not cast safely"),
        (dask.delayed(np.ones)(4), "is a Delayed, not an array"),
        (da.ones((4, 1), chunks=2), "must have shape"),
        (da.ones(4, chunks=2).map_blocks(lambda x: x[:1]), r"a chunk of 'x0' is float64\[1\]"),
        (da.ones(4, chunks=2).map_blocks(lambda x: x * 1j, dtype=float), "does not cast safely"),
        (da.ma.masked_less(da.arange(4.0, chunks=2), 1), "mask"),
    ],
)
def test_bad_feeds_are_refused(executor, feed, message):
    program, _, result = build(ops.exp, np.ones(4))
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        executor.run(program, {"x0": feed}, result)


def test_a_safe_cast_is_made(executor):
    program, _, result = build(lambda x: x / 4, np.ones(3))
    assert executor.run(program, {"x0": da.arange(3, chunks=2, dtype="int32")}, result)[0].tolist() == [0, 0.25, 0.5]


def test_the_command_line_runs_on_dask(tmp_path, capsys):
    program, _, total = build(ops.sum, np.ones(3))
    opdef.save(program, tmp_path / "sum.json", [total])
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(tmp_path / "sum.json"), "--feed", "[1,2,4]", "--place", "dask"])
    assert capsys.readouterr().out.split()[-1] == "7.0"


def test_dask_is_imported_only_when_asked_for_and_its_absence_is_explained():
    script = """
import sys, opdef
assert not {"dask", "distributed", "cloudpickle"} & sys.modules.keys()
sys.modules["dask"] = None
opdef.Executor(place="dask")
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'PreconditionNotMetError: place="dask" needs Dask' in finished.stderr
    assert 'pip install ".[dask]"' in finished.stderr
