"""Second derivatives through a length, such as a norm or a modulus, where it is 0.

The gradient of a length n is g times a direction, which has no derivative at 0. But if g was built as h * n, the same
gradient is h times that of n**2 / 2, which is smooth. Where no such h is found, a second derivative warns.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from opdef.core.call import apply_op, call_named, known_zeros
from opdef.core.dtypes import is_complex
from opdef.core.labels import labels_of
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.grad.grad_op_maker import Contributions
from opdef.grad.masks import NOWHERE, Masks, Support, acts_elementwise, both, either, linear_parts, zero_outside

_DEEPEST_FACTOR = 12

Rule: TypeAlias = Callable[[Mapping[Operand, Operand]], Contributions]
"""Gives the gradients of a node's operands from those of its results."""


class Quotient(NamedTuple):
    """A value as `factor * length`, plus other terms that are zero outside `unknown`."""

    factor: Operand | None
    unknown: Support

    @property
    def is_exact(self) -> bool:
        return self.factor is not None and self.unknown is NOWHERE


class _Move(NamedTuple):
    """How a gradient came back through a node that only copies elements."""

    source: Operand
    arrived: Mapping[Operand, Operand]
    rule: Rule
    position: int


class Kinks:
    """Finds the factors in the gradients of one backward pass."""

    def __init__(self, masks: Masks) -> None:
        self._masks = masks
        self._moves: dict[Operand, _Move] = {}
        self._found: defaultdict[Operand, dict[Operand, Quotient]] = defaultdict(dict)
        self.twins: dict[Operand, Operand] = {}
        """For each result of a composite, the same value as its parts compute it."""

    def note_move(self, arrived: Mapping[Operand, Operand], rule: Rule, contributions: Contributions) -> None:
        for position, (source, gradient) in enumerate(contributions):
            if all(gradient is not given for given in arrived.values()):
                self._moves[gradient] = _Move(source, arrived, rule, position)

    def through_length(self, node: Node, arrived: Operand, rule: Rule, rule_of_square: Rule) -> Contributions:
        """What `rule` gives, in a form whose own derivative is right where the node's result is 0, or warns."""
        (length,) = node.all_results()
        contributions, at_zero = rule({length: arrived}), length == 0
        factor, unknown = self._of_terms(arrived, length)
        self._found.clear()
        squared = [] if factor is None else rule_of_square({length: call_named("where", at_zero, factor, 0)})
        if squared:
            elsewhere = rule({length: call_named("where", at_zero, 0, arrived)})
            smooth = [a + b for (_, a), (_, b) in zip(elsewhere, squared, strict=True)]
        else:
            smooth, unknown = [gradient for _, gradient in contributions], None
        unknown = both(unknown, self._masks.of(arrived))
        if unknown is NOWHERE:
            doubted = length.builder.constant(np.array(False))
        else:
            doubted = _beside_inputs(node, at_zero & unknown.flags() if unknown else at_zero)
        return [
            (x, call_named("at_kink", gradient, None if like is gradient else like.astype(gradient.dtype), x, doubted))
            for (x, gradient), like in zip(contributions, smooth, strict=True)
        ]

    def _of_terms(self, total: Operand, length: Operand) -> Quotient:
        """A value may have been used any number of times, so its sum is not walked by recursion."""
        terms = []
        while total.producer and total.producer.schema.type == "add":
            total, term = total.producer.all_operands()
            terms.append(term)
        found = [self._divided(term, length, _DEEPEST_FACTOR) for term in (total, *terms)]
        factors = [factor for factor, _ in found if factor is not None]
        unknown = functools.reduce(either, (unknown for _, unknown in found))
        return Quotient(functools.reduce(operator.add, factors) if factors else None, unknown)

    def _innermost(self, value: Operand) -> Operand:
        while value in self.twins:
            value = self.twins[value]
        return value

    def _divided(self, value: Operand, length: Operand, depth: int) -> Quotient:
        value, length = self._innermost(value), self._innermost(length)
        if value is length:
            return Quotient(call_named("broadcast_to", np.ones((), value.dtype), value.shape), NOWHERE)
        known = self._found[length]
        if value not in known:
            found = self._by_producer(value, length, depth - 1) if depth and value.producer else None
            if found is None or found.factor is None:
                return known.setdefault(value, Quotient(None, self._masks.of(value)))
            known[value] = found
        return known[value]

    def _by_producer(self, value: Operand, length: Operand, depth: int) -> Quotient | None:
        node = value.producer
        assert node
        operands, kind = node.all_operands(), node.schema.type
        if value in self._moves:
            return self._moved(self._moves[value], length, depth)
        if kind in ("pow", "scaled_pow", "square"):
            return self._of_power(node, length, depth)
        if kind == "at_kink":
            factor, unknown = self._divided(operands[-3], length, depth)
            return Quotient(factor, either(unknown, self._masks.branch(None, operands[-1], True)))
        groups = [linear for linear, _ in linear_parts(node)]
        if kind == "broadcast_to" or (kind == "sum_to" and _lies_along(length, value)):
            groups = [operands]
        partial = None
        # A rule usually multiplies what arrives by the slope, which is the shorter search.
        for index in reversed(range(len(groups))):
            parts = {x: self._divided(x, length, depth) for x in groups[index]}
            if any(part.factor is not None for part in parts.values()):
                unknown = self._masks.through(value, {x: part.unknown for x, part in parts.items()})
                found = Quotient(_with_factors(node, index, parts), unknown)
                if found.is_exact:
                    return found
                partial = partial or found
        return partial

    def _of_power(self, node: Node, length: Operand, depth: int) -> Quotient | None:
        operands = node.all_operands()
        scale = operands.pop(0) if node.schema.type == "scaled_pow" else 1
        base, *exponents = operands
        found = self._divided(base, length, depth)
        if found.factor is None or not found.is_exact or any(is_complex(x.dtype) for x in exponents):
            return None
        if not exponents:
            return Quotient(found.factor * base, NOWHERE)
        # Any other exponent leaves a factor whose slope at 0 is infinite.
        is_one, is_high = exponents[0] == 1, exponents[0] >= 2
        lowered = base ** call_named("where", is_high, exponents[0] - 1, 1)
        factor = scale * found.factor * call_named("where", is_high, lowered, is_one.astype(lowered.dtype))
        return Quotient(factor, self._masks.branch(None, is_one | is_high, False))

    def _moved(self, move: _Move, length: Operand, depth: int) -> Quotient | None:
        """Each copy of an element of the source has its own factor, and they go back as its gradients do."""
        ratio = self._divided(move.source, length, depth)
        if ratio.factor is None or not ratio.is_exact or is_complex(move.source.dtype):
            return None
        parts = {copy: self._divided(gradient, copy, depth) for copy, gradient in move.arrived.items()}
        factors = {copy: part.factor for copy, part in parts.items() if part.factor is not None}
        if not factors:
            return None
        others = {
            copy: zero_outside(part.unknown, move.arrived[copy]) if part.unknown else move.arrived[copy]
            for copy, part in parts.items()
            if part.unknown is not NOWHERE
        }
        unknown = self._masks.of(move.rule(others)[move.position][1]) if others else NOWHERE
        return Quotient(move.rule(factors)[move.position][1] * ratio.factor, unknown)


def _lies_along(length: Operand, total: Operand) -> bool:
    """Whether all terms of each element of `total` meet the same element of `length`."""
    pairs = zip(reversed(length.shape), reversed(total.shape), strict=False)
    return length.ndim <= total.ndim and all(dim in (1, other) for dim, other in pairs)


def _with_factors(node: Node, group: int, parts: Mapping[Operand, Quotient]) -> Operand:
    """The node once more, with factors in place of one group of operands in which it is linear."""

    def factor(x: Operand) -> Operand:
        found = parts[x].factor
        return known_zeros(x.builder, x.meta) if found is None else found

    linear = node.schema.linear_groups[group]
    operands = tuple(tuple(map(factor, x)) if index in linear else x for index, x in enumerate(node.operands))
    return apply_op(node.schema, operands, dict(node.attrs))[0][0]


def _beside_inputs(node: Node, flags: Operand) -> Operand:
    """`flags`, which has the shape of the node's result, in one that broadcasts to each input's."""
    if acts_elementwise(node.schema) or not flags.ndim:
        return flags
    inputs, (output,), _, _ = labels_of(node)
    sizes = {label: size for label, size in zip(output, flags.shape, strict=True) if size != 1}
    shapes = {tuple(sizes.get(label, 1) for label in dims) for dims in inputs}
    is_in_order = all([label for label in dims if label in sizes] == [*sizes] for dims in inputs)
    fits = None not in sizes and is_in_order and len(shapes) == 1
    placed: Operand = call_named("reshape", flags, shapes.pop()) if fits else call_named("any", flags)
    return placed
