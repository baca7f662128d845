"""Higher derivatives at a tie, where `jacobian` has batched the earlier ones over a basis of several results."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import opdef
from tests.helpers import differences

TIED = np.diag([1.0, 1, 3])
DIRECTIONS = np.array([[[0.3, 1, 0.5], [1, -0.2, 0.7], [0.5, 0.7, 0.1]], [[0, 0.4, -0.5], [0.4, 0.2, 0], [-0.5, 0, 1]]])


def moved(t):
    return TIED + np.tensordot(t, DIRECTIONS, 1)


def projector(t):
    lowest = np.linalg.eigh(moved(t))[1][:, :2]
    return (lowest @ lowest.T)[:2, 2]


def exponential(t):
    w, v = np.linalg.eigh(moved(t) / 2)
    return ((v * np.exp(w)) @ v.T)[:2, 1]


def rotation(t):
    u, _, vh = np.linalg.svd(np.triu(moved(t)))
    return (u @ vh)[:2, 1]


@pytest.mark.parametrize(
    ("f", "reference"),
    [
        (projector, projector),
        (exponential, lambda t: scipy.linalg.expm(moved(t) / 2)[:2, 1]),
        (rotation, lambda t: scipy.linalg.polar(np.triu(moved(t)))[0][:2, 1]),
    ],
)
def test_the_hessian_of_a_vector(f, reference):
    assert_allclose(opdef.hessian(f)(np.zeros(2)), differences(reference, 2)(np.zeros(2)), atol=1e-7)


def rows(f):
    """The sum of the rows of the Jacobian, always in reverse mode."""

    def jacobian(t):
        def row(weights):
            return opdef.value_and_grad(lambda t: np.vdot(weights, f(t)))(t)[1]

        return opdef.vmap(row)(np.eye(2)).sum(0)

    return jacobian


def test_third_derivatives_by_forward_over_reverse():
    found = opdef.jacobian(opdef.hessian(projector))(np.zeros(2))
    assert_allclose(found, differences(projector, 3)(np.zeros(2)), atol=1e-6)


def test_third_derivatives_in_reverse_mode():
    expected = differences(projector, 3)(np.zeros(2)).sum((0, 1, 2))
    assert_allclose(rows(rows(rows(projector)))(np.zeros(2)), expected, atol=1e-5)
