"""`lu` and `cho_solve`, against SciPy."""

import numpy as np
import pytest
import scipy.linalg

import opdef
from opdef import ops
from tests.helpers import gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives, each


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(2, 3, 3), (4, 2), (2, 4)])
def test_lu(rng, shape, dtype):
    x = random(rng, shape, dtype) + 5 * np.eye(*shape[-2:])[::-1]
    assert_derivatives(rng, ops.lu, each(scipy.linalg.lu), x, symbolic=shape == (4, 2))


def test_a_singular_matrix_has_factors_but_no_gradient():
    x = np.array([[1.0, 2], [2, 4]])
    np.testing.assert_array_equal(np.linalg.multi_dot(run(ops.lu, x)), x)
    with pytest.raises(opdef.OpdefError, match="singular"):
        gradient(lambda x: ops.lu(x).l, x)


def test_nan_spoils_its_own_matrix_alone():
    for factor in run(ops.lu, np.array([np.eye(2), [[1, np.inf], [0, 1]]])):
        np.testing.assert_array_equal(factor, [np.eye(2), np.full((2, 2), np.nan)])


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_cho_solve_reads_one_triangle(rng, lower, shape):
    factor, b = random(rng, (3, 3), complex) + 4 * np.eye(3), random(rng, shape, complex)

    def reference(factor, b):
        root = np.tril(factor) if lower else np.triu(factor).conj().T
        return np.linalg.solve(root @ root.conj().T, b)

    assert_derivatives(rng, lambda factor, b: ops.cho_solve((factor, lower), b), reference, factor, b)


def test_cho_solve_asks_for_the_pair():
    with pytest.raises(opdef.InvalidArgumentError, match=r"a pair \(factor, lower\)"):
        ops.cho_solve(np.eye(2), np.ones(2))
