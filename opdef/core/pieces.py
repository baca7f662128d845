"""Lets a kernel that runs on a piece of a batch report as if it had seen the whole."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsIndex

from opdef.core.errors import located
from opdef.core.origin import Origin


class Notice(NamedTuple):
    """A warning on its way to the user's process, which alone may have the source of the user's line."""

    message: str
    origin: Origin | None
    category: type[Warning]

    def warning(self) -> Warning:
        return self.category(located(self.message, None, self.origin))


@dataclass
class Piece:
    indices: range
    """Which indices of the whole batch's leading dim it holds."""
    warnings: dict[object, Notice] = field(default_factory=dict)
    """The first warning of each node, held back for whoever puts the pieces together."""
    batches: Mapping[int, Sequence[range]] = field(default_factory=dict)
    """In place of `indices`, for a piece cut along several dims: by the number of batch dims, its indices in each."""
    gathered: Mapping[int, Any] = field(default_factory=dict)
    """In place of both, for entries from anywhere: their indices in some dims. They lie along the first of these."""
    outer: Piece | None = None
    """The piece that this one is a piece of."""


_current: ContextVar[Piece | None] = ContextVar("opdef_piece", default=None)


@contextlib.contextmanager
def running_piece(indices: range) -> Iterator[Piece]:
    piece = Piece(indices, outer=_current.get())
    token = _current.set(piece)
    try:
        yield piece
    finally:
        _current.reset(token)


def without_warnings() -> contextlib.AbstractContextManager[object]:
    """For a kernel that runs its body on trial values: what kernels warn of inside is dropped."""
    return running_piece(range(0))


def current_piece() -> Piece | None:
    return _current.get()


def in_whole_batch(index: Sequence[SupportsIndex], batch_shape: Sequence[int]) -> tuple[int, ...]:
    """An index into the batch dims that a kernel sees, as an index into those that the user fed."""
    positions = [int(position.__index__()) for position in index]
    # A dim of another size than the piece's was not cut: it belongs to an input that every piece reads whole.
    cut: set[int] = set()
    piece = _current.get()
    while piece:
        held_dims = [dim for dim in piece.gathered if dim < len(positions)]
        if held_dims and batch_shape[held_dims[0]] in (1, len(piece.gathered[held_dims[0]])):
            entry = positions[held_dims[0]]
            positions = [
                int(piece.gathered[dim][entry]) if dim in held_dims else at for dim, at in enumerate(positions)
            ]
            cut.update(held_dims)
        for axis, held in enumerate(piece.batches.get(len(positions), [piece.indices])):
            if axis in cut or len(held) == batch_shape[axis]:
                positions[axis] += held.start
                cut.add(axis)
        piece = piece.outer
    return tuple(positions)
