"""ONNX's own node tests, judged by its own comparison. They are one test, since building them takes seconds."""

import re

import numpy as np
import onnx
from onnx.backend.test.runner import Runner

import opdef
from tests.interop.onnx.models import arrays, as_exported, node_cases, write

TYPE_NAMES = [*onnx.TensorProto.DataType.keys(), "sequence", "optional"]


def passes(case, model, folder):
    """False if the model is refused by name. Any other error, and any wrong value, is raised."""
    try:
        program = opdef.load(write(model, folder))
    except opdef.UnimplementedError as error:
        refusal = str(error).replace(str(folder), "")
    else:
        for inputs, outputs in case.data_sets:
            found = opdef.Executor().run(program, dict(zip(program.feed_names, arrays(inputs), strict=False)))
            Runner.assert_similar_outputs(list(map(np.asarray, arrays(outputs))), found, case.rtol, case.atol)
        return True
    names = re.findall(r'op_type: "(\w+)"', str(model.graph)) + TYPE_NAMES
    assert any(name in refusal for name in names), refusal
    return False


def takes_sizes_or_axes(case):
    return any(one.type.tensor_type.elem_type == onnx.TensorProto.INT64 for one in case.model.graph.input[1:])


def test_each_case_passes_or_is_refused_by_name(tmp_path, record_property):
    passed, passed_as_exported, faults = [], 0, {}
    for case in node_cases():
        try:
            if passes(case, case.model, tmp_path):
                passed.append(case.name)
                # The cases feed their sizes and axes, which a reader treats quite differently from stored ones.
                passed_as_exported += takes_sizes_or_axes(case) and passes(case, as_exported(case), tmp_path)
        except Exception as error:
            faults[case.name] = repr(error)
    record_property("passed", f"{len(passed)} of {len(node_cases())}")
    assert faults == {}
    assert len(passed) >= 1340
    assert passed_as_exported >= 300
