"""value_and_grad, jvp, jacobian and hessian, against closed forms and finite differences."""

import collections

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize

import opdef
from opdef import extend, hessian, jacobian, jvp, ops, value_and_grad, vmap
from tests.helpers import op_types, random, run


def slopes(f, x, unit=1, step=1e-6):
    """Central differences in each number of `x`, laid out as a Jacobian is."""
    directions = unit * np.eye(x.size).reshape(x.size, *x.shape)
    columns = np.array([(f(x + step * d) - f(x - step * d)) / (2 * step) for d in directions])
    return np.moveaxis(columns, 0, -1).reshape(*columns.shape[1:], *x.shape)


def test_value_and_gradient(evaluate, rng):
    x = random(rng, (2, 3), "complex128")
    f = value_and_grad(lambda x: ops.sum(abs(x) ** 2 + x.imag))
    np.testing.assert_allclose(evaluate(lambda x: f(x)[0], x), np.sum(abs(x) ** 2 + x.imag))
    np.testing.assert_allclose(evaluate(lambda x: f(x)[1], x), 2 * x + 1j)


def test_scipy_minimises_with_it():
    f = opdef.function(value_and_grad(lambda x: ops.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)))
    np.testing.assert_allclose(scipy.optimize.minimize(f, np.zeros(3), jac=True).x, 1, atol=1e-5)


def test_gradients_nest_as_the_arguments_do_and_the_others_stay_plain():
    Layer = collections.namedtuple("Layer", "w unused")

    def loss(params, power, scale, *, shift):
        assert power > 1.5
        return ops.sum(params["layer"].w ** power) * scale + shift, {"twice": 2 * scale, "name": "aux"}

    params = {"layer": Layer(np.array([1, 2], "float32"), np.ones(3)), "none": None}
    (value, aux), (by_scale, by_params) = value_and_grad(loss, (-1, 0), has_aux=True)(params, 2.0, 3.0, shift=1)
    assert (value, aux, by_scale, by_params["none"]) == (16, {"twice": 6, "name": "aux"}, 5, None)
    np.testing.assert_array_equal(by_params["layer"].w, np.array([6, 12], "float32"), strict=True)
    np.testing.assert_array_equal(by_params["layer"].unused, np.zeros(3), strict=True)


def test_an_argument_is_told_apart_from_the_same_value_closed_over(evaluate):
    def both(x):
        by_argument = value_and_grad(lambda y: ops.sum(x * y**2))(x)[1]
        return ops.stack([by_argument, jvp(lambda a, b: a * b**2, (x, x), (x, 0 * x))[1]])

    np.testing.assert_allclose(evaluate(both, np.array([3.0])), [[18], [27]])


def test_an_inner_derivative_does_not_see_the_outer_one():
    inner = lambda x: x * jvp(lambda y: x + y, (1.0,), (1.0,))[1]  # noqa: E731
    assert jvp(inner, (1.0,), (1.0,))[1] == value_and_grad(inner)(1.0)[1] == 1


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_tangent_is_the_slope_along_it(dtype, evaluate, rng):
    x, t = random(rng, (3, 3), dtype), random(rng, (3, 3), dtype)

    def f(x):
        return ops.concat([ops.expm(x.mH @ x / 9), ops.solve(x, abs(x).astype(dtype))]) * ops.sum(x.real)

    expected = (opdef.function(f)(x + 1e-6 * t) - opdef.function(f)(x - 1e-6 * t)) / 2e-6
    np.testing.assert_allclose(evaluate(lambda x, t: jvp(f, (x,), (t,))[1], x, t), expected, rtol=1e-6, atol=1e-9)


def test_tangents_nest_and_what_cannot_move_has_zeros():
    def f(p):
        return {"y": p["a"] * p["b"], "fixed": np.ones(2), "sign": p["a"] > 0}, "aux"

    out, tangent, aux = jvp(f, [{"a": 2.0, "b": np.float32(3)}], [{"b": 1, "a": 10.0}], has_aux=True)
    assert (out["y"], tangent["y"], tangent["y"].dtype, aux) == (6, 32, np.float32, "aux")
    assert tangent["fixed"].tolist() == [0, 0]
    assert not tangent["sign"]


@pytest.mark.parametrize("shape", [(7, 3), (2, 3), (1, 3), (0, 3), (4, 1)])
@pytest.mark.parametrize("kind", ["real", "to complex", "from complex", "holomorphic"])
def test_a_jacobian_in_either_mode(kind, shape, rng):
    is_complex = kind in ("from complex", "holomorphic")
    a = random(rng, shape, "float64" if kind == "real" else "complex128")
    x = random(rng, (shape[1], 1), "complex128" if is_complex else "float64")
    f = opdef.function(lambda x: abs(ops.sin(a @ x)) if kind == "from complex" else ops.sin(a @ x))
    expected = slopes(f, x) + (1j * slopes(f, x, 1j) if kind == "from complex" else 0)
    found = jacobian(f, holomorphic=kind == "holomorphic")(x)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8, strict=True)


@pytest.mark.parametrize("repeats", [1, 9])
def test_blocks_nest_by_result_and_then_by_argument(repeats, rng):
    a, z = random(rng, 2), random(rng, (), "complex128")
    found = jacobian(lambda a, z: {"u": ops.broadcast_to(a * z.imag, (repeats, 2)), "v": [z.real]}, (0, 1))(a, z)
    np.testing.assert_allclose(found["u"][0], np.broadcast_to(z.imag * np.eye(2), (repeats, 2, 2)), strict=True)
    np.testing.assert_allclose(found["u"][1], np.broadcast_to(1j * a, (repeats, 2)), strict=True)
    np.testing.assert_array_equal(found["v"][0][0], np.zeros(2), strict=True)
    assert found["v"][0][1] == 1


def test_a_hessian(evaluate, rng):
    x = random(rng, (2, 2))
    expected = np.einsum("ik,jl->ijkl", *[[[0, 1], [-1, 0]]] * 2) + np.diag(6 * x.ravel()).reshape(2, 2, 2, 2)
    np.testing.assert_allclose(evaluate(hessian(lambda x: ops.det(x) + ops.sum(x**3)), x), expected, atol=1e-12)


def test_hessians_of_several_arguments_of_a_vector_and_of_a_holomorphic_function():
    found, aux = hessian(lambda a, b: (a**2 * b**3, a), (0, 1), has_aux=True)(2.0, 3.0)
    assert (found, aux) == (((54, 108), (108, 72)), 2)
    assert hessian(lambda t: ops.stack([t**2, t**3, 1j * t**4]))(2.0).tolist() == [2, 12, 48j]
    np.testing.assert_allclose(hessian(lambda z: z**3, holomorphic=True)(1 + 2j), 6 + 12j)


def test_they_nest_in_any_order(rng):
    x, t = random(rng, (3, 2, 2)), random(rng, (2, 2))

    def f(x):
        return ops.sum(ops.stack([ops.expm(x), x @ x]) ** 2)

    def grad(x):
        return value_and_grad(f)(x)[1]

    def exact(x):
        return np.sum(scipy.linalg.expm(x) ** 2 + (x @ x) ** 2)

    expected = np.array([np.tensordot(slopes(lambda y: slopes(exact, y, 1, 1e-4), one, 1, 1e-4), t) for one in x])
    ways = [
        lambda x: ops.sum(vmap(hessian(f))(x) * t, (-2, -1)),
        vmap(lambda x: jvp(grad, (x,), (t,))[1]),
        vmap(jacobian(lambda x: jvp(f, (x,), (t,))[1])),
        lambda x: jvp(vmap(grad), (x,), (np.stack([t] * 3),))[1],
        jacobian(lambda x: ops.sum(vmap(grad)(x) * t)),
    ]
    for way in ways:
        np.testing.assert_allclose(opdef.function(way)(x), expected, rtol=1e-5)
    twice = jvp(lambda x: jvp(f, (x,), (t,))[1], (x[0],), (t,))[1]
    np.testing.assert_allclose(twice, np.sum(expected[0] * t), rtol=1e-5)


def test_eager_mode_differentiates_what_they_return():
    x, w = opdef.to_tensor(2.0, requires_grad=True), opdef.to_tensor(5.0, requires_grad=True)
    assert [g.item() for g in opdef.gradients(hessian(lambda x: w * x**4)(x), [x, w])] == [240, 48]


def test_the_graph_does_not_grow_with_the_columns():
    f = hessian(lambda x: ops.sum(ops.cumsum(x) ** 3))
    assert op_types(f, np.ones(50)) == op_types(f, np.ones(500))


@pytest.mark.parametrize(("inputs", "results"), [(2, 10**6), (10**6, 2)])
def test_the_basis_is_that_of_the_smaller_side(inputs, results):
    with opdef.flags(memory_limit=2**28):
        found = jacobian(lambda x: ops.broadcast_to(ops.sum(x**2), (results,)))(np.ones(inputs))
    assert found.shape == (results, inputs)
    assert (found == 2).all()


def test_a_tangent_costs_what_a_written_rule_would():
    x = np.ones((3, 3))
    found = op_types(lambda x, t: jvp(lambda x: ops.exp(x) + ops.stack([x, x]), (x,), (t,)), x, x)
    assert collections.Counter(found) - collections.Counter(["broadcast_to"]) == collections.Counter(
        exp=1, multiply=1, stack=2, add=2
    )


def cube(opaque, jvp=None, **traits):
    """As Paddle would have it: the gradient is an op with a kernel alone."""

    class Cube(opdef.OpMaker, type="cube"):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    class CubeGrad(opdef.OpMaker, type="cube_grad", **traits):
        X = opdef.Input("...", dtypes=["float64"])
        Out_GRAD = opdef.Input("...", dtypes=["float64"])
        X_GRAD = opdef.Output("...")

    opdef.kernel(Cube)(lambda ctx, X: np.asarray(X**3))
    opdef.kernel(CubeGrad)(lambda ctx, X, Out_GRAD: np.asarray(3 * X**2 * Out_GRAD))

    class CubeGradOpMaker(opdef.GradOpMaker, op=Cube):
        def apply(self, op):
            return {"X": CubeGrad.call(op.X, op.grad("Out")) if opaque else 3 * op.X**2 * op.grad("Out")}

    if jvp:
        CubeGradOpMaker.jvp = lambda self, op: jvp(op)
    return Cube


def test_one_gradient_rule_serves_them_all():
    f, x = cube(opaque=False).call, np.array([1.0, 2.0])
    assert jvp(f, (x,), (x,))[1].tolist() == [3, 24]
    assert vmap(hessian(f))(x).tolist() == [6, 12]


@pytest.mark.parametrize("differentiable", [True, False])
def test_a_gradient_that_cannot_be_transposed_is_refused_and_a_jacobian_goes_in_reverse(differentiable):
    f = cube(opaque=True, differentiable=differentiable).call
    with pytest.raises(opdef.UnimplementedError, match=r"cube: there is no forward derivative.*CubeGradOpMaker a jvp"):
        jvp(f, (2.0,), (1.0,))
    assert jacobian(lambda x: f(x * np.ones(3)))(2.0).tolist() == [12] * 3


def test_a_forward_rule_takes_the_place_of_two_passes():
    f = cube(opaque=True, jvp=lambda op: {"Out": 3 * op.X**2 * op.tangent("X")}).call
    assert jvp(lambda x: f(f(x) - 7) * x, (2.0,), (1.0,)) == (2, 73)


@pytest.mark.parametrize(
    ("returned", "words"),
    [(3, "a dict by output slot"), ({}, "nothing for Out"), ({"Out": 1.0}, r"float for Out, which is float64\[\]")],
)
def test_a_malformed_forward_rule_is_named(returned, words):
    with pytest.raises(opdef.InvalidArgumentError, match=f"cube: jvp .*{words}"):
        jvp(cube(opaque=True, jvp=lambda op: returned).call, (2.0,), (1.0,))


def test_tangents_of_a_piece_of_graph_hold_the_rest_fixed():
    def f(x):
        w, v = ops.exp(x), x**2
        moved, unmoved = extend.tangents([ops.stack([w * w * v, v])[0], v], [w], [x])
        assert unmoved is None
        return moved

    for compute in (run, lambda f, x: opdef.function(f)(x)):
        np.testing.assert_allclose(compute(f, np.array([2.0])), [16 * np.exp(2)])
    with pytest.raises(opdef.InvalidArgumentError, match="eager tensors do not show how they were made"):
        f(opdef.to_tensor([2.0]))


X = np.ones(2)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: value_and_grad(3), "value_and_grad: f must be a function"),
        (lambda: jacobian(abs, "0"), "jacobian: argnums is an integer or a tuple"),
        (lambda: hessian(abs, 1)(X), "hessian: argnums is 1, but 1 arguments"),
        (lambda: jacobian(abs, (0, -1))(X), "names an argument twice"),
        (lambda: value_and_grad(abs)(2), "args.0 must be floating or complex .* of type int; write 2.0"),
        (lambda: jacobian(abs)({"n": np.arange(2)}), "args.0.n must be floating .* int64"),
        (lambda: value_and_grad(abs)(X), r"one real number with no dims, not float64\[2\]"),
        (lambda: value_and_grad(lambda x: (x, x))(1.0), "not tuple; for more results, say has_aux=True"),
        (lambda: value_and_grad(abs, has_aux=True)(1.0), "must return a pair"),
        (lambda: value_and_grad(ops.exp)(1j), "a real number, not complex128"),
        (lambda: jacobian(ops.argmax)(X), "must return floating or complex values, not int64"),
        (lambda: jacobian(ops.conj)(1j), "a complex result has no single derivative"),
        (lambda: hessian(abs)(1j), "hessian: the first derivative, which is complex, has no single"),
        (lambda: jacobian(abs, holomorphic=True)(1j), "all arguments and results must be complex"),
        (lambda: jvp(abs, X, X), "jvp: primals and tangents are tuples"),
        (lambda: jvp(abs, (X,), (X, X)), "tangents must nest as primals does"),
        (lambda: jvp(abs, (X,), (1.0,)), r"tangents.0 must be float64\[2\] as its argument is, not float64\[\]"),
        (lambda: jvp(abs, (X,), (1j * X,)), "not complex128"),
    ],
)
def test_a_mistake_is_named(attempt, words):
    with pytest.raises(opdef.InvalidArgumentError, match=words):
        attempt()
