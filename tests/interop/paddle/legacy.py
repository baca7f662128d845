"""Small legacy models for the tests, and the way to run one in Paddle."""

import itertools
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import opdef
from opdef.core.meta import TensorMeta
from opdef.interop.paddle.graph import DEFAULT_VERSION, LegacyGraph, LegacyOp, serialize_graph
from opdef.interop.paddle.weights import write_record

HERE = Path(__file__).parent
SMALL = HERE / "exported" / "small.pdmodel"
FROM_PADDLE_3 = HERE / "exported" / "from_paddle_3.pdmodel"


def op(legacy, inputs, outputs, /, **attrs):
    """Slots are written as in `"X=a,b Y=c"`."""
    slots = ({k: v.split(",") for k, v in (one.split("=") for one in side.split())} for side in (inputs, outputs))
    return LegacyOp(legacy, *slots, attrs)


def meta(*shape, dtype="float32"):
    return TensorMeta(shape, np.dtype(dtype))


def write_graph(path, ops, feeds, fetches, weights=None, declared=None, version=DEFAULT_VERSION, blocks=()):
    """`feeds` and `declared` map names to metas, and `weights` to arrays. No weights file is written."""
    stored = {name: TensorMeta(array.shape, array.dtype) for name, array in (weights or {}).items()}
    first = [LegacyOp("feed", {"X": ["feed"]}, {"Out": [name]}, {"col": i}) for i, name in enumerate(feeds)]
    last = [LegacyOp("fetch", {"X": [name]}, {"Out": ["fetch"]}, {"col": i}) for i, name in enumerate(fetches)]
    written = {name: meta() for one in itertools.chain(ops, *blocks) for name in itertools.chain(*one.outputs.values())}
    metas = {**written, **feeds, **stored, **(declared or {})}
    graph = LegacyGraph([[*first, *ops, *last], *blocks], metas, sorted(stored))
    graph.version = version
    path.write_bytes(serialize_graph(graph))
    return path


def write_weights(path, *arrays):
    with path.open("wb") as file:
        for array in arrays:
            write_record(file, array)
    return path


def arrays(path):
    with np.load(path) as archive:
        return dict(archive)


def run_here(graph, feed, runs=1):
    program, executor = opdef.load(graph), opdef.Executor(optimize=False)
    return [executor.run(program, {name: feed[name] for name in program.feed_names}) for _ in range(runs)][-1]


def assert_agree(found, expected, tolerance):
    """The same dtypes and shapes, and values within `tolerance` of each array's largest finite one."""
    assert [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape) for x in expected]
    for ours, theirs in zip(found, expected, strict=True):
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            ours, theirs = (x.astype(complex if x.dtype.kind == "c" else float) for x in (ours, theirs))
            scale = np.abs(theirs[abs(theirs) < 1e30]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)


class PaddleError(Exception):
    pass


class Paddle:
    """Paddle in a process of its own, which is started again if it crashes."""

    def __init__(self, interpreter):
        self._command = [interpreter, "-I", str(HERE / "paddle_side.py")]
        self._process = None

    def run(self, graph, feed, runs=1):
        return self._results("run", graph.with_suffix(""), feed, runs)

    def predict(self, graph, feed):
        return self._results("predict", graph, feed)

    def translate(self, graph, feed):
        """Writes the `.json` beside a legacy graph, and gives its results."""
        return self._results("translate", graph.with_suffix(""), feed)

    def _results(self, function, path, feed, *more):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/feed.npz", **feed)
            self._call(function, str(path), f"{folder}/feed.npz", f"{folder}/results.npz", *more)
            with np.load(f"{folder}/results.npz") as results:
                return list(results.values())

    def export(self, graph, name, shape=(None, 3, None, None), **options):
        self._call("export", str(graph.with_suffix("")), name, options, shape)

    def export_indexing(self, graph):
        self._call("export_indexing", str(graph.with_suffix("")))

    def close(self):
        if self._process:
            self._process.communicate()
        self._process = None

    def _call(self, *call):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = self._process or subprocess.Popen(self._command, **pipes, text=True)
        print(json.dumps(call), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            self.close()
            raise PaddleError("Paddle crashed")
        if error := json.loads(answer):
            raise PaddleError(error)
