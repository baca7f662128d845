"""A block: the operators and variables of a program, or of a body, to be read and not changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from opdef.core.errors import NotFoundError, suggestion
from opdef.core.node import Node
from opdef.graph.builder import ProgramBuilder
from opdef.graph.variable import Operator, Variable


class Block:
    """Operators in an order in which they can run, and the variables they read and write.

    Attributes:
        results: The variables that a body returns. Its data variables are its arguments, then what it captured.
        bodies: In the list that `Program.blocks` gives: the `idx` of the block in each operator's body slots.
    """

    def __init__(self, idx: int, builder: ProgramBuilder, results: Sequence[Variable] = ()) -> None:
        self.idx = idx
        self.results = list(results)
        self.bodies: dict[Node, dict[str, int]] = {}
        self._builder = builder

    @property
    def ops(self) -> list[Operator]:
        return list(self._builder.ops)

    @property
    def vars(self) -> Mapping[str, Variable]:
        return MappingProxyType(self._builder.vars)

    def var(self, name: str) -> Variable:
        if (variable := self._builder.vars.get(name)) is None:
            raise NotFoundError(f"there is no variable {name!r}{suggestion(name, self._builder.vars)}")
        return variable
