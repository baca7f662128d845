import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import build, gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives
from tests.ops.linalg.references import DOUBLES, DTYPES, SCALES, assert_near, eps, wide

VECTOR = [(ord, 1) for ord in (None, 0, 1, 2, 3, 1.5, 0.5, -1, -2.5, np.inf, -np.inf)]
MATRIX = [(ord, (2, 0)) for ord in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]


@pytest.mark.parametrize(("ord", "axis"), [*VECTOR, *MATRIX, (None, None)])
def test_values_match_numpy(rng, ord, axis):
    for dtype in DTYPES:
        x, keepdims = random(rng, rng.integers(1, 5, 3), dtype), bool(rng.integers(2))
        found = run(lambda x, keepdims=keepdims: ops.norm(x, ord, axis, keepdims), x, symbolic=True)
        assert found.dtype == x.real.dtype
        assert_near(found, np.linalg.norm(wide(x), ord, axis, keepdims), 30 * eps(dtype))


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_without_an_axis_the_rank_decides(rng, shape):
    x = random(rng, shape)
    assert_near(run(lambda x: ops.norm(x, 1), x), np.linalg.norm(x, 1), 1e-15)


@pytest.mark.parametrize(("ord", "axis"), [*VECTOR, *MATRIX])
@pytest.mark.parametrize("dtype", DOUBLES)
def test_derivatives(rng, ord, axis, dtype):
    x = random(rng, (3, 2, 2), dtype)
    x += x / abs(x)
    assert_derivatives(rng, lambda x: ops.norm(x, ord, axis), lambda x: np.linalg.norm(x, ord, axis), x)


@pytest.mark.parametrize(("ord", "axis"), [case for case in VECTOR + MATRIX if case[0] != 0])
def test_scale_does_not_matter(rng, ord, axis):
    def function(x):
        norms = ops.norm(x, ord, axis)
        return norms, *opdef.gradients(norms, [x])

    for dtype, scale in SCALES:
        x = random(rng, (3, 2, 2), dtype)
        (norms, slopes), (_, expected) = run(function, x * scale), run(function, wide(x))
        assert_near(norms, np.linalg.norm(wide(x), ord, axis) * scale, 30 * eps(dtype))
        assert_near(slopes, expected, 100 * eps(dtype))


@pytest.mark.parametrize("ord", [np.inf, -np.inf])
def test_the_extreme_entry_is_found_whichever_kernel_takes_the_magnitudes(rng, ord, compiled):
    x = random(rng, (400, 3), "complex128")
    (slopes,) = run(lambda a: opdef.gradients(ops.norm(a, ord, 1), [a]), x)
    is_extreme = abs(x) == (np.max if ord > 0 else np.min)(abs(x), 1, keepdims=True)
    np.testing.assert_allclose(slopes, is_extreme * x / abs(x))


def test_a_high_order_does_not_overflow():
    assert run(lambda x: ops.norm(x, 5000), [3.0, -4.0]) == 4


@pytest.mark.parametrize(("ord", "axis"), VECTOR + MATRIX)
@pytest.mark.parametrize("dtype", DOUBLES)
def test_zero_has_the_norm_zero_and_the_subgradient_zero(ord, axis, dtype):
    x = np.zeros((2, 2, 2), dtype)
    assert not run(lambda x: ops.norm(x, ord, axis), x).any()
    assert not gradient(lambda x: ops.norm(x, ord, axis), x).any()


@pytest.mark.parametrize(
    ("ord", "expected"),
    [(1, [1, 0, -1]), (np.inf, [0.5, 0, -0.5]), (0.5, [2, 0, -2]), (-1, [0, 0, 0]), (2, [0.5**0.5, 0, -(0.5**0.5)])],
)
def test_subgradients_at_zero_entries_and_ties(ord, expected):
    np.testing.assert_allclose(gradient(lambda x: ops.norm(x, ord), [3.0, 0, -3]), expected)


@pytest.mark.parametrize("ord", [2, 4])
@pytest.mark.parametrize("dtype", DOUBLES)
def test_smooth_norms_have_second_derivatives_at_zero_entries(rng, ord, dtype):
    assert_derivatives(rng, lambda x: ops.norm(x, ord), lambda x: np.linalg.norm(x, ord), np.array([1, 0, 2], dtype))


@pytest.mark.parametrize("ord", [1, 2, 3, -1, np.inf, -np.inf])
def test_nan_and_infinity_stay_in_their_own_vector(ord):
    x = np.array([[np.nan, 1], [np.inf, 1], [3, 4]])
    np.testing.assert_allclose(run(lambda x: ops.norm(x, ord, 1), x), np.linalg.norm(x, ord, 1))


def test_half_precision_accumulates_in_float32():
    x = np.full(4096, 300, "float16")
    np.testing.assert_array_equal(run(ops.norm, x), np.float16(19200), strict=True)
    np.testing.assert_array_equal(gradient(ops.norm, 10 * x), np.full(4096, 1 / 64, "float16"), strict=True)


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((2, 2, 2), (2,), "over 1 or 2 dims, not 3"),
        ((2,), ("fro",), "'fro' for vectors"),
        ((2, 2), (3,), "for matrices"),
        ((2, 2), (None, (0, -2)), "twice"),
        ((2,), (np.nan,), "nan"),
    ],
)
def test_bad_orders_and_axes_are_refused(shape, arguments, message):
    with pytest.raises(opdef.InvalidArgumentError, match=f"^norm: .*{message}"):
        build(lambda x: ops.norm(x, *arguments), np.ones(shape))
