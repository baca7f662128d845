"""Basic indices as an attr type: integers, slices, None and `...`, with symbolic bounds."""

from __future__ import annotations

import math
from typing import Annotated, Any, NamedTuple, TypeAlias

from opdef import InvalidArgumentError, max_dim, min_dim
from opdef.extend import Accepts, Deferred, DimLabels, DimLike, Shape, as_dim, bounds, format_shape


class Span(NamedTuple):
    """A slice that can be hashed, and whose bounds can be dims."""

    start: DimLike | None
    stop: DimLike | None
    step: int

    def __repr__(self) -> str:
        text = ":".join("" if bound is None else str(bound) for bound in (self.start, self.stop))
        return text if self.step == 1 else f"{text}:{self.step}"

    def length(self, size: DimLike) -> DimLike:
        if all(isinstance(value, int | None) for value in (self.start, self.stop, size)):
            return len(range(size)[slice(*self)])  # type: ignore[arg-type]
        if self.step > 0:
            first = 0 if self.start is None else max_dim(_position(self.start, size), 0)
            end = size if self.stop is None else min_dim(_position(self.stop, size), size)
            covered = end - first
        else:
            first = size - 1 if self.start is None else min_dim(_position(self.start, size), size - 1)
            end = -1 if self.stop is None else max_dim(_position(self.stop, size), -1)
            covered = first - end
        return (max_dim(covered, 0) + abs(self.step) - 1) // abs(self.step)


FULL = Span(None, None, 1)


def _position(bound: DimLike, size: DimLike) -> DimLike:
    """A bound such as `N - 1` counts from the start and `-N` from the end; planning checks that it holds."""
    low, high = bounds(bound)
    return bound if low >= 0 or high == math.inf else size + bound


def parse_entry(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, Span):
        return entry
    if isinstance(entry, str) and entry.strip() == "...":
        return ...
    if isinstance(entry, str) and 1 <= entry.count(":") <= 2:
        entry = slice(*(part.strip() or None for part in entry.split(":")))
    try:
        if not isinstance(entry, slice):
            return as_dim(entry)
        start, stop, step = (None if part is None else as_dim(part) for part in (entry.start, entry.stop, entry.step))
    except InvalidArgumentError:
        raise InvalidArgumentError(f"an index is made of integers, slices, None and ..., not {entry!r}") from None
    if step == 0 or not isinstance(step, int | None):
        raise InvalidArgumentError(f"a slice's step is an integer other than 0, not {step}")
    return Span(start, stop, step or 1)


def _entry_json(entry: Any) -> int | str | None:
    return entry if isinstance(entry, int | None) else "..." if entry is ... else repr(entry)


Index: TypeAlias = tuple[Any, ...]
_ENTRY_SCHEMA = {"type": ["integer", "string", "null"]}
_Entry: TypeAlias = Annotated[
    Any,
    Deferred("PlainValidator", parse_entry),
    Deferred("PlainSerializer", _entry_json),
    Deferred("WithJsonSchema", _ENTRY_SCHEMA),
]
IndexAttr: TypeAlias = Annotated[
    tuple[_Entry, ...],
    Deferred("BeforeValidator", lambda index: index if type(index) is tuple else (index,)),
    Deferred("WithJsonSchema", {"anyOf": [{"type": "array", "items": _ENTRY_SCHEMA}, _ENTRY_SCHEMA]}),
    Accepts("Any"),
]


def spelled_out(index: Index, shape: Shape) -> Index:
    """`index` with a full slice for each dim that `...`, or its end, leaves whole."""
    explicit = sum(entry is not None and entry is not ... for entry in index)
    ellipses = [position for position, entry in enumerate(index) if entry is ...]
    if len(ellipses) > 1:
        raise InvalidArgumentError("an index can have only one ...")
    if explicit > len(shape):
        raise InvalidArgumentError(f"the index has {explicit} entries, but X has shape {format_shape(shape)}")
    at = ellipses[0] if ellipses else len(index)
    return index[:at] + (FULL,) * (len(shape) - explicit) + index[at + 1 :]


def indexed_shape(shape: Shape, index: Index) -> Shape:
    result: list[DimLike] = []
    sizes = iter(enumerate(shape))
    for entry in spelled_out(index, shape):
        if entry is None:
            result.append(1)
            continue
        axis, size = next(sizes)
        if isinstance(entry, Span):
            result.append(entry.length(size))
        elif bounds(size - entry)[1] <= 0 or bounds(size + entry)[1] < 0:
            raise InvalidArgumentError(f"index {entry} is out of range for dim {axis} of shape {format_shape(shape)}")
    return tuple(result)


def index_labels(index: Index, shape: Shape) -> tuple[DimLabels, DimLabels]:
    """Those of a tensor and of its part at `index`. Only the dims that are taken in full have any."""
    entries = [(entry, at if entry == FULL else None) for at, entry in enumerate(spelled_out(index, shape))]
    return (
        (..., *(label for entry, label in entries if entry is not None)),
        (..., *(label for entry, label in entries if entry is None or isinstance(entry, Span))),
    )


def array_index(index: Index, shape: tuple[int, ...]) -> Index:
    """The index as every array API library takes it: bounds in range, and a view even with no dims left."""
    sizes = iter(shape)
    entries = [entry if entry is None else _in_range(entry, next(sizes)) for entry in spelled_out(index, shape)]
    return (*entries, ...)


def _in_range(entry: Any, size: int) -> int | slice:
    if isinstance(entry, int):
        return entry
    picked = range(size)[slice(*entry)]
    if not picked:
        return slice(0, 0)
    stop = picked[-1] + (1 if picked.step > 0 else -1)
    return slice(picked.start, None if stop < 0 else stop, picked.step if len(picked) > 1 or picked.step < 0 else 1)
