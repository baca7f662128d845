"""Common subexpressions: a node that repeats an earlier one gives way to it."""

from __future__ import annotations

import struct
from collections.abc import Hashable

import numpy as np

from opdef.core.operand import Operand
from opdef.core.registry import is_builtin
from opdef.runtime.lowered import LoweredGraph, LoweredNode, Replacement

_MAX_COMPARED_SIZE = 16


def merge_duplicates(graph: LoweredGraph) -> None:
    seen: dict[object, LoweredNode] = {}

    def merge(node: LoweredNode) -> Replacement:
        # An op with no inputs is left alone, in case it is a source of random numbers.
        if not node.operands and not node.schema.traits.all_zeros:
            return None
        inputs = tuple([tuple(map(_identity, group)) for group in node.operands])
        first = seen.setdefault((node.schema, inputs, *map(_attr_identity, node.attrs.items())), node)
        return None if first is node else first.results

    graph.transform(merge)


def _attr_identity(value: object) -> object:
    """Equal only for values that no kernel can tell apart, which 1 and True are not, nor 0.0 and -0.0."""
    kind = type(value)
    if kind in (str, int, bool, bytes) or value is None or isinstance(value, np.dtype):
        return kind, value
    if isinstance(value, float | complex) and kind in (float, complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, tuple) and not hasattr(value, "__dict__"):
        return kind, *map(_attr_identity, value)
    # The `==` and `repr` of anyone else's class may leave out what a kernel reads.
    return (kind, value) if is_builtin(kind) and isinstance(value, Hashable) else id(value)


def _identity(value: Operand) -> object:
    """Each literal in a program is a constant of its own, so small ones count by their bits."""
    if value.producer is None and value.meta.size <= _MAX_COMPARED_SIZE:
        constant = value.constant_value
        if constant is not None:
            return value.meta, constant.tobytes()
    return id(value)
