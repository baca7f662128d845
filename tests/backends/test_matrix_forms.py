"""The generated forms of matrix ops by themselves: in lanes and alone, and with nothing left to the reference."""

import os

import numpy as np
import pytest
import scipy.linalg

from opdef import ops
from opdef.ops.linalg.det import Cofactors
from opdef.ops.linalg.expm import ExpmDerivative
from tests.backends.lanes import DTYPES, assert_close, tolerance
from tests.backends.one_form import run_form
from tests.helpers import random, run

pytest.importorskip("llvmlite")

EVERY_CASE = os.environ.get("OPDEF_TEST_EVERY_FORM")


def cases(*shapes):
    """Each shape in some dtype and width, or on request in all."""
    kinds = [(dtype, lanes) for lanes in (8, 1) for dtype in DTYPES]
    usual = [("float64", 8), ("complex128", 1), ("float32", 1), ("complex64", 8)]
    chosen = [(shape, *kind) for k, shape in enumerate(shapes) for kind in (kinds if EVERY_CASE else [usual[k % 4]])]
    return pytest.mark.parametrize(("shape", "dtype", "lanes"), chosen, ids=str)


def tied_and_singular(rng, shape, dtype):
    """Three of each kind, after three random ones."""
    x, identity = random(rng, (3, *shape), dtype), np.eye(*shape) + np.zeros((3, 1, 1))
    rank_one = x[:, :, :1] * x[:, :1].conj() if shape[0] != shape[1] else x[:, :, :1] * x[:, :, :1].mT.conj()
    sparse = np.round(x) * (rng.random(x.shape) < 0.2)
    kinds = [x, 0 * x, identity, 1 + 0 * x, rank_one, rank_one + 1e-3 * identity, sparse, identity * np.round(x.real)]
    return np.concatenate(kinds).astype(dtype)


def alone(op, *arrays, **options):
    """The form's results, none of which it refers. One more entry, which is not finite, must give NaN."""
    spoiled = [np.concatenate([x, x[:1]]) for x in arrays]
    spoiled[0][-1, -1, -1] = np.inf
    outputs, referred, _ = run_form(op, *spoiled, **options)
    assert not referred.any(), np.flatnonzero(referred)
    assert all(np.isnan(x[-1]).all() for x in outputs)
    return [x[:-1] for x in outputs] if len(outputs) > 1 else outputs[0][:-1]


def assert_orthonormal(columns):
    gram = columns.mT.conj() @ columns
    assert_close(gram, np.broadcast_to(np.eye(gram.shape[-1], dtype=gram.dtype), gram.shape))


@cases((3, 3), (2, 2), (6, 6), (4, 4), (17, 17), (5, 5), (1, 1))
def test_eigh(rng, shape, dtype, lanes):
    x = tied_and_singular(rng, shape, dtype)
    x = x + x.mT.conj()
    w, v = alone(ops.eigh, np.tril(x), lanes=lanes)
    assert_close(w, np.linalg.eigvalsh(x))
    assert_close(alone(ops.eigvalsh, np.triu(x), UPLO="U", lanes=lanes), w)
    assert_close(v * w[:, None] @ v.mT.conj(), x)
    assert_orthonormal(v)
    assert_close(v[:9], run(ops.eigh, x[:9], optimize=False)[1], 10 * tolerance(dtype))


@cases((3, 3), (2, 3), (7, 7), (5, 2), (4, 9), (1, 1), (4, 3))
def test_svd(rng, shape, dtype, lanes):
    x, count, is_full = tied_and_singular(rng, shape, dtype), min(shape), abs(shape[0] - shape[1]) == 1
    u, s, vh = alone(ops.svd, x, full_matrices=is_full, lanes=lanes)
    assert_close(s, np.linalg.svdvals(x))
    assert_close(alone(ops.svdvals, x, lanes=lanes), s)
    assert_close(u[..., :count] * s[:, None] @ vh[:, :count], x)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    for found, expected in zip((u, s, vh), run(lambda a: ops.svd(a, is_full), x[:9], optimize=False), strict=True):
        assert_close(found[:9], expected, 10 * tolerance(dtype))


@cases((4, 4), (3, 3), (7, 7), (2, 2), (1, 1))
def test_eig(rng, shape, dtype, lanes):
    x = np.concatenate([random(rng, (9, *shape), dtype), tied_and_singular(rng, shape, dtype)[[3, 6, 21, 22]]])
    x[0] *= np.logspace(-3, 0, shape[0])[:, None] * np.logspace(-1, 0, shape[0])
    for found, expected in zip(alone(ops.eig, x, lanes=lanes), run(ops.eig, x, optimize=False), strict=True):
        assert_close(found, expected, 20 * tolerance(dtype))


def minors(x):
    size = x.shape[-1]
    rest = [np.delete(np.arange(size), k) for k in range(size)]
    table = [[(-1) ** (i + j) * np.linalg.det(x[:, rest[i]][..., rest[j]]) for j in range(size)] for i in range(size)]
    return np.moveaxis(table, -1, 0)


@cases((3, 3), (2, 2), (4, 4), (6, 6), (1, 1))
def test_determinants_and_cofactors(rng, shape, dtype, lanes):
    x, size = tied_and_singular(rng, shape, dtype), shape[0]
    x[1, 0] = x[1, -1]
    wide = x.astype(complex)
    norm = np.linalg.norm(wide, 2, (1, 2))
    sign, logarithm = alone(ops.slogdet, x, lanes=lanes)
    for found in alone(ops.det, x, lanes=lanes), sign * np.exp(logarithm):
        assert (abs(found - np.linalg.det(wide)) <= tolerance(dtype) * norm**size).all()
    error = abs(alone(Cofactors.call, x, lanes=lanes) - minors(wide)).max((1, 2))
    assert (error <= tolerance(dtype) * np.maximum(abs(minors(wide)).max((1, 2)), 1e-3 * norm ** (size - 1))).all()


@cases((3, 3), (2, 2), (4, 4), (5, 5))
def test_the_derivative_of_the_cofactors(rng, shape, dtype, lanes):
    x = tied_and_singular(rng, shape, dtype)[: None if shape[0] < 4 else 3]
    direction, roots = random(rng, x.shape, dtype), np.exp(2j * np.pi * np.arange(8) / 8)
    # The mean over a circle picks out one coefficient of a polynomial.
    expected = np.mean([minors(x + root * direction) / root for root in roots], 0)
    found = alone(lambda a, e: Cofactors.call(a, [e]), x, direction, lanes=lanes)
    np.testing.assert_allclose(found, expected, atol=50 * tolerance(dtype))


@cases((2, 2), (3, 1), (9, 4), (4, 4), (1, 2))
def test_systems(rng, shape, dtype, lanes):
    size = shape[0]
    a, b = np.linalg.qr(random(rng, (11, size, size), dtype)).Q * 2, random(rng, (11, *shape), dtype)
    assert_close(alone(ops.solve, a, b, lanes=lanes), np.linalg.solve(a, b))
    assert_close(alone(ops.inv, a, lanes=lanes), np.linalg.inv(a))
    a = a + a.mT.conj() + 5 * np.eye(size, dtype=dtype)
    assert_close(alone(ops.cholesky, a, upper=True, lanes=lanes), np.linalg.cholesky(a, upper=True))
    found = alone(ops.solve_triangular, a, b, trans="C", lower=True, lanes=lanes)
    assert_close(found, np.linalg.solve(np.triu(a), b))


@cases((3, 3), (4, 2), (2, 6), (7, 5), (1, 1))
def test_qr(rng, shape, dtype, lanes):
    x, mode = tied_and_singular(rng, shape, dtype), "complete" if shape[0] == 4 else "reduced"
    x = np.delete(x, range(18, 21), 0)
    q, r = alone(ops.qr, x, mode=mode, lanes=lanes)
    assert_close(q @ r, x)
    assert_orthonormal(q)
    for found, expected in zip((q, r), np.linalg.qr(x, mode), strict=True):
        assert_close(found[:9], expected[:9], 10 * tolerance(dtype))


@cases((3, 3), (8, 8), (5, 5), (2, 2), (1, 1))
def test_expm_and_its_derivative(rng, shape, dtype, lanes):
    x = tied_and_singular(rng, shape, dtype)
    x[:3] *= np.array([1e-3, 0.1, 4])[:, None, None]
    direction = random(rng, x.shape, dtype)
    pairs = zip(x.astype(complex), direction.astype(complex), strict=True)
    expected = np.stack([scipy.linalg.expm_frechet(*pair) for pair in pairs], 1)
    values, slopes = (expected if x.dtype.kind == "c" else expected.real).astype(dtype)
    assert_close(alone(ops.expm, x, lanes=lanes), values)
    assert_close(alone(ExpmDerivative.call, x, direction, lanes=lanes), slopes)
