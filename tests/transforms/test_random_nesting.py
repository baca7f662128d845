"""Seeded programs of nested loops, branches and transforms agree with the same code unrolled in Python."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.transforms import unrolled

OURS = SimpleNamespace(**{name: getattr(opdef, name) for name in opdef.__all__}, sin=ops.sin, stack=ops.stack)
SEEDS = range(int(os.environ.get("OPDEF_TEST_RANDOM_PROGRAMS", "100")) // 5)


def leaf(rng, _):
    matrix, form = rng.normal(size=(2, 2)), rng.integers(4)
    return [
        lambda m, x, w: m.sin(matrix @ x + w),
        lambda m, x, w: m.sin(x * w) + 0.3 * x[::-1],
        lambda m, x, w: m.sin(x[0] * x) * m.sin(w),
        lambda m, x, w: m.sin(w),
    ][form]


def chained(rng, inner):
    f, g = inner(), inner()
    return lambda m, x, w: g(m, f(m, x, w), w)


def scanned(rng, inner):
    f, reverse, use = inner(), bool(rng.integers(2)), rng.integers(3)

    def run(m, x, w):
        def step(carry, entry):
            a, b, kept = carry
            return (f(m, a + entry, w), m.sin(b + a), kept), a * kept

        (a, b, _), ys = m.scan(step, (x, w, x), m.stack([x, w]), reverse=reverse)
        return [a, a + b, b + ys[0] * ys[1]][use]

    return run


def branched(rng, inner):
    f, g, bound = inner(), inner(), rng.normal() / 4
    return lambda m, x, w: m.cond(x[0] > bound, lambda x: f(m, x, w), lambda y: g(m, w, x) + y, x)


def looped(rng, inner):
    f = inner()

    def run(m, x, w):
        # From none to two steps, as the values say.
        return m.while_loop(lambda c: c[0] > 0.1, lambda c: (c[0] + -0.7, f(m, c[1], w)), (1.2 * m.sin(3 * x[1]), x))[1]

    return run


def solved(rng, inner):
    f = inner()

    def run(m, x, w):
        shift = f(m, x, w)
        return m.fixed_point(lambda z: m.sin(z[::-1] * m.sin(w)) * 1e-3 + shift, x, tol=1e-14)

    return run


def mapped(rng, inner):
    f = inner()

    def run(m, x, w):
        both = m.vmap(lambda row: f(m, row, w))(m.stack([x, -1 * x + 0.2]))
        return both[0] + m.sin(both[1])

    return run


def derived(rng, inner):
    f, form = inner(), rng.integers(4)
    return [
        lambda m, x, w: m.value_and_grad(lambda x: f(m, x, w)[0])(x)[1],
        lambda m, x, w: m.value_and_grad(lambda w: f(m, x, w)[1])(w)[1],
        lambda m, x, w: m.jvp(lambda x: f(m, x, w), (x,), (w,))[1],
        lambda m, x, w: m.jacobian(lambda x: f(m, x, x * w))(x)[1],
    ][form]


def function_of(rng, depth):
    make = rng.choice([chained, scanned, branched, looped, solved, mapped, derived]) if depth else leaf
    return make(rng, lambda: function_of(rng, depth - 1 if rng.random() < 0.8 else 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_its_unrolled_form(seed):
    rng = np.random.default_rng(seed)
    is_deep = seed % 4 > 0
    f, feed = function_of(rng, 2 + is_deep), dict(zip("xw", rng.normal(size=(2, 2)), strict=True))

    def results(m, x, w):
        def total(x):
            return f(m, x, w * x[::-1])[0]

        return m.value_and_grad(total)(x) if is_deep else [m.hessian(total)(x)]

    program, expected = opdef.function(lambda x, w: results(OURS, x, w)).program(**feed), results(unrolled, **feed)
    for optimize in False, True:
        for found, wanted in zip(opdef.Executor(optimize=optimize).run(program, feed), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-10)
