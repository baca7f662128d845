"""Each activation and its slope, against its definition in mpmath, from the far tails inwards."""

import mpmath as mp
import numpy as np
import pytest

from opdef import ops
from tests.helpers import gradient, run

POINTS = np.array([-800, -30, -8, -3.5, -2, -1e-9, 0.3, 2.5, 4, 30, 800])
DEFINITIONS = [
    ("hard_sigmoid", {"slope": 0.25, "offset": 0.4}, lambda x: min(max(x / 4 + 0.4, 0), 1)),
    ("hard_swish", {}, lambda x: x * min(max(x + 3, 0), 6) / 6),
    ("silu", {}, lambda x: x / (1 + mp.exp(-x))),
    ("gelu", {}, lambda x: x * mp.ncdf(x)),
    ("gelu", {"approximate": True}, lambda x: x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + 0.044715 * x**3))) / 2),
    ("softplus", {"beta": 2.0}, lambda x: mp.log1p(mp.exp(2 * x)) / 2),
    ("elu", {"alpha": 0.5}, lambda x: x if x > 0 else mp.expm1(x) / 2),
    ("leaky_relu", {"slope": 0.1}, lambda x: x if x > 0 else x * 0.1),
    ("prelu", {"slope": -2.0}, lambda x: x if x > 0 else -2 * x),
]


@pytest.mark.parametrize(("name", "attrs", "definition"), DEFINITIONS)
def test_value_and_slope(name, attrs, definition):
    def activation(x):
        return getattr(ops, name)(x, **attrs)

    with mp.workdps(60):
        values = [float(definition(mp.mpf(x))) for x in POINTS]
        slopes = [float(mp.diff(definition, mp.mpf(x))) for x in POINTS]
    np.testing.assert_allclose(run(activation, POINTS), values, rtol=1e-13, atol=1e-15)
    np.testing.assert_allclose(gradient(activation, POINTS), slopes, rtol=1e-13, atol=1e-15)
    assert np.isnan(run(activation, np.nan))


def test_prelu_learns_a_slope_per_channel():
    x = np.array([[-1.0, 2], [-3, -4]])
    np.testing.assert_array_equal(gradient(lambda slope: ops.prelu(x, slope), np.ones(2)), [-4, -4])
