"""The lowered graph that passes work on: a program's needed nodes, with real sizes."""

from __future__ import annotations

import abc
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from numpy.typing import NDArray

from opdef.core.attr_types import attr_identity, with_sizes
from opdef.core.call import promoted
from opdef.core.context import as_opdef_error
from opdef.core.cuts import LeadingCut
from opdef.core.devices import HOST, Array, Device, Resident
from opdef.core.dims import substitute, symbol
from opdef.core.kernels import Kernel, KernelRequest
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.core.node import Builder, Node, building, imposed_origin, metas_of
from opdef.core.op_maker import OpMaker
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Output, Slots
from opdef.graph.variable import Variable

UNNAMED = "%"
UNKNOWN_DIM = "unknown"


class Leaf(Operand):
    """A value that no node computes: a constant, or a program's data or parameter."""

    __slots__ = ("source",)

    def __init__(self, builder: Builder, name: str, meta: TensorMeta, source: Resident | Variable) -> None:
        super().__init__(builder, name, meta)
        self.source = source

    @property
    def constant_value(self) -> NDArray[Any] | None:
        return self.source.on(HOST) if isinstance(self.source, Resident) else None


class LoweredNode(Node):
    """`owner` is the program's operator, of which the node may be only a part. Selection sets the rest."""

    __slots__ = ("_kind", "_read", "device", "kernel", "optimize", "owner", "why_not_compiled")
    device: Device
    kernel: Kernel
    owner: Node

    def __init__(self, schema: OpSchema, operands: Slots[Operand], attrs: Mapping[str, Any], owner: Node) -> None:
        Node.__init__(self, schema, operands, attrs, owner.origin)
        self.owner = owner
        self.optimize = True
        """How its bodies are planned."""
        self.why_not_compiled = ""
        self._kind: object = None
        self._read = Node.read_operands(self)

    @property
    def kind(self) -> object:
        """Equal for nodes that do the same to their operands."""
        if self._kind is None:
            self._kind = (self.schema, *self.attrs, *map(attr_identity, self.attrs.values()))
        return self._kind

    def read_operands(self) -> list[Operand]:
        return self._read

    def replace_operands(self, replaced: Mapping[Operand, Operand]) -> None:
        if self.schema.has_shape_only_input or not replaced.keys().isdisjoint(self._read):
            self.operands = tuple([tuple([replaced.get(x, x) for x in group]) for group in self.operands])
            self._read = Node.read_operands(self)

    def request(self) -> KernelRequest:
        metas = metas_of(self.operands), metas_of(self.results)
        if self.schema.kernels and (sizes := self.all_results()[0].builder.stand_ins):
            metas = with_sizes(metas, sizes)
        return KernelRequest(self.schema, *metas, self.attrs)


Replacement: TypeAlias = Slots[Operand] | None
Rule: TypeAlias = Callable[[LoweredNode], Replacement]
"""Returns the values that take the place of a node's results, or None to keep the node."""


class LoweredGraph(Builder):
    """Nodes in an order in which they can run. Calls of ops on its values append to them."""

    def __init__(self, place: Device) -> None:
        super().__init__()
        self.place = place
        self.nodes: list[LoweredNode] = []
        self.fetches: list[Operand] = []
        self.updates: dict[str, Operand] = {}
        self.group_bytes = math.inf
        """Nodes are not merged into a group that needs more than this in memory at once."""
        self.why_not_compiled = ""
        """If the reason is one for all the nodes."""
        self.open_metas: dict[Operand, TensorMeta] = {}
        self.open_attrs: dict[Node, Mapping[str, Any]] = {}
        self.calls_to_check: list[Any] = []
        self.owner: Node
        """The operator that new nodes are part of."""
        self._numbers = itertools.count()

    def roots(self) -> list[Operand]:
        return [*self.fetches, *self.updates.values()]

    def readers(self) -> Counter[Operand]:
        """How many times each value is read or returned. Every result is listed, also at 0."""
        counts = Counter({value: 0 for node in self.nodes for group in node.results for value in group})
        counts.update(self.roots())
        counts.update([value for node in self.nodes for value in node.read_operands()])
        return counts

    def drop_dead_nodes(self) -> None:
        needed = {value.producer for value in self.roots()}
        for node in reversed(self.nodes):
            if node in needed:
                for value in node.read_operands():
                    needed.add(value.producer)
        self.nodes = [node for node in self.nodes if node in needed]

    def transform(self, rule: Rule) -> bool:
        """Apply `rule` to each node in order, but not to those it adds. Returns whether any was replaced."""
        replaced: dict[Operand, Operand] = {}
        old_nodes, self.nodes = self.nodes, []
        changed = False
        for node in old_nodes:
            if replaced:
                node.replace_operands(replaced)
            results = rule(node)
            if results is None:
                self.nodes.append(node)
                continue
            changed = True
            for old_group, new_group in zip(node.results, results, strict=True):
                for old, new in zip(old_group, new_group, strict=False):
                    replaced[old] = inherit_name(new, old)
        if changed:
            self.fetches = [replaced.get(value, value) for value in self.fetches]
            self.updates = {name: replaced.get(value, value) for name, value in self.updates.items()}
            self.drop_dead_nodes()
        return changed

    def on_behalf_of(self, owner: Node, source: str, build: Callable[[], Any]) -> Any:
        """Call `build`, crediting the nodes that it adds, and any error, to a program's operator."""
        self.owner = owner
        try:
            with building(self, owner.origin):
                return build()
        except Exception as error:
            error = as_opdef_error(error, source)
            raise error.at(owner.schema.type, owner.origin) from error.__cause__

    def append(
        self, schema: OpSchema, operands: Slots[Operand], attrs: Mapping[str, Any], metas: Slots[TensorMeta]
    ) -> LoweredNode:
        owner, origin = self.owner, imposed_origin()
        if origin and origin.ties_settled and not (owner.origin and owner.origin.ties_settled):
            # It comes from a body that is being opened, and must stay as silent about ties as it was in there.
            owner = Node(schema, (), {}, origin)
        node = LoweredNode(schema, operands, attrs, owner)
        if schema.has_one_result:
            node.results = ((self._result(metas[0][0], node),),)
        else:
            node.results = tuple([tuple([self._result(meta, node) for meta in group]) for group in metas])
        self.nodes.append(node)
        return node

    def constant(self, array: NDArray[Any]) -> Operand:
        stored = Resident(array)
        return Leaf(self, f"{UNNAMED}{next(self._numbers)}", stored.meta, stored)

    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        return self.append(schema, promoted(schema, operands), attrs, metas).results

    def _result(self, meta: TensorMeta, node: Node) -> Operand:
        number = next(self._numbers)
        if UNKNOWN in meta.shape:
            shape = (
                symbol(f"{UNKNOWN_DIM}{number}_{i}") if dim == UNKNOWN else dim for i, dim in enumerate(meta.shape)
            )
            meta = TensorMeta(tuple(shape), meta.dtype)
        return Operand(self, f"{UNNAMED}{number}", meta, node)


def inherit_name(new: Operand, old: Operand) -> Operand:
    if new._name.startswith(UNNAMED) and not (isinstance(new, Leaf) and isinstance(new.source, Variable)):
        new._name = old.name
    return new


def size_in_bytes(value: Operand) -> int:
    size: int = math.prod(value.meta.shape) * value.meta.dtype.itemsize
    return size if type(size) is int else substitute(size, value.builder.stand_ins)  # type: ignore[return-value]


class GroupKernel(abc.ABC):
    """The kernel of a node that stands for several. It threads its own work."""

    __name__: str
    cut: LeadingCut | None = None
    """How it runs a piece at a time, if it can."""
    is_builtin = True
    """Whether all its parts are."""
    scratch_bytes = 0
    takes_other_sizes = False

    def resized(self, sizes: Mapping[str, int]) -> GroupKernel:
        """For other sizes of the open dims, if it `takes_other_sizes`."""
        return self

    @abc.abstractmethod
    def __call__(self, inputs: list[Array], outputs: list[Array]) -> None:
        """Fill `outputs`, which are contiguous."""

    @abc.abstractmethod
    def summary(self) -> str: ...

    @abc.abstractmethod
    def describe_parts(self) -> str: ...

    @abc.abstractmethod
    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        """Whether an output may be written over an input of the same shape and dtype."""


class Group(OpMaker):
    X = Input(variadic=True)
    Out = Output(variadic=True)
