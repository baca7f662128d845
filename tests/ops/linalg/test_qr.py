import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from opdef.core.errors import DegenerateSpectrumWarning
from tests.helpers import finite_difference, gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives


@pytest.mark.parametrize("used", [0, 1, slice(None)], ids=["Q", "R", "both"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(2, 4, 2), (2, 3), (3, 3)])
def test_derivatives_of_any_subset_of_outputs(rng, shape, dtype, used):
    a = random(rng, shape, dtype)
    assert_derivatives(rng, lambda x: ops.qr(x)[used], lambda x: np.linalg.qr(x)[used], a, symbolic=dtype == "float64")


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_complete_mode_with_at_most_one_extra_column(rng, shape, dtype):
    def use(q, r):
        return abs(q), r

    a = random(rng, shape, dtype)
    assert_derivatives(
        rng, lambda x: use(*ops.qr(x, "complete")), lambda x: use(*np.linalg.qr(x, "complete")), a, symbolic=True
    )


def test_several_extra_columns_warn(rng):
    with pytest.warns(DegenerateSpectrumWarning, match="extra columns"):
        gradient(lambda x: ops.qr(x, "complete").Q, random(rng, (4, 2)))


def test_dependent_columns_have_no_gradient(rng):
    batch = random(rng, (2, 4, 3))
    batch[1, :, 2] = batch[1, :, 0] / 3 - batch[1, :, 1]
    with pytest.raises(opdef.InvalidArgumentError, match=r"batch index \[1\] are linearly dependent"):
        gradient(lambda x: ops.qr(x).R, batch)


def test_columns_of_very_different_sizes_are_independent(rng):
    a, sizes = random(rng, (3, 2)), np.array([1, 1e-30])
    expected = finite_difference(lambda x: np.linalg.qr(x).Q.sum(), a)
    assert_allclose(gradient(lambda x: ops.qr(x).Q, a * sizes) * sizes, expected, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_gradient_as_extreme_as_the_matrix(rng, scale):
    a = scale * random(rng, (2, 3))
    (found,) = opdef.gradients(r := ops.qr(x := opdef.to_tensor(a, requires_grad=True)).R, x, r.numpy())
    assert_allclose(found, a)


def test_mode_r_gives_the_triangle_alone(rng):
    a = random(rng, (2, 4, 3))
    assert_allclose(run(lambda x: ops.qr(x, mode="r"), a), np.linalg.qr(a, mode="r"), strict=True)
