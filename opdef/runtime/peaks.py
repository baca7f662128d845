"""Holds a plan's peak to twice that of `optimize=False`, and to the memory limit, whichever pass would raise it."""

from __future__ import annotations

import math
from collections.abc import Callable

from opdef.core.operand import Operand
from opdef.runtime.lowered import LoweredGraph, size_in_bytes
from opdef.runtime.passes import NO_EFFORT, Effort
from opdef.runtime.plan import Plan

MAX_PEAK_RATIO = 2


def plan_within_bounds(
    lower: Callable[[], LoweredGraph], plan: Callable[[LoweredGraph, Effort], Plan], limit: float = math.inf
) -> Plan:
    """The most optimised plan that is within both bounds or, if none fits `limit`, the one with the least peak."""
    graph = lower()
    surely_allowed = MAX_PEAK_RATIO * _least_unoptimised_peak(graph)
    least = plan(graph, Effort())
    if least.peak_bytes <= min(surely_allowed, limit):
        return least
    reference = plan(lower(), NO_EFFORT)
    allowed = min(MAX_PEAK_RATIO * reference.peak_bytes, limit)
    # First the widest groups go, then all groups, then all that changes how long a value lives.
    for effort in Effort(group_bytes=allowed / MAX_PEAK_RATIO), Effort(group_bytes=0), Effort(simplifies=False):
        if least.peak_bytes <= allowed:
            break
        least = min(least, plan(lower(), effort), key=_peak)
    if least.peak_bytes > allowed:
        least = min(least, reference, key=_peak)
    return least if least.peak_bytes <= limit else min(least, plan(lower(), Effort(recomputes=True)), key=_peak)


def _peak(plan: Plan) -> int:
    return plan.peak_bytes


def _least_unoptimised_peak(graph: LoweredGraph) -> int:
    """A lower bound, which spares most programs a second planning. It counts only what kernels surely allocate."""
    allocates = {
        schema: not schema.composite and not any(kernel.is_view for kernel in schema.kernels)
        for schema in {node.schema for node in graph.nodes}
    }
    live: dict[Operand, int] = {}
    total = peak = 0

    def keep(values: list[Operand]) -> int:
        added = 0
        for value in values:
            if value.producer and value not in live:
                live[value] = size_in_bytes(value) if allocates[value.producer.schema] else 0
                added += live[value]
        return added

    total += keep(graph.roots())
    for node in reversed(graph.nodes):
        if made := [live.pop(value) for value in node.all_results() if value in live]:
            # A user's composite may leave an input unread.
            if not node.schema.composite or node.schema.is_builtin:
                total += keep(node.read_operands())
            peak = max(peak, total)
            total -= sum(made)
    return peak
