"""Convolution and its transpose, against SciPy."""

import numpy as np
import pytest
import scipy.signal

import opdef
from opdef import ops
from tests.helpers import finite_difference, gradient, run

# The image's and the filters' shapes, the attrs, and the padding at the top, bottom, left and right.
CALLS = [
    ((2, 3, 5, 6), (4, 3, 3, 2), {}, (0, 0, 0, 0)),
    ((1, 4, 7, 5), (6, 2, 3, 3), {"groups": 2, "stride": (2, 1), "padding": (1, 2)}, (1, 1, 2, 2)),
    ((1, 3, 6, 7), (6, 1, 2, 3), {"groups": 3, "dilation": (3, 2), "padding": (0, 1, 2, 0)}, (0, 1, 2, 0)),
    ((2, 2, 6, 5), (1, 2, 3, 4), {"stride": 2, "padding": "same"}, (0, 1, 1, 2)),
    ((1, 2, 4, 4), (2, 2, 2, 3), {"dilation": (1, 2), "padding": "same"}, (0, 1, 2, 2)),
    ((1, 1, 2, 2), (2, 1, 1, 1), {"padding": 2}, (2, 2, 2, 2)),
]
every_call = pytest.mark.parametrize(("images", "filters", "attrs", "sides"), CALLS)


def correlated(x, filters, sides, stride=1, dilation=1, groups=1, padding=None):
    (down, across), gaps = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    spread = np.zeros((*filters.shape[:2], *((np.array(filters.shape[2:]) - 1) * gaps + 1)))
    spread[..., :: gaps[0], :: gaps[1]] = filters
    parts = np.split(np.pad(x, [(0, 0), (0, 0), sides[:2], sides[2:]]), groups, 1)
    planes = [
        scipy.signal.correlate(parts[index * groups // len(filters)], one[None], "valid", "direct")
        for index, one in enumerate(spread)
    ]
    return np.concatenate(planes, 1)[..., ::down, ::across]


@every_call
@pytest.mark.parametrize("symbolic", [False, True])
def test_conv2d(images, filters, attrs, sides, symbolic, rng):
    x, w, bias = (rng.standard_normal(shape) for shape in (images, filters, filters[0]))
    found = run(lambda x: ops.conv2d(x, w, bias, **attrs), x, symbolic=symbolic)
    np.testing.assert_allclose(found, correlated(x, w, sides, **attrs) + bias[:, None, None], atol=1e-12)


@every_call
def test_the_transpose_and_the_gradients_are_adjoints(images, filters, attrs, sides, rng):
    x, w = rng.standard_normal(images), rng.standard_normal(filters)
    y = rng.standard_normal(correlated(x, w, sides, **attrs).shape)
    dx = finite_difference(lambda x: np.sum(correlated(x, w, sides, **attrs) * y), x, step=1)
    dw = finite_difference(lambda w: np.sum(correlated(x, w, sides, **attrs) * y), w, step=1)

    def transposed(w):
        return ops.conv2d_transpose(y, w, size=images[2:], **attrs)

    np.testing.assert_allclose(run(transposed, w), dx, atol=1e-12)
    np.testing.assert_allclose(gradient(lambda w: transposed(w) * x, w), dw, atol=1e-12)
    np.testing.assert_allclose(gradient(lambda w: ops.conv2d(x, w, **attrs) * y, w), dw, atol=1e-12)
    np.testing.assert_allclose(gradient(lambda x: ops.conv2d(x, w, **attrs) * y, x, symbolic=True), dx, atol=1e-12)


def test_the_transpose_at_its_default_size_is_a_full_convolution_of_the_spread_image(rng):
    x, w, spread = rng.standard_normal((3, 4)), rng.standard_normal((3, 2)), np.zeros((5, 7))
    spread[::2, ::2] = x
    found = ops.conv2d_transpose(x[None, None], w[None, None], [0.5], stride=2).numpy()
    np.testing.assert_allclose(found[0, 0], scipy.signal.convolve(spread, w) + 0.5, atol=1e-12)


def test_half_precision_accumulates_in_float32():
    ones = np.ones((1, 4096, 1, 1), "float16")
    assert ops.conv2d(ones, ones).numpy().item() == 4096


@pytest.mark.parametrize(
    ("filters", "attrs", "message"),
    [
        ((2, 3, 1, 1), {}, r"X has 4 channels, but Filter \[2, 3, 1, 1\] with groups=1 takes 3"),
        ((3, 2, 1, 1), {"groups": 2}, "3, is not a multiple of groups, 2"),
        ((1, 4, 3, 3), {"dilation": 3}, r"does not fit in an image of \[5, 5\]"),
        ((1, 4, 0, 3), {}, "the window of Filter is empty"),
        ((1, 4, 3, 3), {"padding": -1}, "padding"),
    ],
)
def test_refusals(filters, attrs, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        ops.conv2d(np.zeros((1, 4, 5, 5)), np.zeros(filters), **attrs)
