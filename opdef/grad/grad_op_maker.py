"""GradOpMaker: an op's gradient rule, written with ordinary ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Set
from typing import Any, TypeAlias

from opdef.core import registry
from opdef.core.call import known_zeros
from opdef.core.errors import InvalidArgumentError, suggestion
from opdef.core.inference import promoted_dtype
from opdef.core.node import Builder, Node
from opdef.core.op_maker import OpReference, schema_of
from opdef.core.operand import Operand

Gradients: TypeAlias = Mapping[str, Any]
"""For each input slot, its gradient: an operand, a list for a variadic slot, or None for zero."""
Contributions: TypeAlias = list[tuple[Operand, Operand]]
"""Pairs of a value and one term of its gradient."""


class Arrived(dict[Operand, Operand]):
    """The gradients of a node's results, from a pass that knows their masks."""

    def __init__(self, gradients: Mapping[Operand, Operand], flags_of: Callable[[Operand], Operand | None]) -> None:
        super().__init__(gradients)
        self.flags_of = flags_of


class ForwardOp:
    """The node being differentiated. Its slots and attrs are attributes: `op.X`, `op.Out`, `op.axis`."""

    def __init__(
        self, builder: Builder, node: Node, gradients: Mapping[Operand, Operand], needed: Set[Operand]
    ) -> None:
        self._builder = builder
        self._node = node
        self._gradients = gradients
        self._needed = needed

    @property
    def attrs(self) -> Mapping[str, Any]:
        return {name: self._node.attrs[name] for name in self._node.schema.attrs}

    def grad(self, slot: str) -> Any:
        """The gradient that arrived on an output; known zeros if the output was not used."""
        index = self._node.schema.output_index(slot)
        return self._node.schema.outputs[index].pack(
            [
                self._gradients[value] if value in self._gradients else known_zeros(self._builder, value.meta)
                for value in self._node.results[index]
            ]
        )

    def reached(self, slot: str) -> Operand | None:
        """Bools that are false for the elements of an output that the loss leaves out. None if none are known."""
        (value,) = self._node.results[self._node.schema.output_index(slot)]
        is_known = isinstance(self._gradients, Arrived) and value in self._gradients
        return self._gradients.flags_of(self._gradients[value]) if is_known else None  # type: ignore[attr-defined]

    def needs(self, slot: str, position: int | None = None) -> bool:
        """Whether an input's gradient is wanted. A rule may ignore this: the rest is pruned.

        Args:
            position: Asks about one tensor of a variadic slot.
        """
        index = self._node.schema.input_index(slot)
        shape_only = self._node.schema.inputs[index].shape_only
        group = self._node.operands[index]
        asked = group if position is None else [group[position]]
        return not shape_only and not self._needed.isdisjoint(asked)

    def __getattr__(self, name: str) -> Any:
        value = self._look_up(name)
        setattr(self, name, value)
        return value

    def _look_up(self, name: str) -> Any:
        node, schema = self._node, self._node.schema
        if name in schema.attrs:
            return node.attrs[name]
        for index, body in schema.bodies:
            if body.python_name == name:
                return body.closure(node.attrs, node.operands[index])
        for index, slot in enumerate(schema.inputs):
            if slot.python_name == name:
                # A rule sees the inputs as the kernel did.
                dtype = promoted_dtype(schema, node.operands) if index in schema.promoted_inputs else None
                return slot.pack([value if dtype is None else value.astype(dtype) for value in node.operands[index]])
        for output, group in zip(schema.outputs, node.results, strict=True):
            if output.python_name == name:
                return output.pack(group)
        known = [*node.attrs, *(slot.python_name for slot in (*schema.inputs, *schema.outputs))]
        raise InvalidArgumentError(
            f"the gradient rule reads op.{name}, which is no slot or attr{suggestion(name, known)}"
        )


class TangentOp(ForwardOp):
    """The node as a forward rule gets it. `needs` tells whether an input moves."""

    def __init__(self, builder: Builder, node: Node, tangents: Mapping[Operand, Operand]) -> None:
        super().__init__(builder, node, {}, tangents.keys())
        self._tangents = tangents

    def tangent(self, slot: str) -> Any:
        """That of an input; known zeros if it does not move. For a body, a list with one for each captured value."""
        schema, operands = self._node.schema, self._node.operands
        index = schema.input_index(slot)
        dtype = promoted_dtype(schema, operands) if index in schema.promoted_inputs else None
        found = [
            self._tangents[x] if x in self._tangents else known_zeros(self._builder, x.meta) for x in operands[index]
        ]
        return schema.inputs[index].pack([x if dtype is None else x.astype(dtype) for x in found])


class GradOpMaker:
    """Declares the gradient of an op: `class CubeGradOpMaker(GradOpMaker, op=Cube)`."""

    def __init_subclass__(cls, *, op: OpReference | None = None, replace: bool = False) -> None:
        if op is None:
            return
        schema = schema_of(op)
        if cls.apply is GradOpMaker.apply or len(inspect.signature(cls.apply).parameters) != 2:
            raise InvalidArgumentError(f"{cls.__name__} must define apply(self, op)").at(schema.type, None)
        if not schema.traits.differentiable:
            raise InvalidArgumentError("an op with differentiable=False takes no GradOpMaker").at(schema.type, None)
        if cls.of_square is not GradOpMaker.of_square and not schema.has_one_result:
            raise InvalidArgumentError("of_square is for an op with one result").at(schema.type, None)
        registry.check_may_replace(schema.grad_maker, cls, f"the gradient of {schema.type}", replace)
        schema.grad_maker = cls

    def apply(self, op: ForwardOp) -> Gradients:
        """The gradient of each input, by slot name.

        A gradient may have any shape that its input broadcasts to, and any floating or complex dtype: the
        backward builder sums it down, takes the real part for a real input, and casts. For complex values the
        gradient is dL/dRe + i dL/dIm, so a holomorphic op multiplies by the conjugate of its derivative.
        """
        raise NotImplementedError

    def jvp(self, op: TangentOp) -> Gradients:
        """The tangent of each output, by slot name, or None for zero.

        Without this method it is derived from `apply`. Define it where that is wasteful, or where `apply` uses an op
        that has no gradient. A tangent may have any shape that broadcasts to its output's.
        """
        raise NotImplementedError

    def of_square(self, op: ForwardOp) -> Gradients | None:
        """For an op whose result is a length, with a kink where that is 0: what `apply` is for half its square.

        A second derivative at the kink is then exact where the loss squares the length, and warns elsewhere.
        None says that the square has a kink too.
        """
        raise NotImplementedError
