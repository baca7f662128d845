"""Each legacy op gives what Paddle 2.6.2 gave."""

import functools

import numpy as np
import pytest

import opdef
from opdef.interop.paddle.table import READINGS
from tests.interop.paddle.calls import RESULTS
from tests.interop.paddle.cases import CASES
from tests.interop.paddle.legacy import assert_agree, run_here

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
all_results = functools.cache(lambda: dict(np.load(RESULTS)))


def recorded(case):
    return [all_results()[f"{case.name}.{index}"] for index in range(len(case.fetches))]


def test_every_legacy_op_has_a_case():
    # Paddle 2.6.2 no longer has these, which are read as their successors are.
    assert READINGS.keys() - {case.op.type for case in CASES} == {"flatten", "squeeze", "unsqueeze"}
    assert len({case.name for case in CASES}) == len(CASES)


@every_case
def test_gives_paddles_result_with_known_and_with_symbolic_dims(case, tmp_path):
    assert_agree(run_here(case.write(tmp_path), case.feed), recorded(case), 2e-6)
    try:
        results = run_here(case.write(tmp_path, symbolic=True), case.feed)
    except opdef.UnimplementedError:
        # These decide a rank or a padding by the size of their input.
        assert case.op.type in ("squeeze2", "solve") or case.op.attrs["padding_algorithm"] == "SAME"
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
