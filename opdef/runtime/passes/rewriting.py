"""Applies the rewrites that ops declare, such as `eigh` to `eigvalsh` when no vector is used."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from opdef.core.context import as_opdef_error
from opdef.core.dims import SizeNotKnownError
from opdef.core.errors import PreconditionNotMetError, UnimplementedError
from opdef.core.kernels import has_only_builtin_kernels
from opdef.core.node import building
from opdef.core.operand import Operand
from opdef.core.registry import is_builtin
from opdef.core.rewrites import PlannedOp
from opdef.core.schema import OpSchema
from opdef.runtime.lowered import LoweredGraph, LoweredNode, Replacement


class _Surroundings:
    def __init__(self, graph: LoweredGraph, is_short_of_memory: bool) -> None:
        self.readers, self.is_short_of_memory = graph.readers(), is_short_of_memory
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


def apply_rewrites(graph: LoweredGraph, is_short_of_memory: bool) -> bool:
    rules = {schema: _rules_of(schema, graph) for schema in {node.schema for node in graph.nodes} if schema.rewrites}
    if not rules:
        return False
    plan = _Surroundings(graph, is_short_of_memory)

    def rewrite(node: LoweredNode) -> Replacement:
        if node.schema not in rules:
            return None
        graph.owner, op = node.owner, PlannedOp(node, plan)
        for rule in rules[node.schema]:
            if graph.stand_ins and not is_builtin(rule):
                raise UnimplementedError(f"rewrite {rule.__name__} may need every size")
            try:
                if (returned := rule(op)) is not None:
                    return _checked(returned, rule, node, plan.readers)
            except Exception as error:
                if graph.stand_ins and isinstance(error, SizeNotKnownError):
                    continue
                error = as_opdef_error(error, f"rewrite {rule.__name__}")
                raise error.at(node.owner.schema.type, node.origin) from error.__cause__
        return None

    # Nodes take their origin from their owner, so one `building` block serves them all.
    with building(graph):
        return graph.transform(rewrite)


def _rules_of(schema: OpSchema, graph: LoweredGraph) -> list[Callable[[PlannedOp], Any]]:
    """A built-in rule would keep a user's kernel from running."""
    is_untouched = has_only_builtin_kernels(schema, graph.place)
    return [rule for rule in schema.rewrites.values() if is_untouched or not is_builtin(rule)]


def _checked(returned: Any, rule: Callable[..., Any], node: LoweredNode, readers: Counter[Operand]) -> Replacement:
    slots = node.schema.outputs
    results = tuple(
        slot.unpack(value) for slot, value in zip(slots, returned if slots[1:] else [returned], strict=True)
    )
    for slot, old, new in zip(slots, node.results, results, strict=True):
        if [x.meta for x in old] != [getattr(x, "meta", None) for x in new] and (new or any(readers[x] for x in old)):
            raise PreconditionNotMetError(f"rewrite {rule.__name__} changed the shape or dtype of {slot.name}")
        for before, after in zip(old, new, strict=False):
            readers[after] += readers[before]
    return results
