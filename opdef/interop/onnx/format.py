"""The entry in the registry of formats. The `onnx` package and the table load only once a model is opened."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opdef.core.locks import loading
from opdef.files.formats import Format
from opdef.files.problems import Problem
from opdef.graph.program import Program

FRAMEWORK = "onnx"
PRODUCER = "opdef"


def data_beside(model: Path) -> Path:
    """Where opdef puts the weights that do not fit in the model's own file."""
    return model.with_name(f"{model.name}.data")


class OnnxFormat(Format):
    suffix = ".onnx"
    framework = FRAMEWORK

    def recognizes(self, ends: bytes) -> bool:
        # Protobuf writes fields in order: the IR version, and then one of those from the producer to the graph.
        return re.match(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]", ends) is not None

    def read(self, path: Path) -> tuple[Program | None, list[Problem]]:
        with loading():
            from opdef.interop.onnx.reader import read_model

        return read_model(path)

    def write(
        self, program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]
    ) -> None:
        with loading():
            from opdef.interop.onnx.writer import write_model

        write_model(program, path, fetch_names, values)
