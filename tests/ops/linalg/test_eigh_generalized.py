import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.helpers import gradient, hermitian, run, with_spectrum
from tests.ops.linalg.derivatives import assert_derivatives, each

USES = {"values": lambda w, v: w, "vectors": lambda w, v: abs(v) ** 2, "both": lambda w, v: (w, abs(v) ** 2)}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives_with_one_b_for_the_whole_batch(rng, dtype, use):
    assert_derivatives(
        rng,
        lambda a, b: use(*ops.eigh_generalized(a, b)),
        lambda a, b: use(*each(lambda matrix: scipy.linalg.eigh(matrix, b))(a)),
        hermitian(rng, (2, 3, 3), dtype),
        with_spectrum(rng, [1, 1, 3], dtype),
        hermitian=True,
    )


def test_tied_values_that_are_treated_alike_are_exact(rng):
    b = with_spectrum(rng, [1, 2, 3])
    found = gradient(lambda a, b: ops.eigh_generalized(a, b).eigenvalues, 2 * b, b)
    assert_allclose(found, [np.linalg.inv(b), -2 * np.linalg.inv(b)], atol=1e-14)


def test_the_span_of_tied_vectors_is_exact(rng):
    def inverse_of_b(a, b):
        vectors = ops.eigh_generalized(a, b).eigenvectors
        return vectors @ vectors.T

    b = with_spectrum(rng, [1, 2, 3])
    found = gradient(inverse_of_b, 2 * b, b)
    column = np.linalg.solve(b, np.ones(3))
    assert_allclose(found, [np.zeros((3, 3)), -np.outer(column, column)], atol=1e-13)


def test_an_indefinite_b_is_refused():
    with pytest.raises(opdef.InvalidArgumentError, match=r"eigh_generalized: .* \[1\] is not positive definite"):
        run(ops.eigh_generalized, np.eye(2), np.stack([np.eye(2), -np.eye(2)]))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_ties_that_an_ill_conditioned_b_splits_are_found(rng, dtype):
    b = with_spectrum(rng, [[1, 1e-2, 1e-4, 1e-5]] * 20, dtype)
    root = np.linalg.cholesky(b)
    a = root @ with_spectrum(rng, [[1, 1, 3, 4]] * 20, dtype) @ root.mT.conj()

    def span(columns):
        return gradient(lambda a: abs(ops.eigh_generalized(a, b).eigenvectors[..., 0, columns]) ** 2, a)

    # Together the two spans give the inverse of B, which A does not change.
    expected = -span(slice(2, 4))
    assert_allclose(span(slice(0, 2)), expected, atol=1e-9 * abs(expected).max())


def test_the_units_of_a_coordinate_make_no_tie(rng):
    a, b, units = hermitian(rng, (3, 3)), with_spectrum(rng, [1, 2, 3]), np.array([[1e-12], [1], [1e12]])

    def weight(units):
        return gradient(lambda a: ops.eigh_generalized(units * a * units.T, units * b * units.T)[1][1, 0] ** 2, a)

    assert_allclose(weight(units), weight(np.ones((3, 1))), atol=1e-12)
