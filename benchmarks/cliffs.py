"""Cases that could be much slower than their neighbours: tied matrices, new batch sizes, and a first result."""

import itertools
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import opdef
from opdef import ops

COUNT = 200_000
WEIGHTS = np.arange(9.0).reshape(3, 3)


def through_vectors(x: Any) -> Any:
    w, v = ops.eigh(x)
    return (v * ops.exp(w)[..., None, :]) @ v.mT * WEIGHTS


LOSSES: dict[str, Callable[[Any], Any]] = {
    "`eigh`: Σ exp(w)": lambda x: ops.exp(ops.eigh(x).eigenvalues),
    "`svdvals`: Σ (σ - 1)²": lambda x: (ops.svdvals(x) - 1) ** 2,
    "`polar`": lambda x: ops.polar(x)[0] * WEIGHTS,
    "`det`": ops.det,
    "`expmh`": lambda x: ops.expmh(x) * WEIGHTS,
    "`eigh`: V·exp(w)·Vᵀ, written out": through_vectors,
}
FIRST_RESULT = """
import time
import numpy as np
import opdef
x = np.random.default_rng(0).standard_normal((20_000, 3, 3))
opdef.ops.eigh, opdef.Executor
start = time.perf_counter()
with opdef.program_guard(opdef.Program()) as program:
    a = opdef.data("a", x.shape, x.dtype)
    w, v = opdef.ops.eigh(a)
    results = opdef.gradients(opdef.ops.sum(w * w) + opdef.ops.sum(v * v * x[0]), [a])
opdef.Executor(optimize={optimize}).run(program, {{"a": x}}, results)
print(time.perf_counter() - start)
"""


def median_seconds(call: Callable[[], Any], warm_up: float = 1.0) -> float:
    for seconds in warm_up, 0.5:
        times, deadline = [], time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def tied_matrices(rng: np.random.Generator) -> None:
    general, column = rng.standard_normal((COUNT, 3, 3)), rng.standard_normal((COUNT, 3, 1))
    symmetric, rank_one = general + general.mT, column @ column.mT
    kinds = {
        "Identity": np.tile(np.eye(3), (COUNT, 1, 1)),
        "Rank 1": rank_one,
        "Rank 1 + 1e-3·I": rank_one + 1e-3 * np.eye(3),
        "Nine tenths zero": symmetric * (rng.random((COUNT, 1, 1)) < 0.1),
    }
    print(f"| Value and gradient of | Random, ms | {' | '.join(kinds)} |", "| --- " * (2 + len(kinds)) + "|", sep="\n")
    for name, loss in LOSSES.items():
        both = opdef.function(opdef.value_and_grad(lambda x, loss=loss: ops.sum(loss(x))))
        usual, *others = (median_seconds(lambda x=x, both=both: both(x)) for x in (symmetric, *kinds.values()))
        print(f"| {name} | {usual * 1e3:.1f} | {' | '.join(f'{x / usual:.1f}×' for x in others)} |", flush=True)


def new_batch_sizes(rng: np.random.Generator) -> None:
    widths = [64, 128, 128, 128, 10]
    with opdef.program_guard(opdef.Program()) as program:
        x, target = opdef.data("x", ["B", widths[0]], "float32"), opdef.data("y", ["B", widths[-1]], "float32")
        for layer, shape in enumerate(itertools.pairwise(widths)):
            weights = opdef.parameter(f"w{layer}", rng.standard_normal(shape, "float32") / 10)
            x = ops.tanh(x @ weights + opdef.parameter(f"b{layer}", np.zeros(shape[1], "float32")))
        step = opdef.optim.Adam(1e-3).minimize(ops.mean((x - target) ** 2))
    xs, ys = (rng.standard_normal((500, width), "float32") for width in (widths[0], widths[-1]))
    # There are more sizes than an Executor keeps plans for.
    sizes, executor = itertools.cycle(rng.permutation(np.arange(100, 400))), opdef.Executor()

    def run(size: int) -> None:
        executor.run(program, {"x": xs[:size], "y": ys[:size]}, step)

    fixed, changing = median_seconds(lambda: run(250)), median_seconds(lambda: run(next(sizes)))
    print(f"An Adam step: {fixed * 1e3:.2f} ms at one batch size, {changing / fixed:.2f}× that at a new one each time")


def first_result() -> None:
    ours, plain = (
        float(subprocess.check_output([sys.executable, "-c", FIRST_RESULT.format(optimize=flag)]))
        for flag in (True, False)
    )
    print(f"A first result: {ours:.2f} s, and {plain:.2f} s with optimize=False")


if __name__ == "__main__":
    warnings.simplefilter("ignore", opdef.DegenerateSpectrumWarning)
    tied_matrices(np.random.default_rng(0))
    print()
    new_batch_sizes(np.random.default_rng(0))
    first_result()
