"""The conventions that solvers, inverses, determinants and their like share."""

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import random, run
from tests.ops.linalg.references import DTYPES, SCALES, assert_near, conditioned, eps, weighted, wide

# Each function, and the power of the matrix's scale by which its result scales.
FUNCTIONS = {
    "inv": (ops.inv, -1),
    "solve": (lambda a: ops.solve(a, a.mT), 0),
    "solve_triangular": (lambda a: ops.solve_triangular(a, a.mT), 0),
    "pinv": (ops.pinv, -1),
    "pinv with a cutoff": (lambda a: ops.pinv(a, 0.5), -1),
    "lstsq": (lambda a: ops.lstsq(a[..., :2], a[..., 2:]).x, 0),
    "spectral norm": (lambda a: ops.norm(a, 2, (-2, -1)), 1),
    "sign": (lambda a: ops.slogdet(a).sign, 0),
    "logabsdet": (lambda a: ops.slogdet(a).logabsdet, None),
    "det": (ops.det, None),
    "expm": (ops.expm, None),
}


def with_derivatives(function, weights=None, order=1):
    def apply(a):
        results = [function(a)]
        for _ in range(order):
            results += opdef.gradients(results[-1].real if weights is None else weighted(results[-1], weights), [a])
        return results

    return apply


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_non_finite_matrix_spoils_itself_alone(rng, name, dtype):
    function = with_derivatives(FUNCTIONS[name][0], order=2)
    a = conditioned(rng, (4, 3, 3), 3, dtype)
    a[0, 0, 1], a[2, 1, 1] = np.nan, -np.inf
    found = run(function, a)
    assert np.isnan(found[0][::2]).all()
    for part, expected in zip(found, run(function, a[1::2]), strict=True):
        assert_near(part[1::2], expected, 100 * eps(dtype))


@pytest.mark.parametrize("name", [name for name, (_, power) in FUNCTIONS.items() if power is not None])
@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_scale_does_not_matter(rng, name, dtype, scale):
    (function, power), a = FUNCTIONS[name], conditioned(rng, (2, 3, 3), 3, dtype)
    result = run(function, a)
    weights = random(rng, result.shape, result.dtype)
    expected = run(with_derivatives(function, weights), wide(a))
    # The weights undo the result's scale, so that the gradient is representable.
    found = run(with_derivatives(function, weights * scale**-power), a * scale)
    assert_near(found[0], expected[0] * scale**power, 500 * eps(dtype))
    assert_near(found[1], expected[1] / scale, 500 * eps(dtype))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)])
def test_empty_inputs_give_shaped_and_typed_results_and_gradients(name, shape):
    for dtype in DTYPES[1:3]:
        function = FUNCTIONS[name][0]
        value, *slopes = run(with_derivatives(function, order=2), np.zeros(shape, dtype), symbolic=True)
        assert value.shape[:1] == shape[:1]
        assert value.dtype == run(function, np.eye(3, dtype=dtype)).dtype
        assert [(slope.shape, slope.dtype) for slope in slopes] == [(shape, dtype)] * 2


def test_the_empty_matrix_has_determinant_one_and_norm_zero():
    assert run(lambda a: (ops.det(a), *ops.slogdet(a), ops.norm(a), ops.norm(a, 2)), np.eye(0)) == [1, 1, 0, 0, 0]
