import numpy as np
import pytest
import scipy.linalg

import opdef
from opdef import ops
from tests.backends.lanes import COUNT, DTYPES, assert_as_reference, assert_close, extreme_scales, tuned
from tests.helpers import hermitian, with_spectrum


def gradient_of(function):
    return lambda x, c: opdef.gradients((function(x) * c.conj()).real, [x])


def at_every_gap(rng, size, dtype):
    """Positive definite matrices whose two least eigenvalues go from far apart to tied."""
    spectra = rng.uniform(1, 3, (COUNT, size))
    spectra[:, -1] = spectra[:, 0] + 3.0 ** -np.arange(COUNT)
    return with_spectrum(rng, spectra, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_the_exponential_and_its_gradient_agree_with_scipy(rng, dtype, size):
    x, c = at_every_gap(rng, size, dtype), hermitian(rng, (COUNT, size, size), dtype)
    values, slopes = np.stack([scipy.linalg.expm_frechet(*pair) for pair in zip(x, c, strict=True)], 1).astype(dtype)
    assert_close(tuned("funmh", ops.expmh, x), values)
    for kernel in ("finite_slopes",):
        assert_close(tuned(kernel, gradient_of(ops.expmh), x, c)[0], slopes, 2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_hard_cases_come_out_as_from_the_reference(rng, dtype):
    x, c = at_every_gap(rng, 3, dtype), hermitian(rng, (COUNT, 3, 3), dtype)
    x[:4] *= extreme_scales(dtype)
    x[17, 1, 0], x[18], x[22] = np.nan, np.diag([1, 1, 4]), np.diag([0, 1, 4])
    assert_as_reference("funmh", ops.sqrtmh, x)
    _, caught = assert_as_reference("finite_slopes", gradient_of(ops.sqrtmh), x, c, rtol=2000 * np.finfo(dtype).eps)
    assert ["batch index [22]" in text for _, text in caught] == [True]
    x[25] = np.diag([-2, 1, 4])
    error, _ = assert_as_reference("funmh", ops.sqrtmh, x)
    assert "batch index [25] has the eigenvalue -2" in error
