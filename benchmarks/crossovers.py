"""Prints how many times faster the generated code of each matrix op is than the reference kernel, size by size.

    python benchmarks/crossovers.py [op ...] [--dtypes float64 complex128] [--sizes 2 3 4]

Both run through the optimising executor, on the same threads, and are timed by the processor time they use.
A size at which no code is generated is left empty.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

import opdef
from opdef import ops
from opdef.core import jit
from opdef.core.threads import limit_blas_threads
from opdef.ops.linalg.funmh import Funmh

SIZES = (2, 3, 4, 8, 16, 24, 32, 48, 64, 96, 128)
ELEMENTS = 2**17
REPEATS = 5

Array = NDArray[Any]


def general(x: Array) -> list[Array]:
    return [x]


def pair(x: Array) -> list[Array]:
    return [x, x[::-1].copy()]


def positive(x: Array) -> list[Array]:
    return [x @ x.mT.conj() + np.eye(x.shape[-1], dtype=x.dtype)]


def triangular_system(x: Array) -> list[Array]:
    return [np.linalg.cholesky(*positive(x)), x]


def spectrum(x: Array) -> list[Array]:
    return list(np.linalg.eigh(*positive(x)))


def singular_factors(x: Array) -> list[Array]:
    u, s, vh = np.linalg.svd(x)
    return [u, s, vh.mT.conj().copy()]


def real_spectrum(x: Array) -> list[Array]:
    return [spectrum(x)[0], x.real.copy()]


CASES: dict[str, tuple[Callable[[Array], list[Array]], Callable[..., Any]]] = {
    "matmul": (pair, lambda x, y: x @ y),
    "transposed_matmul": (pair, lambda x, y: x @ y.mT),
    "eigh": (positive, ops.eigh),
    "eigvalsh": (positive, ops.eigvalsh),
    "eigh_grad": (spectrum, lambda w, v: ops.eigh_grad(w, v, w, v)),
    "eig": (general, ops.eig),
    "divide_by_gaps": (lambda x: [x, x[:, 0].copy()], ops.divide_by_gaps),
    "svd": (general, ops.svd),
    "svdvals": (general, ops.svdvals),
    "svd_grad": (singular_factors, lambda u, s, v: ops.svd_grad(u, s, v, u, s, v)),
    "solve": (lambda x: [x, x[..., :1].copy()], ops.solve),
    "solve_triangular": (triangular_system, lambda a, b: ops.solve_triangular(a, b, lower=True)),
    "qr": (general, ops.qr),
    "expm": (general, ops.expm),
    "inv": (general, ops.inv),
    "det": (general, ops.det),
    "cofactors": (general, lambda x: opdef.gradients(ops.det(x), [x])),
    "cholesky": (positive, ops.cholesky),
    "funmh": (spectrum, lambda w, v: Funmh.call(v, w, w)),
    "funmh_grad": (lambda x: [*spectrum(x), x.real.copy()], lambda w, v, d: ops.funmh_grad(v, w, w, None, [], d, v)),
    "divided_differences": (real_spectrum, lambda w, slopes: ops.divided_differences(w, w, w, slopes)),
}


def measure(op: str, dtype: str, size: int) -> str:
    make_inputs, function = CASES[op]
    parts = np.random.default_rng(0).standard_normal((2, max(64, ELEMENTS // size**2), size, size))
    arrays = make_inputs((parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype))
    program, feed = opdef.Program(), {f"x{index}": array for index, array in enumerate(arrays)}
    with opdef.program_guard(program):
        outputs = function(*(opdef.data(name, array.shape, array.dtype) for name, array in feed.items()))
    fetches = list(outputs) if isinstance(outputs, Sequence) else [outputs]
    executors = [opdef.Executor(), opdef.Executor()]
    with mock.patch.object(jit, "PATIENCE", 0):
        plan = executors[1].explain(program, feed, fetches)
    if "# compiled" not in plan or "not compiled" in plan:
        return ""
    with mock.patch.object(jit, "has_llvm", return_value=False):
        executors[0].explain(program, feed, fetches)
    seconds = np.empty((REPEATS, 2))
    for repeat, is_compiled in np.ndindex(seconds.shape):
        start = time.process_time()
        executors[is_compiled].run(program, feed, fetches)
        seconds[repeat, is_compiled] = time.process_time() - start
    reference, compiled = seconds.min(axis=0)
    return f"{reference / compiled:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ops", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--dtypes", nargs="+", default=["float64", "complex128"])
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    arguments = parser.parse_args()
    if unknown := set(arguments.ops) - set(CASES):
        parser.error(f"there is no case for {', '.join(sorted(unknown))}")
    print("| op | dtype | " + " | ".join(map(str, arguments.sizes)) + " |")
    print("| --- " * (2 + len(arguments.sizes)) + "|")
    for op in arguments.ops:
        for dtype in arguments.dtypes:
            cells = [measure(op, dtype, size) for size in arguments.sizes]
            print(f"| {op} | {dtype} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    # Idle threads of BLAS spin, which would count as processor time.
    with limit_blas_threads(1):
        main()
