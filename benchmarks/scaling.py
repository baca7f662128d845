"""Shows that time and memory grow linearly with the size of a program: `python benchmarks/scaling.py [OPS...]`.

The program is a chain of blocks with symbolic batch size, attrs, scalar constants and parameters. Each size
is measured in a process of its own. A time is the least CPU time of three tries.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

import opdef
from opdef import ops

T = TypeVar("T")
OPS_PER_BLOCK = 5
BLOCKS_PER_PARAMETER = 20


def build(op_count: int) -> tuple[opdef.Program, opdef.Operand]:
    with opdef.program_guard(opdef.Program()) as program:
        x = opdef.data("x", ["B", 4], "float64")
        for block in range(op_count // OPS_PER_BLOCK):
            if block % BLOCKS_PER_PARAMETER == 0:
                w = opdef.parameter(f"w{block}", np.full((4, 4), 0.1))
            x = ops.tanh(x @ w) - 0.5 * ops.sum(x, axis=-1, keepdims=True)
        return program, x


def measure(op_count: int) -> dict[str, float]:
    figures: dict[str, float] = {}

    def timed(name: str, step: Callable[[], T]) -> T:
        start = time.process_time()
        result = step()
        figures[f"{name} (s)"] = min(figures.get(f"{name} (s)", np.inf), time.process_time() - start)
        return result

    def attempt(path: Path) -> None:
        program, result = timed("build", lambda: build(op_count))
        timed("plan", lambda: opdef.Executor().explain(program, {"x": np.ones((2, 4))}, [result]))
        timed("save", lambda: opdef.save(program, path, [result]))
        assert len(timed("load", lambda: opdef.load(path)).ops) == op_count
        assert timed("validate", lambda: opdef.validate(path)) == []
        timed("gradients", lambda: opdef.gradients(result, [program.var("x")]))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        idle = peak_megabytes()
        attempt(path)
        memory = peak_megabytes() - idle
        attempt(path)
        attempt(path)
        return figures | {"file (MB)": path.stat().st_size / 1e6, "peak memory (MB)": memory}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    sizes = [int(argument) for argument in sys.argv[1:]] or [10_000, 100_000]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        columns = list(pool.map(measure, sizes))
    print(f"| | {' | '.join(f'{size:,} ops' for size in sizes)} | Growth |")
    print("| --- " * (len(sizes) + 2) + "|")
    for name in columns[0]:
        row = [column[name] for column in columns]
        print(f"| {name} | {' | '.join(f'{figure:.3g}' for figure in row)} | {row[-1] / row[0]:.1f}× |")


if __name__ == "__main__":
    main()
