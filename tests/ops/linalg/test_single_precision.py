import numpy as np
import pytest
import scipy.linalg

import opdef
from opdef import ops
from tests.backends.lanes import assert_as_reference
from tests.helpers import gradient, random, run

SINGLES = ["float32", "complex64"]
RATES = 2.0**20 * np.array([[-1, 1, 0], [2, -3, 1], [0, 4, -4]])
SPRINGS = np.array([[0.1, -0.1, 0], [-0.1, 0.3, -0.2], [0, -0.2, 0.2]])
SOLVERS = [
    ops.inv,
    lambda a: ops.solve(a, np.array([1, 0, 0], a.dtype)),
    lambda a: opdef.gradients(ops.slogdet(a)[1], [a]),
]


@pytest.mark.parametrize("dtype", SINGLES)
def test_expm_of_fast_rates_reaches_their_equilibrium(dtype):
    found = run(ops.expm, RATES.astype(dtype))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, np.tile([8, 4, 1], (3, 1)) / 13, rtol=1e-6)
    found = gradient(lambda a: ops.expm(a).real, RATES.astype(dtype))
    np.testing.assert_allclose(found, scipy.linalg.expm_frechet(RATES.T, np.ones((3, 3)))[1], rtol=1e-6)


def test_expm_of_many_turns_is_a_rotation():
    found = run(ops.expm, np.array([[0, -1e5], [1e5, 0]], "float32"))
    np.testing.assert_allclose(found, [[np.cos(1e5), -np.sin(1e5)], [np.sin(1e5), np.cos(1e5)]], atol=1e-7)


def test_lstsq_solves_an_ill_conditioned_system_as_well_as_solve():
    a = scipy.linalg.pascal(6).astype("float32")
    np.testing.assert_allclose(run(ops.lstsq, a, a.sum(1))[0], 1, rtol=1e-6)


def test_eigh_generalized_keeps_the_small_eigenvalues_of_an_ill_conditioned_pair():
    a, b = scipy.linalg.pascal(7)[::-1, ::-1].astype(float), scipy.linalg.pascal(7).astype(float)
    values, vectors = run(ops.eigh_generalized, a.astype("float32"), b.astype("float32"))
    assert values.dtype == vectors.dtype == "float32"
    np.testing.assert_allclose(values, scipy.linalg.eigh(a, b)[0], rtol=1e-4)


@pytest.mark.parametrize("dtype", SINGLES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_matrix_that_only_rounding_made_regular_is_warned_of(solver, dtype):
    with pytest.warns(scipy.linalg.LinAlgWarning, match=r"batch index \[1\] is singular within the rounding"):
        run(solver, np.stack([np.eye(3), SPRINGS]).astype(dtype))


@pytest.mark.parametrize("dtype", SINGLES)
@pytest.mark.parametrize("size", [2, 3, 8, 30])
def test_rounded_singular_matrices_are_warned_of_by_every_kernel(rng, dtype, size):
    for _ in range(5):
        a = random(rng, (37, size, size), dtype)
        a[20] = random(rng, (size, size - 1), "D" if a.dtype.kind == "c" else "d") @ random(rng, (size - 1, size))
        for kernel, solver in [("inv", ops.inv), ("solve", lambda a: ops.solve(a, a[0, 0]))]:
            _, [(category, text)] = assert_as_reference(kernel, solver, a)
            assert category is scipy.linalg.LinAlgWarning
            assert "batch index [20]" in text


def test_badly_scaled_or_large_matrices_are_solved_in_silence(rng):
    graded = np.array([[2, 1], [1, 1]]) * [[1e12], [1e-12]]
    np.testing.assert_allclose(run(ops.inv, graded.astype("f")), [[1e-12, -1e12], [-1e-12, 2e12]], rtol=1e-6)
    a = random(rng, (300, 300), "float32") * np.logspace(0, -8, 300, dtype="float32")
    np.testing.assert_allclose(a.astype(float) @ run(ops.inv, a), np.eye(300), atol=1e-3)
