"""What `where`, a slice or an index leaves out gets no NaN, and a squared length is smooth at 0."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops

M = np.array([[1.0, 2], [3, 4]])
X = np.array([-9.0, 0, 4])


def grad(f):
    return lambda x: opdef.value_and_grad(f)(x)[1]


def eager_gradient(f, x):
    x = opdef.to_tensor(x, requires_grad=True)
    return opdef.gradients(f(x), [x])[0].numpy()


def unoptimised_gradient(f, x):
    return opdef.Executor(optimize=False).run(opdef.function(grad(f)).program(x), {"x": x})[0]


MODES = {
    "reverse": lambda f, x: grad(f)(x),
    "forward": lambda f, x: np.array([opdef.jvp(f, [x], [unit])[1] for unit in np.eye(len(x))]),
    "eager": eager_gradient,
    "unoptimised": unoptimised_gradient,
    "vmap": lambda f, x: opdef.vmap(grad(f))(np.stack([x] * 4))[-1],
    "in a loop": lambda f, x: grad(lambda x: opdef.scan(lambda _, k: (f(x + k), None), 0.0, np.zeros(2))[0])(x),
}


def assigned(x):
    y = np.log(x)
    y[:2] = 0
    return y


MASKED = {
    "row 30": (lambda x: np.where(x > 0, np.sqrt(x), 2 * x), [2, 2, 0.25]),
    "row 31": (lambda x: np.log(x)[2:], [0, 0, 0.25]),
    "the other branch": (lambda x: np.where(x <= 0, 1.0, x * np.log(x)), [0, 0, np.log(4) + 1]),
    "a chain": (lambda x: 3 * np.where(x > 0, np.exp(np.log(x) / 2) / x, x) ** 2, [-54, 0, -3 / 16]),
    "nested": (lambda x: np.where(x != 0, np.where(x > 0, np.sqrt(x), 1 / x), 0), [-1 / 81, 0, 0.25]),
    "an element": (lambda x: np.sqrt(x)[2], [0, 0, 0.25]),
    "an index": (lambda x: np.sqrt(x)[np.array([2, 2])], [0, 0, 0.5]),
    "a mask": (lambda x: np.sqrt(x)[np.array([False, False, True])], [0, 0, 0.25]),
    "two uses": (lambda x: (y := np.sqrt(x))[2] + np.where(x > 1, y, 0), [0, 0, 1]),
    "after a reshape": (lambda x: np.sqrt(x).reshape(3, 1).T[:, 2], [0, 0, 0.25]),
    "broadcast": (lambda x: np.where(x > 0, np.sqrt(x) * np.ones((2, 1)), 0), [0, 0, 0.5]),
    "an assignment": (assigned, [0, 0, 0.25]),
    "sum with where": (lambda x: np.sum(np.log(x), where=x > 0), [0, 0, 0.25]),
    "a diagonal": (lambda x: np.diagonal(1 / (x[:, None] - x + np.eye(3) * 0 + np.eye(3, k=1)), 1), None),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", MASKED)
def test_what_is_left_out_adds_no_nan(name, mode):
    f, expected = MASKED[name]
    if expected is None:
        slopes = 1 / (np.diff(X) - 1) ** 2
        expected = np.append(0, slopes) - np.append(slopes, 0)
    assert_allclose(MODES[mode](lambda x: np.sum(f(x)), X), expected, rtol=1e-14)


def test_a_computed_mask_and_a_shared_parameter():
    found = opdef.value_and_grad(lambda p, x: np.sum((p * np.log(x))[x > 0]), (0, 1))(2.0, X)[1]
    assert_allclose(found[0], np.log(4))
    assert_array_equal(found[1], [0, 0, 0.5])


def test_second_derivatives_are_masked_too():
    found = opdef.hessian(lambda x: np.sum(np.where(x > 0, np.sqrt(x), x**2)))(X)
    assert_array_equal(found, np.diag([2, 2, -1 / 32]))


@pytest.mark.parametrize(
    "f", [lambda x: np.sqrt(x) * np.sqrt(x), lambda x: 0.0 * x * np.sqrt(x) + np.where(x == 0, np.sqrt(x) ** 2, 0)]
)
def test_row_32_a_zero_that_happens_to_arrive_masks_nothing(f):
    assert np.isnan(grad(f)(0.0))


def test_a_users_elementwise_op_is_masked():
    class Root(opdef.OpMaker, type="my_root"):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    opdef.kernel(Root)(lambda ctx, X: np.sqrt(X))

    class Rule(opdef.GradOpMaker, op=Root):
        def apply(self, op):
            return {"X": op.grad("Out") / (2 * op.Out)}

    assert_array_equal(grad(lambda x: np.sum(np.where(x > 0, Root.call(x), 2 * x)))(X), [2, 2, 0.25])


def reverse_twice(f):
    return lambda x: np.stack([grad(lambda x, k=k: grad(f)(x)[k])(x) for k in range(len(x))])


def eager_twice(f):
    def hessian(x):
        x = opdef.to_tensor(x, requires_grad=True)
        (gradient,) = opdef.gradients(f(x), [x])
        return np.stack([opdef.gradients(entry, [x])[0].numpy() for entry in gradient])

    return hessian


def forward_twice(f):
    def entry(x, a, b):
        return opdef.jvp(lambda x: opdef.jvp(f, [x], [a])[1], [x], [b])[1]

    return lambda x: np.array([[entry(x, a, b) for a in np.eye(len(x))] for b in np.eye(len(x))])


HESSIANS = [opdef.hessian, reverse_twice, eager_twice, forward_twice]
SQUARES = {
    "row 27": (lambda x: np.linalg.norm(M @ (x + 1) - [3, 7]) ** 2, 2 * M.T @ M),
    "abs": (lambda x: np.sum(abs(x) ** 2), 2 * np.eye(2)),
    "complex abs": (lambda x: abs(x[0] + 2j * x[1]) ** 2, np.diag([2, 8])),
    "hypot": (lambda x: np.hypot(x[0], x[0]) ** 2 + np.square(np.hypot(*x)), np.diag([6, 2])),
    "a product": (lambda x: (n := np.linalg.norm(x)) * n / 2, np.eye(2)),
    "scaled first": (lambda x: np.exp(-((np.linalg.norm(x) / 2) ** 2)), -np.eye(2) / 2),
    "rows": (lambda x: np.mean(np.linalg.norm(M * x, axis=1) ** 2), np.diag([10, 20])),
    "a cube": (lambda x: np.linalg.norm(x) ** 3 + np.sum(abs(x) ** 4), np.zeros((2, 2))),
    "huber": (lambda x: np.sum(np.where(abs(x) < 1, x**2 / 2, abs(x) - 0.5)), np.eye(2)),
    "huber of a norm": (lambda x: np.where((n := np.linalg.norm(x)) < 1, n**2 / 2, n - 0.5), np.eye(2)),
}


@pytest.mark.parametrize("hessian", HESSIANS)
@pytest.mark.parametrize("name", SQUARES)
def test_a_squared_length_has_its_second_derivative_at_zero(name, hessian):
    f, expected = SQUARES[name]
    assert_allclose(hessian(f)(np.zeros(2)), expected, atol=1e-15)


@pytest.mark.parametrize("hessian", HESSIANS)
@pytest.mark.parametrize(
    "f",
    [
        np.linalg.norm,
        lambda x: np.cos(np.linalg.norm(x)),
        lambda x: np.hypot(*x) ** 1.5,
        lambda x: abs(x[0] + 1j * x[1]) + x[0],
        lambda x: np.linalg.norm(x, 3) ** 2,
    ],
)
def test_row_29_any_other_second_derivative_at_a_kink_warns(f, hessian):
    with pytest.warns(RuntimeWarning, match="passes through this kink"):
        hessian(f)(np.zeros(2))
    point = np.array([0.3, -0.4])
    differences = [(grad(f)(point + 1e-6 * unit) - grad(f)(point - 1e-6 * unit)) / 2e-6 for unit in np.eye(2)]
    assert_allclose(hessian(f)(point), differences, atol=1e-8)


def test_a_first_derivative_at_a_kink_is_a_silent_subgradient():
    for mode in MODES.values():
        assert_array_equal(mode(ops.norm, np.zeros(2)), [0, 0])


def test_slices_that_cover_everything_need_no_mask_and_others_keep_theirs():
    def stencil(x):
        roots = np.sqrt(x)
        return np.sum(roots[1:] - 3 * roots[:-1])

    def gaps(x):
        roots = np.sqrt(x)
        return np.sum(roots[..., ::4]) + np.sum(roots[None, :, 2]) + np.sum(roots[0, :2])

    assert "where" not in [op.type for op in opdef.function(grad(stencil)).program(np.ones(5)).ops]
    x = np.array([[1.0, 4, 1, -1, 4], [4, 0, 1, 0, 1]])
    assert_allclose(grad(gaps)(x), [[1, 0.25, 0.5, 0, 0.25], [0.25, 0, 0.5, 0, 0.5]])
