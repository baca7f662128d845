"""The backward builder: walks nodes in reverse, applies their rules, and sums what they return."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from opdef.core.call import builder_of, call_named, expand_composite, promoted
from opdef.core.closed import isolated
from opdef.core.context import as_opdef_error
from opdef.core.dtypes import accumulator_dtype, is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import may_broadcast_to
from opdef.core.node import Builder, Node, ancestors, building, current_origin, metas_of, next_serial
from opdef.core.operand import Operand
from opdef.core.registry import is_builtin
from opdef.core.slots import Slots
from opdef.grad.grad_op_maker import Arrived, Contributions, ForwardOp, GradOpMaker
from opdef.grad.kinks import Kinks
from opdef.grad.masks import Masks, acts_elementwise
from opdef.grad.ties import Decompositions, Progress


def backpropagate(
    builder: Builder,
    seeds: Contributions,
    sources: Collection[Operand],
    boundary: Collection[Operand] = (),
    differentiate: Callable[..., Contributions] | None = None,
) -> dict[Operand, Operand]:
    """The gradient of every value between `sources` and the seeded ones, where it is not known zero.

    The walk does not look behind the values in `boundary`. `differentiate` takes the place of `through_node` for
    the nodes that have a rule. Only the gradients of `sources` are sure to be zero outside their masks.
    """
    walk = _Walk(builder, differentiate or through_node)
    with contextlib.closing(walk):
        totals = walk.run(seeds, sources, boundary)
    return totals | {value: walk.masks.clean(totals[value]) for value in sources if value in totals}


class _Walk:
    """One backward pass, with those through the composites that it meets."""

    def __init__(self, builder: Builder, differentiate: Callable[..., Contributions]) -> None:
        self._builder, self._differentiate = builder, differentiate
        self.is_transposed = differentiate is not through_node
        self.masks = Masks(next_serial())
        self.clean = self.masks.clean
        self._kinks = Kinks(self.masks)

    def close(self) -> None:
        """The rules that it has noted refer back to it, and eager tensors must be freed without the collector."""
        del self._kinks

    def anew(self, builder: Builder) -> _Walk:
        return _Walk(builder, through_node)

    def run(
        self, seeds: Contributions, sources: Collection[Operand], boundary: Collection[Operand]
    ) -> dict[Operand, Operand]:
        targets = [target for target, _ in seeds]
        path, needed = path_between(targets, sources, set(boundary))
        masks, decompositions = self.masks, Decompositions(path, targets)
        sums: dict[Operand, Operand] = {}
        totals: dict[Operand, Operand] = {}

        terms: dict[tuple[Operand, Node | None], Operand] = {}

        def receive(contributions: Contributions, reader: Node | None = None) -> None:
            for value, gradient in contributions:
                if value in needed and not gradient.known_zero:
                    term = gradient if gradient.meta == value.meta else fitted(masks.clean(gradient), value)
                    if decompositions.groups:
                        earlier = terms.get((value, reader))
                        terms[value, reader] = term if earlier is None else masks.add(earlier, term, operator.add)
                    # Added at once, so that a run holds one term at a time.
                    sums[value] = masks.add(sums[value], term, _plus) if value in sums else term

        def complete(values: Iterable[Operand]) -> dict[Operand, Operand]:
            found = {value: sums.pop(value) for value in values if value in sums}
            found |= {x: masks.clean(total).astype(x.dtype) for x, total in found.items() if total.dtype != x.dtype}
            totals.update(found)
            return found

        receive(seeds)
        for node in reversed(path):
            origin = node.origin or current_origin()
            with building(self._builder, origin.in_gradient_of(node.schema.type)):
                try:
                    arrived, group = complete(node.all_results()), decompositions.groups.get(node)
                    if group and node.serial == min(one.serial for one in group):
                        found = decompositions.through(self, self._builder, group, Progress(needed, totals, terms))
                        receive(found, node)
                    elif arrived and not group:
                        receive(self.by_rule(node, arrived, needed), node)
                except Warning:
                    raise
                except Exception as error:
                    error = as_opdef_error(error, "the gradient rule" if node.schema.grad_maker else "its composite")
                    raise error.at(node.schema.type, origin) from error.__cause__
        complete(list(sums))
        return totals

    def by_rule(self, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]) -> Contributions:
        schema, maker = node.schema, node.schema.grad_maker
        if not maker:
            return self.through_composite(node, arrived, needed)
        is_elementwise = acts_elementwise(schema)
        if not (is_elementwise and len(arrived) == 1 and is_builtin(maker)):
            arrived = {value: self.masks.clean(gradient) for value, gradient in arrived.items()}

        def rule(given: Mapping[Operand, Operand]) -> Contributions:
            return self._differentiate(self._builder, node, Arrived(given, self.masks.flags_of), needed)

        if maker.of_square is GradOpMaker.of_square:
            contributions = rule(arrived)
        else:
            of_square = functools.partial(by_rule, "of_square", self._builder, node, needed=needed)
            contributions = self._kinks.through_length(node, arrived[node.all_results()[0]], rule, of_square)
        if schema.traits.moves in ("copies", "pads"):
            self._kinks.note_move(arrived, rule, contributions)
        elif is_elementwise:
            for _, gradient in contributions:
                self.masks.inherit(node, arrived.values(), gradient)
        return contributions

    def through_composite(self, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]) -> Contributions:
        if not node.schema.composite:
            raise UnimplementedError(
                f"there is no gradient: add a GradOpMaker with op={node.schema.declared_by.__name__} or a composite, "
                "or say differentiable=False"
            )
        operands = promoted(node.schema, node.operands)
        twins = expand_composite(self._builder, node.schema, operands, node.attrs, metas_of(node.results))
        flat, boundary = [twin for group in twins for twin in group], {*node.all_operands()}
        parts = ancestors(set(flat) - boundary, lambda part: set(part.read_operands()) - boundary)
        if not all(part.is_pure for part in (node, *parts)):
            raise UnimplementedError(
                "its composite is not pure, and a gradient through it would run it a second time; add a GradOpMaker, "
                "or write a Python function in place of the op"
            )
        pairs = dict(zip(node.all_results(), flat, strict=True))
        self._kinks.twins.update(pairs)
        sources = [value for value in dict.fromkeys(node.read_operands()) if value in needed]
        totals = self.run([(pairs[result], gradient) for result, gradient in arrived.items()], sources, boundary)
        return [(value, totals[value]) for value in sources if value in totals]


def _plus(total: Operand, term: Operand) -> Operand:
    return total.astype(accumulator_dtype(term.dtype)) + term


def path_between(
    targets: Sequence[Operand], sources: Collection[Operand], boundary: set[Operand]
) -> tuple[list[Node], set[Operand]]:
    """The nodes through which `sources` affect `targets`, and the values that depend on `sources`."""

    def follow(node: Node) -> list[Operand]:
        read = node.read_operands() if node.schema.traits.differentiable else []
        return [value for value in read if value not in boundary and is_differentiable(value.dtype)]

    needed = set(sources)
    path = []
    for node in ancestors([target for target in targets if target not in boundary], follow):
        if node.schema.traits.differentiable and not needed.isdisjoint(node.read_operands()):
            needed.update(value for value in node.all_results() if is_differentiable(value.dtype))
            path.append(node)
    return path, needed


def through_node(
    builder: Builder, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]
) -> Contributions:
    if node.schema.grad_maker:
        return by_rule("apply", builder, node, arrived, needed)
    with contextlib.closing(_Walk(builder, through_node)) as walk:
        return [(value, walk.clean(gradient)) for value, gradient in walk.through_composite(node, arrived, needed)]


def by_rule(
    method: str, builder: Builder, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]
) -> Contributions:
    # A built-in rule calls `gradients` only inside a function that it traces, and is spared the cost of isolation.
    if is_builtin(node.schema.grad_maker):
        return _called(method, builder, node, arrived, needed)
    originals = node.all_operands()

    def rule(operands: Slots[Operand], results: Slots[Operand], grads: list[Operand | None]) -> list[Operand | None]:
        twin = Node(node.schema, operands, node.attrs, node.origin)
        twin.results = results
        wanted = {new for old, new in zip(originals, twin.all_operands(), strict=True) if old in needed}
        seeds = {value: grad for value, grad in zip(twin.all_results(), grads, strict=True) if grad is not None}
        found = dict(_called(method, builder_of([]), twin, seeds, wanted))
        return [found.get(value) for value in twin.all_operands()]

    gradients = isolated(rule, node.operands, node.results, [arrived.get(value) for value in node.all_results()])
    return [(value, gradient) for value, gradient in zip(originals, gradients, strict=True) if gradient is not None]


def _called(
    method: str, builder: Builder, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]
) -> Contributions:
    op = ForwardOp(builder, node, arrived, needed)
    returned = getattr(node.schema.grad_maker(), method)(op)
    return [] if returned is None and method == "of_square" else _checked(node, op, returned)


def _checked(node: Node, op: ForwardOp, returned: Any) -> Contributions:
    """What a rule returned, input by input."""
    if type(returned) is not dict and not isinstance(returned, Mapping):
        raise InvalidArgumentError(f"the gradient rule must return a dict by input slot, not {type(returned).__name__}")
    by_index = {node.schema.input_index(name): gradient for name, gradient in returned.items()}
    contributions = []
    for index, (slot, values) in enumerate(zip(node.schema.inputs, node.operands, strict=True)):
        if not op.needs(slot.name):
            continue
        if index not in by_index:
            raise InvalidArgumentError(f"the gradient rule returned nothing for {slot.name}; use None for zero")
        gradients = by_index[index]
        if gradients is None:
            continue
        if slot.variadic and (not isinstance(gradients, list | tuple) or len(gradients) != len(values)):
            raise InvalidArgumentError(f"the gradient rule must return a list of {len(values)} for {slot.name}")
        for value, gradient in zip(values, slot.unpack(gradients), strict=True):
            if gradient is None:
                continue
            if not _may_be_gradient(gradient, value):
                found = gradient.meta if isinstance(gradient, Operand) else type(gradient).__name__
                raise InvalidArgumentError(f"the gradient rule returned {found} for {slot.name}, which is {value.meta}")
            contributions.append((value, gradient))
    return contributions


def _may_be_gradient(gradient: object, value: Operand) -> bool:
    return (
        isinstance(gradient, Operand)
        and is_differentiable(gradient.meta.dtype)
        and (gradient.meta == value.meta or may_broadcast_to(value.shape, gradient.shape))
    )


def fitted(gradient: Operand, value: Operand) -> Operand:
    """Undo the promotion and broadcasting of `value`."""
    if not is_complex(value.dtype):
        gradient = gradient.real
    if gradient.shape != value.shape:
        gradient = call_named("sum_to", gradient, value.shape)
    return gradient.astype(value.dtype)
