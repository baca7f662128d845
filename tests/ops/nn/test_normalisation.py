"""Batch and layer normalisation, against SciPy's z-scores."""

import numpy as np
import pytest
from scipy.stats import zscore

import opdef
from opdef import ops
from tests.helpers import finite_difference, gradient


@pytest.mark.parametrize(("axis", "others"), [(1, (0, 2)), (-1, (0, 1))])
def test_batch_norm_with_the_statistics_of_the_batch(axis, others, rng):
    x, weights, (scale, bias) = *rng.standard_normal((2, 4, 3, 3)), rng.standard_normal((2, 3))

    def normalised(x):
        mean = ops.mean(x, others, keepdims=True)
        return ops.batch_norm(x, ops.reshape(mean, -1), ops.mean((x - mean) ** 2, others), scale, bias, 0.0, axis)

    def expected(x):
        return zscore(x, others) * np.expand_dims(scale, others) + np.expand_dims(bias, others)

    np.testing.assert_allclose(normalised(opdef.to_tensor(x)).numpy(), expected(x), atol=1e-14)
    slopes = finite_difference(lambda x: np.sum(expected(x) * weights), x)
    np.testing.assert_allclose(gradient(lambda x: normalised(x) * weights, x), slopes, atol=1e-7)


def test_epsilon_is_added_to_the_variance():
    assert ops.batch_norm([[7.0]], [1.0], [3.0], [5.0], [0.5], epsilon=1.0).numpy() == 15.5
    np.testing.assert_array_equal(ops.layer_norm([1.0, 3], epsilon=3.0).numpy(), [-0.5, 0.5])


def test_layer_norm_far_from_zero(rng):
    x, (scale, bias) = rng.standard_normal((2, 3, 4)), rng.standard_normal((2, 3, 4))
    found = ops.layer_norm(x + 1e8, scale, bias, 0.0, axis=1).numpy()
    np.testing.assert_allclose(found, zscore(x, (1, 2)) * scale + bias, atol=1e-6)


def test_half_precision_does_not_overflow():
    np.testing.assert_array_equal(ops.layer_norm(np.array([-1000, 1000], "float16")).numpy(), [-1, 1])


def test_refusals():
    with pytest.raises(opdef.InvalidArgumentError, match="X has 3 channels in dim 1, but Mean has 2"):
        ops.batch_norm(np.zeros((2, 3)), *np.ones((4, 2)))
    with pytest.raises(opdef.InvalidArgumentError, match=r"Scale must have shape \[3\], not \[2, 3\]"):
        ops.layer_norm(np.zeros((2, 3)), np.ones((2, 3)))
