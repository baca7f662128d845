"""Groups nodes into stages. A stage runs as one task for each block, and stores only what others read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from opdef.backends.dask.cutting import Cut, Layout, Placement
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.runtime.lowered import LoweredGraph, LoweredNode, size_in_bytes


class Stage(NamedTuple):
    nodes: list[LoweredNode]
    grid: list[Cut]
    outputs: list[Operand]
    """What is fetched, or read by another stage."""


def find_stages(graph: LoweredGraph, placements: Mapping[LoweredNode, Placement]) -> list[Stage]:
    """In an order in which they can run. A node that moves data between blocks is a stage by itself.

    As in `find_groups`, a node's level rises along every edge that may not lie inside a stage. Here all nodes of
    one level and grid go together, connected or not, so that a loss and its gradients share one task.
    """
    made: dict[Operand, tuple[LoweredNode, Layout]] = {}
    readers: defaultdict[Node, list[tuple[LoweredNode, Operand, bool]]] = defaultdict(list)
    level: dict[Node, int] = {}
    for node in graph.nodes:
        placement, read = placements[node], set(node.read_operands())
        # Level 0 is left to what needs no cutting, so that work on parameters alone delays nothing.
        level[node] = int(bool(placement.grid) or placement.moves)
        for value, layout in zip(node.all_operands(), placement.inputs, strict=True):
            if value in read and value in made:
                producer, produced = made[value]
                joined = layout == produced and _share_blocks(placements[producer], produced, placement)
                readers[producer].append((node, value, joined))
                level[node] = max(level[node], level[producer] + (not joined))
        made.update({x: (node, layout) for x, layout in zip(node.all_results(), placement.outputs, strict=True)})

    # A node that makes more than it reads, such as a broadcast, waits for the stage that needs it.
    for node in reversed(graph.nodes):
        latest = min((level[reader] - (not joined) for reader, _, joined in readers[node]), default=0)
        grows = sum(map(size_in_bytes, node.all_results())) > sum(map(size_in_bytes, node.read_operands()))
        if grows and any(joined and level[reader] == latest for reader, _, joined in readers[node]):
            level[node] = latest

    members: defaultdict[object, list[LoweredNode]] = defaultdict(list)
    for node in sorted(graph.nodes, key=level.__getitem__):
        members[node if placements[node].moves else (level[node], placements[node].grid)].append(node)
    stored = {value for node in graph.nodes for reader, value, _ in readers[node] if level[reader] > level[node]}
    stored.update(graph.roots())
    return [
        Stage(nodes, _grid(placements[nodes[0]]), [x for node in nodes for x in node.all_results() if x in stored])
        for nodes in members.values()
    ]


def _share_blocks(producer: Placement, produced: Layout, reader: Placement) -> bool:
    """Whether each task of the reader reads the finished result of just one task of the producer."""
    is_finished = producer.grid <= set(produced)
    return is_finished and producer.grid == reader.grid and not producer.moves and not reader.moves


def _grid(placement: Placement) -> list[Cut]:
    return list(dict.fromkeys(cut for layout in (*placement.inputs, *placement.outputs) for cut in layout if cut))
