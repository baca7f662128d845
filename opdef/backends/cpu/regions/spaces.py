"""Chooses for each node the dims that are its batch, which go into the lanes and over the threads.

A node that has a reason for its choice makes it first, and the choice spreads to every neighbour that can follow it.
What is left, and is small, has a batch of one.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from opdef.backends.cpu.regions.parts import Part, Port, Unsuited, add_bodies, form_of, part_of
from opdef.core.closed import Graph
from opdef.core.cuts import Cuttable, cuttable
from opdef.core.labels import BatchDim
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.threads import most_threads
from opdef.runtime.lowered import LoweredGraph, LoweredNode

# In elements: the largest tensor of a batch of one, of an entry, and of an entry that matrices or a loop brought about.
MOST_ALONE, MOST_IN_ENTRY, MOST_IN_HEAVY_ENTRY = 2**10, 2**8, 2**11
MOST_SHARED = 2**14
# A dim this long joins the batch even if the entries are small without it.
_LONG_DIM = 32
_FEWEST_ENTRIES, _FEWEST_ENTRIES_OF_LOOP, _SHORTEST_ROW = 8, 4, 16
# Ops that do less than this for an element only move it, and have no reason for any choice.
_LEAST_LEADING_NANOSECONDS = 0.2


def choose_spaces(graph: LoweredGraph) -> dict[Node, Part]:
    """A part for each node that can be generated code. The others are told why not."""
    return _Choice(graph).parts


class _Choice:
    def __init__(self, graph: LoweredGraph) -> None:
        self.parts: dict[Node, Part] = {}
        self._open_metas = graph.open_metas
        self._labels = functools.cache(cuttable)
        self._users: defaultdict[Operand, list[LoweredNode]] = defaultdict(list)
        candidates: list[LoweredNode] = []
        leaders: list[tuple[int, float, int, LoweredNode]] = []
        for node in graph.nodes:
            try:
                form = form_of(node)
            except Unsuited as reason:
                node.why_not_compiled = str(reason)
                continue
            candidates.append(node)
            values = [*node.read_operands(), *node.all_results()]
            for value in values:
                self._users[value].append(node)
            is_large = any(x.meta.size > MOST_ALONE or x in graph.open_metas for x in values[form.looks_up :])
            if form.runs_bodies or (is_large and form.nanoseconds > _LEAST_LEADING_NANOSECONDS):
                urgency = 0 if form.runs_bodies else 1 if form.takes_cores else 3 if self._is_flat(node) else 2
                leaders.append((urgency, -form.nanoseconds, len(leaders), node))
        for urgency, *_, node in sorted(leaders):
            if node not in self.parts:
                with contextlib.suppress(Unsuited):
                    self._spread(self._leading(node, is_flat=urgency == 3), is_heavy=urgency < 2)
        for node in candidates:
            if node not in self.parts:
                try:
                    self.parts[node] = _alone(node)
                except Unsuited as reason:
                    node.why_not_compiled = str(reason)

    def _usable(self, node: LoweredNode) -> dict[Hashable, int]:
        """The size of each label that can be a batch, in the order of the dims of the largest tensor."""
        labels = self._labels(node)
        tensors = zip((*node.all_operands(), *node.all_results()), (*labels.inputs, *labels.outputs), strict=True)
        ordered = sorted(tensors, key=lambda pair: -pair[0].meta.size)
        sizes = {label: size for value, dims in ordered for label, size in zip(dims, value.shape, strict=True)}
        return {label: size for label, size in sizes.items() if label is not None and _can_be_batch(label, labels)}

    def _open_labels(self, node: LoweredNode) -> set[Hashable]:
        labels = self._labels(node)
        tensors = zip((*node.all_operands(), *node.all_results()), (*labels.inputs, *labels.outputs), strict=True)
        shapes = ((self._open_metas[x].shape, dims) for x, dims in tensors if x in self._open_metas)
        return {
            label for shape, dims in shapes for size, label in zip(shape, dims, strict=True) if type(size) is not int
        }

    def _is_flat(self, node: LoweredNode) -> bool:
        """Whether every dim can be the batch, and the last ones, which all tensors have or lack alike, are long."""
        labels, sizes = self._labels(node), self._usable(node)
        if math.prod(sizes.values()) < max(value.meta.size for value in (*node.read_operands(), *node.all_results())):
            return False
        presence = [[label in dims for dims in (*labels.inputs, *labels.outputs)] for label in sizes]
        row = 1
        for found, size in zip(presence[::-1], reversed(sizes.values()), strict=True):
            if found != presence[-1]:
                break
            row *= size
        return row >= _SHORTEST_ROW

    def _leading(self, node: LoweredNode, is_flat: bool) -> Part:
        form, labels, sizes = form_of(node), self._labels(node), self._usable(node)
        if form.takes_cores:
            batch: dict[Hashable, int] = {label: size for label, size in sizes.items() if isinstance(label, BatchDim)}
            is_enough = math.prod(batch.values()) >= _FEWEST_ENTRIES
            sizes = batch if is_enough else dict(sorted(sizes.items(), key=lambda pair: pair[1])[-1:])
        chosen = set(sizes) if is_flat else _enough_labels(node, labels, sizes, self._open_labels(node))
        axes = {label: axis for axis, label in enumerate(label for label in sizes if label in chosen)}
        space = tuple(sizes[label] for label in axes)
        if math.prod(space) < (_FEWEST_ENTRIES_OF_LOOP if form.runs_bodies else _FEWEST_ENTRIES):
            raise Unsuited
        part = part_of(node, labels, axes, space, in_lanes=True)
        if form.takes_cores:
            # Near the limit the gain is about two, so every thread must have its lanes full.
            share = part.longest_side / form.in_lanes.of(part.inputs[0].value.dtype)
            if math.prod(space) < _FEWEST_ENTRIES * most_threads() * share:
                raise Unsuited
        most = part.size if form.takes_cores else MOST_IN_HEAVY_ENTRY if form.runs_bodies else MOST_IN_ENTRY
        if not part.ask(form.leads) or _repeats_work(part):
            raise Unsuited
        return _within(part, most, part.size if form.takes_cores else MOST_IN_ENTRY)

    def _spread(self, leader: Part, is_heavy: bool) -> None:
        most_shared = max(MOST_IN_ENTRY, 4 * leader.size if is_heavy else 0)
        most = max(most_shared, MOST_IN_HEAVY_ENTRY if is_heavy else 0)
        self.parts[leader.node], waiting = leader, [leader]
        while waiting:
            part = waiting.pop()
            for port in (*part.reads, *part.outputs):
                for node in self._users[port.value] if port.axis_count == len(part.space) else ():
                    if node not in self.parts:
                        with contextlib.suppress(Unsuited):
                            follower = self._following(node, port, part.space)
                            if is_heavy or follower.ask(follower.form and follower.form.leads):
                                self.parts[node] = _within(follower, most, most_shared)
                                waiting.append(follower)

    def _following(self, node: LoweredNode, port: Port, space: tuple[int, ...]) -> Part:
        labels, values = self._labels(node), [*node.all_operands(), *node.all_results()]
        dims = next(
            x for value, x in zip(values, (*labels.inputs, *labels.outputs), strict=True) if value is port.value
        )
        axes = {label: axis for label, axis in zip(dims, port.cuts, strict=True) if axis is not None}
        if not all(label is not None and _can_be_batch(label, labels) for label in axes):
            raise Unsuited
        if form_of(node).takes_cores and sum(not isinstance(label, BatchDim) for label in axes) > 1:
            raise Unsuited
        part = part_of(node, labels, axes, space, in_lanes=True)
        if _repeats_work(part):
            raise Unsuited
        return part


def _can_be_batch(label: Hashable, labels: Cuttable) -> bool:
    pairs = zip(labels.outputs, labels.combines, strict=True)
    return all(
        label in dims or (combine and combine.op in (None, "sum") and not combine.attrs) for dims, combine in pairs
    )


def _enough_labels(
    node: LoweredNode, labels: Cuttable, sizes: Mapping[Hashable, int], needed: set[Hashable]
) -> set[Hashable]:
    """Those that are needed, and the longest ones until an entry is small."""
    values = (*node.all_operands(), *node.all_results())
    # What no label reaches is shared by the entries, or counts the steps of a loop.
    tensors = [
        (x, dims) for x, dims in zip(values, (*labels.inputs, *labels.outputs), strict=True) if set(dims) - {None}
    ]
    steps = node.attrs.get("length") if node.schema.bodies else None
    chosen = needed & sizes.keys()
    for label in sorted(sizes, key=lambda label: -sizes[label]):
        entry = max(
            math.prod(
                size
                for at, (size, dim) in enumerate(zip(x.shape, dims, strict=True))
                if dim not in chosen and (at, size, dim) != (0, steps, None)
            )
            for x, dims in tensors
        )
        if entry > MOST_IN_ENTRY or sizes[label] >= _LONG_DIM or math.prod(map(sizes.__getitem__, chosen)) < _LONG_DIM:
            chosen.add(label)
    return chosen


def _elements(graphs: Sequence[Graph]) -> int:
    return int(sum(value.meta.size for graph in graphs for node in graph.nodes for value in node.all_results()))


def _repeats_work(part: Part) -> bool:
    """Whether so much of a loop lacks the batch that doing it again for each set of lanes costs more than they gain."""
    if not (part.form and part.form.runs_bodies):
        return False
    whole, entries = part.node.bodies(), math.prod(part.space)
    shared, own = (max([x.size for x in part.reads if bool(x.cuts) == has], default=0) for has in (False, True))
    # The few columns of a matrix are no batch.
    if entries < _LONG_DIM and 2 * shared > own * entries:
        return True
    rounds = entries / _FEWEST_ENTRIES
    return rounds * _elements([part.attrs[name] for name in whole]) > 2 * _elements(list(whole.values()))


def _within(part: Part, most: int, most_in_sum: int) -> Part:
    """An entry has a term of its own for a result that lacks the batch, so that must be small."""
    assert part.form
    if any(port.size > (most if port.cuts else MOST_SHARED) for port in part.reads[part.form.looks_up :]):
        raise Unsuited
    if part.form.looks_up and part.reads[0].cuts and part.reads[0].size > most:
        raise Unsuited
    if any(port.size > (most if port.axis_count == len(part.space) else most_in_sum) for port in part.outputs):
        raise Unsuited
    return add_bodies(part, in_lanes=True)


def _alone(node: LoweredNode) -> Part:
    part = part_of(node)
    if not (part.form and part.form.runs_bodies) and part.size > MOST_ALONE:
        raise Unsuited("it is large, and has no batch of small entries on which generated code would gain")
    return add_bodies(part, in_lanes=False)
