"""Feeds, results, the plan cache and the memory limit."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from opdef.core import inference, jit, machine
from opdef.runtime import executor as executor_module
from tests.helpers import build, hermitian, run


@pytest.fixture
def twice():
    """An op that counts how often its shape is inferred with real sizes, which is once a plan."""

    class Twice(opdef.OpMaker, type="twice", differentiable=False):
        X = opdef.Input()
        Out = opdef.Output()
        tag: int = opdef.Attr(0)

    Twice.planned = []

    @opdef.infer_shape(Twice)
    def infer(X, *, tag):
        Twice.planned += [size for size in X.shape if isinstance(size, int)]
        return X

    @opdef.kernel(Twice)
    def compute(ctx, X, *, tag):
        return 2 * X

    return Twice


def test_one_plan_for_each_shape_in_a_bounded_cache(twice, monkeypatch):
    monkeypatch.setattr(executor_module, "PLAN_CACHE_SIZE", 2)
    program, _, output = build(twice.call, [0.0], symbolic=True)
    executor = opdef.Executor()
    for size in (1, 2, 1, 2, 3, 2, 1):
        assert_array_equal(executor.run(program, {"x0": np.ones(size)}, [output])[0], np.full(size, 2))
    assert twice.planned == [1, 2, 3, 1]


def test_a_changed_program_flag_or_kernel_never_meets_a_stale_plan(twice):
    z = np.array([1 + 2j])
    program, feed, (doubled, part) = build(lambda z: (twice.call(z), ops.real(z)), z)
    executor = opdef.Executor()
    assert np.shares_memory(executor.run(program, feed, [doubled, part])[1], z)
    with opdef.flags(use_stride_kernel=False):
        assert not np.shares_memory(executor.run(program, feed, [doubled, part])[1], z)
    opdef.kernel(twice, replace=True)(lambda ctx, X, *, tag: 3 * X)
    assert executor.run(program, feed, [doubled, part])[0] == 3 * z
    with opdef.program_guard(program):
        later = doubled + 1
    assert executor.run(program, feed, [later])[0] == 3 * z + 1


@pytest.mark.parametrize(
    ("compute", "words"),
    [(lambda X: X[:1], r"float64\[1\].*float64\[2\]"), (lambda X: X.astype("float32"), "float32"), (list, "list")],
)
def test_a_kernel_that_contradicts_inference_is_caught(twice, compute, words):
    opdef.kernel(twice, replace=True)(lambda ctx, X, *, tag: compute(X))
    with pytest.raises(opdef.PreconditionNotMetError, match=words):
        run(twice.call, [1.0, 2.0])


@pytest.mark.parametrize(
    "value",
    [[1, 2], (1.0, 2), np.array([1, 2], "int32"), np.array([1, 2], ">f8"), np.array([2.0, 0, 1])[::-2]],
)
def test_feeds_in_any_form(value):
    program, _, output = build(lambda x: x / 4, [0.0, 0.0])
    assert_array_equal(opdef.Executor().run(program, {"x0": value}, [output])[0], np.array([0.25, 0.5]), strict=True)


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        ({"x": np.ones(2, "float32")}, "need a feed for 'y'"),
        ({"x": np.ones(2), "y": [1, 2]}, r"float64.*\.astype\('float32'\)"),
        ({"x": [1, 2], "y": [1, 2, 3]}, "N is 2 in 'x'"),
        ({"x": [[1, 2]], "y": [1, 2]}, "rank is 2, not 1"),
        ({"x": [1, 2], "yy": [1, 2]}, "'y'"),
        ({"x": "12", "y": [1, 2]}, "feed 'x'"),
        ([[1, 2], [1, 2]], "maps names to values"),
    ],
)
def test_wrong_feeds(feed, words):
    with opdef.program_guard(opdef.Program()) as program:
        total = opdef.data("x", ["N"], "float32") + opdef.data("y", ["N"], "float32")
    with pytest.raises(opdef.OpdefError, match=words):
        opdef.Executor().run(program, feed, [total])


@pytest.mark.parametrize("optimize", [False, True])
def test_results_are_the_callers(optimize, compiled):
    def function(x):
        constant, parameter, y = opdef.constant(np.ones(2)), opdef.parameter("p", np.ones(2)), x + 1
        return [x, x * 1, constant, constant[::-1], parameter, y, y, y[::-1], ops.broadcast_to(y[0], (2,))]

    program, feed, outputs = build(function, np.ones(2))
    executor = opdef.Executor(optimize=optimize)
    for _ in range(2):
        results = executor.run(program, feed, outputs)
        for result, expected in zip(results, [1, 1, 1, 1, 1, 2, 2, 2, 2], strict=True):
            assert_array_equal(result, [expected] * 2)
            result[0] = -1
            assert result[1] == expected


@pytest.mark.parametrize("returned", ["its input", "a buffer"])
def test_results_are_the_callers_whatever_a_users_kernel_returns(twice, returned):
    buffer = np.zeros(2)
    opdef.kernel(twice, replace=True)(lambda ctx, X, *, tag: X if returned == "its input" else buffer)
    program, feed, outputs = build(lambda x: (y := x + 1, twice.call(y)), np.ones(2))
    executor = opdef.Executor()
    results = [array for _ in range(3) for array in executor.run(program, feed, outputs)]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([buffer, *results], 2))


def test_each_value_is_freed_after_its_last_use():
    def chain(x):
        for _ in range(20):
            x = x + 1
        return x

    x = np.zeros(2**18)
    tracemalloc.start()
    run(chain, x, optimize=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * x.nbytes


def test_a_run_past_the_memory_limit_is_refused_before_it_allocates():
    program, feed, outer = build(lambda x: x[:, None] * x, np.ones(1000))
    with opdef.flags(memory_limit=10**6), pytest.raises(opdef.ResourceExhaustedError, match=r"8,000,000.*1,000,000"):
        opdef.Executor().run(program, feed, [outer])
    for function in (lambda x: x[:, None] * x, lambda x: ops.broadcast_to(x, (2**25, 2**25))):
        with pytest.raises(opdef.ResourceExhaustedError, match="machine or container"):
            run(function, np.broadcast_to(1.0, 2**25))


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"memory.max": "4096\n", "cpu.max": "50000 100000\n"}, True),
        ({"memory/memory.limit_in_bytes": "4096", "cpu/cpu.cfs_quota_us": "1", "cpu/cpu.cfs_period_us": "2"}, True),
        ({"memory.max": "max\n", "cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, False),
    ],
)
def test_a_containers_limits_count(files, limited, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert (machine.memory_bytes.__wrapped__() == 4096) == limited
    assert machine._cpu_quota.__wrapped__() == (1 if limited else None)


def test_ten_thousand_runs_with_changing_shapes_hold_memory_flat(monkeypatch):
    monkeypatch.setattr(inference, "_CACHE_SIZE", 16)
    program, _, output = build(lambda x: ops.sum(x * x), [0.0], symbolic=True)
    executor, objects = opdef.Executor(), []
    for size in range(10_000):
        assert executor.run(program, {"x0": np.ones(size)}, [output]) == [size]
        if size in (4999, 9999):
            gc.collect()
            objects.append(len(gc.get_objects()))
    assert objects[1] - objects[0] < 500


def test_compiled_kernels_come_once_the_runs_have_repaid_them(rng):
    program, feed, output = build(lambda x: ops.eigh(x)[1], hermitian(rng, (300, 3, 3)))
    executor = opdef.Executor()
    assert "lanes" not in executor.explain(program, feed, output)
    results = [executor.run(program, feed, output)[0] for _ in range(100)]
    assert "lanes" in executor.explain(program, feed, output)
    assert_allclose(results[-1], results[0], atol=1e-11)


def test_a_training_step_keeps_its_kernels_so_that_resuming_is_exact(monkeypatch):
    program, feed, step = build(
        lambda x: opdef.optim.Adam(0.1).minimize(ops.sum(ops.tanh(x * opdef.parameter("p", np.ones(99))))), np.ones(99)
    )
    monkeypatch.setattr(jit, "PATIENCE", 0.5)
    executor = opdef.Executor()
    first = executor.explain(program, feed, step)
    for _ in range(200):
        executor.run(program, feed, step)
    assert executor.explain(program, feed, step) == first


def test_a_long_light_program_is_simplified_from_its_second_run():
    def repeats(x):
        return ops.stack([ops.exp(x) for _ in range(2001)])

    program, feed, output = build(repeats, 0.0)
    executor = opdef.Executor()
    for steps in (2002, 2):
        assert len(executor.profile(program, feed, output)) == steps
