import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.helpers import finite_difference, gradient, random, run
from tests.ops.linalg.references import conditioned


def trace_of_square(x):
    return ops.sum(ops.eig(x).eigenvalues ** 2).real


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_matches_scipy(place, rng, dtype):
    x = random(rng, (2, 3, 5, 5), dtype)
    w, v = run(ops.eig, x, place=place)
    tolerance = 200 * np.finfo(dtype).eps
    assert w.dtype == v.dtype == np.result_type(dtype, np.complex64)
    distances = abs(w[..., :, None] - scipy.linalg.eigvals(x.astype(complex))[..., None, :])
    assert max(distances.min(-1).max(), distances.min(-2).max()) < tolerance
    assert_allclose(x @ v, v * w[..., None, :], atol=tolerance)
    assert_allclose(np.linalg.norm(v, axis=-2), 1, atol=tolerance)


def test_a_real_spectrum_is_complex_too(place):
    assert [part.dtype for part in run(ops.eig, np.eye(2, dtype="float32"), place=place)] == ["complex64"] * 2


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float64", 1e-7), ("float32", 1e-25), ("float32", 1e20), ("float64", 1e-200)]
)
def test_row_5_a_rotation_at_any_scale(place, dtype, scale):
    rotation = np.array([[0, -1], [1, 0]], dtype)
    w, v = run(ops.eig, scale * rotation, place=place)
    tolerance = 4 * np.finfo(dtype).eps
    assert_allclose(w[np.argsort(w.imag)] / scale, [-1j, 1j], atol=tolerance)
    assert_allclose(rotation @ v, v * (w / scale), atol=tolerance)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_row_6_a_non_finite_matrix_spoils_only_itself(place, rng, bad):
    x = random(rng, (3, 3, 3))
    x[1, 0, 2] = bad
    w, v = run(ops.eig, x, place=place)
    found = gradient(trace_of_square, x, place=place)
    assert all(np.isnan(part[1]).all() for part in (w, v, found))
    assert_allclose(w[[0, 2]].sum(-1), np.trace(x[[0, 2]], axis1=1, axis2=2), atol=1e-13)
    assert_allclose(found[[0, 2]], 2 * x[[0, 2]].mT, atol=1e-12)


def test_row_7_the_hessian(place):
    direction = np.array([[0.0, 1], [1, 0]])
    found = gradient(lambda x: opdef.gradients(trace_of_square(x), [x])[0] * direction, [[1.0, 2], [0, 3]], place=place)
    assert_allclose(found, 2 * direction, atol=1e-13)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradient_matches_finite_differences_of_numpy(place, rng, dtype):
    x, weights = random(rng, (4, 4), dtype), random(rng, (4, 1))

    def loss(xp, w, v):
        return xp.sum(abs(v) ** 4 * weights * xp.exp(w).real)

    found = gradient(lambda x: loss(ops, *ops.eig(x)), x, place=place)
    assert found.dtype == dtype
    assert_allclose(found, finite_difference(lambda x: loss(np, *np.linalg.eig(x)), x), atol=1e-6)


def test_a_symmetric_loss_at_a_tie_is_exact_and_silent(place):
    x = np.array([[1.0, 0, 2], [0, 1, 3], [0, 0, 4]])
    assert_allclose(gradient(trace_of_square, x, place=place), 2 * x.T, atol=1e-13)


def test_a_gradient_on_tied_vectors_warns(place):
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="tied"):
        assert np.isfinite(gradient(lambda x: abs(ops.eig(x)[1]) ** 4, np.eye(2), place=place)).all()


@pytest.mark.parametrize("defective", [[[1, 1, 0], [0, 1, 0], [0, 0, 2]], [[0, 1, 0], [0, 0, 1], [0, 0, 0]]])
def test_a_defective_matrix_is_refused_by_its_index(place, defective):
    with pytest.raises(opdef.InvalidArgumentError, match=r"batch index \[1\] is defective"):
        gradient(trace_of_square, np.array([np.diag([1.0, 2, 3]), defective]), place=place)


def test_a_nearly_defective_matrix_warns(place):
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="nearly defective"):
        gradient(trace_of_square, [[1, 1], [0, 1 + 1e-11]], place=place)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)])
def test_empty_inputs(place, shape):
    w, v = run(ops.eig, np.zeros(shape), place=place)
    assert (w.shape, v.shape, w.dtype) == (shape[:-1], shape, "complex128")
    assert gradient(trace_of_square, np.zeros(shape), place=place).shape == shape


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_ties_that_rounding_splits_far_from_normal_are_found(place, rng, dtype):
    basis = conditioned(rng, (20, 4, 4), 1e3, dtype)
    dual, values, weights = np.linalg.inv(basis), np.array([1, 1, 3, 4]), random(rng, (4, 4), dtype)

    def projection_on_the_tie(x):
        w, v = ops.eig(x)
        return ((v * (w.real < 2)[..., None, :]) @ ops.inv(v) * weights.conj()).real

    differences = np.array([[0, 0, -1 / 2, -1 / 3]] * 2 + [[0] * 4] * 2)
    core = (basis.mT.conj() @ weights @ dual.mT.conj()) * (differences + differences.T)
    expected = dual.mT.conj() @ core @ basis.mT.conj()
    found = gradient(projection_on_the_tie, (basis * values) @ dual, place=place)
    assert_allclose(found, expected, atol=1e-7 * abs(expected).max())
