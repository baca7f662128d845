"""Fused groups against NumPy, and the vectorised functions against NumPy in extended precision."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from opdef.backends.cpu.fusion import kernel
from opdef.backends.cpu.fusion.recipes import RECIPES

pytestmark = pytest.mark.usefixtures("compiled")
FLOATS = ["float32", "float64"]
RNG = np.random.default_rng(0)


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


@pytest.mark.parametrize("dtype", [*FLOATS, "bool"])
def test_every_other_recipe_gives_numpys_bits(dtype):
    values = np.array([False, True]) if dtype == "bool" else special_values(dtype)
    x, y = values[:, None], values
    own_forms = {
        "relu": (ops.relu, lambda x: np.maximum(x, 0)),
        "cast": (lambda x: x.astype(bool).astype("float32"), lambda x: x.astype(bool).astype("float32")),
        "where": (lambda x, y: ops.where(x.astype(bool), x, y), lambda x, y: np.where(x, x, y)),
    }
    for name, recipe in RECIPES.items():
        only_bools = name.startswith("bitwise") or name == "invert"
        if name in TRANSCENDENTALS or (not recipe.takes_bools if dtype == "bool" else only_bools):
            continue
        ours, numpys = own_forms.get(name) or (getattr(ops, name), getattr(np, name))
        operands = (x, y)[: recipe.arity]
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
    monkeypatch.setattr(kernel, "GRAIN_COST", 500)
    monkeypatch.setattr(kernel, "MAX_PRIVATE_TOTALS", 8)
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


def test_a_result_is_written_over_an_input_only_after_its_last_use():
    def compute(xp, x):
        product = x @ x
        early = product + 1
        return [early, early * product]

    x = RNG.standard_normal((16, 16))
    for ours, numpys in zip(fused(lambda x: compute(ops, x), x), compute(np, x), strict=True):
        assert_allclose(ours, numpys, rtol=1e-12, atol=1e-12)


def test_a_long_chain_allocates_only_its_result():
    def chain(x):
        for step in range(50):
            x = ops.tanh(x) + step
        return x

    x = np.zeros(2**20)
    fused(chain, x[:16])
    tracemalloc.start()
    fused(chain, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * x.nbytes
