"""The registry of file formats, through which `save`, `load`, `validate` and the command reach each one."""

from __future__ import annotations

import abc
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from opdef.files.problems import Problem
from opdef.graph.program import Program

_END_BYTES = 4096


class Format(abc.ABC):
    """A way to keep a program on disk. Its methods may raise an `OpdefError` or let an `OSError` through."""

    suffix: ClassVar[str]
    """What the name of a file to be saved ends with."""
    framework: ClassVar[str | None] = None
    """For another framework's format, the name by which users give it entries for their ops."""

    @property
    def name(self) -> str:
        """What `format=` calls it."""
        return self.framework or "opdef"

    def recognizes(self, ends: bytes) -> bool:
        """Whether a file's first and last few thousand bytes show it to be of this format, whatever its name."""
        return False

    def claims(self, path: Path) -> bool:
        """Whether a folder, or a file that no format recognizes, is this format's to read."""
        return path.suffix.lower() == self.suffix and not path.is_dir()

    @abc.abstractmethod
    def read(self, path: Path) -> tuple[Program | None, list[Problem]]:
        """The program and every problem found. Beside an error, the program is None or has stand-ins for ops."""

    @abc.abstractmethod
    def write(
        self, program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]
    ) -> None:
        """Save the program, with `values` for its constants and parameters."""


def ends_of(path: Path) -> bytes:
    """Empty for a folder, and for a pipe, which can be read only once."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, len(start)))
        return start + file.read(_END_BYTES)


def is_json_with(header: str, ends: bytes) -> bool:
    """Whether a JSON object has that pattern. Sorting its keys may have moved a header to the end."""
    text = ends.decode(json.detect_encoding(ends), "replace")
    return text.lstrip().startswith("{") and re.search(header, text) is not None


_formats: dict[str, Format] = {}


def register_format(file_format: Format) -> None:
    _formats[file_format.suffix] = file_format


def all_formats() -> list[Format]:
    return [_formats[suffix] for suffix in sorted(_formats)]
