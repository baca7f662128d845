import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opdef.backends.cpu.codegen.control import assign
from opdef.backends.cpu.codegen.entry import Compiled
from opdef.backends.cpu.codegen.transposing import put_out, taken_in
from tests.backends.one_form import to_lanes
from tests.helpers import random


@pytest.mark.parametrize(
    ("dtype", "count", "lanes"),
    [
        ("float64", 2, 8),
        ("float64", 9, 4),
        ("float32", 4, 16),
        ("float32", 7, 2),
        ("float32", 23, 8),
        ("complex64", 9, 8),
        ("complex128", 3, 4),
        ("int16", 11, 8),
        ("bool", 15, 16),
        ("bool", 19, 4),
    ],
)
def test_entries_go_into_the_lanes_and_come_back(rng, dtype, count, lanes):
    x = 1000 * random(rng, (lanes, count), "complex128")
    x = x.real > 0 if dtype == "bool" else (x if "complex" in dtype else x.real).astype(dtype)
    in_lanes, back = np.zeros_like(to_lanes(x, lanes)), np.zeros_like(x)

    def emit(caller):
        source, target = (
            caller.data(at).array([count], dtype).but(lanes=lanes, lane_stride=x.strides[0]) for at in (0, 2)
        )
        copy = taken_in(source)
        assign(caller.data(1).array([count], dtype, lanes=lanes), copy)
        put_out(target, copy)

    Compiled(emit, lanes)((x, in_lanes, back))
    assert_array_equal(in_lanes, to_lanes(x, lanes), strict=True)
    assert_array_equal(back, x, strict=True)
