"""What `x[index]` needs to know of an index before `ops/indexing/` reads it."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef.core.dims import Dim
from opdef.core.plain_functions import built_in_function

_PLAIN = {int, type(None), type(...), Dim}


def entries_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_plain(index: Any) -> bool:
    """Whether the op `slice` takes it as it is."""
    for entry in entries_of(index):
        parts = (entry.start, entry.stop, entry.step) if type(entry) is slice else (entry,)
        if not _PLAIN.issuperset(map(type, parts)):
            return False
    return True


def selects_a_window(index: Any) -> bool:
    """Whether it has no array or mask, for which NumPy copies. A computed integer counts as an integer."""
    return not any(
        isinstance(entry, bool | list | tuple | range | np.ndarray)
        or getattr(entry, "ndim", 0)
        or getattr(entry, "dtype", None) == np.dtype(bool)
        for entry in entries_of(index)
    )


def get_at(x: Any, index: Any) -> Any:
    return built_in_function("get_at")(x, index)


def set_at(x: Any, index: Any, values: Any) -> Any:
    return built_in_function("set_at")(x, index, values)
