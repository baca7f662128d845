"""A matrix-free solver as a user's op with a body, against dense algebra."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import extend

SPRINGS, LOAD = np.array([1.0, 2, 0.5, 3]), np.array([1.0, -2, 0, 1])


def product(springs, x):
    y = (springs + 2) * x
    y[1:] -= x[:-1]
    y[:-1] -= x[1:]
    return y


def inverse(springs):
    return np.linalg.inv(np.diag(springs + 2) - np.eye(len(springs), k=1) - np.eye(len(springs), k=-1))


@pytest.fixture
def solver():
    class Solver(opdef.OpMaker, type="conjugate_gradients"):
        B = opdef.Input("N", dtypes=["float64"])
        matvec = opdef.Body()
        X = opdef.Output("N")
        tol: float = opdef.Attr(1e-14, gt=0)

    @opdef.kernel(Solver)
    def iterate(ctx, B, matvec, *, tol):
        x, residual, direction = np.zeros_like(B), B, B
        while (size := residual @ residual) > tol**2 * (B @ B):
            image = matvec(direction)
            length = size / (direction @ image)
            x, residual = x + length * direction, residual - length * image
            direction = residual + residual @ residual / size * direction
        return x

    class SolverGradOpMaker(opdef.GradOpMaker, op=Solver):
        def apply(self, op):
            adjoint = Solver.call(op.grad("X"), op.matvec, op.tol)
            return {"B": adjoint, "matvec": extend.body_gradients(op.matvec, [op.X], [-adjoint])[1]}

    return Solver


@pytest.fixture
def solve(solver):
    return lambda springs, load: solver.call(load, lambda x: product(springs, x))


def test_hessians_under_vmap(solve):
    batch = np.stack([SPRINGS, SPRINGS**2])
    hessians = opdef.vmap(opdef.hessian(lambda springs: LOAD @ solve(springs, LOAD)))(batch)
    for found, matrix in zip(hessians, map(inverse, batch), strict=True):
        assert_allclose(found, 2 * np.outer(matrix @ LOAD, matrix @ LOAD) * matrix, atol=1e-12)


def test_implicit_steps_in_a_scan_that_is_saved_and_loaded(solve, tmp_path):
    def cooled(springs, load):
        return opdef.scan(lambda heat, _: (solve(springs, heat), None), load, length=3)[0]

    jacobian = opdef.function(opdef.jacobian(cooled, argnums=1), shapes={"springs": ["N"], "load": ["N"]})
    opdef.save(jacobian.program(SPRINGS, LOAD), tmp_path / "cooled.json")
    found = opdef.function(opdef.load(tmp_path / "cooled.json"))(springs=SPRINGS[:3], load=LOAD[:3])
    assert_allclose(found, np.linalg.matrix_power(inverse(SPRINGS[:3]), 3), atol=1e-12)


def add_sample(solver, **attrs):
    @opdef.samples(solver)
    def chain(draw):
        yield {"B": draw(3), "matvec": functools.partial(product, draw(3, domain=opdef.POSITIVE)), **attrs}


def test_it_passes_the_checker(solver):
    add_sample(solver, tol=1e-14)
    passed = opdef.testing.check_op(solver).passed
    assert all(passed[check] for check in ("second gradient", "jvp", "vmap", "save and load"))


def test_the_checker_says_that_it_chose_a_loose_tolerance(solver):
    add_sample(solver)
    with pytest.raises(AssertionError, match=r"The checker chose tol\. .* give it in @opdef.samples"):
        opdef.testing.check_op(solver, order=1, quick=True)


def test_the_checker_asks_for_a_sample_with_a_function(solver):
    with pytest.raises(AssertionError, match="only a sample can give a function for matvec"):
        opdef.testing.check_op(solver)
