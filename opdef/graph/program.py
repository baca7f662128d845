"""Program: a static graph under construction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from numpy.typing import NDArray

from opdef.core import limits
from opdef.core.attr_types import dim_names
from opdef.core.devices import HOST, Resident
from opdef.core.dims import names_in
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError, ResourceExhaustedError
from opdef.core.inference import infer
from opdef.core.locks import loading
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.core.node import Builder, current_origin, metas_of
from opdef.core.operand import Operand
from opdef.core.origin import Origin
from opdef.core.registry import builtin_mark, find_op
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.graph.block import Block
from opdef.graph.printing import format_block
from opdef.graph.variable import Kind, Operator, Variable

Reference: TypeAlias = Operand | str
MAX_OPS_IN_NOTEBOOK = 200
_NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


class Program(Builder):
    """A static graph. It only grows: what has been added never changes.

    Attributes:
        fetch_names: What `Executor.run` returns when it is given no `fetch_list`.
    """

    def __init__(self) -> None:
        self._block = Block(0)
        self.fetch_names: list[str] = []

    @property
    def blocks(self) -> list[Block]:
        return [self._block]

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
        if reference.builder is not self:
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
            metas = infer(schema, tuple(operands), parsed)
            return self._append(schema, tuple(operands), parsed, metas, names)
        except OpdefError as error:
            raise error.at(type, current_origin()) from error.__cause__

    def __str__(self) -> str:
        return format_block(self._block)

    def __repr__(self) -> str:
        return f"<Program of {len(self._block._ops)} ops>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Flat lists, where pickle and `copy.deepcopy` would recurse along the graph."""
        leaves = [
            (name, variable.meta, variable.kind, variable.stored and variable.stored.on(HOST))
            for name, variable in self._block.vars.items()
            if variable.kind != "result"
        ]
        nodes = [
            (
                (op.type, builtin_mark(op.schema)),
                dict(op.inputs),
                dict(op.outputs),
                dict(op.attrs),
                metas_of(op.results),
                op.origin,
            )
            for op in self._block._ops
        ]
        return Program, (), (leaves, nodes, list(self.fetch_names))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        leaves, nodes, self.fetch_names = state
        for name, meta, kind, array in leaves:
            self._declare(name, meta, kind, None if array is None else Resident(array))
        for op_name, inputs, outputs, attrs, metas, origin in nodes:
            schema = find_op(*op_name)
            operands = tuple(tuple(map(self.var, inputs.get(slot.name, ()))) for slot in schema.inputs)
            names = {schema.output_index(slot): group for slot, group in outputs.items()}
            self._append(schema, operands, attrs, metas, names, origin)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_svg_(self) -> str | None:
        """A notebook shows this picture, or the listing if the program is large or Graphviz is missing."""
        with loading():
            from opdef.graph.drawing import render

        try:
            return render(self, "svg").decode() if len(self._block._ops) <= MAX_OPS_IN_NOTEBOOK else None
        except OpdefError:
            return None

    def _declare(self, name: str, meta: TensorMeta, kind: Kind, stored: Resident | None = None) -> Variable:
        self._block._check_new_name(name)
        return self._add_variable(name, meta, kind, None, stored)

    def _constant(self, array: NDArray[Any], name: str | None = None) -> Variable:
        stored = Resident(array)
        return self._declare(
            self._block._numbered("constant") if name is None else name, stored.meta, "constant", stored
        )

    def _emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        return self._append(schema, operands, attrs, metas, None).results

    def _append(
        self,
        schema: OpSchema,
        operands: Slots[Operand],
        attrs: dict[str, Any],
        metas: Slots[TensorMeta],
        names: Mapping[int, Sequence[str]] | None,
        origin: Origin | None = None,
    ) -> Operator:
        """Add a node whose outputs were inferred as `metas`. Every check comes before the first change."""
        block = self._block
        check_op_count(len(block._ops) + 1)
        for name in dim_names(tuple(attrs.values())) if attrs else ():
            if name not in block._dim_sources:
                raise NotFoundError(f"no variable has a dim called {name!r}, so nothing would give it a size")
        for slot, index in schema.updating_outputs:
            for target in operands[index]:
                if self.var(target).kind != "parameter":
                    raise InvalidArgumentError(f"{slot.name} updates {target.name!r}, which is not a parameter")
        op = Operator(schema, operands, MappingProxyType(attrs) if attrs else _NO_ATTRS, origin or current_origin())
        if names is None and schema.has_one_result:
            op.results = ((self._add_variable(block._numbered(schema.type), metas[0][0], "result", op),),)
        else:
            op.results = tuple(
                [
                    tuple([self._add_variable(*pair, "result", op) for pair in zip(chosen, group, strict=False)])
                    for chosen, group in zip(self._output_names(schema, metas, names), metas, strict=True)
                ]
            )
        block._ops.append(op)
        return op

    def _output_names(
        self, schema: OpSchema, metas: Slots[TensorMeta], given: Mapping[int, Sequence[str]] | None
    ) -> list[Sequence[str]]:
        taken: set[str] = set()
        for index, names in (given or {}).items():
            if names and len(names) != (count := len(metas[index])):
                raise InvalidArgumentError(
                    f"output {schema.outputs[index].name} has {count} variables, not {len(names)}"
                )
            for name in names:
                self._block._check_new_name(name, taken)
                taken.add(name)
        stem = self._block._numbered(schema.type)
        chosen: list[Sequence[str]] = []
        for index, slot in enumerate(schema.outputs):
            if given is not None and (given.get(index) or slot.optional):
                chosen.append(given.get(index, ()))
                continue
            name = f"{stem}.{slot.name}" if len(metas) > 1 else stem
            wanted = [f"{name}.{position}" if slot.variadic else name for position in range(len(metas[index]))]
            chosen.append([self._block._unique(name, taken) for name in wanted])
        return chosen

    def _add_variable(
        self,
        name: str,
        meta: TensorMeta,
        kind: Kind,
        producer: Operator | None,
        stored: Resident | None = None,
    ) -> Variable:
        if UNKNOWN in meta.shape:
            taken = names_in(meta.shape)
            meta = meta._replace(
                shape=tuple(self._block._fresh_dim(taken) if dim == UNKNOWN else dim for dim in meta.shape)
            )
        return self._block._add(Variable(self, name, meta, kind, producer, stored))


def check_op_count(count: int) -> None:
    if count > limits.MAX_OPS:
        raise ResourceExhaustedError(f"a program may have at most {limits.MAX_OPS:,} ops; run it in parts, in a loop")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
