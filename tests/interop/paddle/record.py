"""Has Paddle write exported/ anew: `python -m tests.interop.paddle.record <Paddle 2.6.2> [<Paddle 3.3> <older>...]`.

Each argument is an interpreter with that release. The older ones, 3.0 to 3.2, write versions 1 to 3 of the JSON.
"""

import contextlib
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from opdef.interop.paddle.messages import ProgramDesc
from tests.interop.paddle.calls import RESULTS, floats
from tests.interop.paddle.cases import CASES
from tests.interop.paddle.legacy import FROM_PADDLE_3, HERE, SMALL, Paddle, PaddleError

SMALL_FEED = {"image": floats(2, 3, 11, 14)}
NETWORKS, TRANSLATED = HERE / "exported" / "networks.zip", HERE / "exported" / "translated.zip"
# Paddle 3 never exports the first two, and its CPU runs the last with the kernel that quantises.
NOT_TRANSLATED = ("reshape", "select_input", "dequantize_linear")


def without_tracebacks(graph):
    """They hold the paths of the machine that exported the graph."""
    program = ProgramDesc.FromString(graph)
    for op in (op for block in program.blocks for op in block.ops):
        for attr in op.attrs:
            if attr.name == "op_callstack":
                attr.strings[:] = ["removed"]
    return program.SerializeToString()


def record(paddle, folder):
    paddle.export(SMALL, "small")
    SMALL.with_suffix(".pdiparams.info").unlink()
    SMALL.write_bytes(without_tracebacks(SMALL.read_bytes()))
    results = {"small": paddle.run(SMALL, SMALL_FEED)}
    results |= {case.name: paddle.run(case.write(folder), case.feed) for case in CASES}
    np.savez_compressed(RESULTS, **{f"{name}.{i}": x for name, arrays in results.items() for i, x in enumerate(arrays)})


def record_translations(paddle, folder):
    """Each case in Paddle 3's format, with its results there. Paddle 3 has dropped some ops, and cannot feed others."""
    for case in CASES:
        if case.op.type not in NOT_TRANSLATED and not case.op.type.endswith("_grad"):
            graph = case.write(folder)
            try:
                np.savez(graph.with_suffix(".npz"), *paddle.translate(graph, case.feed))
            except PaddleError:
                graph.with_suffix(".json").unlink(missing_ok=True)
    pack(folder, TRANSLATED, ".json", ".npz")


def record_networks(interpreters, folder):
    for at, interpreter in enumerate(interpreters):
        names = ["changes", "loops"] if at > 1 else []
        subprocess.run([interpreter, "-I", HERE / "networks.py", folder, *names], check=True, capture_output=True)
    for graph in folder.rglob("*.pdmodel"):
        graph.write_bytes(without_tracebacks(graph.read_bytes()))
    pack(folder, NETWORKS, ".json", ".pdmodel", ".pdiparams", ".npz")


def pack(folder, archive, *suffixes):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for path in sorted(path for path in folder.rglob("*") if path.suffix in suffixes):
            packed.write(path, path.relative_to(folder))


if __name__ == "__main__":
    with contextlib.closing(Paddle(sys.argv[1])) as process, tempfile.TemporaryDirectory() as scratch:
        record(process, Path(scratch))
    if sys.argv[2:]:
        with contextlib.closing(Paddle(sys.argv[2])) as process, tempfile.TemporaryDirectory() as scratch:
            process.export_indexing(FROM_PADDLE_3)
            record_translations(process, Path(scratch))
        FROM_PADDLE_3.write_bytes(without_tracebacks(FROM_PADDLE_3.read_bytes()))
    if sys.argv[3:]:
        with tempfile.TemporaryDirectory() as scratch:
            record_networks(sys.argv[1:], Path(scratch))
