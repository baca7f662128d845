"""First and second derivatives along random directions, against differences of a NumPy or SciPy reference."""

import itertools

import numpy as np

import opdef
from opdef import ops
from tests.helpers import random, run

STEP = 1e-3
STENCIL = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}


def listed(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def pairing(tensors, arrays):
    """The real inner product of some tensors with as many arrays."""
    return sum(ops.sum((tensor * array.conj()).real) for tensor, array in zip(tensors, arrays, strict=True))


def inner(first, second):
    return sum(np.vdot(a, b).real for a, b in zip(first, second, strict=True))


def assert_derivatives(rng, function, reference, *arrays, hermitian=False, symbolic=True):
    """Values, gradients and Hessian products of a loss that is not linear in the outputs."""

    def direction(array):
        values = random(rng, array.shape, array.dtype) / 4
        return (values + values.mT.conj()) / 2 if hermitian and array.ndim > 1 and array.shape[-1] > 1 else values

    expected = listed(reference(*arrays))
    weights = [random(rng, np.shape(output), np.result_type(output)) for output in expected]
    first, second = ([direction(array) for array in arrays] for _ in range(2))

    def reference_loss(s, t):
        moved = (array + s * a + t * b for array, a, b in zip(arrays, first, second, strict=True))
        return np.sin(inner(listed(reference(*moved)), weights) / 4)

    def derivatives(*inputs):
        outputs = listed(function(*inputs))
        gradients = opdef.gradients(ops.sin(pairing(outputs, weights) / 4), inputs)
        return [*gradients, *opdef.gradients(pairing(gradients, first), inputs), *outputs]

    results, count = run(derivatives, *arrays, symbolic=symbolic), len(arrays)
    for output, value in zip(results[2 * count :], expected, strict=True):
        np.testing.assert_allclose(output, value, atol=1e-11)

    slope = sum(c * reference_loss(s * STEP, 0) for s, c in STENCIL.items()) / STEP
    pairs = itertools.product(STENCIL.items(), repeat=2)
    curvature = sum(c * d * reference_loss(s * STEP, t * STEP) for (s, c), (t, d) in pairs) / STEP**2
    found = inner(results[:count], first), inner(results[count : 2 * count], second)
    np.testing.assert_allclose(found, [slope, curvature], rtol=1e-7, atol=1e-7)
    if hermitian:
        np.testing.assert_allclose(results[0], results[0].mT.conj(), atol=1e-11)


def each(function):
    """A SciPy function of one matrix, over a batch."""

    def batched(*arrays):
        if arrays[0].ndim == 2:
            return function(*arrays)
        results = [batched(*entries) for entries in zip(*arrays, strict=True)]
        return tuple(map(np.stack, zip(*results, strict=True))) if isinstance(results[0], tuple) else np.stack(results)

    return batched
