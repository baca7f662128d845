"""The compiled convolution, and the rewrites that fuse other nodes into it, against the reference kernels."""

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.backends.cpu import conv, conv_layout
from tests.helpers import build, random


@pytest.fixture(params=["compiled", "composite"])
def kernels(request, monkeypatch):
    monkeypatch.setattr(conv, "_repays_compiling", lambda *_: request.param == "compiled")
    return request.param


def steps_of_agreeing_run(function, *arrays):
    program, feed, outputs = build(function, *arrays)
    executor = opdef.Executor()
    references = opdef.Executor(optimize=False).run(program, feed, outputs)
    for found, expected in zip(executor.run(program, feed, outputs), references, strict=True):
        scale = abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=30 * np.finfo(found.dtype).eps * scale, strict=True)
    return [step.kernel for step in executor.profile(program, feed, outputs)]


@pytest.mark.parametrize("kernels", ["compiled"], indirect=True)
@pytest.mark.parametrize("seed", range(6))
def test_random_convolutions(seed, kernels, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:
        # Small convolutions are then cut into bands and shared among threads, as large ones are.
        for limit in ("_BAND_BYTES", "_MIN_BAND_CELLS", "_WORK_PER_THREAD"):
            monkeypatch.setattr(conv_layout, limit, 16)
        monkeypatch.setattr(conv, "layout_of", conv.layout_of.__wrapped__)
    for _ in range(25):
        groups, inputs, outputs = rng.choice([1, 1, 2, 7, 13]), rng.choice([1, 1, 3]), rng.choice([1, 2, 4, 7, 13])
        window, stride, dilation = rng.integers(1, [[6], [4], [3]], (3, 2))
        padding = [0, "same", tuple(rng.integers(0, 4, 4))][rng.integers(3)]
        size = (window - 1) * dilation + rng.integers(1, [12, 70])
        attrs = {"stride": tuple(stride), "padding": padding, "dilation": tuple(dilation), "groups": groups}
        shapes = (rng.integers(1, 3), groups * inputs, *size), (groups * outputs, inputs, *window), groups * outputs
        x, w, bias = (random(rng, shape, "float32") for shape in shapes)
        x.flat[rng.integers(x.size, size=2)] = np.inf, np.nan
        with opdef.flags(num_threads=3):
            steps = steps_of_agreeing_run(
                lambda *given, attrs=attrs: ops.conv2d(*given, **attrs), x[..., ::-1], w, bias
            )
        assert steps == ["direct_fused_conv2d"]


CHANNELS = np.linspace(0.5, 2, 4, dtype="float32")
COLUMN = CHANNELS[:, None, None]


def normalised(y, variance=CHANNELS, **attrs):
    return ops.batch_norm(y, CHANNELS - 1, variance, -CHANNELS, CHANNELS**2, **attrs)


FUSED = {
    "batch norm": lambda y, x: ops.relu(normalised(y + COLUMN)),
    "no variance": lambda y, x: normalised(y, 0 * CHANNELS, epsilon=0.0),
    "residual": lambda y, x: ops.hard_swish(x + normalised(y)),
    "affine": lambda y, x: ops.hard_sigmoid(2 * (1 + y) + COLUMN, 0.3, 0.4),
    "clip": lambda y, x: ops.clip(y * COLUMN[None], 0, 6),
}
PARTLY_FUSED = {
    "read twice": lambda y, x: ops.relu(y) + y,
    "fetched": lambda y, x: [y, ops.relu(y)],
    "after the activation": lambda y, x: normalised(ops.relu(ops.hard_swish(y) - 1) + x),
    "scaled residual": lambda y, x: (y + x) * COLUMN,
    "per column": lambda y, x: normalised(y + CHANNELS, axis=-1),
    "norm per column": lambda y, x: normalised(y, axis=-1),
    "gate": lambda y, x: y * x,
    "more dims": lambda y, x: y + COLUMN[None, None],
    "wider dtype": lambda y, x: (y + COLUMN.astype("float64")).astype("float32"),
    "crossed bounds": lambda y, x: ops.clip(y, 1, -1),
    "one bound": lambda y, x: ops.clip(y, None, 1),
}


@pytest.mark.parametrize("name", FUSED | PARTLY_FUSED)
def test_what_follows_a_convolution(name, kernels, rng):
    x, w = random(rng, (2, 4, 4, 4), "float32"), random(rng, (4, 4, 3, 3), "float32")
    x[0, 0, 0, 0], x[1, 0, 0, 0] = np.nan, np.inf
    steps = steps_of_agreeing_run(lambda x: (FUSED | PARTLY_FUSED)[name](ops.conv2d(x, w, padding=1), x), x)
    assert (steps == ["direct_fused_conv2d"]) == (name in FUSED and kernels == "compiled")


@pytest.mark.parametrize("kernels", ["compiled"], indirect=True)
@pytest.mark.parametrize(("dtype", "threads"), [("float32", 1), ("float32", 3), ("float64", 2)])
def test_small_images_share_the_lanes_and_threads_share_the_filters(dtype, threads, kernels, rng, monkeypatch):
    monkeypatch.setattr(conv_layout, "_WORK_PER_THREAD", 16)
    monkeypatch.setattr(conv_layout, "_BAND_BYTES", 2**11)
    layouts = []

    def recorded(*call):
        layouts.append(conv_layout.layout_of.__wrapped__(*call))
        return layouts[-1]

    monkeypatch.setattr(conv, "layout_of", recorded)
    for _ in range(40):
        groups, inputs, outputs = rng.choice([1, 1, 1, 3]), rng.integers(1, 5), rng.choice([5, 61, 200])
        window, stride, dilation = rng.integers(1, [[4], [3], [3]], (3, 2))
        attrs = {"stride": tuple(stride), "padding": "same", "dilation": tuple(dilation), "groups": groups}
        x = random(rng, (rng.integers(1, 14), groups * inputs, *rng.integers(1, 7, 2)), dtype)
        w = random(rng, (groups * outputs, inputs, *window), dtype)
        x.flat[rng.integers(x.size, size=2)] = np.inf, np.nan
        with opdef.flags(num_threads=threads):
            added = random(rng, ops.conv2d(x, w, **attrs).shape, dtype)
            steps = steps_of_agreeing_run(
                lambda x, w, added, attrs=attrs: ops.relu(ops.conv2d(x, w, **attrs) + added), x, w, added
            )
        assert steps == ["direct_fused_conv2d"]
    sizes = [conv_layout.Sizes(*layout.sizes) for layout in layouts]
    assert any(1 < n.images_per_task < n.batch and n.phases > 4 for n in sizes)
    assert any(n.outputs_per_task < n.outputs and not n.input_step for n in sizes) == (threads > 1)


@pytest.mark.parametrize("kernels", ["compiled"], indirect=True)
@pytest.mark.parametrize(("size", "kernel"), [(4, "matmul"), (64, "matmul_on_one_thread")])
def test_a_small_product_beside_threaded_convolutions_leaves_blas_asleep(size, kernel, kernels, rng):
    shapes = (1, 32, size, size), (64, 32, 3, 3), (64, 100)
    with opdef.flags(num_threads=2):
        steps = steps_of_agreeing_run(
            lambda x, w, last: ops.max(ops.conv2d(x, w), (2, 3)) @ last, *(random(rng, s, "float32") for s in shapes)
        )
    assert steps[-1] == kernel


@pytest.mark.parametrize(
    ("attrs", "tiles"),
    [
        ({}, True),
        ({"size": (6, 15)}, True),
        ({"size": (7, 15)}, False),
        ({"padding": 1}, False),
        ({"dilation": 2}, False),
    ],
)
def test_a_transposed_convolution_whose_windows_tile_the_result(attrs, tiles, kernels, rng):
    x, w = random(rng, (2, 6, 3, 5), "float32"), random(rng, (6, 2, 2, 3), "float32")
    x[0, 0, 0, 0], w[0, 0, 0, 0] = np.nan, np.inf

    def enlarged(x):
        return ops.conv2d_transpose(x, w, CHANNELS, (2, 3), groups=2, **attrs)

    steps = steps_of_agreeing_run(lambda x: ops.relu(normalised(enlarged(x))), x)
    assert (steps == ["direct_fused_conv2d"]) == (tiles and kernels == "compiled")
    steps_of_agreeing_run(lambda x, y: enlarged(x) * COLUMN + enlarged(y), x, x[::-1])


def test_a_folded_parameter_may_change(kernels):
    with opdef.program_guard(opdef.Program()) as program:
        ones = np.ones((4, 1, 1, 1), "float32")
        y = normalised(ops.conv2d(opdef.data("x", [1, 1, 1, 1], "float32"), ones), opdef.parameter("v", CHANNELS))
    executor, feed = opdef.Executor(), {"x": ones[:1]}
    executor.run(program, feed, y)
    executor.scope["v"] = np.full(4, 4 - 1e-5, "float32")
    expected = (2 - CHANNELS) / 2 * -CHANNELS + CHANNELS**2
    np.testing.assert_allclose(executor.run(program, feed, y)[0].ravel(), expected, atol=1e-6)


def test_small_convolutions_are_compiled_once_a_plan_repeats_or_many_shapes_have_come(monkeypatch):
    monkeypatch.setattr(conv, "_uncompiled_shapes", set())
    monkeypatch.setattr(conv, "_MAX_UNCOMPILED_SHAPES", 4)
    ones = np.ones((1, 1, 2, 8), "float32")
    program, _, y = build(lambda x: ops.conv2d(x, ones[..., :2]), ones, symbolic=True)
    executor = opdef.Executor()

    def is_compiled(width):
        return executor.profile(program, {"x0": ones[..., :width]}, y)[0].kernel == "direct_fused_conv2d"

    assert [is_compiled(2) for _ in range(4)] == [False, False, True, True]
    # The plan that new widths share has a shape of its own.
    assert [is_compiled(width) for width in (3, 4, 6, 7)] == [False, False, True, True]
