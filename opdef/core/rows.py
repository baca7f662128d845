"""Which nodes treat each index of their leading dim on its own, so that they can run on some rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from opdef.core.node import Node, metas_of
from opdef.core.op_maker import OpMaker, schema_of
from opdef.core.patterns import Pattern
from opdef.core.schema import OpSchema


class Rows(NamedTuple):
    """An op's answer to whether a call is row-wise. The rows are the leading dim of its first input."""

    whole: Sequence[str] = ()
    """Inputs that have no rows, and that every piece reads in full."""
    resized: Sequence[str] = ()
    """Attrs that hold a shape whose first dim is the number of rows."""
    summed: bool = False
    """The outputs have no rows: they are the sums of what the pieces return."""


class Split(NamedTuple):
    """How one node runs in pieces. The flags follow `Node.all_operands` and `Node.all_results`."""

    rows: Any
    split_inputs: tuple[bool, ...]
    split_outputs: tuple[bool, ...]
    """An output that is not split is a sum over the pieces."""
    resized: Sequence[str] = ()


Rule = TypeVar("Rule", bound=Callable[..., Rows | None])
_RULES: WeakKeyDictionary[OpSchema, Callable[..., Rows | None]] = WeakKeyDictionary()


def row_wise(*ops: type[OpMaker]) -> Callable[[Rule], Rule]:
    """Register `def rule(X, *, axis)` for ops with no `...` pattern. It takes what InferShape takes."""

    def register(rule: Rule) -> Rule:
        _RULES.update({schema_of(op): rule for op in ops})
        return rule

    return register


def split_of(node: Node) -> Split | None:
    """How `node` runs in pieces, by its op's rule or else by the promise of its `...` patterns."""
    schema, results = node.schema, node.all_results()
    if schema not in _RULES:
        return _by_patterns(node)
    first = node.all_operands()[0]
    rows = _RULES[schema](*schema.pack_inputs(metas_of(node.operands)), **node.attrs) if first.ndim else None
    if rows is None:
        return None
    slots = zip(schema.inputs, node.operands, strict=True)
    inputs = tuple(slot.name not in rows.whole for slot, group in slots for _ in group)
    return Split(first.shape[0], inputs, (not rows.summed,) * len(results), rows.resized)


def is_batched(schema: OpSchema) -> bool:
    return all(slot.pattern and slot.pattern.is_batched for slot in schema.outputs)


def is_elementwise(schema: OpSchema) -> bool:
    return all(slot.pattern and slot.pattern.tokens == ("...",) for slot in (*schema.inputs, *schema.outputs))


def batch_shape(pattern: Pattern | None, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dims of an input that its pattern's `...` stands for."""
    return shape[: max(0, len(shape) - len(pattern.after))] if pattern and pattern.is_batched else ()


def _by_patterns(node: Node) -> Split | None:
    slots = zip(node.schema.inputs, node.operands, strict=True)
    batches = [batch_shape(slot.pattern, value.shape) for slot, group in slots for value in group]
    rank = max(map(len, batches), default=0)
    if not rank or not is_batched(node.schema):
        return None
    inputs = tuple(len(batch) == rank and batch[0] != 1 for batch in batches)
    if not any(inputs):
        return None
    rows, results = batches[inputs.index(True)][0], node.all_results()
    # An InferShape function may have said otherwise than the patterns.
    if any(value.shape[:1] != (rows,) for value in results):
        return None
    return Split(rows, inputs, (True,) * len(results))
