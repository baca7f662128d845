import functools

import numpy as np
import pytest

import opdef
from opdef.core import registry


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def forget_ops_declared_by_the_test():
    before = dict(registry._schemas)
    yield
    if registry._schemas != before:
        registry._schemas.clear()
        registry._schemas.update(before)
        registry.note_change()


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
