"""Runs under ONNX Runtime's interpreter. It answers each pickle on stdin, a model's path and feeds, on stdout."""

import ctypes
import faulthandler
import pickle
import sys

import ml_dtypes
import numpy as np
import onnxruntime

BFLOAT16 = 16


def value_of(array):
    if array.dtype == ml_dtypes.bfloat16:
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view("uint16"), BFLOAT16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def array_of(value):
    if value.element_type() == BFLOAT16:
        held = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        return np.frombuffer(held, ml_dtypes.bfloat16).reshape(value.shape())
    return np.array(value.numpy())


def run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [one.name for one in session.get_inputs()]
    for feed in feeds:
        arrays = {name: np.array(feed[name], order="C") for name in names}
        values = session.run_with_ort_values(None, {name: value_of(array) for name, array in arrays.items()})
        yield list(map(array_of, values))


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        call = pickle.load(sys.stdin.buffer)
        # A loop that is written wrongly may never end.
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            answer = list(run(*call))
        except Exception as error:
            answer = str(error)
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
