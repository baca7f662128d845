"""Convolution, pooling and resizing, in one file for images of many sizes."""

import itertools

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.interop.onnx.runtimes import assert_same, saved

RNG = np.random.default_rng(0)
FILTERS = RNG.standard_normal((4, 1, 3, 2))
PADDINGS = [0, "same", (1, 0), (0, 2, 1, 0)]
SIZES = [(1, 5, 5), (2, 6, 9), (0, 7, 5), (1, 10, 14), (1, 30, 7)]


def convolutions(x):
    filters = opdef.constant(FILTERS.astype(x.dtype))
    for stride, padding, dilation in itertools.product([1, (2, 3)], PADDINGS, [1, 2]):
        yield ops.conv2d(x, filters, filters[:, 0, 0, 0], stride, padding, dilation, groups=2)
        yield ops.conv2d_transpose(x, filters[:2], None, stride, padding, dilation)


def pools(x):
    for stride, padding, ceil_mode in itertools.product([1, (2, 3), 4], PADDINGS, [False, True]):
        yield ops.max_pool2d(x, (3, 2), stride, padding, ceil_mode)
        for count_padding in False, True:
            yield ops.avg_pool2d(x, (3, 2), stride, padding, ceil_mode, count_padding)


def resizings(x):
    amounts = [{"size": (1, 4)}, {"size": (21, 3)}, {"size": (x.shape[3], 2 * x.shape[2])}]
    amounts += [{"scale": scale} for scale in (2, 1.1, (2.1, 1 / 3), (0.7, 0.25))]
    for amount, mode, align in itertools.product(
        amounts, ["nearest", "bilinear", "area"], ["centers", "corners", "origins"]
    ):
        yield ops.resize2d(x, **amount, mode=mode, align=align)


@pytest.mark.parametrize("calls", [convolutions, pools, resizings])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_results_and_gradients_are_the_same_at_every_size(calls, dtype, tolerance, onnxruntime, tmp_path):
    with opdef.program_guard(program := opdef.Program()):
        x = opdef.data("x", ["N", 2, "H", "W"], dtype)
        pairs = [[result, *opdef.gradients(result**2, [x])] for result in calls(x)]
    feeds = [{"x": RNG.standard_normal((count, 2, *size)).astype(dtype)} for count, *size in SIZES]
    if calls is pools:
        feeds[-1]["x"][..., ::7, ::3] = np.nan
    for outputs in pairs:
        results = onnxruntime(saved(program, tmp_path / "m.onnx", outputs), *feeds)
        for feed, found in zip(feeds, results, strict=True):
            try:
                assert_same(found, opdef.Executor(optimize=False).run(program, feed, outputs), tolerance, floor=10)
            except AssertionError as error:
                error.add_note(f"{outputs[0].producer} with {feed['x'].shape}")
                raise
