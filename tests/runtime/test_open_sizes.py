"""One plan serves many sizes of a dim, and gives what a plan for each size would."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from opdef.backends.cpu.regions import code as generated
from opdef.runtime import cached_plan, shared_plans
from tests.backends.lanes import outcome


@pytest.fixture
def made(monkeypatch):
    """How many plans have been made, and how many functions written."""
    counts = {"plans": 0, "codes": 0}

    def counting(owner, name, key):
        def counted(*args, **kwargs):
            counts[key] += 1
            return original(*args, **kwargs)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    counting(cached_plan, "make_plan", "plans")
    counting(generated.Code, "__init__", "codes")
    return counts


def program_of(function, *shapes):
    with opdef.program_guard(opdef.Program()) as program:
        results = function(*(opdef.data(f"x{at}", shape, "float64") for at, shape in enumerate(shapes)))
    return program, results


def test_new_batch_sizes_and_loop_lengths_reuse_the_plan_and_its_code(rng, compiled, made):
    def decayed(series):
        return opdef.scan(lambda level, x: (level / 2 + x, level), 0 * series[0], series)

    program, results = program_of(lambda x: list(opdef.vmap(decayed)(x)), ["B", "T", 2])
    executor, counts = opdef.Executor(), []
    # Rows of up to four entries would get code of their own, which loads them whole.
    for batch, steps in (20, 5), (21, 6), (37, 9), (64, 5), (19, 30):
        x = rng.standard_normal((batch, steps, 2))
        last, levels = executor.run(program, {"x0": x}, results)
        assert_allclose(last, 0.5 ** np.arange(steps)[::-1] @ x, atol=1e-14)
        assert_allclose(levels[:, -1], 2 * (last - x[:, -1]), atol=1e-14)
        counts.append(dict(made))
    assert counts[1]["codes"] > 0
    assert counts[1:] == [counts[1]] * 4


FUNCTIONS = {
    "mean and its gradient": lambda x, y: opdef.value_and_grad(lambda a: ops.mean(ops.tanh(a) * y))(x),
    "the size as a number": lambda x, y: [x / x.shape[0] + ops.arange(x.shape[0])[:, None]],
    "a gradient through a fixed size": lambda x, y: opdef.value_and_grad(lambda a: ops.sum(a * np.ones((6, 4))))(x),
    "two sizes that meet": lambda x, y: [ops.exp(x) + y],
    "an index that may be out of range": lambda x, y: [ops.sin(x)[5]],
    "a slice that may be short": lambda x, y: [ops.sin(x)[:6] * 2, ops.sin(x)[2:] * 2],
    "a table that may be short": lambda x, y: [x + opdef.constant(np.arange(40.0).reshape(10, 4))[: x.shape[0]]],
    "a reshape that may not fit": lambda x, y: [ops.reshape(ops.sin(x), (-1, 8)) + 1],
    "a reshape that swaps sizes": lambda x, y: [ops.sum(ops.reshape(ops.sin(x), (4, -1)), 1)],
    "joined": lambda x, y: [ops.softmax(ops.concat([x, y]), 0)],
    "contracted": lambda x, y: [ops.einsum("bi,cj,ck->bijk", x, y, y), ops.inv(x.T @ x + np.eye(4))],
    "the size inside a loop": lambda x, y: opdef.scan(lambda c, row: (c + row / x.shape[0], c), y[0], x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_size_gives_the_results_and_errors_of_the_reference(rng, name, code):
    program, results = program_of(lambda x, y: list(FUNCTIONS[name](x, y)), ["B", 4], ["C", 4])
    executor, reference = opdef.Executor(), opdef.Executor(optimize=False)
    for sizes in (8, 8), (4, 4), (6, 6), (3, 3), (7, 9), (16, 16), (1, 1), (2, 2), (0, 0), (5, 1), (12, 12), (9, 7):
        feed = {f"x{at}": rng.standard_normal((size, 4)) for at, size in enumerate(sizes)}
        found, expected = (
            outcome(lambda x=x, feed=feed: x.run(program, feed, results))[0] for x in (executor, reference)
        )
        if isinstance(expected, str):
            assert found == expected
        for ours, theirs in () if isinstance(expected, str) else zip(found, expected, strict=True):
            assert_allclose(ours, theirs, atol=1e-12, strict=True)


def test_a_users_rules_still_see_every_size(rng):
    class Counted(opdef.OpMaker, type="counted"):
        X, Out = opdef.Input("..."), opdef.Output("...")

    opdef.kernel(Counted)(lambda ctx, X: X.copy())
    opdef.kernel(Counted, when=lambda X: X.shape[0] == 5)(lambda ctx, X: 2 * X)
    program, result = program_of(ops.counted, ["B"])
    executor = opdef.Executor()
    assert [executor.run(program, {"x0": np.ones(size)}, result)[0][0] for size in range(3, 8)] == [1, 1, 2, 1, 1]


def test_the_memory_limit_holds_each_size_to_its_own_peak():
    program, result = program_of(lambda x: ops.exp(x), ["B"])
    executor = opdef.Executor()
    with opdef.flags(memory_limit=8000):
        for size in 500, 600, 1000:
            assert len(executor.run(program, {"x0": np.ones(size)}, result)[0]) == size
        with pytest.raises(opdef.ResourceExhaustedError, match="needs 8,008 bytes"):
            executor.run(program, {"x0": np.ones(1001)}, result)


def test_a_size_that_is_run_often_gets_a_plan_of_its_own(made, monkeypatch):
    monkeypatch.setattr(shared_plans, "RUNS_BEFORE_OWN_PLAN", 3)
    program, result = program_of(lambda x: x / x.shape[0], ["B"])
    executor, counts = opdef.Executor(), []
    for size in 4, 8, 8, 8, 8, 8:
        assert executor.run(program, {"x0": np.ones(size)}, result)[0][0] == 1 / size
        counts.append(made["plans"])
    assert counts == [1, 2, 2, 2, 3, 3]


def test_training_on_changing_sizes_resumes_exactly(rng, compiled, made):
    def step(x):
        return opdef.optim.Adam(0.1).minimize(ops.mean(ops.tanh(x @ opdef.parameter("w", np.ones((3, 2)))) ** 2))

    (program, loss), batches = program_of(step, ["B", 3]), [rng.standard_normal((n, 3)) for n in (20, 300, 33, 64, 299)]
    unbroken, resumed = opdef.Executor(), opdef.Executor()
    for number, batch in enumerate(batches):
        if number == 3:
            resumed.scope.update(unbroken.scope)
        unbroken.run(program, {"x0": batch}, loss)
    assert made["plans"] == 2
    for batch in batches[3:]:
        resumed.run(program, {"x0": batch}, loss)
    assert_array_equal(resumed.scope["w"], unbroken.scope["w"])
