"""Where a gradient is zero by the structure of the graph, so that no NaN or infinity may take its place.

A mask is read from the nodes that the rules built: a `where` with a zero, or an op that moves elements and leaves gaps.
An elementwise op hands the mask on, and the zeros are put back once, where the gradient leaves a chain of such ops.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdef.core.call import apply_op, call_named
from opdef.core.dims import Dim
from opdef.core.dtypes import is_differentiable
from opdef.core.labels import is_elementwise, labels_of
from opdef.core.meta import is_concrete
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.registry import is_builtin

_MOST_KNOWN = 2**24

acts_elementwise = functools.cache(is_elementwise)


@dataclass(eq=False)
class Mask:
    """Bools that broadcast to a gradient, and are false where it is zero. Most are never needed, so never built."""

    parts: Sequence[Mask]
    build: Callable[..., Operand]
    """Takes the flags of the parts."""
    within: Sequence[Mask] = ()
    """Masks that are true wherever this one is."""
    branch: tuple[Operand, bool] | None = None
    """The condition of a `where`, and the value that it must have beside `within`."""
    known: NDArray[np.bool_] | None = None
    """Its values, if they follow from sizes that are known."""
    built: Operand | None = None

    def flags(self) -> Operand:
        pending = [self]
        while self.built is None:
            mask = pending[-1]
            if missing := [part for part in mask.parts if part.built is None]:
                pending += missing
                continue
            if pending.pop().built is None:
                mask.built = mask.build(*(part.built for part in mask.parts))
        return self.built


Support: TypeAlias = Mask | None
"""None if any element may be other than zero."""

NOWHERE = Mask((), lambda: call_named("zeros", (), "bool"))
"""Only ever compared with: its flags would belong to one builder."""


def is_within(inner: Support, outer: Support) -> bool:
    return outer is None or inner is outer or inner is NOWHERE or (inner is not None and outer in inner.within)


def both(a: Support, b: Support) -> Support:
    if is_within(a, b) or is_within(b, a):
        return a if is_within(a, b) else b
    assert a is not None
    assert b is not None
    return Mask((a, b), functools.partial(call_named, "logical_and"), within=(a, b))


def either(a: Support, b: Support) -> Support:
    if is_within(a, b) or is_within(b, a):
        return b if is_within(a, b) else a
    assert a is not None
    assert b is not None
    if a.branch and b.branch and a.branch[0] is b.branch[0] and a.branch[1] != b.branch[1] and a.within == b.within:
        return a.within[0] if a.within else None
    known = None
    # The slices of a stencil cover everything between them, and then need no mask.
    if a.known is not None and b.known is not None and np.broadcast(a.known, b.known).size <= _MOST_KNOWN:
        known = a.known | b.known
        if known.all():
            return None
    return Mask((a, b), functools.partial(call_named, "logical_or"), known=known)


def zero_outside(mask: Mask, value: Operand) -> Operand:
    condition, holds = mask.branch if mask.branch and not mask.within else (mask.flags(), True)
    kept: Operand = call_named("where", condition, *((value, 0) if holds else (0, value)))
    return kept


class Masks:
    """The masks of one backward pass. It reads no node with a serial below `first`."""

    def __init__(self, first: int) -> None:
        self._first = first
        self._supports: dict[Operand, Support] = {}
        self._branches: dict[tuple[Support, Operand, bool], Mask] = {}
        self._unclean: dict[Operand, Operand | None] = {}
        """The gradients that may hold NaN outside their masks, each with its clean twin once that is built."""

    def of(self, gradient: Operand) -> Support:
        supports, pending = self._supports, [gradient]
        while gradient not in supports:
            value = pending[-1]
            carriers = self._carriers(value)
            if missing := [x for x in carriers if x not in supports]:
                pending += missing
            elif pending.pop() not in supports:
                found = self.through(value, {x: supports[x] for x in carriers}) if carriers else None
                supports[value] = NOWHERE if value.known_zero else found
        return supports[gradient]

    def flags_of(self, gradient: Operand) -> Operand | None:
        mask = self.of(gradient)
        return None if mask is None or mask is NOWHERE else mask.flags()

    def clean(self, gradient: Operand) -> Operand:
        """`gradient` with zeros outside its mask."""
        if gradient not in self._unclean:
            return gradient
        cleaned, mask = self._unclean[gradient], self._supports[gradient]
        if cleaned is None:
            assert mask
            cleaned = self._unclean[gradient] = zero_outside(mask, gradient)
            self._supports[cleaned] = mask
        return cleaned

    def add(self, total: Operand, term: Operand, plus: Callable[[Operand, Operand], Operand]) -> Operand:
        is_unclean = total in self._unclean or term in self._unclean
        if not is_unclean or self.of(total) is not self.of(term):
            return plus(self.clean(total), self.clean(term))
        result = plus(total, term)
        self._supports[result], self._unclean[result] = self.of(term), None
        return result

    def inherit(self, node: Node, arrived: Collection[Operand], gradient: Operand) -> None:
        """Note that the rule of an elementwise node made `gradient` from what `arrived`."""
        mask = functools.reduce(either, map(self.of, arrived))
        if mask is None or mask is NOWHERE or any(gradient.shape != x.shape for x in arrived):
            return
        found = self.of(gradient)
        if found is NOWHERE or (is_within(found, mask) and self._unclean.keys().isdisjoint(arrived)):
            return
        if not is_builtin(node.schema.grad_maker):
            # A user's op may mix elements though its patterns say otherwise, so only NaN and infinity are dropped.
            mask = either(mask, Mask((), lambda: call_named("isfinite", gradient) & (gradient != 0)))
        self._supports[gradient] = both(found, mask)
        self._unclean.setdefault(gradient, None)

    def branch(self, mask: Support, condition: Operand, holds: bool) -> Mask:
        """The part of `mask` in which `condition` has the value `holds`."""

        def build(*wider: Operand) -> Operand:
            flags = condition if holds else call_named("logical_not", condition)
            return call_named("logical_and", flags, *wider) if wider else flags

        if mask is NOWHERE:
            return NOWHERE
        parts = (mask,) if mask else ()
        return self._branches.setdefault((mask, condition, holds), Mask(parts, build, parts, (condition, holds)))

    def through(self, value: Operand, given: dict[Operand, Support]) -> Support:
        """The mask of `value`, whose node is linear in the operands whose masks are `given`."""
        node = value.producer
        assert node
        if node.schema.type == "where":
            condition, x, y = node.all_operands()
            sides = [NOWHERE if _is_zero(side) else given[side] for side in (x, y)]
            if sides[0] is sides[1]:
                return sides[0]
            return either(self.branch(sides[0], condition, True), self.branch(sides[1], condition, False))
        if not node.schema.traits.moves or node.schema.type == "broadcast_to":
            return functools.reduce(either, given.values())
        given = {x: NOWHERE if _is_zero(x) else mask for x, mask in given.items()}
        if set(given.values()) == {NOWHERE}:
            return NOWHERE
        if node.schema.traits.moves != "pads" and not any(given.values()):
            return None
        masked = {x: mask for x, mask in given.items() if mask and mask is not NOWHERE}
        if node.schema.type == "sum_to":
            return Mask([*masked.values()], functools.partial(_summed_to, value.shape))
        fixed = {x: mask is None for x, mask in given.items() if x not in masked}
        return Mask(
            [*masked.values()],
            lambda *flags: _moved(value, fixed | dict(zip(masked, flags, strict=True))),
            known=_sliced(node) if node.schema.type == "slice_grad" and not masked else None,
        )

    def _carriers(self, value: Operand) -> list[Operand]:
        """The operands from which `value` takes its zeros."""
        node = value.producer
        if node is None or node.serial < self._first or value in self._supports:
            return []
        if node.schema.traits.moves:
            return [x for x in node.read_operands() if is_differentiable(x.dtype)]
        for linear, others in linear_parts(node):
            if all(map(_keeps_zeros, others)):
                return linear
        return []


def linear_parts(node: Node) -> list[tuple[list[Operand], list[Operand]]]:
    """For an elementwise node, each group of operands in which it is linear, with the other operands."""
    if not node.schema.linear_groups or not acts_elementwise(node.schema):
        return []
    return [
        (
            [x for index in group for x in node.operands[index]],
            [x for index, values in enumerate(node.operands) if index not in group for x in values],
        )
        for group in node.schema.linear_groups
    ]


def _number(value: Operand) -> Any:
    constant = None if value.ndim else value.constant_value
    return None if constant is None else constant.item()


def _is_zero(value: Operand) -> bool:
    return value.known_zero or _number(value) == 0


def _keeps_zeros(factor: Operand) -> bool:
    """Whether zero times it, or over it, is surely zero."""
    if factor.dtype == bool or (factor.producer and factor.producer.schema.type == "dim_value"):
        return True
    number = _number(factor)
    return bool(number) and bool(np.isfinite(number))


def _padded(flags: Operand | bool, ndim: int) -> tuple[Any, ...]:
    shape = () if isinstance(flags, bool) else flags.shape
    return (1,) * (ndim - len(shape)) + shape


def _summed_to(shape: tuple[Any, ...], flags: Operand) -> Operand:
    if flags.ndim < len(shape):
        flags = call_named("reshape", flags, _padded(flags, len(shape)))
    sizes = flags.shape[flags.ndim - len(shape) :]
    kept = tuple(1 if size == 1 else dim for size, dim in zip(sizes, shape, strict=True))
    if flags.ndim <= len(shape) and kept == sizes:
        return flags
    reached: Operand = call_named("sum_to", flags.astype("float32"), kept) != 0
    return reached


def _sliced(node: Node) -> NDArray[np.bool_] | None:
    """Where a `slice_grad` node puts its input, with size 1 along the dims that it leaves whole."""
    entries = [entry for entry in node.attrs["index"] if entry is not None]
    numbers = [part for entry in entries for part in (entry if isinstance(entry, tuple) else [entry])]
    if not is_concrete(node.attrs["shape"]) or any(isinstance(number, Dim) for number in numbers):
        return None
    labels = labels_of(node).outputs[0]
    shape = [size if label is None else 1 for size, label in zip(node.attrs["shape"], labels, strict=True)]
    if math.prod(shape) > _MOST_KNOWN:
        return None
    known = np.zeros(shape, bool)
    known[tuple(slice(*entry) if isinstance(entry, tuple) else entry for entry in entries)] = True
    return known


def _moved(value: Operand, flags: dict[Operand, Operand | bool]) -> Operand:
    """The node of `value` once more, on ones and zeros. A dim along which nothing differs shrinks to size 1."""
    node = value.producer
    assert node
    inputs, outputs, _, stated = labels_of(node)
    labels = dict(zip(node.all_operands(), inputs, strict=True))
    needed = {
        label
        for x, dims in zip(node.all_operands(), inputs, strict=True)
        for label, size in zip(dims, _padded(flags[x], x.ndim) if x in flags else x.shape, strict=True)
        if size != 1
    } | {None}
    needed |= set(outputs[0]).symmetric_difference(label for dims in inputs for label in dims)

    # The gradient of a slice is by far the commonest, and bools take the least time.
    in_bools = node.schema.type == "slice_grad"

    def shrunk(x: Operand, dims: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(size if label in needed else 1 for size, label in zip(x.shape, dims, strict=True))

    def ones(x: Operand) -> Operand:
        given, shape = flags[x], shrunk(x, labels[x])
        # A view may read either part of a complex number.
        one = np.array(1 + 1j if x.dtype.kind == "c" else 1, bool if in_bools else x.dtype)
        numbers = one * given if isinstance(given, bool) else given if in_bools else given.astype(x.dtype) * one
        spread: Operand = call_named("broadcast_to", numbers, shape)
        return spread

    attrs = {**node.attrs, **stated.attrs, **dict.fromkeys(stated.resized, shrunk(node.all_results()[0], outputs[0]))}
    operands = tuple(tuple(ones(x) if x in flags else x for x in group) for group in node.operands)
    results = [x for group in apply_op(node.schema, operands, attrs) for x in group]
    moved = next(new for old, new in zip(node.all_results(), results, strict=True) if old is value)
    return moved if in_bools else moved != 0
