"""What a run of the checker found."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from opdef.testing.calls import Call


class Fault(Exception):
    """Raised by a check that fails. `check` names it, where one pass over a call makes several checks."""

    def __init__(self, message: str, check: str | None = None) -> None:
        super().__init__(message)
        self.check = check


@dataclass(frozen=True)
class Failure:
    """A failed check, on the smallest call that fails it. `number` is what `check_op` takes as `call`."""

    check: str
    message: str
    call: Call | None = None
    number: int | None = None


@dataclass(repr=False)
class Report:
    """The failed checks of an op, and how many calls passed each check."""

    op_type: str
    options: dict[str, object]
    """The arguments of `check_op` that were not left at their defaults."""
    calls: int = 0
    passed: Counter[str] = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)

    def describe(self, command: Callable[[dict[str, object]], str]) -> str:
        """The report as text, in which `command(options)` is the line that repeats a failure."""
        if not self.failures:
            return f"{self.op_type} passed on {self.calls} calls: {', '.join(self.passed)}"
        sections = [f"{self.op_type} failed: {', '.join(dict.fromkeys(failure.check for failure in self.failures))}"]
        for failure in self.failures:
            options = self.options if failure.number is None else self.options | {"call": failure.number}
            details = [f"smallest failing call: {failure.call}", *failure.call.values()] if failure.call else []
            details.append(f"reproduce: {command(options)}")
            sections.append(f"[{failure.check}] {failure.message}\n" + textwrap.indent("\n".join(details), "  "))
        return "\n\n".join(sections)

    def __repr__(self) -> str:
        def python_line(options: dict[str, object]) -> str:
            keywords = "".join(f", {name}={value!r}" for name, value in options.items())
            return f"opdef.testing.check_op({self.op_type!r}{keywords})"

        return self.describe(python_line)


class CheckError(AssertionError):
    """An op failed at least one check."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
