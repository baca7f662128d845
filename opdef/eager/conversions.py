"""Warns where a tensor that requires grad becomes plain numbers, though the user's code asks for no such thing."""

from __future__ import annotations

import re
import warnings
from types import FrameType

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
        remedy = advice.for_instruction(asking.f_code, asking.f_lasti)
    if remedy:
        message = f"a tensor that requires grad became plain numbers, so no gradient passes through them. {remedy}"
        warnings.warn(f"{message} If that is meant, pass t.numpy()", RuntimeWarning, user_frame()[1] + depth)
