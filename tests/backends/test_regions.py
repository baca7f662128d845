"""Loops as generated code: what they call, raise and keep, and when they are compiled."""

import gc
import os
import signal
import sys
import threading
import time
import weakref
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from opdef.backends.cpu.codegen import machine_code
from opdef.backends.cpu.regions import referrals
from opdef.core import jit
from tests.backends.lanes import COUNT, assert_as_reference, assert_close, at_once, generated_ops, outcome, tuned
from tests.helpers import build, hermitian, random, script, with_spectrum

both_ways = pytest.mark.parametrize("in_lanes", [False, True])


@pytest.fixture
def written(monkeypatch):
    """The text and the machine code of each function that is generated."""
    found, original = [], machine_code.MachineCode.__init__

    def note(self, source):
        original(self, source)
        found.append((source.text, weakref.ref(self)))

    monkeypatch.setattr(machine_code.MachineCode, "__init__", note)
    return found


def products(matrices):
    return list(opdef.scan(lambda total, x: (ops.solve(x, total), ops.det(total)), matrices[0], matrices))


@both_ways
def test_a_loop_agrees_with_numpy(rng, in_lanes):
    x = random(rng, (COUNT, 5, 3, 3)) + 3 * np.eye(3)
    total, dets = tuned("solve", opdef.vmap(products), x, in_lanes=in_lanes)
    expected = [x[:, 0]]
    for step in range(5):
        expected.append(np.linalg.solve(x[:, step], expected[-1]))
    assert_close(total, expected[-1], 1e-11)
    assert_allclose(dets, np.linalg.det(expected[:-1]).T, 1e-10)


@both_ways
def test_an_error_names_the_step_and_the_matrix(rng, in_lanes):
    x = random(rng, (COUNT, 5, 3, 3)) + 3 * np.eye(3)
    x[21, 3] = 1
    with pytest.raises(
        opdef.InvalidArgumentError, match=r"(?s)index \[21\] is singular.*at step 3, inside body of scan"
    ):
        tuned("solve", opdef.vmap(products), x, in_lanes=in_lanes)
    with opdef.flags(no_answer="nan"):
        (total, _), _ = assert_as_reference("solve", opdef.vmap(products), x, rtol=1e-11, in_lanes=in_lanes)
    assert np.isnan(total).any((1, 2)).tolist() == (np.arange(COUNT) == 21).tolist()


@both_ways
def test_a_warning_comes_once_and_names_the_first_matrix(rng, in_lanes):
    def loss(x):
        return ops.sum(opdef.scan(lambda total, a: (total + ops.eigvalsh(a)[:, 0], None), 0 * x[0, :, 0, 0], x)[0])

    x = hermitian(rng, (4, COUNT, 3, 3))
    x[:, 20:] = np.eye(3)
    _, caught = outcome(lambda: tuned("eigh", lambda a: opdef.value_and_grad(loss)(a)[1], x, in_lanes=in_lanes))
    assert ["index [20] has tied" in text for _, text in caught] == [True]


def test_sums_over_the_batch_count_a_referred_entry_once(rng):
    x = random(rng, (3, COUNT, 2, 2)) + 3 * np.eye(2)
    x[1, 5], x[2, -1] = [[1, 1], [1, 1 + 1e-10]], [[2, 2], [1, 1 + 1e-10]]
    scales = rng.uniform(1, 2, (3, 1, 1, 1))
    assert_as_reference(
        "inv", lambda a, s: [ops.sum(ops.inv(a * s), axes) for axes in (None, 0, 1)], x, scales, rtol=1e-4
    )


@both_ways
@pytest.mark.parametrize("index", [4, -5, 2**62])
def test_every_index_is_checked(rng, in_lanes, index):
    def walk(table, places):
        return opdef.scan(lambda x, at: (ops.scatter_add(x, at, ops.take(x, at)), None), table, places)[0]

    tables, places = rng.standard_normal((COUNT, 4)), rng.integers(-4, 4, (COUNT, 3))
    expected = tables.copy()
    for at in places.T:
        expected[np.arange(COUNT), at] *= 2
    with at_once(in_lanes):
        compute = opdef.function(opdef.vmap(walk))
        assert_array_equal(compute(tables, places), expected)
        places[30, 1] = index
        with pytest.raises(opdef.InvalidArgumentError, match=r"(?s)out of range.*at step 1"):
            compute(tables, places)


def test_carries_that_trade_places_or_turn_over_are_read_before_they_are_written(rng):
    def turns(a, b):
        return list(opdef.scan(lambda c, _: ((c[1] + 1, c[0].T * 2 + c[0]), None), (a, b), length=3)[0])

    a, b = rng.integers(9, size=(2, 9, 9)).astype(float)
    found = tuned("scan", turns, a, b, in_lanes=False)
    for _ in range(3):
        a, b = b + 1, a.T * 2 + a
    assert_array_equal(found, [a, b])


def test_a_users_composite_is_compiled_and_a_users_kernel_is_called(compiled):
    class Halved(opdef.OpMaker, type="halved"):
        X, Out = opdef.Input("..."), opdef.Output("...")

    class Kept(opdef.OpMaker, type="kept", pure=False):
        X, Out = opdef.Input("N"), opdef.Output("N")

    seen = []
    opdef.composite(Halved)(lambda X: X / 2)
    opdef.kernel(Kept)(lambda ctx, X: seen.append(X) or X[X > 0.2])
    compute = opdef.function(lambda x: opdef.scan(lambda c, _: (ops.kept(ops.halved(c)), None), x, length=3)[0])
    plan = opdef.Executor().explain(compute.program(np.ones(2)), {"x": np.ones(2)})
    assert "divide" in generated_ops(plan)
    assert "# calls <lambda>: the kernel is a user's" in plan
    assert compute(np.array([8.0, 16.0])).tolist() == [1, 2]
    assert np.array(seen).tolist() == [[4, 8], [2, 4], [1, 2]]
    with pytest.raises(opdef.PreconditionNotMetError, match=r"(?s)returned float64\[1\].*at step 2"):
        compute(np.array([1.0, 16.0]))


def test_explain_says_why_something_is_not_compiled(monkeypatch):
    def plan_of(function, x):
        return opdef.Executor().explain(*build(function, x))

    assert "not compiled: there is too little work" in plan_of(ops.exp, np.ones(3))
    assert "not compiled: the runs so far would not repay it" in plan_of(ops.inv, np.ones((2000, 3, 3)))
    with at_once(in_lanes=False):
        assert "not compiled: the op has no generated form" in plan_of(ops.sort, np.ones(3))
        assert "not compiled: it has half precision" in plan_of(ops.exp, np.ones(3, "float16"))
        assert "not compiled: LAPACK and BLAS are faster" in plan_of(ops.inv, np.eye(100))
    monkeypatch.setattr(jit, "has_llvm", lambda: False)
    assert "not compiled: the `fast` extra is not installed" in plan_of(ops.exp, np.ones(3))


def test_no_name_reaches_the_code_and_the_code_goes_with_its_plan(compiled, written):
    name = 'mine") @evil'
    with opdef.program_guard(opdef.Program()) as program:
        result = ops.exp(opdef.data(name, [5], "float64") * 0.73191)
    executor = opdef.Executor()
    executor.run(program, {name: np.ones(5)}, result)
    ((text, code),) = written
    assert "mine" not in text
    assert code() is not None
    del executor
    gc.collect()
    assert code() is None


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C")
@pytest.mark.parametrize("count", [1, 64])
def test_ctrl_c_stops_a_loop_on_every_thread(compiled, count, request):
    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def spin(x, steps):
        return opdef.while_loop(lambda c: c[1] < steps, lambda c: (ops.sin(c[0]), c[1] + 1), (x, 0))[0]

    def spins(x, steps):
        return opdef.scan(lambda c, _: (spin(c, steps), None), x, length=2)[0]

    compute, x = opdef.function(spins), np.ones(count)
    with opdef.flags(num_threads=2):
        assert_array_equal(compute(x, np.array(0)), x)
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            compute(x, np.array(10**9))
        assert time.monotonic() - start < 15
        assert_array_equal(compute(x, np.array(0)), x)


def test_a_while_loop_is_compiled_once_it_turns_out_long():
    def count_to(end):
        return opdef.while_loop(lambda c: c[0] < end, lambda c: (c[0] + 1, c[1] + c[0]), (0, 0))[1]

    program, _, total = build(count_to, 0)
    executor = opdef.Executor()
    (step,) = [step for step in executor.profile(program, {"x0": 5}, total) if step.inside]
    assert max(inner.calls for inner in step.inside) == 6
    assert opdef.Executor().run(program, {"x0": 10**7}, total) == [10**7 * (10**7 - 1) // 2]


@pytest.mark.parametrize(("prelude", "count"), [("", 100), ("sys.modules['llvmlite'] = None", 200_000)])
def test_a_first_small_result_does_not_load_llvm_and_a_large_one_does_not_need_it(prelude, count, tmp_path):
    source = f"""
import sys
{prelude}
import numpy as np
import opdef

x = np.random.default_rng(0).standard_normal(({count}, 2, 2))
_, gradient = opdef.function(opdef.value_and_grad(lambda a: np.sum(np.linalg.eigvalsh(a @ a.mT))))(x)
np.testing.assert_allclose(gradient, 2 * x, atol=1e-12)
print(sys.modules.get("llvmlite"))
"""
    assert script(source, tmp_path) == ["None"]


@pytest.mark.parametrize("dtype", ["float64", "complex128", "float32"])
def test_limits_at_ties_are_found_in_the_lanes(rng, dtype, searching):
    def gradient(x, c):
        w, v = ops.eigh(x)
        return opdef.gradients(((v * (w * w * w)[:, None]) @ v.mH * c.conj()).real, [x])

    spectra = np.array([[1, 1, 1], [0, 0, 0], [0, 0, 2], [1, 1 + 1e-7, 3], [1e-9, 1e-9, 2e-9], [1, 2, 3]] * 4)
    x, c = with_spectrum(rng, spectra, dtype), hermitian(rng, (len(spectra), 3, 3), dtype)
    with mock.patch.object(referrals.Referrals, "settle", side_effect=AssertionError("an entry was referred")):
        (found,) = tuned("limit_at_ties", gradient, x, c)
    expected, least = c @ x @ x + x @ c @ x + x @ x @ c, 1e-9 if dtype != "float32" else 1e-3
    assert (abs(found - expected).max((1, 2)) <= least * np.where(spectra[:, 2], spectra[:, 2] ** 2, 1)).all()


def test_a_hessian_at_the_rest_pose_is_found_in_the_lanes(searching):
    stiffness = opdef.vmap(opdef.hessian(lambda F: ops.sum((ops.svdvals(F) - 1) ** 2)))
    with mock.patch.object(referrals.Referrals, "settle", side_effect=AssertionError("an entry was referred")):
        found = tuned("limit_at_ties", stiffness, np.tile(np.eye(2), (COUNT, 1, 1)))
    # The energy is that of the symmetric part of a change.
    straight = np.einsum("ik,jl->ijkl", np.eye(2), np.eye(2))
    assert_allclose(found, np.broadcast_to(straight + straight.swapaxes(2, 3), found.shape), atol=1e-9)


@pytest.mark.parametrize("shift", [1, 2])
def test_the_gradient_of_a_stencil_is_written_once(rng, shift):
    def gradient(u):
        return opdef.gradients(ops.sum((u[shift:] - u[:-shift]) ** 2) + ops.sum(ops.sin(u[:, :-1] - u[:, 1:])), [u])

    u, expected = rng.standard_normal((130, 140)), np.zeros((130, 140))
    down, across = 2 * (u[shift:] - u[:-shift]), np.cos(u[:, :-1] - u[:, 1:])
    expected += np.pad(down, [(shift, 0), (0, 0)]) - np.pad(down, [(0, shift), (0, 0)])
    expected += np.pad(across, [(0, 0), (0, 1)]) - np.pad(across, [(0, 0), (1, 0)])
    assert_allclose(tuned("cos", gradient, u)[0], expected, atol=1e-13)
    assert_allclose(opdef.function(gradient)(u)[0], expected, atol=1e-13)
    with at_once():
        plan = opdef.Executor().explain(*build(gradient, u))
    assert "slice_grad(" not in plan
    assert " pad(" not in plan
