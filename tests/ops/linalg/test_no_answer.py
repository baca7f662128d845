"""Under `no_answer="nan"`, a matrix that would be refused gets NaN, and the rest of its batch is as without it."""

import numpy as np
import pytest

import opdef
from opdef import extend, ops
from tests.helpers import random

SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [3, 6, 9]])
RIGHT = np.arange(6.0).reshape(3, 2)
# The function, a matrix that it refuses, and whether only its gradient is refused.
CASES = {
    "inv": (ops.inv, SINGULAR, False),
    "inv within rounding": (ops.inv, np.arange(1, 10).reshape(3, 3) / 10, False),
    "solve": (lambda a: ops.solve(a, RIGHT), SINGULAR, False),
    "solve for a vector": (lambda a: ops.solve(a, RIGHT[:, 0]), SINGULAR, False),
    "solve for more sides": (lambda a: ops.solve(a[:, None], np.stack([RIGHT, -RIGHT])), SINGULAR, False),
    "solve_triangular": (lambda a: ops.solve_triangular(a, RIGHT, lower=True), np.diag([1.0, 0, 1]), False),
    "cholesky": (ops.cholesky, np.diag([1.0, -1, 1]), False),
    "cho_solve": (lambda a: ops.cho_solve((ops.cholesky(a, upper=True), False), RIGHT), -np.eye(3), False),
    "eigh_generalized": (lambda b: ops.eigh_generalized(np.diag([1.0, 5, 25]), b)[0], -np.eye(3), False),
    "slogdet": (lambda a: ops.slogdet(a)[1], SINGULAR, True),
    "qr": (lambda a: ops.qr(a)[1], SINGULAR, True),
    "eig": (lambda a: ops.eigvals(a).real, np.eye(3) + np.eye(3, k=1), True),
}


def with_gradient(f):
    def both(a):
        (_, value), gradient = opdef.value_and_grad(lambda a: (ops.sum(ops.sin(out := f(a))), out), has_aux=True)(a)
        return value, gradient

    return both


def batch_with(bad, rng, count):
    roots = random(rng, (count, 3, 3))
    matrices = roots @ roots.mT + np.eye(3)
    matrices[[1, -1]] = bad
    return matrices


def check(name, compute, rng, count=4):
    f, bad, only_gradient = CASES[name]
    matrices, good = batch_with(bad, rng, count), [0, *range(2, count - 1)]
    with pytest.raises(opdef.InvalidArgumentError, match=r"at batch index \[1[],]"):
        compute(with_gradient(f), matrices)
    with opdef.flags(no_answer="nan"):
        value, gradient = compute(with_gradient(f), matrices)
    assert only_gradient or np.isnan(value[[1, -1]]).all()
    assert np.isnan(gradient[[1, -1], 0, 0]).all()
    for found, alone in zip((value, gradient), opdef.function(with_gradient(f))(matrices[good]), strict=True):
        np.testing.assert_allclose(found[good], alone, atol=1e-10, equal_nan=False)


@pytest.mark.parametrize("name", CASES)
def test_in_a_plan_in_eager_mode_and_on_a_device(name, rng, strict_place):
    check(name, lambda f, a: opdef.function(f)(a), rng)
    check(name, lambda f, a: [x.numpy() for x in f(opdef.to_tensor(a))], rng)
    check(name, lambda f, a: opdef.function(f, place=strict_place)(a), rng)


@pytest.mark.parametrize("name", ["solve", "solve_triangular", "cholesky"])
def test_in_tuned_kernels_and_in_pieces(name, rng, compiled, small_pieces):
    check(name, lambda f, a: opdef.function(f)(a), rng, count=200)


def test_on_dask(rng):
    da = pytest.importorskip("dask.array")
    program = opdef.function(ops.inv).program(matrices := batch_with(SINGULAR, rng, 6))
    with opdef.flags(no_answer="nan"):
        (found,) = opdef.Executor("dask").run(program, {program.feed_names[0]: da.from_array(matrices, (2, 3, 3))})
    assert np.isnan(found).all((1, 2)).tolist() == [False, True, False, False, False, True]
    np.testing.assert_allclose(found[2:5], np.linalg.inv(matrices[2:5]))


def test_one_function_follows_the_flag_of_each_call():
    f = opdef.function(lambda x: x * ops.inv(np.zeros((1, 1))))
    with opdef.flags(no_answer="nan"):
        assert np.isnan(f(1.0))
    with pytest.raises(opdef.InvalidArgumentError, match="the matrix is singular"):
        f(1.0)


def test_a_users_kernel_gets_it_from_the_kit():
    class UnitTrace(opdef.OpMaker, type="unit_trace", differentiable=False):
        X = opdef.Input("... N N", dtypes=["float64"])
        Out = opdef.Output("... N N")

    @opdef.kernel(UnitTrace)
    def unit_trace(ctx, X):
        trace = np.linalg.trace(X)
        return extend.no_answer(ctx, trace == 0, "has a trace of {0}", X / trace[..., None, None])

    x = np.array([np.eye(2), np.diag([1.0, -1])])
    with pytest.raises(opdef.InvalidArgumentError, match=r"unit_trace: .* index \[1\] has a trace of \{0\}"):
        UnitTrace.call(x)
    with opdef.flags(no_answer="nan"):
        np.testing.assert_array_equal(UnitTrace.call(x), [np.eye(2) / 2, np.full((2, 2), np.nan)])


def test_another_value_of_the_flag_is_refused():
    words = "flag no_answer cannot be 'NaN': it should be 'raise' or 'nan'"
    with pytest.raises(opdef.InvalidArgumentError, match=words), opdef.flags(no_answer="NaN"):
        pass
