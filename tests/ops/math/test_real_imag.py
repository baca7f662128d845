import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from opdef.core.registry import get_op
from tests.helpers import build, gradient, random, run


def parts(z):
    return ops.real(z), ops.imag(z)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_parts_of_a_feed_are_views_with_doubled_strides(rng, dtype):
    z = random(rng, (4, 6), dtype)[::-1, ::2]
    program, feed, outputs = build(parts, z)
    executor = opdef.Executor()
    for _ in ("the checked first run", "a later one"):
        real, imag = executor.run(program, feed, outputs)
        assert real.strides == imag.strides == z.strides
        assert (real.ctypes.data, imag.ctypes.data) == (z.ctypes.data, z.ctypes.data + real.itemsize)
        assert_array_equal(real + 1j * imag, z, strict=True)
        assert real.flags.writeable


def test_without_stride_kernels_the_parts_are_copies(rng):
    z = random(rng, (2, 3), "complex128")
    with opdef.flags(use_stride_kernel=False):
        real, imag = run(parts, z)
    assert_array_equal(real + 1j * imag, z)
    assert not np.shares_memory(real, z)
    assert imag.flags.c_contiguous


def test_calling_a_strided_kernel_while_the_flag_is_off_is_an_error():
    (strided,) = [kernel for kernel in get_op("imag").kernels if kernel.layout == "strided"]
    with opdef.flags(use_stride_kernel=False), pytest.raises(opdef.PreconditionNotMetError, match="use_stride_kernel"):
        strided(None, np.ones(2, complex))


@pytest.mark.parametrize("op", ["real", "imag"])
def test_a_real_input_is_refused_by_its_dtype(op):
    with pytest.raises(opdef.InvalidArgumentError, match=f"{op}: .*has dtype float32"):
        run(getattr(ops, op), np.ones(2, "float32"))


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_first_and_second_gradients(place, rng, shape):
    def loss(z):
        return ops.real(z) ** 2 * ops.imag(z)

    z = random(rng, shape, "complex128")
    assert_allclose(gradient(loss, z, place=place), 2 * z.real * z.imag + 1j * z.real**2)
    assert_allclose(gradient(lambda z: opdef.gradients(loss(z), [z])[0].real, z, place=place), 2 * z.imag + 2j * z.real)


def test_infinite_parts_stay_apart(place):
    found = run(ops.complex, np.array([1.0, np.inf, 2]), np.array([np.inf, 1, np.nan]), place=place)
    assert_array_equal(found.real, [1, np.inf, 2])
    assert_array_equal(found.imag, [np.inf, 1, np.nan])
