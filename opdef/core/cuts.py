"""Along which of its labels a node with known sizes can be cut into pieces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from opdef.core.dtypes import HALF
from opdef.core.labels import BatchDim, Combine, DimLabels, LabelledBody, is_batched, labels_of
from opdef.core.meta import TensorMeta
from opdef.core.node import Node
from opdef.core.operand import Operand


class Cuttable(NamedTuple):
    """A node's labels, with None for each dim that this call needs whole."""

    inputs: Sequence[DimLabels]
    outputs: Sequence[DimLabels]
    combines: Sequence[Combine | None] = ()
    resized: Sequence[str] = ()
    attrs: Mapping[str, Any] = {}
    bodies: Mapping[str, LabelledBody] = {}

    def attrs_for(self, node: Node, metas: Sequence[TensorMeta]) -> dict[str, Any]:
        """The attrs for a piece whose operands and results are as `metas`."""
        tensors = zip((*self.inputs, *self.outputs), metas, strict=True) if self.bodies else ()
        sizes = {label: size for dims, x in tensors for label, size in zip(dims, x.shape, strict=True)}
        sizes.pop(None, None)
        resized = {name: metas[len(self.inputs)].shape for name in self.resized}
        graphs = {name: body.resized(sizes) for name, body in self.bodies.items()}
        return {**node.attrs, **self.attrs, **resized, **graphs}


def cuttable(node: Node) -> Cuttable:
    """A statement need not think of dims that broadcast, diagonals or half precision: those dims stay whole."""
    inputs, outputs, _, stated = labels_of(node)
    values = [*zip((*node.all_operands(), *node.all_results()), (*inputs, *outputs), strict=True)]
    sizes: defaultdict[Hashable, set[int]] = defaultdict(set)
    whole: set[Hashable] = {None}
    for position, (value, dims) in enumerate(values):
        for label, size in zip(dims, value.shape, strict=True):
            sizes[label].add(size)
            if dims.count(label) > 1 or size == 0 or (size == 1 and position >= len(inputs)):
                whole.add(label)
    results = node.all_results()
    given = zip(results, stated.combines(len(results)), strict=True)
    combines = [combine if combine and _can_combine(node, result, combine) else None for result, combine in given]
    uncombined = [dims for dims, combine in zip(outputs, combines, strict=True) if not combine]
    for label, found in sizes.items():
        if len(found - {1}) != 1 or not all(label in dims for dims in uncombined):
            whole.add(label)
    usable = [
        [None if label in whole or size == 1 else label for label, size in zip(dims, value.shape, strict=True)]
        for value, dims in values
    ]
    return Cuttable(usable[: len(inputs)], usable[len(inputs) :], combines, stated.resized, stated.attrs, stated.bodies)


def _can_combine(node: Node, result: Operand, combine: Combine) -> bool:
    # The results of pieces in half precision would be rounded before they are combined.
    if not combine.exact and result.dtype in HALF:
        return False
    named = [(x, slice(None)) if isinstance(x, str) else (x[0], slice(x[1], x[1] + 1)) for x in combine.if_zero]
    return all(_is_zero(x) for name, at in named for x in node.operands[node.schema.input_index(name)][at])


def _is_zero(x: Operand) -> bool:
    return x.known_zero or ((array := x.constant_value) is not None and not array.any())


class LeadingCut(NamedTuple):
    """A cut along the first dim, whose pieces are contiguous. Threads make no other."""

    size: int
    inputs: tuple[bool, ...]
    """Which of `Node.all_operands` are cut. Every piece reads the others whole."""
    outputs: tuple[bool, ...]
    """Which of `Node.all_results` are cut. The others are sums over the pieces."""
    labels: Cuttable = Cuttable((), ())


def leading_cut(node: Node) -> LeadingCut | None:
    # A body's own plan has its stretches.
    if node.schema.axis_rule and not all(body.seldom for _, body in node.schema.bodies):
        return None
    labels = cuttable(node)
    # A whole result for every piece costs more than it saves, unless the op does nothing but reduce its input.
    may_sum = all(combine == Combine("sum") for combine in labels.combines) and len(labels.inputs) == 1
    for value, dims in zip(node.all_operands(), labels.inputs, strict=True):
        label = dims[0] if dims else None
        # The kernel of a single large matrix brings threads of its own.
        if label is None or (is_batched(node.schema) and not isinstance(label, BatchDim)):
            continue
        inputs, outputs = (tuple(label in dims for dims in group) for group in (labels.inputs, labels.outputs))
        if not any(label in dims[1:] for dims in (*labels.inputs, *labels.outputs)) and (all(outputs) or may_sum):
            return LeadingCut(value.shape[0], inputs, outputs, labels)
    return None
