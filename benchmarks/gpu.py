"""Times opdef on a GPU beside PyTorch, in an environment that has both: `python benchmarks/gpu.py`.

Each workload is timed with its arrays already on the device, and again from and to NumPy arrays. A time
is the median wall time of one call, up to the point where the device has finished.
"""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
import torch

import opdef
from opdef import ops

RNG = np.random.default_rng(0)
# PyTorch's batched eigh fails on larger batches, so where it does, it gets them in pieces.
TORCH_EIGH_BATCH = 2**14


def median_seconds(call: Callable[[], Any]) -> float:
    times: list[float] = []
    for _ in range(3):
        call()
    while len(times) < 7 or (sum(times) < 0.5 and len(times) < 2000):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(name: str, arrays: list[Any], ours: Callable[..., Any], *theirs: Callable[..., Any]) -> None:
    """Print two rows. Of several PyTorch formulations, the fastest counts."""
    with opdef.program_guard(opdef.Program()) as program:
        inputs = [opdef.data(f"x{index}", array.shape, array.dtype) for index, array in enumerate(arrays)]
        fetches = ours(*inputs)
    executor = opdef.Executor("gpu")
    on_host = {variable.name: array for variable, array in zip(inputs, arrays, strict=True)}
    on_device = {name: cupy.asarray(array) for name, array in on_host.items()}
    tensors = [torch.from_numpy(array).cuda() for array in arrays]

    def through_numpy(peer: Callable[..., Any]) -> list[Any]:
        return [result.cpu().numpy() for result in peer(*(torch.from_numpy(array).cuda() for array in arrays))]

    for peer in theirs:
        for found, expected in zip(executor.run(program, on_host, fetches), through_numpy(peer), strict=True):
            error = np.linalg.norm((found - expected).astype(float)) / np.linalg.norm(expected.astype(float))
            assert error < np.finfo(expected.dtype).eps ** 0.4, f"{name}: relative difference {error}"
    rows = {
        "on the device": (lambda: executor.run(program, on_device, fetches, return_numpy=False), lambda p: p(*tensors)),
        "NumPy in and out": (lambda: executor.run(program, on_host, fetches), through_numpy),
    }
    for mode, (run_ours, run_peer) in rows.items():
        own = median_seconds(run_ours)
        best = min(median_seconds(functools.partial(run_peer, peer)) for peer in theirs)
        print(f"| {name} | {mode} | {own * 1e3:.3g} | {best * 1e3:.3g} | {best / own:.2f}× |", flush=True)


def eigh_workload(count: int, size: int, dtype: str) -> None:
    x = RNG.standard_normal((count, size, size))
    x = (x + x.mT + np.diag(4.0 * size * np.arange(size))).astype(dtype)
    weights = RNG.standard_normal((size, size)).astype(dtype)
    torch_weights = torch.from_numpy(weights).cuda()

    def ours(x: Any) -> list[Any]:
        w, v = ops.eigh(x)
        loss = ops.sum(w * w) + ops.sum(v * v * weights)
        return [loss, *opdef.gradients(loss, [x])]

    def theirs(batch: int, x: Any) -> list[Any]:
        x = x.detach().requires_grad_()
        pieces = [torch.linalg.eigh(piece) for piece in x.split(batch)]
        loss = sum((w * w).sum() + (v * v * torch_weights).sum() for w, v in pieces)
        return [loss.detach(), *torch.autograd.grad(loss, x)]

    try:
        batch = count
        theirs(batch, torch.from_numpy(x).cuda())
    except RuntimeError:
        batch = TORCH_EIGH_BATCH
        print(f"PyTorch fails on {count} matrices at once, and gets them {batch} at a time")
    compare(f"eigh{size}, {dtype} [{count}, {size}, {size}]", [x], ours, functools.partial(theirs, batch))


def dot_workload(shape: tuple[int, ...], dtype: str) -> None:
    compare(
        f"dot, {dtype} {list(shape)}",
        [RNG.standard_normal(shape).astype(dtype) for _ in range(2)],
        lambda x, y: [ops.dot(x, y)],
        lambda x, y: [torch.linalg.vecdot(x, y)],
        lambda x, y: [torch.dot(x, y) if x.ndim == 1 else torch.bmm(x[:, None, :], y[:, :, None])[:, 0, 0]],
    )


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CuPy {cupy.__version__}\n")
    print("| Workload | Arrays | opdef, ms | PyTorch, ms | Ratio |\n| --- | --- | --- | --- | --- |")
    eigh_workload(200_000, 3, "float64")
    eigh_workload(1_000_000, 3, "float32")
    eigh_workload(20_000, 8, "float64")
    dot_workload((4096, 1024), "float32")
    dot_workload((65536, 1024), "float16")
    dot_workload((4_000_000, 3), "float64")
    dot_workload((2**26,), "float32")


if __name__ == "__main__":
    main()
