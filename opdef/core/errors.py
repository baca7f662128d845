"""The errors and warnings that opdef raises."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable
from typing import Self

from opdef.core.origin import Origin


class OpdefError(Exception):
    """The base of every opdef error. Its text names the op and the line that built the node."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.op_type: str | None = None
        self.origin: Origin | None = None
        self.places: list[str] = []
        """The bodies around the node that failed, the innermost first."""

    def at(self, op_type: str | None, origin: Origin | None) -> Self:
        """Attach the node that failed, unless an inner one has been named already."""
        self.op_type = self.op_type or op_type
        self.origin = self.origin or origin
        return self

    def within(self, body: str, op_type: str, origin: Origin | None) -> Self:
        """Add that the failure lies in a body of another node."""
        self.places.append(f"inside {body} of {op_type}" + (f", {origin}" if origin else ""))
        return self

    def __str__(self) -> str:
        return "\n  ".join([located(self.message, self.op_type, self.origin), *self.places])


class InvalidArgumentError(OpdefError, ValueError):
    """A value, shape, dtype or declaration is wrong."""


class NotFoundError(OpdefError, KeyError):
    """A name does not refer to anything."""


class UnimplementedError(OpdefError, NotImplementedError):
    """The request makes sense, but no kernel or rule serves it."""


class PreconditionNotMetError(OpdefError, RuntimeError):
    """The call is not possible in the present state."""


class ResourceExhaustedError(OpdefError, MemoryError):
    """The work does not fit in memory, or is past a stated limit."""

    def __new__(cls, *args: object) -> Self:
        # Dask's unpickling calls this by name, and CPython refuses MemoryError's own for a class with two bases.
        return Exception.__new__(cls, *args)


class DegenerateSpectrumWarning(RuntimeWarning):
    """A gradient passed through tied eigenvalues or singular values and may be incomplete."""


def located(message: str, op_type: str | None, origin: Origin | None) -> str:
    text = f"{op_type}: {message}" if op_type else message
    return f"{text}\n  {origin}" if origin else text


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest right one, or else the choices."""
    choices = list(known)
    # Comparing takes time in the square of the length.
    by_folded = {choice[:100].casefold(): choice for choice in choices}
    if matches := difflib.get_close_matches(str(name)[:100].casefold(), by_folded, n=1):
        nearest = by_folded[matches[0]]
        if nearest != name and unicodedata.normalize("NFC", nearest) == unicodedata.normalize("NFC", str(name)):
            return f"; did you mean {nearest!a}? It looks the same as {name!a}, but its accents are encoded otherwise"
        return f"; did you mean {nearest!r}?"
    if 0 < len(choices) <= 16:
        return f"; the choices are {', '.join(choices)}"
    return ""
