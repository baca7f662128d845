"""Constant folding: nodes that read only constants run once, while planning."""

from __future__ import annotations

import numpy as np

from opdef.core.checked import run_checked
from opdef.core.context import KernelContext
from opdef.core.devices import HOST, Resident
from opdef.core.operand import Operand
from opdef.core.pieces import running_piece
from opdef.graph.variable import Variable
from opdef.runtime.lowered import Leaf, LoweredGraph, LoweredNode, Replacement, size_in_bytes
from opdef.runtime.scope import Scope

# A cached plan keeps what it has folded, so large values are left to each run.
MAX_FOLDED_BYTES = 2**24
MAX_GROWTH_BYTES = 2**16


def fold_constants(graph: LoweredGraph, steady_scope: Scope | None) -> None:
    scope = None if graph.updates else steady_scope

    def is_steady(value: Operand) -> bool:
        if not isinstance(value, Leaf):
            return False
        return isinstance(value.source, Resident) or (scope is not None and value.source.kind == "parameter")

    def fold(node: LoweredNode) -> Replacement:
        # An op with no inputs is left alone, in case it is a source of random numbers.
        read = node.read_operands()
        if not read or not all(map(is_steady, read)):
            return None
        taken, made = sum(map(size_in_bytes, read)), sum(map(size_in_bytes, node.all_results()))
        if taken > MAX_FOLDED_BYTES or made > taken + MAX_GROWTH_BYTES:
            return None
        sources: dict[Operand, Resident | Variable] = {value: value.source for value in read if isinstance(value, Leaf)}
        parameters = {s: scope._read(s) for s in sources.values() if isinstance(s, Variable) and scope is not None}
        values = {value: parameters[s] if isinstance(s, Variable) else s for value, s in sources.items()}
        results = _evaluate(graph, node, values)
        if results is not None:
            graph.assumed.update(parameters)
        return results

    graph.transform(fold)


def _evaluate(graph: LoweredGraph, node: LoweredNode, values: dict[Operand, Resident]) -> Replacement:
    """The node's results, or None if it has no host kernel, fails or warns: a run must then do that itself."""
    kernel = node.request().find(HOST, tuned=False)
    if kernel is None or (
        kernel.is_view and any(size_in_bytes(out) > sum(map(size_in_bytes, values)) for out in node.all_results())
    ):
        return None
    inputs = tuple(
        tuple(value.meta if slot.shape_only else values[value].on(HOST) for value in group)
        for slot, group in zip(node.schema.inputs, node.operands, strict=True)
    )
    context, wanted = KernelContext(node, HOST, node.schema.type), [slot.name for slot in node.schema.outputs]
    try:
        with running_piece(range(0)) as piece, np.errstate(all="ignore"):
            arrays = run_checked(kernel, context, HOST, node, inputs, wanted)
    except Exception:
        return None
    if piece.warnings:
        return None
    return tuple(tuple(graph._constant(np.asarray(array)) for array in group) for group in arrays)
