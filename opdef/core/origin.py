"""Where in the user's code a node was built."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Origin(NamedTuple):
    file: str
    line: int
    gradient_of: str | None = None
    """For a backward node, the type of the forward op that `file` and `line` point at."""
    ties_settled: bool = False
    """The node is part of a rule whose result a `limit_at_ties` node checks, so it need not warn of ties itself."""

    def in_gradient_of(self, op_type: str) -> Origin:
        """The origin of the nodes that differentiate a node built here."""
        return self if self.gradient_of else Origin(self.file, self.line, op_type)

    def with_ties_settled(self) -> Origin:
        return self._replace(ties_settled=True)

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        place = f"built at {os.path.basename(self.file)}:{self.line}"
        if self.gradient_of:
            place = f"in the gradient of {self.gradient_of}, {place}"
        return f"{place}: {source}" if source else place


def user_frame() -> tuple[FrameType, int]:
    """The nearest calling frame outside opdef, and its `stacklevel` as the caller sees it."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    return frame, level


def user_origin() -> Origin:
    frame, _ = user_frame()
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def is_called_by_opdef() -> bool:
    """Whether the function that asks was called from opdef's own code."""
    return sys._getframe(2).f_code.co_filename.startswith(PACKAGE_FOLDER)
