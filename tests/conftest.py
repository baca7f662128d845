import functools
import gc
from collections import deque

import array_api_strict
import numpy as np
import pytest

import opdef
from opdef.backends.cpu.codegen import calls
from opdef.backends.cpu.regions import tie_count
from opdef.core import jit, registry
from opdef.files import entries
from opdef.runtime.passes import stretches
from tests.helpers import run

# Graphs are many small objects in cycles. It is quickest to look at them once, when their test is over.
gc.set_threshold(1_000_000)
# Many tests need the same subroutines.
calls.recent_subroutines = deque()


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_logfinish():
    gc.collect()
    # What outlives a test is left out of later collections.
    gc.freeze()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def forget_ops_declared_by_the_test():
    registry.load_built_ins()
    rewrites = [schema.rewrites for schema in registry._schemas.values()]
    tables = (registry._schemas, registry._newer_built_ins, entries._readers, *rewrites)
    before = [(table, dict(table)) for table in tables]
    yield
    for table, contents in before:
        if table != contents:
            table.clear()
            table.update(contents)
            registry.note_change()


@pytest.fixture(scope="session")
def strict_place():
    """A device that refuses host arrays, and whatever the array API standard does not require."""
    device, host = array_api_strict.Device("device1"), array_api_strict.Device("CPU_DEVICE")
    opdef.register_device(
        "strict",
        xp=array_api_strict,
        to_device=lambda array: array_api_strict.asarray(array, device=device),
        to_host=lambda array: np.asarray(array.to_device(host)),
    )
    return "strict"


@pytest.fixture
def compiled(monkeypatch):
    """Code is generated however small the work."""
    monkeypatch.setattr(jit, "PATIENCE", 0)
    monkeypatch.setattr(jit, "CALL_SECONDS", 0)


@pytest.fixture
def searching(monkeypatch):
    """Generated code finds limits at ties from the first tie on."""
    monkeypatch.setattr(tie_count, "COMPILE_SECONDS", 0)


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(jit, "has_llvm", lambda: False)


@pytest.fixture(params=["compiled", "uncompiled"])
def code(request):
    request.getfixturevalue(request.param)


@pytest.fixture
def small_pieces(monkeypatch):
    """Stretches form on small arrays, and have several pieces."""
    monkeypatch.setattr(stretches, "PIECE_BYTES", 512)
    monkeypatch.setattr(stretches, "MIN_ELEMENTWISE_BYTES", 64)
    monkeypatch.setattr(stretches, "MIN_MATRIX_BYTES", 64)


@functools.cache
def why_no_gpu():
    try:
        opdef.Executor(place="gpu")
    except opdef.PreconditionNotMetError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    return request.param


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
