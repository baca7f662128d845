"""The variables and operators of a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from numpy.typing import NDArray

from opdef.core.devices import HOST, Resident
from opdef.core.meta import TensorMeta
from opdef.core.node import Builder, Node
from opdef.core.operand import Operand
from opdef.core.slots import Slot, Slots

if TYPE_CHECKING:
    from opdef.graph.builder import ProgramBuilder

Kind: TypeAlias = Literal["data", "constant", "parameter", "result"]


class Variable(Operand):
    """A named tensor of a program, written exactly once. It has a value only while a run lasts."""

    __slots__ = ("kind", "stored")

    def __init__(
        self,
        builder: Builder,
        name: str,
        meta: TensorMeta,
        kind: Kind,
        producer: Operator | None = None,
        stored: Resident | None = None,
    ) -> None:
        Operand.__init__(self, builder, name, meta, producer)
        self.kind = kind
        self.stored = stored
        """A constant's value, or a parameter's initial one."""

    @property
    def constant_value(self) -> NDArray[Any] | None:
        return self.stored.on(HOST) if self.stored and self.kind == "constant" else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _variable_of, (cast("ProgramBuilder", self.builder).program, self.name)


def _variable_of(program: Any, name: str) -> Any:
    return program.var(name)


class Operator(Node):
    """A node of a program. `inputs` and `outputs` map slots to variable names; all is read-only."""

    __slots__ = ()

    @property
    def type(self) -> str:
        return self.schema.type

    @property
    def inputs(self) -> Mapping[str, list[str]]:
        return _names_by_slot(self.schema.inputs, self.operands)

    @property
    def outputs(self) -> Mapping[str, list[str]]:
        return _names_by_slot(self.schema.outputs, self.results)

    @property
    def is_backward(self) -> bool:
        """Whether `gradients` built the node."""
        return self.origin is not None and self.origin.gradient_of is not None

    def __repr__(self) -> str:
        return f"Operator({self.type!r}, {dict(self.inputs)}, {dict(self.outputs)}, {dict(self.attrs)})"


def _names_by_slot(slots: Sequence[Slot], values: Slots[Operand]) -> Mapping[str, list[str]]:
    return MappingProxyType(
        {slot.name: [value.name for value in group] for slot, group in zip(slots, values, strict=True) if group}
    )
