"""Stretches: row-wise nodes that run together on cache-sized pieces of their rows, on all threads.

What a stretch computes on the way never exists in full, and any op that promises `...` is threaded for nothing.
"""

from __future__ import annotations

from collections import defaultdict

from opdef.core.devices import HOST
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.rewrites import plan_only
from opdef.core.rows import Split, is_batched, is_elementwise, split_of
from opdef.core.threads import thread_count
from opdef.runtime.lowered import Group, GroupKernel, LoweredGraph, LoweredNode, size_in_bytes
from opdef.runtime.passes.grouping import NodeGroup, find_groups, merge_groups
from opdef.runtime.piecewise import PiecewiseKernel

# The largest value of a piece. Smaller pieces fit the cache better, but each costs Python time under the GIL.
PIECE_BYTES = 2**19
# Tuned kernels keep their own work in the cache, and many take batch entries 16 at a time.
TUNED_PIECE_BYTES, TUNED_ROWS = 2**21, 16
# Below these sizes, threads and the copy of each piece's results cost more than they save.
MIN_ELEMENTWISE_BYTES = 2**22
MIN_MATRIX_BYTES = 2**18


@plan_only("stretch")
class Stretch(Group):
    pass


def group_stretches(graph: LoweredGraph) -> None:
    if not any(size_in_bytes(value) >= MIN_MATRIX_BYTES for node in graph.nodes for value in node.all_operands()):
        return
    splits = row_wise_nodes(graph)
    merged = []
    for group in stretches_of(graph, splits):
        rows = splits[group.nodes[0]].rows
        largest = max(
            map(size_in_bytes, (value for node in group.nodes for value in _split_values(node, splits[node])))
        )
        if _repays_pieces(group, largest):
            merged.append((group, PiecewiseKernel(group, splits, rows, _piece_rows(group, rows, largest))))
    merge_groups(graph, Stretch.schema, merged)


def _piece_rows(group: NodeGroup, rows: int, largest: int) -> int:
    threads = thread_count()
    if not any(node.kernel.when for node in group.nodes):
        return -(-rows // max(threads, -(-largest // PIECE_BYTES)))
    even = -(-rows // (threads * -(-largest // (threads * TUNED_PIECE_BYTES))))
    return even - even % TUNED_ROWS if TUNED_ROWS < even < TUNED_ROWS**2 else even


def stretches_of(graph: LoweredGraph, splits: dict[Node, Split]) -> list[NodeGroup]:
    def joins(producer: Node, value: Operand, reader: LoweredNode) -> bool:
        has_rows = splits[producer].split_outputs[_position(value, producer.all_results())]
        return has_rows and _reads_by_rows(reader, splits[reader], value)

    return find_groups(graph, [node for node in graph.nodes if node in splits], joins)


def row_wise_nodes(graph: LoweredGraph) -> dict[Node, Split]:
    splits: dict[Node, Split] = {}
    readers: defaultdict[Operand, list[LoweredNode]] = defaultdict(list)
    for node in graph.nodes:
        kernel = node.kernel.function
        split = kernel.split if isinstance(kernel, GroupKernel) else split_of(node)
        inner = not node.kernel.is_view or all(value.producer in splits for value in node.read_operands())
        if split and split.rows > 1 and node.device is HOST and inner and node.is_pure:
            splits[node] = split
        for value in node.read_operands():
            readers[value].append(node)
    # A view at either end of a stretch stays outside it, where it costs no copy.
    roots = set(graph.roots())
    for node in reversed(graph.nodes):
        if node in splits and node.kernel.is_view:
            for value in node.all_results():
                by_rows = (r in splits and _reads_by_rows(r, splits[r], value) for r in readers[value])
                if value in roots or not all(by_rows):
                    splits.pop(node, None)
    return splits


def _position(value: Operand, values: list[Operand]) -> int:
    return next(index for index, other in enumerate(values) if other is value)


def _reads_by_rows(node: Node, split: Split, value: Operand) -> bool:
    return all(flag for operand, flag in zip(node.all_operands(), split.split_inputs, strict=True) if operand is value)


def _split_values(node: Node, split: Split) -> list[Operand]:
    values = zip((*node.all_operands(), *node.all_results()), (*split.split_inputs, *split.split_outputs), strict=True)
    return [value for value, flag in values if flag]


def _repays_pieces(group: NodeGroup, largest: int) -> bool:
    working = [node for node in group.nodes if not node.kernel.is_view]
    if not working:
        return False
    if len(working) == 1:
        (node,) = working
        threads_itself = node.kernel.when or isinstance(node.kernel.function, GroupKernel)
        only_moves_memory = node.kernel.is_builtin and not is_batched(node.schema)
        if (threads_itself and node.kernel.is_builtin) or (only_moves_memory and all(x.ndim for x in group.outputs)):
            return False
    light = all(is_elementwise(node.schema) or not is_batched(node.schema) for node in working)
    return largest >= (MIN_ELEMENTWISE_BYTES if light else MIN_MATRIX_BYTES)
