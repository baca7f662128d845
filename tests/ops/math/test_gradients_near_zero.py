import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import gradient, run


def derivative(function, order):
    return function if order == 0 else lambda x: opdef.gradients(derivative(function, order - 1)(x), [x])[0]


@pytest.mark.parametrize(("order", "expected"), [(1, 1), (2, 2), (3, 0)])
@pytest.mark.parametrize(
    ("dtype", "point"),
    [("float16", 1e-5), ("float32", 1e-20), ("float32", -1e-42), ("float64", 1e-200), ("float64", 0)],
)
def test_derivatives_of_a_polynomial_near_zero(dtype, point, order, expected):
    x, exponents = np.array(point, dtype), np.arange(3, dtype=dtype)
    constant = run(derivative(lambda x: ops.sum(x**exponents), order), x)
    fed = run(lambda x, y: derivative(lambda x: ops.sum(x**y), order)(x), x, exponents)
    eager = derivative(lambda x: ops.sum(x**exponents), order)(opdef.to_tensor(x, requires_grad=True))
    assert [constant, fed, float(eager)] == [expected] * 3


def test_the_mixed_derivative_of_pow_at_an_exponent_of_zero():
    def mixed(x, y):
        return opdef.gradients(opdef.gradients(x**y, [x])[0], [y])[0]

    assert run(mixed, 4.0, 0.0) == 0.25


def test_a_half_precision_slope_that_fits_although_its_power_does_not():
    x, y = np.float16(1e-5), np.float16(0.01)
    np.testing.assert_allclose(gradient(lambda x: x**y, x), float(y) * float(x) ** (float(y) - 1), rtol=1e-3)


@pytest.mark.parametrize("length", [abs, ops.vector_norm, lambda z: ops.vector_norm(z, ord=1)])
@pytest.mark.parametrize(("dtype", "unit"), [("complex64", 2.0**-140), ("complex128", 2.0**-1060)])
def test_the_direction_of_a_tiny_complex_number(length, dtype, unit):
    np.testing.assert_allclose(gradient(length, np.array([(3 + 4j) * unit], dtype)), 0.6 + 0.8j, rtol=1e-6)


@pytest.mark.parametrize("size", [6e-8, 6e4])
def test_the_gradient_of_hypot_at_the_ends_of_half_precision(size):
    np.testing.assert_allclose(gradient(ops.hypot, np.float16(size), np.float16(size)), 0.5**0.5, rtol=1e-3)


def test_the_gradient_of_a_low_order_norm_at_a_relatively_tiny_entry():
    found = gradient(lambda x: ops.vector_norm(x, ord=0.5), np.array([1e-30, 1e20], "float32"))
    np.testing.assert_allclose(found, [1e25, 1], rtol=1e-6)
