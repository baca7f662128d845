"""Reductions, running sums and products, sorting and clipping."""

import itertools

import numpy as np
import pytest
from scipy import special

import opdef
from opdef import ops
from tests.helpers import gradient, random, run

INF, NAN = np.inf, np.nan
REAL = ["bool", "uint8", "int32", "float32", "float64"]
EVERY = [*REAL, "complex64"]
SEVERAL_AXES = [{}, {"axis": 1}, {"axis": (-1, 0), "keepdims": True}, {"axis": ()}]
ONE_AXIS = [{}, {"axis": None}, {"axis": 0}, {"axis": -2}]


@pytest.mark.parametrize(
    ("name", "dtypes", "options"),
    [
        *((name, REAL, SEVERAL_AXES) for name in ("max", "min")),
        *((name, EVERY, SEVERAL_AXES) for name in ("prod", "all", "any")),
        *((name, REAL, [*ONE_AXIS, {"keepdims": True}]) for name in ("argmax", "argmin")),
        *((name, EVERY, ONE_AXIS) for name in ("cumsum", "cumprod")),
        *((name, REAL, [{"dtype": "float64"}, {"dtype": "complex128"}]) for name in ("cumsum", "cumprod", "prod")),
        *((name, REAL, ONE_AXIS) for name in ("sort", "argsort")),
    ],
)
def test_values_and_dtypes_match_numpy(rng, name, dtypes, options):
    arrays = [rng.integers(-1, 3, (2, 3, 4)).astype(dtype) for dtype in dtypes]

    def calls(library, arrays, **extra):
        return [getattr(library, name)(x, **option, **extra) for x in arrays for option in options]

    expected = calls(np, arrays, **({"stable": True} if name == "argsort" else {}))
    for result, wanted in zip(run(lambda *xs: calls(ops, xs), *arrays, symbolic=True), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "sort", "argsort", "cumsum", "prod"])
def test_nan_propagates_and_sorts_last(name, dtype):
    x = np.array([[3, NAN, 1, 2], [NAN, 2, -INF, 1], [1, 4, 2, NAN], [2, 1, 4, 3]])
    result = run(lambda x: getattr(ops, name)(x, axis=1), x.astype(dtype))
    np.testing.assert_array_equal(result.astype(float), getattr(np, name)(x, axis=1))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (ops.max, [1, 3, 3, 3], [0, 1 / 3, 1 / 3, 1 / 3]),
        (ops.max, [-INF, -INF], [0.5, 0.5]),
        (ops.max, [1, NAN, 3], [0, 1, 0]),
        (lambda x: ops.min(x, 0) * [1, 10], [[0.0, 1], [-0.0, 2]], [[0.5, 10], [0.5, 0]]),
        (lambda x: ops.max(x) * INF, [1, 2], [0, INF]),
        (lambda x: ops.maximum(x, 1), [0, 1, 2, NAN], [0, 0.5, 1, 1]),
        (lambda x: ops.minimum(1, x), [0, 1, 2, NAN], [1, 0.5, 0, 1]),
        (lambda x: ops.maximum(x, x), [1, INF, NAN], [1, 1, 1]),
        (lambda x: ops.clip(x, 0, 1), [-1, 0, 0.5, 1, 2, NAN], [0, 0.5, 1, 0.5, 0, 1]),
        (lambda x: ops.clip([-3.0, -2, 0, 0.5, 4], x[0], x[1]), [0, 1], [2.5, 1]),
        (lambda x: ops.sort(x) * [1, 10, 100, 1000], [2, 1, 2, 0], [100, 10, 1000, 1]),
        (lambda x: ops.sort(x, None) * [1, 10, 100, 1000], [[NAN, 1], [2, 0]], [[1000, 10], [100, 1]]),
    ],
)
def test_gradients_at_ties_and_nan(function, x, expected):
    np.testing.assert_array_equal(gradient(function, np.array(x, float), symbolic=True), expected)


def test_clip_matches_numpy():
    def clips(clip, x, low):
        return [clip(x, low, 2), clip(x, max=0.5), clip(x, min=1), clip(x), clip(x, 3, 1), clip(x, NAN, 1)]

    for x in (np.array([-2, 0, 5], "int8"), np.array([-2, NAN, INF], "float32")):
        low = np.array([[-1], [1]], "int16")
        for result, expected in zip(run(lambda *xs: clips(ops.clip, *xs), x, low), clips(np.clip, x, low), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "x", [[2, 3, 5, 7], [2, 0, 5, 7], [0, 3, 0, 7], [0, 0, 0, 7], [0, 0, 0, 0], [2j, 0, 1 + 1j, 3]]
)
@pytest.mark.parametrize(("function", "lengths"), [(ops.prod, [4]), (ops.cumprod, [1, 2, 3, 4])])
def test_derivatives_of_products_are_exact_at_zeros(function, lengths, x):
    x = np.array(x) * 1.0

    def derivative(*taken):
        """Of the sum of the products: each product that has the distinct factors `taken`, without them."""
        distinct = len(set(taken)) == len(taken)
        return distinct * sum(np.prod(np.delete(x[:n], taken)) for n in lengths if max(taken) < n)

    def derivatives(x):
        (first,) = opdef.gradients(function(x), x)
        second = [opdef.gradients(first[i], x)[0] for i in range(4)]
        return [first, ops.stack(second), opdef.gradients(second[0][1], x)[0]]

    first, second, third = map(np.conj, run(derivatives, x))
    assert first.tolist() == [derivative(i) for i in range(4)]
    assert second.ravel().tolist() == list(itertools.starmap(derivative, np.ndindex(4, 4)))
    assert third.tolist() == [derivative(0, 1, k) for k in range(4)]


def test_the_gradient_of_prod_survives_a_product_that_does_not():
    assert gradient(ops.prod, [1e-200, 1e-200]).tolist() == [1e-200, 1e-200]
    assert gradient(ops.prod, [1e200, 1e200]).tolist() == [1e200, 1e200]
    assert gradient(ops.prod, [2, INF, 3]).tolist() == [INF, 6, INF]


def test_the_gradient_of_prod_over_several_dims(rng):
    x, weights = random(rng, (2, 3, 4)), random(rng, 3)
    expected = weights[:, None] * x.prod((0, 2), keepdims=True) / x
    np.testing.assert_allclose(gradient(lambda x: ops.prod(x, (2, 0)) * weights, x, symbolic=True), expected)


def test_linear_recurrence():
    assert run(ops.linear_recurrence, [NAN, 2, 0, 3], [1.0, 1, 5, 1]).tolist() == [1, 3, 5, 16]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(dtype):
    ones = np.ones((4096, 2), dtype)
    assert run(lambda x: ops.cumsum(x, 0)[-1], ones).tolist() == [4096, 4096]
    assert gradient(lambda x: ops.cumsum(x, 0), ones)[0].tolist() == [4096, 4096]
    assert gradient(lambda x: ops.max(x, 0), ones)[0].tolist() == [1 / 4096] * 2
    assert gradient(lambda x: ops.logsumexp(x, 0), ones)[0].tolist() == [1 / 4096] * 2
    assert run(lambda x: ops.logsumexp(x, 0), ones)[0] == np.array(1 + np.log(4096), dtype)
    factors = np.array([512, 512, 2.0**-10], dtype)
    assert run(ops.prod, factors) == run(ops.cumprod, factors)[-1] == 256


@pytest.mark.parametrize("options", SEVERAL_AXES[:3])
def test_logsumexp_matches_scipy(rng, options):
    x = 300 * random(rng, (2, 3, 4))
    result = run(lambda x: ops.logsumexp(x, **options), x)
    np.testing.assert_allclose(result, special.logsumexp(x, **options), rtol=1e-15, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_long_sum_over_rows_does_not_drift(dtype):
    # NumPy's is 1% too large.
    tenths = np.broadcast_to(np.array([0.1, 0.1], dtype), (1_000_000, 2))
    np.testing.assert_allclose(run(lambda x: ops.sum(x, 0), tenths, optimize=False), 1e5, rtol=1e-7)


def test_logsumexp_at_the_extremes():
    x = [[1e300, 1e300], [-1e4, -1e4], [0, -50], [-INF, 2], [-INF, -INF], [INF, 2], [INF, INF], [NAN, INF]]
    expected = [1e300, np.log(2) - 1e4, np.exp(-50), 2, -INF, INF, INF, NAN]
    np.testing.assert_allclose(run(lambda x: ops.logsumexp(x, 1), x), expected, rtol=1e-15)
    slopes = [[0.5, 0.5], [0.5, 0.5], [1, np.exp(-50)], [0, 1], [0.5, 0.5], [1, 0], [0.5, 0.5], [NAN, NAN]]
    np.testing.assert_allclose(gradient(lambda x: ops.logsumexp(x, 1), x), slopes, rtol=1e-15)


def test_a_row_of_minus_infinity_spoils_no_gradient_of_a_nested_logsumexp():
    assert gradient(lambda x: ops.logsumexp(ops.logsumexp(x, 1)), [[-INF, -INF], [1, 1]]).tolist() == [
        [0, 0],
        [0.5, 0.5],
    ]


@pytest.mark.parametrize(("name", "value"), [("prod", 1), ("logsumexp", -INF), ("all", True), ("any", False)])
def test_a_reduction_over_nothing_gives_its_identity(name, value):
    assert run(lambda x: getattr(ops, name)(x, 1), np.zeros((2, 0))).tolist() == [value, value]


@pytest.mark.parametrize("name", ["max", "min", "prod", "logsumexp", "cumsum", "cumprod", "sort"])
def test_empty_inputs_get_empty_gradients(name):
    for x in [np.zeros((0, 3), "float32")] + [np.zeros((3, 0), "float32")] * (name not in ("max", "min")):
        np.testing.assert_array_equal(gradient(lambda x: getattr(ops, name)(x, 1), x, symbolic=True), x, strict=True)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_there_is_no_extremum_of_nothing(name, symbolic):
    with pytest.raises(opdef.InvalidArgumentError, match=rf"{name}: X has shape \[2, 0\], so there is no element"):
        run(lambda x: getattr(ops, name)(x, 1), np.zeros((2, 0)), symbolic=symbolic)
