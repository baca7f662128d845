"""The kernels that generated code calls, for a batch of one. Operands and results pass through a mailbox."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.codegen.values import INDEX
from opdef.core.context import warn_user
from opdef.core.meta import TensorMeta
from opdef.core.origin import Origin
from opdef.core.pieces import running_piece
from opdef.core.slots import regrouped
from opdef.runtime.lowered import LoweredNode
from opdef.runtime.steps import KernelStep, kernel_step

POLL = -1
"""In the place of a site's number: the code only gives Python a turn."""
_ALIGNMENT = 16


class Place(NamedTuple):
    """A body that a site lies in."""

    body: str
    op_type: str
    origin: Origin | None
    has_steps: bool


class Site:
    """A node whose kernel may be called. Each of its slots in the mailbox is a meta and an offset."""

    def __init__(
        self, node: LoweredNode, wanted: Collection[str], places: Sequence[Place], start: int, only_warns: bool
    ) -> None:
        self._node, self._wanted, self._places, self._only_warns = node, frozenset(wanted), places, only_warns
        self.end, read = start, set(node.read_operands())
        self.muted, self.steps = self._slot(TensorMeta((), INDEX)), self._slot(TensorMeta((len(places),), INDEX))
        self.operands = [self._slot(x.meta) if x in read else (x.meta, -1) for x in node.all_operands()]
        self.results = [] if only_warns else [self._slot(x.meta) for x in node.all_results()]

    def _slot(self, meta: TensorMeta) -> tuple[TensorMeta, int]:
        offset = self.end
        self.end += -(-meta.size * meta.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        return meta, offset

    @functools.cached_property
    def _step(self) -> KernelStep:
        node, registers = self._node, itertools.count()
        inputs, outputs = regrouped(registers, node.operands), regrouped(registers, node.results)
        return kernel_step(node, inputs, outputs, self._wanted)

    def caller(self, mailbox: NDArray[np.uint8]) -> Any:
        """The function that runs the kernel on what is in this mailbox."""

        def opened(slot: tuple[TensorMeta, int]) -> Any:
            return slot[0] if slot[1] < 0 else np.ndarray(*slot[0], mailbox, slot[1])

        operands, results = list(map(opened, self.operands)), list(map(opened, self.results))
        step, spare = self._step, [None] * len(self._node.all_results())

        def run() -> None:
            # A kernel may keep what it is given.
            registers = [x.copy() if type(x) is np.ndarray else x for x in operands] + spare
            try:
                step.run_checked(registers)
            except Warning:
                raise
            except Exception as error:
                error = step.failure(error)
                for place, number in zip(self._places[::-1], opened(self.steps)[::-1], strict=True):
                    error.within(*place[:3])
                    error.places[-1] = f"at step {number}, " * place.has_steps + error.places[-1]
                raise error from error.__cause__
            for target, result in zip(results, registers[len(operands) :], strict=False):
                if result is not None:
                    target[...] = result

        def run_for_warnings() -> None:
            with running_piece(range(0)) as piece:
                run()
            opened(self.muted)[...] = bool(piece.warnings)
            for source, notice in piece.warnings.items():
                warn_user(source, notice)

        return run_for_warnings if self._only_warns else run


class Callback:
    """What the code calls during one run of a region."""

    __slots__ = ("_callers", "_sites", "is_abandoned", "mailbox")

    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites, self.is_abandoned = sites, False
        self.mailbox = np.zeros(sites[-1].end if sites else 0, np.uint8)
        self._callers: dict[int, Any] = {}

    def __call__(self, number: int) -> None:
        if number == POLL:
            if self.is_abandoned:
                raise InterruptedError
            return
        if number not in self._callers:
            self._callers[number] = self._sites[number].caller(self.mailbox)
        self._callers[number]()
