"""Special functions and their slopes, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

from opdef import ops
from tests.helpers import gradient, run

GAMMA_POINTS = [-20.3, -1.5, -1e-3, 1e-9, 0.7, 3, 40, 1e6]
CASES = {
    "erfc": (ops.erfc, mp.erfc, [-6, -0.3, 0, 1e-9, 2, 9, 20]),
    "erfinv": (ops.erfinv, mp.erfinv, [-0.999999, -0.3, 0, 1e-20, 0.9]),
    "gammaln": (ops.gammaln, lambda x: mp.log(abs(mp.gamma(x))), GAMMA_POINTS),
    "digamma": (ops.digamma, mp.digamma, GAMMA_POINTS),
    "polygamma": (lambda x: ops.polygamma(3, x), lambda x: mp.polygamma(3, x), [-20.3, -1.25, 1e-9, 0.7, 40]),
    "gelu": (ops.gelu, lambda x: x * mp.ncdf(x), [-30, -12, -7]),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_slope_to_relative_accuracy(name):
    function, definition, points = CASES[name]
    points = np.array(points, float)
    with mp.workdps(40):
        values = [float(definition(mp.mpf(x))) for x in points]
        slopes = [float(mp.diff(definition, mp.mpf(x))) for x in points]
    np.testing.assert_allclose(run(function, points), values, rtol=1e-12)
    np.testing.assert_allclose(gradient(function, points), slopes, rtol=1e-12)


def test_gelu_keeps_its_tail_in_single_precision():
    np.testing.assert_allclose(run(ops.gelu, np.float32(-7)), float(-7 * mp.ncdf(-7)), rtol=1e-5)


def test_the_ends_of_the_domains():
    np.testing.assert_array_equal(run(ops.erfinv, [-1, 1, 1.5]), [-np.inf, np.inf, np.nan])
    np.testing.assert_allclose(run(ops.gammaln, [0, -2, np.inf, 1e-320]), [np.inf, np.inf, np.inf, -np.log(1e-320)])


def test_polygamma_far_to_the_left_follows_the_reflection_formula():
    x = -1e12 - 0.25
    np.testing.assert_allclose(run(lambda x: ops.polygamma(1, x), x), 2 * np.pi**2 - 1 / (1 - x), rtol=1e-14)
