"""Has Paddle write exported/ anew: `python -m tests.interop.paddle.record <an interpreter with Paddle 2.6.2>`.

A second interpreter, with Paddle 3.3, also writes the graph from that release.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

from opdef.interop.paddle.messages import ProgramDesc
from tests.interop.paddle.calls import RESULTS, floats
from tests.interop.paddle.cases import CASES
from tests.interop.paddle.legacy import FROM_PADDLE_3, SMALL, Paddle

SMALL_FEED = {"image": floats(2, 3, 11, 14)}


def without_tracebacks(graph):
    """They hold the paths of the machine that exported the graph."""
    program = ProgramDesc.FromString(graph)
    for op in program.blocks[0].ops:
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


if __name__ == "__main__":
    with contextlib.closing(Paddle(sys.argv[1])) as process, tempfile.TemporaryDirectory() as scratch:
        record(process, Path(scratch))
    for interpreter in sys.argv[2:]:
        with contextlib.closing(Paddle(interpreter)) as process:
            process.export_indexing(FROM_PADDLE_3)
        FROM_PADDLE_3.write_bytes(without_tracebacks(FROM_PADDLE_3.read_bytes()))
