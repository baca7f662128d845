"""A user's op with a `Body`: a solver of A x = b that knows A only by what it does to a vector."""

import copy
import json
import pickle

import numpy as np
import pytest

import opdef
from opdef import extend, ops
from opdef.graph.drawing import to_dot
from tests.helpers import build, run

A = np.array([[4.0, 1.0], [1.0, 3.0]])
B = np.array([1.0, 2.0])


@pytest.fixture
def solve():
    class Solve(opdef.OpMaker, type="solve_by_products"):
        B = opdef.Input("N", dtypes=opdef.FLOATING)
        product = opdef.Body()
        X = opdef.Output("N")

    @opdef.kernel(Solve)
    def by_columns(ctx, B, product):
        return np.linalg.solve(np.stack([product(column) for column in np.eye(len(B), dtype=B.dtype)], 1), B)

    class SolveGradOpMaker(opdef.GradOpMaker, op=Solve):
        def apply(self, op):
            adjoint = Solve.call(op.grad("X"), op.product)
            return {"B": adjoint, "product": extend.body_gradients(op.product, [op.X], [-adjoint])[1]}

    return Solve.call


def test_the_kernel_runs_the_body_on_what_it_closes_over(solve, compute):
    np.testing.assert_allclose(compute(lambda a, b: solve(b, lambda v: a @ v), A, B), np.linalg.solve(A, B))


def test_captured_values_that_depend_on_each_other_get_two_derivatives(solve, compute):
    def derivatives(t):
        square = t * t
        (first,) = opdef.gradients(solve(B, lambda v: (t + square) * v), t)
        return [first, *opdef.gradients(first, t)]

    # The sum of the solution is 3 / (t + t²).
    t, d = 2.0, 6.0
    expected = [-3 * (1 + 2 * t) / d**2, 6 * (1 + 2 * t) ** 2 / d**3 - 6 / d**2]
    np.testing.assert_allclose(compute(derivatives, np.array(t)), expected)


def test_bodies_nest_and_use_outer_symbolic_dims(solve, compute):
    def inverse_of_inverse(a, b):
        return solve(b, lambda v: solve(v, lambda u: a @ u * ops.sum(ops.ones(b.shape))))

    np.testing.assert_allclose(compute(inverse_of_inverse, A, B), 2 * A @ B)


def test_infer_shape_and_a_composite_call_the_body_too(compute):
    class Both(opdef.OpMaker, type="both"):
        X = opdef.Input()
        first = opdef.Body()
        second = opdef.Body(lambda X, *, scale: [X, opdef.TensorMeta((), X.dtype)])
        Out = opdef.Output()
        scale: float = opdef.Attr(1.0)

    @opdef.infer_shape(Both)
    def infer(X, first, second, *, scale):
        return first(X)

    @opdef.composite(Both)
    def both(X, first, second, *, scale):
        return first(second(X, scale))

    def value_and_gradient(x, w):
        out = Both.call(x, lambda v: ops.sum(v * w), lambda v, scale: v**scale, scale=3.0)
        return [out, opdef.gradients(out, w)[0][1]]

    np.testing.assert_allclose(compute(value_and_gradient, B, B), [17, 8])


def test_a_parameter_that_a_body_closes_over_is_trained(solve):
    with opdef.program_guard(opdef.Program()) as program:
        k = opdef.parameter("k", 1.0)
        step = opdef.optim.SGD(0.3).minimize(ops.sum((solve(B, lambda v: k * v) - B / 2) ** 2))
    executor = opdef.Executor()
    for _ in range(200):
        executor.run(program, fetch_list=step)
    np.testing.assert_allclose(executor.scope["k"], 2)


def test_it_prints_draws_and_explains_itself(solve):
    program, feed, x = build(lambda a, b: solve(b, lambda v: a @ v), A, B)
    assert str(program).splitlines()[3:] == [
        "  solve_by_products_0: float64[2] = solve_by_products(B=x1, product=block 1 with [x0])",
        "}",
        "block 1 {",
        "  data arg_0: float64[2]",
        "  data x0: float64[2, 2]",
        "  matmul_0: float64[2] = matmul(X=x0, Y=arg_0)",
        "  return matmul_0",
        "}",
    ]
    assert 'label="product of solve_by_products"' in to_dot(program)
    assert 'b1_op0 [label="matmul"' in to_dot(program)
    assert "    product: plan on cpu: 1 steps" in opdef.Executor().explain(program, feed, x)


def test_it_is_saved_as_format_2_copied_and_pickled(solve, tmp_path):
    def loss_and_gradient(a, b):
        loss = ops.sum(solve(b, lambda v: a @ v + v * [1.0, 2.0] + ops.zeros(b.shape)))
        return [loss, *opdef.gradients(loss, b)]

    program, feed, outputs = build(loss_and_gradient, A, B, symbolic=True)
    program.fetch_names = [value.name for value in outputs]
    opdef.save(program, tmp_path / "solver.json")
    assert json.loads((tmp_path / "solver.json").read_text())["version"] == 2
    inverse = np.linalg.inv(A + np.diag([1.0, 2.0]))
    for twin in opdef.load(tmp_path / "solver.json"), copy.deepcopy(program), pickle.loads(pickle.dumps(program)):
        assert [op.attrs for op in twin.ops] == [op.attrs for op in program.ops]
        loss, gradient = opdef.Executor().run(twin, feed)
        np.testing.assert_allclose([loss, *gradient], [np.sum(inverse @ B), *inverse.sum(0)])


def test_the_body_counts_toward_the_memory_limit(solve):
    def wasteful(b):
        return solve(b, lambda v: ops.sum(ops.sort(v + ops.zeros((100_000, 2)), 0), 0))

    with opdef.flags(memory_limit=10**6), pytest.raises(opdef.ResourceExhaustedError):
        run(wasteful, B)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (lambda v: v @ np.ones((3, 3)), "^matmul: "),
        (lambda v: ops.solve(np.zeros((2, 2)), v), "^solve: .*singular"),
    ],
)
def test_an_error_inside_names_its_own_line_and_the_op_around_it(solve, faulty, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message) as caught:
        run(lambda b: solve(b, faulty), B)
    own, around = str(caught.value).splitlines()[-2:]
    assert "(lambda v: " in own
    assert around.startswith("  inside product of solve_by_products, built at test_bodies.py")
    assert "solve(b, faulty)" in around


@pytest.mark.parametrize(("given", "message"), [(None, "product is required"), (B, "product takes a function")])
def test_a_call_needs_a_function(solve, given, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        solve(B, given)


def test_a_kernel_that_gives_its_body_another_shape_is_stopped():
    class Careless(opdef.OpMaker, type="careless"):
        X = opdef.Input("N")
        body = opdef.Body()
        Out = opdef.Output("N")

    @opdef.kernel(Careless)
    def careless(ctx, X, body):
        return body(X[:1])

    with pytest.raises(opdef.InvalidArgumentError, match=r"as float64\[2\], but the kernel gave float64\[1\]"):
        Careless.call(B, ops.exp)


def test_a_body_cannot_update_a_parameter(solve):
    with opdef.program_guard(opdef.Program()):
        w = opdef.parameter("w", B)
        with pytest.raises(opdef.UnimplementedError, match="cannot be updated inside a body"):
            solve(B, lambda v: ops.store_parameter(w, v))
