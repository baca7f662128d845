import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from tests.helpers import gradient, random, run

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64", "complex128"]


def filled_by_index(x, y, offset, dim1, dim2):
    out = x.copy()
    plane = np.moveaxis(out, (dim1, dim2), (-2, -1))
    for k in range(y.shape[-1]):
        plane[..., k + max(-offset, 0), k + max(offset, 0)] = y[..., k]
    return out


@pytest.mark.parametrize("offset", [-9, -2, 0, 1, 4, 10**12])
def test_every_pair_of_dims(place, rng, offset):
    x = np.asfortranarray(random(rng, (2, 4, 3)))
    for dim1, dim2 in [*itertools.permutations(range(3), 2), (-1, 0)]:
        expected = np.diagonal(x, min(offset, 99), dim1, dim2)
        y = random(rng, expected.shape)

        def both(x, y, dims=(dim1, dim2)):
            return ops.fill_diagonal_tensor(x, y, offset, *dims), ops.diagonal(x, offset, *dims)

        filled, read = run(both, x, y, place=place, symbolic=True)
        assert_array_equal(filled, filled_by_index(x, y, offset, dim1, dim2))
        assert_array_equal(read, expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_row_8d_in_every_dtype(place, dtype):
    x, y = np.zeros((2, 3), dtype), np.ones(1, dtype)
    found = run(lambda x, y: ops.fill_diagonal_tensor(x, y, offset=2), x, y, place=place)
    assert_array_equal(found, np.array([[0, 0, 1], [0, 0, 0]], dtype), strict=True)
    assert not x.any()


def test_row_8e_both_inputs_get_a_gradient(place):
    dx, dy = gradient(ops.fill_diagonal_tensor, np.ones((2, 2)), np.ones(2), place=place)
    assert_array_equal(dx, [[0, 1], [1, 0]])
    assert_array_equal(dy, [1, 1])


def test_second_gradient(place, rng):
    def first(x, y):
        dx, dy = opdef.gradients(ops.fill_diagonal_tensor(x, y, -1) ** 3, [x, y])
        return ops.sum(dx) + ops.sum(dy)

    x, y = random(rng, (3, 2)), random(rng, 2)
    dx, dy = gradient(first, x, y, place=place)
    assert_allclose(dx, 6 * x * (1 - np.eye(3, 2, -1)))
    assert_allclose(dy, 6 * y)


@pytest.mark.parametrize(
    ("y", "attrs", "message"),
    [
        (np.ones((4, 3)), {}, r"Y must have shape \[4, 2\] .* but it has shape \[4, 3\]"),
        (np.ones((4, 2)), {"dim1": 1, "dim2": -2}, "dim1 and dim2 must differ"),
        (np.ones((4, 2)), {"dim2": 3}, "dim2 3 is out of range"),
        (np.ones((4, 2), "float32"), {}, "mixed dtypes"),
    ],
)
def test_refusals(y, attrs, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        run(lambda x, y: ops.fill_diagonal_tensor(x, y, **attrs), np.ones((2, 3, 4)), y)
