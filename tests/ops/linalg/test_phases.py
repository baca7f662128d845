"""The vectors that are returned have a standard phase, and it is they that are differentiated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.helpers import finite_difference, gradient, random
from tests.ops.linalg.derivatives import assert_derivatives


def both_ways(x):
    return x + x.mH


def generalized(x, uplo):
    return ops.eigh_generalized(both_ways(x), x @ x.mH + np.eye(3), uplo).eigenvectors


VECTORS = {
    "eigh": (lambda x: ops.eigh(both_ways(x)).eigenvectors, (3, 3)),
    "eig": (lambda x: ops.eig(x / 4 + np.diag([0, 4, 8])).eigenvectors, (3, 3)),
    "generalized": (lambda x: generalized(x, "L"), (3, 3)),
    "generalized, upper": (lambda x: generalized(x, "U"), (3, 3)),
    "left": (lambda x: ops.svd(x).U, (3, 2)),
    "right": (lambda x: ops.svd(x).Vh, (2, 3)),
    "leading of many": (lambda x: ops.svd(x).U[:, :2], (5, 2)),
}


@pytest.mark.parametrize(("vectors", "shape"), VECTORS.values(), ids=VECTORS)
def test_both_modes_match_finite_differences(rng, vectors, shape):
    x, direction = random(rng, (2, *shape), "complex128")
    compute = opdef.function(vectors)
    assert_derivatives(rng, vectors, compute, x, symbolic=False)
    expected = (compute(x + 1e-6 * direction) - compute(x - 1e-6 * direction)) / 2e-6
    assert_allclose(opdef.jvp(vectors, [x], [direction])[1], expected, atol=1e-7)


def test_row_25():
    def entry(x):
        return ops.eigh(ops.hermitian(x)).eigenvectors[1, 0].imag

    x = np.array([[2, 1 - 1j], [1 + 1j, 3]])
    assert_allclose(gradient(entry, x), finite_difference(opdef.function(entry), x), atol=1e-8)
    assert_allclose(gradient(lambda x: ops.eigh(x).eigenvectors[0, 0].imag, x), np.zeros((2, 2)), atol=1e-15)


def test_row_25_the_berry_curvature_of_a_monopole():
    paulis = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    k = np.array([0.3, -0.4, 1.2])
    slopes = opdef.jacobian(lambda k: ops.eigh(ops.einsum("k,kij->ij", k, paulis)).eigenvectors[:, 0])(k)
    assert_allclose(-2 * np.vdot(slopes[:, 0], slopes[:, 1]).imag, k[2] / 2 / np.linalg.norm(k) ** 3)


@pytest.mark.parametrize(
    "factor", [lambda x: ops.svd(x).U, lambda x: ops.svd(x.T).Vh[2:], lambda x: ops.qr(x, "complete").Q]
)
def test_several_extra_columns_warn_in_forward_mode(rng, factor):
    x, direction = random(rng, (2, 4, 2))
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="extra columns"):
        opdef.jvp(factor, [x], [direction])


def test_the_tangent_of_a_column_with_an_arbitrary_phase_warns(rng):
    a, direction = random(rng, (2, 3, 2), "complex128")
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="extra columns"):
        opdef.jvp(lambda x: ops.qr(x, "complete").Q[:, 2], (a,), (direction,))
