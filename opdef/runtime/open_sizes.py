"""One plan for many sizes of some dims, such as a batch or the length of a loop.

Such a dim is *open*. Lowering and the passes that simplify see it as a symbol, so nothing that they build depends on
its size. Kernels are chosen, and the plan is made, with a size that stands in for it. A run with other sizes then needs
only new shapes in the steps that have the dim.
"""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Hashable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from opdef.core.attr_types import attr_identity, dim_names, with_sizes
from opdef.core.dims import is_symbol
from opdef.core.errors import OpdefError, UnimplementedError
from opdef.core.inference import infer
from opdef.core.labels import labels_of
from opdef.core.meta import TensorMeta, is_concrete, substitute_shape
from opdef.core.node import Node, metas_of
from opdef.core.operand import Operand
from opdef.core.registry import is_builtin
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.runtime.lowered import LoweredGraph, LoweredNode
from opdef.runtime.plan import Plan
from opdef.runtime.steps import GroupStep, KernelStep

# A dim of 1 broadcasts, and one of 0 is refused by some ops, so they get plans of their own.
LEAST_SIZE, MOST_SIZE = 2, 2**24


class _Call(NamedTuple):
    """A node of the program that may be wrong for some sizes."""

    schema: OpSchema
    inputs: Slots[TensorMeta]
    attrs: Mapping[str, Any]
    outputs: Slots[TensorMeta]


def has_open_dims(node: Node) -> bool:
    dims = [dim for value in sum(node.operands + node.results, ()) for dim in value.meta.shape]
    return not is_concrete(dims) or bool(node.attrs and dim_names(tuple(node.attrs.values())))


def calls_to_check(nodes: list[LoweredNode]) -> list[_Call]:
    """Those that have an open dim for something else than a batch. A user's code that expects sizes is refused."""
    found = {}
    for node in filter(has_open_dims, nodes):
        schema = node.schema
        expects_sizes = [*(kernel.when for kernel in schema.kernels), schema.grad_maker and schema.composite]
        if not all(is_builtin(function) for function in expects_sizes if function):
            raise UnimplementedError(f"{schema.type} needs its sizes")
        if not _takes_any_size(node):
            key = schema, metas_of(node.operands), *map(attr_identity, node.attrs.items())
            found[key] = _Call(schema, metas_of(node.operands), node.attrs, metas_of(node.results))
    return list(found.values())


def _takes_any_size(node: Node) -> bool:
    inputs, outputs, _, stated = labels_of(node)
    if dim_names(tuple(value for name, value in node.attrs.items() if name not in stated.resized)):
        return False
    sizes: dict[Hashable, set[Any]] = {}
    for value, labels in zip((*node.all_operands(), *node.all_results()), (*inputs, *outputs), strict=True):
        for label, size in zip(labels, value.shape, strict=True):
            sizes.setdefault(label, set()).add(size)
    return all(
        is_concrete(tuple(found)) or (label is not None and len(rest := found - {1}) == 1 and is_symbol(*rest))
        for label, found in sizes.items()
    )


def put_in_sizes(graph: LoweredGraph) -> None:
    """Give the open dims the sizes that stand in for them, and keep the symbols beside."""
    sizes = graph.stand_ins
    for value in (*graph.roots(), *(x for node in graph.nodes for x in (*node.all_operands(), *node.all_results()))):
        if not is_concrete(value.shape):
            graph.open_metas[value] = value.meta
            value.meta = _sized(value.meta, sizes)
    for node in graph.nodes:
        if dim_names(tuple(node.attrs.values())):
            graph.open_attrs[node] = node.attrs
            node.attrs = _sized_attrs(node.attrs, sizes)


def _sized(meta: TensorMeta, sizes: Mapping[str, int]) -> TensorMeta:
    """With the same dims above 1, so that what broadcasts is the same."""
    shape = substitute_shape(meta.shape, sizes)
    if any(type(dim) is not int and size < LEAST_SIZE for dim, size in zip(meta.shape, shape, strict=True)):
        raise UnimplementedError("an open dim is too small")
    return TensorMeta(shape, meta.dtype)


def _sized_attrs(attrs: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    return {name: with_sizes(value, sizes) for name, value in attrs.items()}


class Resizer:
    """Makes plans for other sizes from one whose graph had open dims. They share its kernels and its code."""

    def __init__(self, plan: Plan, graph: LoweredGraph) -> None:
        self._stand_ins, self._calls = graph.stand_ins, graph.calls_to_check
        self._metas, self._attrs = graph.open_metas, graph.open_attrs
        self._latest: Plan | None = None
        self.made: weakref.WeakKeyDictionary[object, Plan | None] = weakref.WeakKeyDictionary()
        """For each holder, its plan. They lie here so that they go with their source, whose folded values they hold."""
        self._changing = [at for at, step in enumerate(plan.steps) if self._changes(step)]

    def _changes(self, step: object) -> bool:
        if not isinstance(step, KernelStep | GroupStep):
            return False
        values = (*step.node.all_operands(), *step.node.all_results())
        changes = step.node in self._attrs or not self._metas.keys().isdisjoint(values)
        if isinstance(step, GroupStep) and not step.group.takes_other_sizes:
            if changes:
                raise UnimplementedError("a stretch is cut for its size")
            return False
        return changes or isinstance(step, GroupStep)

    def resized(self, plan: Plan, sizes: Mapping[str, int]) -> Plan | None:
        """None if the program is not the same, or not valid, at these sizes."""
        known: dict[TensorMeta, TensorMeta] = {}
        values: dict[Operand, Operand] = {}

        def meta_for(meta: TensorMeta) -> TensorMeta:
            return known.get(meta) or known.setdefault(meta, _sized(meta, sizes))

        def value_for(old: Operand) -> Operand:
            if old in self._metas and old not in values:
                values[old] = Operand(old.builder, old.name, meta_for(self._metas[old]))
                values[old].known_zero = old.known_zero
            return values.get(old, old)

        new = copy.copy(plan)
        new.steps, new.registers, new.resizer = plan.steps.copy(), plan.registers.copy(), None
        # Built-in kernels are checked once for all sizes.
        new.verified, self._latest = bool(self._latest and self._latest.verified), new
        try:
            if not all(_holds(call, sizes, meta_for) for call in self._calls):
                return None
            for at in self._changing:
                step: Any = plan.steps[at]
                old = step.node
                attrs = _sized_attrs(self._attrs[old], sizes) if old in self._attrs else old.attrs
                node = LoweredNode(
                    old.schema, tuple([tuple(map(value_for, x)) for x in old.operands]), attrs, old.owner
                )
                node.results = tuple([tuple(map(value_for, group)) for group in old.results])
                node.device, node.kernel, node.optimize = old.device, old.kernel, old.optimize
                node.why_not_compiled = old.why_not_compiled
                new.steps[at] = step.resized(node, sizes, new.registers)
        except OpdefError:
            return None
        new.peak_bytes = math.ceil(plan.peak_bytes * self._growth(known))
        return new

    def _growth(self, known: Mapping[TensorMeta, TensorMeta]) -> float:
        """No tensor grows by more."""
        return max([1, *(new.size / _sized(old, self._stand_ins).size for old, new in known.items() if new.size)])


def _holds(call: _Call, sizes: Mapping[str, int], meta_for: Any) -> bool:
    schema = call.schema
    attrs = _sized_attrs(call.attrs, sizes) | {
        name: attr.sized(call.attrs[name], sizes) for name, attr in schema.attrs.items()
    }
    inputs, outputs = (tuple(tuple(map(meta_for, group)) for group in side) for side in (call.inputs, call.outputs))
    described = tuple(tuple(SimpleNamespace(meta=meta, name=None) for meta in group) for group in inputs)
    return bool(infer(schema, described, attrs) == outputs)
