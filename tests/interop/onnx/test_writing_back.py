"""ONNX's own node tests, loaded and saved again: ONNX Runtime gives their results from the written files."""

import re

import numpy as np
from onnx.backend.test.runner import Runner

import opdef
from tests.interop.onnx.models import arrays, node_cases, write
from tests.interop.onnx.runtimes import saved

# ONNX Runtime's own LogSoftmax and Gelu lose the tiny float32 values that these are about.
ROUNDED_AWAY = re.compile(r"small_(log_probability|loss)_float32|geglu_tanh")


def test_each_case_that_loads_is_written_back_or_refused_by_name(onnxruntime, tmp_path):
    passed, refused, faults = 0, {}, {}
    for case in node_cases():
        try:
            program = opdef.load(write(case.model, tmp_path))
        except opdef.UnimplementedError:
            continue
        try:
            path = saved(program, tmp_path / "back.onnx")
            for inputs, outputs in case.data_sets:
                (found,) = onnxruntime(path, dict(zip(program.feed_names, arrays(inputs), strict=False)))
                Runner.assert_similar_outputs(list(map(np.asarray, arrays(outputs))), found, case.rtol, case.atol)
            passed += 1
        except Exception as error:
            (refused if "have no ONNX form" in str(error) else faults)[case.name] = str(error)
    assert {name: fault for name, fault in faults.items() if not ROUNDED_AWAY.search(name)} == {}
    assert passed >= 1300, refused
