"""Chunked runs give what local ones do, however the feeds are cut and however little memory a task has."""

import dask.array as da
import numpy as np
import pytest

import opdef
from opdef import ops
from tests.backends.dask.chunked import assert_as_local, network_arrays, network_loss, on_chunks, spectral_loss
from tests.helpers import build, hermitian

CHUNKS = {
    "rows": (2, -1, -1, -1),
    "two batch dims": (2, 3, -1, -1),
    "core dims": (-1, -1, 1, 2),
    "every dim": (3, 1, 2, 2),
    "uneven and empty": ((1, 0, 4), (3, 1), -1, -1),
    "one chunk": -1,
    "NumPy": None,
}


@pytest.mark.parametrize("chunks", CHUNKS.values(), ids=CHUNKS)
def test_feeds_may_be_chunked_in_any_way(rng, chunks):
    assert_as_local(spectral_loss, hermitian(rng, (5, 4, 3, 3)), chunks=[chunks], tolerance=1e-8)


def test_a_loss_and_its_gradients_take_one_pass_over_the_chunks(rng):
    spectral = assert_as_local(spectral_loss, hermitian(rng, (6, 3, 3)), chunks=[(2, 3, 3)], tolerance=1e-8)
    network = assert_as_local(network_loss, *network_arrays(rng, 12), chunks=[(4, 5), (4, 1), None, None])
    assert spectral.count("3 blocks") == network.count("3 blocks") == 1
    assert "rechunk" not in spectral + network


def test_feeds_need_not_be_chunked_alike(rng):
    assert_as_local(network_loss, *network_arrays(rng, 12), chunks=[(5, 2), (3, 1), (3, 3), None])


def test_one_array_is_read_in_two_arrangements(rng):
    x = rng.normal(size=(5, 5))
    assert_as_local(lambda x: [x + x.T, (y := ops.exp(x)) * y.T, y @ y, x[:, :1] * x[:, 0]], x, chunks=[2])


def test_unknown_chunk_sizes_are_found_and_the_feed_is_left_alone():
    numbers = da.arange(20.0, chunks=5)
    kept = numbers[(numbers < 3) | (numbers > 12)]
    program, _, mean = build(ops.mean, np.zeros(1), symbolic=True)
    assert opdef.Executor(place="dask").run(program, {"x0": kept}, mean) == [(3 + 112) / 10]
    assert np.isnan(kept.shape[0])


def with_gradient(function):
    return lambda x: [y := function(x), *opdef.gradients(ops.sin(y), [x])]


ALONG_THE_CUT = {
    "mean": with_gradient(lambda x: ops.mean(x, 0)),
    "max": with_gradient(ops.max),
    "standardised": with_gradient(lambda x: (x - ops.mean(x, 0)) / ops.sqrt(ops.mean(x * x, 0))),
    "logsumexp": with_gradient(ops.logsumexp),
    "softmax": with_gradient(lambda x: ops.softmax(x, 0)),
    "log_softmax": with_gradient(lambda x: ops.log_softmax(x, None)),
    "norm": with_gradient(ops.norm),
    "covariance": with_gradient(lambda x: ops.eigvalsh(x.T @ x / x.shape[0])),
    "einsum": with_gradient(lambda x: ops.einsum("bi,bj->ij", x, x)),
    "differences": with_gradient(lambda x: x[1:] - x[:-1]),
    "reversed": with_gradient(lambda x: x[::-3, 1]),
    "concat": with_gradient(lambda x: ops.concat([x, x[:7]])),
    "pad": with_gradient(lambda x: ops.pad(x, [(3, 1), (0, 0)])),
    "reshape": with_gradient(lambda x: ops.reshape(x, (3, -1, 2))),
    "cumsum": with_gradient(lambda x: ops.cumsum(x, 0)),
    "sources": lambda x: [ops.zeros_like(x), x + ops.arange(0.5, 600, 1.0)[:, None], ops.arange(900, -7, -1)],
    "positions": lambda x: [ops.argmax(ops.round(x)), ops.argmin(ops.round(x), 0), ops.argmax(ops.sqrt(x + 2), 0)],
    "tests": lambda x: [ops.any(x > 3), ops.all(x > -2.5, 0), ops.sum(x > 0), (x > 2).T @ (x > 2)],
}


@pytest.mark.parametrize("function", ALONG_THE_CUT.values(), ids=ALONG_THE_CUT)
def test_ops_along_the_chunked_dim_never_need_a_column_whole(rng, function):
    x = rng.normal(size=(600, 2))
    with opdef.flags(memory_limit=x[:, 0].nbytes - 1):
        lazy = opdef.Executor(place="dask").run(*on_chunks(function, x, chunks=[(100, 2)]), return_numpy=False)
    for result, wanted in zip(da.compute(*lazy), opdef.Executor().run(*build(function, x)), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("memory_limit", [None, 1000])
def test_half_precision_is_rounded_once(memory_limit):
    # Each chunk's sum is past the largest float16, and so is the first half of the whole.
    x = np.repeat(np.array([1000, -1000, 1], "float16"), [400, 400, 5])
    arguments = on_chunks(lambda x: [ops.sum(x), x @ ops.ones_like(x), ops.mean(x)], x, chunks=[100])
    with opdef.flags(memory_limit=memory_limit):
        assert opdef.Executor(place="dask").run(*arguments) == [5, 5, np.float16(5 / 805)]


def test_a_scatter_adds_its_target_once(rng):
    arrays = rng.normal(size=4), rng.integers(4, size=9), rng.normal(size=9)
    assert_as_local(lambda *inputs: [ops.scatter_add(*inputs)], *arrays, chunks=[None, 2, 2])


def test_empty_feeds(rng):
    assert_as_local(lambda x: [ops.sum(x, 0), ops.exp(x), x.T @ x], np.zeros((0, 4)), chunks=[2])


@pytest.mark.parametrize("return_numpy", [True, False])
def test_training_follows_the_local_steps(rng, return_numpy):
    x, labels, first, second = network_arrays(rng, 12)

    def step(x, labels):
        loss = network_loss(x, labels, opdef.parameter("first", first), opdef.parameter("second", second))[0]
        return [loss, x @ opdef.parameter("idle", first), opdef.optim.Adam(0.1).minimize(loss)]

    local, chunked = opdef.Executor(), opdef.Executor(place="dask")
    program, feed, fetches = on_chunks(step, x, labels, chunks=[(5, 5), (5, 1)])
    results = [chunked.run(program, feed, fetches, return_numpy) for _ in range(3)]
    for result in results:
        for value, wanted in zip(result, local.run(program, {"x0": x, "x1": labels}, fetches), strict=True):
            assert isinstance(value, np.ndarray if return_numpy else da.Array)
            np.testing.assert_allclose(value, wanted, rtol=1e-9)
    assert chunked.scope.keys() == local.scope.keys()
    for name in local.scope:
        np.testing.assert_allclose(chunked.scope[name], local.scope[name], rtol=1e-9)
