import pytest

import opdef
from tests.helpers import run


@pytest.fixture(params=["arrays", "function", "static", "symbolic", "eager"])
def evaluate(request):
    return {
        "arrays": lambda f, *arrays: f(*arrays),
        "function": lambda f, *arrays: opdef.function(f)(*arrays),
        "static": run,
        "symbolic": lambda f, *arrays: run(f, *arrays, symbolic=True),
        "eager": lambda f, *arrays: f(*map(opdef.to_tensor, arrays)).numpy(),
    }[request.param]
