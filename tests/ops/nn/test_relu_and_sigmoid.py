import numpy as np
import pytest
from scipy import special

import opdef
from opdef import ops
from tests.helpers import gradient, run


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_relu_keeps_nan_and_has_no_slope_at_zero(dtype):
    x = np.array([-np.inf, -2, 0, 3, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(run(ops.relu, x).astype(float), [0, 0, 0, 3, np.inf, np.nan])
    assert gradient(ops.relu, x).tolist() == [0, 0, 0, 1, 1, 1]


def test_sigmoid_and_its_slope_are_accurate_in_both_tails():
    x = np.array([-np.inf, -1e4, -700, -40, -1, 0, 1, 40, 700, 1e4, np.inf, np.nan])
    np.testing.assert_allclose(run(ops.sigmoid, x), special.expit(x), rtol=1e-15)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(gradient(ops.sigmoid, x), 1 / (2 + 2 * np.cosh(x)), rtol=1e-15)


def test_sigmoid_is_smooth_at_zero():
    def derivatives(x):
        chain = [ops.sigmoid(x)]
        for _ in range(3):
            chain += opdef.gradients(chain[-1], x)
        return chain

    assert run(derivatives, 0.0) == [1 / 2, 1 / 4, 0, -1 / 8]
