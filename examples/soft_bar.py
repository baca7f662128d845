"""Bends a soft bar of tetrahedra under its own weight, by Newton's method.

The energy is written with `np.linalg.svd`. At rest all three singular values of every tetrahedron tie, and that is
where Newton's method needs its first Hessian.

    pip install ".[examples]"
    python examples/soft_bar.py
"""

import itertools
from pathlib import Path
from typing import Annotated

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse
import typer
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from numpy.typing import NDArray

import opdef

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
LENGTH, SHEAR, BULK, WEIGHT = 6, 1.0, 4.0, 0.006


def energy(corners: Floats, rest: Floats) -> np.float64:
    """Of one tetrahedron, from its four corners now and at rest."""
    rest_edges = rest[1:] - rest[0]
    deformation = np.linalg.solve(rest_edges, corners[1:] - corners[0])
    stretches = np.linalg.svd(deformation, compute_uv=False)
    elastic = SHEAR * np.sum((stretches - 1) ** 2) + BULK / 2 * (np.linalg.det(deformation) - 1) ** 2
    return abs(np.linalg.det(rest_edges)) / 6 * (elastic + WEIGHT * corners[:, 2].mean())


energies_and_gradients = opdef.function(opdef.vmap(opdef.value_and_grad(energy)))
hessians = opdef.function(opdef.vmap(opdef.hessian(energy)))


def bar(cells: int) -> tuple[Floats, Indices]:
    """The points of a grid that is `cells` cubes thick, and six tetrahedra for each cube."""
    shape = np.array([LENGTH * cells, cells, cells])
    cubes = np.argwhere(np.ones(shape))
    # Each tetrahedron is a walk along three edges to the opposite corner.
    walks = np.array([np.cumsum([[0, 0, 0], *steps], 0) for steps in itertools.permutations(np.eye(3, dtype=int))])
    corners = (cubes[:, None, None] + walks).reshape(-1, 4, 3)
    return np.argwhere(np.ones(shape + 1)) / cells, np.ravel_multi_index(tuple(corners.T), shape + 1).T


def settle(rest: Floats, tetrahedra: Indices) -> tuple[Floats, list[float]]:
    """The points in equilibrium, with the end at x = 0 held, and the largest unbalanced force before each step."""
    unknowns = (3 * tetrahedra[..., None] + np.arange(3)).reshape(-1, 12)
    rows, columns = np.repeat(unknowns, 12, 1).ravel(), np.tile(unknowns, 12).ravel()
    is_free, points, forces = np.repeat(rest[:, 0] > 0, 3), rest, []

    def total(points: Floats) -> tuple[float, Floats]:
        energies, gradients = energies_and_gradients(points[tetrahedra], rest[tetrahedra])
        return energies.sum(), np.bincount(unknowns.ravel(), gradients.ravel())[is_free]

    for _ in range(50):
        value, gradient = total(points)
        forces.append(abs(gradient).max())
        if forces[-1] < 1e-12:
            return points, forces
        stiffness = scipy.sparse.csc_array((hessians(points[tetrahedra], rest[tetrahedra]).ravel(), (rows, columns)))
        step = np.zeros(rest.size)
        step[is_free] = -scipy.sparse.linalg.spsolve(stiffness[is_free][:, is_free], gradient)
        while total(points + step.reshape(-1, 3))[0] > value + 1e-14:
            step /= 2
        points = points + step.reshape(-1, 3)
    raise RuntimeError("Newton's method did not converge")


def draw(rest: Floats, points: Floats, tetrahedra: Indices, forces: list[float], path: Path) -> None:
    triangles = np.sort(tetrahedra[:, list(itertools.combinations(range(4), 3))].reshape(-1, 3))
    distinct, counts = np.unique(triangles, axis=0, return_counts=True)
    surface = distinct[counts == 1]
    figure = plt.figure(figsize=(8, 3.8), layout="constrained")
    shapes, progress = figure.add_subplot(1, 2, 1, projection="3d"), figure.add_subplot(1, 2, 2)
    shapes.add_collection3d(Poly3DCollection(rest[surface], facecolors="grey", alpha=0.08))
    shapes.add_collection3d(Poly3DCollection(points[surface], facecolors="orange", edgecolors="k", linewidths=0.2))
    shapes.set(xlim=(0, LENGTH), ylim=(0, 1), zlim=(points[:, 2].min(), 1), title="At rest, and under its own weight")
    shapes.set_box_aspect((LENGTH, 1, 1 - points[:, 2].min()), zoom=1.1)
    shapes.view_init(15, -70)
    shapes.set_axis_off()
    progress.semilogy(forces, "o-")
    progress.set(xlabel="Newton step", xticks=range(0, len(forces), 2), title="Largest unbalanced force")
    figure.savefig(path, dpi=100)


def main(
    out: Annotated[Path, typer.Option(help="The picture.")] = Path("soft_bar.png"),
    cells: Annotated[int, typer.Option(min=1, help="Cubes across the bar.")] = 4,
) -> None:
    """Let a bar that is held at one end sag, and draw it."""
    rest, tetrahedra = bar(cells)
    points, forces = settle(rest, tetrahedra)
    print(f"{len(tetrahedra):,} tetrahedra settled in {len(forces) - 1} Newton steps")
    print(f"The free end sank by {(rest - points)[rest[:, 0] == LENGTH, 2].mean():.2f}, on a length of {LENGTH}")
    draw(rest, points, tetrahedra, forces, out)
    print(f"wrote {out}")


if __name__ == "__main__":
    typer.run(main)
