"""Random nodes against ONNX Runtime. OPDEF_TEST_RANDOM_PROGRAMS sets how many of each kind."""

import os

import numpy as np
import onnx
import pytest

from tests.interop.onnx.models import run, write
from tests.interop.onnx.random_nodes import MAKERS, random_model


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPDEF_TEST_RANDOM_PROGRAMS", 60))))
@pytest.mark.parametrize("make", MAKERS)
def test_a_node_gives_what_onnx_runtime_does(onnxruntime, make, seed, tmp_path):
    model, feed = random_model(make, seed)
    path = write(model, tmp_path)
    for found, expected in zip(run(path, **feed), *onnxruntime(path, feed), strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4, err_msg=onnx.printer.to_text(model), strict=True)
