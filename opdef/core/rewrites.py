"""Rewrites: cheaper forms of a node, which an op declares and the optimising executor applies."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from opdef.core import registry
from opdef.core.dtypes import is_complex
from opdef.core.errors import InvalidArgumentError
from opdef.core.node import Node
from opdef.core.op_maker import OpMaker, OpReference, read_schema, schema_of
from opdef.core.operand import Operand

Op = TypeVar("Op", bound=type[OpMaker])


class Surroundings(Protocol):
    """What a rule may ask of the plan that holds its node."""

    is_short_of_memory: bool

    @property
    def readers(self) -> Mapping[Operand, int]: ...
    def nodes_on(self, value: Operand) -> Sequence[Node]: ...
    def kernel_of(self, node: Any) -> Callable[..., Any] | None: ...


class PlannedOp:
    """A node of a plan, with concrete shapes. Its slots and attrs are attributes: `op.X`, `op.axis`."""

    def __init__(self, node: Node, plan: Surroundings) -> None:
        self._node = node
        self._plan = plan
        # Nearly every rule reads these, and `__getattr__` is slow.
        if node.schema.has_plain_inputs:
            for slot, (value,) in zip(node.schema.inputs, node.operands, strict=True):
                if slot.python_name not in _PLANNED_OP_NAMES:
                    setattr(self, slot.python_name, value)

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self._node.attrs

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := self._named(name))
        return found

    def _named(self, name: str) -> Any:
        node = self._node
        for index, body in node.schema.bodies:
            if body.python_name == name:
                return body.closure(node.attrs, node.operands[index])
        if name in node.attrs:
            return node.attrs[name]
        for output, group in zip(node.schema.outputs, node.results, strict=True):
            if output.python_name == name:
                return output.pack(group)
        index = node.schema.input_index(name)
        return node.schema.inputs[index].pack(node.operands[index])

    def is_used(self, output: str, position: int | None = None) -> bool:
        """`position` asks about one tensor of a variadic slot."""
        results = self._node.results[self._node.schema.output_index(output)]
        return any(self._plan.readers.get(value, 1) for value in (results if position is None else [results[position]]))

    @property
    def is_short_of_memory(self) -> bool:
        """Whether no other plan fits `memory_limit`, so that a slower form which holds less is wanted."""
        return self._plan.is_short_of_memory

    def runs_on(self, kernel: Callable[..., Any]) -> bool:
        """Whether that function is the kernel that the node would get on the plan's device."""
        return self._plan.kernel_of(self._node) is kernel

    def siblings(self, op: OpReference) -> list[PlannedOp]:
        """The plan's `op` nodes that have the same first input."""
        nodes = self._plan.nodes_on(self._node.operands[0][0])
        return [PlannedOp(node, self._plan) for node in nodes if _matches(node, op)]

    def source(self, value: Operand, op: OpReference, *, unshared: bool = False) -> PlannedOp | None:
        """The node that computes `value`, if it is an `op` and, with `unshared`, nothing else reads `value`."""
        node = value.producer
        if node is None or not _matches(node, op) or (unshared and self._plan.readers.get(value) != 1):
            return None
        return PlannedOp(node, self._plan)


_PLANNED_OP_NAMES = frozenset(dir(PlannedOp))


def _matches(node: Node, op: OpReference) -> bool:
    """A rule that was shown an impure node could repeat it."""
    return node.schema is schema_of(op) and node.is_pure


def real_scalar(value: Operand) -> Any:
    """The number that a real constant with no dims holds, or None. Complex infinity times 1 has a NaN part."""
    constant = None if value.ndim or is_complex(value.dtype) else value.constant_value
    return None if constant is None else constant.item()


Rule = TypeVar("Rule", bound=Callable[[PlannedOp], Any])


def rewrite(op: OpReference) -> Callable[[Rule], Rule]:
    """Register `def rule(op)`, which returns None, or the op's results as a composite would.

    An output that is not used may be None. The new form may differ by rounding, but must give the same NaNs,
    infinities, warnings and errors. Nodes that a rule builds are rewritten in turn.
    """
    schema = schema_of(op)

    def register(rule: Rule) -> Rule:
        if len(inspect.signature(rule).parameters) != 1:
            raise InvalidArgumentError(f"the rewrite {rule.__name__} must take (op)").at(schema.type, None)
        schema.rewrites[registry.qualified_name(rule)] = rule
        registry.note_change()
        return rule

    return register


def plan_only(op_type: str) -> Callable[[Op], Op]:
    """Make a class with no `type` an op that only plans hold. It is never listed, saved or differentiated."""

    def declare(op: Op) -> Op:
        op.schema = read_schema(op, op_type)
        return op

    return declare
