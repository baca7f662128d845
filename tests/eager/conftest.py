import pytest

import opdef


@pytest.fixture
def x():
    return opdef.to_tensor([1.0, 2.0, 3.0], requires_grad=True)
