"""Matrices whose entries are so large, or so small, that LAPACK's own steps would leave the dtype's range."""

import numpy as np
import pytest

from opdef import ops
from tests.helpers import run
from tests.ops.linalg.references import DTYPES, assert_near, eps, wide

# Each function, what NumPy gives, and the power of the matrix's scale by which that scales.
FUNCTIONS = {
    "inv": (ops.inv, np.linalg.inv, -1),
    "pinv": (ops.pinv, np.linalg.inv, -1),
    "solve": (lambda a: ops.solve(a, a.mT), lambda a: np.linalg.solve(a, a.mT), 0),
    "solve_triangular": (lambda a: ops.solve_triangular(a, a), lambda a: np.linalg.solve(np.triu(a), a), 0),
    "lstsq": (lambda a: ops.lstsq(a, a.mT).x, lambda a: np.linalg.solve(a, a.mT), 0),
    "sign": (lambda a: ops.slogdet(a).sign, lambda a: np.linalg.slogdet(a).sign, 0),
    "q": (lambda a: ops.qr(a).Q, lambda a: np.linalg.qr(a).Q, 0),
    "r": (lambda a: ops.qr(a).R[..., 1:, 2], lambda a: np.linalg.qr(a).R[..., 1:, 2], 1),
    "u": (lambda a: abs(ops.svd(a).U), lambda a: abs(np.linalg.svd(a).U), 0),
    "least singular value": (lambda a: ops.svdvals(a)[..., 2], lambda a: np.linalg.svdvals(a)[..., 2], 1),
    "eigenvectors": (lambda a: abs(ops.eigh(a)[1]), lambda a: abs(np.linalg.eigh(a)[1]), 0),
}


def matrices(dtype):
    """Elimination doubles the entries of this one, and its norm is twice the largest of them."""
    a = np.array([[0.9, 0.9, 0.1], [-0.9, 0.8, 0.2], [0.7, -0.5, 0.6]]) * (1 + 1j if "complex" in dtype else 1)
    return np.tile(a.astype(dtype), (32, 1, 1))


def at_both_ends(a):
    """`a` with every third matrix at each end of the range, and the square root of each one's scale."""
    info = np.finfo(a.dtype)
    roots = np.resize(2.0 ** np.array([info.maxexp // 2, 0, info.minexp // 2]), len(a))
    return (a * roots[:, None, None] * roots[:, None, None]).astype(a.dtype), roots


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_result_is_the_scaled_one(name, dtype, compiled, strict_place):
    (function, reference, power), a = FUNCTIONS[name], matrices(dtype)
    scaled, roots = at_both_ends(a)
    for options in ({}, {"optimize": False}, {"place": strict_place}):
        found = wide(run(function, scaled, **options))
        assert_near((found.T * roots**-power * roots**-power).T, reference(wide(a)), 100 * eps(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_logarithm_of_the_determinant_moves_by_that_of_the_scale(dtype):
    scaled, roots = at_both_ends(a := matrices(dtype))
    expected = np.linalg.slogdet(wide(a)).logabsdet + 6 * np.log(roots)
    assert_near(run(lambda a: ops.slogdet(a).logabsdet, scaled), expected, 4 * eps(dtype))


def test_a_determinant_that_is_in_range_survives_huge_entries():
    a = np.eye(80)
    a[:2, :2], a[2, 2], a[3, 3] = [[1e308, 1e308], [-1e308, 1e308]], 1e-300, 1e-300
    np.testing.assert_allclose(run(ops.det, a), 2e16, rtol=1e-11)
