import itertools

import numpy as np
import pytest
import scipy.linalg

import opdef
from opdef import ops
from tests.helpers import build, gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives
from tests.ops.linalg.references import DOUBLES, DTYPES, assert_near, conditioned, eps, random_batch, wide

REFUSING = [ops.inv, lambda a: ops.solve(a, a), lambda a: ops.solve(a, a[0, 0, 0])]
TRIANGULAR_FORMS = list(itertools.product([0, 1, 2, "N", "T", "C"], [False, True], [False, True]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_solve_and_inv_match_numpy_over_shapes_conditioning_and_scale(rng, dtype):
    for _ in range(25):
        size, condition = rng.integers(1, 9), eps(dtype) ** -rng.uniform(0, 0.8)
        scale = float(np.finfo(dtype).max) ** rng.uniform(-0.6, 0.6)
        a = conditioned(rng, (*random_batch(rng), size, size), condition, dtype) * scale
        b = random(rng, [(size,), (size, 2), (2, 1, 1, size, 3)][rng.integers(3)], dtype) * scale
        solution, inverse = run(lambda a, b: (ops.solve(a, b), ops.inv(a)), a, b, symbolic=True)
        assert solution.dtype == inverse.dtype == dtype
        assert_near(solution, np.linalg.solve(wide(a), wide(b)), 20 * condition * eps(dtype))
        assert_near(inverse, np.linalg.inv(wide(a)), 20 * condition * eps(dtype))


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize("shapes", [((3, 3), (3,)), ((3, 3, 3), (3,)), ((2, 1, 3, 3), (2, 3, 2)), ((2, 2), (3, 2, 1))])
def test_derivatives_of_solve_and_inv(rng, dtype, shapes):
    a, b = conditioned(rng, shapes[0], 3, dtype), random(rng, shapes[1], dtype)
    assert_derivatives(rng, ops.solve, np.linalg.solve, a, b)
    assert_derivatives(rng, ops.inv, np.linalg.inv, a)


@pytest.mark.parametrize("function", REFUSING)
@pytest.mark.parametrize("singular", [np.zeros((3, 3)), np.ones((3, 3)), np.arange(1, 10).reshape(3, 3) / 10])
def test_a_singular_matrix_is_refused_with_its_batch_index(function, singular):
    batch = np.tile(np.eye(3), (2, 3, 1, 1))
    batch[0, 1, 0, 0], batch[1, 2] = np.nan, singular
    with pytest.raises(
        opdef.InvalidArgumentError, match=r"(inv|solve): the matrix at batch index \[1, 2\] is singular"
    ):
        run(function, batch)


def test_the_batch_index_is_that_of_the_matrix_when_it_is_broadcast():
    a = np.stack([np.eye(3), np.arange(1, 10).reshape(3, 3) / 10])
    with pytest.raises(opdef.InvalidArgumentError, match=r"batch index \[1\] is singular"):
        run(ops.solve, a, np.ones((4, 1, 3, 1)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_exactly_singular_matrices_are_refused_although_rounding_hides_the_zero_pivot(rng, dtype):
    executor = opdef.Executor()
    for size in (3, 4, 7, 20):
        program, _, outputs = build(lambda a: (ops.inv(a), ops.solve(a, a[0])), np.eye(size, dtype=dtype))
        for _ in range(15):
            shape = (2, size, size - 1)
            left, right = np.round(3 * random(rng, shape, dtype)) * (rng.random(shape) < rng.choice([0.4, 1]))
            for output in outputs:
                with pytest.raises(opdef.InvalidArgumentError, match="the matrix is singular"):
                    executor.run(program, {"x0": left @ right.T}, [output])


def test_a_singular_matrix_is_refused_when_the_rounding_falls_on_its_zeros():
    with pytest.raises(opdef.InvalidArgumentError, match="singular"):
        run(ops.inv, np.array([[-4.0, 1, 0, 0], [-20, 2, 0, 0], [-16, 0, 4, -8], [-12, 0, 0, 0]]))


def test_badly_scaled_rows_and_columns_are_not_mistaken_for_singularity(rng):
    a, rows, columns = conditioned(rng, (3, 3), 3), np.array([[1e100], [1], [1e-100]]), np.array([1e-50, 1e50, 1])
    assert_near(run(ops.inv, rows * a * columns) * rows.T * columns[:, None], np.linalg.inv(a), 1e-13)


@pytest.mark.parametrize("function", [ops.solve, ops.solve_triangular])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_right_hand_side_spoils_its_own_system(function, bad):
    b = np.ones((2, 1, 2, 1))
    b[0, 0, 0] = bad
    found = run(function, np.stack([np.eye(2), 2 * np.eye(2)]), b)
    assert np.isnan(found[0]).all()
    np.testing.assert_array_equal(found[1, ..., 0], [[1, 1], [0.5, 0.5]])


@pytest.mark.parametrize("dtype", DTYPES)
def test_solve_triangular_matches_scipy_and_reads_one_triangle(rng, dtype):
    for trans, lower, unit in TRIANGULAR_FORMS:
        size = rng.choice([1, 2, 5, 33, 70])
        a = random(rng, (2, size, size), dtype) / int(size) + 2 * np.eye(size, dtype=dtype)
        b = random(rng, [(size,), (2, size, 3)][rng.integers(2)], dtype)
        expected = scipy.linalg.solve_triangular(wide(a), wide(b), trans, lower, unit)
        unread = ~np.tri(size, k=-unit, dtype=bool)
        a[:, unread if lower else unread.T] = np.nan
        found = run(lambda a, b, form=(trans, lower, unit): ops.solve_triangular(a, b, *form), a, b, symbolic=True)
        assert found.dtype == dtype
        assert_near(found, expected, 20 * eps(dtype))


def test_solve_triangular_does_not_pivot_on_a_graded_matrix():
    a = np.array([[1e-20, 0, 0], [1, 1e-20, 0], [1, 1, 1]])
    found = run(lambda a, b: ops.solve_triangular(a, b, lower=True), a, [1e-20, 3, 1])
    np.testing.assert_allclose(found, [1, 2e20, -2e20], rtol=1e-15)


@pytest.mark.parametrize("form", TRIANGULAR_FORMS[12:])
def test_derivatives_of_solve_triangular(rng, form):
    a, b = random(rng, (2, 3, 3), "complex128") + 4 * np.eye(3), random(rng, (3,) if form[1] else (3, 2), "complex128")
    function, reference = (
        lambda a, b, solver=solver: solver(a, b, *form)
        for solver in (ops.solve_triangular, scipy.linalg.solve_triangular)
    )
    assert_derivatives(rng, function, reference, a, b)


def test_a_zero_on_the_diagonal_is_refused_unless_it_is_not_read():
    a, b = np.stack([np.eye(2), [[1, 1], [0, 0]]]), np.ones(2)
    with pytest.raises(opdef.InvalidArgumentError, match=r"solve_triangular: .* index \[1\] is singular, with a zero"):
        run(ops.solve_triangular, a, b)
    a_grad, _ = gradient(lambda a, b: ops.solve_triangular(a, b, unit_diagonal=True), a, b)
    np.testing.assert_array_equal(a_grad, [[[0, -1], [0, 0]]] * 2)
