"""Each pass by itself: what `explain` then shows, and that the result is still NumPy's."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from opdef.core import registry
from tests.helpers import build, hermitian, with_spectrum

X = np.array([[1.0, -2.0], [np.inf, np.nan]])


def planned(function, *arrays, **options):
    """The op types that run, and the results."""
    program, feed, outputs = build(function, *arrays)
    executor = opdef.Executor(**options)
    return re.findall(r" = (\w+)\(", executor.explain(program, feed, outputs)), executor.run(program, feed, outputs)


def test_constants_are_folded():
    def function(x):
        return x + ops.exp(opdef.constant(X)) * 2

    types, (result,) = planned(function, X)
    assert types == ["add"]
    assert_allclose(result, X + np.exp(X) * 2)
    assert planned(function, X, optimize=False)[0] == ["exp", "multiply", "add"]


def test_a_constant_that_warns_does_so_on_every_run():
    def function(x):
        tied = opdef.constant(np.eye(2))
        return x + opdef.gradients(ops.eigh(tied)[1] * np.array([[0, 1], [0, 0]]), [tied])[0]

    program, feed, output = build(function, X)
    executor = opdef.Executor()
    for _ in range(2):
        with pytest.warns(opdef.DegenerateSpectrumWarning):
            executor.run(program, feed, output)


def test_a_constant_that_fails_does_so_at_run_time_with_its_line():
    with pytest.raises(opdef.InvalidArgumentError, match=r"(?s)cholesky.*test_passes.py"):
        planned(lambda x: x + ops.cholesky(opdef.constant(-np.eye(2))), X)


def test_a_folded_parameter_follows_the_scope():
    program, feed, output = build(lambda x: x + ops.exp(opdef.parameter("p", np.zeros(2))), X)
    executor = opdef.Executor()
    assert "exp(" not in executor.explain(program, feed, output)
    for value in (0.0, 1.0, 2.0):
        executor.scope["p"] = np.full(2, value)
        assert_allclose(executor.run(program, feed, output)[0], X + np.exp(value))


def test_common_subexpressions_run_once_and_each_result_is_its_own():
    types, (first, second) = planned(lambda x: [ops.sin(x * 2), ops.sin(x * 2)], X[0])
    assert types == ["multiply", "sin"]
    assert_array_equal(first, second)
    assert not np.shares_memory(first, second)


def test_zeros_of_either_sign_are_not_common():
    _, (positive, negative) = planned(lambda x: [1 / (x * 0.0), 1 / (x * -0.0)], 1.0)
    assert (positive, negative) == (np.inf, -np.inf)


def test_dead_code_and_known_zeros_do_not_run():
    class SinCos(opdef.OpMaker, type="sin_cos"):
        X = opdef.Input("...")
        Sin, Cos = opdef.Output("..."), opdef.Output("...")

    class SinCosGradOpMaker(opdef.GradOpMaker, op=SinCos):
        def apply(self, op):
            return {"X": op.grad("Sin") * ops.cos(op.X) - op.grad("Cos") * ops.sin(op.X)}

    def function(x):
        ops.cholesky(x)
        return opdef.gradients(SinCos.call(x)[0], [x])

    types, (result,) = planned(function, -np.eye(2))
    assert types == ["cos"]
    assert_allclose(result, np.cos(np.eye(2)))


def test_a_zero_that_the_user_wrote_still_meets_infinity():
    assert_array_equal(planned(lambda x: x * 0, X)[1][0], [[0, 0], [np.nan, np.nan]])


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("right", [False, True])
def test_transposes_fold_into_matmul(rng, left, right):
    def function(x, y):
        return (x.mT if left else x) @ (y.mT if right else y)

    x, y = rng.standard_normal((2, 5, 3, 3))
    types, (result,) = planned(function, x, y)
    assert types == ["transposed_matmul" if left or right else "matmul"]
    assert_allclose(result, function(x, y), atol=1e-14)


def test_the_gradient_of_a_sum_computes_on_no_repeated_values():
    types, (gradient,) = planned(lambda x: opdef.gradients(ops.sum(ops.exp(x) * 3), [x]), X)
    assert "broadcast_to" not in types
    assert_allclose(gradient, 3 * np.exp(X))


def test_a_users_kernel_gets_what_the_user_broadcast_for_it():
    class Masked(opdef.OpMaker, type="masked", differentiable=False):
        X = opdef.Input("...")
        Mask = opdef.Input("...", dtypes=["bool"])
        Out = opdef.Output("...")

    @opdef.kernel(Masked)
    def masked(ctx, X, Mask):
        out = X.copy()
        out[Mask] = 0
        return out

    _, (result,) = planned(lambda x, mask: Masked.call(x, ops.broadcast_to(mask, x.shape)), X, [False, True])
    assert_array_equal(result, [[1, 0], [np.inf, 0]])


@pytest.mark.usefixtures("small_pieces", "uncompiled")
class TestStretches:
    def test_a_users_batched_op_runs_in_pieces(self, rng):
        class Corner(opdef.OpMaker, type="corner", differentiable=False):
            X = opdef.Input("... N N")
            Out = opdef.Output("...")

        seen = []

        @opdef.kernel(Corner)
        def corner(ctx, X):
            assert ctx.out.shape == X.shape[:1]
            seen.append(len(X))
            return X[..., 0, -1] * 1

        x = rng.standard_normal((101, 3, 3))
        types, (each, total) = planned(lambda x: [y := Corner.call(x + 1), ops.sum(y)], x)
        assert types[0] == "stretch"
        assert len(seen) > 2
        assert sum(seen) == 101
        assert_array_equal(each, x[:, 0, -1] + 1)
        assert_allclose(total, each.sum())

    def test_an_error_names_the_matrix_of_the_whole_batch(self, rng):
        x = with_spectrum(rng, np.ones((90, 3)))
        x[[71, 85]] *= -1
        with pytest.raises(opdef.InvalidArgumentError, match=r"cholesky.*\b71\b"):
            planned(ops.cholesky, x)

    def test_a_warning_comes_once_as_without_pieces(self, rng):
        x = hermitian(rng, (90, 3, 3))
        x[[40, 80]] = np.eye(3)
        messages = []
        for optimize in (False, True):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                planned(lambda x: opdef.gradients(ops.eigh(x)[1] * np.triu(np.ones(3)), [x]), x, optimize=optimize)
            messages.append([str(warning.message) for warning in caught])
        assert len(messages[0]) == 1
        assert messages[0] == messages[1]


def test_uncompiled_a_long_chain_needs_little_more_than_its_result(uncompiled):
    def chain(x):
        for step in range(50):
            x = ops.tanh(x) + step
        return x

    x = np.zeros(2**22, "float32")
    program, feed, output = build(chain, x)
    with opdef.flags(memory_limit=int(1.5 * x.nbytes), num_threads=2):
        assert_array_equal(opdef.Executor().run(program, feed, output)[0], 50)


@pytest.mark.parametrize(("backend", "rewritten"), [("elsewhere", True), ("cpu", False)])
def test_only_a_users_kernel_that_could_run_turns_rewrites_off(backend, rewritten, monkeypatch):
    for op_type in ("eigh", "exp"):
        schema = registry.get_op(op_type)
        monkeypatch.setattr(schema, "kernels", list(schema.kernels))
    opdef.kernel("eigh", backend=backend, replace=True)(lambda ctx, X, *, UPLO: np.linalg.eigh(X, UPLO))
    opdef.kernel("exp", backend=backend, replace=True)(lambda ctx, X: np.exp(X))
    types, (values,) = planned(lambda x: ops.eigh(x)[0], np.diag([2.0, 1.0]))
    assert types == ["eigvalsh" if rewritten else "eigh"]
    assert_allclose(values, [1, 2])
    types, _ = planned(lambda x: ops.exp(ops.broadcast_to(x, (3, 2))), X[0])
    assert types == (["exp", "broadcast_to"] if rewritten else ["broadcast_to", "exp"])
