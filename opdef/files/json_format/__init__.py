"""opdef's own file format: a JSON document, and beside it an archive of tensors that the document names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opdef.files.formats import Format, is_json_with
from opdef.files.json_format.reader import read_program
from opdef.files.json_format.writer import write_program
from opdef.files.problems import Problem
from opdef.graph.program import Program


class JsonFormat(Format):
    suffix = ".json"

    def recognizes(self, ends: bytes) -> bool:
        return is_json_with(r'"format"\s*:\s*"opdef[^"]*"', ends)

    def read(self, path: Path) -> tuple[Program | None, list[Problem]]:
        return read_program(path)

    def write(
        self, program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]
    ) -> None:
        write_program(program, path, fetch_names, values)
