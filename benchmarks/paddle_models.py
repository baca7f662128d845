"""Times legacy Paddle models in opdef, in Paddle 2.6.2's static executor and in its inference predictor.

    python benchmarks/paddle_models.py <interpreter with Paddle> <model folder>[:<feed shape>] ...

A folder holds inference.pdmodel, its weights and feed.npz. With a shape such as 1x3x640x640, random images of
that size are fed instead. A time is the warm median of one run, NumPy in and out, in a process of its own. The
predictor counts at the best of its settings: with and without oneDNN, on one thread and on all.
"""

import zlib  # noqa: F401, I001  (Paddle crashes unless this is loaded first.)
import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feed = dict[str, Any]
Run = Callable[[], list[Any]]
WARM_UP_RUNS, TIMED_RUNS, TIMED_SECONDS = 10, 9, 1.0


def with_opdef(prefix: str, feed: Feed) -> Run:
    import opdef

    program, executor = opdef.load(f"{prefix}.pdmodel"), opdef.Executor()
    return lambda: executor.run(program, feed)


def without_generated_code(prefix: str, feed: Feed) -> Run:
    sys.modules["llvmlite"] = None
    return with_opdef(prefix, feed)


def with_static_executor(prefix: str, feed: Feed, threads: str) -> Run:
    os.environ["OMP_NUM_THREADS"] = threads
    import paddle

    paddle.base.core.set_num_threads(int(threads))
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, _, fetches = paddle.static.load_inference_model(prefix, executor)
    return lambda: executor.run(program, feed, fetches)


def with_predictor(prefix: str, feed: Feed, threads: str, library: str) -> Run:
    from paddle import inference

    config = inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams")
    config.set_cpu_math_library_num_threads(int(threads))
    config.enable_memory_optim()
    if library == "oneDNN":
        config.enable_mkldnn()
    predictor = inference.create_predictor(config)

    def run() -> list[Any]:
        for name, array in feed.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run


def time_here(scratch: str, prefix: str, runner: str, *settings: str) -> None:
    run = globals()[runner](prefix, dict(np.load(f"{scratch}/feed.npz")), *settings)
    times: list[float] = []
    while len(timed := times[WARM_UP_RUNS:]) < TIMED_RUNS or sum(timed) < TIMED_SECONDS:
        start = time.perf_counter()
        results = run()
        times.append(time.perf_counter() - start)
    np.savez(f"{scratch}/results.npz", statistics.median(timed), *results)


def time_apart(interpreter: str, prefix: Path, feed: Feed, *runner: str) -> tuple[float, list[Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/feed.npz", **feed)
        done = subprocess.run([interpreter, __file__, "--here", scratch, prefix, *runner], capture_output=True)
        if done.returncode:
            sys.exit(f"{' '.join(runner)} failed:\n{done.stderr.decode()}")
        with np.load(f"{scratch}/results.npz") as saved:
            seconds, *results = saved.values()
    return float(seconds), results


def compare(paddle: str, model: str) -> str:
    folder, _, shape = model.partition(":")
    prefix, feed = Path(folder, "inference"), dict(np.load(Path(folder, "feed.npz")))
    if shape:
        feed = dict.fromkeys(feed, np.random.default_rng(0).random([*map(int, shape.split("x"))], "float32"))
    counts = sorted({"1", str(len(os.sched_getaffinity(0)))})
    sides = [
        [(sys.executable, "with_opdef")],
        [(sys.executable, "without_generated_code")],
        [(paddle, "with_static_executor", threads) for threads in counts],
        [(paddle, "with_predictor", threads, library) for threads in counts for library in ("oneDNN", "MKL")],
    ]
    measured = [[time_apart(python, prefix, feed, *runner) for python, *runner in side] for side in sides]
    for side in measured:
        for found, expected in zip(side[0][1], measured[2][0][1], strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    ours, plain, static, predictor = (1e3 * min(seconds for seconds, _ in side) for side in measured)
    fed = ", ".join("×".join(map(str, array.shape)) for array in feed.values())
    peers = [f"{ms:.1f} ({ms / ours:.1f}×)" for ms in (static, predictor)]
    return f"| {Path(folder).name} | {fed} | {ours:.1f} | {plain:.1f} | {' | '.join(peers)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paddle")
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    print("| Model | Feed | opdef, ms | Without `fast`, ms | Static executor, ms | Predictor, ms |")
    print("| --- " * 6 + "|")
    for model in arguments.models:
        print(compare(arguments.paddle, model), flush=True)


if __name__ == "__main__":
    time_here(*sys.argv[2:]) if sys.argv[1:2] == ["--here"] else main()
