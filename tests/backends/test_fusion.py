"""Generated elementwise code against NumPy, and the vectorised functions against NumPy in extended precision."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from opdef.backends.cpu.regions import kernel, spaces

FLOATS = ["float32", "float64"]
RNG = np.random.default_rng(0)
UNARY = [
    *("negative", "square", "reciprocal", "abs", "sqrt", "floor", "ceil"),
    *("trunc", "round", "sign", "signbit", "relu", "isnan", "isinf", "isfinite"),
]
BINARY = [
    *("subtract", "divide", "copysign", "remainder", "equal", "not_equal", "less"),
    *("less_equal", "greater", "greater_equal"),
]
OF_BOOLS_TOO = [
    *("add", "multiply", "maximum", "minimum", "where", "cast", "logical_and"),
    *("logical_or", "logical_xor", "logical_not"),
]
OF_BOOLS = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert"]
OF_INTEGERS = [
    *("subtract", "negative", "square", "abs", "sign", "floor_divide", "remainder"),
    *("less", "left_shift", "right_shift"),
]


@pytest.fixture(autouse=True)
def in_lanes(compiled, monkeypatch):
    monkeypatch.setattr(spaces, "MOST_ALONE", 8)


def fused(function, *arrays):
    with opdef.program_guard(opdef.Program()) as program:
        results = function(*(opdef.data(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)))
    executor, feed = opdef.Executor(), {f"x{i}": array for i, array in enumerate(arrays)}
    assert "in one pass" in executor.explain(program, feed, results)
    found = executor.run(program, feed, results)
    return found if isinstance(results, list) else found[0]


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 1, 1.5, 2, 100, info.max, np.inf, np.nan]
    return np.array([*sizes, *(-size for size in sizes)], dtype)


def whole_range(dtype, count):
    """Every exponent, the everyday range, and the places where an argument reduction loses digits."""
    info, unsigned = np.finfo(dtype), f"uint{np.finfo(dtype).bits}"
    edges = np.log(np.array([info.max, info.smallest_normal, info.smallest_subnormal], "float64"))
    turns = np.concatenate([np.arange(count // 2), RNG.integers(2**21, size=count // 2)])
    parts = [
        RNG.integers(2**info.bits, size=count, dtype=unsigned).view(dtype),
        *(RNG.uniform(-reach, reach, count) for reach in (1, 4, 30, 800, 2e6)),
        *(centre + RNG.uniform(-1, 1, count // 4) for centre in edges),
        *(centre + RNG.standard_normal(count // 4) * 10.0 ** RNG.uniform(-16, 0, count // 4) for centre in (-1, 0, 1)),
        turns * (np.pi / 2),
        special_values(dtype),
    ]
    with np.errstate(invalid="ignore"):
        return np.concatenate([part.astype(dtype) for part in parts])


TRANSCENDENTALS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def exact_values(name, x):
    """With digits to spare. Where long double is only a double, mpmath stands in."""
    if x.dtype == np.float32 or np.finfo(np.longdouble).nmant > 52:
        return TRANSCENDENTALS[name](x.astype(np.longdouble))
    with mpmath.workdps(30):
        rough = TRANSCENDENTALS[name](x)
        function = getattr(mpmath, name)
        return np.array([float(function(a)) if 0 < abs(b) < np.inf else b for a, b in zip(x, rough, strict=True)])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", TRANSCENDENTALS)
def test_transcendentals_are_within_4_ulp_over_the_whole_range(name, dtype):
    x = whole_range(dtype, 20_000)
    found = fused(getattr(ops, name), x)
    with np.errstate(all="ignore"):
        exact = exact_values(name, x)
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        ulps = abs(found - exact)[finite] / np.spacing(np.nextafter(abs(rounded[finite]), 0))
    assert ulps.max() <= 4, x[finite][ulps.argmax()]
    assert_array_equal(found[~finite], rounded[~finite])
    assert_array_equal(np.signbit(found[finite]), np.signbit(rounded[finite]))


@pytest.mark.parametrize("dtype", [*FLOATS, "bool", "int8", "int64", "uint32"])
def test_every_other_op_gives_numpys_bits(dtype):
    if dtype in FLOATS:
        values, names = special_values(dtype), UNARY + BINARY + OF_BOOLS_TOO
    elif dtype == "bool":
        values, names = np.array([False, True] * 5), OF_BOOLS + OF_BOOLS_TOO
    else:
        info, names = np.iinfo(dtype), OF_INTEGERS + OF_BOOLS + OF_BOOLS_TOO
        values = np.r_[np.array([-7, -1, 0, 1, 2, 7, 31, 64]).astype(dtype), np.array([info.min, info.max], dtype)]
    x, y = values[:, None], values
    own_forms = {
        "relu": (ops.relu, lambda x: np.maximum(x, 0)),
        "cast": (lambda x: x.astype(bool).astype("float32"), lambda x: x.astype(bool).astype("float32")),
        "where": (lambda x, y: ops.where(x.astype(bool), x, y), lambda x, y: np.where(x, x, y)),
    }
    for name in names:
        ours, numpys = own_forms.get(name) or (getattr(ops, name), getattr(np, name))
        operands = (x,) if name in [*UNARY, "cast", "logical_not", "invert"] else (x, y)
        if dtype not in FLOATS and name in ("floor_divide", "remainder", "left_shift", "right_shift"):
            operands = x, y[y >= 0] if "shift" in name else y[y != 0]
        with np.errstate(all="ignore"):
            expected = numpys(*operands)
        found = fused(ours, *operands)
        assert_array_equal(found, expected, strict=True, err_msg=name)
        # Which of two equal zeros is the larger depends on NumPy's build.
        if name not in ("maximum", "minimum", "relu"):
            numbers = ~np.isnan(expected)
            assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]), err_msg=name)


LAYOUTS = {
    "contiguous": lambda a: a,
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, :, ::-1],
    "window": lambda a: np.pad(a, 1)[1:-1, 1:-1, 1:-1],
    "repeated": lambda a: np.broadcast_to(a[:1, :, :1], a.shape),
    "one value": lambda a: np.broadcast_to(a[0, 0, 0], a.shape),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(70, 5, 3), (6, 13, 41), (3, 2, 1500)])
def test_any_strides_broadcasts_and_sums_on_several_threads(shape, layout, monkeypatch):
    monkeypatch.setattr(kernel, "GRAIN_SECONDS", 1e-7)
    monkeypatch.setattr(kernel, "_TERMS_PER_PRIVATE_TOTAL", 1)
    x = LAYOUTS[layout](RNG.standard_normal(shape))
    mask = LAYOUTS[layout](RNG.random(shape) < 0.5)
    others = [RNG.standard_normal(s) for s in [shape[1:], shape[2:], (shape[0], 1, 1), (shape[1], 1), ()]]

    def compute(xp, x, mask, a, b, c, d, e):
        y = xp.where(mask, x * a + b, x / c) - d * e
        sums = [xp.sum(y, axis) for axis in (None, 0, 1, 2, (0, 1), (0, 2), (1, 2))]
        return [y, y > x, *sums, xp.sum(x, 1, keepdims=True)]

    with opdef.flags(num_threads=3):
        found = fused(lambda *inputs: compute(ops, *inputs), x, mask, *others)
    for ours, numpys in zip(found, compute(np, x, mask, *others), strict=True):
        assert_allclose(ours, np.asarray(numpys), rtol=1e-12, atol=1e-11, strict=True)


def test_a_long_float32_sum_keeps_its_digits():
    x = np.full(3_000_001, 0.1, "float32")
    assert_allclose(fused(lambda x: ops.sum(x * x), x), float(x[0] * x[0]) * len(x), rtol=2**-23)


def test_a_long_chain_allocates_only_its_result():
    def chain(x):
        for step in range(50):
            x = ops.tanh(x) + step
        return x

    x = np.zeros(2**20)
    function = opdef.function(chain)
    function(x)
    tracemalloc.start()
    function(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * x.nbytes
