"""The entry in the registry of formats. Protobuf and the table load only once a model is opened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opdef.core.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from opdef.core.locks import loading
from opdef.files.formats import Format
from opdef.files.problems import Problem
from opdef.graph.program import Program

FRAMEWORK = "paddle"
GRAPH_SUFFIX = ".pdmodel"
WEIGHTS_SUFFIX = ".pdiparams"
OLD_GRAPH_NAMES = ("__model__", "model")
_PADDLE_3 = (
    "this is a Paddle 3 graph (PIR), but opdef reads legacy graphs; export a .pdmodel, which Paddle 3 does "
    "when FLAGS_enable_pir_api=0 is in its environment"
)


def graphs_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _is_graph(path))


def _is_graph(path: Path) -> bool:
    return (path.suffix.lower() == GRAPH_SUFFIX or path.name in OLD_GRAPH_NAMES) and path.is_file()


def _only_graph(folder: Path) -> Path:
    graphs = graphs_in(folder)
    if len(graphs) > 1:
        raise InvalidArgumentError(f"the folder holds several graphs; name one of {', '.join(g.name for g in graphs)}")
    if graphs:
        return graphs[0]
    for weights in folder.glob(f"*{WEIGHTS_SUFFIX}"):
        if weights.with_suffix(".json").is_file():
            raise UnimplementedError(f"{weights.stem}.json: {_PADDLE_3}")
    raise NotFoundError(f"the folder holds Paddle weights, but no {GRAPH_SUFFIX} or __model__ file")


class PaddleFormat(Format):
    suffix = GRAPH_SUFFIX
    framework = FRAMEWORK

    def claims(self, path: Path) -> bool:
        if path.is_dir():
            return bool(graphs_in(path)) or any(path.glob(f"*{WEIGHTS_SUFFIX}"))
        return _is_graph(path)

    def read(self, path: Path) -> tuple[Program | None, list[Problem]]:
        with loading():
            from opdef.interop.paddle.reader import read_model

        return read_model(_only_graph(path) if path.is_dir() else path)

    def write(
        self, program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]
    ) -> None:
        with loading():
            from opdef.interop.paddle.writer import write_model

        write_model(program, path, fetch_names, values)

    def refuses_json(self, document: Any) -> str | None:
        header = document.get("base_code") if isinstance(document, dict) else None
        return _PADDLE_3 if isinstance(header, dict) and header.get("magic") == "pir" else None
