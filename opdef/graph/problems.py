"""What validation finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from opdef.core.errors import InvalidArgumentError, OpdefError


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a program. A program with only warnings loads and runs.

    Attributes:
        place: Where in the program, such as `blocks[0].ops[3].attrs.UPLO`; empty for the whole of it.
        error_type: What `opdef.load` raises when this is the first error.
    """

    place: str
    message: str
    severity: Literal["error", "warning"] = "error"
    file: str | None = None
    line: int | None = None
    error_type: type[OpdefError] = field(default=InvalidArgumentError, repr=False, compare=False)

    def __str__(self) -> str:
        source = ":".join(str(part) for part in (self.file, self.line) if part)
        label = "warning" if self.severity == "warning" else ""
        return ": ".join(filter(None, [source, label, self.place, self.message]))


def errors_among(problems: Sequence[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.severity == "error"]


def raise_errors(problems: Sequence[Problem]) -> None:
    """Raise one error that lists all of them, if there are any."""
    if errors := errors_among(problems):
        heading = [f"there are {len(errors)} problems:"] if len(errors) > 1 else []
        raise errors[0].error_type("\n  ".join([*heading, *map(str, errors)]))
