import numpy as np
import pytest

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
