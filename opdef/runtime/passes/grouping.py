"""Merges connected nodes into groups without making a cycle, in linear time.

Each node gets a level, which rises along every edge that may not lie inside a group. Nodes that are joined and
share a level form a group: a path that leaves it comes back only at a higher level, so never.
"""

from __future__ import annotations

import heapq
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from opdef.core.devices import HOST
from opdef.core.dtypes import ALL
from opdef.core.kernels import Kernel
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.runtime.lowered import GroupKernel, LoweredGraph, LoweredNode, size_in_bytes

Joins: TypeAlias = Callable[[Node, Operand, LoweredNode], bool]
"""Whether a producer, a value of it and a node that reads the value may be in one group."""


class NodeGroup(NamedTuple):
    nodes: list[LoweredNode]
    inputs: list[Operand]
    """What the nodes read from outside the group."""
    outputs: list[Operand]
    """What is read outside the group."""


def find_groups(
    graph: LoweredGraph,
    members: Sequence[LoweredNode],
    joins: Joins,
    kind: Callable[[Node], object] | None = None,
    most: int = sys.maxsize,
) -> list[NodeGroup]:
    """Groups of `members`, each of which is in exactly one. A group of more than `most` is cut into several.

    With `kind`, nodes of one kind that read the same array are joined too, where their levels allow it.
    """
    eligible: set[Node] = set(members)
    consumers: defaultdict[Node, list[tuple[Node, bool]]] = defaultdict(list)
    level: dict[Node, int] = {}
    for node in graph.nodes:
        level[node] = 0
        for value in node.read_operands():
            if producer := value.producer:
                joined = node in eligible and producer in eligible and joins(producer, value, node)
                consumers[producer].append((node, joined))
                level[node] = max(level[node], level[producer] + (not joined))

    leader: dict[Node, Node] = {node: node for node in members}

    def find(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    # A node that only a later group needs moves up to it, so that its result is never stored.
    for node in reversed(members):
        latest = min([level[reader] - (not joined) for reader, joined in consumers[node]], default=level[node])
        for reader, joined in consumers[node]:
            if joined and level[reader] == latest:
                level[node] = latest
                leader[find(reader)] = find(node)
    if kind:
        first_readers: dict[object, Node] = {}
        for node in members:
            for array in (value for value in node.read_operands() if value.ndim):
                leader[find(node)] = find(first_readers.setdefault((id(array), level[node], kind(node)), node))
    by_leader: defaultdict[Node, list[LoweredNode]] = defaultdict(list)
    for node in members:
        by_leader[find(node)].append(node)
    readers = graph.readers()
    runs = (nodes[start : start + most] for nodes in by_leader.values() for start in range(0, len(nodes), most))
    return [_with_edges(nodes, readers) for nodes in runs]


def _with_edges(nodes: list[LoweredNode], readers: Counter[Operand]) -> NodeGroup:
    inside: set[Node | None] = set(nodes)
    read = Counter([value for node in nodes for value in node.read_operands()])
    outputs = [value for node in nodes for value in node.all_results() if readers[value] > read[value]]
    return NodeGroup(nodes, [value for value in read if value.producer not in inside], outputs)


def merge_groups(graph: LoweredGraph, schema: OpSchema, merged: Sequence[tuple[NodeGroup, GroupKernel]]) -> None:
    """Put one node with its kernel in the place of each group, and restore an order in which all can run."""
    if graph.group_bytes < math.inf:
        merged = [(group, kernel) for group, kernel in merged if _bytes_held(group, kernel) <= graph.group_bytes]
    if not merged:
        return
    position = {node: index for index, node in enumerate(graph.nodes)}
    for group, kernel in merged:
        node = LoweredNode(schema, (tuple(group.inputs),), {}, group.nodes[0].owner)
        node.device, node.kernel = HOST, Kernel(kernel, HOST.name, "any", ALL, None)
        node.results = (tuple(group.outputs),)
        for value in group.outputs:
            value.producer = node
        position[node] = max(position.pop(part) for part in group.nodes)
    graph.nodes = _in_running_order(position)


def _bytes_held(group: NodeGroup, kernel: GroupKernel) -> int:
    """A group needs all its inputs at once, where its nodes would have taken them one by one."""
    computed = [value for value in group.inputs if value.producer and not _is_view(value.producer)]
    return sum(map(size_in_bytes, [*computed, *group.outputs])) + kernel.scratch_bytes


def _is_view(node: Node) -> bool:
    return isinstance(node, LoweredNode) and node.kernel.is_view


def _in_running_order(position: dict[LoweredNode, int]) -> list[LoweredNode]:
    """As near to `position` as their dependencies allow, which keeps the lifetimes that the program had."""
    waiting_for: dict[Node, int] = {}
    consumers: defaultdict[Node, list[LoweredNode]] = defaultdict(list)
    for node in position:
        producers = {value.producer for value in node.read_operands() if value.producer}
        waiting_for[node] = len(producers)
        for producer in producers:
            consumers[producer].append(node)
    at = {index: node for node, index in position.items()}
    ready = sorted(index for node, index in position.items() if not waiting_for[node])
    ordered = []
    while ready:
        ordered.append(at[heapq.heappop(ready)])
        for consumer in consumers[ordered[-1]]:
            waiting_for[consumer] -= 1
            if not waiting_for[consumer]:
                heapq.heappush(ready, position[consumer])
    assert len(ordered) == len(position), "grouping made a cycle"
    return ordered
