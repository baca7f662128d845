"""Lowering: replays a program with real sizes, picks kernels, and expands composites."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from opdef.core.attr_types import dim_names, with_sizes
from opdef.core.call import apply_op, expand_composite, promoted
from opdef.core.context import as_opdef_error
from opdef.core.devices import HOST, Device, Resident
from opdef.core.dims import is_symbol, names_in, symbol
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError, PreconditionNotMetError
from opdef.core.flags import current_flags
from opdef.core.kernels import Kernel, KernelRequest
from opdef.core.meta import UNKNOWN, TensorMeta, is_concrete, substitute_shape, unify_shapes
from opdef.core.node import Builder, Node, ancestors, building, metas_of
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.graph.program import Program
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature, bind_dims


class Leaf(Operand):
    """A lowered value that no step computes: a constant, or a program's data or parameter."""

    __slots__ = ("source",)

    def __init__(self, builder: Builder, name: str, meta: TensorMeta, source: Resident | Variable) -> None:
        super().__init__(builder, name, meta)
        self.source = source

    @property
    def constant_value(self) -> NDArray[Any] | None:
        return self.source.on(HOST) if isinstance(self.source, Resident) else None


class LoweredNode(Node):
    """A node with its kernel. `owner` is the program's operator, of which it may be only a part."""

    __slots__ = ("device", "kernel", "owner")
    device: Device
    kernel: Kernel
    owner: Node


@dataclass(frozen=True)
class LoweredGraph:
    """Only the nodes that the fetches need, in order, with concrete shapes."""

    nodes: list[LoweredNode]
    fetches: list[Operand]
    updates: dict[str, Operand]
    """The new value of each parameter that the run changes."""


def lower(
    program: Program,
    fetches: Sequence[Variable],
    feeds: Mapping[Variable, FeedSignature],
    place: Device,
    tuned: bool,
) -> LoweredGraph:
    lowering = _Lowering(feeds, place, tuned)
    # Nodes needed only for their shapes are inferred too, so that bad feeds never go unnoticed.
    for op in ancestors(fetches, program.global_block()._dependencies):
        lowering.replay(op)
    results = [lowering.value_of(variable) for variable in fetches]
    updates = {name: lowering.value_of(variable) for name, variable in _updates(fetches).items()}
    return LoweredGraph(lowering.live_nodes([*results, *updates.values()]), results, updates)


def _updates(fetches: Sequence[Variable]) -> dict[str, Operand]:
    updates: dict[str, Operand] = {}
    for op in ancestors(fetches, Node.read_operands):
        for slot, results in zip(op.schema.outputs, op.results, strict=True):
            parameters = op.operands[op.schema.input_index(slot.updates.name)] if slot.updates else ()
            for parameter, result in zip(parameters, results, strict=False):
                if updates.setdefault(parameter.name, result) is not result:
                    raise InvalidArgumentError(
                        f"two ops in one run update parameter {parameter.name!r}; fetch them in separate runs"
                    ).at(op.schema.type, op.origin)
    return updates


class _Lowering(Builder):
    def __init__(self, feeds: Mapping[Variable, FeedSignature], place: Device, tuned: bool) -> None:
        self._feeds = feeds
        self._place = place
        self._tuned = tuned
        self._sizes = bind_dims(feeds)
        self._values: dict[Operand, Operand] = {}
        self._names = (f"%{number}" for number in itertools.count())
        self._owner: Node

    def value_of(self, variable: Operand) -> Operand:
        if variable not in self._values:
            assert isinstance(variable, Variable)
            feed = self._feeds.get(variable)
            shape = feed.shape if feed else substitute_shape(variable.shape, self._sizes)
            source = variable.stored if variable.stored and variable.kind == "constant" else variable
            self._values[variable] = Leaf(self, variable.name, TensorMeta(shape, variable.dtype), source)
        return self._values[variable]

    def replay(self, op: Node) -> None:
        self._owner = op
        try:
            with building(self, op.origin):
                operands = tuple([tuple(map(self.value_of, group)) for group in op.operands])
                attrs = {name: with_sizes(value, self._sizes) for name, value in op.attrs.items()}
                results = apply_op(op.schema, operands, attrs)
            for variables, values in zip(op.results, results, strict=True):
                if variables and len(variables) != len(values):
                    raise PreconditionNotMetError("the number of outputs depends on the sizes that are fed")
                for variable, value in zip(variables, values, strict=False):
                    self._adopt(variable, value)
        except Exception as error:
            failure = as_opdef_error(error, "its InferShape function or composite")
            raise failure.at(op.schema.type, op.origin) from failure.__cause__

    def live_nodes(self, roots: Sequence[Operand]) -> list[LoweredNode]:
        nodes = [node for node in ancestors(roots, Node.read_operands) if isinstance(node, LoweredNode)]
        read = itertools.chain(roots, (value for node in nodes for value in node.read_operands()))
        sources = {value.source: None for value in read if isinstance(value, Leaf)}
        unfed = [repr(s.name) for s in sources if isinstance(s, Variable) and s.kind == "data" and s not in self._feeds]
        if unfed:
            raise NotFoundError(f"the fetches need a feed for {', '.join(unfed)}")
        for node in nodes:
            if not hasattr(node, "kernel"):
                raise self._why_no_kernel(node).at(node.schema.type, node.origin)
        return nodes

    def _constant(self, array: NDArray[Any]) -> Operand:
        stored = Resident(array)
        return Leaf(self, next(self._names), stored.meta, stored)

    def _emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        operands = promoted(schema, operands)
        node = LoweredNode(schema, operands, attrs, self._owner.origin)
        node.owner = self._owner
        request = KernelRequest(schema, metas_of(operands), metas, attrs)
        # Shapes stay symbolic behind data that is not fed, which is fine if the node does not run.
        if not _open_dims(request):
            node.device, kernel = self._place, request.find(self._place, self._tuned)
            if kernel is None and schema.composite:
                return expand_composite(self, schema, operands, attrs, metas)
            if kernel is None and current_flags().host_fallback:
                node.device, kernel = HOST, request.find(HOST, self._tuned)
            if kernel is not None:
                node.kernel = kernel
        node.results = tuple([tuple([self._result(meta, node) for meta in group]) for group in metas])
        return node.results

    def _result(self, meta: TensorMeta, node: Node) -> Operand:
        name = next(self._names)
        if UNKNOWN in meta.shape:
            shape = tuple(
                symbol(f"unknown{name[1:]}_{i}") if dim == UNKNOWN else dim for i, dim in enumerate(meta.shape)
            )
            meta = TensorMeta(shape, meta.dtype)
        return Operand(self, name, meta, node)

    def _adopt(self, variable: Operand, value: Operand) -> None:
        """Let `value` stand for `variable`, whose symbolic shape later attrs may have copied."""
        if value.meta != variable.meta:
            for declared, size in zip(variable.shape, value.shape, strict=False):
                if is_symbol(declared) and isinstance(size, int):
                    self._sizes.setdefault(str(declared), size)
            expected = TensorMeta(substitute_shape(variable.shape, self._sizes), variable.dtype)
            if value.dtype != expected.dtype or unify_shapes(expected.shape, value.shape) is None:
                raise PreconditionNotMetError(
                    f"{variable.name!r} was inferred as {variable.meta}, which these feeds make {expected}, "
                    f"but with their sizes it is inferred as {value.meta}"
                )
        if value.name.startswith("%") and not isinstance(value, Leaf):
            value._name = variable.name
        self._values[variable] = value

    def _why_no_kernel(self, node: Node) -> OpdefError:
        request = KernelRequest(node.schema, metas_of(node.operands), metas_of(node.results), node.attrs)
        if names := _open_dims(request):
            if any(name.startswith("unknown") for name in names):
                return PreconditionNotMetError("InferShape left a dim unknown although every size is known")
            return NotFoundError(f"no feed gives a size to dim {', '.join(sorted(names))}; feed data that has it")
        refused = self._place is not HOST and request.find(HOST, self._tuned) is not None
        return request.missing(self._place, ", and host_fallback is off" if refused else "")


def _open_dims(request: KernelRequest) -> set[str]:
    shapes = [meta.shape for group in (*request.inputs, *request.outputs) for meta in group]
    names = {name for shape in shapes if not is_concrete(shape) for name in names_in(shape)}
    names |= dim_names(tuple(request.attrs.values()))
    return names | {"unknown"} if any(UNKNOWN in shape for shape in shapes) else names
