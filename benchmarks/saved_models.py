"""Times saved models in opdef, beside Paddle 2.6.2's inference predictor or ONNX Runtime.

    python benchmarks/saved_models.py --paddle PYTHON --onnxruntime PYTHON [MODEL[:SHAPE] ...]

A model is minilm, minilm_quantized, a network of paddle.vision.models with random weights, or a folder that holds
inference.pdmodel and its weights. It is fed random images or tokens of a shape such as 1x3x640x640, or else the
folder's feed.npz. A time is the warm median of one run, NumPy in and out, in a process of its own. A peer counts at the
best of its settings: on one thread and on all, and for Paddle with and without oneDNN. All take their rounds in turn,
and the best round counts.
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
WARM_UP_RUNS, TIMED_RUNS, TIMED_SECONDS = 20, 9, 1.0
MODELS = ["resnet18:3x3x64x64", "mobilenet_v2:3x3x64x64", "minilm:8x64"]


def with_opdef(path: str, feed: Feed) -> Run:
    import opdef

    program, executor = opdef.load(path), opdef.Executor()
    return lambda: executor.run(program, feed)


def without_generated_code(path: str, feed: Feed) -> Run:
    sys.modules["llvmlite"] = None
    return with_opdef(path, feed)


def with_onnxruntime(path: str, feed: Feed, threads: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, feed)


def with_predictor(path: str, feed: Feed, threads: str, library: str) -> Run:
    from paddle import inference

    config = inference.Config(path, str(Path(path).with_suffix(".pdiparams")))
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


def export_network(name: str, prefix: str) -> None:
    import paddle

    paddle.seed(0)
    network = getattr(paddle.vision.models, name)()
    network.eval()
    paddle.jit.save(network, prefix, [paddle.static.InputSpec([None, 3, None, None], "float32", "x")])


def time_here(scratch: str, path: str, runner: str, *settings: str) -> None:
    run = globals()[runner](path, dict(np.load(f"{scratch}/feed.npz")), *settings)
    times: list[float] = []
    while len(timed := times[WARM_UP_RUNS:]) < TIMED_RUNS or sum(timed) < TIMED_SECONDS:
        start = time.perf_counter()
        results = run()
        times.append(time.perf_counter() - start)
    np.savez(f"{scratch}/results.npz", statistics.median(timed), *results)


def time_apart(interpreter: str, path: Path, feed: Feed, *runner: str) -> tuple[float, list[Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/feed.npz", **feed)
        done = subprocess.run([interpreter, __file__, "--here", scratch, path, *runner], capture_output=True)
        if done.returncode:
            sys.exit(f"{' '.join(runner)} failed:\n{done.stderr.decode()}")
        with np.load(f"{scratch}/results.npz") as saved:
            seconds, *results = saved.values()
    return float(seconds), results


def model_and_feed(name: str, shape: list[int], paddle: str, scratch: str) -> tuple[Path, Feed]:
    rng = np.random.default_rng(0)
    if name.startswith("minilm"):
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name.replace('minilm', 'model')}.onnx")
        ones = np.ones(shape, "int64")
        return Path(path), {
            "input_ids": rng.integers(30_000, size=shape),
            "attention_mask": ones,
            "token_type_ids": ones,
        }
    if not Path(name).is_dir():
        subprocess.run([paddle, __file__, "--export", name, f"{scratch}/inference"], check=True, capture_output=True)
        return Path(scratch, "inference.pdmodel"), {"x": rng.random(shape, "float32")}
    feed = dict(np.load(Path(name, "feed.npz")))
    return Path(name, "inference.pdmodel"), dict.fromkeys(feed, rng.random(shape, "float32")) if shape else feed


def compare(name: str, path: Path, feed: Feed, arguments: argparse.Namespace) -> str:
    counts = sorted({"1", str(len(os.sched_getaffinity(0)))})
    peer, runs = "ONNX Runtime", [(arguments.onnxruntime, "with_onnxruntime", threads) for threads in counts]
    if path.suffix != ".onnx":
        peer = "Paddle"
        runs = [(arguments.paddle, "with_predictor", n, library) for n in counts for library in ("oneDNN", "MKL")]
    sides = [[(sys.executable, "with_opdef")], [(sys.executable, "without_generated_code")], runs]
    measured: list[list[tuple[float, list[Any]]]] = [[] for _ in sides]
    for _ in range(arguments.rounds):
        for found, side in zip(measured, sides, strict=True):
            found += [time_apart(python, path, feed, *runner) for python, *runner in side]
    for side in measured:
        for found, expected in zip(side[0][1], measured[2][-1][1], strict=True):
            # A quantised model rounds some values to the other side.
            tolerance = 0.05 if "quantized" in name else 1e-3
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * max(1, abs(expected).max()))
    ours, plain, theirs = (1e3 * min(seconds for seconds, _ in side) for side in measured)
    fed = "×".join(map(str, next(iter(feed.values())).shape))
    return f"| {Path(name).name} | {fed} | {ours:.1f} | {plain:.1f} | {peer}, {theirs:.1f} | {theirs / ours:.2f}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--paddle", help="an interpreter that has Paddle 2.6.2")
    parser.add_argument("--onnxruntime", help="an interpreter that has ONNX Runtime")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("models", nargs="*", default=MODELS)
    arguments = parser.parse_args()
    print("| Model | Feed | opdef, ms | Without `fast`, ms | Peer, ms | Ratio |")
    print("| --- " * 6 + "|")
    for model in arguments.models:
        name, _, shape = model.partition(":")
        with tempfile.TemporaryDirectory() as scratch:
            path, feed = model_and_feed(name, [int(n) for n in shape.split("x") if n], arguments.paddle, scratch)
            print(compare(name, path, feed, arguments), flush=True)


if __name__ == "__main__":
    job = {"--here": time_here, "--export": export_network}.get("".join(sys.argv[1:2]))
    job(*sys.argv[2:]) if job else main()
