"""Runs a group of row-wise nodes piece by piece, each piece through a small plan of its own."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from opdef.core.context import warn_user
from opdef.core.devices import HOST, Array
from opdef.core.meta import TensorMeta
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.pieces import running_piece
from opdef.core.rows import Split
from opdef.core.threads import limit_blas_threads, map_ranges, thread_count
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature
from opdef.runtime.lowered import GroupKernel, Leaf, LoweredGraph
from opdef.runtime.plan import Plan
from opdef.runtime.planner import make_plan

if TYPE_CHECKING:
    from opdef.runtime.passes.grouping import NodeGroup

_PIECES_BETWEEN_INTERRUPTS = 64
# More partial sums than this are added up in double precision.
_MAX_PIECES_IN_SINGLE = 32


class PiecePlan:
    """The plan of a group for some number of its rows."""

    def __init__(self, group: NodeGroup, splits: Mapping[Node, Split], rows: int) -> None:
        graph = LoweredGraph(HOST)
        inside: dict[Operand, Operand] = {}
        # An input may be read by rows in one place, and whole in another.
        leaves: dict[tuple[int, bool], Operand] = {}
        feeds: dict[Variable, FeedSignature] = {}
        positions = {value: index for index, value in enumerate(group.inputs)}
        self.inputs: list[tuple[str, int, bool]] = []
        """For each feed of the plan: its name, its place among the group's inputs, and whether it is cut."""

        def meta_of(value: Operand, by_rows: bool) -> TensorMeta:
            return TensorMeta((rows, *value.shape[1:]), value.dtype) if by_rows else value.meta

        def operand_for(value: Operand, by_rows: bool) -> Operand:
            if value in inside:
                return inside[value]
            if value not in positions:
                return Operand(graph, value.name, meta_of(value, by_rows))
            key = positions[value], by_rows
            if key not in leaves:
                source = Variable(graph, str(len(leaves)), meta_of(value, by_rows), "data")
                leaves[key] = Leaf(graph, value.name, source.meta, source)
                leaves[key].known_zero = value.known_zero
                feeds[source] = FeedSignature(source.shape, HOST)
                self.inputs.append((source.name, *key))
            return leaves[key]

        for node in group.nodes:
            split, graph.owner = splits[node], node.owner
            in_flags, out_flags = iter(split.split_inputs), iter(split.split_outputs)
            operands = tuple(tuple(operand_for(value, next(in_flags)) for value in slot) for slot in node.operands)
            metas = tuple(tuple(meta_of(value, next(out_flags)) for value in slot) for slot in node.results)
            attrs = {name: (rows, *value[1:]) if name in split.resized else value for name, value in node.attrs.items()}
            part = graph.append(node.schema, operands, attrs, metas)
            part.device, part.kernel = HOST, node.kernel
            for value, piece in zip(node.all_results(), part.all_results(), strict=True):
                piece._name, inside[value] = value.name, piece
        graph.fetches = [inside[value] for value in group.outputs]
        self.plan: Plan = make_plan(graph, feeds, return_numpy=True)

    def run(self, inputs: list[Array], rows: slice) -> list[Array]:
        return self.plan.evaluate({name: inputs[i][rows] if by_rows else inputs[i] for name, i, by_rows in self.inputs})


def outputs_with_rows(group: NodeGroup, splits: Mapping[Node, Split]) -> list[bool]:
    """For each output of the group: True if its pieces are put side by side, False if they are added up."""
    flags = {
        value: flag
        for node in group.nodes
        for value, flag in zip(node.all_results(), splits[node].split_outputs, strict=True)
    }
    return [flags[value] for value in group.outputs]


class PiecewiseKernel(GroupKernel):
    __name__ = "in_pieces"

    def __init__(self, group: NodeGroup, splits: Mapping[Node, Split], rows: int, piece_rows: int) -> None:
        self._rows, self._piece_rows = rows, piece_rows
        self._plans = {size: PiecePlan(group, splits, size) for size in {piece_rows, rows % piece_rows} - {0}}
        self._has_rows = outputs_with_rows(group, splits)
        self._read_whole = {index for _, index, by_rows in self._plans[piece_rows].inputs if not by_rows}
        self.is_builtin = all(node.kernel.is_builtin for node in group.nodes)
        self._has_views = any(node.kernel.is_view for node in group.nodes)
        self._pieces = -(-rows // piece_rows)
        self.scratch_bytes = min(thread_count(), self._pieces) * self._plans[piece_rows].plan.peak_bytes

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        # A piece's results are complete before any is copied out, unless one is a view of an input.
        may_view_input = self._has_views or not self.is_builtin
        return not may_view_input and self._has_rows[output_index] and input_index not in self._read_whole

    def __call__(self, inputs: list[Array], outputs: list[Array]) -> None:
        def run_pieces(first: int, last: int) -> tuple[dict[int, Array], dict[object, Warning]]:
            sums: dict[int, Array] = {}
            warnings: dict[object, Warning] = {}
            for start in range(first, last, self._piece_rows):
                stop = min(start + self._piece_rows, last)
                with running_piece(range(start, stop)) as piece:
                    results = self._plans[stop - start].run(inputs, slice(start, stop))
                warnings = piece.warnings | warnings
                for index, result in enumerate(results):
                    if self._has_rows[index]:
                        outputs[index][start:stop] = result
                    elif index in sums:
                        sums[index] = sums[index] + result
                    else:
                        drifts = self._pieces > _MAX_PIECES_IN_SINGLE and result.dtype.char in "fF"
                        sums[index] = result.astype(np.promote_types(result.dtype, float)) if drifts else result
            return sums, warnings

        with limit_blas_threads(max(1, thread_count() // self._pieces)):
            parts = map_ranges(run_pieces, self._rows, self._piece_rows, self._piece_rows * _PIECES_BETWEEN_INTERRUPTS)
        for index in parts[0][0]:
            outputs[index][...] = functools.reduce(np.add, (sums[index] for sums, _ in parts))
        for source, warning in ChainMap(*(warnings for _, warnings in parts)).items():
            warn_user(source, warning)

    def summary(self) -> str:
        return f"{self._pieces} pieces of {self._piece_rows} rows"

    def describe_parts(self) -> str:
        return "\n".join(map(str, self._plans[self._piece_rows].plan.steps))
