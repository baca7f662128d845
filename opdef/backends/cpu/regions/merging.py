"""Merges neighbours that share a batch into regions, and keeps those that repay their compiling."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from opdef.backends.cpu.regions.kernel import RegionKernel
from opdef.backends.cpu.regions.parts import Part, nested_parts
from opdef.backends.cpu.regions.region import Region
from opdef.backends.cpu.regions.spaces import choose_spaces
from opdef.core import jit
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.rewrites import plan_only
from opdef.ops.shape.pad import Pad, per_dim
from opdef.runtime.lowered import Group, LoweredGraph, LoweredNode
from opdef.runtime.passes.grouping import Joins, NodeGroup, find_groups, merge_groups

# LLVM's time grows faster than the length of a function.
MOST_NODES = 400
_SECONDS_PER_REGION, _SECONDS_PER_TENSOR = 0.018, 6e-4
# Once some regions are compiled, others that would have to wait come along for this share of that time.
_SHARE_FOR_THE_REST = 0.4


class _Offer(NamedTuple):
    """In seconds: what a region saves in each run, and costs once."""

    saving: float
    cost: float
    group: NodeGroup


@plan_only("compiled")
class Compiled(Group):
    pass


def merge_regions(graph: LoweredGraph) -> None:
    parts = choose_spaces(graph)

    def joins(producer: Node, value: Operand, reader: Node) -> bool:
        made, read = parts[producer], parts[reader]
        port = next(port for port in made.outputs if port.value is value)
        is_whole = made.space == read.space and port.axis_count == len(made.space)
        # Impure loops keep their order with other impure nodes.
        is_whole &= producer.is_pure and reader.is_pure
        return is_whole and all(other == port for other in read.inputs if other.value is value)

    _leave_out_views_at_the_ends(graph, parts, joins)
    members = [node for node in graph.nodes if node in parts]
    offers = []
    for group in find_groups(
        graph, members, joins, kind=lambda x: parts[x].open_space if x.is_pure else x, most=MOST_NODES
    ):
        saving = _saving(group, parts)
        if saving < 0 or all(node.kernel.is_view for node in group.nodes):
            _tell(group, "a call of generated code would cost more than it saves")
        else:
            _tell(group, jit.TOO_FEW_RUNS)
            offers.append(_Offer(saving, _compile_seconds(group, parts), group))
    chosen = [offer.group for offer in _worthwhile(offers)]
    for group in chosen:
        _tell(group, "it would need too much memory")
    pads = _lone_pads(graph, parts) if chosen else {}
    merge_groups(graph, Compiled.schema, [_with_kernel(group, parts, pads) for group in chosen])


def _lone_pads(graph: LoweredGraph, parts: Mapping[Node, Part]) -> dict[Operand, LoweredNode]:
    """By its operand, each `pad` with zeros that is the only reader. A region writes such a value in its place."""
    pads = [node for node in graph.nodes if node.schema is Pad.schema and node not in parts and node.kernel.is_builtin]
    readers = graph.readers() if pads else {}
    pads = [node for node in pads if node not in graph.open_attrs]
    zeros = [node for node in pads if node.attrs["mode"] == "constant" and repr(node.attrs["constant_values"]) == "0"]
    return {node.operands[0][0]: node for node in zeros if readers[node.operands[0][0]] == 1}


def _with_kernel(
    group: NodeGroup, parts: Mapping[Node, Part], pads: Mapping[Operand, LoweredNode]
) -> tuple[NodeGroup, RegionKernel]:
    own = [parts[node] for node in group.nodes]
    whole = {x.value for part in own for x in part.outputs if part.space and x.axis_count == len(part.space)}
    padded = {at: pads[value] for at, value in enumerate(group.outputs) if value in pads and value in whole}
    margins = {at: per_dim(node.attrs["pad_width"], group.outputs[at].ndim) for at, node in padded.items()}
    outputs = [padded[at].results[0][0] if at in padded else value for at, value in enumerate(group.outputs)]
    return NodeGroup([*group.nodes, *padded.values()], group.inputs, outputs), RegionKernel(Region(group, own), margins)


def _worthwhile(offers: list[_Offer]) -> list[_Offer]:
    """The most, from the best on, that repay their compiling together and each by itself or nearly so."""
    offers = sorted(offers, key=lambda offer: -offer.saving / offer.cost)
    chosen: list[_Offer] = []
    saved, spent, extra = 0.0, jit.LOAD_SECONDS, 0.0
    for offer in offers:
        if not jit.would_repay(offer.saving, offer.cost):
            extra += offer.cost
            if extra > _SHARE_FOR_THE_REST * (spent - extra + offer.cost):
                break
        if chosen and jit.would_repay(saved, spent) and not jit.would_repay(saved + offer.saving, spent + offer.cost):
            break
        chosen.append(offer)
        saved, spent = saved + offer.saving, spent + offer.cost
    if not jit.would_repay(saved, spent):
        chosen, spent = [], jit.LOAD_SECONDS
    # Planning again writes the code of all the regions again, so what is put off must repay that too.
    saved, spent = 0.0, _SHARE_FOR_THE_REST * spent if chosen else spent
    for offer in offers[len(chosen) :]:
        saved, spent = saved + offer.saving, spent + offer.cost
        jit.reconsider_when_repaid(saved, spent)
    return chosen


def _tell(group: NodeGroup, reason: str) -> None:
    for node in group.nodes:
        node.why_not_compiled = reason


def _leave_out_views_at_the_ends(graph: LoweredGraph, parts: dict[Node, Part], joins: Joins) -> None:
    """Outside a region a view costs no copy. A small one of what the region has computed stays in."""
    readers: defaultdict[Operand, list[LoweredNode]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.read_operands():
            readers[value].append(node)
    computed: set[Node | None] = set()
    for node in graph.nodes:
        if node in parts and (not node.kernel.is_view or any(x.producer in computed for x in node.read_operands())):
            computed.add(node)
    roots = set(graph.roots())
    for node in reversed(graph.nodes):
        if node in parts and node.kernel.is_view and (parts[node].space or node not in computed):
            for value in node.all_results():
                if value in roots or not all(other in parts and joins(node, value, other) for other in readers[value]):
                    del parts[node]
                    break


def _saving(group: NodeGroup, parts: Mapping[Node, Part]) -> float:
    """For one run. One op by itself gains little but threads."""
    costs, entries = [parts[node].cost for node in group.nodes], math.prod(parts[group.nodes[0]].space)
    work = entries * sum(cost.work for cost in costs) * (0.75 if costs[1:] else 0.5)
    return work + sum(cost.calls for cost in costs) - jit.CALL_SECONDS * (1 + len(group.inputs + group.outputs) / 20)


def _compile_seconds(group: NodeGroup, parts: Mapping[Node, Part]) -> float:
    own = [parts[node] for node in group.nodes]
    subroutines = {
        (part.node.schema, *(port.meta for port in part.inputs)): part.form.compile_milliseconds
        for part in nested_parts(own)
        if part.form and part.form.compile_milliseconds
    }
    fixed = _SECONDS_PER_REGION + _SECONDS_PER_TENSOR * len(group.inputs + group.outputs)
    return fixed + sum(part.cost.compiling for part in own) + sum(subroutines.values()) / 1000
