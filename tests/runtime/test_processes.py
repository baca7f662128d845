"""Threads, interrupts, worker processes, and what a fresh process loads."""

import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.helpers import build, hermitian, run, script


def blas_threads():
    return [library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"]


@pytest.fixture
def watched():
    """A batched op that calls `watched.hook` from its kernel."""

    class Watched(opdef.OpMaker, type="watched", differentiable=False):
        X = opdef.Input("... N")
        Out = opdef.Output("... N")

    @opdef.kernel(Watched)
    def compute(ctx, X):
        Watched.hook()
        return X + 1

    return Watched


@pytest.mark.usefixtures("compiled", "small_pieces")
def test_one_executor_serves_many_threads(rng):
    def function(x):
        w, v = ops.eigh(x)
        return opdef.gradients(ops.sum(w * w) + ops.sum(v * v), [x])

    program, _, outputs = build(function, np.zeros((1, 3, 3)), symbolic=True)
    executor, batches = opdef.Executor(), [hermitian(rng, (60 + index % 5, 3, 3)) for index in range(100)]
    run(function, batches[0])
    before = blas_threads()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: executor.run(program, {"x0": x}, outputs)[0], batches))
    for x, gradient in zip(batches, results, strict=True):
        assert_allclose(gradient, 2 * x, atol=1e-9)
    assert blas_threads() == before


def training_step(op, x):
    return opdef.optim.SGD(1.0).minimize(ops.sum(op.call(x) * opdef.parameter("p", 0.0)))


def test_training_steps_from_many_threads_are_all_counted(watched):
    program, feed, step = build(lambda x: training_step(watched, x), [0.0])
    executor, watched.hook = opdef.Executor(), lambda: time.sleep(0.001)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: executor.run(program, feed, step), range(40)))
    assert pickle.loads(pickle.dumps(executor.scope)) == {"p": -40}


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("count", [1, 3])
def test_num_threads_is_honoured_and_blas_is_not_oversubscribed(watched, count):
    threads, blas = set(), set()
    watched.hook = lambda: (threads.add(threading.get_ident()), blas.update(blas_threads()), time.sleep(0.01))
    with opdef.flags(num_threads=count):
        run(watched.call, np.zeros((100, 8)))
    assert (len(threads), blas) == (count, {1})


@pytest.mark.usefixtures("small_pieces")
def test_ctrl_c_stops_a_run_and_leaves_the_executor_usable(watched):
    calls = []

    def interrupt():
        calls.append(None)
        if len(calls) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.005)

    program, feed, step = build(lambda x: training_step(watched, x), np.zeros((8000, 8)))
    executor, watched.hook = opdef.Executor(), interrupt
    executor.scope["p"] = 0.0
    with opdef.flags(num_threads=2), pytest.raises(KeyboardInterrupt):
        executor.run(program, feed, step)
    assert len(calls) < 200, "of 1000 pieces"
    assert executor.scope["p"] == 0
    watched.hook = lambda: None
    executor.run(program, feed, step)
    assert executor.scope["p"] == -64_000


def test_forked_and_spawned_workers_after_a_threaded_run(tmp_path):
    source = """
import multiprocessing
import numpy as np
import opdef

with opdef.program_guard(opdef.Program()) as program:
    total = opdef.ops.sum(opdef.ops.eigh(opdef.data("x", ["B", 3, 3], "float64"))[0])
executor = opdef.Executor()

def trace(scale):
    with opdef.flags(num_threads=2):
        return round(float(executor.run(program, {"x": np.tile(scale * np.eye(3), (50_000, 1, 1))}, [total])[0]))

if __name__ == "__main__":
    print(trace(1))
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.map(trace, [2]))
"""
    assert script(source, tmp_path) == ["150000", "300000", "300000"]


def test_a_first_small_result_loads_no_extra(tmp_path):
    source = """
import sys
import opdef

def loaded(*names):
    return [name for name in names if name in sys.modules]

extras = ["llvmlite", "cupy", "dask", "google.protobuf", "graphviz", "typer", "rich"]
print("import:", *loaded("scipy", "pydantic.type_adapter", "opdef.ops", *extras))
with opdef.program_guard(opdef.Program()) as program:
    x = opdef.data("x", ["B", 2, 2], "float64")
    (gradient,) = opdef.gradients(opdef.ops.tanh(opdef.ops.eigh(x)[0]), [x])
opdef.Executor().run(program, {"x": [[[1, 2], [2, 5]]] * 10}, [gradient])
print("run:", *loaded(*extras))
"""
    assert script(source, tmp_path) == ["import:", "run:"]


def test_a_built_in_type_is_taken_even_before_the_ops_are_loaded(tmp_path):
    source = """
import opdef

try:
    class Mine(opdef.OpMaker, type="eigh"):
        Out = opdef.Output("3", dtype="float64")
except opdef.InvalidArgumentError as error:
    print(error)
"""
    assert "opdef.ops.linalg.eigh.Eigh;" in script(source, tmp_path)
