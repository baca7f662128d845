import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.helpers import gradient, hermitian, random
from tests.ops.linalg.derivatives import assert_derivatives


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_eigvalsh_derivatives(rng, dtype):
    a = hermitian(rng, (2, 3, 3), dtype)
    assert_derivatives(rng, ops.eigvalsh, np.linalg.eigvalsh, a, hermitian=True)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_eigvals_derivatives(rng, dtype):
    assert_derivatives(
        rng,
        lambda x: ops.sum(ops.exp(ops.eigvals(x) * 0.5j), -1),
        lambda x: np.exp(np.linalg.eigvals(x) * 0.5j).sum(-1),
        random(rng, (2, 3, 3), dtype),
    )


def test_the_gradient_is_hermitian_whichever_triangle_is_read():
    a = np.array([[1.0, 99], [2, 4]])
    assert_allclose(gradient(lambda x: ops.eigvalsh(x)[-1], a), [[0.2, 0.4], [0.4, 0.8]])
    assert_allclose(gradient(lambda x: ops.eigvalsh(x, "U")[-1], a.T), [[0.2, 0.4], [0.4, 0.8]])


@pytest.mark.parametrize("eigenvalues", [ops.eigvalsh, ops.eigvals])
def test_at_a_tie_both_derivatives_are_exact(eigenvalues):
    def loss(x):
        return (eigenvalues(x) ** 2).real

    assert_allclose(gradient(loss, np.eye(3)), 2 * np.eye(3))
    second = gradient(lambda x: opdef.gradients(loss(x), x)[0][0, 1], np.eye(3))
    assert_allclose(second + second.T, [[0, 2, 0], [2, 0, 0], [0, 0, 0]], atol=1e-11)
