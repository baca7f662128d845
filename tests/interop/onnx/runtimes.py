"""Two ways to run an ONNX file that owe nothing to opdef. Each takes feeds, and gives the outputs for each."""

import pickle
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import opdef


class OnnxRuntimeError(Exception):
    pass


class OnnxRuntime:
    """ONNX Runtime in a process of its own, which is started again if it crashes."""

    def __init__(self, interpreter):
        self._command = [interpreter, "-I", str(Path(__file__).with_name("onnxruntime_side.py"))]
        self._process = None

    def __call__(self, path, *feeds):
        self._process = self._process or subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        pickle.dump((str(path), feeds), self._process.stdin)
        self._process.stdin.flush()
        try:
            answer = pickle.load(self._process.stdout)
        except EOFError:
            self.close()
            raise OnnxRuntimeError("ONNX Runtime crashed") from None
        if isinstance(answer, str):
            raise OnnxRuntimeError(answer)
        return answer

    def close(self):
        if self._process:
            self._process.communicate()
        self._process = None


def run_reference(path, *feeds):
    evaluator = ReferenceEvaluator(onnx.load(path))
    with warnings.catch_warnings(action="ignore"):
        return [list(map(np.asarray, evaluator.run(None, dict(feed)))) for feed in feeds]


def saved(program, path, *args, **kwargs):
    """Save a model, and have ONNX's checker infer every type and shape in it."""
    opdef.save(program, path, *args, **kwargs)
    onnx.checker.check_model(path, full_check=True)
    return path


def assert_same(found, expected, tolerance, floor=1.0):
    """The same dtypes and shapes, and each value within `tolerance` of its own size plus `floor`."""
    assert [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape) for x in expected]
    for ours, theirs in zip(found, expected, strict=True):
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), tolerance, tolerance * floor)
