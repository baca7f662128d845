"""The fusion pass: elementwise nodes of one shape, and the sums that end them, become one pass over memory."""

from __future__ import annotations

import math

from opdef.backends.cpu.fusion.kernel import FusedKernel, Space, summed_axes
from opdef.backends.cpu.fusion.recipes import COPY, RECIPES, TO_BOOL, Recipe
from opdef.core import jit
from opdef.core.devices import HOST
from opdef.core.dtypes import BOOL, FLOATING, float32
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.rewrites import plan_only
from opdef.ops.math.sum import Sum
from opdef.runtime.lowered import Group, LoweredGraph, LoweredNode
from opdef.runtime.passes import FUSION_PASSES
from opdef.runtime.passes.grouping import NodeGroup, find_groups, merge_groups

# What the reference kernels take: for a call, and to add one byte's worth of floats.
_NODE_SECONDS, _BYTE_SECONDS = 1.2e-6, 0.08e-9
_SUM_COST = 3


@plan_only("fused")
class Fused(Group):
    pass


def fuse_elementwise(graph: LoweredGraph) -> None:
    if graph.place is not HOST:
        return
    spaces: dict[Node, Space] = {}
    recipes: dict[Node, Recipe] = {}
    for node in graph.nodes:
        recipe = RECIPES.get(node.schema.type)
        is_sum = node.schema is Sum.schema and summed_axes(node)
        if (recipe or is_sum) and node.kernel.is_builtin and (space := _space_of(node, recipe, spaces)):
            spaces[node] = space
            if recipe:
                recipes[node] = TO_BOOL if recipe is COPY and node.results[0][0].dtype in BOOL else recipe

    def joins(producer: Node, _: Operand, reader: Node) -> bool:
        return producer in recipes and spaces[producer] == spaces[reader]

    def cost(nodes: list[LoweredNode]) -> int:
        return sum(recipes[node].cost if node in recipes else _SUM_COST for node in nodes)

    def seconds(nodes: list[LoweredNode]) -> float:
        shape, dtype = spaces[nodes[0]]
        return cost(nodes) * math.prod(shape) * dtype.itemsize * _BYTE_SECONDS

    def repays_call(group: NodeGroup) -> bool:
        calls = 4 if len(group.nodes) == 1 else (5 + len(group.inputs) + len(group.outputs)) / 20
        return seconds(group.nodes) + len(group.nodes) * _NODE_SECONDS >= calls * jit.CALL_SECONDS

    members = [node for node in graph.nodes if node in spaces]
    if not jit.repays_jit(sum(seconds([node]) for node in members), len(members) * _NODE_SECONDS):
        return
    groups = find_groups(graph, members, joins, kind=spaces.get)
    kernels = [(g, FusedKernel(g, recipes, spaces[g.nodes[0]], cost(g.nodes))) for g in groups if repays_call(g)]
    merge_groups(graph, Fused.schema, kernels)


def _space_of(node: LoweredNode, recipe: Recipe | None, spaces: dict[Node, Space]) -> Space | None:
    operands, (result,) = node.all_operands(), node.all_results()
    floats = {value.dtype for value in (*operands, result)}.difference(BOOL)
    shape = result.shape if recipe else operands[0].shape
    if len(floats) > 1 or not floats.issubset(FLOATING) or 0 in shape:
        return None
    if operands[-1].dtype in BOOL and not (recipe and recipe.takes_bools):
        return None
    # Logic on bools can run in either precision, and takes that of the node before it.
    before = (spaces[value.producer].dtype for value in operands if value.producer in spaces)
    return Space(shape, floats.pop() if floats else next(before, float32))


FUSION_PASSES.append(fuse_elementwise)
