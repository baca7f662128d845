"""Places that plan and schedule whole runs themselves, as a cluster does."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from opdef.core.devices import Device
from opdef.graph.program import Program
from opdef.graph.variable import Variable
from opdef.runtime.scope import Scope


class Request(NamedTuple):
    """The arguments of a run. The values in `feeds` are as the user gave them."""

    program: Program
    feeds: Mapping[Variable, Any]
    fetches: Sequence[str]


class Runner(Protocol):
    def run(self, request: Request, scope: Scope, return_numpy: bool) -> list[Any]: ...

    def explain(self, request: Request) -> str: ...


class RemoteDevice(Device, abc.ABC):
    @abc.abstractmethod
    def runner(self, optimize: bool) -> Runner:
        """What one Executor hands its runs to."""
