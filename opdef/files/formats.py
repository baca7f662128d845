"""The registry of file formats, through which `save`, `load`, `validate` and the command reach each one."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from opdef.files.problems import Problem
from opdef.graph.program import Program


class Format(abc.ABC):
    """A way to keep a program on disk. Its methods may raise an `OpdefError` or let an `OSError` through."""

    suffix: ClassVar[str]
    """What the name of a file to be saved ends with."""
    framework: ClassVar[str | None] = None
    """For another framework's format, the name by which users give it entries for their ops."""

    def claims(self, path: Path) -> bool:
        """Whether an existing file or folder is this format's to read."""
        return path.suffix.lower() == self.suffix

    @abc.abstractmethod
    def read(self, path: Path) -> tuple[Program | None, list[Problem]]:
        """The program and every problem found. The program may be None only if one of them is an error."""

    @abc.abstractmethod
    def write(
        self, program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]
    ) -> None:
        """Save the program, with `values` for its constants and parameters."""

    def refuses_json(self, document: Any) -> str | None:
        """If a parsed `.json` file is a relative of this format that cannot be read: what it is, and what to do."""
        return None


_formats: dict[str, Format] = {}


def register_format(file_format: Format) -> None:
    _formats[file_format.suffix] = file_format


def all_formats() -> list[Format]:
    return [_formats[suffix] for suffix in sorted(_formats)]
