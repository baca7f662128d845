import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import gradient, random, run


@pytest.fixture(params=["cpu", "strict"])
def place(request, strict_place):
    return request.param


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("indices", [1, [2, -3, 2], np.array([[0, 1], [1, 1]], "uint8"), np.zeros((2, 0), int)])
def test_take_and_scatter_add_match_numpy(rng, place, indices, axis):
    x = random(rng, (3, 2, 4), "complex64")
    taken = run(lambda x, i: ops.take(x, i, axis), x, indices, symbolic=True, place=place)
    np.testing.assert_array_equal(taken, np.take(x, indices, axis), strict=True)
    # Each element is added to itself as often as it was read.
    counts = np.bincount(np.take(np.arange(24).reshape(x.shape), indices, axis).ravel(), minlength=24).reshape(x.shape)
    added = run(lambda *xs: ops.scatter_add(*xs, axis), x, indices, taken, symbolic=True, place=place)
    np.testing.assert_allclose(added, x * (1 + counts), rtol=1e-6)
    np.testing.assert_array_equal(gradient(lambda x: ops.take(x, indices, axis), x, place=place), counts)


@pytest.mark.parametrize(("shape", "axis"), [((3, 5), 1), ((1, 2), 1), ((2, 4), 0), ((5,), None)])
def test_take_along_axis_matches_numpy(rng, place, shape, axis):
    x, indices = random(rng, (3, 4)), rng.integers(-3, 3, shape)
    result = run(lambda x, i: ops.take_along_axis(x, i, axis), x, indices, symbolic=True, place=place)
    np.testing.assert_array_equal(result, np.take_along_axis(x, indices, axis), strict=True)


def test_the_gradient_of_take_along_axis_sums_repeats_and_broadcasts():
    def picked(x):
        return ops.take_along_axis(x, [[2, 2], [0, -1]]) * [[1, 10], [100, 1000]]

    assert gradient(picked, np.zeros((1, 3)), symbolic=True).tolist() == [[100, 0, 1011]]


@pytest.mark.parametrize("index", [np.int8(3), np.int64(-4), np.uint64(2**64 - 1)])
@pytest.mark.parametrize(
    "function",
    [
        ops.take,
        ops.take_along_axis,
        lambda x, i: ops.scatter_add(x, i, 1),
        lambda x, i: opdef.gradients(ops.take(x, i), x),
        lambda x, i: opdef.gradients(ops.take_along_axis(x, i), x),
    ],
)
def test_an_index_out_of_range_is_refused_on_every_device(place, function, index):
    with pytest.raises(opdef.InvalidArgumentError, match=f"Indices holds {index}, .* out of range for a dim of size 3"):
        run(function, np.zeros(3), np.array([0, index], index.dtype), place=place)


def test_narrow_negative_indices_reach_the_end_of_a_long_dim():
    assert run(ops.take, np.arange(1000), np.array([-1, 5], "int8")).tolist() == [999, 5]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_repeats_in_half_precision_accumulate_in_float32(dtype):
    assert gradient(lambda x: ops.take(x, [1] * 4096), np.zeros(2, dtype)).tolist() == [0, 4096]


def test_scatter_add_reads_a_transposed_input_in_row_major_order_and_leaves_it_alone():
    x = np.arange(6).reshape(2, 3)
    assert run(lambda x: ops.scatter_add(x.T, [1, 1], 10), x).tolist() == [[0, 23], [1, 4], [2, 5]]
    assert x.ravel().tolist() == list(range(6))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.take(x, [0.5]), "Indices must have one of the dtypes"),
        (lambda x: ops.take(x, np.array([True, False])), "Indices must have one of the dtypes"),
        (lambda x: ops.take(x[:0], [0], 0), "out of range for a dim of size 0"),
        (lambda x: ops.take_along_axis(x, [0]), "Indices must have 2 dims"),
        (lambda x: ops.take_along_axis(x, [[0]] * 3), "do not broadcast"),
        (lambda x: ops.scatter_add(x, [0], [1, 2], 0), r"Values must broadcast to \[1, 3\]"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        run(function, np.zeros((2, 3)))
