import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from opdef.core.errors import DegenerateSpectrumWarning
from tests.helpers import gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives
from tests.ops.linalg.references import with_singular_values


@pytest.mark.parametrize("values", [[3, 2, 1], [2, 2, 2], [2, 1 + 1e-12, 1]])
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 4)])
@pytest.mark.parametrize(("side", "dtype"), [("right", "float64"), ("right", "complex128"), ("left", "complex128")])
def test_derivatives_are_exact_at_any_gap(rng, values, shape, side, dtype):
    a = with_singular_values(rng, shape, values, dtype)
    assert_derivatives(
        rng, lambda x: ops.polar(x, side), lambda x: scipy.linalg.polar(x, side), a, symbolic=dtype == "float64"
    )


@pytest.mark.parametrize("output", [0, 1])
def test_derivatives_of_one_factor(rng, output):
    a = with_singular_values(rng, (4, 2), [1, 1])
    assert_derivatives(rng, lambda x: ops.polar(x)[output], lambda x: scipy.linalg.polar(x)[output], a)


def test_unitary_factor_at_the_identity():
    assert_allclose(gradient(lambda x: ops.polar(x).u[0, 1], np.eye(2)), [[0, 0.5], [-0.5, 0]])


def test_below_full_rank_it_warns():
    with pytest.warns(DegenerateSpectrumWarning, match=r"batch index \[1\] is below full rank"):
        found = gradient(lambda x: ops.polar(x).u, np.stack([np.eye(3), np.diag([1.0, 0, 0])]))
    assert np.isfinite(found).all()


@pytest.mark.parametrize(("dtype", "least"), [("float64", 1e-13), ("float32", 1e-5)])
def test_a_nearly_flat_real_matrix_keeps_its_digits(rng, dtype, least):
    a = with_singular_values(rng, (3, 3), [2, 1, least], dtype)
    weights, direction = random(rng, (2, 3, 3), dtype)

    def derivatives(x):
        u, p = ops.polar(x)
        (first,) = opdef.gradients(u @ p * weights, [x])
        return first, *opdef.gradients(first * direction, [x])

    (first, second), rounding = run(derivatives, a), np.finfo(dtype).eps
    assert_allclose(first, weights, atol=100 * rounding)
    assert_allclose(second, 0, atol=4 * (rounding / least) ** 2)
