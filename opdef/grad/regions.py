"""The nodes after a decomposition that depend on which basis it chose for tied values.

The dims that count the vectors are followed from node to node, until they have been summed away. That is a guess at
where the choice stops to matter. A run tests it, so a wrong guess costs a warning and never a wrong value.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opdef.core.dtypes import is_differentiable
from opdef.core.labels import labels_of
from opdef.core.node import Node, ancestors
from opdef.core.operand import Operand

LIMIT, EXTRAPOLATE = "limit_at_ties", "extrapolate"
_WHOLE_GRADIENTS = (LIMIT, "eigh_grad", "eig_grad", "svd_grad")
_OF_RULES = (*_WHOLE_GRADIENTS, EXTRAPOLATE, "check_spectral_gradient")


class _Reach(NamedTuple):
    """How a value depends on the decomposition."""

    axes: frozenset[int] | None
    """Those that count its values or vectors. None once single ones have been picked out."""
    has_vectors: bool


_FREE, _PICKED = _Reach(frozenset(), False), _Reach(None, True)


class Region(NamedTuple):
    nodes: list[Node]
    ends: list[Operand]
    """The results in which the basis no longer shows. Later nodes of the region take them as constants."""
    handed_on: list[tuple[Operand, Node | None]]
    """Values that leave the region though it may still show in them, each with its reader, or None for a target."""

    @property
    def holds_a_rule(self) -> bool:
        """Whether a decomposition was differentiated before. `gradient_of` cannot tell: a loop's step has it too."""
        return any(node.schema.type in _OF_RULES or (node.origin and node.origin.ties_settled) for node in self.nodes)


def original(value: Operand) -> Operand:
    """What `value` is a copy of, as when `vmap` has repeated it for each entry."""
    while (node := value.producer) and node.schema.traits.moves == "copies" and len(node.read_operands()) == 1:
        (value,) = node.read_operands()
    return value


def region_after(
    values: Sequence[Operand],
    vectors: Mapping[Operand, int],
    limits: Sequence[Node],
    readers: Mapping[Operand, Sequence[Node]],
    targets: Collection[Operand],
) -> Region:
    """`limits` are the nodes by which earlier derivatives through this decomposition went to their limits."""
    start = {x: _Reach(frozenset([x.ndim - 1]), False) for x in values}
    start |= {x: _Reach(frozenset([x.ndim + axis]), True) for x, axis in vectors.items()}
    if any(node.schema.type == EXTRAPOLATE for node in limits):
        # At a tie it stands in for nodes that are switched off. Neither what those hold nor what arrives on them is
        # then the limit of anything, so the region ends nowhere.
        lower = set(itertools.chain(*readers.values()))
    else:
        lower = {node for limit in limits for node in _leading_to(limit)}
    region, parts = _followed(dict(start), readers, targets, lower, False)
    # One part of the vectors may be a subspace. Several are more often put together again later.
    return region if len(parts) < 2 else _followed(start, readers, targets, lower, True)[0]


def _leading_to(limit: Node) -> list[Node]:
    """The nodes of the decomposition's own gradient, which is free of the basis only at its limit."""
    plain, *others = limit.operands
    given = {x for value in itertools.chain(*others) for x in (value, original(value))}
    return ancestors(plain, lambda node: [value for value in node.read_operands() if value not in given])


def _followed(
    reach: dict[Operand, _Reach],
    readers: Mapping[Operand, Sequence[Node]],
    targets: Collection[Operand],
    lower: Collection[Node],
    parts_are_picked: bool,
) -> tuple[Region, set[object]]:
    nodes: list[Node] = []
    ends: dict[Operand, None] = {}
    handed_on: list[tuple[Operand, Node | None]] = []
    parts: set[object] = set()
    seen: set[Node] = set()
    pending: list[tuple[int, Node]] = []

    def visit_readers(value: Operand) -> None:
        for node in readers.get(value, ()):
            if node not in seen:
                seen.add(node)
                heapq.heappush(pending, (node.serial, node))

    for value in reach:
        visit_readers(value)
    while pending:
        _, node = heapq.heappop(pending)
        operands = dict.fromkeys(node.read_operands())
        read = [value for value in operands if value in reach]
        if not read:
            # The terms of a sum may each show a basis that cancels in it.
            are_terms = all(x in ends and len(readers[x]) == 1 and x not in targets for x in operands)
            if not (are_terms and node.schema.type in ("add", "subtract")):
                continue
            for value in operands:
                del ends[value]
            found = [_FREE]
        # With the next decomposition inside, a chain would double in size at each one.
        elif node.schema.traits.spectrum or not node.is_pure or any(x._is_lost for x in operands):
            handed_on.extend((value, node) for value in read)
            continue
        else:
            found = [_PICKED if node in lower and not one.axes else one for one in _of_results(node, reach)]
            if node.schema.traits.moves and (part := _part_taken(node, reach[read[0]])):
                parts.add(part)
                found = [_PICKED] if parts_are_picked else found
        nodes.append(node)
        for result, one in zip(node.all_results(), found, strict=True):
            if is_differentiable(result.dtype):
                if one.axes == _FREE.axes:
                    ends[result] = None
                else:
                    reach[result] = one
                visit_readers(result)
    handed_on.extend((value, None) for value in targets if value in reach)
    return Region(nodes, list(ends), handed_on), parts


def _part_taken(node: Node, source: _Reach) -> object:
    """Which of the vectors a slice takes, or None if it takes all."""
    if node.schema.type != "slice" or not source.axes:
        return None
    labels = labels_of(node).inputs[0]
    spans = (entry for entry in node.attrs["index"] if isinstance(entry, tuple) and entry != (None, None, 1))
    return tuple(spans) if any(labels[axis] is None for axis in source.axes) else None


def _of_results(node: Node, reach: Mapping[Operand, _Reach]) -> list[_Reach]:
    results, read = node.all_results(), set(node.read_operands())
    found = [(at, reach[x]) for at, x in enumerate(node.all_operands()) if x in reach and x in read]
    with_vectors = sum(one.has_vectors for _, one in found)
    if node.schema.type in _WHOLE_GRADIENTS:
        return [_FREE] * len(results)
    if node.bodies() or any(one.axes is None for _, one in found):
        return [_PICKED] * len(results)
    inputs, outputs, _, _ = labels_of(node)
    followed = {inputs[at][axis] for at, one in found for axis in one.axes or ()}
    # A vector times what does not turn with it, as in `V @ w`, still shows the basis.
    is_picked = bool(node.schema.traits.moves) or (with_vectors == 1 and len(node.read_operands()) > 1)
    axes = [frozenset(axis for axis, label in enumerate(dims) if label in followed) for dims in outputs]
    if len(results) > 1 and node.schema.traits.moves:
        axes = [frozenset()] * len(results)
    return [_Reach(None if is_picked and not one else one, bool(with_vectors)) for one in axes]
