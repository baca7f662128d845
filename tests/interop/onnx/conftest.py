import contextlib
import os

import pytest

from tests.interop.onnx.runtimes import OnnxRuntime, run_reference


@pytest.fixture(scope="session")
def onnxruntime():
    name = "OPDEF_TEST_ONNXRUNTIME_PYTHON"
    interpreter = os.environ.get(name) or pytest.skip(f"{name} does not name an interpreter that has ONNX Runtime")
    with contextlib.closing(OnnxRuntime(interpreter)) as process:
        yield process


@pytest.fixture(params=["reference", "ONNX Runtime"])
def runtime(request):
    return run_reference if request.param == "reference" else request.getfixturevalue("onnxruntime")
