"""What validation finds, and where in a file a node came from."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.origin import Origin

_SHOWN_IN_AN_ERROR = 100


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a program. A program with only warnings loads and runs.

    Attributes:
        place: Where in the program, such as `blocks[0].ops[3].attrs.UPLO`; empty for the whole of it.
        error_type: What `opdef.load` raises when this is the first error.
        cause: What warnings share that are worded differently, but are worth giving only once.
    """

    place: str
    message: str
    severity: Literal["error", "warning"] = "error"
    file: str | None = None
    line: int | None = None
    error_type: type[OpdefError] = field(default=InvalidArgumentError, repr=False, compare=False)
    cause: Hashable = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        line = None if self.place.startswith(f"line {self.line},") else self.line
        source = ":".join(str(part) for part in (self.file, line) if part)
        label = "warning" if self.severity == "warning" else ""
        return ": ".join(filter(None, [source, label, self.place, self.message]))


class FileOrigin(Origin):
    """The origin of a loaded node: a file and a place in it, where a built node has a line of Python."""

    place = ""

    @classmethod
    def of(
        cls, path: Path | str, place: str, line: int = 0, gradient_of: str | None = None, ties_settled: bool = False
    ) -> FileOrigin:
        origin = cls(str(path), line, gradient_of, ties_settled)
        origin.place = place
        return origin

    def with_ties_settled(self) -> Origin:
        return FileOrigin.of(self.file, self.place, self.line, self.gradient_of, True)

    def in_gradient_of(self, op_type: str) -> Origin:
        return self if self.gradient_of else FileOrigin.of(self.file, self.place, self.line, op_type)

    def __str__(self) -> str:
        source = f"{self.file}:{self.line}" if self.line else self.file
        gradient = f"in the gradient of {self.gradient_of}, " if self.gradient_of else ""
        return f"{gradient}loaded from {source}, {self.place}"


def errors_among(problems: Sequence[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.severity == "error"]


def with_repeats_counted(problems: Sequence[Problem]) -> list[Problem]:
    """Each warning at its first place only, with the number of others that have its cause or its words."""
    alike: dict[Hashable, list[Problem]] = {}
    for at, problem in enumerate(problems):
        key = (problem.cause or problem.message,) if problem.severity == "warning" else at
        alike.setdefault(key, []).append(problem)
    return [
        replace(first, message=f"{first.message} (and {len(others)} more like it)") if others else first
        for first, *others in alike.values()
    ]


def raise_errors(problems: Sequence[Problem]) -> None:
    """Raise one error that lists all of them, if there are any."""
    if errors := errors_among(problems):
        heading = [f"there are {len(errors)} problems:"] if len(errors) > 1 else []
        rest = ["... and more, which opdef.validate lists"] if len(errors) > _SHOWN_IN_AN_ERROR else []
        raise errors[0].error_type("\n  ".join([*heading, *map(str, errors[:_SHOWN_IN_AN_ERROR]), *rest]))
