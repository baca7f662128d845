"""One workload in one framework, in a process of its own: `measure.py FRAMEWORK WORKLOAD OUT.npz`."""

import resource
import statistics
import sys
import time

import numpy as np
from frameworks import FRAMEWORKS
from workloads import NEIGHBOURS, WORKLOADS

WARM_UP_SECONDS, TIMED_SECONDS, LEAST_CALLS = 1.0, 1.5, 5


def main(framework: str, name: str, out: str) -> None:
    workload = (WORKLOADS | NEIGHBOURS)[name]
    arrays, prepare = workload.inputs(np.random.default_rng(0)), FRAMEWORKS[framework]()
    start = time.perf_counter()
    run = prepare(workload, arrays)
    results = run()
    first = time.perf_counter() - start
    times = [first]
    for seconds, least in [] if workload.run_once else [(WARM_UP_SECONDS, 2), (TIMED_SECONDS, LEAST_CALLS)]:
        times, deadline = [], time.perf_counter() + seconds
        while len(times) < least or time.perf_counter() < deadline:
            del results
            start = time.perf_counter()
            results = run()
            times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    np.savez(out, *workload.comparable(results), figures=[statistics.median(times), first, peak])


if __name__ == "__main__":
    main(*sys.argv[1:])
