"""Nodes, which are applications of an op, and the builders that make them."""

from __future__ import annotations

import abc
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from opdef.core.attr_types import dim_names
from opdef.core.dims import DimLike, symbol
from opdef.core.errors import InvalidArgumentError
from opdef.core.late_dims import late_names, with_sizes
from opdef.core.meta import TensorMeta
from opdef.core.origin import Origin, user_origin
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots

if TYPE_CHECKING:
    from opdef.core.closed import Graph
    from opdef.core.operand import Operand
    from opdef.core.writes import Writes

_serials = itertools.count()
# Counted over the process, so that a body's own dims are never taken for those of what surrounds it.
_late_dims = itertools.count()
_meta_of, _serial_of = operator.attrgetter("meta"), operator.attrgetter("serial")


class Node:
    """An op applied to operands. A node's serial is greater than those of the nodes it reads from."""

    __slots__ = ("attrs", "operands", "origin", "results", "schema", "serial")

    def __init__(
        self, schema: OpSchema, operands: Slots[Operand], attrs: Mapping[str, Any], origin: Origin | None
    ) -> None:
        self.schema = schema
        self.operands = operands
        self.attrs = attrs
        self.origin = origin
        self.results: Slots[Operand] = ()
        self.serial = next(_serials)

    @property
    def is_pure(self) -> bool:
        """Whether its results follow from its operands alone. If not, it is never merged, folded, repeated or split."""
        schema = self.schema
        return schema.traits.pure and (not schema.bodies or all(graph.is_pure for graph in self.bodies().values()))

    def bodies(self) -> dict[str, Graph]:
        if not self.schema.bodies:
            return {}
        return {slot.name: self.attrs[slot.name] for _, slot in self.schema.bodies if slot.name in self.attrs}

    def all_operands(self) -> list[Operand]:
        return [*sum(self.operands, ())]

    def read_operands(self) -> list[Operand]:
        """The operands whose values matter, not only their shapes."""
        if not self.schema.has_shape_only_input:
            return [*sum(self.operands, ())]
        slots = zip(self.schema.inputs, self.operands, strict=True)
        return [value for slot, group in slots if not slot.shape_only for value in group]

    def all_results(self) -> list[Operand]:
        return [*sum(self.results, ())]


def next_serial() -> int:
    """Above that of each node so far, and below that of each later one."""
    return next(_serials)


def ancestors(values: Iterable[Operand], follow: Callable[[Node], Iterable[Operand]]) -> list[Node]:
    """The nodes behind `values`, in an order in which they can run."""
    found: set[Node] = set()
    pending = list(values)
    while pending:
        node = pending.pop().producer
        if node is not None and node not in found:
            found.add(node)
            pending.extend(follow(node))
    return sorted(found, key=_serial_of)


def updates_behind(values: Iterable[Operand]) -> dict[Operand, Operand]:
    """The new value of each parameter that is updated by a run that fetches `values`."""
    updates: dict[Operand, Operand] = {}
    for node in ancestors(values, Node.read_operands):
        for slot, index in node.schema.updating_outputs:
            results = node.results[node.schema.outputs.index(slot)]
            for parameter, result in zip(node.operands[index], results, strict=False):
                if updates.setdefault(parameter, result) is not result:
                    raise InvalidArgumentError(
                        f"two ops in one run update parameter {parameter.name!r}; fetch them in separate runs"
                    ).at(node.schema.type, node.origin)
    return updates


def metas_of(values: Slots[Any]) -> Slots[TensorMeta]:
    return tuple([tuple(map(_meta_of, group)) for group in values])


class Builder(abc.ABC):
    """What a call of an op turns into: a node of a program, a step of a plan, or an eager result."""

    operand_kind = "a variable of a program"
    mixing_advice = ""
    """What to do when one of its operands meets another builder's."""
    captures = False
    """Whether it takes other builders' operands too, through `adopt`."""
    writes: Writes | None = None
    """For a function that is being traced and may write, the views and writes so far."""
    stand_ins: Mapping[str, int] = {}
    """For each dim that a plan leaves open, the size that the plan is made with."""
    updates: Mapping[str, Operand] = {}
    """For a plan, the new value of each parameter that its run changes."""

    def __init__(self) -> None:
        self.dim_sources: dict[str, Operand] = {}
        """For each dim name, the first value whose shape has it."""

    def adopt(self, value: Operand) -> Operand:
        """What stands here for an operand that a call was given."""
        return value

    def dependencies(self, node: Node) -> list[Operand]:
        """A node's operands, and the values that give the dims in its attrs their sizes."""
        values = node.all_operands()
        if node.attrs and self.dim_sources:
            names = sorted(dim_names(tuple(node.attrs.values())))
            values += [self.dim_sources[name] for name in names if name in self.dim_sources]
        return values

    @abc.abstractmethod
    def constant(self, array: NDArray[Any]) -> Operand:
        """An operand that takes over `array`."""

    @abc.abstractmethod
    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        """The results of a checked call, whose outputs were inferred as `metas`."""

    def emit_late(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        """As `emit`, where `metas` have dims that only the kernel's result tells."""
        sizes: dict[str, DimLike] = {name: symbol(f"_v{next(_late_dims)}") for name in late_names(metas)}
        results = self.emit(schema, operands, attrs, with_sizes(metas, sizes))
        for value in itertools.chain(*results):
            for dim in set(value.shape).intersection(sizes.values()):
                self.dim_sources.setdefault(str(dim), value)
        return results


_active: ContextVar[tuple[Builder | None, Origin | None]] = ContextVar("opdef_builder", default=(None, None))
_default_builder: Builder


class building:
    """Send calls to `builder`. With `origin`, new nodes are credited to that line, not the caller's."""

    # A class, because this is entered once a node and a generator would cost three times as much.
    __slots__ = ("_state", "_token")

    def __init__(self, builder: Builder | None, origin: Origin | None = None) -> None:
        self._state = (builder, origin)

    def __enter__(self) -> None:
        self._token = _active.set(self._state)

    def __exit__(self, *_: object) -> None:
        _active.reset(self._token)


def set_default_builder(builder: Builder) -> None:
    """Send the calls that no `building` block and no operand places to `builder`."""
    global _default_builder
    _default_builder = builder


def default_builder() -> Builder:
    return _default_builder


def active_builder() -> Builder | None:
    return _active.get()[0]


def imposed_origin() -> Origin | None:
    return _active.get()[1]


def current_origin() -> Origin:
    return _active.get()[1] or user_origin()
