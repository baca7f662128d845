"""Checks an op's entries for foreign formats, by saving a call in each and loading it again."""

from __future__ import annotations

import dataclasses
import itertools
import tempfile
from pathlib import Path

import numpy as np

from opdef.core.errors import UnimplementedError
from opdef.files.entries import ForeignOp, foreign_format, reader_of
from opdef.files.programs import load, save
from opdef.graph.building import program_guard
from opdef.runtime.executor import Executor
from opdef.testing.calls import Call, CallProgram, map_slots
from opdef.testing.comparison import require_same_outputs


def check_format(call: Call, name: str) -> bool:
    """False if the call cannot be written, or if nothing reads what it is written as."""
    # Other formats keep a float attr in single precision.
    attrs = {key: float(np.float32(value)) if type(value) is float else value for key, value in call.attrs.items()}
    graph = CallProgram(dataclasses.replace(call, attrs=attrs))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"op{foreign_format(name).suffix}")
        try:
            save(graph.program, path, fetch_list=list(itertools.chain(*graph.outputs)))
        except UnimplementedError:
            return False
        try:
            loaded = load(path)
        except UnimplementedError:
            if _is_only_written(graph, name):
                return False
            raise
    results = iter(Executor(optimize=False).run(loaded, {key: graph.feed[key] for key in loaded.feed_names}))
    found = map_slots(lambda _: next(results), graph.outputs)
    require_same_outputs(call, found, graph.results(), f"saved in {name}'s format and loaded, it gives another result")
    return True


def _is_only_written(graph: CallProgram, name: str) -> bool:
    schema = graph.call.schema
    with program_guard(graph.program):
        written = schema.writers[name](*schema.pack_inputs(graph.inputs), **graph.call.attrs)
    return isinstance(written, ForeignOp) and reader_of(name, written.type) is None
