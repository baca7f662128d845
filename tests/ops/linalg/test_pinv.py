import mpmath
import numpy as np
import pytest
import scipy.linalg

import opdef
from opdef import ops
from tests.helpers import build, gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives
from tests.ops.linalg.references import (
    DOUBLES,
    DTYPES,
    assert_near,
    conditioned,
    eps,
    random_batch,
    wide,
    with_singular_values,
)

SHAPES = [(4, 4), (2, 5, 4), (4, 6)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_pinv_and_lstsq_match_scipy_over_shapes_ranks_conditioning_and_scale(rng, dtype):
    for _ in range(25):
        (rows, columns), batch = rng.integers(1, 8, 2), random_batch(rng)
        rank, condition = rng.integers(min(rows, columns) + 1), eps(dtype) ** -rng.uniform(0, 0.4)
        scale = float(np.finfo(dtype).max) ** rng.uniform(-0.6, 0.6)
        a = with_singular_values(rng, (*batch, rows, columns), np.geomspace(1, 1 / condition, rank), dtype) * scale
        b = random(rng, [(rows,), (rows, 2)][rng.integers(2)], dtype)
        inverse, x, residuals, ranks, values = run(lambda a, b: (ops.pinv(a), *ops.lstsq(a, b)), a, b, symbolic=True)
        assert inverse.dtype == x.dtype == dtype
        np.testing.assert_array_equal(ranks, np.full(batch, rank))
        for index in np.ndindex(batch):
            matrix, cutoff, tolerance = wide(a[index]), 10 * eps(dtype), 50 * condition * eps(dtype)
            expected, _, _, expected_values = scipy.linalg.lstsq(matrix, wide(b), cutoff)
            assert_near(inverse[index], scipy.linalg.pinv(matrix, rtol=cutoff), tolerance)
            assert_near(x[index], expected, tolerance)
            assert_near(values[index], expected_values, 20 * eps(dtype))
            np.testing.assert_allclose(residuals[index], (abs(b - matrix @ expected) ** 2).sum(0), atol=10 * tolerance)


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("values", "rcond"),
    [([2, 1.5, 1.2, 1], None), ([1, 1, 1, 1], None), ([1, 1, 0, 0], 0.1), ([2, 2, 1, 1], 0.7), ([2, 1, 0.7, 0], 0.4)],
)
def test_derivatives_of_pinv_at_ties_and_when_the_cutoff_discards_much(rng, dtype, shape, values, rcond):
    a = with_singular_values(rng, shape, values, dtype)
    assert_derivatives(rng, lambda a: ops.pinv(a, rtol=rcond), lambda a: np.linalg.pinv(a, rcond), a)


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize("shape", [(4, 3), (3, 4)])
def test_derivatives_at_a_constant_deficient_rank_with_the_default_cutoff(rng, dtype, shape):
    left, right = conditioned(rng, (shape[0], 2), 1.5, dtype), conditioned(rng, (2, shape[1]), 1.5, dtype)
    assert_derivatives(rng, lambda x, y: ops.pinv(x @ y), lambda x, y: np.linalg.pinv(x @ y, 1e-9), left, right)


@pytest.mark.parametrize("rcond", [None, 1e-14])
def test_the_gradient_of_an_ill_conditioned_square_matrix_is_that_of_the_inverse(rng, rcond):
    a = conditioned(rng, (5, 5), 1e10)
    inverse = np.linalg.inv(a)
    assert_near(gradient(lambda a: ops.pinv(a, rcond), a), -inverse.T @ np.ones((5, 5)) @ inverse.T, 1e-4)


@pytest.mark.parametrize("shape", [(20000, 2), (2, 20000)])
@pytest.mark.parametrize("rcond", [None, 0.9])
def test_gradients_never_hold_a_square_of_the_long_side(shape, rcond):
    program, feed, outputs = build(lambda a: opdef.gradients(ops.pinv(a, rcond), [a]), np.ones(shape), symbolic=True)
    plan = opdef.Executor().explain(program, feed, outputs)
    assert "[20000, 2]" in plan
    assert "20000, 20000" not in plan


def test_the_cutoff_has_two_names_of_which_one_may_be_given():
    with pytest.raises(opdef.InvalidArgumentError, match="pinv: rcond and rtol"):
        build(lambda a: ops.pinv(a, 0.1, rtol=0.1), np.eye(2))


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "rcond"), [((5, 3), (5,), None), ((3, 4), (3, 2), None), ((4, 3), (4, 2), 0.6)]
)
@pytest.mark.parametrize("part", ["x", "residuals", "s"])
def test_derivatives_of_lstsq(rng, dtype, a_shape, b_shape, rcond, part):
    def reference(a, b):
        x, _, _, values = np.linalg.lstsq(a, b, rcond)
        return {"x": x, "residuals": (abs(b - a @ x) ** 2).sum(0), "s": values}[part]

    a, b = conditioned(rng, a_shape, 2, dtype), random(rng, b_shape, dtype)
    assert_derivatives(rng, lambda a, b: getattr(ops.lstsq(a, b, rcond), part), reference, a, b)


def test_lstsq_leaves_a_small_residual_on_an_ill_conditioned_system(rng):
    a = conditioned(rng, (30, 8), 1e12)
    b = a @ random(rng, 8)
    assert_near(a @ run(lambda a, b: ops.lstsq(a, b).x, a, b), b, 1e-14)


@pytest.mark.parametrize("shape", [(12, 4), (4, 4), (4, 9)])
@pytest.mark.parametrize("noise", [0, 1])
def test_the_error_of_the_gradient_of_lstsq_grows_only_as_the_condition_number(rng, shape, noise):
    a = conditioned(rng, shape, 1e11)
    b, direction = a @ random(rng, shape[1]) + noise * random(rng, shape[0]), random(rng, shape)

    def loss(step):
        moved, right = mpmath.matrix(a.tolist()) + step * mpmath.matrix(direction.tolist()), mpmath.matrix(b.tolist())
        tall = shape[0] > shape[1]
        return sum((moved.T * moved) ** -1 * moved.T * right if tall else moved.T * (moved * moved.T) ** -1 * right)

    with mpmath.workdps(60):
        expected = float(mpmath.diff(loss, 0))
    found, _ = gradient(lambda a, b: ops.lstsq(a, b).x, a, b)
    assert_near((found * direction).sum(), expected, 1e-3)


def test_lstsq_with_no_unknowns_leaves_all_of_b():
    x, residuals, rank, values = run(ops.lstsq, np.ones((2, 0)), [3.0, 4])
    assert (x.shape, residuals, rank, values.shape) == ((0,), 25, 0, (0,))


def test_a_non_finite_right_hand_side_leaves_the_rank_and_the_other_systems():
    x, residuals, rank, values = run(ops.lstsq, 2 * np.eye(2, 1), [[[np.inf], [1]], [[4], [3]]])
    np.testing.assert_allclose(
        [x[:, 0, 0], residuals[:, 0], rank, values[:, 0]], [[np.nan, 2], [np.nan, 9], [1, 1], [2, 2]]
    )
