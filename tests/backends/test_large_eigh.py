import numpy as np
import pytest

from opdef import ops
from tests.backends.lanes import assert_as_reference, assert_close, tuned, with_hard_cases
from tests.helpers import random, with_spectrum

SIZE = 100


def spread_out(rng, batch, dtype):
    return with_spectrum(rng, np.broadcast_to(np.arange(SIZE) - 49.5, (*batch, SIZE)), dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("batch", "UPLO"), [((), "L"), ((2, 3), "U")])
def test_single_precision_agrees_with_numpy(rng, monkeypatch, dtype, batch, UPLO):
    monkeypatch.setattr(np.linalg, "eigh", lambda *_: pytest.fail("double precision was not needed"))
    x = spread_out(rng, batch, dtype)
    unread = np.triu(random(rng, x.shape, dtype), 1)
    w, v = tuned("single_precision_eigh", lambda a: ops.eigh(a, UPLO), x + (unread if UPLO == "L" else unread.mT))
    assert_close(w, np.linalg.eigvalsh(x), core_dims=1)
    assert_close(v * w[..., None, :] @ v.mT.conj(), x, core_dims=2)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_hard_cases_come_out_as_from_the_reference(rng, dtype):
    # Rounding turns an eigenvector by the norm over the gap, which is 50.
    x = with_hard_cases(spread_out(rng, (22,), dtype))
    assert_as_reference("single_precision_eigh", ops.eigh, x, rtol=2000 * np.finfo(dtype).eps)


def test_the_small_eigenvalues_of_a_covariance_keep_their_digits(rng):
    samples = random(rng, (3 * SIZE, SIZE)) * np.logspace(-5, 0, SIZE)
    covariance = (samples.T @ samples).astype("float32")
    w, _ = tuned("single_precision_eigh", ops.eigh, covariance)
    np.testing.assert_allclose(w, np.linalg.eigvalsh(covariance), rtol=1e-4)


def test_a_close_pair_in_a_wide_spectrum_gets_the_reference_vectors(rng):
    x = with_spectrum(rng, [*np.arange(1, SIZE) - 49.5, 0.5], "float32")
    assert_as_reference("single_precision_eigh", ops.eigh, x)
