"""The builder behind a Program: it names, checks and adds variables and operators."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from opdef.core.attr_types import dim_names
from opdef.core.devices import Resident
from opdef.core.dims import Dim, names_in, symbol
from opdef.core.errors import InvalidArgumentError, NotFoundError
from opdef.core.late_dims import late_names, with_sizes
from opdef.core.limits import check_op_count
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.core.node import Builder, Node, current_origin
from opdef.core.operand import Operand
from opdef.core.origin import Origin
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.graph.variable import Kind, Operator, Variable

if TYPE_CHECKING:
    from opdef.graph.program import Program

_NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


class ProgramBuilder(Builder):
    """Attributes:
    ops: In an order in which they can run.
    outer_dims: For a program that shows a body, the dims that get their sizes outside it.
    """

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.ops: list[Operator] = []
        self.vars: dict[str, Variable] = {}
        self.outer_dims: frozenset[str] = frozenset()
        self._name_counts: dict[str, int] = {}
        self._reserved: Container[str] = ()

    def declare(self, name: str, meta: TensorMeta, kind: Kind, stored: Resident | None = None) -> Variable:
        self._check_new_name(name)
        return self._add_variable(name, meta, kind, None, stored)

    def constant(self, array: NDArray[Any]) -> Variable:
        stored = Resident(array)
        return self.declare(self._numbered("constant"), stored.meta, "constant", stored)

    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        return self.append(schema, operands, attrs, metas, None).results

    emit_late = emit

    def append(
        self,
        schema: OpSchema,
        operands: Slots[Operand],
        attrs: dict[str, Any],
        metas: Slots[TensorMeta],
        names: Mapping[int, Sequence[str]] | None,
        origin: Origin | None = None,
    ) -> Operator:
        """Add a node whose outputs were inferred as `metas`. Every check comes before the first change."""
        check_op_count(len(self.ops) + 1)
        for name in dim_names(tuple(attrs.values())) if attrs else ():
            if not self.has_dim(name):
                raise NotFoundError(f"no variable has a dim called {name!r}, so nothing would give it a size")
        for slot, index in schema.updating_outputs:
            for target in operands[index]:
                if self.vars[target.name].kind != "parameter":
                    raise InvalidArgumentError(f"{slot.name} updates {target.name!r}, which is not a parameter")
        if schema.has_sizes_from_values:
            taken = names_in(dim for group in metas for meta in group for dim in meta.shape)
            metas = with_sizes(metas, {name: self._fresh_dim(taken) for name in late_names(metas)})
        op = Operator(schema, operands, MappingProxyType(attrs) if attrs else _NO_ATTRS, origin or current_origin())
        if names is None and schema.has_one_result:
            op.results = ((self._add_variable(self._numbered(schema.type), metas[0][0], "result", op),),)
        else:
            op.results = tuple(
                [
                    tuple([self._add_variable(*pair, "result", op) for pair in zip(chosen, group, strict=False)])
                    for chosen, group in zip(self._output_names(schema, metas, names), metas, strict=True)
                ]
            )
        self.ops.append(op)
        return op

    def has_dim(self, name: str) -> bool:
        return name in self.dim_sources or name in self.outer_dims

    def unique(self, name: str, also_taken: Container[str] = ()) -> str:
        is_taken = name in self.vars or name in self._reserved or name in also_taken
        return self._numbered(name, also_taken) if is_taken else name

    @contextlib.contextmanager
    def reserving(self, names: Container[str]) -> Iterator[None]:
        """Choose none of `names` for a variable or a dim, because a file is going to define them."""
        self._reserved = names
        try:
            yield
        finally:
            self._reserved = ()

    @contextlib.contextmanager
    def edit(self) -> Iterator[Edit]:
        """Undo everything added inside the `with` block if it raises."""
        edit = Edit(self)
        try:
            yield edit
        except BaseException:
            edit.keep_only([])
            raise

    def register(self, variable: Variable) -> Variable:
        """Add a variable whose name is known to be free."""
        self.vars[variable.name] = variable
        for dim in variable.meta.shape:
            if type(dim) is Dim:
                for name in dim.names:
                    self.dim_sources.setdefault(name, variable)
        return variable

    def _numbered(self, stem: str, also_taken: Container[str] = ()) -> str:
        """`stem_0`, `stem_1` and so on, passing over names that are taken."""
        while True:
            count = self._name_counts.get(stem, 0)
            self._name_counts[stem] = count + 1
            name = f"{stem}_{count}"
            if name not in self.vars and name not in self._reserved and name not in also_taken:
                return name

    def _fresh_dim(self, also_taken: set[str]) -> Dim:
        while self.has_dim(name := self._numbered("")) or name in also_taken:
            pass
        return symbol(name)

    def _check_new_name(self, name: object, also_taken: Container[str] = ()) -> None:
        if not isinstance(name, str) or not name:
            raise InvalidArgumentError(f"a variable's name is a non-empty string, not {name!r}")
        if name in self.vars or name in also_taken:
            raise InvalidArgumentError(f"variable {name!r} exists already, and each is written only once")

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
                self._check_new_name(name, taken)
                taken.add(name)
        stem = self._numbered(schema.type)
        chosen: list[Sequence[str]] = []
        for index, slot in enumerate(schema.outputs):
            if given is not None and (given.get(index) or slot.optional):
                chosen.append(given.get(index, ()))
                continue
            name = f"{stem}.{slot.name}" if len(metas) > 1 else stem
            wanted = [f"{name}.{position}" if slot.variadic else name for position in range(len(metas[index]))]
            chosen.append([self.unique(name, taken) for name in wanted])
        return chosen

    def _add_variable(
        self, name: str, meta: TensorMeta, kind: Kind, producer: Operator | None, stored: Resident | None = None
    ) -> Variable:
        if UNKNOWN in meta.shape:
            taken = names_in(meta.shape)
            meta = meta._replace(shape=tuple(self._fresh_dim(taken) if dim == UNKNOWN else dim for dim in meta.shape))
        return self.register(Variable(self, name, meta, kind, producer, stored))


class Edit:
    """What has been added to a program since some point. No plan has seen it, so it can still change."""

    def __init__(self, builder: ProgramBuilder) -> None:
        self._builder = builder
        self._op_count = len(builder.ops)
        self._var_count = len(builder.vars)
        self._dim_count = len(builder.dim_sources)

    @property
    def ops(self) -> list[Operator]:
        return self._builder.ops[self._op_count :]

    def keep_only(self, nodes: Iterable[Node], values: Iterable[Operand] = ()) -> None:
        """Remove what was added, apart from `nodes`, their operands and results, and `values`."""
        builder, kept_nodes = self._builder, set(nodes)
        builder.ops[self._op_count :] = kept_ops = [op for op in self.ops if op in kept_nodes]
        used = {value for op in kept_ops for group in op.operands for value in group}.union(values)
        added = list(itertools.islice(reversed(builder.vars.values()), len(builder.vars) - self._var_count))
        for variable in added:
            if variable.producer not in kept_nodes and variable not in used:
                del builder.vars[variable.name]
        if len(builder.dim_sources) > self._dim_count:
            while len(builder.dim_sources) > self._dim_count:
                builder.dim_sources.popitem()
            for variable in reversed(added):
                if variable.name in builder.vars:
                    builder.register(variable)

    def rename(self, variable: Operand, name: str) -> None:
        renamed = self._builder.vars.pop(variable.name)
        renamed._name = self._builder.unique(name)
        self._builder.vars[renamed.name] = renamed
