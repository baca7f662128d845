"""Matrices of a chosen conditioning, and comparisons relative to a result's size."""

import numpy as np

from tests.helpers import random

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
