"""Constant folding: nodes that read only constants run once, while planning."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.core.checked import run_checked
from opdef.core.context import KernelContext
from opdef.core.devices import HOST, Resident
from opdef.core.kernels import is_wholly_builtin
from opdef.core.operand import Operand
from opdef.core.pieces import running_piece
from opdef.graph.variable import Variable
from opdef.runtime.lowered import Leaf, LoweredGraph, LoweredNode, Replacement, size_in_bytes
from opdef.runtime.open_sizes import has_open_dims
from opdef.runtime.scope import Snapshot, read_parameter

# A cached plan keeps what it has folded, so large values are left to each run.
MAX_FOLDED_BYTES = 2**24
MAX_GROWTH_BYTES = 2**16
# Such an array takes less memory than the step that reads it.
SMALL_BYTES = 2**10


class Folding:
    """The folding of one plan. What it keeps is never larger than what that came from, but for `MAX_GROWTH_BYTES`.

    Args:
        steady: Holds the parameters, if they are not expected to change and may be folded like constants.
        most_bytes: The most that a folded node may read.
    """

    def __init__(self, steady: Snapshot | None = None, most_bytes: int = MAX_FOLDED_BYTES) -> None:
        self._steady, self._most_bytes = steady, most_bytes
        self._room = MAX_GROWTH_BYTES
        self.assumed: dict[Variable, Resident] = {}
        """The parameters that have been folded, with the values that they had."""
        self.sources: set[Resident] = set()
        """The constants and parameters that have been folded."""
        self.kept: set[Operand] = set()
        """The results that are still needed."""

    def fold(self, graph: LoweredGraph) -> bool:
        """Returns whether any node was folded."""
        steady = None if graph.updates else self._steady
        uses: Counter[Operand] = Counter()
        nodes = graph.nodes

        def is_steady(value: Operand) -> bool:
            if not isinstance(value, Leaf):
                return False
            return isinstance(value.source, Resident) or (steady is not None and value.source.kind == "parameter")

        def fold(node: LoweredNode) -> Replacement:
            read = node.read_operands()
            if not (all(map(is_steady, read)) if read else _is_small_source(node)):
                return None
            if not node.is_pure or (graph.stand_ins and has_open_dims(node)):
                return None
            if not uses:
                uses.update([*graph.roots(), *[value for other in nodes for value in other.all_operands()]])
                self.release(self.kept.difference(uses))
            return self._fold(graph, node, steady or {}, uses)

        return graph.transform(fold)

    def release(self, values: Iterable[Operand]) -> None:
        """Let go of results at once. Their leaves are in cycles, which the collector may not visit for long."""
        for value in list(values):
            assert isinstance(value, Leaf)
            self.kept.remove(value)
            self._room += size_in_bytes(value)
            if size_in_bytes(value) > SMALL_BYTES:
                del value.source

    def _fold(self, graph: LoweredGraph, node: LoweredNode, steady: Snapshot, uses: Counter[Operand]) -> Replacement:
        read, operands = node.read_operands(), Counter(node.all_operands())
        taken, made = sum(map(size_in_bytes, read)), sum(map(size_in_bytes, node.all_results()))
        if taken > self._most_bytes or made > taken + MAX_GROWTH_BYTES:
            return None
        sources: dict[Operand, Resident | Variable] = {value: value.source for value in read if isinstance(value, Leaf)}
        parameters = {s: read_parameter(s, steady) for s in sources.values() if isinstance(s, Variable)}
        values = {value: parameters[s] if isinstance(s, Variable) else s for value, s in sources.items()}
        fresh = {
            array: value for value, array in values.items() if value not in self.kept and array not in self.sources
        }
        spent = [value for value, count in operands.items() if value in self.kept and uses[value] == count]
        gained = sum(map(size_in_bytes, fresh.values())) - made
        if self._room + gained + sum(map(size_in_bytes, spent)) < 0:
            return None
        if (results := _evaluate(graph, node, values)) is None:
            return None
        self._room += gained
        self.assumed.update(parameters)
        self.sources.update(fresh)
        uses.subtract(operands)
        for old_group, new_group in zip(node.results, results, strict=True):
            for old, new in zip(old_group, new_group, strict=False):
                uses[new] = uses[old]
                self.kept.add(new)
        self.release(spent)
        return results


def _is_small_source(node: LoweredNode) -> bool:
    """A user's op with no inputs is left alone, as it may draw random numbers without saying so."""
    is_ours = is_wholly_builtin(node.schema)
    return is_ours and not node.schema.traits.all_zeros and sum(map(size_in_bytes, node.all_results())) <= SMALL_BYTES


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
    return tuple(tuple(graph.constant(_without_excess(np.asarray(array))) for array in group) for group in arrays)


def _without_excess(array: NDArray[Any]) -> NDArray[Any]:
    """A view of a part would keep the whole alive."""
    return array.copy() if getattr(array.base, "nbytes", 0) > array.nbytes else array
