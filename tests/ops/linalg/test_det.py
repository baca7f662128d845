import itertools

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives
from tests.ops.linalg.references import (
    DOUBLES,
    DTYPES,
    assert_near,
    conditioned,
    eps,
    random_batch,
    weighted,
    wide,
    with_singular_values,
)


def cofactors_by_minors(a):
    result = np.empty_like(a)
    for i, j in np.ndindex(a.shape[-2:]):
        result[..., i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, -2), j, -1))
    return result


def derivative_by_rows(a, directions):
    """The determinant is linear in each row, so each direction replaces a row of its own."""
    total = 0
    for rows in itertools.permutations(range(len(a)), len(directions)):
        mixed = a.copy()
        for row, direction in zip(rows, directions, strict=True):
            mixed[row] = direction[row]
        total += np.linalg.det(mixed)
    return total


def hessian_times(a, v):
    return gradient(lambda a: weighted(opdef.gradients(ops.det(a), [a])[0], v), a)


def test_gradient_at_a_singular_matrix_in_a_batch_with_regular_ones():
    found = gradient(ops.det, np.array([[[1, 2], [3, 4]], [[1, 3], [2, 6]], [[2, 0], [0, 5]]], float))
    np.testing.assert_allclose(found, [[[4, -3], [-2, 1]], [[6, -2], [-3, 1]], [[5, 0], [0, 2]]], atol=1e-14)


def test_hessian_at_the_identity():
    v = np.array([[0.0, 1], [1, 0]])
    np.testing.assert_allclose(hessian_times(np.eye(2), v), -v, atol=1e-15)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_and_gradients_over_shapes_conditioning_and_scale(rng, dtype):
    for _ in range(25):
        size, condition = rng.integers(1, 7), eps(dtype) ** -rng.uniform(0, 0.7)
        scale = float(np.finfo(dtype).max) ** (rng.uniform(-0.2, 0.6) / int(size))
        a = conditioned(rng, (*random_batch(rng), size, size), condition, dtype) * scale
        det, sign, logarithm = run(lambda a: (ops.det(a), *ops.slogdet(a)), a, symbolic=True)
        expected, tolerance = np.linalg.slogdet(wide(a)), (20 * condition + 1000) * eps(dtype)
        assert det.dtype == sign.dtype == dtype
        assert_near(det, np.linalg.det(wide(a)), tolerance)
        assert_near(sign, expected.sign, tolerance)
        np.testing.assert_allclose(logarithm, expected.logabsdet, rtol=4 * eps(dtype), atol=tolerance)
        assert_near(gradient(ops.det, a), cofactors_by_minors(wide(a)).conj(), tolerance)


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize(("size", "rank"), [(size, rank) for size in range(1, 5) for rank in range(size + 1)])
@pytest.mark.parametrize("exact", [False, True])
def test_three_derivatives_at_every_rank(rng, dtype, size, rank, exact):
    """The singular values are tied, and the zero ones are exactly zero or zero within rounding."""
    a = with_singular_values(rng, (size, size), np.ones(rank), dtype)
    a = np.diag(np.arange(size) < rank).astype(dtype)[::-1] if exact else a
    directions = [random(rng, a.shape, dtype) for _ in range(3)]

    def derivatives(a):
        found = [ops.det(a).real]
        for direction in directions:
            found.append(ops.sum(weighted(opdef.gradients(found[-1], [a])[0], direction)))
        return found

    expected = [np.real(derivative_by_rows(a, directions[:order])) for order in range(4)]
    np.testing.assert_allclose(run(derivatives, a, symbolic=True), expected, atol=1e-12)


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-10, 1e-14, 1e-17])
def test_nearly_singular_matrices_lose_no_digits(rng, gap):
    a, v = with_singular_values(rng, (4, 4), [2, 1, 1, gap]), random(rng, (4, 4))
    units = np.eye(16).reshape(16, 4, 4)
    assert_near(gradient(ops.det, a), cofactors_by_minors(a), 1e-12)
    assert_near(hessian_times(a, v).ravel(), [derivative_by_rows(a, [v, unit]) for unit in units], 1e-13)


@pytest.mark.parametrize("a", [[[1, 3], [2, 6]], [[1, 3], [0, 0]], [[1, 3], [2, 7]]])
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-25), ("f4", 1e20), ("f8", 1e200), ("c16", 1e-200)])
def test_derivatives_where_the_determinant_is_out_of_range(a, dtype, scale):
    a, v = np.array(a, dtype), np.array([[0, 1], [1, 0]], dtype)
    assert_near(gradient(ops.det, a * scale), cofactors_by_minors(wide(a)) * scale, 20 * eps(dtype))
    assert_near(hessian_times(a * scale, v), -v, 20 * eps(dtype))


@pytest.mark.parametrize("scales", [np.array([1e-200, 1e200, 1]), np.array([[1e-200], [1e200], [1]])])
@pytest.mark.parametrize("rank", [2, 3])
def test_rows_or_columns_of_very_different_scale_keep_their_relative_accuracy(rng, scales, rank):
    a = with_singular_values(rng, (3, 3), np.ones(rank))
    assert_near(gradient(ops.det, a * scales) * scales, cofactors_by_minors(a), 1e-14)


def test_gradient_of_a_large_singular_matrix(rng):
    a = with_singular_values(rng, (200, 200), np.linspace(0.2, 2, 199)).astype("float32")
    u, values, vh = np.linalg.svd(wide(a))
    assert_near(gradient(ops.det, a), np.linalg.det(u @ vh) * values[:-1].prod() * np.outer(u[:, -1], vh[-1]), 1e-3)


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize("part", ["sign", "logabsdet"])
def test_derivatives_of_slogdet(rng, dtype, part):
    function, reference = (lambda a, module=module: getattr(module.slogdet(a), part) for module in (ops, np.linalg))
    assert_derivatives(rng, function, reference, conditioned(rng, (2, 3, 3), 3, dtype))


def test_slogdet_of_a_singular_matrix_is_minus_infinity_and_has_no_gradient():
    a = np.array([np.eye(2), [[1, 3], [2, 6]]])
    np.testing.assert_array_equal(run(ops.slogdet, a), [[1, 0], [0, -np.inf]])
    with pytest.raises(opdef.InvalidArgumentError, match=r"(?s)batch index \[1\] is singular.*slogdet"):
        gradient(lambda a: ops.slogdet(a).logabsdet, a)
