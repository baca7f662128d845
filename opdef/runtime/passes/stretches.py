"""Stretches: nodes that are cut alike along their first dim, and run together a piece at a time, on all threads.

What a stretch computes on the way never exists in full, and any op that promises `...` is threaded for nothing.
"""

from __future__ import annotations

from collections import defaultdict

from opdef.core.cuts import LeadingCut, leading_cut
from opdef.core.devices import HOST
from opdef.core.labels import is_batched, is_elementwise
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.rewrites import plan_only
from opdef.core.threads import thread_count
from opdef.runtime.lowered import Group, GroupKernel, LoweredGraph, LoweredNode, size_in_bytes
from opdef.runtime.passes.grouping import NodeGroup, find_groups, merge_groups
from opdef.runtime.piecewise import PiecewiseKernel

# The largest value of a piece. Smaller pieces fit the cache better, but each costs Python time under the GIL.
PIECE_BYTES = 2**19
# Tuned kernels keep their own work in the cache, and many take batch entries 16 at a time.
TUNED_PIECE_BYTES, TUNED_ENTRIES = 2**21, 16
# Below these sizes, threads and the copy of each piece's results cost more than they save.
MIN_ELEMENTWISE_BYTES = 2**22
MIN_MATRIX_BYTES = 2**18


@plan_only("stretch")
class Stretch(Group):
    pass


def group_stretches(graph: LoweredGraph) -> None:
    if not any(size_in_bytes(value) >= MIN_MATRIX_BYTES for node in graph.nodes for value in node.all_operands()):
        return
    cuts = cuttable_nodes(graph)
    merged = []
    for group in stretches_of(graph, cuts):
        size = cuts[group.nodes[0]].size
        largest = max(map(size_in_bytes, (value for node in group.nodes for value in _cut_values(node, cuts[node]))))
        if _repays_pieces(group, largest):
            merged.append((group, PiecewiseKernel(group, cuts, size, _piece_size(group, cuts, size, largest))))
    merge_groups(graph, Stretch.schema, merged)


def _piece_size(group: NodeGroup, cuts: dict[Node, LeadingCut], size: int, largest: int) -> int:
    threads = thread_count()

    def evenly(piece_bytes: int) -> int:
        return -(-size // (threads * -(-largest // (threads * piece_bytes))))

    if not any(node.kernel.when for node in group.nodes):
        # Each piece reads the uncut operands again, such as weights, so it should not be much smaller than they are.
        operands = (pair for node in group.nodes for pair in zip(node.all_operands(), cuts[node].inputs, strict=True))
        uncut = max((size_in_bytes(value) for value, is_cut in operands if not is_cut), default=0)
        return evenly(min(max(PIECE_BYTES, uncut), 4 * PIECE_BYTES))
    even = evenly(TUNED_PIECE_BYTES)
    return even - even % TUNED_ENTRIES if TUNED_ENTRIES < even < TUNED_ENTRIES**2 else even


def stretches_of(graph: LoweredGraph, cuts: dict[Node, LeadingCut]) -> list[NodeGroup]:
    def joins(producer: Node, value: Operand, reader: LoweredNode) -> bool:
        is_cut = cuts[producer].outputs[_position(value, producer.all_results())]
        return is_cut and _reads_in_pieces(reader, cuts[reader], value)

    return find_groups(graph, [node for node in graph.nodes if node in cuts], joins)


def cuttable_nodes(graph: LoweredGraph) -> dict[Node, LeadingCut]:
    cuts: dict[Node, LeadingCut] = {}
    readers: defaultdict[Operand, list[LoweredNode]] = defaultdict(list)
    for node in graph.nodes:
        kernel = node.kernel.function
        cut = kernel.cut if isinstance(kernel, GroupKernel) else leading_cut(node)
        inner = not node.kernel.is_view or all(value.producer in cuts for value in node.read_operands())
        if cut and cut.size > 1 and node.device is HOST and inner:
            cuts[node] = cut
        for value in node.read_operands():
            readers[value].append(node)
    # A view at either end of a stretch stays outside it, where it costs no copy.
    roots = set(graph.roots())
    for node in reversed(graph.nodes):
        if node in cuts and node.kernel.is_view:
            for value in node.all_results():
                is_cut = (r in cuts and _reads_in_pieces(r, cuts[r], value) for r in readers[value])
                if value in roots or not all(is_cut):
                    cuts.pop(node, None)
    return cuts


def _position(value: Operand, values: list[Operand]) -> int:
    return next(index for index, other in enumerate(values) if other is value)


def _reads_in_pieces(node: Node, cut: LeadingCut, value: Operand) -> bool:
    return all(flag for operand, flag in zip(node.all_operands(), cut.inputs, strict=True) if operand is value)


def _cut_values(node: Node, cut: LeadingCut) -> list[Operand]:
    values = zip((*node.all_operands(), *node.all_results()), (*cut.inputs, *cut.outputs), strict=True)
    return [value for value, flag in values if flag]


def _repays_pieces(group: NodeGroup, largest: int) -> bool:
    working = [node for node in group.nodes if not node.kernel.is_view]
    if not working:
        return False
    if all(isinstance(node.kernel.function, GroupKernel) for node in working):
        # They thread themselves, so pieces only spare memory, at the price of copying what comes out.
        made = sum(size_in_bytes(value) for node in working for value in node.all_results())
        if made < 3 * sum(map(size_in_bytes, group.outputs)):
            return False
    if len(working) == 1:
        (node,) = working
        only_moves_memory = node.kernel.is_builtin and not is_batched(node.schema)
        if (node.kernel.when and node.kernel.is_builtin) or (only_moves_memory and all(x.ndim for x in group.outputs)):
            return False
    light = all(is_elementwise(node.schema) or not is_batched(node.schema) for node in working)
    return largest >= (MIN_ELEMENTWISE_BYTES if light else MIN_MATRIX_BYTES)
