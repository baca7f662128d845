"""The eager tape: values that never change, and the nodes between them.

A value refers to the node that made it, and a node to its operands. A node keeps its results' contents
but not the results, so the tape has no cycles and is freed by reference counting.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from numpy.typing import NDArray

from opdef.core.attr_types import dim_names
from opdef.core.call import promoted
from opdef.core.devices import read_only
from opdef.core.dtypes import is_differentiable
from opdef.core.errors import InvalidArgumentError, PreconditionNotMetError
from opdef.core.late_dims import LEFT_UNKNOWN
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.core.node import Builder, Node, building, current_origin
from opdef.core.operand import Operand
from opdef.core.origin import Origin
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots


@dataclass(slots=True, eq=False)
class Version:
    """The state of some memory between two in-place writes."""

    number: int = 0
    ended_at: Origin | None = None
    """The line of the write that ended it."""


def describe_write(origin: Origin) -> str:
    return str(origin).replace("built", "written", 1)


@dataclass(slots=True, eq=False)
class Contents:
    name: str
    meta: TensorMeta
    requires_grad: bool
    array: NDArray[Any] | None = None
    """None until it has been computed, and once it has been released."""
    version: Version | None = None
    """None if no tensor can write to the array."""
    holder: object = None
    """The same for all the values that one tensor has held."""


class Value(Operand):
    """What a tensor held at one time, or a step of a gradient. Rules and composites see these."""

    __slots__ = ("contents",)
    producer: TapeNode | None

    def __init__(self, contents: Contents, producer: TapeNode | None = None) -> None:
        super().__init__(TAPE, contents.name, contents.meta, producer)
        self.contents = contents

    @property
    def requires_grad(self) -> bool:
        return self.contents.requires_grad

    @property
    def overwritten_at(self) -> Origin | None:
        return self.contents.version.ended_at if self.contents.version else None

    @property
    def _is_lost(self) -> bool:
        return self.overwritten_at is not None

    @property
    def constant_value(self) -> NDArray[Any] | None:
        array = self.contents.array
        return None if array is None or self.requires_grad or self.overwritten_at else read_only(array)

    def _no_value(self, remedy: str) -> NoReturn:
        raise PreconditionNotMetError(f"{self.name!r} has no value inside a gradient rule or composite. {remedy}")

    def fill(self, array: NDArray[Any], version: Version | None) -> None:
        self.contents.array, self.contents.version = array, version
        if array.shape != self.meta.shape:  # A dim depended on values.
            self.meta = self.contents.meta = TensorMeta(array.shape, array.dtype)
        if not self.requires_grad:
            self.producer = None

    def rename(self, name: str) -> None:
        self._name = self.contents.name = name

    def succeed(self, old: Value, array: NDArray[Any], version: Version) -> None:
        """Become what the tensor that held `old` holds now."""
        self.rename(old.name)
        self.contents.holder = old.contents.holder
        self.fill(array, version)


def as_values(operands: Iterable[Operand]) -> list[Value]:
    return [value for value in operands if isinstance(value, Value)]


@dataclass(slots=True)
class _Result:
    contents: Contents
    value: weakref.ref[Value]


class TapeNode(Node):
    __slots__ = ("_results", "place", "shown_type")
    shown_type: str
    """The op that the user called, of which the node may be only a part."""
    place: tuple[int, ...]
    """The serials of the nodes of which it is a part, then its own."""

    @property
    def results(self) -> Slots[Operand]:
        """A result that was dropped is made again, since a rule may read it."""
        return tuple([tuple([self._result(entry) for entry in group]) for group in self._results])

    @results.setter
    def results(self, values: Slots[Any]) -> None:
        self._results = [[_Result(value.contents, weakref.ref(value)) for value in group] for group in values]

    def _result(self, entry: _Result) -> Value:
        value = entry.value()
        if value is None:
            value = Value(entry.contents, self)
            entry.value = weakref.ref(value)
        return value


_expanding: ContextVar[TapeNode | None] = ContextVar("opdef_expanding", default=None)


@contextlib.contextmanager
def parts_of(node: TapeNode) -> Iterator[None]:
    """Credit new nodes to the op and the line of `node`."""
    token = _expanding.set(node)
    try:
        with building(TAPE, node.origin):
            yield
    finally:
        _expanding.reset(token)


class Tape(Builder):
    """Records calls without running them, so that what a rule builds in vain costs nothing."""

    operand_kind = "a value inside a gradient rule or composite"
    mixing_advice = "a rule or composite can use only arrays, numbers and the slots of its own op"
    evaluate: Callable[[Sequence[Value]], None]
    """Set by `evaluation.py`."""

    def constant(self, array: NDArray[Any]) -> Value:
        return Value(Contents("constant", TensorMeta(array.shape, array.dtype), False, array))

    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        if names := dim_names(tuple(attrs.values())):
            raise InvalidArgumentError(f"dim {min(names)} has no size in eager mode; give an integer")
        if any(UNKNOWN in meta.shape for group in metas for meta in group):
            raise PreconditionNotMetError(LEFT_UNKNOWN)
        node = TapeNode(schema, promoted(schema, operands), attrs, current_origin())
        whole = _expanding.get()
        node.shown_type = whole.shown_type if whole else schema.type
        node.place = (*whole.place, node.serial) if whole else (node.serial,)
        recorded = schema.traits.differentiable and any(value.requires_grad for value in node.read_operands())

        def result(slot: str, meta: TensorMeta) -> Value:
            name = f"{schema.type}_{node.serial}" + (f".{slot}" if len(metas) > 1 else "")
            return Value(Contents(name, meta, recorded and is_differentiable(meta.dtype)), node)

        slots = zip(schema.outputs, metas, strict=True)
        node.results = results = tuple(tuple(result(slot.name, meta) for meta in group) for slot, group in slots)
        return results

    def emit_late(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        """What follows needs the sizes, so such a call runs at once."""
        results = self.emit(schema, operands, attrs, metas)
        self.evaluate(as_values(value for group in results for value in group))
        return results


TAPE = Tape()
