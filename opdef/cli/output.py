"""Printing. What comes from a user's files is never read as markup or as terminal codes."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from opdef.graph.printing import printable

PIPED_WIDTH = 10_000


def say(text: str = "") -> None:
    print(_harmless(text))


def complain(text: str) -> None:
    print(_harmless(text), file=sys.stderr)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Columns that wrap on a terminal, and keep each row on one line for `grep`."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_harmless(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else PIPED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _harmless(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
