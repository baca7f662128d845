"""Each spelling gives NumPy's values and dtypes, and the derivative that differences of NumPy's values give."""

import numpy as np
import pytest

import opdef
from opdef.core import trees
from tests.transforms.numpy_api.spellings import SPELLINGS, function_of


def assert_same(found, expected):
    found, expected = (trees.flatten(tree)[0] for tree in (found, expected))
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(theirs, np.dtype):
            assert ours == theirs
        else:
            tolerance = 1e-5 if np.result_type(theirs) in ("float32", "complex64") else 1e-11
            np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), tolerance, tolerance, strict=True)


def is_double(value):
    return getattr(value, "dtype", "") in ("float64", "complex128")


def weighted_total(tree):
    parts = [
        (x * np.cos(1 + np.arange(x.size)).reshape(x.shape)).sum() for x in filter(is_double, trees.flatten(tree)[0])
    ]
    return sum(part.real + 2 * part.imag for part in parts)


def direction_for(x, rng):
    """A symmetric matrix stays so."""
    direction = rng.standard_normal(x.shape) + (1j * rng.standard_normal(x.shape) if x.dtype.kind == "c" else 0)
    return direction + direction.T if np.array_equal(x, x.T) else direction


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling(spelling, rng):
    f, arrays = function_of(spelling)
    expected = f(*arrays)
    assert_same(opdef.function(f)(*arrays), expected)

    tensors = [opdef.to_tensor(x, requires_grad=is_double(x)) for x in arrays]
    found = f(*tensors)
    assert_same(found, expected)

    inputs = {at: direction_for(x, rng) for at, x in enumerate(arrays) if is_double(x)}
    ends = [f(*(x + step * inputs[at] if at in inputs else x for at, x in enumerate(arrays))) for step in (1e-6, -1e-6)]
    slope = (weighted_total(ends[0]) - weighted_total(ends[1])) / 2e-6
    total = weighted_total(found)
    gradients = opdef.gradients(total, [tensors[at] for at in inputs]) if getattr(total, "requires_grad", False) else []
    ours = sum(np.vdot(g.numpy(), direction).real for g, direction in zip(gradients, inputs.values(), strict=False))
    assert ours == pytest.approx(slope, rel=1e-6, abs=1e-7)


def test_linear_algebra_is_under_ops_linalg_too():
    np.testing.assert_allclose(opdef.ops.linalg.eigh([[2.0, 1], [1, 2]]).eigenvalues, [1, 3])
