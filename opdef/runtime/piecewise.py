"""Runs a stretch piece by piece, each piece through a small plan of its own."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from opdef.core.context import warn_user
from opdef.core.cuts import LeadingCut
from opdef.core.devices import HOST, Array
from opdef.core.node import Node
from opdef.core.pieces import Notice, running_piece
from opdef.core.threads import limit_blas_threads, map_ranges, thread_count
from opdef.runtime.feeds import FeedSignature
from opdef.runtime.lowered import GroupKernel, LoweredNode
from opdef.runtime.piece_graph import CutNode, PieceGraph, piece_graph
from opdef.runtime.plan import Plan
from opdef.runtime.planner import make_plan

if TYPE_CHECKING:
    from opdef.runtime.passes.grouping import NodeGroup

_PIECES_BETWEEN_INTERRUPTS = 64
# More partial sums than this are added up in double precision.
_MAX_PIECES_IN_SINGLE = 32


def _cut_node(node: LoweredNode, cut: LeadingCut) -> CutNode:
    inputs, outputs = (
        [tuple(0 if is_cut and not axis else None for axis in range(x.ndim)) for x, is_cut in zip(*side, strict=True)]
        for side in ((node.all_operands(), cut.inputs), (node.all_results(), cut.outputs))
    )
    return CutNode(node, cut.labels, inputs, outputs)


def _plan(piece: PieceGraph, group: NodeGroup, size: int) -> Plan:
    graph, data = piece.lower([size])
    for node, original in zip(graph.nodes, group.nodes, strict=True):
        node.device, node.kernel, node.optimize = HOST, original.kernel, original.optimize
    return make_plan(graph, {x: FeedSignature(x.shape, HOST) for x in data}, return_numpy=True)


def cut_outputs(group: NodeGroup, cuts: Mapping[Node, LeadingCut]) -> list[bool]:
    """For each output of the group: True if its pieces are put side by side, False if they are added up."""
    flags = {
        value: flag for node in group.nodes for value, flag in zip(node.all_results(), cuts[node].outputs, strict=True)
    }
    return [flags[value] for value in group.outputs]


class PiecewiseKernel(GroupKernel):
    __name__ = "in_pieces"

    def __init__(self, group: NodeGroup, cuts: Mapping[Node, LeadingCut], size: int, piece_size: int) -> None:
        self._size, self._piece_size = size, piece_size
        piece, fed = piece_graph((_cut_node(node, cuts[node]) for node in group.nodes), group.outputs)
        self._plans = {count: _plan(piece, group, count) for count in {piece_size, size % piece_size} - {0}}
        positions = {value: index for index, value in enumerate(group.inputs)}
        self._feeds = [(str(number), positions[value], 0 in dims) for number, (value, dims) in enumerate(fed)]
        """For each feed of a piece: its name, its place among the group's inputs, and whether it is cut."""
        self._is_cut = cut_outputs(group, cuts)
        self._read_whole = {index for _, index, is_cut in self._feeds if not is_cut}
        self.is_builtin = all(node.kernel.is_builtin for node in group.nodes)
        self._has_views = any(node.kernel.is_view for node in group.nodes)
        self._pieces = -(-size // piece_size)
        self.scratch_bytes = min(thread_count(), self._pieces) * self._plans[piece_size].peak_bytes

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        # A piece's results are complete before any is copied out, unless one is a view of an input.
        may_view_input = self._has_views or not self.is_builtin
        return not may_view_input and self._is_cut[output_index] and input_index not in self._read_whole

    def __call__(self, inputs: list[Array], outputs: list[Array]) -> None:
        def run_pieces(first: int, last: int) -> tuple[dict[int, Array], dict[object, Notice]]:
            sums: dict[int, Array] = {}
            warnings: dict[object, Notice] = {}
            for start in range(first, last, self._piece_size):
                stop = min(start + self._piece_size, last)
                feeds = {name: inputs[at][start:stop] if is_cut else inputs[at] for name, at, is_cut in self._feeds}
                with running_piece(range(start, stop)) as piece:
                    results = self._plans[stop - start].evaluate(feeds)
                warnings = piece.warnings | warnings
                for index, result in enumerate(results):
                    if self._is_cut[index]:
                        outputs[index][start:stop] = result
                    elif index in sums:
                        sums[index] = sums[index] + result
                    else:
                        drifts = self._pieces > _MAX_PIECES_IN_SINGLE and result.dtype.char in "fF"
                        sums[index] = result.astype(np.promote_types(result.dtype, float)) if drifts else result
            return sums, warnings

        with limit_blas_threads(max(1, thread_count() // self._pieces)):
            parts = map_ranges(run_pieces, self._size, self._piece_size, self._piece_size * _PIECES_BETWEEN_INTERRUPTS)
        for index in parts[0][0]:
            outputs[index][...] = functools.reduce(np.add, (sums[index] for sums, _ in parts))
        for source, warning in ChainMap(*(warnings for _, warnings in parts)).items():
            warn_user(source, warning)

    def summary(self) -> str:
        return f"{self._pieces} pieces of {self._piece_size} rows"

    def describe_parts(self) -> str:
        return "\n".join(map(str, self._plans[self._piece_size].steps))
