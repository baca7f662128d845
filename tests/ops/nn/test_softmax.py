import numpy as np
import pytest
from scipy import special

import opdef
from opdef import ops
from tests.helpers import gradient, random, run

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [-1, 0, (0, 2), None])
def test_values_match_scipy(rng, name, axis):
    x = random(rng, (2, 3, 4))
    result = run(lambda x: getattr(ops, name)(x, axis), x, symbolic=True)
    np.testing.assert_allclose(result, getattr(special, name)(x, axis), rtol=1e-14, strict=True)


def test_huge_and_infinite_scores():
    x = [[1e300, 1e300], [-1e4, -1e4], [1e4, 0], [0, -50], [-INF, 2], [-INF, -INF], [INF, 2], [NAN, 2]]
    expected = np.array([[-np.log(2)] * 2] * 2 + [[0, -1e4], [-np.exp(-50), -50], [-INF, 0]] + [[NAN, NAN]] * 3)
    np.testing.assert_allclose(run(ops.log_softmax, x), expected, rtol=1e-15)
    np.testing.assert_allclose(run(ops.softmax, x), np.exp(expected), rtol=1e-15)


def test_a_masked_score_gets_no_gradient():
    x = [1e300, -INF, 1e300]
    assert gradient(lambda x: ops.softmax(x)[0], x).tolist() == [0.25, 0, -0.25]
    assert gradient(lambda x: ops.log_softmax(x)[0], x).tolist() == [0.5, 0, -0.5]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(dtype):
    x = np.zeros((4096, 2), dtype)
    np.testing.assert_array_equal(run(lambda x: ops.softmax(x, 0), x), np.full_like(x, 1 / 4096), strict=True)
    assert run(lambda x: ops.log_softmax(x, 0), x)[0, 0] == np.array(-np.log(4096), dtype)
    assert not gradient(lambda x: ops.log_softmax(x, 0), x).any()


@pytest.mark.parametrize("function", [ops.softmax, ops.log_softmax])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_inputs(function, shape):
    x = np.zeros(shape, "float32")
    np.testing.assert_array_equal(run(function, x), x, strict=True)
    np.testing.assert_array_equal(gradient(function, x), x, strict=True)


def test_an_axis_out_of_range_is_refused():
    with pytest.raises(opdef.InvalidArgumentError, match="softmax: axis 1 is out of range for 1 dims"):
        run(lambda x: ops.softmax(x, 1), [1.0])
