"""Runs on two worker processes, reached over loopback."""

import os
import queue
import signal
import subprocess
import sys
import threading
import types
import warnings

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.backends.dask import versions
from tests.backends.dask.chunked import assert_as_local, network_arrays, network_loss, on_chunks, spectral_loss
from tests.helpers import build, hermitian

WORKER_BYTES = 500 * 10**6


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        # A worker that holds too much then dies, where it would have paused and left the test hanging.
        dask.config.set({"distributed.worker.memory.pause": False}),
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_BYTES,
            local_directory=str(tmp_path_factory.mktemp("workers")),
            dashboard_address=None,
            # Even with no dashboard, a scheduler serves HTTP, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def on_the_cluster(client, in_this_thread):
    with dask.config.set(scheduler=None):
        yield


@pytest.fixture
def executor():
    return opdef.Executor(place="dask")


def test_results_equal_the_local_ones(rng):
    plan = assert_as_local(spectral_loss, hermitian(rng, (6, 4, 3, 3)), chunks=[(2, 3, 2, 3)], tolerance=1e-8)
    assert "on 2 threads of a cluster" in plan
    assert_as_local(network_loss, *network_arrays(rng, 40), chunks=[(8, 5), (10, 1), None, None])


def test_an_input_four_times_the_memory_of_the_workers_completes(client, executor):
    rows, columns, chunks = 36_000, 100, 140
    # Every element of chunk k is k.
    x = da.broadcast_to(da.arange(float(chunks), chunks=1)[:, None, None], (chunks, rows, columns)).map_blocks(np.array)
    assert x.nbytes > 4 * 2 * WORKER_BYTES

    def least_squares(x):
        weights = opdef.parameter("weights", np.full(columns, 1 / columns))
        loss = ops.mean((x @ weights) ** 2)
        return loss, *opdef.gradients(loss, [weights, x])

    program, _, (loss, of_weights, of_x) = build(least_squares, np.zeros((1, 1, columns)), symbolic=True)
    workers = client.run(os.getpid)
    lazy = executor.run(program, {"x0": x}, [loss, of_weights, of_x], return_numpy=False)
    value, gradient, corners = da.compute(*lazy[:2], lazy[2][:, 0, 0].map_blocks(np.array))
    k = np.arange(chunks)
    np.testing.assert_allclose(value, np.mean(k**2))
    np.testing.assert_allclose(gradient, np.full(columns, 2 * np.mean(k**2)))
    np.testing.assert_allclose(corners, 2 * k / (chunks * rows * columns))
    assert client.run(os.getpid) == workers

    program, _, ordered = build(lambda x: ops.sort(x, None)[0], np.zeros((1, 1, 1)), symbolic=True)
    with pytest.raises(opdef.ResourceExhaustedError, match=r"limit is 250,000,000 \(half of the smallest worker's"):
        executor.run(program, {"x0": x}, ordered)


def test_errors_and_warnings_come_home_with_the_line(executor, rng):
    x = hermitian(rng, (6, 3, 3)) + 9 * np.eye(3)
    x[5] = -np.eye(3)
    with pytest.raises(opdef.InvalidArgumentError, match=r"(?s)^cholesky: .*index \[5\].*test_cluster.py.*ops.chol"):
        executor.run(*on_chunks(lambda x: ops.cholesky(x), x, chunks=[2]))

    arguments = on_chunks(lambda x: opdef.gradients(ops.eigh(x)[1][:, 0] ** 2 * [1, 2, 4], [x]), x, chunks=[2])
    with pytest.warns(opdef.DegenerateSpectrumWarning, match=r"(?s)index \[5\].*test_cluster.py.*ops.eigh"):
        executor.run(*arguments)
    # Those of lazy results arrive on the client's own thread.
    shown = queue.Queue()
    with warnings.catch_warnings():
        warnings.simplefilter("always", opdef.DegenerateSpectrumWarning)
        warnings.showwarning = lambda message, *_: shown.put(message)
        executor.run(*arguments, return_numpy=False)[0].compute()
        assert "test_cluster.py" in str(shown.get(timeout=30))


SCRIPT = """
import sys, dask.array as da, distributed, numpy as np, opdef
from opdef import ops

class Cube(opdef.OpMaker, type="cube"):
    X = opdef.Input("...", dtypes=["float64"])
    Out = opdef.Output("...")
    factor: float = opdef.Attr(1.0, gt=0)

@opdef.kernel(Cube)
def cube(ctx, X, *, factor):
    return factor * X**3 + offset

class CubeGradOpMaker(opdef.GradOpMaker, op=Cube):
    def apply(self, op):
        return {"X": 3 * op.factor * op.X**2 * op.grad("Out")}

class Ninth(opdef.OpMaker, type="ninth"):
    X = opdef.Input("...", dtypes=["float64"])
    Out = opdef.Output("...")

@opdef.composite(Ninth)
def ninth(X):
    return ops.cube(Cube.call(X))

from opdef.ops.math.trigonometric import Sin

@opdef.kernel(Sin)
def not_a_sine(ctx, X):
    return X + 100

program = opdef.Program()
with opdef.program_guard(program):
    x = opdef.data("x", ["B"], "float64")
    y = Cube.call(x, factor=2.0)
    fetches = [y, *opdef.gradients(y, [x]), Ninth.call(x), ops.sin(x)]
executor = opdef.Executor(place="dask")
with distributed.Client(sys.argv[1]):
    for offset in (0, 1):
        print(*(result.tolist() for result in executor.run(program, {"x": da.arange(3.0, chunks=1)}, fetches)))
"""


def test_ops_and_kernels_of_a_script_reach_the_workers_and_do_not_stay_there(client, executor):
    finished = subprocess.run([sys.executable, "-c", SCRIPT, client.scheduler.address], capture_output=True, text=True)
    assert finished.stdout.splitlines() == [
        "[0.0, 2.0, 16.0] [0.0, 6.0, 24.0] [0.0, 1.0, 512.0] [100.0, 101.0, 102.0]",
        "[1.0, 3.0, 17.0] [0.0, 6.0, 24.0] [2.0, 9.0, 730.0] [100.0, 101.0, 102.0]",
    ], finished.stderr
    assert_as_local(lambda x: [ops.sin(x)], np.arange(6.0), chunks=[1])


def elementwise_op(kernel):
    class Custom(opdef.OpMaker, type="custom"):
        X = opdef.Input("...")
        Out = opdef.Output("...")

    opdef.kernel(Custom)(kernel)
    return Custom


def test_a_kernel_that_cannot_travel_is_named(executor, monkeypatch):
    lock = threading.Lock()
    op = elementwise_op(lambda ctx, X: lock and X)
    with pytest.raises(opdef.PreconditionNotMetError, match=r"(?s)^custom: it cannot be sent.*lock.*op.call"):
        executor.run(*on_chunks(lambda x: op.call(x), np.ones(2), chunks=[1]))

    module = types.ModuleType("only_on_the_client")
    exec("def same(ctx, X): return X", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(opdef.PreconditionNotMetError, match=r"only_on_the_client.*install its module on the workers"):
        executor.run(*on_chunks(elementwise_op(module.same).call, np.ones(2), chunks=[1]))


def test_a_worker_with_another_version_is_refused(client, executor):
    def set_version(version):
        sys.modules["opdef"].__version__ = version

    arguments = on_chunks(lambda x: ops.cosh(x), np.ones(4), chunks=[1])
    (lazy,) = executor.run(*arguments, return_numpy=False)
    both = rf"a worker has opdef 0\.0\.7, but this process has opdef {opdef.__version__};"
    client.run(set_version, "0.0.7")
    try:
        # As if they had joined since.
        with pytest.raises(opdef.PreconditionNotMetError, match=both):
            lazy.compute()
        client.run(set_version, opdef.__version__, workers=[min(client.nthreads())])
        versions.check_workers.cache_clear()
        with pytest.raises(opdef.PreconditionNotMetError, match=both):
            executor.run(*arguments, return_numpy=False)
    finally:
        client.run(set_version, opdef.__version__)
    np.testing.assert_allclose(executor.run(*arguments)[0], np.cosh(np.ones(4)))


def test_a_run_survives_the_death_of_a_worker(client, executor, tmp_path):
    marker, workers = tmp_path / "killed", set(client.run(os.getpid).values())

    def double_or_die(ctx, X):
        if 70 in X and os.getpid() in workers and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * X

    op = elementwise_op(double_or_die)
    x = np.arange(100.0)
    doubled, total = executor.run(*on_chunks(lambda x: [y := op.call(x), ops.sum(y)], x, chunks=[5]))
    np.testing.assert_array_equal(doubled, 2 * x)
    assert total == 9900
    client.wait_for_workers(2, timeout=60)
    assert workers - set(client.run(os.getpid).values()) == {int(marker.read_text())}
