"""The one statement of what an op does to each dim, which threads, Dask, `vmap` and the checker read.

It comes from the op's axis rule, else from its `Axis` attrs, else from its `...` patterns.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from opdef.core.axes import axis_attrs, flattening_attrs, named_axes
from opdef.core.context import as_opdef_error
from opdef.core.errors import InvalidArgumentError, suggestion
from opdef.core.meta import TensorMeta, broadcast_shapes, unify_shapes
from opdef.core.node import Node, metas_of
from opdef.core.patterns import Pattern
from opdef.core.schema import OpSchema
from opdef.core.slots import Slot

DimLabels: TypeAlias = Sequence[Hashable | None]
"""A label for each dim of a tensor, or None for a dim that the op needs whole."""


@dataclass(frozen=True)
class Combine:
    """The reduction that makes an output from those of the pieces, along a label that the output lacks.

    Args:
        op: The type of an op that takes `axis`, such as "sum". None says that every piece gives the whole output.
        attrs: Its other attrs.
        exact: It only chooses among values, so it is also right for pieces in half precision.
        if_zero: Inputs that every piece would count again. The statement holds only while they are known zeros.
            One tensor of a variadic slot is named as `("Init", 2)`.
    """

    op: str | None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    exact: bool = False
    if_zero: Sequence[str | tuple[str, int]] = ()


SAME = Combine(None, exact=True)


class LabelledBody(NamedTuple):
    captured: list[DimLabels]
    resized: Callable[[Mapping[Hashable, Any]], Any]
    """Gives the graph for a piece, from the size of each label."""


class Labels:
    """What an axis rule returns: `Labels(X="... m k", Y="... k n", Out="... m n", combine=Combine("sum"))`.

    Dims with one label go together: each index along them is treated on its own, wherever it lies and however
    many others there are. A slot's labels are text, in which `_` is a dim that the op needs whole, or a sequence,
    in which that is None. A variadic slot takes a list with the labels of each tensor. A slot that is left out is
    needed whole. `...` in front stands for batch dims, if only for none, and says that the op takes more of them.

    Args:
        combine: What is done about a label that an output lacks. Without it, those dims stay whole. A list has
            one for each tensor of the outputs.
        resized: Attrs that hold the shape of the first output.
        attrs: Other values for attrs whose meaning depends on the sizes of labelled dims.
        batched: The attrs for a call with one more batch dim, other than `Axis` attrs and those in `resized`.
        broadcasts: The inputs' batch dims broadcast against each other, as those of a pattern do.
    """

    def __init__(
        self,
        *,
        combine: Combine | Sequence[Combine] | None = None,
        resized: Sequence[str] = (),
        attrs: Mapping[str, Any] | None = None,
        batched: Mapping[str, Any] | None = None,
        broadcasts: bool = False,
        **slots: Any,
    ) -> None:
        if not all(isinstance(one, Combine | None) for one in (combine if isinstance(combine, list) else [combine])):
            raise InvalidArgumentError(f"combine takes a Combine, such as Combine('sum'), not {combine!r}")
        if isinstance(resized, str):
            raise InvalidArgumentError(f"resized is a list: write resized=[{resized!r}]")
        self.combine, self.resized, self.broadcasts = combine, tuple(resized), broadcasts
        self.attrs, self.batched = attrs or {}, batched or {}
        self.bodies = {name: given for name, given in slots.items() if isinstance(given, LabelledBody)}
        self.slots = slots | {name: body.captured for name, body in self.bodies.items()}

    def combines(self, count: int) -> Sequence[Combine | None]:
        if isinstance(self.combine, Combine | None):
            return [self.combine] * count
        if len(self.combine) != count:
            raise InvalidArgumentError(f"the axis rule gives {len(self.combine)} combines for {count} output tensors")
        return self.combine


class BatchDim(NamedTuple):
    """The label of a dim that `...` stands for."""

    from_end: int


class NodeLabels(NamedTuple):
    """The statement for one node. The lists follow `Node.all_operands` and `Node.all_results`."""

    inputs: list[DimLabels]
    outputs: list[DimLabels]
    batch_ranks: list[int | None]
    """For the operands and then the results, how many dims `...` stands for. None where there is no `...`."""
    stated: Labels


def labels_of(node: Node) -> NodeLabels:
    """Every dim of an op that says nothing is whole."""
    try:
        return _spelled_out(node, _statement(node) or Labels())
    except Exception as error:
        error = as_opdef_error(error, "the axis rule")
        raise error.at(node.schema.type, node.origin) from error.__cause__


def is_batched(schema: OpSchema) -> bool:
    """Whether the op's patterns promise that it treats each batch entry on its own."""
    return all(slot.pattern and slot.pattern.is_batched for slot in schema.outputs)


@functools.lru_cache(1024)
def is_elementwise(schema: OpSchema) -> bool:
    slots = (*schema.inputs, *schema.outputs)
    return all(slot.pattern and slot.pattern.tokens == ("...",) for slot in slots) and not axis_attrs(schema)


def batch_shape(pattern: Pattern | None, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dims of an input that its pattern's `...` stands for."""
    return shape[: max(0, len(shape) - len(pattern.after))] if pattern and pattern.is_batched else ()


def all_but(axes: Sequence[int], ndim: int) -> DimLabels:
    """Labels for a tensor that the op needs whole along `axes`. Each other dim is labelled with its position."""
    return (..., *(None if axis in axes or axis - ndim in axes else axis for axis in range(ndim)))


def _statement(node: Node) -> Labels | None:
    schema = node.schema
    if not node.is_pure:
        return None
    if not schema.axis_rule:
        if schema.has_sizes_from_values:
            return None
        # A body was traced for the shapes of its inputs, and may mix what lies along any of their dims.
        if any(value.ndim for graph in node.bodies().values() for value in graph.inputs):
            return None
        return _by_axes(node) if axis_attrs(schema) else _by_patterns(node) if is_batched(schema) else None
    stated = schema.axis_rule(*schema.pack_inputs(metas_of(node.operands)), **node.attrs)
    if not isinstance(stated, Labels | None):
        raise InvalidArgumentError(f"the axis rule must return Labels or None, not {stated!r}")
    if stated:
        slots = [slot.python_name for slot in (*schema.inputs, *schema.outputs)]
        zeros = [x for one in stated.combines(len(node.all_results())) if one for x in one.if_zero]
        for kind, names, known in [
            ("slot", [*stated.slots, *(x if isinstance(x, str) else x[0] for x in zeros)], slots),
            ("attr", [*stated.resized, *stated.attrs, *stated.batched], list(schema.attrs)),
        ]:
            for name in set(names).difference(known):
                raise InvalidArgumentError(f"the axis rule names {name!r}, which is no {kind}{suggestion(name, known)}")
    return stated


def _slots_of(node: Node) -> list[tuple[Slot, tuple[TensorMeta, ...]]]:
    return list(zip((*node.schema.inputs, *node.schema.outputs), metas_of(node.operands + node.results), strict=True))


def _each(slots: Sequence[tuple[Slot, Sequence[TensorMeta]]], label: Callable[[Any, int], DimLabels]) -> dict[str, Any]:
    return {slot.python_name: slot.pack([label(slot.pattern, x.ndim) for x in group]) for slot, group in slots}


def _by_patterns(node: Node) -> Labels | None:
    count, slots = len(node.schema.inputs), _slots_of(node)
    inputs = [(slot, group) for slot, group in slots[:count] if slot.pattern and slot.pattern.is_batched]
    batch: tuple[Any, ...] = ()
    for slot, group in inputs:
        for x in group:
            batch = broadcast_shapes(batch, batch_shape(slot.pattern, x.shape))
    # An InferShape function may have said otherwise than the patterns.
    if node.schema.infer and any(unify_shapes(x.shape[: len(batch)], batch) is None for x in node.all_results()):
        return None
    return Labels(
        **_each(inputs, lambda pattern, ndim: (..., *[None] * min(ndim, len(pattern.after)))),
        **_each(slots[count:], lambda _, ndim: (..., *[None] * (ndim - len(batch)))),
        broadcasts=not node.schema.infer,
    )


def _by_axes(node: Node) -> Labels | None:
    """The inputs have one rank, but for those whose pattern fixes it. Outputs keep, lose or gain the named dims."""
    count, slots = len(node.schema.inputs), _slots_of(node)
    inputs = [(slot, group) for slot, group in slots[:count] if not slot.pattern or slot.pattern.run]
    ranks = {x.ndim for _, group in inputs for x in group}
    if len(ranks) != 1 or flattening_attrs(node.schema, node.attrs):
        return None
    slots = inputs + slots[count:]
    ranks |= {x.ndim for x in node.all_results()}
    ndim = max(ranks)
    axes = named_axes(node.schema, node.attrs, ndim)
    full = all_but(axes, ndim)
    others = tuple(label for label in full if label is not None)
    if not ranks <= {ndim, len(others) - 1} or not all(-ndim <= axis < ndim for axis in axes):
        return None
    core: set[Hashable] = set()
    for slot, group in slots:
        for dims in (full[1:] if x.ndim == ndim else others[1:] for x in group if slot.pattern):
            assert slot.pattern
            if slot.pattern.before or not slot.pattern.run:
                return None
            core.update(dims[max(0, len(dims) - len(slot.pattern.after)) :])
    full, others = (tuple(None if label in core else label for label in dims) for dims in (full, others))
    return Labels(**_each(slots, lambda _, rank: full if rank == ndim else others))


def _spelled_out(node: Node, stated: Labels) -> NodeLabels:
    found = []
    for slot, group in _slots_of(node):
        given = stated.slots.get(slot.python_name)
        if given is not None and slot.variadic and (not isinstance(given, list) or len(given) != len(group)):
            raise InvalidArgumentError(f"the axis rule must give {slot.name} a list, with the labels of each tensor")
        for position, x in enumerate(group):
            found.append(_for_tensor(slot, x, given[position] if given and slot.variadic else given))
    count, dims = len(node.all_operands()), [labels for labels, _ in found]
    return NodeLabels(dims[:count], dims[count:], [rank for _, rank in found], stated)


def _for_tensor(slot: Slot, x: TensorMeta, given: str | DimLabels | None) -> tuple[DimLabels, int | None]:
    if given is None:
        return (None,) * x.ndim, None
    labels = [{"_": None, "...": ...}.get(word, word) for word in given.split()] if isinstance(given, str) else [*given]
    has_batch = labels[:1] == [...]
    core = labels[has_batch:]
    rank = x.ndim - len(core)
    if ... in core:
        raise InvalidArgumentError(f"in the labels {given!r} that the axis rule gives {slot.name}, ... must come first")
    if rank < 0 or (rank and not has_batch):
        raise InvalidArgumentError(f"the axis rule gives {slot.name} the labels {given!r}, but it is {x}")
    return (*map(BatchDim, range(rank, 0, -1)), *core), rank if has_batch else None
