"""Builds a graph again with one more dim, node by node, from what each op says about its dims."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from opdef import ops
from opdef.core.attr_types import with_sizes
from opdef.core.axes import axis_attrs, flattening_attrs, shifted_axes
from opdef.core.batching import Batch, Mapped
from opdef.core.bodies import Closure
from opdef.core.call import apply_op, builder_of, expand_composite, known_zeros, promoted
from opdef.core.closed import Graph, Parameter, trace
from opdef.core.context import as_opdef_error
from opdef.core.dims import DimLike, is_symbol
from opdef.core.errors import OpdefError, PreconditionNotMetError, UnimplementedError
from opdef.core.labels import BatchDim, NodeLabels, is_batched, labels_of
from opdef.core.meta import Shape, TensorMeta, substitute_shape, unify_shapes
from opdef.core.node import Node, ancestors
from opdef.core.operand import Operand
from opdef.core.replay import Replay
from opdef.core.slots import Slot, Slots, regrouped
from opdef.ops.control.scan import UnstackableError

Results: TypeAlias = "list[Mapped] | None"
"""One for each of `Node.all_results`, or None from a way of batching that does not suit the node."""


def moved(x: Operand, source: int, destination: int) -> Operand:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return x if source == destination else ops.transpose(x, order)


class Batcher(Batch):
    def __init__(self, size: DimLike) -> None:
        self.size = size

    def full(self, x: Mapped, ndim: int = 0) -> Operand:
        entry = x.meta.shape
        shape = (self.size, *[1] * (ndim - len(entry)), *entry)
        return reshaped(x.value, shape) if x.is_batched else ops.broadcast_to(x.value, shape)

    def map(self, function: Callable[..., Any], *args: Mapped) -> list[Mapped]:
        graph, captured = trace(function, [Parameter(x.value.name, x.meta, x.value.is_weak) for x in args])
        return self.run(graph, [*args, *(Mapped(value, False) for value in captured)])

    def run(self, graph: Graph, operands: Sequence[Mapped]) -> list[Mapped]:
        graph = graph.with_sizes(graph.sizes_for([x.meta for x in operands]))
        replay = _BatchedReplay(self, dict(zip(graph.inputs, operands, strict=True)))
        try:
            return replay.results(graph.nodes, graph.outputs)
        except UnstackableError:
            pass
        return self._entry_by_entry(graph, operands)

    def _entry_by_entry(self, graph: Graph, operands: Sequence[Mapped]) -> list[Mapped]:
        """For a graph in which a value such as `x[x > 0]` has another size in each entry, though no output does."""
        varies = [any(operands[at].is_batched for at in sources) for sources in graph.sources()]
        own = Graph.between(graph.inputs, list(itertools.compress(graph.outputs, varies)))
        looped = iter(self.in_a_loop(lambda entries: own(*entries), operands))
        fixed = [output for output, is_own in zip(graph.outputs, varies, strict=True) if not is_own]
        shared = iter(self.run(Graph.between(graph.inputs, fixed), operands) if fixed else ())
        return [next(looped if is_own else shared) for is_own in varies]

    def in_a_loop(self, function: Callable[[list[Operand]], list[Operand]], operands: Sequence[Mapped]) -> list[Mapped]:
        def step(*entries: Operand) -> list[Operand]:
            given = iter(entries)
            return function([next(given) if x.is_batched else x.value for x in operands])

        batches = [x.value for x in operands if x.is_batched]
        return [Mapped(y, True) for y in ops.scan([], batches, body=step, length=self.size).ys]

    def between(self, batches: Mapping[Operand, Operand], outputs: Sequence[Operand]) -> list[Mapped]:
        """What `outputs` are with a batch in the place of some values. Nodes that those do not reach are shared."""
        given, reached, nodes = {old: Mapped(new, True) for old, new in batches.items()}, set(batches), []
        follow = builder_of(outputs).dependencies
        for node in ancestors(outputs, follow):
            if not reached.isdisjoint(follow(node)):
                reached.update(node.all_results())
                nodes.append(node)
        read = (*outputs, *(x for node in nodes for x in node.all_operands()))
        return _BatchedReplay(self, given | {x: Mapped(x, False) for x in read if x not in reached}).results(
            nodes, outputs
        )


def reshaped(x: Operand, shape: Shape) -> Operand:
    return x if x.shape == shape else ops.reshape(x, shape)


class _BatchedReplay(Replay):
    def __init__(self, batch: Batcher, given: Mapping[Operand, Mapped]) -> None:
        builder = builder_of([x.value for x in given.values()])
        super().__init__(builder, ((old, builder.adopt(x.value)) for old, x in given.items()))
        self._batch = batch
        self.batched = {old for old, x in given.items() if x.is_batched}

    def results(self, nodes: Sequence[Node], outputs: Sequence[Operand]) -> list[Mapped]:
        return [Mapped(new, old in self.batched) for old, new in zip(outputs, self.run(nodes, outputs), strict=True)]

    def apply(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        given = []
        for slot, before, after in zip(node.schema.inputs, node.operands, operands, strict=True):
            for x in (Mapped(new, old in self.batched) for old, new in zip(before, after, strict=True)):
                # Every entry has the same shape.
                is_unread = slot.shape_only and x.is_batched
                given.append(Mapped(known_zeros(self.builder, x.meta), False) if is_unread else x)
        if not any(x.is_batched for x in given):
            return apply_op(node.schema, regrouped([x.value for x in given], operands), attrs)
        results = _BatchedCall(self._batch, node, given, attrs, self.sizes).results()
        self.batched.update(old for old, new in zip(node.all_results(), results, strict=True) if new.is_batched)
        return regrouped([x.value for x in results], node.results)

    def adopt(self, old: Operand, new: Operand) -> None:
        super().adopt(old, new)
        for before, after in zip(old.shape, new.shape[1:], strict=True) if old in self.batched else ():
            if is_symbol(before) and before != after:
                self.sizes.setdefault(str(before), after)


class _BatchedCall:
    """The ways to batch one node, of which `results` takes the first that suits it."""

    def __init__(
        self, batch: Batcher, node: Node, operands: list[Mapped], attrs: dict[str, Any], sizes: dict[str, DimLike]
    ) -> None:
        self.batch, self.node, self.schema = batch, node, node.schema
        self.operands, self.attrs, self.sizes = operands, attrs, sizes
        self.metas = [TensorMeta(substitute_shape(x.shape, sizes), x.dtype) for x in node.all_results()]
        """The results for one entry."""
        self.slots = [slot for slot, group in zip(node.schema.inputs, node.operands, strict=True) for _ in group]

    def results(self) -> list[Mapped]:
        if self.schema.updating_outputs:
            raise UnimplementedError("under vmap it would give a parameter one new value for each batch entry")
        found = self._by_batch_rule()
        if found is None and self.node.is_pure:
            found = self._with_optional_dims() or self._flattened() or self._by_labels() or self._by_composite()
        return self._checked(self.batch.in_a_loop(self._call, self.operands) if found is None else found)

    def _checked(self, found: list[Mapped]) -> list[Mapped]:
        def fits(x: Mapped, entry: TensorMeta) -> bool:
            shape = (self.batch.size, *entry.shape) if x.is_batched else entry.shape
            return x.value.dtype == entry.dtype and unify_shapes(x.value.shape, shape) is not None

        if len(found) != len(self.metas) or not all(map(fits, found, self.metas)):
            raise PreconditionNotMetError(
                f"under vmap it gives {', '.join(str(x.value.meta) for x in found)} for a batch of {self.batch.size}, "
                f"but {', '.join(map(str, self.metas))} for one entry; its batch rule, or what it says of its dims, "
                "is wrong"
            )
        return found

    def _call(self, operands: Sequence[Operand], **changed: Any) -> list[Operand]:
        attrs = self.attrs | {
            name: self.schema.attrs[name].parse(with_sizes(value, self.sizes)) for name, value in changed.items()
        }
        results = apply_op(self.schema, regrouped(operands, self.node.operands), attrs)
        # A node may leave an optional output unbound.
        return [x for before, after in zip(self.node.results, results, strict=True) if before for x in after]

    def _by_batch_rule(self) -> Results:
        if not self.schema.batch_rule:
            return None
        inputs, attrs = self.schema.pack_inputs(regrouped(self.operands, self.node.operands)), dict(self.attrs)
        for index, slot in self.schema.bodies:
            graph = attrs.pop(slot.name, None)
            inputs[index] = None if graph is None else Closure(graph, inputs[index], self.batch.run)
        try:
            returned = self.schema.batch_rule(self.batch, *inputs, **attrs)
        except Exception as error:
            error = as_opdef_error(error, "the batch rule")
            raise error from error.__cause__
        if returned is None:
            return None
        groups = zip(self.node.results, self.schema.unpack_outputs(returned, "the batch rule"), strict=True)
        found = [x for before, after in groups if before for x in after]
        if not all(isinstance(x, Mapped | Operand) for x in found):
            raise PreconditionNotMetError(f"the batch rule must return operands or Mapped values, not {returned!r}")
        return [x if isinstance(x, Mapped) else Mapped(x, True) for x in found]

    def _with_optional_dims(self) -> Results:
        """An input that leaves out `N?` would take the batch for that dim, so it first gets it, with size 1."""
        if not is_batched(self.schema):
            return None
        patterns = [slot.pattern if slot.pattern and slot.pattern.is_batched else None for slot in self.slots]
        lacking = [
            pattern.optional if pattern and x.meta.ndim < len(pattern.core) else frozenset()
            for pattern, x in zip(patterns, self.operands, strict=True)
        ]
        absent = frozenset().union(*lacking)

        def axes(slot: Slot, names: frozenset[str]) -> list[int]:
            core = slot.pattern.core if slot.pattern else ()
            return [at - len(core) for at, dim in enumerate(core) if str(dim) in names]

        def restated(*operands: Operand) -> list[Operand]:
            added = map(axes, self.slots, lacking)
            results = self._call([ops.expand_dims(x, at) if at else x for x, at in zip(operands, added, strict=True)])
            outputs = zip(self.schema.outputs, self.node.results, strict=True)
            removed = (axes(slot, absent) for slot, group in outputs for _ in group)
            return [ops.squeeze(x, at) if at else x for x, at in zip(results, removed, strict=True)]

        return self.batch.map(restated, *self.operands) if absent else None

    def _flattened(self) -> Results:
        """An `Axis` of None would flatten the batch too, so each entry is flattened first."""
        names = flattening_attrs(self.schema, self.attrs)
        if self.schema.axis_rule or len(names) != 1 or names != axis_attrs(self.schema):
            return None

        def restated(*operands: Operand) -> list[Operand]:
            flat = [
                x if slot.pattern and not slot.pattern.run else reshaped(x, (x.meta.size,))
                for slot, x in zip(self.slots, operands, strict=True)
            ]
            results = self._call(flat, **{names[0]: 0})
            return [reshaped(x, meta.shape) for x, meta in zip(results, self.metas, strict=True)]

        return self.batch.map(restated, *self.operands)

    def _by_labels(self) -> Results:
        # Its bodies were traced for one entry.
        if self.schema.bodies and self.schema.axis_rule:
            return None
        labels = labels_of(self.node)
        usable = self._labels_that_can_hold_the_batch(labels)
        shared = [dims for dims, x in zip(labels.inputs, self.operands, strict=True) if not x.is_batched]
        # A batch of vectors times one matrix is best done as one product.
        for label, size in usable.items():
            if size == 1 and shared and not isinstance(label, BatchDim) and not any(label in dims for dims in shared):
                return self._merged_into(label, size, labels)
        found = self._as_batch_dim(labels)
        return self._merged_into(*next(iter(usable.items())), labels) if found is None and usable else found

    def _as_batch_dim(self, labels: NodeLabels) -> Results:
        """The batch becomes the first of the dims that `...` stands for."""
        count, ranks, stated = len(self.operands), labels.batch_ranks, labels.stated
        inputs = list(zip(self.operands, ranks, strict=False))
        attrs = {**self.attrs, **stated.attrs}
        if None in ranks[count:] or any(x.is_batched and rank is None for x, rank in inputs):
            return None
        if set(flattening_attrs(self.schema, attrs)) - stated.batched.keys():
            return None
        most = max(rank or 0 for rank in ranks)
        operands = [
            x.value
            if rank is None or (stated.broadcasts and not x.is_batched)
            else self.batch.full(x, x.meta.ndim + most - rank)
            for x, rank in inputs
        ]
        ndim = max(x.meta.ndim for x, rank in inputs if rank is not None)
        resized = dict.fromkeys(stated.resized, (self.batch.size, *self.metas[0].shape))
        changed = {**stated.attrs, **shifted_axes(self.schema, attrs, ndim), **resized, **stated.batched}
        return [Mapped(x, True) for x in self._call(operands, **changed)]

    def _labels_that_can_hold_the_batch(self, labels: NodeLabels) -> dict[Hashable, DimLike]:
        """With its size, each that all results and batched operands have once, and along which nothing broadcasts."""
        shapes = [*(x.meta.shape for x in self.operands), *(meta.shape for meta in self.metas)]
        needed = [*(x.is_batched for x in self.operands), *[True] * len(self.metas)]
        tensors = list(zip((*labels.inputs, *labels.outputs), shapes, needed, strict=True))
        return {
            label: size
            for label, size in zip(labels.outputs[0], self.metas[0].shape, strict=True)
            if label is not None
            and all(
                dims.count(label) == 1 and shape[dims.index(label)] == size if label in dims else not is_needed
                for dims, shape, is_needed in tensors
            )
        }

    def _merged_into(self, label: Hashable, size: Any, labels: NodeLabels) -> Results:
        """The dims with that label become as many times longer as there are entries."""

        def with_dims(shape: Shape, at: int, *dims: DimLike) -> Shape:
            return (*shape[:at], *dims, *shape[at + 1 :])

        length = self.batch.size * size

        def merged(x: Mapped, at: int) -> Operand:
            return reshaped(moved(self.batch.full(x), 0, at), with_dims(x.meta.shape, at, length))

        inputs = zip(self.operands, labels.inputs, strict=True)
        operands = [merged(x, dims.index(label)) if label in dims else x.value for x, dims in inputs]
        places = [dims.index(label) for dims in labels.outputs]
        resized = dict.fromkeys(labels.stated.resized, with_dims(self.metas[0].shape, places[0], length))
        results = self._call(operands, **{**labels.stated.attrs, **resized})
        return [
            Mapped(moved(reshaped(x, with_dims(x.shape, at, self.batch.size, size)), at, 0), True)
            for x, at in zip(results, places, strict=True)
        ]

    def _by_composite(self) -> Results:
        # The composite's gradient would take the place of the op's own.
        if not self.schema.composite or self.schema.grad_maker:
            return None

        def restated(*operands: Operand) -> list[Operand]:
            inputs = promoted(self.schema, regrouped(operands, self.node.operands))
            metas = regrouped(self.metas, self.node.results)
            results = itertools.chain(*expand_composite(builder_of([]), self.schema, inputs, self.attrs, metas))
            return list(results if self.schema.traits.differentiable else map(ops.stop_gradient, results))

        try:
            return self.batch.map(restated, *self.operands)
        except (OpdefError, TypeError):
            # It may need sizes. In a loop it is planned for one entry.
            return None
