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
    in_turn,
    tolerance,
    tuned,
    whatever_the_basis,
    with_hard_cases,
)
from tests.helpers import hermitian, random, with_spectrum


@pytest.mark.parametrize(("dtype", "size", "UPLO"), in_turn(DTYPES, [1, 2, 3, 4, 7, 13, 33], "LU"))
def test_decomposes_the_triangle_that_is_read(rng, dtype, size, UPLO):
    x = random(rng, (COUNT, size, size), dtype)
    w, v = tuned("eigh", lambda a: ops.eigh(a, UPLO), x)
    assert_close(w, np.linalg.eigvalsh(x, UPLO))
    assert_close(tuned("eigvalsh", lambda a: ops.eigvalsh(a, UPLO), x), w)
    half = np.tril(x, -1) if UPLO == "L" else np.triu(x, 1)
    assert_close(v * w[:, None] @ v.mT.conj(), half + half.mT.conj() + x.real * np.eye(size, dtype=dtype))
    assert_close(v.mT.conj() @ v, np.broadcast_to(np.eye(size, dtype=dtype), x.shape))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [2, 3, 6])
def test_hard_cases_come_out_as_from_the_reference(rng, dtype, size):
    x = with_hard_cases(with_spectrum(rng, np.arange(size) + rng.uniform(-1, -0.5, (COUNT, size)), dtype))
    x[9] = with_spectrum(rng, [1, *range(1, size)], dtype)
    for UPLO in "LU":
        assert_as_reference("eigh", lambda a: whatever_the_basis(*ops.eigh(a, UPLO)), x)  # noqa: B023
        assert_as_reference("eigvalsh", lambda a: ops.eigvalsh(a, UPLO), x)  # noqa: B023


def test_graded_clustered_and_split_matrices_converge(rng):
    size = 12
    grades = 10.0 ** -np.arange(0, 10 * size, 10)
    x = hermitian(rng, (6, COUNT, size, size))
    x[0] *= grades * grades[:, None]
    x[1] *= grades[::-1] * grades[::-1, None]
    x[2] = with_spectrum(rng, 1 + 1e-14 * rng.standard_normal((COUNT, size)))
    x[3] *= np.kron(np.eye(4), np.ones((3, 3)))
    x[4] = np.diag(abs(np.arange(size) - 5.5)) + np.eye(size, k=1) + np.eye(size, k=-1)
    x[5] *= np.eye(size, k=1) + np.eye(size, k=-1)
    assert_close(tuned("eigvalsh", ops.eigvalsh, x), np.linalg.eigvalsh(x), core_dims=1)
    w, v = tuned("eigh", ops.eigh, x)
    assert_close(v * w[..., None, :] @ v.mT, x, core_dims=2)


def test_a_result_does_not_depend_on_its_neighbours(rng):
    x, order = with_hard_cases(hermitian(rng, (COUNT, 5, 5))), rng.permutation(COUNT)
    for whole, shuffled in zip(tuned("eigh", ops.eigh, x), tuned("eigh", ops.eigh, x[order]), strict=True):
        np.testing.assert_array_equal(whole[order], shuffled)


def gradient_of(loss):
    return lambda x, *rest: opdef.gradients(loss(*ops.eigh(x), *rest), [x])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_the_gradient_is_the_derivative_of_a_matrix_power(rng, dtype, size):
    x = with_spectrum(rng, np.arange(size) + rng.uniform(1, 1.5, (COUNT, size)), dtype)
    c = hermitian(rng, x.shape, dtype)
    through_vectors = gradient_of(lambda w, v, c: ((v * (w * w)[:, None]) @ v.mH * c.conj()).real)
    assert_close(tuned("check_spectral_gradient", through_vectors, x, c)[0], c @ x + x @ c, 5 * tolerance(dtype))
    assert_close(tuned("check_spectral_gradient", gradient_of(lambda w, v: w * w), x)[0], 2 * x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gradient_at_extreme_scales_and_beside_nan(rng, dtype):
    x = with_spectrum(rng, np.arange(3) + rng.uniform(1, 1.5, (COUNT, 3)), dtype)
    x[:4] *= extreme_scales(dtype)
    x[20, 1, 0] = np.nan
    weights = rng.standard_normal((3, 3)).astype(x.real.dtype)
    assert_as_reference("check_spectral_gradient", gradient_of(lambda w, v: abs(v) ** 2 * weights), x)
    assert_as_reference("check_spectral_gradient", gradient_of(lambda w, v: w * weights[0]), x)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("loss", "warns"),
    [
        (lambda w, v: w * w, False),
        (lambda w, v: abs(v[..., 0, 2]) ** 2, False),
        (lambda w, v: w[..., 0], True),
        (lambda w, v: abs(v[..., 0, :2]) ** 2, False),
        (lambda w, v: abs(v[..., 0, 0]) ** 2, True),
    ],
)
def test_ties_warn_as_in_the_reference(rng, dtype, loss, warns):
    x = with_spectrum(rng, np.broadcast_to([1, 2, 4], (2, COUNT, 3)), dtype)
    x[1, 20] = np.diag([1, 1, 4])
    _, caught = assert_as_reference("check_spectral_gradient", lambda a: [gradient_of(loss)(a)[0] + a], x)
    assert ["batch index [1, 20]" in text for _, text in caught] == [True] * warns


def test_a_loss_on_the_phase(rng):
    x, c = hermitian(rng, (COUNT, 3, 3), "complex128"), np.zeros((COUNT, 3, 3))
    c[21] = 1
    assert_as_reference("check_spectral_gradient", gradient_of(lambda w, v, c: v.imag * c), x, c)
