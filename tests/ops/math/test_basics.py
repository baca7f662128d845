"""Sums, products of matrices, conversions and the framework's own small ops, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opdef import ops
from tests.helpers import run

# Small whole numbers, for which every order of summation gives the same result.
X = np.arange(-5, 19).reshape(2, 3, 4)
SAME_AS_NUMPY = [
    lambda np, x: np.sum(x),
    lambda np, x: np.sum(x, (0, -1), keepdims=True),
    lambda np, x: np.sum(x[:0], 0),
    lambda np, x: np.sum(x, ()),
    lambda np, x: np.mean(x, -1),
    lambda np, x: np.mean(x, (0, 2), "complex128"),
    lambda np, x: np.matmul(x, x[0].T),
    lambda np, x: np.matmul(x, x[0, 0]),
    lambda np, x: np.matmul(x[0, :, 0], x),
    lambda np, x: np.matmul(x[0, 0], x[1, 0].astype("complex64")),
    lambda np, x: np.matmul(x[..., :0], x.mT[:, :0]),
    lambda np, x: np.where(x == 1, 2.5, x),
    lambda np, x: np.conj(x * (1 + 2j)),
    lambda np, x: x.astype("bool"),
    lambda np, x: (x * 0.75).astype("complex64"),
]


@pytest.mark.parametrize("function", SAME_AS_NUMPY)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16", "float32", "complex128"])
def test_values_and_dtypes_match_numpy(function, dtype):
    x = X.astype(dtype)
    assert_array_equal(run(lambda x: function(ops, x), x, symbolic=True), function(np, x), strict=True)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.cast(x * 0.75, "int16"), np.trunc(X * 0.75).astype("int16")),
        (lambda x: ops.complex(x, x[0]), X + 1j * X[0]),
        (lambda x: ops.sum_to(x, (3, 1)), X.sum((0, 2), float)[:, None]),
        (lambda x: ops.slice_grad(x[0, 0], (1, "::-1"), (2, 4)), np.array([np.zeros(4), X[0, 0, ::-1]])),
        (lambda x: ops.dim_value(x.shape[0] * x.shape[2]), np.int64(8)),
        (lambda x: ops.zero_gradient(x.shape, "float32"), np.zeros(X.shape, "float32")),
        (lambda x: ops.match_shape(x, -x), X * 1.0),
        (lambda x: ops.stop_gradient(x), X * 1.0),
        (lambda x: ops.depend(x, [-x]), X * 1.0),
    ],
)
def test_ops_that_numpy_spells_otherwise(function, expected):
    assert_array_equal(run(function, X * 1.0, symbolic=True), expected, strict=True)
