"""Applies the rewrites that ops declare, such as `eigh` to `eigvalsh` when no vector is used."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opdef.core.errors import PreconditionNotMetError
from opdef.core.kernels import has_only_builtin_kernels
from opdef.core.node import building
from opdef.core.operand import Operand
from opdef.core.rewrites import RULES, PlannedOp
from opdef.runtime.lowered import LoweredGraph, LoweredNode, Replacement


class _Surroundings:
    def __init__(self, graph: LoweredGraph) -> None:
        self.readers = graph.readers()
        self._nodes, self._place = graph.nodes, graph.place

    @functools.cached_property
    def _by_first_input(self) -> dict[Operand, list[LoweredNode]]:
        found: dict[Operand, list[LoweredNode]] = {}
        for node in self._nodes:
            for first in node.all_operands()[:1]:
                found.setdefault(first, []).append(node)
        return found

    def nodes_on(self, value: Operand) -> list[LoweredNode]:
        return self._by_first_input.get(value, [])

    def kernel_of(self, node: LoweredNode) -> Callable[..., Any] | None:
        kernel = node.request().find(self._place, tuned=True)
        return kernel.function if kernel else None


def apply_rewrites(graph: LoweredGraph) -> bool:
    rules = {schema: found for schema, found in RULES.items() if has_only_builtin_kernels(schema, graph.place)}
    plan = _Surroundings(graph)

    def rewrite(node: LoweredNode) -> Replacement:
        if node.schema not in rules:
            return None
        graph.owner = node.owner
        for rule in rules[node.schema]:
            results = _apply(rule, node, plan)
            if results is not None:
                return results
        return None

    # Nodes take their origin from their owner, so one `building` block serves them all.
    with building(graph):
        return graph.transform(rewrite)


def _apply(rule: Callable[[PlannedOp], Any], node: LoweredNode, plan: _Surroundings) -> Replacement:
    returned, readers = rule(PlannedOp(node, plan)), plan.readers
    if returned is None:
        return None
    slots = node.schema.outputs
    results = tuple(
        slot.unpack(value) for slot, value in zip(slots, returned if slots[1:] else [returned], strict=True)
    )
    for slot, old, new in zip(slots, node.results, results, strict=True):
        if [x.meta for x in old] != [x.meta for x in new] and (new or any(readers[x] for x in old)):
            raise PreconditionNotMetError(f"rewrite {rule.__name__} changed the shape or dtype of {slot.name}")
        for before, after in zip(old, new, strict=False):
            readers[after] += readers[before]
    return results
