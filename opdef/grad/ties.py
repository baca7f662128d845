"""Derivatives through a decomposition whose values tie.

A rule divides by the gaps between the values. If the loss is smooth in the matrix, the gradient has a limit as a gap
closes. So the rule, with the nodes that lead to its gradients, becomes the body of a `limit_at_ties` node. Where values
tie, that pulls them apart while it holds the vectors, runs the body, and extrapolates back.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from opdef.core.call import builder_of, call_named, expand_composite, known_zeros, promoted
from opdef.core.node import Builder, Node, ancestors, building, current_origin, metas_of
from opdef.core.operand import Operand
from opdef.core.registry import is_builtin
from opdef.core.replay import Replay
from opdef.core.slots import Slots, regrouped
from opdef.core.spectrum import Spectrum
from opdef.grad.grad_op_maker import Contributions
from opdef.grad.regions import EXTRAPOLATE, LIMIT, Region, original, region_after


class Walk(Protocol):
    """What is needed here of a backward pass."""

    is_transposed: bool

    def close(self) -> None: ...
    def anew(self, builder: Builder) -> Walk: ...
    def run(self, seeds: Contributions, sources: Any, boundary: Any) -> dict[Operand, Operand]: ...
    def by_rule(self, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]) -> Contributions: ...
    def clean(self, gradient: Operand) -> Operand: ...


class Progress(NamedTuple):
    """What a pass has found so far."""

    needed: set[Operand]
    totals: Mapping[Operand, Operand]
    terms: Mapping[tuple[Operand, Node | None], Operand]
    """What each reader of a value gave it. The reader of a target is None."""


def _spectrum(node: Node) -> Spectrum:
    assert node.schema.traits.spectrum
    return node.schema.traits.spectrum


def _result(node: Node, slot: str) -> Operand:
    return node.results[node.schema.output_index(slot)][0]


def _values_read(limit: Node) -> Operand:
    return original(limit.operands[limit.schema.input_index("Values")][0])


class Decompositions:
    """Those of one path. Nodes that decompose the same matrix count as one, as `eigvalsh` and `eigh` in a gradient."""

    def __init__(self, path: Sequence[Node], targets: Sequence[Operand]) -> None:
        self._path, self._targets = path, dict.fromkeys(targets)
        self.groups: dict[Node, list[Node]] = {}
        """In each, the node with the vectors is first."""
        alike: defaultdict[object, list[list[Node]]] = defaultdict(list)
        nodes = [node for node in path if node.schema.traits.spectrum]
        for node in sorted(nodes, key=lambda node: not _spectrum(node).vectors):
            known = alike[_spectrum(node).part_of or node.schema.type, *node.all_operands()]
            if (group := next((one for one in known if node.attrs.items() <= one[0].attrs.items()), None)) is None:
                known.append(group := [])
            group.append(node)
            self.groups[node] = group

    @functools.cached_property
    def _readers(self) -> dict[Operand, list[Node]]:
        readers: defaultdict[Operand, list[Node]] = defaultdict(list)
        for node in self._path:
            for value in node.read_operands():
                readers[value].append(node)
        return readers

    @functools.cached_property
    def _limits(self) -> dict[Operand, list[Node]]:
        """Those of earlier derivatives, by the values that they pull apart."""
        limits: defaultdict[Operand, list[Node]] = defaultdict(list)
        for node in self._path:
            if node.schema.type in (LIMIT, EXTRAPOLATE):
                limits[_values_read(node)].append(node)
        return limits

    def through(self, walk: Walk, builder: Builder, group: list[Node], progress: Progress) -> Contributions:
        main = _with_vectors(builder, group[0])
        spectrum, same = _spectrum(main), _same_results(main, group)
        arrived: dict[Operand, Operand] = {}
        for value, result in same.items():
            if value in progress.totals:
                gradient = walk.clean(progress.totals[value])
                arrived[result] = arrived[result] + gradient if result in arrived else gradient
        if not arrived:
            return []
        values, axes = (
            _result(main, spectrum.values),
            {_result(main, slot): at for slot, at in spectrum.vectors.items()},
        )
        # With no gradient on the vectors nothing is divided by a gap, and a built-in rule checks the values' own.
        if arrived.keys().isdisjoint(axes) and not walk.is_transposed and is_builtin(main.schema.declared_by):
            return walk.by_rule(main, arrived, progress.needed)
        with building(builder, current_origin().with_ties_settled()):
            plain = walk.by_rule(main, arrived, progress.needed)
        if not (plain := [(value, walk.clean(gradient)) for value, gradient in plain if not gradient.known_zero]):
            return []
        region = region_after(
            [value for value, result in same.items() if result is values],
            {value: axes[result] for value, result in same.items() if result in axes},
            [node for value in same for node in self._limits.get(value, ())],
            self._readers,
            self._targets,
        )
        seeds = _seeds(walk, region, progress)
        settled = call_named(
            LIMIT,
            [gradient for _, gradient in plain],
            values,
            list(axes),
            [arrived[x] if x in arrived else known_zeros(builder, x.meta) for x in axes],
            [seed for _, seed in seeds],
            _body(walk, main, same, region, [value for value, _ in seeds], progress.needed),
            axes=list(axes.values()),
            singular=spectrum.singular,
            handed_to=_receiver(region, progress),
            **_orders(region),
        )
        return [(value, gradient) for (value, _), gradient in zip(plain, settled, strict=True)]


def _with_vectors(builder: Builder, node: Node) -> Node:
    if _spectrum(node).vectors:
        return node
    operands = promoted(node.schema, node.operands)
    whole = expand_composite(builder, node.schema, operands, node.attrs, metas_of(node.results))[0][0].producer
    assert whole
    return whole


def _same_results(main: Node, group: Sequence[Node]) -> dict[Operand, Operand]:
    """For each result of the group, that of `main`."""
    return {
        value: _result(main, slot.name)
        for node in group
        for slot, results in zip(node.schema.outputs, node.results, strict=True)
        for value in results
    }


def _orders(region: Region) -> dict[str, Any]:
    limits = [node for node in region.nodes if node.schema.type == LIMIT]
    return {
        "order": 1 + max([region.holds_a_rule, *(node.attrs["order"] for node in limits)]),
        "nested": bool(limits) or any(node.schema.type == EXTRAPOLATE for node in region.nodes),
    }


def _seeds(walk: Walk, region: Region, progress: Progress) -> Contributions:
    """The gradients that reach the region from outside."""
    found = [(value, progress.totals.get(value)) for value in region.ends]
    found += [(value, progress.terms.get((value, reader))) for value, reader in region.handed_on]
    return [(value, walk.clean(seed)) for value, seed in found if seed is not None]


def _receiver(region: Region, progress: Progress) -> str | None:
    """What may get a tied basis, for the warning. A loss that is a single number gets none."""
    for value, reader in region.handed_on:
        if (value, reader) in progress.terms and (reader or value.ndim):
            return reader.schema.type if reader else "the results"
    return None


class _Shifted(Replay):
    """The region on values that are apart, where the same decomposition's limits of lower order have nothing to do."""

    def __init__(self, given: Mapping[Operand, Operand], ends: Sequence[Operand]) -> None:
        super().__init__(builder_of([]), given.items())
        self._given, self._held = given, set(ends)
        self.ends: dict[Operand, Operand] = {}

    def leaf(self, old: Operand) -> Operand:
        return self.builder.adopt(old)

    def adopt(self, old: Operand, new: Operand) -> None:
        if old in self._held:
            self.ends[old] = new
        else:
            super().adopt(old, new)

    def apply(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        if node.schema.type == LIMIT and _values_read(node) in self._given:
            return (operands[0],)
        is_own = node.schema.type == "tie_shifts" and _values_read(node) in self._given
        if is_own or (node.schema.type == EXTRAPOLATE and operands[0][0].known_zero):
            return (tuple(known_zeros(self.builder, x.meta) for x in node.all_results()),)
        return super().apply(node, operands, attrs)


def _with_choices_of_rule(main: Node, same: Iterable[Operand], region: Region) -> list[Node]:
    """The region's nodes, and those with no gradient by which an earlier derivative's rule tested for ties.

    Any other comparison keeps its outcome, so that the loss stays on the branch that it took.
    """
    inside, rule = set(region.nodes), main.origin and main.origin.in_gradient_of(main.schema.type)
    if not region.holds_a_rule:
        return region.nodes
    varying = {*same, *(value for node in region.nodes for value in node.all_results())}.difference(region.ends)

    def follow(node: Node) -> list[Operand]:
        return [x for x in node.read_operands() if x not in varying] if node.serial > main.serial else []

    tested: set[Operand] = set()
    for node in ancestors([x for reader in region.nodes for x in follow(reader)], follow):
        read = node.read_operands()
        is_test = (
            node.origin
            and rule
            and node.origin[:2] == rule[:2]
            and node.origin.gradient_of
            and not varying.isdisjoint(read)
        )
        if node not in inside and (is_test or not tested.isdisjoint(read)):
            inside.add(node)
            tested.update(node.all_results())
    return sorted(inside, key=lambda node: node.serial)


def _body(
    walk: Walk, main: Node, same: Mapping[Operand, Operand], region: Region, seeded: list[Operand], needed: set[Operand]
) -> Callable[..., list[Operand]]:
    """It returns the rule's gradients, those of the vectors, and those of other tensors that the region reads."""
    spectrum = _spectrum(main)
    factors = [_result(main, slot) for slot in (spectrum.values, *spectrum.vectors)]

    def body(*arguments: Operand) -> list[Operand]:
        builder, given = builder_of([]), dict(zip(factors, arguments, strict=False))
        copy = _Shifted({value: given[result] for value, result in same.items() if result in given}, region.ends)
        copy.run(_with_choices_of_rule(main, same, region), [])
        targets = [copy.ends[value] if value in copy.ends else copy.values[value] for value in seeded]
        # A rule may take another way if fewer of its inputs are needed.
        others = [new for old, new in copy.values.items() if old in needed and old not in same and not new.producer]
        inner = walk.anew(builder)
        totals = inner.run(list(zip(targets, arguments[len(factors) :], strict=True)), [*given.values(), *others], ())
        twin = Node(
            main.schema, regrouped(map(builder.adopt, main.all_operands()), main.operands), main.attrs, main.origin
        )
        twin.results = regrouped(
            [given[x] if x in given else builder.adopt(x) for x in main.all_results()], main.results
        )
        arrived = {value: inner.clean(totals[value]) for value in given.values() if value in totals}
        wanted = {builder.adopt(value) for value in main.all_operands() if value in needed}
        with building(builder, current_origin().with_ties_settled()):
            plain = inner.by_rule(twin, arrived, wanted)
        inner.close()
        return [
            *(inner.clean(grad) for _, grad in plain if not grad.known_zero),
            *(arrived[x] if x in arrived else known_zeros(builder, x.meta) for x in arguments[1 : len(factors)]),
            # They show if another input stands in for the values, as the matrix does in `diag(V.T @ A @ V)`.
            *(inner.clean(totals[value]) for value in others if value in totals and _orders(region)["order"] == 1),
        ]

    return body
