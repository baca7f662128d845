"""The passes that take a lowered graph to the nodes that a plan runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from opdef.core.errors import PreconditionNotMetError
from opdef.core.flags import current_flags
from opdef.core.jit import RunCount
from opdef.runtime.lowered import LoweredGraph, size_in_bytes
from opdef.runtime.open_sizes import put_in_sizes
from opdef.runtime.passes.broadcasts import delay_broadcasts
from opdef.runtime.passes.constants import Folding
from opdef.runtime.passes.duplicates import merge_duplicates
from opdef.runtime.passes.rewriting import apply_rewrites
from opdef.runtime.passes.stretches import group_stretches
from opdef.runtime.selection import expand_composites, select_kernels

MAX_ROUNDS = 100
_LONG_NODES, _LIGHT_BYTES = 2000, 1024
FUSION_PASSES: list[Callable[[LoweredGraph], None]] = []
"""A backend adds the pass that merges nodes into its own kernels."""


class Effort(NamedTuple):
    """Which optimisations a plan gets."""

    tuned: bool = True
    simplifies: bool = True
    group_bytes: float = math.inf
    """The most that a fused group or a stretch may need in memory at once."""
    recomputes: bool = False
    """Rewrites may spend time to save memory."""


NO_EFFORT = Effort(tuned=False, simplifies=False)


def run_passes(graph: LoweredGraph, effort: Effort, folding: Folding, count: RunCount) -> None:
    # Every node must run as it was written for `check_nan_inf` to name the right one.
    simplify = effort.simplifies and not current_flags().check_nan_inf
    if simplify and count.runs == 1 and not effort.recomputes and _is_long_and_light(graph):
        simplify, count.reconsider_at = False, 2
    for _ in range(MAX_ROUNDS):
        rewritten = False
        if simplify:
            merge_duplicates(graph)
            if folding.fold(graph):
                merge_duplicates(graph)
            rewritten = delay_broadcasts(graph) | apply_rewrites(graph, effort.recomputes)
        # A rewrite may look for a composite op, so those are opened only when no rewrite is left.
        if not rewritten and not expand_composites(graph, effort.tuned):
            break
    else:
        culprit = next((node for node in graph.nodes if node.schema.composite), graph.nodes[0]).owner
        raise PreconditionNotMetError(
            f"composites or rewrites lead to others without end: there are more after {MAX_ROUNDS} rounds"
        ).at(culprit.schema.type, culprit.origin)
    if graph.stand_ins:
        put_in_sizes(graph)
    select_kernels(graph, effort.tuned)
    if simplify and effort.group_bytes:
        graph.group_bytes = effort.group_bytes
        for fuse in FUSION_PASSES:
            fuse(graph)
        group_stretches(graph)


def _is_long_and_light(graph: LoweredGraph) -> bool:
    """Such a graph runs many times sooner than it is simplified, so that waits for its second run."""
    sizes = (size_in_bytes(value) for node in graph.nodes for group in node.results for value in group)
    return len(graph.nodes) > _LONG_NODES and sum(sizes) <= _LIGHT_BYTES * len(graph.nodes)
