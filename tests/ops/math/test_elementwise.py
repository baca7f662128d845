"""Elementwise ops against NumPy: values, dtypes, broadcasting, and slopes against mpmath."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special

import opdef
from opdef import ops
from tests.helpers import gradient, run

INTEGERS = ["int8", "uint8", "int32", "int64"]
FLOATS = ["float16", "float32", "float64"]
REAL = ["bool", *INTEGERS, *FLOATS]
EVERY = [*REAL, "complex64", "complex128"]
EDGES = [0.0, -0.0, 0.3, -0.5, 1, -1, 1.5, 2.5, -7, 6e4, np.inf, -np.inf, np.nan]

ANALYTIC = ["exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "square"]
ANALYTIC += [arc + name + h for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")]
UNARY = {
    **dict.fromkeys([*ANALYTIC, "abs", "isnan", "isinf", "isfinite", "logical_not"], EVERY),
    **dict.fromkeys(["negative", "sign", "round"], EVERY[1:]),
    **dict.fromkeys(["floor", "ceil", "trunc"], REAL[1:]),
    "reciprocal": EVERY[5:],
    "signbit": REAL,
    "invert": REAL[:5],
}
BINARY = {
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "pow", "equal", "not_equal"], EVERY),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], EVERY),
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal", "maximum", "minimum"], REAL),
    **dict.fromkeys(["floor_divide", "remainder", "hypot", "arctan2", "logaddexp", "copysign", "nextafter"], REAL),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], REAL[:5]),
    **dict.fromkeys(["left_shift", "right_shift"], INTEGERS),
}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edge_values(dtype, positive_integers=False):
    kind = np.dtype(dtype).kind
    if kind == "c":
        return np.array(
            [complex(a, b) for a, b in zip(EDGES + EDGES, EDGES[::-1] + EDGES[4:] + EDGES[:4], strict=True)], dtype
        )
    return np.array(EDGES if kind == "f" else [1, 2, 5] if positive_integers else [0, 1, -3, 127]).astype(dtype)


def assert_same(actual, expected):
    """Equal in shape, dtype and every bit that is not a NaN's."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(actual) | np.isnan(actual), np.signbit(expected) | np.isnan(expected))


@pytest.mark.parametrize("name", UNARY)
def test_unary_ops_match_numpy(name):
    arrays = [edge_values(dtype) for dtype in UNARY[name]]
    results = run(lambda *xs: list(map(getattr(ops, name), xs)), *arrays)
    for x, result in zip(arrays, results, strict=True):
        assert_same(result, getattr(np, name)(x))


@pytest.mark.parametrize("name", BINARY)
def test_binary_ops_promote_and_broadcast_as_numpy_does(name):
    positive = name in ("pow", "floor_divide", "remainder", "left_shift", "right_shift")
    columns = [edge_values(dtype)[:, None] for dtype in BINARY[name]]
    rows = [edge_values(dtype, positive) for dtype in BINARY[name]]

    def pairs(*values):
        tensors = itertools.product(values[: len(columns)], values[len(columns) :])
        # Powers up to 4 become products, which may round otherwise, and have a test of their own.
        numbers = [5] if BINARY[name][-1] == "int64" else [5, 2.5]
        mixed = [
            *tensors,
            *itertools.product(values[: len(columns)], numbers),
            *((3, y) for y in values[len(columns) :]),
        ]
        return mixed[1:] if name == "subtract" else mixed

    results = run(lambda *xs: [getattr(ops, name)(*pair) for pair in pairs(*xs)], *columns, *rows)
    for pair, result in zip(pairs(*columns, *rows), results, strict=True):
        expected = getattr(np, name)(*pair)
        if name in ("maximum", "minimum"):
            # Which of 0.0 and -0.0 is the larger is left to the processor.
            np.testing.assert_array_equal(result, expected, strict=True)
        else:
            assert_same(result, expected)


def test_operators_reach_their_ops():
    def combine(x, y):
        return [x // y, 9 // y, x % y, 9 % y, x & y, x | 1, 6 ^ y, ~x, ~(x < y) & (x != 7)]

    x, y = np.array([7, -7, 12], "int16"), np.array([2, 3, -5], "int8")
    for result, expected in zip(run(combine, x, y), combine(x, y), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("dtype", EVERY[5:])
def test_erf_matches_scipy(dtype):
    x = edge_values(dtype)
    assert_same(run(ops.erf, x), special.erf(x.astype(np.result_type(dtype, "float32"))).astype(dtype))


@pytest.mark.parametrize("decimals", [-2, -1, 1, 3])
def test_round_to_decimals(decimals):
    for x in (np.array([0.25, -1234.5678, 150, 250, np.inf]), np.array([-251, -250, -15, 25, 35, 150], "int16")):
        assert_same(run(lambda x: ops.round(x, decimals), x), np.round(x, decimals))


def test_round_is_exact_for_huge_values():
    assert run(lambda x: ops.round(x, 3), 1e308) == 1e308
    assert run(lambda x: ops.round(x, -1), 2**62 + 3) == round(2**62 + 3, -1)


@pytest.mark.parametrize(
    ("function", "x", "y", "message"),
    [
        (ops.floor_divide, [1], [0], "Y holds a 0"),
        (ops.remainder, [1], [0], "Y holds a 0"),
        (ops.pow, [2], [-1], "negative exponent"),
        (ops.left_shift, [2], [-1], "negative number of places"),
        (ops.right_shift, [2], [-1], "negative number of places"),
        (ops.subtract, [True], [True], "both bool"),
        (ops.bitwise_and, np.uint64(1), np.int64(1), "no such dtype holds uint64, int64"),
        (ops.equal, np.uint64(1), np.int64(1), "no dtype holds both"),
        (ops.bitwise_or, 1.0, 1, "X must have one of the dtypes"),
        (ops.maximum, 1j, 1, "X must have one of the dtypes"),
        (lambda x, y: ops.reciprocal(x), 2, 1, "has dtype int64"),
        (lambda x, y: x + 300, np.int8(1), 1, "out of bounds for int8"),
        (ops.hypot, [1, 2], [1, 2, 3], "do not broadcast"),
    ],
)
def test_what_has_no_answer_is_refused(function, x, y, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        run(function, x, y)


def exact(name):
    renamed = {"log2": lambda z: mpmath.log(z, 2), "square": lambda z: z * z, "reciprocal": lambda z: 1 / z}
    return renamed.get(name) or getattr(mpmath, name.replace("arc", "a"))


def exact_slope(name, point):
    with mpmath.workdps(120):
        return complex(mpmath.diff(exact(name), point, h=abs(point) * mpmath.mpf(10) ** -30))


@pytest.mark.parametrize("name", [*ANALYTIC, "reciprocal", "erf"])
def test_the_complex_gradient_is_the_conjugate_of_the_derivative(name):
    z = np.array([0.3 + 0.4j, -1.5 + 0.7j, -0.2 - 2j, 2.5 - 0.1j])
    np.testing.assert_allclose(gradient(getattr(ops, name), z), np.conj([exact_slope(name, p) for p in z]), rtol=1e-13)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("name", "cut"),
    [
        *((name, [-2]) for name in ("sqrt", "log", "log2", "log10", "log1p")),
        *((name, [-2, 2]) for name in ("arcsin", "arccos", "arctanh")),
        ("arccosh", [-2, 0.5]),
        ("arcsinh", [-2j, 2j]),
        ("arctan", [-2j, 2j]),
    ],
)
def test_on_a_branch_cut_the_sign_of_zero_picks_the_side(name, cut, side):
    def beside(distance):
        return [complex(distance, z.imag) if z.imag else complex(z.real, distance) for z in cut]

    on, near = np.array(beside(side * 0.0)), beside(side * 1e-20)
    with mpmath.workdps(60):
        np.testing.assert_allclose(run(getattr(ops, name), on), [complex(exact(name)(z)) for z in near], rtol=1e-14)
    np.testing.assert_allclose(
        gradient(getattr(ops, name), on), np.conj([exact_slope(name, z) for z in near]), rtol=1e-14
    )


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("expm1", -50.0),
        ("arcsin", 1 - 1e-12),
        ("arccos", -1 + 1e-12),
        ("arctanh", 1 - 1e-12),
        ("arccosh", 1 + 1e-12),
        ("arccosh", 1e200),
        ("arcsinh", -1e200),
        ("log10", 1e307),
        ("sqrt", 1e-300),
    ],
)
def test_slopes_keep_their_digits_at_the_edges(name, x):
    np.testing.assert_allclose(gradient(getattr(ops, name), x), exact_slope(name, x).real, rtol=1e-14)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize(
    ("function", "slopes", "degree"),
    [(ops.hypot, [0.6, 0.8], 0), (ops.arctan2, [4 / 25, -3 / 25], -1), (ops.divide, [1 / 4, -3 / 16], -1)],
)
def test_scale_does_not_matter(function, slopes, degree, scale):
    np.testing.assert_allclose(gradient(function, 3 * scale, 4 * scale), np.multiply(slopes, scale**degree), rtol=1e-14)


def test_a_slope_that_underflows_alone_still_scales_a_large_gradient():
    np.testing.assert_allclose(gradient(lambda x: 1e300 * ops.arctan(x), 1e200), 1e-100)
    np.testing.assert_allclose(gradient(lambda x: 1e300 * ops.reciprocal(x), 1e200), -1e-100)


@pytest.mark.parametrize(
    ("function", "point", "slopes"),
    [
        (ops.abs, [0.0], 0),
        (ops.abs, [0j], 0),
        (ops.abs, [3e200 - 4e200j], 0.6 - 0.8j),
        (ops.sign, [2.0], 0),
        (ops.sign, [2j], 0.5),
        (ops.sign, [0j], 0),
        (ops.sqrt, [0.0], np.inf),
        (ops.sqrt, [-0.0], np.inf),
        (ops.arcsin, [1.0], np.inf),
        (ops.hypot, [0.0, 0.0], [0, 0]),
        (ops.arctan2, [0.0, 0.0], [np.nan, np.nan]),
        (ops.pow, [0.0, 2.0], [0, 0]),
        (ops.pow, [0.0, 1.0], [1, 0]),
        (lambda x: x**0, [0.0], 0),
        (lambda x: x**3, [-2.0], 12),
        (ops.logaddexp, [1e300, 1e300], [0.5, 0.5]),
        (ops.logaddexp, [-np.inf, -np.inf], [0.5, 0.5]),
        (ops.logaddexp, [-np.inf, 2.0], [0, 1]),
        (ops.logaddexp, [np.inf, 2.0], [1, 0]),
        (ops.remainder, [-7.0, 2.0], [1, 4]),
        (ops.copysign, [3.0, -0.0], [-1, 0]),
        (lambda x: ops.floor(x) + ops.round(x) + x // 2, [2.7], 0),
        (lambda x, y: ops.where(x > 0, x, y), [1.0, np.nan], [1, 0]),
    ],
)
def test_slopes_at_special_points(function, point, slopes):
    np.testing.assert_allclose(gradient(function, *point), slopes, rtol=1e-15)


def test_second_slopes_at_special_points():
    def curvature(function, x):
        return gradient(lambda x: opdef.gradients(function(x), x)[0], x)

    assert curvature(lambda x: ops.logaddexp(x, 0), 0.0) == 0.25
    assert [curvature(lambda x, n=n: x**n, 0.0) for n in (0, 1, 2, 3)] == [0, 0, 2, 0]
