import numpy as np
import pytest

from opdef import ops
from tests.helpers import random
from tests.ops.linalg.derivatives import assert_derivatives


@pytest.mark.parametrize("shapes", [((2, 3), (3, 2)), ((2,), (2, 1, 3)), ((2, 2), ()), ((2, 0), (2, 2))])
def test_values_and_derivatives_match_numpy(rng, shapes):
    assert_derivatives(rng, ops.kron, np.kron, random(rng, shapes[0]), random(rng, shapes[1], "complex128"))
