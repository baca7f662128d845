"""The ops that the writer has emitted, and the way from them to the blocks of a legacy graph."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from opdef.core.operand import Operand
from opdef.interop.paddle.graph import LegacyGraph, LegacyOp

_LISTS = {"while": ("X", "StepScopes"), "conditional_block": ("Input", "Scope")}
"""For an op that holds a block: the slot of what the block reads from outside, and that of its own variables."""


class Emitted(NamedTuple):
    type: str
    inputs: dict[str, list[Operand]]
    outputs: dict[str, list[Operand]]
    attrs: dict[str, Any]
    block: Sequence[Emitted] = ()


def pruned(ops: Sequence[Emitted], needed: dict[Operand, None], weights: Collection[Operand]) -> list[Emitted]:
    """The ops that lead to the `needed` variables. All that they read and write joins those."""
    kept = []
    for op in reversed(ops):
        # batch_norm names its statistics as outputs, but only an `assign` changes a weight.
        written = [x for x in itertools.chain(*op.outputs.values()) if op.type == "assign" or x not in weights]
        if any(value in needed for value in written):
            needed.update(dict.fromkeys(itertools.chain(*op.inputs.values())))
            kept.append(_with_block_pruned(op, needed, weights) if op.block else op)
            needed.update(dict.fromkeys(itertools.chain(*kept[-1].outputs.values())))
    return kept[::-1]


def _with_block_pruned(op: Emitted, needed: dict[Operand, None], weights: Collection[Operand]) -> Emitted:
    """What one step of a loop needs, the step before it must write too."""
    while True:
        outputs = [value for value in op.outputs["Out"] if value in needed]
        block = pruned(op.block, needed, weights)
        if sum(value in needed for value in op.outputs["Out"]) == len(outputs):
            return op._replace(outputs={"Out": outputs}, block=block)


def add_block(graph: LegacyGraph, ops: Sequence[Emitted]) -> int:
    number, block = len(graph.blocks), list[LegacyOp]()
    graph.blocks.append(block)
    for op in ops:
        inputs, outputs = ({slot: [x.name for x in group] for slot, group in side.items()} for side in op[1:3])
        block.append(LegacyOp(op.type, inputs, outputs, dict(op.attrs)))
        if op.block:
            _attach(graph, block[-1], add_block(graph, op.block))
    return number


def _attach(graph: LegacyGraph, holder: LegacyOp, number: int) -> None:
    """Paddle frees a variable after the last op that lists it, so the holder lists all that its block uses."""
    block, (reads, scope) = graph.blocks[number], _LISTS[holder.type]
    read = {name for op in block for names in op.inputs.values() for name in names}
    written = {name for op in block for names in op.outputs.values() for name in names}
    graph.local[number] = sorted(written.difference(holder.outputs["Out"], graph.weights))
    outside = read.difference(graph.local[number])
    holder.inputs[reads] = sorted(outside.union(holder.outputs["Out"]) if holder.type == "while" else outside)
    holder.outputs[scope] = [f"{holder.outputs['Out'][0]}@scope"]
    holder.attrs["sub_block"] = number
