import mpmath
import numpy as np
import pytest
import scipy.linalg

from opdef import ops
from tests.helpers import gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives
from tests.ops.linalg.references import DOUBLES, DTYPES, assert_near, eps, random_batch, weighted, wide

HARD = {
    "zero": np.zeros((2, 2)),
    "nilpotent": [[0, 1e200], [0, 0]],
    "jordan block": [[-3, 1, 0], [0, -3, 1], [0, 0, -3]],
    "large coupling": [[1, 1e17], [0, -1]],
    "large coupling below": [[1, 0], [1e100, -1]],
    "stiff": [[-1e20, 1], [0, 1]],
    "decayed": [[-300, 1], [2, -301]],
    "hump": [[-49, 24], [-64, 31]],
    "tiny": [[1e-200, 2e-200], [3e-200, 0]],
    "badly balanced": [[0.5, 1e200], [2e-200, -1]],
    "badly balanced cycle": [[0, 1e150, 0], [0, 1, 1e150], [1e-300, 0, 0]],
    "coupled to a tiny value": [[-700, 1e200], [0, -710]],
    "decay chain": [[-1e-9, 0, 0], [1e-9, -1e8, 0], [0, 1e8, -2]],
}


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_and_gradients_match_scipy_over_shapes_and_scale(rng, dtype):
    for _ in range(15):
        size, batch = rng.integers(1, 8), random_batch(rng)
        a = (random(rng, (*batch, size, size), dtype) * 10 ** rng.uniform(-4, 1, (*batch, 1, 1))).astype(dtype)
        weights = random(rng, a.shape, dtype)
        found = run(ops.expm, a, symbolic=True)
        slopes = gradient(lambda a, weights=weights: weighted(ops.expm(a), weights), a, symbolic=True)
        assert found.dtype == dtype
        for index in np.ndindex(batch):
            adjoint, frechet = scipy.linalg.expm_frechet(wide(a[index]).T.conj(), wide(weights[index]))
            assert_near(found[index], adjoint.T.conj(), 200 * eps(dtype))
            assert_near(slopes[index], frechet, 200 * eps(dtype))


@pytest.mark.parametrize("name", HARD)
def test_hard_matrices_are_right_entry_by_entry(name):
    a = np.array(HARD[name], float)
    with mpmath.workdps(400):
        expected = np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), float)
    np.testing.assert_allclose(run(ops.expm, a), expected, rtol=1e-12)


def test_the_norm_may_overflow():
    np.testing.assert_array_equal(run(ops.expm, np.array([[-3e38, 2e38], [0, -3e38]], "float32")), np.zeros((2, 2)))


@pytest.mark.parametrize("dtype", DOUBLES)
def test_derivatives_at_general_zero_and_defective_matrices(rng, dtype):
    a = np.stack([random(rng, (3, 3), dtype), np.zeros((3, 3)), HARD["jordan block"]])
    assert_derivatives(rng, ops.expm, scipy.linalg.expm, a)


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_the_scale_of_the_arriving_gradient_does_not_matter(rng, scale):
    a = random(rng, (3, 3))
    expected = scipy.linalg.expm_frechet(a.T, np.ones((3, 3)), compute_expm=False)
    assert_near(gradient(lambda a: scale * ops.expm(a), a), scale * expected, 1e-14)
