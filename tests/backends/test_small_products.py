import numpy as np
import pytest

from opdef import ops
from tests.backends.lanes import COUNT, DTYPES, assert_as_reference, assert_close, tuned
from tests.helpers import random


def whole_numbers(rng, shape, dtype):
    """Their products and sums are exact, in any order."""
    return np.round(4 * random(rng, shape, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((COUNT, 3, 3), (COUNT, 3, 3)),
        ((COUNT, 1, 2), (COUNT, 2, 1)),
        ((COUNT, 4, 2), (2, 3)),
        ((3, 1, 2, 4), (COUNT, 4, 4)),
        ((COUNT, 2, 3), (3,)),
        ((3,), (COUNT, 3, 2)),
        ((COUNT, 20, 1), (COUNT, 1, 9)),
        ((COUNT, 1, 11), (COUNT, 11, 5)),
    ],
)
def test_matmul(rng, dtype, left, right):
    x, y = whole_numbers(rng, left, dtype), whole_numbers(rng, right, dtype)
    np.testing.assert_array_equal(tuned("matmul", ops.matmul, x, y), x @ y, strict=True)


@pytest.mark.parametrize("product", [lambda x, y: x.mT @ y, lambda x, y: x @ y.mT, lambda x, y: x.mT @ y.mT])
def test_transposes_are_read_in_place(rng, product):
    x, y = whole_numbers(rng, (2, COUNT, 4, 4), "float64")
    np.testing.assert_array_equal(tuned("transposed_matmul", product, x, y), product(x, y))


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda x: x.mT,
        lambda x: x[::-1, ::-1],
        lambda x: x[..., ::-1, :],
        lambda x: x[:, ::2, :3, :3],
        lambda x: x.transpose(1, 0, 3, 2),
        lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_any_layout_of_memory(rng, layout, dtype):
    x = layout(whole_numbers(rng, (2, COUNT, 4, 4), dtype))
    np.testing.assert_array_equal(tuned("matmul", lambda a: a @ a, x), x @ x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_and_infinity_spread_as_in_numpy(rng, dtype):
    x, y = whole_numbers(rng, (2, COUNT, 3, 3), dtype)
    x[1, 0, 0], x[2, 1, 1], x[3], y[2, 1, 0] = np.nan, np.inf, np.finfo(dtype).max, 0
    y[3] = abs(y[3])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(tuned("matmul", ops.matmul, x, y), x @ y)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_infinities_come_out_as_from_the_reference(rng, dtype):
    x, y = random(rng, (2, COUNT, 3, 3), dtype)
    x[1, 0, 0], y[20, 1, 2] = np.inf, complex(1, -np.inf)
    assert_as_reference("matmul", ops.matmul, x, y)
    assert_as_reference("transposed_matmul", lambda a, b: a @ b.mT, x, y)
    assert_as_reference("dot", ops.dot, x, y)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_that_is_split_over_threads(rng, threads):
    x = whole_numbers(rng, (20011, 2, 3), "float64")
    np.testing.assert_array_equal(tuned("transposed_matmul", lambda a: a @ a.mT, x, threads=threads), x @ x.mT)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1, 3, 15])
def test_dot_of_short_rows(rng, dtype, length):
    x, y = whole_numbers(rng, (2, 2, COUNT, length), dtype)
    np.testing.assert_array_equal(tuned("dot", ops.dot, x, y), (x * y).sum(-1), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(17000, 16), (3, 101, 1001), (7, 40001)])
def test_dot_of_long_rows(rng, dtype, shape):
    x, y = rng.uniform(0, 1, (2, *shape)).astype(dtype)
    x[..., -1] = 1000
    expected = (x.astype(np.longdouble) * y).sum(-1).astype(dtype)
    assert_close(tuned("dot", ops.dot, x, y), expected, 16 * np.finfo(dtype).eps, core_dims=0)
    assert_close(tuned("dot", ops.dot, x[..., ::-1], y[..., ::-1]), expected, 1e-3, core_dims=0)
    x.flat[0], y.flat[-1] = np.inf, np.nan
    found = tuned("dot", ops.dot, x, y)
    assert (np.isfinite(found).sum(), np.isnan(found.flat[-1])) == (max(0, found.size - 2), True)
