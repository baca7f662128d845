"""A graph is read by the rules of the release that wrote it, with the attrs that release has."""

import itertools

import numpy as np
import pytest

from tests.interop.paddle.calls import floats
from tests.interop.paddle.legacy import FROM_PADDLE_3, assert_agree, meta, op, run_here, write_graph

V1_8, V2_6, V3_0, V3_1, V3_2, V3_3 = 1_008_005, 2_006_002, 3_000_000, 3_001_001, 3_002_002, 3_003_001


@pytest.fixture(params=["here", "in Paddle 3"])
def run_file(request):
    return run_here if request.param == "here" else request.getfixturevalue("paddle3").run


def result_of(one, x, version, folder, run=run_here, fetch="y"):
    feeds = {"x": meta(*[-1] * x.ndim, dtype=x.dtype)}
    return run(write_graph(folder / "m.pdmodel", [one], feeds, [fetch], version=version), {"x": x})[0]


def test_a_graph_that_paddle_3_exported(run_file):
    x = floats(2, 3, 4, 4)
    pooled = x.reshape(2, 3, 2, 2, 2, 2).max((3, 5))
    constants = [np.array([2**53 + 1, 2]), np.array([True, False]), np.float32([0.1, 2])]
    expected = [x[:, ::-1], x[:, :, 2::-2], np.argsort(x), np.cumprod(x, 1), pooled, *constants]
    assert_agree(run_file(FROM_PADDLE_3, {"x": x}), expected, 1e-6)


@pytest.mark.parametrize("size", [4, -1], ids=["known", "symbolic"])
def test_paddle_3_slices_as_python_does(size, run_file, tmp_path):
    bounds = [-(2**31), -5, -4, -1, 0, 2, 2**31 - 1]
    spans = dict(enumerate(itertools.product(bounds, bounds, [-2, -1, 2])))
    graph = [
        op("strided_slice", "Input=x", f"Out=y{n}", axes=[0], starts=[a], ends=[b], strides=[step], infer_flags=[1])
        for n, (a, b, step) in spans.items()
    ]
    path = write_graph(tmp_path / "m.pdmodel", graph, {"x": meta(size)}, [f"y{n}" for n in spans], version=V3_0)
    x = floats(4)
    assert_agree(run_file(path, {"x": x}), [x[slice(*span)] for span in spans.values()], 0)


HALVES, ROW = np.float32([0.5, 1.5, -2.5]), np.arange(10, dtype="float32").reshape(1, 1, 1, 10)
NEAREST = {"interp_method": "nearest", "align_corners": False}
CHANGES = [
    (op("nearest_interp", "X=x", "Out=y", scale=1.6, **NEAREST), ROW[..., :3], V2_6, [0, 0, 1, 2], V3_0, [0, 0, 1, 1]),
    (op("round", "X=x", "Out=y"), HALVES, V3_0, [1, 2, -3], V3_1, [0, 2, -2]),
    (
        op("strided_slice", "Input=x", "Out=y", axes=[0], starts=[2], ends=[-1], strides=[-1], infer_flags=[1]),
        HALVES,
        V2_6,
        HALVES[::-1],
        V3_0,
        [],
    ),
    (
        op("nearest_interp_v2", "X=x", "Out=y", scale=np.float32([1, 0.7]), **NEAREST),
        ROW,
        V3_2,
        [0, 1, 2, 4, 5, 7, 8],
        V3_3,
        [0, 1, 2, 4, 5, 7],
    ),
]


@pytest.mark.parametrize(("one", "x", "earlier", "old", "later", "new"), CHANGES, ids=[row[0].type for row in CHANGES])
def test_a_rule_changes_with_the_release(one, x, earlier, old, later, new, run_file, tmp_path):
    path = write_graph(tmp_path / "old.pdmodel", [one], {"x": meta(*x.shape)}, ["y"], version=earlier)
    np.testing.assert_array_equal(run_here(path, {"x": x})[0].ravel(), old)
    np.testing.assert_array_equal(result_of(one, x, later, tmp_path, run_file).ravel(), new)


def test_equality_is_tighter_from_paddle_3_1(run_file, tmp_path):
    graph, feed = [op("equal", "X=x Y=zero", "Out=y")], {"x": np.float32([1e-9, 1e-16]), "zero": np.float32([0, 0])}
    for version, run, expected in [(V3_0, run_here, [True, True]), (V3_1, run_file, [False, True])]:
        path = write_graph(tmp_path / "m.pdmodel", graph, dict.fromkeys(feed, meta(2)), ["y"], version=version)
        assert run(path, feed)[0].tolist() == expected


@pytest.mark.parametrize(
    ("one", "x", "expected"),
    [
        (op("relu", "X=x", "Out=y", use_onednn=False, onednn_data_type=""), [-1, 2], [0, 2]),
        (op("round", "X=x", "Out=y", decimals=-1), [14, 25], [10, 20]),
        (op("cumprod", "X=x", "Out=y", dim=0, exclusive=False, reverse=True), [2, 3, 4], [24, 12, 4]),
        (op("argsort", "X=x", "Out=s Indices=y", descending=True, stable=True), [1, 2, 1, 2], [1, 3, 0, 2]),
        (
            op("max_pool2d_with_index", "X=x", "Out=y Mask=m", ksize=[1, 2], strides=[1, 2], ceil_mode=True),
            [[[[1, 2, 3]]]],
            [2, 3],
        ),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_attrs_that_paddle_3_added(one, x, expected, run_file, tmp_path):
    assert result_of(one, np.float32(x), V3_3, tmp_path, run_file).ravel().tolist() == expected


def test_attrs_of_paddle_1_8(tmp_path):
    x, rows = floats(3, 2, 2), np.array([2, 0])
    for_servers = {"trainer_id": 0, "height_sections": [], "epmap": [], "table_names": [], "slot": 0}
    graph = [
        op("gather", "X=x Index=rows", "Out=gathered", overwrite=True),
        op("lookup_table_v2", "W=table Ids=rows", "Out=looked_up", **for_servers),
        op("flip", "X=x", "Out=flipped", dims=[0]),
        op("trace", "Input=x", "Out=traces", offset=0, dim1=-2, dim2=-1),
    ]
    feeds = {"x": meta(3, 2, 2), "table": meta(3, 2), "rows": meta(2, dtype="int64")}
    fetches = ["gathered", "looked_up", "flipped", "traces"]
    path = write_graph(tmp_path / "m.pdmodel", graph, feeds, fetches, version=V1_8)
    expected = [x[rows], x[rows, 0], x[::-1], np.trace(x, 0, 1, 2)]
    assert_agree(run_here(path, {"x": x, "table": x[:, 0], "rows": rows}), expected, 1e-6)
