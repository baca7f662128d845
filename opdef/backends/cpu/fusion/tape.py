"""A fused group as instructions on registers, each of which holds one block of a value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from opdef.backends.cpu.fusion.recipes import COPY, OPCODES, Recipe
from opdef.core.node import Node
from opdef.core.operand import Operand

if TYPE_CHECKING:
    from opdef.runtime.passes.grouping import NodeGroup

WIDTH = 16
# An instruction is (opcode, register, three operands). These move a register from or to the array that their first
# operand numbers; every other opcode computes the register from others.
LOAD, LOAD_BOOL, STORE, STORE_BOOL, SUM = range(-5, 0)


class Tape:
    """Arrays are numbered inputs first, then outputs. A node with no recipe is a sum."""

    def __init__(self, group: NodeGroup, recipes: Mapping[Node, Recipe]) -> None:
        arrays = {value: index for index, value in enumerate([*group.inputs, *group.outputs])}
        self.last_read = {value: step for step, node in enumerate(group.nodes) for value in node.read_operands()}
        self.stored_at: dict[Operand, int] = {}
        self.registers = 0
        self._free: list[int] = []
        held: dict[Operand, int] = {}
        rows: list[tuple[int, int, int, int, int]] = []
        for step, node in enumerate(group.nodes):
            operands, (result,) = node.read_operands(), node.all_results()
            for value in operands:
                if value not in held:
                    held[value] = self._allocate()
                    rows.append((LOAD_BOOL if value.dtype == bool else LOAD, held[value], arrays[value], 0, 0))
            first, second, third = [*(held[value] for value in operands), 0, 0][:3]
            # An input's register may be one repeated vector, which neither a sum nor its own result can go over.
            self._release([x for x in dict.fromkeys(operands) if x in self.stored_at], step, held)
            held[result], self.stored_at[result] = self._allocate(), step
            if node in recipes:
                rows.append((OPCODES[recipes[node]], held[result], first, second, third))
                if result in arrays:
                    rows.append((STORE_BOOL if result.dtype == bool else STORE, held[result], arrays[result], 0, 0))
            else:
                if operands[0] not in self.stored_at:
                    rows.append((OPCODES[COPY], held[result], first, 0, 0))
                    first = held[result]
                rows.append((SUM, first, arrays[result], 0, 0))
            self._release([result, *(x for x in dict.fromkeys(operands) if x not in self.stored_at)], step, held)
        self.instructions = np.array(rows, np.int64)

    def _allocate(self) -> int:
        if self._free:
            return self._free.pop()
        self.registers += 1
        return self.registers - 1

    def _release(self, values: list[Operand], step: int, held: dict[Operand, int]) -> None:
        self._free += [held.pop(value) for value in values if self.last_read.get(value, step) == step]
