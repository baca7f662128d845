import numpy as np
import pytest

import opdef
from opdef import ops
from tests.backends.lanes import (
    COUNT,
    DTYPES,
    assert_as_reference,
    assert_close,
    extreme_scales,
    tolerance,
    tuned,
    with_hard_cases,
)
from tests.helpers import random


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [2, 3, 4, 5, 9])
def test_values_come_in_the_order_of_lapack(rng, dtype, size):
    x = random(rng, (300, size, size), dtype)
    w, v = tuned("eig", ops.eig, x)
    assert_close(w, np.linalg.eigvals(x).astype(w.dtype), 20 * tolerance(dtype))
    assert_close(x @ v, v * w[:, None])
    assert_close(np.linalg.norm(v, axis=-2), np.ones(w.shape, w.real.dtype))


def test_a_real_matrix_has_exactly_real_and_exactly_conjugate_results(rng):
    w, v = tuned("eig", ops.eig, random(rng, (300, 5, 5)))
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
    assert_as_reference("eig", ops.eig, x, rtol=20 * tolerance(dtype))


def test_matrices_of_small_integers_keep_their_order_too(rng):
    x = rng.integers(-2, 3, (2000, 4, 4)).astype(float)
    assert_as_reference("eig", ops.eig, x, rtol=1e-9)


@pytest.mark.parametrize("size", [2, 4])
def test_the_order_is_kept_at_every_scale(rng, size):
    x = random(rng, (601, size, size)) * np.logspace(-300, 300, 601)[:, None, None]
    assert_as_reference("eig", ops.eig, x, rtol=1e-11)


def gradient_of(loss):
    return lambda x, *rest: opdef.gradients(loss(*ops.eig(x), *rest), [x])


def near_normal(rng, dtype):
    basis = np.eye(3) + 0.1 * random(rng, (COUNT, 3, 3), dtype)
    return (basis @ np.array([[1, 2, 0], [-2, 1, 0], [0, 0, 3]]) @ np.linalg.inv(basis)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("kernel", ["invert_eigenvectors", "divide_by_gaps", "check_spectral_gradient"])
def test_the_gradient_through_values_and_vectors_is_that_of_the_matrix(rng, dtype, kernel):
    x, c = near_normal(rng, dtype), random(rng, (COUNT, 3, 3), dtype)
    x[:2] *= extreme_scales(dtype)[:2]
    rebuilt = gradient_of(lambda w, v, c: (v * w[:, None] @ ops.inv(v) * c.conj()).real)
    assert_close(tuned(kernel, rebuilt, x, c)[0], c)


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (np.full((3, 3), np.nan), None),
        (np.diag([1, 1, 4]), "[21] has tied eigenvalues"),
        ([[1, 1, 0], [0, 1 + 1e-9, 0], [0, 0, 3]], "[21] is nearly defective"),
        (np.eye(3, k=1), "[21] is defective"),
    ],
)
def test_the_gradient_at_hard_points_is_the_reference_one(rng, matrix, words):
    x = near_normal(rng, "float64")
    x[21] = matrix
    results, caught = assert_as_reference("divide_by_gaps", gradient_of(lambda w, v: abs(v[:, 0]) ** 2), x, rtol=1e-6)
    assert words in f"{results} {caught}" if words else not caught


def test_a_loss_on_the_phase(rng):
    x, c = near_normal(rng, "complex128"), np.zeros((COUNT, 3, 3))
    c[21] = 1
    assert_as_reference("check_spectral_gradient", gradient_of(lambda w, v, c: v.imag * c), x, c)
