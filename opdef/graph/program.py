"""Program: a static graph under construction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from opdef.core.closed import Graph
from opdef.core.devices import HOST, Resident
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.inference import infer
from opdef.core.locks import loading
from opdef.core.node import building, current_origin, metas_of
from opdef.core.operand import Operand
from opdef.core.registry import find_op
from opdef.graph.block import Block
from opdef.graph.builder import ProgramBuilder
from opdef.graph.printing import format_block
from opdef.graph.variable import Operator, Variable

Reference: TypeAlias = Operand | str
MAX_OPS_IN_NOTEBOOK = 200


class Program:
    """A static graph. It only grows: what has been added never changes.

    Attributes:
        fetch_names: What `Executor.run` returns when it is given no `fetch_list`.
    """

    def __init__(self) -> None:
        self._builder = ProgramBuilder(self)
        self._block = Block(0, self._builder)
        self.fetch_names: list[str] = []

    @property
    def blocks(self) -> list[Block]:
        """The global block, and then a block that shows each body, however deeply it is nested."""
        blocks = [self._block]
        for block in blocks:
            block.bodies = {op: {} for op in block.ops if op.schema.bodies}
            for op, numbers in block.bodies.items():
                for name, graph in op.bodies().items():
                    body, numbers[name] = program_of(graph), len(blocks)
                    blocks.append(Block(len(blocks), body._builder, [*map(body.var, body.fetch_names)]))
        return blocks

    def global_block(self) -> Block:
        return self._block

    @property
    def ops(self) -> list[Operator]:
        return self._block.ops

    @property
    def feed_names(self) -> list[str]:
        return [name for name, variable in self._block.vars.items() if variable.kind == "data"]

    def var(self, reference: Reference) -> Variable:
        """The variable of this program that a name refers to."""
        if isinstance(reference, str):
            return self._block.var(reference)
        if not isinstance(reference, Variable):
            raise InvalidArgumentError(f"expected a variable or its name, not {type(reference).__name__}")
        if reference.builder is not self._builder:
            raise InvalidArgumentError(f"{reference.name!r} belongs to another program")
        return reference

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Reference | Sequence[Reference]] | None = None,
        outputs: Mapping[str, str | Sequence[str]] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Operator:
        """Add a node by slot names. A refused call leaves the program unchanged.

        Args:
            inputs: For each slot, a variable, its name, or a list of them.
            outputs: Names for the new variables. Those left out are chosen, except that an optional
                slot left out of a mapping that is given stays unbound.
        """
        try:
            if not isinstance(type, str):
                raise InvalidArgumentError(f"an op's type is a string such as 'eigh', not {type!r}")
            schema = find_op(type)
        except OpdefError as error:
            raise error.at(None, current_origin()) from None
        try:
            for role, mapping in (("inputs", inputs), ("outputs", outputs), ("attrs", attrs)):
                if mapping is not None and not isinstance(mapping, Mapping):
                    raise InvalidArgumentError(f"{role} is a dict by name, not {mapping!r}")
            operands: list[tuple[Operand, ...]] = [()] * len(schema.inputs)
            for slot, given in (inputs or {}).items():
                operands[schema.input_index(slot)] = tuple(map(self.var, _listed(given)))
            names = None if outputs is None else {schema.output_index(s): _listed(n) for s, n in outputs.items()}
            parsed = schema.parse_attrs(attrs or {})
            slots = tuple(operands)
            for _, body in schema.bodies:
                slots = body.recovered(schema, slots, parsed)
            return self._builder.append(schema, slots, parsed, infer(schema, slots, parsed), names)
        except OpdefError as error:
            raise error.at(type, current_origin()) from error.__cause__

    def __str__(self) -> str:
        return "\n".join(map(format_block, self.blocks))

    def __repr__(self) -> str:
        return f"<Program of {len(self._builder.ops)} ops>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Flat lists, where pickle and `copy.deepcopy` would recurse along the graph."""
        leaves = [
            (name, variable.meta, variable.kind, variable.stored and variable.stored.on(HOST))
            for name, variable in self._builder.vars.items()
            if variable.kind != "result"
        ]
        nodes = [
            (op.schema, dict(op.inputs), dict(op.outputs), dict(op.attrs), metas_of(op.results), op.origin)
            for op in self._builder.ops
        ]
        return Program, (), (leaves, nodes, list(self.fetch_names))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        leaves, nodes, self.fetch_names = state
        for name, meta, kind, array in leaves:
            self._builder.declare(name, meta, kind, None if array is None else Resident(array))
        for schema, inputs, outputs, attrs, metas, origin in nodes:
            operands = tuple(tuple(map(self.var, inputs.get(slot.name, ()))) for slot in schema.inputs)
            names = {schema.output_index(slot): group for slot, group in outputs.items()}
            self._builder.append(schema, operands, attrs, metas, names, origin)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_svg_(self) -> str | None:
        """A notebook shows this picture, or the listing if the program is large or Graphviz is missing."""
        with loading():
            from opdef.graph.drawing import render

        try:
            return render(self, "svg").decode() if len(self._builder.ops) <= MAX_OPS_IN_NOTEBOOK else None
        except OpdefError:
            return None


def builder_for(program: Program) -> ProgramBuilder:
    return program._builder


def program_of(graph: Graph) -> Program:
    """A program with data for the graph's inputs, which fetches its outputs."""
    program = Program()
    builder = builder_for(program)
    builder.outer_dims = graph.dim_names
    with building(builder):
        inputs = [builder.declare(builder.unique(value.name), value.meta, "data") for value in graph.inputs]
        program.fetch_names = [value.name for value in graph.replay(inputs)]
    return program


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
