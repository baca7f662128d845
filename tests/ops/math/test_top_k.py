"""`top_k`, against Python's stable sort."""

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import gradient, run


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
def test_equal_elements_keep_their_order(rng, compute, largest, dtype):
    x = rng.integers(0, 4, (7, 3)).astype(dtype)
    values, indices = compute(lambda _: ops.top_k(x, 4, axis=0, largest=largest), 0.0)
    expected = [sorted(range(7), key=column.__getitem__, reverse=largest)[:4] for column in x.T.tolist()]
    assert indices.T.tolist() == expected
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 0), strict=True)


def test_nan_is_largest_and_the_gradient_goes_to_those_chosen():
    x = np.array([1, np.inf, np.nan, 5])
    assert run(lambda x: ops.top_k(x, 2).indices, x).tolist() == [2, 1]
    assert gradient(lambda x: ops.top_k(x, 2, largest=False).values * np.array([2, 3]), x).tolist() == [2, 0, 0, 3]


@pytest.mark.parametrize("symbolic", [False, True])
def test_more_than_there_are_is_refused(symbolic):
    with pytest.raises(opdef.InvalidArgumentError, match="k is 3, but X has only 2"):
        run(lambda x: ops.top_k(x, 3), np.ones(2), symbolic=symbolic)
