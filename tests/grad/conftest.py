import pytest

import opdef
from tests.helpers import run


def run_eagerly(function, *arrays):
    outputs = function(*(opdef.to_tensor(array, requires_grad=True) for array in arrays))
    return outputs.numpy() if isinstance(outputs, opdef.Operand) else [output.numpy() for output in outputs]


MODES = {
    "static": run,
    "symbolic": lambda function, *arrays: run(function, *arrays, symbolic=True),
    "eager": run_eagerly,
}


@pytest.fixture(params=MODES)
def compute(request):
    """`function(*arrays)` in a program with known dims, in one with unknown dims, and eagerly."""
    return MODES[request.param]


@pytest.fixture
def x():
    return opdef.to_tensor([1.0, 2.0, 3.0], requires_grad=True)
