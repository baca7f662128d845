"""Runs a function on chunked and on whole arrays."""

import dask.array as da
import numpy as np

import opdef
from tests.helpers import build


def on_chunks(function, *arrays, chunks):
    """A program for `function`, its feed as Dask arrays, and its outputs. `chunks` has an entry for each array."""
    program, feed, outputs = build(function, *arrays)
    pairs = zip(feed.items(), chunks, strict=True)
    return program, {name: x if cut is None else da.from_array(x, cut, name=False) for (name, x), cut in pairs}, outputs


def assert_as_local(function, *arrays, chunks, tolerance=1e-10):
    """Returns the plan."""
    executor, arguments = opdef.Executor(place="dask"), on_chunks(function, *arrays, chunks=chunks)
    expected = opdef.Executor(optimize=False).run(*build(function, *arrays))
    for result, wanted in zip(executor.run(*arguments), expected, strict=True):
        assert (type(result), result.shape, result.dtype) == (np.ndarray, wanted.shape, wanted.dtype)
        np.testing.assert_allclose(result.astype(complex), wanted.astype(complex), rtol=tolerance, atol=tolerance)
    return executor.explain(*arguments)


def spectral_loss(x):
    w, v = opdef.ops.eigh(x)
    loss = opdef.ops.mean(w * w) + opdef.ops.sum(v * v * np.arange(9.0).reshape(3, 3))
    return loss, w, *opdef.gradients(loss, [x])


def network_loss(x, labels, first, second):
    scores = opdef.ops.log_softmax(opdef.ops.tanh(x @ first) @ second)
    loss = -opdef.ops.mean(opdef.ops.take_along_axis(scores, labels, axis=1))
    return loss, *opdef.gradients(loss, [first, second])


def network_arrays(rng, rows):
    return rng.normal(size=(rows, 5)), rng.integers(3, size=(rows, 1)), rng.normal(size=(5, 4)), rng.normal(size=(4, 3))
