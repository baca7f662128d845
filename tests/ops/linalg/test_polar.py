import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from opdef import ops
from opdef.core.errors import DegenerateSpectrumWarning
from tests.helpers import gradient
from tests.ops.linalg.derivatives import assert_derivatives, with_singular_values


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
