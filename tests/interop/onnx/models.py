"""ONNX models from text, and the package's own node cases."""

import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import opdef


def parse(text, opset=21, **stored):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in stored.items())
    return model


def write(model, folder):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def run(path, **feed):
    return opdef.Executor().run(opdef.load(path), feed)


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return [case for case in load_model_tests(kind="node") if "_expanded" not in case.name]


def arrays(values):
    return [onnx.numpy_helper.to_array(one) if isinstance(one, onnx.TensorProto) else one for one in values]


def as_exported(case):
    """The case as models have such a node: the first input has symbolic dims, and the others are stored."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    first, *others = model.graph.input
    for at, dim in enumerate(first.type.tensor_type.shape.dim):
        # Whether a dim is empty must be known where the maximum of nothing is asked for.
        if dim.dim_value:
            dim.dim_param = f"d{at}"
    for declared, array in zip(others, arrays(case.data_sets[0][0])[1:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), declared.name))
    return model
