"""The Fourier transforms, against NumPy's own implementation and the definition."""

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import random, run
from tests.ops.linalg.derivatives import assert_derivatives

REAL_INPUT = ("rfft", "ihfft", "rfftn")


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("arguments", [{}, {"n": 3, "norm": "ortho"}, {"n": 8, "axis": 0, "norm": "forward"}])
def test_values_and_derivatives_along_one_dim(rng, name, arguments):
    x = random(rng, (3, 4), "float64" if name in REAL_INPUT else "complex128")
    ours, theirs = getattr(ops, name), getattr(np.fft, name)
    assert_derivatives(rng, lambda x: ours(x, **arguments), lambda x: theirs(x, **arguments), x)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize("arguments", [{}, {"s": (5, 2), "axes": (2, 0), "norm": "ortho"}, {"axes": (0, 1)}])
def test_several_dims(rng, name, arguments):
    x = random(rng, (3, 4, 3), "float64" if name in REAL_INPUT else "complex128")
    expected = getattr(np.fft, name)(x, **arguments)
    np.testing.assert_allclose(getattr(ops, name)(x, **arguments).numpy(), expected, atol=1e-13, strict=True)


def test_the_transform_of_an_impulse_is_a_wave():
    np.testing.assert_allclose(run(ops.fft, np.eye(5)[1]), np.exp(-2j * np.pi * np.arange(5) / 5), atol=1e-15)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32", "complex64"])
def test_dtypes_are_numpys(dtype):
    x = np.array([1, 0, 1], dtype)
    np.testing.assert_allclose(run(ops.fft, x), np.fft.fft(x), atol=1e-3, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.rfft(np.ones(2, complex)), "takes a real input"),
        (lambda: ops.irfft(np.ones(1)), "at least one point"),
        (lambda: ops.fft(np.ones(2), n=-2), "at least one point|negative"),
        (lambda: ops.hfft(np.ones(2), norm="unit"), "norm"),
        (lambda: ops.fftn(np.ones((2, 2)), s=[2], axes=[0, 1]), "one length in s for each"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        call()
