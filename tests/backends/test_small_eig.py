import numpy as np
import pytest

from opdef import ops
from tests.backends.lanes import COUNT, DTYPES, assert_as_reference, assert_close, tolerance, tuned, with_hard_cases
from tests.helpers import random


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [2, 3, 4, 5, 9])
def test_values_come_in_the_order_of_lapack(rng, dtype, size):
    x = random(rng, (300, size, size), dtype)
    w, v = tuned("lanes_eig", ops.eig, x)
    assert_close(w, np.linalg.eigvals(x).astype(w.dtype), 20 * tolerance(dtype))
    assert_close(x @ v, v * w[:, None])
    assert_close(np.linalg.norm(v, axis=-2), np.ones(w.shape, w.real.dtype))


def test_a_real_matrix_has_exactly_real_and_exactly_conjugate_results(rng):
    w, v = tuned("lanes_eig", ops.eig, random(rng, (300, 5, 5)))
    batch, first = np.nonzero(w.imag > 0)
    assert len(batch) > 100
    np.testing.assert_array_equal(w[batch, first + 1], w[batch, first].conj())
    np.testing.assert_array_equal(v[batch, :, first + 1], v[batch, :, first].conj())
    assert (w.imag == 0).any(-1).all()
    assert not v.mT[w.imag == 0].imag.any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [2, 3, 4])
def test_hard_cases_come_out_as_from_the_reference(rng, dtype, size):
    x = with_hard_cases(random(rng, (COUNT, size, size), dtype))
    basis = random(rng, (size, size), dtype)
    x[9], x[10], x[11] = np.triu(x[9]), np.roll(np.eye(size), 1, 0), x[11] - x[11].T
    x[12] = basis @ (np.eye(size) + np.eye(size, k=1)) @ np.linalg.inv(basis)
    x[13] *= 10.0 ** (3 * np.subtract.outer(np.arange(size), np.arange(size)))
    assert_as_reference("lanes_eig", ops.eig, x, rtol=20 * tolerance(dtype))


def test_matrices_of_small_integers_keep_their_order_too(rng):
    x = rng.integers(-2, 3, (2000, 4, 4)).astype(float)
    assert_as_reference("lanes_eig", ops.eig, x, rtol=1e-9)
