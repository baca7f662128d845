"""The workloads, each written once over `m`, a framework's few functions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from other_loops import OTHER_LOOPS
from whole_jobs import JOBS, NEIGHBOURING_JOBS, Arrays


class Workload(NamedTuple):
    inputs: Callable[[np.random.Generator], Arrays]
    compute: Callable[..., Any]
    """Returns the results, or with `gradients` a scalar."""
    gradients: Sequence[int] = ()
    """The positions of the inputs whose gradients are computed too."""
    comparable: Callable[[Arrays], Arrays] = list
    """The results without the choices in which frameworks may differ."""
    run_once: bool = False


def eigh(count: int, size: int, dtype: str = "float64") -> Workload:
    def inputs(rng: np.random.Generator) -> Arrays:
        x = rng.standard_normal((count, size, size), dtype)
        return [x + x.swapaxes(1, 2), rng.standard_normal((size, size), dtype)]

    def loss(m: Any, x: Any, c: Any) -> Any:
        w, v = m.eigh(x)
        return m.sum(w * w) + m.sum(v * v * c)

    return Workload(inputs, loss, [0], lambda results: [results[0], results[1] + results[1].swapaxes(1, 2)])


def eig(count: int, size: int, dtype: str = "float64") -> Workload:
    def rebuilt(results: Arrays) -> Arrays:
        w, v = results
        return [(v * w[:, None, :]) @ np.linalg.inv(v)]

    return Workload(lambda rng: [rng.standard_normal((count, size, size), dtype)], lambda m, x: m.eig(x), (), rebuilt)


def normal(dtype: str, *shapes: tuple[int, ...], scale: float = 1) -> Callable[[np.random.Generator], Arrays]:
    return lambda rng: [scale * rng.standard_normal(shape, dtype) for shape in shapes]


def dot(shape: tuple[int, ...], dtype: str) -> Workload:
    return Workload(normal(dtype, shape, shape), lambda m, x, y: [m.dot(x, y)])


def chain(size: int, dtype: str) -> Workload:
    def steps(m: Any, x: Any, a: Any) -> Any:
        for _ in range(333):
            x = m.tanh(x * a + a)
        return [x]

    return Workload(normal(dtype, (size,), (size,), scale=0.3), steps)


def fused(size: int, dtype: str) -> Workload:
    return Workload(normal(dtype, (size,), (size,)), lambda m, x, y: m.sum(m.tanh(x * y + x) * m.exp(-y * y)), [0, 1])


def mlp(batch: int, hidden: int, dtype: str) -> Workload:
    inputs = normal(dtype, (batch, 784), (784, hidden), (hidden, 10), scale=0.15)
    return Workload(inputs, lambda m, x, a, b: m.sum(m.tanh(m.tanh(x @ a) @ b)), [1, 2])


def first(m: Any, x: Any, a: Any) -> Any:
    for _ in range(1000):
        x = x + m.tanh(x * a) * a
    return m.sum(x)


WORKLOADS = {
    "eigh3": eigh(200_000, 3),
    "eigh8": eigh(20_000, 8),
    "eigh64": eigh(200, 64),
    "eigh512": eigh(1, 512),
    "eig4": eig(20_000, 4),
    "dot": dot((4096, 1024), "float32"),
    "chain": chain(16, "float64"),
    "fused": fused(4_000_000, "float32"),
    "mlp": mlp(256, 256, "float32"),
    "first": Workload(normal("float64", (16,), (16,), scale=0.05), first, [0, 1], run_once=True),
}
# The same kinds of work at other sizes and in the other float type.
NEIGHBOURS = {
    "eigh4-f32": eigh(100_000, 4, "float32"),
    "eigh10-f32": eigh(10_000, 10, "float32"),
    "eigh48-f32": eigh(300, 48, "float32"),
    "eig5-f32": eig(15_000, 5, "float32"),
    "dot-f64": dot((5000, 700), "float64"),
    "chain-f32": chain(25, "float32"),
    "fused-f64": fused(3_000_001, "float64"),
    "mlp-f64": mlp(200, 300, "float64"),
}
EVERYTHING = JOBS | NEIGHBOURING_JOBS | OTHER_LOOPS | WORKLOADS | NEIGHBOURS
