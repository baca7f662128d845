"""The time of `place="dask"` over that of the local executor, on the same cores: `python benchmarks/dask_overhead.py`.

Feeds are in memory beforehand, on the workers for the cluster, and results come back as NumPy arrays. A time is the
median of warm runs, in which the three ways take turns.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np
from workloads import Workload, eigh, fused, mlp

import opdef
from opdef import ops
from opdef.core.machine import cpu_count

ROUNDS = 5
# Each workload, whether its gradients are fetched, and the number of chunks along its batch.
CASES = {
    "eigh3, 2M matrices": (eigh(2_000_000, 3), True, 8),
    "eigh3, the value alone": (eigh(2_000_000, 3), False, 8),
    "eigh64, 2,000 matrices": (eigh(2000, 64), True, 8),
    "fused, 32M elements": (fused(32_000_000, "float32"), True, 8),
    "mlp, 65,536 rows": (mlp(65_536, 256, "float32"), True, 8),
    "fused, 200 elements": (fused(200, "float32"), True, 2),
    "fused, 200 elements, cut finely": (fused(200, "float32"), True, 100),
}


def runs_of(workload: Workload, gradients: bool, chunks: int, client: distributed.Client) -> list[Callable[[], Any]]:
    arrays = {f"x{index}": array for index, array in enumerate(workload.inputs(np.random.default_rng(0)))}
    with opdef.program_guard(opdef.Program()) as program:
        inputs = [opdef.data(name, array.shape, array.dtype) for name, array in arrays.items()]
        fetches = [workload.compute(ops, *inputs)]
        fetches += opdef.gradients(fetches[0], [inputs[i] for i in workload.gradients]) if gradients else []
    rows = len(arrays["x0"])
    batches = {name: np.split(array, chunks) for name, array in arrays.items() if len(array) == rows}

    def on(scheduler: Any, hold: Callable[[list[np.ndarray]], Any]) -> Callable[[], Any]:
        executor, feed = opdef.Executor(place="dask"), dict(arrays)
        for name, parts in batches.items():
            held = [da.from_delayed(one, parts[0].shape, parts[0].dtype) for one in hold(parts)]
            feed[name] = da.concatenate(held).persist(scheduler=scheduler)

        def run() -> Any:
            with dask.config.set(scheduler=scheduler):
                return executor.run(program, feed, fetches)

        return run

    local = opdef.Executor()
    in_threads = on("threads", lambda parts: map(dask.delayed, parts))
    on_cluster = on(client, lambda parts: client.scatter(parts, hash=False))
    return [lambda: local.run(program, arrays, fetches), in_threads, on_cluster]


def seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    cluster = distributed.LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=max(1, cpu_count() // 2), dashboard_address=None
    )
    print(f"Dask {dask.__version__}, {cpu_count()} cores. Times in ms, and as multiples of the local time.\n")
    print("| Workload | Chunks | Local | Dask's threads | Two worker processes |", "| --- " * 5 + "|", sep="\n")
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        for name, (workload, gradients, chunks) in CASES.items():
            runs = runs_of(workload, gradients, chunks, client)
            expected, *others = (run() for run in runs)
            for results in others:
                for found, wanted in zip(results, expected, strict=True):
                    assert np.linalg.norm(found - wanted) <= np.finfo(found.dtype).eps ** (1 / 3) * np.linalg.norm(
                        wanted
                    )
            rounds = [[seconds(run) for run in runs] for _ in range(ROUNDS)]
            local, *times = map(statistics.median, zip(*rounds, strict=True))
            cells = [f"{local * 1e3:,.2f}", *(f"{spent * 1e3:,.0f} ({spent / local:,.2f}×)" for spent in times)]
            print(f"| {name} | {chunks} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
