import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from tests.helpers import build, run

EDGES = [0.0, -0.0, 0.3, -7, 1e-30, -1e30, 1e-44, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "reference", "dropped"),
    [
        *[(lambda x, p=p: x**p, lambda x, p=p: x**p, "pow") for p in (1, 2, 3, 4, -1)],
        (lambda x: 1 * -x * 1, np.negative, "multiply"),
        (lambda x: -x / 1, np.negative, "divide"),
        (lambda x: -ops.stop_gradient(x), np.negative, "stop_gradient"),
        (lambda x: -ops.match_shape(x, x), np.negative, "match_shape"),
    ],
)
def test_a_cheaper_form_keeps_zeros_infinities_and_nan(function, reference, dropped, dtype):
    x = np.array(EDGES, dtype)
    with np.errstate(all="ignore"):
        expected = reference(x)
    found = run(function, x)
    assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps, strict=True)
    assert_array_equal(np.signbit(found[:-1]), np.signbit(expected[:-1]))
    assert f"{dropped}(" in opdef.Executor(optimize=False).explain(*build(function, x))
    assert f"{dropped}(" not in opdef.Executor().explain(*build(function, x))


def test_a_shape_that_does_not_match_is_still_refused():
    with pytest.raises(opdef.InvalidArgumentError, match="match_shape"):
        run(ops.match_shape, np.ones(2), np.ones(3), symbolic=True)
