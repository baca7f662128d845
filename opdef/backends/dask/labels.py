"""Along which dims a node may be cut into blocks, in the notation of a gufunc signature."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from opdef.core.dtypes import BOOL, HALF
from opdef.core.meta import TensorMeta
from opdef.core.node import Node, metas_of
from opdef.core.op_maker import OpMaker, schema_of
from opdef.core.rows import batch_shape, is_batched, split_of
from opdef.core.schema import OpSchema

Dims: TypeAlias = Sequence[Hashable | None]
"""A label for each dim of a tensor. Dims with one label are cut alike, and a dim with None stays whole."""


class Combine(NamedTuple):
    """The reduction that makes a result from those of the blocks."""

    op_type: str
    attrs: Mapping[str, Any]
    rounds: bool = True


def summing(out: TensorMeta) -> Combine:
    return Combine("any", {}, rounds=False) if out.dtype in BOOL else Combine("sum", {"dtype": out.dtype})


class Labels(NamedTuple):
    """`inputs` and `outputs` follow `Node.all_operands` and `Node.all_results`."""

    inputs: Sequence[Dims]
    outputs: Sequence[Dims]
    combine: Combine | None = None
    """What is done about a label that the output lacks."""
    resized: Sequence[str] = ()
    """Attrs that hold the shape of the first output."""


Rule = TypeVar("Rule", bound=Callable[..., Labels | None])
_RULES: dict[OpSchema, Callable[..., Labels | None]] = {}


def labelling(*ops: type[OpMaker]) -> Callable[[Rule], Rule]:
    """Register `def rule(node, X, *, axis)`, which takes the node and then what InferShape takes."""

    def register(rule: Rule) -> Rule:
        _RULES.update({schema_of(op): rule for op in ops})
        return rule

    return register


def is_labelled(node: Node) -> bool:
    """Whether the op says anything about its dims. If not, its composite may."""
    return node.schema in _RULES or is_batched(node.schema) or split_of(node) is not None


def labels_of(node: Node) -> Labels:
    """By the op's rule here, the promise of its `...` patterns or its row rule; else every dim stays whole."""
    if rule := _RULES.get(node.schema):
        labels = rule(node, *node.schema.pack_inputs(metas_of(node.operands)), **node.attrs)
    else:
        labels = by_patterns(node) if is_batched(node.schema) else _by_rows(node)
    if labels is None or not node.is_pure:
        return Labels([[None] * x.ndim for x in node.all_operands()], [[None] * x.ndim for x in node.all_results()])
    return _without_unusable(node, labels)


def leading(labels: Dims, ndim: int) -> Dims:
    return [*labels, *[None] * (ndim - len(labels))]


def by_patterns(node: Node) -> Labels | None:
    slots = zip(node.schema.inputs, node.operands, strict=True)
    ranks = [len(batch_shape(slot.pattern, value.shape)) for slot, group in slots for value in group]
    batch = range(max(ranks, default=0))
    shape = np.broadcast_shapes(*(x.shape[:rank] for rank, x in zip(ranks, node.all_operands(), strict=True)))
    # An InferShape function may have said otherwise than the patterns.
    if any(value.shape[: len(batch)] != shape for value in node.all_results()):
        return None
    return Labels(
        [leading(batch[len(batch) - rank :], x.ndim) for rank, x in zip(ranks, node.all_operands(), strict=True)],
        [leading(batch, value.ndim) for value in node.all_results()],
    )


def _by_rows(node: Node) -> Labels | None:
    split = split_of(node)
    if split is None or (not all(split.split_outputs) and split.split_outputs[1:]):
        return None
    return Labels(
        [leading([0] * cut, x.ndim) for cut, x in zip(split.split_inputs, node.all_operands(), strict=True)],
        [leading([0] * cut, x.ndim) for cut, x in zip(split.split_outputs, node.all_results(), strict=True)],
        summing(node.all_results()[0].meta),
        split.resized,
    )


def _without_unusable(node: Node, labels: Labels) -> Labels:
    """Rules need not think of dims that broadcast, diagonals or half precision: those dims stay whole."""
    operands, results = node.all_operands(), node.all_results()
    sizes: defaultdict[Hashable, set[int]] = defaultdict(set)
    repeated = set()
    for value, dims in zip((*operands, *results), (*labels.inputs, *labels.outputs), strict=True):
        for label, size in zip(dims, value.shape, strict=True):
            sizes[label].add(size)
            if dims.count(label) > 1:
                repeated.add(label)
    # Partial results in half precision would be rounded before they are combined.
    combines = labels.combine is not None and not (labels.combine.rounds and results[0].dtype in HALF)

    def is_usable(label: Hashable) -> bool:
        kept = [size for value, dims in zip(results, labels.outputs, strict=True) for size in _at(label, dims, value)]
        if label in repeated or len(sizes[label] - {1}) != 1 or 0 in sizes[label] or 1 in kept:
            return False
        return len(kept) == len(results) or combines

    usable = set(filter(is_usable, sizes))
    inputs, outputs = (
        [
            [label if label in usable and size > 1 else None for label, size in zip(dims, value.shape, strict=True)]
            for value, dims in zip(values, given, strict=True)
        ]
        for values, given in ((operands, labels.inputs), (results, labels.outputs))
    )
    return labels._replace(inputs=inputs, outputs=outputs)


def _at(label: Hashable, dims: Dims, value: Any) -> list[int]:
    return [size for other, size in zip(dims, value.shape, strict=True) if other == label]
