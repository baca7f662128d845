"""The layers that formats share, beside plain loops and SciPy."""

import numpy as np
import pytest
from scipy import ndimage, special

import opdef
from opdef.interop.layers.boxes import suppress
from opdef.interop.layers.norms import group_norm
from opdef.interop.layers.recurrent import gru_cell, lstm_cell, over_time
from opdef.interop.layers.sampling import grid_sample


def run(function, *arrays):
    return opdef.function(function)(*arrays)


@pytest.mark.parametrize("reverse", [False, True])
def test_an_lstm_with_peepholes_stops_at_each_length(reverse, rng):
    xs, weights, peeps, lengths = rng.normal(size=(4, 3, 8)), rng.normal(size=(8, 2)), rng.normal(size=6), [4, 0, 2]
    xs[2:, 2], first = np.nan, rng.normal(size=(2, 3, 2))
    outputs, last = np.zeros((4, 3, 2)), first.copy()
    for row, length in enumerate(lengths):
        h, c = first[:, row]
        for t in range(length)[:: -1 if reverse else 1]:
            i, o, f, new = np.split(xs[t, row] + weights @ h, 4)
            c = special.expit(f + peeps[4:] * c) * c + special.expit(i + peeps[:2] * c) * np.tanh(new)
            outputs[t, row] = h = special.expit(o + peeps[2:4] * c) * np.tanh(c)
        last[:, row] = h, c

    def layer(xs, weights, peeps, first, lengths):
        return over_time(lstm_cell(weights, "iofc", peepholes=peeps), list(first), xs, lengths, reverse)

    found = run(layer, xs, weights, peeps, first, np.array(lengths))
    np.testing.assert_allclose(found[0], outputs, atol=1e-14)
    np.testing.assert_allclose(found[1], last, atol=1e-14)


@pytest.mark.parametrize("reset_last", [False, True])
def test_a_gru_resets_before_or_after_its_weights(reset_last, rng):
    x, h, weights, bias = (rng.normal(size=shape) for shape in [6, 2, (6, 2), 6])
    update, reset = np.split(special.expit(x + weights @ h + bias)[:4], 2)
    recalled = reset * (weights[4:] @ h + bias[4:]) if reset_last else weights[4:] @ (reset * h) + bias[4:]
    (found,) = run(lambda x, h, w, b: gru_cell(w, b, "urc", reset_last=reset_last)(x, [h]), x, h, weights, bias)
    np.testing.assert_allclose(found, update * h + (1 - update) * np.tanh(x[4:] + recalled))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("padding", "corners", "theirs"),
    [
        ("zeros", True, "grid-constant"),
        ("border", False, "nearest"),
        ("reflection", True, "mirror"),
        ("reflection", False, "reflect"),
    ],
)
def test_volumes_are_sampled_as_scipy_does(mode, padding, corners, theirs, rng):
    x, grid = rng.normal(size=(1, 1, 3, 4, 5)), rng.uniform(-2.5, 2.5, (1, 4, 5, 6, 3))
    unit, sizes = (grid[0, ..., ::-1] + 1) / 2, np.array(x.shape[2:])
    points = np.moveaxis(unit * (sizes - 1) if corners else unit * sizes - 0.5, -1, 0)
    expected = ndimage.map_coordinates(x[0, 0], points, order=int(mode == "linear"), mode=theirs)
    found = run(lambda x, grid: grid_sample(x, grid, mode, padding, corners), x, grid)
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-13)


def test_cubic_sampling_has_the_weights_of_keys_kernel():
    spike, halfway = np.array([[[0.0, 0, 1, 0, 0]]]), np.array([[[-0.75], [-0.25], [0], [0.75]]])
    found = run(lambda x, grid: grid_sample(x, grid, "cubic", "zeros", True), spike, halfway)
    np.testing.assert_allclose(found.ravel(), [-3 / 32, 19 / 32, 1, -3 / 32])


def test_each_group_is_normalised_by_itself(rng):
    x, scale = rng.normal(size=(2, 6, 5)), rng.normal(size=6)
    rows = x.reshape(2, 3, 10)
    expected = ((rows - rows.mean(-1, keepdims=True)) / rows.std(-1, keepdims=True)).reshape(x.shape) * scale[:, None]
    np.testing.assert_allclose(run(lambda x, scale: group_norm(x, 3, scale, None, 0.0), x, scale), expected)


@pytest.mark.parametrize("limit", [0, 3, 40])
def test_suppression_is_greedy_in_each_list(limit, rng):
    low = rng.uniform(0, 2, (2, 3, 30, 2))
    boxes, candidates = np.concatenate([low, low + 1], -1), rng.random((2, 3, 30)) < 0.8
    candidates[0, 1] = False
    expected = np.zeros_like(candidates)
    for *which, at in np.argwhere(candidates):
        kept = low[tuple(which)][expected[tuple(which)]]
        shared = np.prod(np.maximum(1 - abs(kept - low[(*which, at)]), 0), -1)
        expected[(*which, at)] = len(kept) < limit and (shared / (2 - shared) <= 0.3).all()
    np.testing.assert_array_equal(run(lambda *given: suppress(*given, 0.3, limit), boxes, candidates), expected)
