import re
import runpy
from pathlib import Path

import numpy as np
from PIL import Image

import opdef
from tests.helpers import finite_difference, with_spectrum

EXAMPLE = Path(__file__).parent.parent / "examples" / "digits.py"


def test_a_short_training_run_classifies_held_out_digits(tmp_path, capsys):
    runpy.run_path(str(EXAMPLE))["main"](epochs=8, out=tmp_path / "digits.png")
    printed = capsys.readouterr().out
    first, last, accuracy = map(float, re.findall(r"\d+\.\d+", printed.partition("loss")[2].partition("wrote")[0]))
    assert "100%" in printed
    assert last < first / 4
    assert accuracy > 93
    with Image.open(tmp_path / "digits.png") as picture:
        assert picture.size == (800, 340)


def test_the_projection_gets_its_gradient_through_the_matrix_logarithm(rng):
    program, step, _ = runpy.run_path(str(EXAMPLE))["build_network"](10, rng)
    feed = {"covariance": with_spectrum(rng, [[1] * 5 + [2] * 5] * 2), "label": [3, 7], "lr": 0.0}
    executor = opdef.Executor()
    executor.scope["weights"] = rng.standard_normal((100, 10))
    (gradient,) = executor.run(program, feed, ["projection@GRAD"])

    def loss(projection):
        executor.scope["projection"] = projection
        return executor.run(program, feed, [step])[0]

    # The first projection is orthogonal, so the logarithm is taken at tied eigenvalues.
    np.testing.assert_allclose(gradient, finite_difference(loss, executor.scope["projection"]), atol=1e-7)
