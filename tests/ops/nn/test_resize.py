"""Resizing, against SciPy's interpolation."""

import numpy as np
import pytest
import scipy.ndimage

import opdef
from opdef import ops
from tests.helpers import finite_difference, gradient, run

SIZES = [(11, 4), (3, 13), (5, 7)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("align", ["centers", "corners"])
@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("bilinear", 1)])
def test_value_and_gradient_are_those_of_zoom(size, align, mode, order, rng):
    def zoomed(x):
        return scipy.ndimage.zoom(
            x, np.divide(size, x.shape), order=order, mode="nearest", grid_mode=align == "centers"
        )

    def resized(x):
        return ops.resize2d(x, size, mode=mode, align=align)

    x, weights = rng.standard_normal((5, 7)), rng.standard_normal(size)
    np.testing.assert_allclose(run(resized, x, symbolic=True), zoomed(x), atol=1e-14)
    expected = finite_difference(lambda x: np.sum(zoomed(x) * weights), x, step=1)
    np.testing.assert_allclose(gradient(lambda x: resized(x) * weights, x), expected, atol=1e-13)


def test_origins_read_at_the_index_over_the_scale(rng):
    x = rng.standard_normal((5, 10))
    positions = np.indices((7, 7)) / np.array([1.5, 0.7])[:, None, None]
    for mode, read in {"bilinear": positions, "nearest": np.floor(positions)}.items():
        found = run(lambda x, mode=mode: ops.resize2d(x, scale=(1.5, 0.7), mode=mode, align="origins"), x)
        np.testing.assert_allclose(found, scipy.ndimage.map_coordinates(x, read, order=1, mode="nearest"), atol=1e-14)


def test_area_averages_every_cell_that_is_overlapped(rng):
    x = rng.standard_normal((5, 6))
    expected = [[x[top:bottom, left : left + 3].mean() for left in (0, 3)] for top, bottom in [(0, 2), (1, 4), (3, 5)]]
    np.testing.assert_allclose(ops.resize2d(x, (3, 2), mode="area").numpy(), expected, atol=1e-15)


def test_resize2d_grad_is_the_transpose_of_the_matrix_that_resizes(rng):
    cells = np.eye(30).reshape(30, 5, 6)
    positions = np.indices((7, 4)) / np.array([1.5, 0.7])[:, None, None]
    windows = [(slice(*rows), slice(*columns)) for rows in [(0, 2), (1, 4), (3, 5)] for columns in [(0, 3), (3, 6)]]
    for attrs, resized in [
        ({"size": (7, 4)}, lambda x: scipy.ndimage.zoom(x, (7 / 5, 4 / 6), order=1, mode="nearest", grid_mode=True)),
        (
            {"scale": (1.5, 0.7), "align": "origins"},
            lambda x: scipy.ndimage.map_coordinates(x, positions, order=1, mode="nearest"),
        ),
        ({"size": (3, 2), "mode": "area"}, lambda x: np.reshape([x[window].mean() for window in windows], (3, 2))),
    ]:
        matrix = np.array([resized(cell) for cell in cells])
        weights = rng.standard_normal((2, *matrix.shape[1:]))
        expected = np.einsum("chw,bhw->bc", matrix, weights).reshape(2, 5, 6)
        np.testing.assert_allclose(ops.resize2d_grad(np.zeros((2, 5, 6)), weights, **attrs), expected, atol=1e-14)


def test_a_cell_with_no_weight_brings_no_nan():
    x = np.array([[1.0, np.inf, 3]])
    np.testing.assert_array_equal(ops.resize2d(x, (1, 5), align="corners").numpy(), [[1, np.inf, np.inf, np.inf, 3]])


@pytest.mark.parametrize(
    ("attrs", "message"),
    [({}, "either size or scale"), ({"size": (2, 2), "scale": 2.0}, "either size"), ({"scale": 0.1}, "cannot become")],
)
def test_refusals(attrs, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        ops.resize2d(np.zeros((3, 3)), **attrs)


@pytest.mark.parametrize(
    ("cells", "scale", "expected"), [(6, 1 / 3, 2), (30, 2.1, 63), (9, 2 / 3, 6), (10, 0.29999, 2)]
)
def test_a_scale_counts_as_the_fraction_that_was_meant(cells, scale, expected):
    assert run(lambda x: ops.resize2d(x, scale=scale), np.ones((cells, cells))).shape == (expected, expected)
