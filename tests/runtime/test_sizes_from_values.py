"""Dims that only a kernel's result tells, in programs, files, bodies and eager mode."""

import json

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.testing import check_op

X = np.array([3.0, -1.0, 2.0, -5.0, 4.0])


@pytest.fixture
def positives():
    class Positives(opdef.OpMaker, type="positives"):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output("K", from_values="K")
        At = opdef.Output("K", dtype="int64", from_values="K")

    @opdef.kernel(Positives)
    def kernel(ctx, X):
        return X[X > 0], np.flatnonzero(X > 0)

    class Gradient(opdef.GradOpMaker, op=Positives):
        def apply(self, op):
            return {"X": ops.scatter_add(ops.zeros_like(op.X), op.At, op.grad("Out"))}

    return Positives


def mean_cube_of_positives(x):
    kept = ops.take(x, ops.nonzero(x > 0)[0])
    return ops.sum(kept**3) / kept.shape[0]


def with_two_gradients(x):
    y = mean_cube_of_positives(x)
    (first,) = opdef.gradients(y, x)
    return y, first, opdef.gradients(ops.sum(first), x)[0]


def assert_right(found, x):
    kept = np.where(x > 0, x, 0)
    for value, expected in zip(found, [np.sum(kept**3), 3 * kept**2, 6 * kept], strict=True):
        np.testing.assert_allclose(np.asarray(value), expected / np.sum(x > 0))


@pytest.mark.parametrize("optimize", [False, True])
def test_a_program_serves_every_size_before_and_after_saving(optimize, tmp_path):
    with opdef.program_guard(opdef.Program()) as program:
        fetches = with_two_gradients(opdef.data("x", ["K"], "float64"))
    opdef.save(program, tmp_path / "p.json", fetch_list=fetches)
    loaded, executor = opdef.load(tmp_path / "p.json"), opdef.Executor(optimize=optimize)
    for x in (X, -X, X, abs(X[:3])):
        assert_right(executor.run(program, {"x": x}, fetches), x)
        assert_right(executor.run(loaded, {"x": x}), x)


def test_eager_tensors_and_functions():
    assert_right(with_two_gradients(opdef.to_tensor(X, requires_grad=True)), X)
    assert_right(opdef.function(with_two_gradients)(X), X)
    x = opdef.to_tensor(X, requires_grad=True)
    values = opdef.function(lambda x: ops.unique(x * x))(x)
    assert values.shape == (5,)
    np.testing.assert_allclose(opdef.gradients(values, x)[0], 2 * X)


def test_a_users_op_passes_the_checker_and_shares_its_dim(positives):
    assert check_op(positives, quick=True).passed["second gradient"]
    with opdef.program_guard(opdef.Program()):
        out, at = ops.positives(opdef.data("x", [5], "float64"))
        assert out.shape == at.shape != ops.positives(out).out.shape


def test_outputs_that_disagree_on_a_size_are_refused(positives):
    @opdef.kernel(positives, replace=True)
    def uneven(ctx, X):
        return X[:2].copy(), np.arange(3)

    for call in (ops.positives, opdef.function(ops.positives)):
        with pytest.raises(opdef.PreconditionNotMetError, match=r"returned int64\[3\] for At, but int64\[2\]"):
            call(X)


def test_a_composite_may_have_such_sizes_inside_or_as_its_result():
    class Inside(opdef.OpMaker, type="inside"):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output("")

    class Result(opdef.OpMaker, type="result"):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output("K", from_values="K")

    opdef.composite(Inside)(lambda X: ops.sum(ops.unique(X)))
    opdef.composite(Result)(lambda X: 2 * ops.unique(X))
    assert check_op(Inside, quick=True).passed["gradient"]
    assert check_op(Result, quick=True).passed["gradient"]
    assert opdef.function(lambda x: ops.inside(x) + ops.sum(ops.result(x)))(np.array([1.0, 2, 1])) == 9


def test_inside_a_body():
    class Twice(opdef.OpMaker, type="twice"):
        X = opdef.Input("N", dtypes=["float64"])
        body = opdef.Body()
        Out = opdef.Output("N")

    opdef.kernel(Twice)(lambda ctx, X, body: body(body(X)))

    def f(x, n):
        outer = ops.size_from(n)
        return ops.twice(x, lambda y: y - ops.nonzero(y > 0)[0].shape[0] + ops.sum(ops.ones(outer)))

    np.testing.assert_array_equal(opdef.function(f)(X, np.array(1)), X - 2 + 1 - 2)


def test_computed_integers_stand_in_shapes():
    @opdef.function
    def f(x, sizes):
        n = sizes[0]
        return ops.ones((n, 2)), ops.reshape(x, sizes), ops.arange(n + 1), ops.reshape(x, (-1, n))

    for sizes in ([2, 3], [6, 1]):
        ones, reshaped, counted, inferred = f(np.arange(6.0), np.array(sizes))
        assert (ones.shape, reshaped.shape, inferred.shape) == ((sizes[0], 2), (*sizes,), (*sizes[::-1],))
        np.testing.assert_array_equal(counted, np.arange(sizes[0] + 1))
    with pytest.raises(opdef.InvalidArgumentError, match="a computed size is -2"):
        f(np.arange(6.0), np.array([-2, 3]))
    assert ops.size_from(opdef.to_tensor(4)) == 4
    with pytest.raises(opdef.InvalidArgumentError, match=r"takes one integer, but .* is float64"):
        ops.size_from(opdef.to_tensor(4.0))


def test_the_memory_limit_holds_for_computed_sizes():
    zeros, count = opdef.function(lambda n: ops.zeros(n)), opdef.function(ops.bincount)
    with opdef.flags(memory_limit=10**6):
        assert zeros(np.array(1000)).shape == (1000,)
        for call in (lambda: zeros(np.array(10**12)), lambda: count(np.array([10**12]))):
            with pytest.raises(opdef.ResourceExhaustedError, match="memory_limit"):
                call()


def test_a_file_may_give_such_a_dim_any_name(tmp_path):
    opdef.save(opdef.function(lambda x: ops.nonzero(x)[0]).program(X), path := tmp_path / "p.json")
    document = json.loads(path.read_text())
    assert '"_0"' in json.dumps(document)
    path.write_text(json.dumps(document).replace('"_0"', '"found"'))
    assert len(opdef.Executor().run(opdef.load(path), {"x": X})[0]) == 5


@pytest.mark.parametrize(
    ("pattern", "names", "message"),
    [
        ("K", "", "say from_values='K'"),
        ("K", "L", "pattern .K. lacks"),
        ("N", "N", "an input binds"),
        ("... K", "K", "write .S"),
    ],
)
def test_wrong_declarations_are_refused(pattern, names, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):

        class Wrong(opdef.OpMaker, type="wrong"):
            X = opdef.Input("... N")
            Out = opdef.Output(pattern, from_values=names)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique_is_numpys(axis):
    x = np.random.default_rng(0).integers(0, 2, (9, 3)).astype("float32")
    expected = np.unique(x, True, True, True, axis)
    for found, right in zip(opdef.function(ops.unique_all)(x, axis), expected, strict=True):
        np.testing.assert_array_equal(found, right, strict=True)


def test_bincount_is_numpys():
    x, count = np.array([1, 4, 1, 0, 1]), opdef.function(ops.bincount)
    for args in [(x,), (x, X), (x, None, 9), (x[:0],)]:
        np.testing.assert_array_equal(count(*args), np.bincount(*args), strict=True)
    with pytest.raises(opdef.InvalidArgumentError, match="X holds -1"):
        count(x - 1)
