"""The fixed costs: a warm run of one op, the import, and the memory of a long chain. `python benchmarks/overhead.py`"""

import subprocess
import sys
import timeit
import tracemalloc

import numpy as np

import opdef
from opdef import ops


def warm_run() -> None:
    x = np.linspace(0, 1, 16)
    with opdef.program_guard(opdef.Program()) as program:
        y = ops.tanh(opdef.data("x", ["N"], "float64"))
    executor = opdef.Executor()
    traced = opdef.function(np.tanh)
    calls = [lambda: executor.run(program, {"x": x}, [y]), lambda: np.tanh(x), lambda: traced(x)]
    ours, numpys, through_function = (min(timeit.repeat(call, number=2000, repeat=30)) / 2000 * 1e6 for call in calls)
    print(f"A warm run of one op: {ours:.1f} µs, which is {ours - numpys:.1f} µs over the NumPy call")
    print(f"A warm call of opdef.function: {through_function - ours:.1f} µs over that run")


def import_time() -> None:
    def seconds(statement: str) -> float:
        script = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", script]))

    statements = ["import numpy, pydantic", "import opdef", "import opdef; opdef.ops.eigh; opdef.Executor()"]
    best = list(map(min, zip(*(map(seconds, statements) for _ in range(15)), strict=True)))
    for statement, time in zip(statements, best, strict=True):
        print(f"{statement}: {time * 1e3:.0f} ms, {time / best[0]:.2f}×")


def chain_memory() -> None:
    x = np.ones(2**25)
    with opdef.program_guard(opdef.Program()) as program:
        y = opdef.data("x", ["N"], "float64")
        for _ in range(50):
            y = ops.tanh(y) + 0.5
    executor = opdef.Executor()
    executor.run(program, {"x": x}, [y])
    tracemalloc.start()
    executor.run(program, {"x": x}, [y])
    peak = tracemalloc.get_traced_memory()[1] + x.nbytes
    print(f"100 elementwise ops over 256 MiB peak at {peak / x.nbytes:.2f}× the array, itself included")


if __name__ == "__main__":
    warm_run()
    import_time()
    chain_memory()
