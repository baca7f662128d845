"""Common subexpressions: a node that repeats an earlier one gives way to it."""

from __future__ import annotations

from opdef.core.meta import is_concrete
from opdef.core.operand import Operand
from opdef.runtime.lowered import LoweredGraph, LoweredNode, Replacement

_MAX_COMPARED_SIZE = 16


def merge_duplicates(graph: LoweredGraph) -> None:
    seen: dict[object, LoweredNode] = {}

    def merge(node: LoweredNode) -> Replacement:
        # An op with no inputs is left alone, as it may draw random numbers without saying so.
        if not node.is_pure or (not node.operands and not node.schema.traits.all_zeros):
            return None
        key: list[object] = [node.kind]
        for slot, group in zip(node.schema.inputs, node.operands, strict=True):
            key.append(None)
            if slot.shape_only and node.schema.is_builtin:
                key += [value.meta for value in group]
                continue
            for value in group:
                key.append(id(value) if value.producer else _identity(value))
        first = seen.setdefault(tuple(key), node)
        return None if first is node else first.results

    graph.transform(merge)


def _identity(value: Operand) -> object:
    """Each literal in a program is a constant of its own, so small ones count by their bits."""
    if is_concrete(value.shape) and value.meta.size <= _MAX_COMPARED_SIZE:
        constant = value.constant_value
        if constant is not None:
            return value.meta, constant.tobytes()
    return id(value)
