"""Elementwise ops broadcast by themselves, so they read what was broadcast and leave the repeating till later.

The gradient of a sum is a broadcast, so this keeps most backward passes from computing on repeated values.
"""

from __future__ import annotations

import functools

from opdef.core.call import apply_op
from opdef.core.kernels import is_wholly_builtin
from opdef.core.labels import is_elementwise
from opdef.core.operand import Operand
from opdef.core.slots import Slots
from opdef.ops.shape.broadcast import BroadcastTo
from opdef.runtime.lowered import LoweredGraph, LoweredNode, Replacement


def delay_broadcasts(graph: LoweredGraph) -> bool:
    if BroadcastTo.schema not in {node.schema for node in graph.nodes}:
        return False

    def delay(node: LoweredNode) -> Replacement:
        if not any(_source(value) is not value for group in node.operands for value in group):
            return None
        # An InferShape function may refuse to broadcast, and an empty result hides errors in what was repeated.
        if not is_elementwise(node.schema) or node.schema.infer or 0 in node.results[0][0].shape:
            return None
        if not node.is_pure:
            return None
        # A user may have broadcast by hand because their kernel does not.
        if not is_wholly_builtin(node.schema, graph.place):
            return None
        results: Replacement = graph.on_behalf_of(node.owner, "a pass", functools.partial(_on_sources, node))
        return results

    return graph.transform(delay)


def _source(value: Operand) -> Operand:
    node = value.producer
    return node.operands[0][0] if node is not None and node.schema is BroadcastTo.schema else value


def _on_sources(node: LoweredNode) -> Slots[Operand]:
    shape = node.results[0][0].shape
    results = apply_op(node.schema, tuple(tuple(map(_source, group)) for group in node.operands), dict(node.attrs))
    return tuple(tuple(x if x.shape == shape else BroadcastTo.call(x, shape) for x in group) for group in results)
