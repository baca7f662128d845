"""Warns where a tensor that requires grad becomes plain numbers, though the user's code asks for no such thing."""

from __future__ import annotations

import dis
import functools
import itertools
import linecache
import re
import warnings
from types import CodeType, FrameType

from opdef.core import advice
from opdef.core.origin import PACKAGE_FOLDER, user_frame

# Their results have no use for a gradient.
_ONLY_LOOKING = re.compile(
    r"numpy\.(testing|ma)\.|scipy\.(optimize|io)\.|numpy\.(lib\.)?"
    r"(all|any|arg|is|array_|array2|ndim|shape|size|save|count_|nonzero|as|require)"
)


def warn_of_lost_gradient(asking: FrameType) -> None:
    """`np.asarray(t)` and `float(t)` are how a user leaves the tape, so only what surrounds them tells a slip."""
    if asking.f_code.co_filename.startswith(PACKAGE_FOLDER):
        return
    name, depth = advice.library_call(asking) or ("", 0)
    if name:
        remedy = None if _ONLY_LOOKING.match(name) else advice.for_library(name)
    else:
        remedy = _remedy_at(asking.f_code, asking.f_lasti)
    if remedy:
        message = f"a tensor that requires grad became plain numbers, so no gradient passes through them. {remedy}"
        warnings.warn(f"{message} If that is meant, pass t.numpy()", RuntimeWarning, user_frame()[1] + depth)


@functools.lru_cache(maxsize=256)
def _remedy_at(code: CodeType, offset: int) -> str | None:
    """By the instruction that is running: an assignment into an array, or a call that is given a list."""
    if dis.opname[code.co_code[offset]] in ("STORE_SUBSCR", "STORE_SLICE"):
        return advice.FOR_ASSIGNMENTS
    first, last, column, _ = next(itertools.islice(code.co_positions(), offset // 2, None))
    if first is None or last is None:
        return None
    source = "".join(linecache.getline(code.co_filename, line) for line in range(first, last + 1))
    return advice.FOR_LISTS if re.match(rb"[\w.]+\(\s*\[", source.encode()[column:]) else None
