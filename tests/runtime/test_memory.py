"""Optimising never needs more than twice the memory of not optimising, and cached plans do not pile it up."""

import contextlib
import functools
import gc
import operator
import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.helpers import build
from tests.runtime.test_random_programs import PROGRAMS, RandomProgram

# Python's own objects, NumPy's buffers, and the registers of a fused group.
OVERHEAD_BYTES = 2**16


def predicted_peak(executor, *run):
    return int(re.search(r"predicted peak ([\d,]+)", executor.explain(*run))[1].replace(",", ""))


def traced(function):
    """The result, the bytes that stay allocated, and the most that were."""
    tracemalloc.start()
    try:
        return function(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def assert_peaks_within_twice(*run):
    """Returns the results with and without optimising."""
    results, predicted, measured = [], [], []
    for executor in opdef.Executor(), opdef.Executor(optimize=False):
        # Kernels are loaded and the plan is settled before anything is measured.
        for _ in range(2):
            executor.run(*run)
        predicted.append(predicted_peak(executor, *run))
        result, _, peak = traced(functools.partial(executor.run, *run))
        results.append(result)
        measured.append(peak)
    assert predicted[0] <= 2 * predicted[1]
    assert measured[0] <= 2 * measured[1] + OVERHEAD_BYTES
    with opdef.flags(memory_limit=max(predicted[1], 1)):
        opdef.Executor().run(*run)
    return results


def total(terms):
    return functools.reduce(operator.add, terms)


def recurrence(x, w):
    h = x[0]
    for t in range(x.shape[0]):
        h = ops.tanh(h + x[t])
    return opdef.gradients(ops.sum(h), [x])


def shared_weight(x, w):
    h = x[0, :1]
    for _ in range(40):
        h = ops.tanh(h @ w)
    return opdef.gradients(ops.sum(h), [w])


def sum_of_products(x, w):
    return [total(x[t] @ w for t in range(x.shape[0]))]


def terms_computed_twice(x, w):
    """Merging the two rounds would keep every term of the first."""
    first = total(ops.cumsum(x[t], 0) for t in range(x.shape[0]))
    return [functools.reduce(lambda h, t: ops.tanh(h @ ops.cumsum(x[t], 0)), range(x.shape[0]), first)]


def values_now_and_vectors_later(x, w):
    """Rewriting `eigvalsh` to share the later `eigh` would keep every set of vectors."""
    matrices = [x[t] for t in range(12)]
    h = total(ops.eigvalsh(matrix) for matrix in matrices)
    return [functools.reduce(lambda h, matrix: ops.tanh(ops.eigh(matrix)[1] ** 2 @ h), matrices, h)]


@pytest.mark.parametrize(
    "function", [recurrence, shared_weight, sum_of_products, terms_computed_twice, values_now_and_vectors_later]
)
def test_programs_that_tempt_a_pass_to_keep_every_term(function, code, rng):
    run = build(function, rng.standard_normal((30, 64, 64)) / 8, rng.standard_normal((64, 64)) / 8)
    assert_allclose(*assert_peaks_within_twice(*run), rtol=1e-7, atol=1e-10)


def test_a_wide_sum_does_not_cost_the_rest_of_the_program_its_fusion(rng, compiled):
    def function(x, w):
        return ops.tanh(sum_of_products(x, w)[0] @ w) * 2 + 1

    run = build(function, rng.standard_normal((30, 64, 64)), rng.standard_normal((64, 64)))
    assert "# compiled" in opdef.Executor().explain(*run)
    assert_peaks_within_twice(*run)


class LongAndWideProgram(RandomProgram):
    """A few random steps repeated along a chain, and sums or stacks of many terms."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype, self.dims, self.has_non_finite = "float64", [int(rng.choice([48, 200])), 48], False
        self.feed, self.program = {}, opdef.Program()
        with opdef.program_guard(self.program):
            self.inputs = [self.new_input(whole=True) for _ in range(2)]
            self.weight = opdef.parameter("w", self.array((48, 48)) / 7)
            self.values = [*self.inputs, opdef.constant(self.array(self.dims))]
            for _ in range(rng.integers(1, 4)):
                self.values.append(self.choose([self.chain, self.fan_in])(self.pick(), rng.integers(8, 24)))
            self.fetches = [self.choose([ops.sum, ops.tanh])(self.values[-1])]
            if rng.random() < 0.4:
                self.fetches += opdef.gradients(self.fetches[0], [self.choose([*self.inputs, self.weight])])

    def term(self):
        other = self.pick()
        terms = [
            lambda x, t: ops.sin(x + t) * other,
            lambda x, t: (x + t) @ self.weight / (t + 1),
            lambda x, t: x @ ops.cos(self.weight * t) / 48,
            lambda x, t: ops.cumsum(ops.cos(other * t), 1) / 48,
            lambda x, t: ops.softmax(x * t / 24, axis=-1),
            lambda x, t: x * other[t],
            lambda x, t: ops.broadcast_to(ops.mean(ops.sin(x + t), 0), x.shape),
        ]
        return self.choose(terms)

    def chain(self, x, length):
        terms = [self.term() for _ in range(2)]
        for t in range(length):
            x = ops.tanh(x / 2 + self.choose(terms)(x, t) / 4)
        return x

    def fan_in(self, x, width):
        term = self.term()
        combine = self.choose([total, total, lambda terms: ops.sum(ops.stack(list(terms)), 0)])
        first = combine(term(x, t) for t in range(width)) / width
        if self.rng.random() < 0.5:
            return first
        return functools.reduce(lambda h, t: ops.tanh(h @ self.weight / 2 + term(x, t)), range(width), first)


@pytest.mark.parametrize("seed", range(PROGRAMS // 2))
def test_long_and_wide_random_programs(seed, request):
    request.getfixturevalue("compiled" if seed % 3 else "uncompiled")
    if seed % 2:
        request.getfixturevalue("small_pieces")
        request.getfixturevalue("monkeypatch").setattr("opdef.runtime.passes.stretches.PIECE_BYTES", 2**14)
    case = LongAndWideProgram(seed)
    with opdef.flags(num_threads=1 + seed // 2 % 2):
        for found, wanted in zip(*assert_peaks_within_twice(case.program, case.feed, case.fetches), strict=True):
            assert_allclose(found, wanted, rtol=0, atol=1e-9 * np.abs(wanted).max(initial=1))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_the_predicted_peak_of_small_random_programs(seed, compiled, small_pieces):
    case = RandomProgram(seed)
    run = case.program, case.feed, case.fetches
    assert predicted_peak(opdef.Executor(), *run) <= 2 * predicted_peak(opdef.Executor(optimize=False), *run)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x + functools.reduce(lambda h, _: ops.sin(h), range(40), w),
        lambda x, w: total(x * (w + t) for t in range(40)),
        lambda x, w: total(x * (w + t)[0] for t in range(40)),
    ],
)
def test_folding_holds_no_more_than_the_weights_again_even_while_it_plans(function, uncompiled):
    w = np.ones((256, 512))
    run = build(lambda x: function(x, opdef.parameter("w", w)), w[0])
    found, _, peak = traced(lambda: opdef.Executor().run(*run))
    wanted, _, reference = traced(lambda: opdef.Executor(optimize=False).run(*run))
    assert_allclose(found, wanted)
    assert peak <= 2 * reference + w.nbytes


class TestManyBatchSizes:
    WEIGHT = np.random.default_rng(0).standard_normal((512, 512))

    def held_after(self, function, expected, before_each=lambda executor, size: None):
        """In units of the weight, and with no help from the cycle collector."""
        with opdef.program_guard(opdef.Program()) as program:
            output = function(opdef.data("x", ["B", 512], "float64"), opdef.parameter("w", self.WEIGHT))
        executor = opdef.Executor()

        def run_all():
            for size in range(400, 416):
                before_each(executor, size)
                x = np.ones((size, 512))
                assert_allclose(executor.run(program, {"x": x}, output)[0], expected(x, executor.scope["w"]), atol=1e-9)

        gc.disable()
        try:
            held = traced(run_all)[1] / self.WEIGHT.nbytes
        finally:
            gc.enable()
        return held, executor.explain(program, {"x": np.ones((415, 512))}, output)

    @staticmethod
    def normalised(m):
        return lambda x, w: x @ (w / m.sqrt(m.sum(w * w, 0)))

    def test_plans_share_their_folded_weights(self, uncompiled):
        held, plan = self.held_after(self.normalised(ops), self.normalised(np))
        assert held < 1.5
        assert "sqrt" not in plan

    def test_plans_let_go_of_earlier_versions_of_the_weights(self, uncompiled):
        def update(executor, size):
            executor.scope["w"] = self.WEIGHT + size

        assert self.held_after(self.normalised(ops), self.normalised(np), update)[0] < 2.5

    def test_what_depends_on_the_batch_size_does_not_pile_up(self, uncompiled):
        def function(m):
            return lambda x, w: x + m.sin(w[: x.shape[0]])

        assert self.held_after(function(ops), function(np))[0] < 2.5


def test_a_run_that_fails_lets_go_of_its_values_without_the_cycle_collector():
    program, feed, outputs = build(lambda x, at: ops.exp(x)[at], np.zeros(2**18), np.array([2**18]))
    executor = opdef.Executor(optimize=False)

    def fail():
        with contextlib.suppress(opdef.OpdefError):
            return executor.run(program, feed, outputs)

    fail()
    gc.disable()
    try:
        results, held, _ = traced(fail)
    finally:
        gc.enable()
    assert results is None
    assert held < 2**18


def test_a_run_that_fits_the_limit_still_does_once_compiled_kernels_come(rng):
    run = build(lambda x, w: total(x[t] @ w for t in range(9)), rng.standard_normal((9, 512, 16)), np.eye(16))
    executor = opdef.Executor()
    with opdef.flags(memory_limit=predicted_peak(opdef.Executor(), *run)):
        for _ in range(400):
            (result,) = executor.run(*run)
    assert_allclose(result, run[1]["x0"].sum(0))


def test_a_run_that_fits_the_limit_still_does_once_its_weights_change():
    run = build(lambda x: x @ ops.exp(opdef.parameter("w", np.zeros((200, 200)))), np.ones(200))
    executor = opdef.Executor()
    with opdef.flags(memory_limit=10_000):
        for value in range(3):
            executor.scope["w"] = np.full((200, 200), float(value))
            assert_allclose(executor.run(*run)[0], 200 * np.exp(value))
