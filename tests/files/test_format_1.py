"""Files that the first release wrote. Every later one must open them: never edit or regenerate them."""

import math
from pathlib import Path

import numpy as np
import pytest

import opdef
from tests.helpers import with_spectrum

SAMPLES = Path(__file__).parents[1] / "graph" / "format_1"


@pytest.mark.parametrize("name", ["dtypes", "gradient", "training", "typed"])
def test_it_has_no_errors(name):
    assert [problem for problem in opdef.validate(SAMPLES / f"{name}.json") if problem.severity == "error"] == []


def test_gradient(rng):
    x = with_spectrum(rng, [[0, 2, 4]], "complex128")
    program = opdef.load(SAMPLES / "gradient.json")
    loss, gradient = opdef.Executor().run(program, {"x": np.triu(x)})
    assert loss == pytest.approx((2**2 + 4**2) / 2)
    np.testing.assert_allclose(gradient, x, atol=1e-12)
    assert (program.ops[0].is_backward, program.ops[-1].is_backward) == (False, True)


def test_dtypes():
    program = opdef.load(SAMPLES / "dtypes.json")
    results = opdef.Executor().run(program)
    for name, result in zip(program.fetch_names[:15], results, strict=False):
        assert result.dtype.name == name
        assert result.tolist() == ([[0, 1, 1], [1, 1, 1]] if name == "bool" else [[0, 1, 2], [3, 4, 5]])
    scalars = [float(np.float32(0.1)), -math.inf, math.nan, complex(1, -math.inf), True, 2**63 - 1, -0.0]
    assert repr([result.item() for result in results[15:]]) == repr(scalars)


def test_training():
    # Saved after one step on sum(w * w) from w = [1, 2], with a rate of 1/4 and a momentum of 1/2.
    executor = opdef.Executor()
    assert executor.run(opdef.load(SAMPLES / "training.json"))[0] == 0.5**2 + 1**2
    assert executor.scope["poids/é"].tolist() == [0, 0]


def test_typed():
    (y,) = opdef.Executor().run(opdef.load(SAMPLES / "typed.json"), {"x": [[1, 2], [3, 4]]})
    assert (y.dtype, y.tolist()) == (np.float32, [12, 34])
