import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from opdef.core.errors import DegenerateSpectrumWarning
from tests.helpers import finite_difference, gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives
from tests.ops.linalg.references import with_singular_values

SHAPES = [(2, 4, 2), (2, 4), (3, 3)]
DTYPES = ["float64", "complex128"]
USES = {
    "S": lambda u, s, vh: s,
    "U": lambda u, s, vh: abs(u) ** 2,
    "Vh": lambda u, s, vh: abs(vh) ** 2,
    "all": lambda u, s, vh: (u * s[..., None, :] ** 2) @ vh,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_derivatives_of_any_subset_of_outputs(rng, shape, dtype, use):
    a = random(rng, shape, dtype)
    assert_derivatives(
        rng, lambda x: use(*ops.svd(x, False)), lambda x: use(*np.linalg.svd(x, False)), a, symbolic=dtype == "float64"
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_svdvals_derivatives(rng, shape, dtype):
    assert_derivatives(rng, ops.svdvals, np.linalg.svdvals, random(rng, shape, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_leading_vectors_of_a_full_decomposition_have_exact_derivatives(rng, shape, dtype):
    def use(u, s, vh):
        return u[..., :2] @ vh[..., :2, :]

    a = random(rng, shape, dtype)
    assert_derivatives(rng, lambda x: use(*ops.svd(x)), lambda x: use(*np.linalg.svd(x)), a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_single_extra_vector_has_exact_derivatives(rng, dtype):
    a = random(rng, (2, 3), dtype)
    assert_derivatives(rng, lambda x: abs(ops.svd(x).Vh[-1]), lambda x: abs(np.linalg.svd(x).Vh[-1]), a)


def test_several_extra_columns_warn_and_their_span_is_exact(rng):
    a, weights = random(rng, (4, 2)), random(rng, (4, 4))

    def loss(u):
        return u[:, 2:] @ u[:, 2:].T * weights

    with pytest.warns(DegenerateSpectrumWarning, match="extra columns"):
        found = gradient(lambda x: loss(ops.svd(x).U), a)
    assert_allclose(found, finite_difference(lambda x: loss(np.linalg.svd(x).U).sum(), a), atol=1e-8)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_vectors_have_the_standard_phase(rng, shape, dtype):
    a = random(rng, shape, dtype)
    u, s, vh = run(ops.svd, a)
    count = s.shape[-1]
    assert_allclose((u[..., :count] * s[..., None, :]) @ vh[..., :count, :], a, atol=1e-13)
    for vectors in u, vh[..., count:, :].mT:
        first_large = np.argmax(abs(vectors) ** 2 > 1 / (np.sqrt(2) * vectors.shape[-2]), axis=-2, keepdims=True)
        pivots = np.take_along_axis(vectors, first_large, -2)
        assert_allclose(pivots, abs(pivots), atol=1e-15)


def test_rank_one_truncation_beside_tied_zeros():
    def truncated(x):
        u, s, vh = ops.svd(x)
        return (u[:, :1] * s[:1]) @ vh[:1]

    assert_allclose(gradient(truncated, np.diag([2.0, 0, 0])), [[1, 1, 1], [1, 0, 0], [1, 0, 0]], atol=1e-15)


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-25), ("f4", 1e20), ("f8", 1e-200), ("f8", 1e200)])
def test_gradient_at_extreme_scales(dtype, scale):
    def entry(x):
        u, _, vh = ops.svd(x)
        return (u @ vh)[0, 1]

    found = gradient(entry, (scale * np.array([[3, 1], [0, 2]])).astype(dtype))
    assert_allclose(found * scale, np.array([[-1, 5], [-5, -1]]) * 5 / 26**1.5, rtol=1e-5)


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_tiny_singular_value_does_not_spoil_a_square_gradient(rng, symbolic):
    a, weights = with_singular_values(rng, (3, 3), [2, 1, 1e-13]), random(rng, (3, 3))
    found = gradient(lambda x: ops.svd(x, False).U ** 2 * weights, a, symbolic=symbolic)
    assert_allclose(found, finite_difference(lambda x: (np.linalg.svd(x).U ** 2 * weights).sum(), a), atol=1e-7)


def test_the_null_vector_of_a_tall_matrix_has_an_exact_gradient(rng):
    a, weights = with_singular_values(rng, (5, 3), [2, 1, 0]), random(rng, 3)
    found = gradient(lambda x: ops.svd(x).Vh[-1] ** 2 * weights, a)
    assert_allclose(found, finite_difference(lambda x: np.linalg.svd(x).Vh[-1] ** 2 @ weights, a), atol=1e-8)


def test_tied_values_that_are_treated_alike_do_not_warn():
    assert_allclose(gradient(ops.svdvals, np.eye(3)), np.eye(3))


@pytest.mark.parametrize(
    ("loss", "matrix", "message"),
    [
        (lambda u, s, vh: u[0, 0], np.eye(2), "tied singular values"),
        (lambda u, s, vh: s[0], np.eye(2), "tied singular values"),
        (lambda u, s, vh: u[2, 1], np.eye(3, 2) * [1, 0], "singular value of zero"),
        (lambda u, s, vh: u @ vh, np.diag([2.0, 1, 0]), "singular value of zero"),
    ],
)
def test_an_undetermined_gradient_is_finite_and_warns(loss, matrix, message):
    with pytest.warns(DegenerateSpectrumWarning, match=message):
        assert np.isfinite(gradient(lambda x: loss(*ops.svd(x, False)), matrix)).all()


def test_smooth_losses_at_a_tie_and_at_zero():
    second = gradient(lambda x: opdef.gradients(ops.svdvals(x) ** 2, x)[0][0, 1], np.eye(2))
    assert_allclose(second, [[0, 2], [0, 0]], atol=1e-11)
    assert_allclose(gradient(lambda x: ((usv := ops.svd(x)).U * usv.S) @ usv.Vh, np.diag([2.0, 0, 0])), 1, rtol=1e-10)


def test_without_compute_uv_the_result_is_the_values_alone(rng):
    a = random(rng, (2, 3, 4), "complex128")
    assert_allclose(run(lambda x: ops.svd(x, compute_uv=False), a), np.linalg.svd(a, compute_uv=False), strict=True)
    with pytest.raises(opdef.InvalidArgumentError, match="svd: compute_uv must be a bool, not 'no'"):
        ops.svd(a, compute_uv="no")
