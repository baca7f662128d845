"""One workload in one framework, in a process of its own: `measure.py FRAMEWORK WORKLOAD OUT.npz`."""

import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from frameworks import FRAMEWORKS
from workloads import EVERYTHING

WARM_UP_SECONDS, TIMED_SECONDS, LEAST_CALLS = 0.7, 1.0, 3


def main(framework: str, name: str, out: str) -> None:
    workload = EVERYTHING[name]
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
    # Linux only. `getrusage` would count the memory of the parent process too.
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    np.savez(out, *workload.comparable(results), figures=[statistics.median(times), first, peak])


if __name__ == "__main__":
    main(*sys.argv[1:])
