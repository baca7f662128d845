"""Seeded random programs, in which ONNX Runtime's own rewrites meet what the writer emits."""

import numpy as np
import pytest

import opdef
from tests.interop.onnx.runtimes import assert_same, saved
from tests.runtime.test_random_exact_programs import random_program
from tests.runtime.test_random_programs import PROGRAMS, RandomProgram


def compare(program, feed, fetches, tolerance, runtime, folder):
    (found,) = runtime(saved(program, folder / "m.onnx", fetches), feed)
    for ours, right in zip(found, opdef.Executor(optimize=False).run(program, feed, fetches), strict=True):
        assert_same([ours], [right], tolerance, floor=float(np.abs(right[np.isfinite(right)]).max(initial=1)))


@pytest.mark.filterwarnings("ignore:ONNX cannot hold what opdef does")
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_results_and_gradients_differ_by_rounding_at_most(seed, onnxruntime, tmp_path):
    case = RandomProgram(seed)
    compare(case.program, case.feed, case.fetches, 5000 * np.finfo(case.dtype).eps, onnxruntime, tmp_path)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_ops_that_round_in_one_way_only_give_equal_results(seed, onnxruntime, tmp_path):
    compare(*random_program(np.random.default_rng(seed)), 0, onnxruntime, tmp_path)
