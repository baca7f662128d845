"""What is particular to the GPU. The founding ops' own tests run on it too, through the `place` fixture."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from opdef.core import registry
from opdef.core.devices import get_device
from opdef.testing import check_op
from tests.helpers import build, hermitian, random, run

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize(("count", "size"), [(1_000_000, 3), (100_000, 9)])
@pytest.mark.parametrize("optimize", [True, False])
def test_more_matrices_than_cusolver_takes_at_once(rng, optimize, count, size):
    x = hermitian(rng, (count, size, size))
    x[-2, 1, 0] = np.nan

    def results(x):
        w, v = ops.eigh(x)
        return w, v, opdef.gradients(w * w, [x])[0]

    w, v, gradient = run(results, x, place="gpu", optimize=optimize)
    assert all(np.isnan(part[-2]).all() for part in (w, v, gradient))
    x, w, v, gradient = (np.delete(part, -2, axis=0) for part in (x, w, v, gradient))
    assert_allclose(x @ v, v * w[:, None, :], atol=1e-13)
    assert_allclose(gradient, 2 * x, atol=1e-13)


@pytest.mark.parametrize("op_type", [schema.type for schema in registry.all_ops()])
def test_every_op_passes_the_checker(op_type):
    fallbacks = get_device("gpu").fallbacks
    fallbacks.clear()
    assert check_op(op_type, place="gpu", quick=True).passed["kernels agree"]
    assert not fallbacks


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_dot_of_more_than_two_to_the_31_elements(cupy, dtype):
    length = 2**31 + 1000
    if cupy.cuda.Device().mem_info[0] < 6 * length:
        pytest.skip("needs 13 GB of GPU memory")
    x = cupy.zeros(length, dtype)
    for index, value in {0: 2, 2**31 - 1: 3, 2**31: 4, length - 1: 5}.items():
        x[index] = value
    with opdef.program_guard(opdef.Program()) as program:
        data = opdef.data("x", ["N"], dtype)
        fetches = [ops.dot(data, data), ops.dot(data, data[::-1])]
    assert opdef.Executor("gpu").run(program, {"x": x}, fetches) == [4 + 9 + 16 + 25, 2 * 2 * 5]


def test_feeds_and_results_stay_on_the_device_and_parts_are_views(cupy, rng):
    z = random(rng, (4, 6), "complex64")
    program, _, outputs = build(lambda z: (ops.real(z), ops.imag(z)), z)
    feed = {"x0": cupy.asarray(z)}
    executor = opdef.Executor("gpu")
    real, imag = executor.run(program, feed, outputs, return_numpy=False)
    assert (real.data.ptr, imag.data.ptr) == (feed["x0"].data.ptr, feed["x0"].data.ptr + 4)
    assert real.strides == imag.strides == z.strides
    assert "copy" not in executor.explain(program, feed, outputs, return_numpy=False)


def test_the_founding_ops_and_their_gradients_need_no_host(rng):
    def everything(x):
        w, v = ops.eigh(x)
        filled = ops.fill_diagonal_tensor(x, ops.cast(w, x.dtype))
        loss = ops.sum(abs(v) ** 4) + ops.sum(ops.dot(filled, x).imag) + ops.sum(abs(ops.eig(x)[0]))
        return loss, opdef.gradients(loss, [x])[0]

    x = random(rng, (3, 3), "complex128")
    with opdef.flags(host_fallback=False):
        found = run(everything, x, place="gpu")
    for part, expected in zip(found, run(everything, x), strict=True):
        assert_allclose(part, expected, atol=1e-11)


def test_a_gpu_array_fed_to_the_cpu_is_refused_by_name(cupy):
    program, _, out = build(ops.exp, np.ones(2))
    with pytest.raises(opdef.InvalidArgumentError, match="feed 'x0'"):
        opdef.Executor().run(program, {"x0": cupy.ones(2)}, [out])
