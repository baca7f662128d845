"""The entry in the registry of formats. Protobuf and the table load only once a model is opened."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opdef.core.errors import InvalidArgumentError
from opdef.core.locks import loading
from opdef.files.formats import Format, ends_of, is_json_with
from opdef.files.problems import Problem
from opdef.graph.program import Program

FRAMEWORK = "paddle"
GRAPH_SUFFIX = ".pdmodel"
WEIGHTS_SUFFIX = ".pdiparams"
OLD_GRAPH_NAMES = ("__model__", "model")
# The first block's length, its number 0, and the number -1 of its parent.
_LEGACY_START = re.compile(rb"\n[\x80-\xff]{0,4}[\0-\x7f]\x08\0\x10\xff{9}\x01")


def _is_paddle_3(ends: bytes) -> bool:
    return is_json_with(r'"base_code"\s*:\s*\{[^{}]*"magic"\s*:\s*"pir"', ends)


def _is_legacy_graph(path: Path) -> bool:
    is_named_so = path.suffix.lower() == GRAPH_SUFFIX or path.name in OLD_GRAPH_NAMES
    return is_named_so and path.is_file() and not path.name.startswith("._")  # macOS adds those to archives.


def is_graph(path: Path) -> bool:
    return _is_legacy_graph(path) or (path.suffix.lower() == ".json" and _is_paddle_3(ends_of(path)))


def _only_legacy_graph(folder: Path) -> Path:
    graphs = sorted(filter(_is_legacy_graph, folder.iterdir()))
    if len(graphs) > 1:
        raise InvalidArgumentError(f"the folder holds several graphs; name one of {', '.join(g.name for g in graphs)}")
    return graphs[0]


class PaddleFormat(Format):
    suffix = GRAPH_SUFFIX
    framework = FRAMEWORK

    def recognizes(self, ends: bytes) -> bool:
        return bool(_LEGACY_START.match(ends)) or _is_paddle_3(ends)

    def claims(self, path: Path) -> bool:
        """A folder with a legacy graph is that graph's, even once it has been converted to other formats there."""
        return any(map(_is_legacy_graph, path.iterdir() if path.is_dir() else [path]))

    def read(self, path: Path) -> tuple[Program | None, list[Problem]]:
        with loading():
            from opdef.interop.paddle.graph import parse_graph
            from opdef.interop.paddle.pir import parse_pir
            from opdef.interop.paddle.reader import read_model

        graph = _only_legacy_graph(path) if path.is_dir() else path
        return read_model(graph, parse_pir if _is_paddle_3(ends_of(graph)) else parse_graph)

    def write(
        self, program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]
    ) -> None:
        with loading():
            from opdef.interop.paddle.writer import write_model

        write_model(program, path, fetch_names, values)
