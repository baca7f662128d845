"""Each legacy op gives what Paddle 2.6.2 gave."""

import functools

import numpy as np
import pytest

import opdef
from opdef.interop.paddle.table import READINGS
from tests.interop.paddle.calls import RESULTS, floats
from tests.interop.paddle.cases import CASES
from tests.interop.paddle.legacy import assert_agree, meta, op, run_here, write_graph

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
all_results = functools.cache(lambda: dict(np.load(RESULTS)))


def recorded(case):
    return [all_results()[f"{case.name}.{index}"] for index in range(len(case.fetches))]


def test_every_legacy_op_has_a_case():
    # Paddle 2.6.2 no longer has these, which are read as their successors are.
    assert READINGS.keys() - {case.op.type for case in CASES} == {"flatten", "squeeze", "unsqueeze", "pad2d"}
    assert len({case.name for case in CASES}) == len(CASES)


@every_case
def test_gives_paddles_result_with_known_and_with_symbolic_dims(case, tmp_path):
    assert_agree(run_here(case.write(tmp_path), case.feed), recorded(case), 2e-6)
    try:
        results = run_here(case.write(tmp_path, symbolic=True), case.feed)
    except opdef.UnimplementedError:
        # These decide a rank or a padding by the size of their input.
        by_type = case.op.type in ("squeeze2", "solve", "gather_nd")
        by_list = case.feed.keys() & {"Shape", "ShapeTensor", "RepeatTimes", "StartsTensor"}
        assert by_type or by_list or case.op.attrs["padding_algorithm"] == "SAME"
    else:
        assert_agree(results, recorded(case), 2e-6)


@every_case
def test_paddle_still_gives_the_recorded_result(case, paddle, tmp_path):
    assert_agree(paddle.run(case.write(tmp_path), case.feed), recorded(case), 1e-6)


@every_case
def test_gives_that_result_again_when_it_is_written(case, run_file, tmp_path):
    program, again = opdef.load(case.write(tmp_path)), tmp_path / "again.pdmodel"
    if case.op.attrs.get("strides") == [3, 3]:
        with pytest.raises(opdef.UnimplementedError, match="a window that lies wholly in the padding"):
            opdef.save(program, again)
    else:
        opdef.save(program, again)
        assert_agree(run_file(again, case.feed), recorded(case), 2e-6)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_pad2d_lists_top_bottom_left_right(mode, tmp_path):
    images, padding = floats(1, 2, 5, 6), op("pad2d", "X=x", "Out=y", paddings=[2, 0, 1, 3], mode=mode, pad_value=0.5)
    graph = write_graph(tmp_path / "m.pdmodel", [padding], {"x": meta(1, 2, -1, -1)}, ["y"])
    fill = {"constant_values": 0.5} if mode == "constant" else {}
    assert_agree(run_here(graph, {"x": images}), [np.pad(images, [(0, 0), (0, 0), (2, 0), (1, 3)], mode, **fill)], 0)


@pytest.mark.parametrize("height", [2, 3, 4])
@pytest.mark.parametrize("by_factor", [False, True])
def test_a_symbolic_result_dim_of_one_takes_the_first_cell(height, by_factor, run_file, tmp_path):
    how = {"interp_method": "bilinear", "align_corners": False, "align_mode": 0}
    if by_factor:
        graph = [op("bilinear_interp_v2", "X=x", "Out=y", **how, scale=np.array([0.5, 1], "float32"))]
    else:
        graph = [
            op("shape", "Input=like", "Out=size"),
            op("bilinear_interp_v2", "X=x OutSize=size", "Out=y", **how),
        ]
    path = write_graph(tmp_path / "m.pdmodel", graph, {"x": meta(1, 1, -1, 1), "like": meta(-1, 1)}, ["y"])
    feed = {"x": np.arange(1, height + 1, dtype="float32").reshape(1, 1, -1, 1), "like": floats(height // 2, 1)}
    np.testing.assert_array_equal(run_file(path, feed)[0].ravel(), [1.5, 3.5] if height == 4 else [1])


def test_sizes_are_scaled_in_float32(run_file, tmp_path):
    resize, path = op("nearest_interp", "X=x", "Out=y", interp_method="nearest", scale=2.1), tmp_path / "m.pdmodel"
    (result,) = run_file(write_graph(path, [resize], {"x": meta(1, 1, 30, 10)}, ["y"]), {"x": floats(1, 1, 30, 10)})
    assert result.shape == (1, 1, 62, 21)
    with pytest.raises(opdef.UnimplementedError, match=r"scale 2\.1 needs a known image size"):
        opdef.load(write_graph(path, [resize], {"x": meta(1, 1, -1, -1)}, ["y"]))
