"""Matrices of a chosen conditioning, and comparisons with NumPy functions and their derivatives."""

import numpy as np

import opdef
from opdef import ops
from tests.helpers import random, run

DTYPES = ["float32", "float64", "complex64", "complex128"]
DOUBLES = ["float64", "complex128"]
SCALES = [("float32", 1e-25), ("complex64", 1e20), ("float32", 1e20), ("float64", 1e200), ("complex128", 1e-200)]


def eps(dtype):
    return float(np.finfo(dtype).eps)


def wide(array):
    return np.asarray(array) * np.float64(1)


def with_singular_values(rng, shape, values, dtype="float64"):
    *batch, rows, columns = shape
    left, right = (
        np.linalg.qr(random(rng, (*batch, size, len(values)), np.result_type(dtype, float))).Q
        for size in (rows, columns)
    )
    return ((left * np.asarray(values)) @ right.mT.conj()).astype(dtype)


def conditioned(rng, shape, condition, dtype="float64"):
    return with_singular_values(rng, shape, np.geomspace(1, 1 / condition, min(shape[-2:])), dtype)


def random_batch(rng):
    return tuple(rng.integers(1, 4, rng.integers(3)))


def assert_near(found, expected, tolerance):
    """Within `tolerance` times the largest expected magnitude."""
    assert np.shape(found) == np.shape(expected)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(wide(found), expected, rtol=0, atol=tolerance * np.abs(wide(expected)).max(initial=0))


def weighted(values, weights):
    return (values * weights.conj()).real


def assert_derivatives(rng, function, reference, *arrays, step=1e-3, tolerance=1e-7):
    """First and second derivatives along random directions, against differences of a NumPy function."""
    weights = random(rng, np.shape(reference(*arrays)), np.asarray(reference(*arrays)).dtype)
    first, second = ([random(rng, array.shape, array.dtype) / 4 for array in arrays] for _ in range(2))

    def along(target, inputs, steps):
        return sum(ops.sum(weighted(g, d)) for g, d in zip(opdef.gradients(target, inputs), steps, strict=True))

    def derivatives(*inputs):
        slope = along(ops.sum(weighted(function(*inputs), weights)), inputs, first)
        return slope, along(slope, inputs, second)

    def loss(s, t):
        moved = [array + step * (s * d + t * e) for array, d, e in zip(arrays, first, second, strict=True)]
        return weighted(reference(*moved), weights).sum()

    stencil = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}
    slope = sum(c * loss(s, 0) for s, c in stencil.items()) / step
    curvature = sum(c * d * loss(s, t) for s, c in stencil.items() for t, d in stencil.items()) / step**2
    found = run(derivatives, *arrays, symbolic=True)
    np.testing.assert_allclose(found, [slope, curvature], rtol=tolerance, atol=tolerance)
