"""Prints what opdef, PyTorch and JAX give for derivatives at ties, singular matrices, kinks and masks.

    python benchmarks/hard_cases.py [PYTHON ...]

Each framework runs in this interpreter's environment, or in the first of the given ones that has it. Every right
answer below comes from a formula, and none from a framework.
"""

import argparse
import importlib.util
import json
import subprocess
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Loss = Callable[[Any], Any]
W = np.array([[1.0, 2, 3], [2, 4, 5], [3, 5, 6]])
M = np.array([[1.0, 2], [3, 4]])
SWAP = np.array([[0.0, 1], [1, 0]])
TURN = np.array([[0.0, 1], [-1, 0]])


class Peer:
    """A framework's own `eigh` and `svd`, and the usual way to build the rest from them."""

    name: str
    version: str
    xp: Any
    linalg: Any

    def gradient(self, loss: Loss, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def gradient_at(self, loss: Loss, x: Any) -> Any:
        """A gradient that can be differentiated again."""
        raise NotImplementedError

    def inner(self, x: Any, weights: ArrayLike) -> Any:
        return self.xp.sum(x * self.xp.asarray(weights))

    def sqrt(self, x: Any) -> Any:
        w, v = self.linalg.eigh(x)
        return (v * self.xp.sqrt(w)) @ v.mT

    def unitary(self, x: Any) -> Any:
        u, _, vh = self.linalg.svd(x, full_matrices=False)
        return u @ vh


class Opdef(Peer):
    def __init__(self) -> None:
        import opdef

        self.opdef, self.xp, self.linalg = opdef, np, np.linalg
        self.name, self.version = "opdef", opdef.__version__

    def gradient(self, loss: Loss, x: np.ndarray) -> np.ndarray:
        with self.opdef.program_guard(self.opdef.Program()) as program:
            gradient = self.gradient_at(loss, self.opdef.data("x", x.shape, x.dtype))
        return self.opdef.Executor().run(program, {"x": x}, [gradient])[0]

    def gradient_at(self, loss: Loss, x: Any) -> Any:
        return self.opdef.gradients(loss(x), [x])[0]


class Torch(Peer):
    def __init__(self) -> None:
        import torch

        self.xp, self.linalg = torch, torch.linalg
        self.name, self.version = "PyTorch", torch.__version__.partition("+")[0]

    def gradient(self, loss: Loss, x: np.ndarray) -> np.ndarray:
        # Without create_graph, as users call it. With it, PyTorch takes another formula for det.
        tensor = self.xp.tensor(x, requires_grad=True)
        return self.xp.autograd.grad(loss(tensor), tensor)[0].numpy()

    def gradient_at(self, loss: Loss, x: Any) -> Any:
        return self.xp.autograd.grad(loss(x), x, create_graph=True)[0]


class Jax(Peer):
    def __init__(self) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)
        self.grad, self.xp, self.linalg = jax.grad, jax.numpy, jax.numpy.linalg
        self.name, self.version = "JAX", jax.__version__

    def gradient(self, loss: Loss, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.gradient_at(loss, x))

    def gradient_at(self, loss: Loss, x: Any) -> Any:
        return self.grad(loss)(x)


FRAMEWORKS = {"opdef": Opdef, "torch": Torch, "jax": Jax}


class Case(NamedTuple):
    title: str
    loss: Callable[[Peer, Any], Any]
    x: ArrayLike
    right: ArrayLike


def square_root(title: str, values: list[float], basis: np.ndarray) -> Case:
    """The gradient G solves √A G + G √A = W."""
    roots = np.sqrt(values)
    right = basis @ (basis.T @ W @ basis / (roots + roots[:, None])) @ basis.T
    x = (basis * values) @ basis.T
    return Case(f"Σ W∘√A at {title}", lambda f, a: f.inner(f.sqrt(a), W), x, right)


def scaled_svd(scale: float) -> Case:
    """UVᵀ of [[a, b], [c, d]] is the rotation by the angle of (a + d, b - c), which is (5, 1) here."""
    right = (25 * TURN - 5 * np.eye(2)) / 26**1.5 / scale
    x = np.float32(scale) * np.array([[3, 1], [0, 2]], "float32")
    return Case(f"(UVᵀ)₀₁ by `svd` at float32 {scale:g}·[[3,1],[0,2]]", lambda f, a: f.unitary(a)[0, 1], x, right)


def top_vector(f: Peer, a: Any) -> Any:
    vectors = f.linalg.eigh(a)[1]
    return vectors[0, 2] * vectors[2, 2]


def rank_one(f: Peer, a: Any) -> Any:
    u, s, vh = f.linalg.svd(a, full_matrices=False)
    return f.xp.sum(u[:, :1] * s[0] * vh[:1])


def rebuilt(f: Peer, a: Any) -> Any:
    u, s, vh = f.linalg.svd(a, full_matrices=False)
    return f.inner((u * s) @ vh, M)


def projector(f: Peer, a: Any) -> Any:
    lowest = f.linalg.eigh(a)[1][:, :2]
    return (lowest @ lowest.T)[0, 2]


def hessian_times(direction: ArrayLike, loss: Callable[[Peer, Any], Any]) -> Callable[[Peer, Any], Any]:
    return lambda f, a: f.inner(f.gradient_at(lambda b: loss(f, b), a), direction)


def cases() -> list[Case]:
    basis = np.array([[1.0, 1, 1], [-1, 1, 1], [0, -2, 1]]) / np.sqrt([2, 6, 3])
    corners, cross = np.array([[0, 0, 1], [0, 0, 0], [1, 0, 0]]), [[1, 1, 1], [1, 0, 0], [1, 0, 0]]
    return [
        Case("Σλ² by `eigh` at I", lambda f, a: f.xp.sum(f.linalg.eigh(a)[0] ** 2), np.eye(3), 2 * np.eye(3)),
        Case("v₀v₂ of the top eigenvector of diag(1,1,4)", top_vector, np.diag([1.0, 1, 4]), corners / 6),
        square_root("diag(1,1,4)", [1, 1, 4], np.eye(3)),
        square_root("I + ones(3,3)", [1, 1, 4], basis)._replace(x=np.eye(3) + 1),
        square_root("eigenvalues 1, 1 + 1e-13, 4", [1, 1 + 1e-13, 4], basis),
        Case("Entry (0,1) of the polar factor of I", lambda f, a: f.unitary(a)[0, 1], np.eye(2), TURN / 2),
        Case("Sum of the rank-1 truncation of diag(2,0,0)", rank_one, np.diag([2.0, 0, 0]), cross),
        scaled_svd(1e-25),
        scaled_svd(1e20),
        Case(
            "`det` at [[1,3],[2,6]], in a batch with I",
            lambda f, a: f.xp.sum(f.linalg.det(a)),
            [[[1, 3], [2, 6]], np.eye(2)],
            [[[6, -2], [-3, 1]], np.eye(2)],
        ),
        Case("`det` at diag(0,2)", lambda f, a: f.linalg.det(a), np.diag([0.0, 2]), np.diag([2, 0])),
        Case("Hessian of `det` at I", hessian_times(SWAP, lambda f, a: f.linalg.det(a)), np.eye(2), -SWAP),
        Case("Hessian of `det` at 0", hessian_times(SWAP, lambda f, a: f.linalg.det(a)), np.zeros((2, 2)), -SWAP),
        Case(
            "Hessian of Σλ² by `eigvals` at [[1,2],[0,3]]",
            hessian_times(SWAP, lambda f, a: f.xp.sum(f.linalg.eigvals(a) ** 2).real),
            [[1.0, 2], [0, 3]],
            2 * SWAP,
        ),
        Case("ΣR² by `qr` of a 2×3 matrix", lambda f, a: f.xp.sum(f.linalg.qr(a)[1] ** 2), W[1:], 2 * W[1:]),
        Case(
            "Hessian of Σλ² by `eigh` at I",
            hessian_times(SWAP, lambda f, a: f.xp.sum(f.linalg.eigh(a)[0] ** 2)),
            np.eye(2),
            2 * SWAP,
        ),
        Case("Σ M∘(U·diag(S)·Vᵀ) at 2I", rebuilt, 2 * np.eye(2), M),
        Case(
            "Entry (0,2) of the projector on the tied pair of diag(1,1,3)",
            projector,
            np.diag([1.0, 1, 3]),
            -corners / 4,
        ),
        Case(
            "Hessian of Σλ^1.5 by `eigvalsh` at I",
            hessian_times(SWAP, lambda f, a: f.xp.sum(f.linalg.eigvalsh(a) ** 1.5)),
            np.eye(2),
            0.75 * SWAP,
        ),
        Case(
            "Hessian of log Σ exp λ at 0",
            hessian_times(SWAP, lambda f, a: f.xp.log(f.xp.sum(f.xp.exp(f.linalg.eigvalsh(a))))),
            np.zeros((2, 2)),
            SWAP / 2,
        ),
        Case(
            "Hessian of Σ(σ - 1)² by `svdvals` at I",
            hessian_times(SWAP, lambda f, a: f.xp.sum((f.linalg.svdvals(a) - 1) ** 2)),
            np.eye(2),
            2 * SWAP,
        ),
        Case(
            "Hessian of Σ(F - UVᵀ)² at I, times M",
            hessian_times(M, lambda f, a: f.xp.sum((a - f.unitary(a)) ** 2)),
            np.eye(2),
            M + M.T,
        ),
        Case(
            "Hessian of `norm(M @ x - [3,7]) ** 2` at [1,1], times [1,0]",
            hessian_times([1.0, 0], lambda f, x: f.linalg.norm(f.xp.asarray(M) @ x - f.xp.asarray([3, 7])) ** 2),
            [1.0, 1],
            [20, 28],
        ),
        Case(
            "Second derivative of `abs(t) ** 2` at 0",
            hessian_times([1.0], lambda f, t: f.xp.sum(abs(t) ** 2)),
            [0.0],
            [2],
        ),
        Case(
            "`where(x > 0, sqrt(x), 2 * x)` at [-9,0,4]",
            lambda f, x: f.xp.sum(f.xp.where(x > 0, f.xp.sqrt(x), 2 * x)),
            [-9.0, 0, 4],
            [2, 2, 0.25],
        ),
        Case("`log(x)[1:]` at [0,2]", lambda f, x: f.xp.sum(f.xp.log(x)[1:]), [0.0, 2], [0, 0.5]),
    ]


def verdict(framework: Peer, case: Case) -> str:
    x, right = np.asarray(case.x), np.asarray(case.right)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            found = framework.gradient(lambda a: case.loss(framework, a), x)
        except Exception:
            return "raises"
    error = abs(found - right).max() / abs(right).max()
    word = "right" if error < np.finfo(x.dtype).eps ** 0.5 else f"off by {100 * error:.3g}%"
    return (word if np.isfinite(found).all() else "NaN") + ", warns" * bool(warned)


def column(framework: Peer) -> list[str]:
    return [f"{framework.name} {framework.version}", *(verdict(framework, case) for case in cases())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="*", metavar="PYTHON", help="an interpreter that has PyTorch or JAX")
    parser.add_argument("--json", action="store_true", help="print only this environment's columns, as JSON")
    arguments = parser.parse_args()
    columns = {module: column(kind()) for module, kind in FRAMEWORKS.items() if importlib.util.find_spec(module)}
    if arguments.json:
        print(json.dumps(columns))
        return
    for python in arguments.pythons:
        # Isolated, so that this interpreter's search path does not reach it.
        columns = json.loads(subprocess.check_output([python, "-I", __file__, "--json"])) | columns
    titles = ["Gradient", *(case.title for case in cases())]
    heading, *rows = zip(titles, *(columns[module] for module in FRAMEWORKS if module in columns), strict=True)
    for row in heading, ["---"] * len(heading), *rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
