"""Seeded random loops over small matrices agree with `optimize=False`, at several sizes of one generated code."""

import os

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.backends.lanes import at_once, outcome

PROGRAMS = int(os.environ.get("OPDEF_TEST_RANDOM_PROGRAMS", 24))


def definite(m):
    return m @ m.mH / 4 + np.eye(m.shape[-1], dtype=m.dtype)


def spectral(m):
    w, v = ops.eigh(definite(m))
    return (v * ops.log(w)) @ v.mH


def counted(v):
    return ops.take(v, ops.argmax(v.real + np.arange(v.shape[0], dtype=v.real.dtype) / 7))


def bounded(x):
    return x / (1 + (x * x.conj()).real)


# Each takes a matrix, a vector, a number and the weights that all entries share, and gives a matrix or a vector.
MATRICES = [
    lambda m, v, s, w: m @ w + s,
    lambda m, v, s, w: m.mT - v[:, None] * v,
    lambda m, v, s, w: ops.inv(definite(m)),
    lambda m, v, s, w: ops.cholesky(definite(m)) * s,
    lambda m, v, s, w: spectral(m),
    lambda m, v, s, w: ops.logmh(definite(m)),
    lambda m, v, s, w: ops.expm(m / 2),
    lambda m, v, s, w: ops.tril(m) + ops.diag_embed(v),
    lambda m, v, s, w: ops.concat([m[1:], v[None]])[:, ::-1],
    lambda m, v, s, w: ops.where(m.real > 0.123, m, w),
    lambda m, v, s, w: ops.einsum("ij,kj,k->ik", m, w, v),
    lambda m, v, s, w: m * ops.det(m) * ops.exp(-s * s),
]
VECTORS = [
    lambda m, v, s, w: m @ v + w[0],
    lambda m, v, s, w: ops.solve(definite(m), v),
    lambda m, v, s, w: ops.sum(m * w, 0) * counted(v),
    lambda m, v, s, w: v * ops.sum(ops.svdvals(definite(m)) ** 2),
    lambda m, v, s, w: ops.cumsum(v, 0) - ops.diagonal(m),
    lambda m, v, s, w: v * ops.softmax(v.real, 0) + ops.slogdet(definite(m))[1],
    lambda m, v, s, w: ops.stack([v[-1], *[v[k] * s for k in range(v.shape[0] - 1)]]),
    lambda m, v, s, w: v * ops.sin(v.real) / ops.norm(v + 3),
]


class RandomLoop:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = rng.choice(["float64", "float64", "float32", "complex128"])
        self.side = int(rng.choice([2, 3, 3, 5]))
        self.is_batched, self.hard_case = rng.random() < 0.7, rng.choice(["none", "tie", "nan"])
        self.step, self.reverse = self.new_step(depth=0), bool(rng.integers(2))
        self.has_loop, self.has_gradient = rng.random() < 0.8, rng.random() < 0.7

    def new_step(self, depth):
        matrix, vector = (pool[self.rng.integers(len(pool))] for pool in (MATRICES, VECTORS))
        kind = self.rng.choice(["plain"] * 3 + ["cond", "while", "scan"]) if depth == 0 else "plain"
        inner = kind != "plain" and self.new_step(depth + 1)

        def step(m, v, s, w):
            m, v = bounded(matrix(m, v, s, w)).astype(m.dtype), bounded(vector(m, v, s, w)).astype(v.dtype)
            if kind == "cond":
                return opdef.cond(s.real > 0.1, lambda: inner(m, v, s, w), lambda: (m, -v))
            if kind == "while":
                turns = (s.real > 0).astype("int64") + 1
                return opdef.while_loop(lambda c: c[0] < turns, lambda c: (c[0] + 1, *inner(*c[1:], s, w)), (0, m, v))[
                    1:
                ]
            if kind == "scan":
                return opdef.scan(lambda c, x: (inner(*c, x, w), None), (m, v), v[:2])[0]
            return m, v

        return step

    def __call__(self, ms, vs, xs, w):
        def of_one(m, v, x, w):
            if not self.has_loop:
                m, v = self.step(m, v, ops.sum(x), w)
                return m, v, x
            carry, ys = opdef.scan(lambda c, s: (self.step(*c, s, w), c[1][0] * s), (m, v), x, reverse=self.reverse)
            return *carry, ys

        def loss(ms, vs, xs, w):
            results = (opdef.vmap(of_one, (0, 0, 0, None)) if self.is_batched else of_one)(ms, vs, xs, w)
            return sum(ops.sum((x * (x + 1)).real) for x in results), results

        if not self.has_gradient:
            total, results = loss(ms, vs, xs, w)
            return total, *results
        (total, results), gradients = opdef.value_and_grad(loss, (0, 1, 2, 3), has_aux=True)(ms, vs, xs, w)
        return total, *results, *gradients

    def arguments(self, count, steps):
        batch, side = (count,) * self.is_batched, self.side
        shapes = (*batch, side, side), (*batch, side), (*batch, steps), (side, side)
        arrays = [self.rng.standard_normal((2, *shape)) for shape in shapes]
        arrays = [(x[0] + 1j * x[1] if "complex" in self.dtype else x[0]).astype(self.dtype) for x in arrays]
        if self.hard_case != "none":
            arrays[0][(count - 2,) * self.is_batched] = np.eye(side) * (np.nan if self.hard_case == "nan" else 1)
        return arrays


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_generated_code_changes_results_by_rounding_at_most(seed):
    case = RandomLoop(seed)
    sizes = [(9, 3), (5, 2), (13, 4)] if seed % 3 == 0 else [(9, 3)]
    batch = ["B"] * case.is_batched
    shapes = {"ms": [*batch, case.side, case.side], "vs": [*batch, case.side], "xs": [*batch, "T"]}
    program = opdef.function(case.__call__, shapes=shapes if sizes[1:] else None).program(*case.arguments(*sizes[0]))
    executor, reference = opdef.Executor(), opdef.Executor(optimize=False)
    for size in sizes:
        feed = dict(zip(program.feed_names, case.arguments(*size), strict=True))
        expected, expected_warnings = outcome(lambda feed=feed: reference.run(program, feed))
        with at_once(in_lanes=bool(seed % 4)), opdef.flags(num_threads=1 + seed % 2):
            found, found_warnings = outcome(lambda feed=feed: executor.run(program, feed))
            assert "# compiled" in executor.explain(program, feed)
        assert sorted(map(str, found_warnings)) == sorted(map(str, expected_warnings))
        if isinstance(expected, str):
            assert found == expected
            continue
        # A limit at a tie has about half the digits.
        tolerance = np.finfo(case.dtype).eps ** 0.45
        for ours, theirs in zip(found, expected, strict=True):
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, strict=True)
