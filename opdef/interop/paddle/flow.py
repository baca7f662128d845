"""Which variables each op of a graph reads and writes, counting the blocks that it holds."""

from __future__ import annotations

import functools
import itertools
from collections import Counter

from opdef.core.errors import InvalidArgumentError, ResourceExhaustedError
from opdef.core.limits import MAX_BODY_DEPTH
from opdef.interop.paddle.graph import LegacyGraph, LegacyOp
from opdef.interop.paddle.rules import reading_of

CONDITIONS = {"while": "Condition", "conditional_block": "Cond", "conditional_block_infer": "Cond"}
"""The ops whose blocks are read, and the slot that decides whether a block runs."""


class Flow:
    """A block sees the variables of those around it, and may write them. Their lists on its op are only hints."""

    def __init__(self, graph: LegacyGraph) -> None:
        self._graph = graph
        self.reached = {0}
        self._check_nesting(0, 0)
        self._reads = functools.cache(self._count_reads)
        self._writes = functools.cache(self._outer_writes)

    def _check_nesting(self, block: int, depth: int) -> None:
        if depth > MAX_BODY_DEPTH:
            raise ResourceExhaustedError(f"blocks may be nested at most {MAX_BODY_DEPTH} levels deep")
        for op in self._graph.blocks[block]:
            for inner in blocks_of(op):
                if type(inner) is not int or inner not in range(len(self._graph.blocks)) or inner in self.reached:
                    raise InvalidArgumentError(
                        f"the graph is damaged: {op.place} holds block {inner!r:.40}, which is missing or another op's"
                    )
                self.reached.add(inner)
                self._check_nesting(inner, depth + 1)

    def read(self, op: LegacyOp) -> list[str]:
        if not blocks_of(op):
            return list(itertools.chain(*op.inputs.values()))
        return [*op.inputs.get(CONDITIONS[op.type], ()), *itertools.chain(*map(self._reads, blocks_of(op)))]

    def written(self, op: LegacyOp) -> list[str]:
        """The variables that get a value. Scratch outputs, such as batch_norm's second name for Mean, do not."""
        if blocks_of(op):
            return list(dict.fromkeys(itertools.chain(*map(self._writes, blocks_of(op)))))
        slots = reading.outputs if (reading := reading_of(op.type)) else op.outputs
        return [name for slot in slots for name in op.outputs.get(slot, ())]

    def outlasting(self, op: LegacyOp) -> list[str]:
        """What an op's blocks write that is read elsewhere, or is a weight."""
        inside = [self._reads(block) for block in blocks_of(op)]
        return [name for name in self.written(op) if self._uses[name] > sum(reads[name] for reads in inside)]

    def carried(self, block: int) -> set[str]:
        """The variables whose value from before the block may matter to it."""
        needed, replaced = set[str](), set[str]()
        for op in self._graph.blocks[block]:
            needed.update(name for name in self.read(op) if name not in replaced)
            if blocks_of(op):
                needed.update(name for name in self.written(op) if name not in replaced)
            else:
                replaced.update(self.written(op))
        return needed

    @functools.cached_property
    def _uses(self) -> Counter[str]:
        return self._reads(0) + Counter(self._graph.weights)

    def _count_reads(self, block: int) -> Counter[str]:
        reads: Counter[str] = Counter()
        for op in self._graph.blocks[block]:
            reads.update(op.inputs.get(CONDITIONS[op.type], ()) if blocks_of(op) else self.read(op))
            for inner in blocks_of(op):
                reads.update(self._reads(inner))
        return reads

    def _outer_writes(self, block: int) -> list[str]:
        own = set(self._graph.local.get(block, ()))
        changing = (op for op in self._graph.blocks[block] if not _copies_onto_itself(op))
        return [name for op in changing for name in self.written(op) if name not in own]


def blocks_of(op: LegacyOp) -> list[int]:
    """Only a branch of Paddle 3 has a second one, which runs if the first does not."""
    if op.type not in CONDITIONS or "sub_block" not in op.attrs:
        return []
    has_two = op.type != "while" and "else_block" in op.attrs
    return [op.attrs["sub_block"], *([op.attrs["else_block"]] if has_two else [])]


def _copies_onto_itself(op: LegacyOp) -> bool:
    return op.type == "assign" and op.inputs.get("X") == op.outputs.get("Out")
