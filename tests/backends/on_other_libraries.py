"""The tests that test_other_libraries.py runs, in a process for each library."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from opdef.core.devices import get_device
from opdef.testing import check_op
from tests.helpers import build, gradient, hermitian, random, run


@pytest.fixture(scope="module", params=["torch", "jax32", "jax64"])
def place(request):
    if request.param == "torch":
        import array_api_compat.torch as xp

        to_device, to_host = lambda array: xp.asarray(array.copy()), lambda tensor: tensor.numpy(force=True)
    else:
        import jax
        import jax.numpy as xp

        jax.config.update("jax_enable_x64", request.param == "jax64")
        jax.config.update("jax_disable_most_optimizations", True)  # Compiling is most of the time here.
        to_device, to_host = xp.array, np.asarray
    opdef.register_device(request.param, xp=xp, to_device=to_device, to_host=to_host)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_as_on_cpu(place, function, *arrays, tolerance):
    for found, expected in zip(run(function, *arrays, place=place), run(function, *arrays), strict=True):
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-4), ("complex128", 1e-11)])
def test_the_founding_ops_and_their_gradients(place, rng, dtype, tolerance):
    def everything(x):
        w, v = ops.eigh(x)
        filled = ops.fill_diagonal_tensor(x, ops.cast(w, x.dtype), dim1=1, dim2=2)
        loss = ops.sum(abs(v) ** 4) + ops.sum(ops.dot(filled, x).imag * x[..., 0].real) + ops.sum(abs(ops.eig(x)[0]))
        return loss, w, filled, *opdef.gradients(loss, [x])

    assert_as_on_cpu(place, everything, hermitian(rng, (2, 3, 3), dtype), tolerance=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_a_small_network_trains(place, rng, dtype, tolerance):
    images, filters, weights = (random(rng, shape, dtype) / 2 for shape in [(4, 2, 6, 6), (3, 2, 3, 3), (27, 5)])

    def losses(place):
        def network(x):
            padded = ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
            hidden = ops.max_pool2d(ops.relu(ops.conv2d(padded, opdef.parameter("filters", filters))), 2)
            logits = ops.reshape(hidden[..., ::-1], (4, 27)) @ opdef.parameter("weights", weights)
            loss = -ops.mean(ops.log_softmax(logits)[:, 1])
            return [loss, opdef.optim.SGD(0.05).minimize(loss)]

        executor, arguments = opdef.Executor(place), build(network, images)
        return [executor.run(*arguments)[0] for _ in range(3)], executor.scope["filters"]

    (found, trained), (expected, right) = losses(place), losses("cpu")
    assert found[2] < found[0]
    assert_allclose(found, expected, rtol=10 * tolerance)
    assert_allclose(trained, right, atol=tolerance, strict=True)


def test_negative_steps_in_a_slice_and_in_a_feed(place):
    x = np.arange(5, dtype="float32")
    assert run(lambda x: x[::-2] * 2, x, place=place).tolist() == [8, 4, 0]
    assert run(lambda x: x * 2, x[::-2], place=place).tolist() == [8, 4, 0]
    assert gradient(lambda x: x[:1:-2] ** 2, x, place=place).tolist() == [0, 0, 4, 0, 8]


def test_a_sum_needs_no_host(place):
    with opdef.flags(host_fallback=False):
        assert run(ops.sum, np.ones((3, 4), "float32"), place=place) == 12


@pytest.mark.parametrize(
    ("op", "words"), [("inv", "singular"), ("solve", "singular"), ("cholesky", "not positive definite")]
)
def test_a_bad_matrix_gets_the_error_that_it_gets_on_the_cpu(place, op, words):
    x = np.array([np.eye(2), [[1, 2], [2, 4]]], "float32")
    with pytest.raises(opdef.InvalidArgumentError, match=rf"the matrix at batch index \[1\] is {words}"):
        run(getattr(ops, op), *[x] * (2 if op == "solve" else 1), place=place)


def test_64_bits_are_never_narrowed(place):
    assert run(lambda x: (x + 2.0**-40) - x, np.ones(1), place=place).tolist() == [2.0**-40]
    assert run(lambda x: x + 1, np.array([2**40]), place=place).tolist() == [2**40 + 1]
    assert run(ops.sum, np.full(4, 2**30, "int32"), place=place) == 2**32
    assert run(lambda x: ops.cast(x, "float64") + 1, np.float32([2**24]), place=place).tolist() == [2**24 + 1]


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32", "complex64"])
def test_powers_of_zero(place, dtype):
    assert run(ops.pow, np.zeros(3, dtype), np.array([0, 1, 64], dtype), place=place).tolist() == [1, 0, 0]


@pytest.mark.parametrize("op", ["real", "fill_diagonal_tensor"])
def test_the_checker_runs_there(place, op):
    assert check_op(op, place=place, quick=True, order=0).passed["layout"]
    assert set(get_device(place).native_dtypes) >= {np.dtype("float32"), np.dtype("complex64")}
