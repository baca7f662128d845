import itertools

import numpy as np
import pytest
import scipy.linalg

import opdef
from opdef import ops
from tests.backends.lanes import (
    COUNT,
    DTYPES,
    assert_as_reference,
    assert_close,
    extreme_scales,
    in_turn,
    tuned,
    with_hard_cases,
)
from tests.helpers import random, with_spectrum


def regular(rng, size, dtype):
    """Well conditioned, and in need of pivoting."""
    return (np.linalg.qr(random(rng, (COUNT, size, size), dtype)).Q * rng.uniform(1, 2, size)).astype(dtype)


def with_bad_numbers(matrices):
    spoiled = matrices.copy()
    spoiled[:4] *= extreme_scales(matrices.dtype)
    spoiled[17, -1, 0], spoiled[18, 0, 0], spoiled[19, 0, -1], spoiled[-1, -1, -1] = np.nan, np.inf, np.nan, -np.inf
    return spoiled


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 2, 3, 5, 12])
def test_elimination_agrees_with_numpy(rng, dtype, size):
    a = regular(rng, size, dtype)
    for shape in (size,), (size, 2), (COUNT, size, 1), (2, 1, size, 5):
        b = random(rng, shape, dtype)
        assert_close(tuned("solve", ops.solve, a, b), np.linalg.solve(a, b))
    assert_close(tuned("inv", ops.inv, a), np.linalg.inv(a))
    assert_close(tuned("det", ops.det, a), np.linalg.det(a))
    for found, expected in zip(tuned("slogdet", ops.slogdet, 2 * a), np.linalg.slogdet(2 * a), strict=True):
        assert_close(found, expected)
    (gradient,) = tuned("cofactors", lambda x: opdef.gradients(ops.det(x).real, [x]), a)
    assert_close(gradient, (np.linalg.det(a)[:, None, None] * np.linalg.inv(a).mT).conj())


@pytest.mark.parametrize("dtype", DTYPES)
def test_extreme_and_non_finite_systems_come_out_as_from_the_reference(rng, dtype):
    a, b = regular(rng, 3, dtype), random(rng, (COUNT, 3, 2), dtype)
    assert_as_reference("inv", ops.inv, with_bad_numbers(a))
    for arrays in (with_bad_numbers(a), b), (a, with_bad_numbers(b)), (with_bad_numbers(a), b[0, :, 0]):
        assert_as_reference("solve", ops.solve, *arrays)
        for lower, unit_diagonal in itertools.product([False, True], repeat=2):
            if not unit_diagonal or arrays[0] is a:
                triangular = lambda x, y: ops.solve_triangular(x, y, "N", lower, unit_diagonal)  # noqa: B023, E731
                assert_as_reference("solve_triangular", triangular, *arrays)


@pytest.mark.parametrize("dtype", DTYPES)
def test_determinants_of_hard_cases_come_out_as_from_the_reference(rng, dtype):
    a = with_hard_cases(regular(rng, 3, dtype))
    a[9], a[10] = np.arange(9).reshape(3, 3), a[10] * [1e-15, 1, 1e15]
    assert_as_reference("det", ops.det, a)
    assert_as_reference("slogdet", ops.slogdet, a)
    # The cofactors of a matrix of ones are 0. The reference gives rounding there, which varies with the processor.
    assert_as_reference("cofactors", ops.cofactors, np.delete(a, 3, 0))
    assert not tuned("cofactors", ops.cofactors, a)[3].any()
    assert abs(ops.cofactors(a[3]).numpy()).max() < 4 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("singular", [np.zeros((3, 3)), np.ones((3, 3)), np.arange(1, 10).reshape(3, 3)])
def test_a_singular_matrix_is_named_as_by_the_reference(rng, dtype, singular):
    a = np.stack([regular(rng, 3, dtype)] * 2)
    a[0, 3, 0, 0], a[1, 20] = np.nan, singular
    for kernel, function in ("inv", ops.inv), ("solve", lambda x: ops.solve(x, np.zeros(3, dtype))):
        error, _ = assert_as_reference(kernel, function, a)
        assert "batch index [1, 20] is singular" in error


def test_a_singular_matrix_with_no_small_pivot_is_found(rng):
    a = regular(rng, 12, "float64")
    a[30] = a[29] @ (np.eye(12) - 40 * np.triu(np.ones((12, 12)), 1))
    error, _ = assert_as_reference("inv", ops.inv, a)
    assert "batch index [30] is singular" in error


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("trans", "lower", "unit_diagonal"), list(itertools.product("NTC", [False, True], [False, True]))
)
def test_triangular_systems_agree_with_scipy(rng, dtype, trans, lower, unit_diagonal):
    a, b = regular(rng, 4, dtype) + 4 * np.eye(4, dtype=dtype), random(rng, (COUNT, 4, 3), dtype)
    a[:, 0 if lower else 3, 2] = np.nan
    options = {"trans": trans, "lower": lower, "unit_diagonal": unit_diagonal}
    expected = [scipy.linalg.solve_triangular(*pair, **options, check_finite=False) for pair in zip(a, b, strict=True)]
    assert_close(tuned("solve_triangular", lambda x, y: ops.solve_triangular(x, y, **options), a, b), expected)


def test_a_zero_on_the_diagonal_is_named_as_by_the_reference(rng):
    a = regular(rng, 3, "float64")
    a[22, 1, 1] = 0
    error, _ = assert_as_reference("solve_triangular", ops.solve_triangular, a, np.zeros(3))
    assert "batch index [22] is singular" in error


@pytest.mark.parametrize(("dtype", "size", "upper"), in_turn(DTYPES, [1, 3, 9], [False, True]))
def test_cholesky(rng, dtype, upper, size):
    def factor(x):
        return ops.cholesky(x, upper=upper)

    a = with_spectrum(rng, rng.uniform(1, 9, (COUNT, size)), dtype)
    assert_close(tuned("cholesky", factor, a), np.linalg.cholesky(a, upper=upper))
    a = with_bad_numbers(a)
    assert_as_reference("cholesky", factor, a)
    for indefinite in -a[25], 0 if size == 1 else 1:
        a[25] = indefinite
        error, _ = assert_as_reference("cholesky", factor, a)
        assert "batch index [25] is not positive definite" in error
