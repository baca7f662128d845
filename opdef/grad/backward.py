"""The backward builder: walks nodes in reverse, applies their rules, and sums what they return."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from opdef.core.call import builder_of, call_named, expand_composite, promoted
from opdef.core.closed import isolated
from opdef.core.context import as_opdef_error
from opdef.core.dtypes import accumulator_dtype, is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import may_broadcast_to
from opdef.core.node import Builder, Node, ancestors, building, current_origin, metas_of
from opdef.core.operand import Operand
from opdef.core.registry import is_builtin
from opdef.core.slots import Slots
from opdef.grad.grad_op_maker import ForwardOp

Contributions: TypeAlias = list[tuple[Operand, Operand]]
"""Pairs of a value and one term of its gradient."""


def backpropagate(
    builder: Builder,
    seeds: Contributions,
    sources: Collection[Operand],
    boundary: Collection[Operand] = (),
    differentiate: Callable[..., Contributions] | None = None,
) -> dict[Operand, Operand]:
    """The gradient of every value between `sources` and the seeded ones, where it is not known zero.

    The walk does not look behind the values in `boundary`. `differentiate` takes the place of `through_node`.
    """
    path, needed = path_between([target for target, _ in seeds], sources, set(boundary))
    sums: dict[Operand, Operand] = {}
    totals: dict[Operand, Operand] = {}

    def receive(contributions: Contributions) -> None:
        for value, gradient in contributions:
            if value in needed and not gradient.known_zero:
                term = _fit(gradient, value)
                # Added at once, so that a run holds one term at a time.
                sums[value] = sums[value].astype(accumulator_dtype(value.dtype)) + term if value in sums else term

    def complete(values: Iterable[Operand]) -> dict[Operand, Operand]:
        found = {value: sums.pop(value).astype(value.dtype) for value in values if value in sums}
        totals.update(found)
        return found

    receive(seeds)
    for node in reversed(path):
        origin = node.origin or current_origin()
        with building(builder, origin.in_gradient_of(node.schema.type)):
            try:
                if arrived := complete(node.all_results()):
                    receive((differentiate or through_node)(builder, node, arrived, needed))
            except Warning:
                raise
            except Exception as error:
                failure = as_opdef_error(error, "the gradient rule" if node.schema.grad_maker else "its composite")
                raise failure.at(node.schema.type, origin) from failure.__cause__
    complete(list(sums))
    return totals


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
        # A built-in rule calls `gradients` only inside a function that it traces, and is spared the cost.
        return (_by_rule if is_builtin(node.schema.grad_maker) else _by_isolated_rule)(builder, node, arrived, needed)
    if node.schema.composite:
        return _through_composite(builder, node, arrived, needed)
    raise UnimplementedError(
        f"there is no gradient: add a GradOpMaker with op={node.schema.declared_by.__name__} or a composite, "
        "or say differentiable=False"
    )


def _by_rule(builder: Builder, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]) -> Contributions:
    op = ForwardOp(builder, node, arrived, needed)
    return _checked(node, op, node.schema.grad_maker().apply(op))


def _by_isolated_rule(
    builder: Builder, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]
) -> Contributions:
    originals = node.all_operands()

    def rule(operands: Slots[Operand], results: Slots[Operand], grads: list[Operand | None]) -> list[Operand | None]:
        twin = Node(node.schema, operands, node.attrs, node.origin)
        twin.results = results
        wanted = {new for old, new in zip(originals, twin.all_operands(), strict=True) if old in needed}
        seeds = {value: grad for value, grad in zip(twin.all_results(), grads, strict=True) if grad is not None}
        found = dict(_by_rule(builder_of([]), twin, seeds, wanted))
        return [found.get(value) for value in twin.all_operands()]

    gradients = isolated(rule, node.operands, node.results, [arrived.get(value) for value in node.all_results()])
    return [(value, gradient) for value, gradient in zip(originals, gradients, strict=True) if gradient is not None]


def _through_composite(
    builder: Builder, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]
) -> Contributions:
    operands = promoted(node.schema, node.operands)
    twins = expand_composite(builder, node.schema, operands, node.attrs, metas_of(node.results))
    flat, boundary = [twin for group in twins for twin in group], {*node.all_operands()}
    parts = ancestors(set(flat) - boundary, lambda part: set(part.read_operands()) - boundary)
    if not all(part.is_pure for part in (node, *parts)):
        raise UnimplementedError(
            "its composite is not pure, and a gradient through it would run it a second time; add a GradOpMaker, "
            "or write a Python function in place of the op"
        )
    pairs = zip(node.all_results(), flat, strict=True)
    sources = [value for value in dict.fromkeys(node.read_operands()) if value in needed]
    seeds = [(twin, arrived[result]) for result, twin in pairs if result in arrived]
    totals = backpropagate(builder, seeds, sources, boundary)
    return [(value, totals[value]) for value in sources if value in totals]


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


def _fit(gradient: Operand, value: Operand) -> Operand:
    """Undo the promotion and broadcasting of `value`."""
    if gradient.meta == value.meta:
        return gradient
    if not is_complex(value.dtype):
        gradient = gradient.real
    if gradient.shape != value.shape:
        gradient = call_named("sum_to", gradient, value.shape)
    return gradient.astype(value.dtype)
