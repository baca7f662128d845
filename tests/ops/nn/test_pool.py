"""Pooling and sliding windows, against NumPy's window views."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from opdef import ops
from tests.helpers import gradient, run

# For images of 6 by 7: the attrs, the padding as numpy.pad takes it, and the cells that ceil_mode adds after that.
CALLS = [
    ({"window": (2, 3), "stride": (2, 3)}, [(0, 0), (0, 0)], (0, 0)),
    ({"window": (3, 3), "stride": (2, 1), "padding": 1}, [(1, 1), (1, 1)], (0, 0)),
    ({"window": (3, 2), "stride": (2, 2), "padding": (0, 2, 1, 0)}, [(0, 2), (1, 0)], (0, 0)),
    ({"window": (3, 4), "stride": (2, 3), "padding": 1, "ceil_mode": True}, [(1, 1), (1, 1)], (1, 1)),
    ({"window": (3, 3), "stride": (2, 2), "padding": "same"}, [(0, 1), (1, 1)], (0, 0)),
]


@pytest.mark.parametrize(("attrs", "padding", "added"), CALLS)
@pytest.mark.parametrize("symbolic", [False, True])
def test_pools(attrs, padding, added, symbolic, rng):
    def windows(fill):
        padded = np.pad(x, [(0, 0), *padding], constant_values=fill)
        padded = np.pad(padded, [(0, 0), (0, added[0]), (0, added[1])], constant_values=np.nan)
        return sliding_window_view(padded, attrs["window"], (1, 2))[:, :: attrs["stride"][0], :: attrs["stride"][1]]

    def pools(x):
        return [ops.max_pool2d(x, **attrs), ops.avg_pool2d(x, **attrs), ops.avg_pool2d(x, **attrs, count_padding=True)]

    x = rng.standard_normal((2, 6, 7)) - 3
    largest, mean, mean_with_padding = run(pools, x, symbolic=symbolic)
    np.testing.assert_array_equal(largest, np.nanmax(windows(np.nan), (3, 4)))
    np.testing.assert_allclose(mean, np.nanmean(windows(np.nan), (3, 4)), rtol=1e-14)
    np.testing.assert_allclose(mean_with_padding, np.nanmean(windows(0), (3, 4)), rtol=1e-14)


def test_the_stride_is_the_window_by_default_and_nan_wins():
    found = ops.max_pool2d([[1.0, 2, 3, np.nan, 9], [5, 0, 7, 8, 9]], 2).numpy()
    np.testing.assert_array_equal(found, [[5, np.nan]])


def test_tied_cells_share_the_gradient():
    found = gradient(lambda x: ops.max_pool2d(x, 2), np.array([[3.0, 1], [3, 2]]))
    np.testing.assert_array_equal(found, [[0.5, 0], [0.5, 0]])


def test_unfold2d_takes_the_windows_that_fold2d_adds_up(rng):
    x, sliding = rng.standard_normal((5, 6)), {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}

    def windows(image, fill):
        padded = np.pad(image, [(1, 1), (0, 0)], constant_values=fill)
        return sliding_window_view(padded, (3, 3))[::2, :, :, ::2].transpose(2, 3, 0, 1)

    np.testing.assert_array_equal(ops.unfold2d(x, **sliding, window=(3, 2), fill=7.0).numpy(), windows(x, 7))
    cells = windows(np.arange(30).reshape(5, 6), 30)
    values = rng.standard_normal(cells.shape)
    expected = np.bincount(cells.ravel(), values.ravel())[:30].reshape(5, 6)
    np.testing.assert_allclose(ops.fold2d(values, **sliding, size=(5, 6)).numpy(), expected, atol=1e-14)
