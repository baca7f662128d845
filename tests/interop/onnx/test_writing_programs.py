"""Whole programs as ONNX files: loops, derivatives, and the places where ONNX Runtime computes otherwise."""

import math

import numpy as np
import pytest
import scipy.special

import opdef
from opdef import ops
from tests.helpers import build
from tests.interop.onnx.runtimes import assert_same, run_reference, saved

RNG = np.random.default_rng(0)
W, XS = RNG.standard_normal((3, 3)) / 4, RNG.standard_normal((4, 3))


def recurrent(xs, w, reverse=False):
    last, outputs = opdef.scan(lambda h, x: (ops.tanh(h @ w + x), h * x), ops.zeros(3) + 0.5, xs, reverse=reverse)
    return ops.sum(last**2) + ops.sum(outputs * ops.arange(xs.shape[0])[:, None])


def branching(xs, w):
    return opdef.cond(ops.sum(xs) > 0, lambda: ops.sum(ops.sin(xs @ w)), lambda: ops.sum(xs * xs))


def growing(xs, w):
    return ops.sum(opdef.while_loop(lambda h: ops.sum(h) < 40, lambda h: h * 2 + ops.sum((xs @ w) ** 2), ops.ones(3)))


def settling(xs, w):
    return ops.sum(opdef.fixed_point(lambda z: ops.tanh(z @ w + xs), ops.zeros_like(xs), tol=1e-13) ** 2)


def nested(xs, w):
    def step(total, x):
        inner = opdef.scan(lambda c, row: (c + ops.sum(row * x) / xs.shape[0], None), total, xs)[0]
        return opdef.cond(x[0] > 0, lambda: inner * w[0, 0], lambda: total), None

    return opdef.scan(step, ops.ones(()), xs)[0]


def with_gradient(function):
    return lambda *inputs: [value := function(*inputs), *opdef.gradients(value, inputs)]


PROGRAMS = {
    "scan": with_gradient(recurrent),
    "scan in reverse": with_gradient(lambda xs, w: recurrent(xs, w, reverse=True)),
    "cond": with_gradient(branching),
    "while_loop": with_gradient(growing),
    "fixed_point": with_gradient(settling),
    "nested bodies": with_gradient(nested),
    "sizes from values": with_gradient(lambda xs, w: ops.sum(ops.cumsum(xs[xs > w[0]]) ** 2)),
    "sizes from values in a body": lambda xs, w: [opdef.scan(lambda c, x: (c + ops.sum(x[x > 0]), c), w, xs)[1]],
    "a body that only passes on": lambda xs, w: list(opdef.scan(lambda c, x: (w, c), w * 2, xs)),
    "hessian of a loop": lambda xs, w: [opdef.hessian(lambda w: recurrent(xs, w))(w)],
    "jvp of a loop": lambda xs, w: list(opdef.jvp(lambda w: growing(xs, w), (w,), (w.T,))),
    "vmap of a branch": lambda xs, w: [opdef.vmap(lambda x: branching(x, w))(xs)],
    "vmap of a gradient": lambda xs, w: [opdef.vmap(opdef.value_and_grad(lambda x: growing(x, w)))(xs)[1]],
    "vmap of a fixed point": lambda xs, w: [opdef.vmap(lambda x: settling(x, w))(xs)],
    "assignment": with_gradient(lambda xs, w: ops.sum(ops.set_slice(xs, w[0, :2], (slice(1, None), slice(2))) ** 3)),
    "dropout": with_gradient(lambda xs, w: ops.sum(ops.dropout(xs @ w, ops.random_key(7), 0.4) ** 2)),
    # ONNX Runtime fuses these, and the fused ops keep their numbers in float32.
    "scaled products": lambda xs, w: [ops.sin((xs @ w) * 0.1), ops.sin((xs / 3) @ w.T), ops.sin(xs @ w.T / 7 + w[0])],
    "layer norm": lambda xs, w: [ops.sin(ops.layer_norm(xs, w[0], w[1], epsilon=0.1)), ops.sin(ops.gelu(xs))],
}
IN_THE_REFERENCE = ["scan in reverse", "cond", "while_loop", "sizes from values"]


def program_of(function):
    with opdef.program_guard(program := opdef.Program()):
        return program, function(opdef.data("xs", ["T", 3], "float64"), opdef.data("w", [3, 3], "float64"))


def compare(name, runtime, path, *sequences):
    program, outputs = program_of(PROGRAMS[name])
    feeds = [{"xs": xs, "w": W} for xs in sequences]
    results, loaded = runtime(saved(program, path, outputs), *feeds), opdef.load(path)
    for feed, found in zip(feeds, results, strict=True):
        expected = opdef.Executor(optimize=False).run(program, feed, outputs)
        assert_same(found, expected, 1e-11)
        assert_same(opdef.Executor(optimize=False).run(loaded, feed), expected, 1e-11)


@pytest.mark.parametrize("name", PROGRAMS)
def test_onnx_runtime_and_the_loaded_file_give_the_same_at_any_length(name, onnxruntime, tmp_path):
    # In opdef too, a fixed point needs something to converge.
    empty = [] if "fixed" in name else [XS[:0]]
    compare(name, onnxruntime, tmp_path / "m.onnx", XS, -XS, XS[:1], *empty)


@pytest.mark.parametrize("name", IN_THE_REFERENCE)
def test_the_reference_evaluator_and_the_loaded_file_give_the_same(name, tmp_path):
    compare(name, run_reference, tmp_path / "m.onnx", XS, -XS[:2])


def written(function, runtime, path, *arrays):
    program, feed, outputs = build(function, *arrays, symbolic=True)
    return runtime(saved(program, path, outputs), feed)[0]


def test_an_iteration_that_does_not_converge_gives_nan(runtime, tmp_path):
    (found,) = written(lambda x: opdef.fixed_point(lambda z: z + x, x, max_steps=5), runtime, tmp_path / "m.onnx", W)
    assert np.isnan(found).all()


def test_sizes_whose_formulas_grow_too_long_to_keep_are_still_computed(runtime, tmp_path):
    def results(x):
        for _ in range(4):
            x = np.pad(x[-2:1:-2], (x.shape[0] // 3, 2), "edge")
        return [np.reshape(np.stack([x, x]), (-1,)), np.ones_like(x)]

    x = np.arange(20.0) ** 2
    assert_same(written(results, runtime, tmp_path / "m.onnx", x), results(x), 0)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("arcsin", "arccos", "arctan", "sinh", "cosh", "log1p", "expm1")},
    **{name: getattr(np, name) for name in ("arcsinh", "arccosh", "arctanh")},
    **{name: getattr(scipy.special, name) for name in ("erf", "erfc", "erfinv")},
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-13), ("float32", 1e-6)])
def test_functions_that_are_built_from_others_keep_their_digits_over_the_whole_range(
    dtype, tolerance, runtime, tmp_path
):
    small = np.logspace(-30, 0, 61)
    sizes = np.concatenate([small, 1 / small, 1 - small, 1 + small, np.linspace(0, 26, 400), [710, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    found = written(lambda x: [getattr(ops, name)(x) for name in FUNCTIONS], runtime, tmp_path / "m.onnx", x)
    with np.errstate(all="ignore"):
        expected = [function(x.astype(float)).astype(dtype) for function in FUNCTIONS.values()]
    assert_same(found, expected, tolerance, floor=float(np.finfo(dtype).tiny) / tolerance)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32", "uint64"])
def test_integers_are_exact_and_wrap_around(dtype, runtime, tmp_path):
    def results(x, y):
        quotients = [x // y, x % y, np.round(x // 2, -1)]
        powers = [x ** abs(y), x << abs(y), x >> abs(y)]
        return [*quotients, *powers, np.sum(x), np.prod(x | 1), np.max(x), np.min(x), np.sort(x), -x, x > y]

    limits = np.iinfo(dtype)
    x = np.array([limits.max, limits.min + 1, limits.max - 2, 3, 7, limits.max // 3, limits.min // 5], dtype)
    y = np.array([3, 5, 70, 39, 2, 7, 2] if limits.min == 0 else [-3, 5, 70, 39, -2, 7, -2], dtype)
    expected = [np.asarray(one) for one in results(x, y)]
    # NumPy rounds integers in float64.
    expected[2] = np.array([round(int(one) // 2, -1) for one in x], dtype)
    assert_same(written(results, runtime, tmp_path / "m.onnx", x, y), expected, 0)


def test_the_least_integer_wraps_around_when_it_is_divided_by_minus_one(onnxruntime, tmp_path):
    x, y = np.array([-(2**63), 5]), np.array([-1, -1])
    assert_same(written(ops.floor_divide, onnxruntime, tmp_path / "m.onnx", x, y), [-x], 0)


def test_nan_is_the_extremum_and_is_sorted_last(runtime, tmp_path):
    def results(x):
        line = np.sort(x[0])
        extremes = [np.max(x, 1), np.argmin(x, 1)]
        return [*extremes, np.argsort(x, stable=True), np.searchsorted(line, x, "right"), np.searchsorted(line, x)]

    x = np.array([[1, math.nan, -math.inf, 1], [math.inf, 0, math.nan, math.nan], [2, -1, 2, -1]])
    assert_same(written(results, runtime, tmp_path / "m.onnx", x), results(x), 0)
