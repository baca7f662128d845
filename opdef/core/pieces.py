"""Lets a kernel that runs on a piece of a batch report as if it had seen the whole."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import SupportsIndex


@dataclass
class Piece:
    rows: range
    """Which indices of the whole batch's leading dim it holds."""
    warnings: dict[object, Warning] = field(default_factory=dict)
    """The first warning of each node, held back for whoever puts the pieces together."""


_current: ContextVar[Piece | None] = ContextVar("opdef_piece", default=None)


@contextlib.contextmanager
def running_piece(rows: range) -> Iterator[Piece]:
    piece = Piece(rows)
    token = _current.set(piece)
    try:
        yield piece
    finally:
        _current.reset(token)


def current_piece() -> Piece | None:
    return _current.get()


def in_whole_batch(index: Sequence[SupportsIndex], batch_shape: Sequence[int]) -> tuple[int, ...]:
    """An index into the batch dims that a kernel sees, as an index into those that the user fed."""
    first, *rest = (int(position.__index__()) for position in index)
    piece = _current.get()
    return (piece.rows[first] if piece and len(piece.rows) == batch_shape[0] else first, *rest)
