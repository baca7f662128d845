import runpy
from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import finite_difference

EXAMPLE = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "soft_bar.py"))


def test_the_hessian_at_rest_is_that_of_linear_elasticity(rng):
    rest, tetrahedra = EXAMPLE["bar"](1)
    corners, strain = rest[tetrahedra], rng.standard_normal((3, 3))
    moves = corners @ strain
    found = np.einsum("tai,taibj,tbj->t", moves, EXAMPLE["hessians"](corners, corners), moves)
    density = 2 * EXAMPLE["SHEAR"] * np.sum((strain + strain.T) ** 2) / 4 + EXAMPLE["BULK"] * np.trace(strain) ** 2
    np.testing.assert_allclose(found, density / 6, 1e-8)


def test_the_bar_settles_where_its_energy_is_least(tmp_path):
    rest, tetrahedra = EXAMPLE["bar"](1)
    points, forces = EXAMPLE["settle"](rest, tetrahedra)
    slopes = finite_difference(lambda x: sum(map(EXAMPLE["energy"], x[tetrahedra], rest[tetrahedra])), points)
    assert abs(slopes[rest[:, 0] > 0]).max() < 1e-8 < abs(slopes).max()
    assert (points - rest)[-1, 2] < -0.5
    EXAMPLE["draw"](rest, points, tetrahedra, forces, tmp_path / "bar.png")
    with Image.open(tmp_path / "bar.png") as picture:
        assert picture.size == (800, 380)
