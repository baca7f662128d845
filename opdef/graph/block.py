"""A block: an ordered list of operators, and the names of their variables."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping
from types import MappingProxyType

from opdef.core.attr_types import dim_names
from opdef.core.dims import Dim, symbol
from opdef.core.errors import InvalidArgumentError, NotFoundError, suggestion
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.graph.variable import Operator, Variable


class Block:
    """Operators in an order in which they can run, and the variables they read and write."""

    def __init__(self, idx: int) -> None:
        self.idx = idx
        self._ops: list[Operator] = []
        self._vars: dict[str, Variable] = {}
        self._name_counts: dict[str, int] = {}
        self._dim_sources: dict[str, Variable] = {}
        """For each dim name, the first variable whose shape has it."""
        self._reserved: Container[str] = ()

    @property
    def ops(self) -> list[Operator]:
        return list(self._ops)

    @property
    def vars(self) -> Mapping[str, Variable]:
        return MappingProxyType(self._vars)

    def var(self, name: str) -> Variable:
        if name not in self._vars:
            raise NotFoundError(f"there is no variable {name!r}{suggestion(name, self._vars)}")
        return self._vars[name]

    def _dependencies(self, node: Node) -> list[Operand]:
        """An operator's inputs, and the variables that give the dims in its attrs their sizes."""
        values = node.all_operands()
        if node.attrs:
            values += [self._dim_sources[name] for name in sorted(dim_names(tuple(node.attrs.values())))]
        return values

    def _numbered(self, stem: str, also_taken: Container[str] = ()) -> str:
        """`stem_0`, `stem_1` and so on, passing over names that are taken."""
        while True:
            count = self._name_counts.get(stem, 0)
            self._name_counts[stem] = count + 1
            name = f"{stem}_{count}"
            if name not in self._vars and name not in self._reserved and name not in also_taken:
                return name

    def _unique(self, name: str, also_taken: Container[str] = ()) -> str:
        is_taken = name in self._vars or name in self._reserved or name in also_taken
        return self._numbered(name, also_taken) if is_taken else name

    def _fresh_dim(self, also_taken: set[str]) -> Dim:
        while (name := self._numbered("")) in self._dim_sources or name in also_taken:
            pass
        return symbol(name)

    def _check_new_name(self, name: object, also_taken: Container[str] = ()) -> None:
        if not isinstance(name, str) or not name:
            raise InvalidArgumentError(f"a variable's name is a non-empty string, not {name!r}")
        if name in self._vars or name in also_taken:
            raise InvalidArgumentError(f"variable {name!r} exists already, and each is written only once")

    def _add(self, variable: Variable) -> Variable:
        """Add a variable whose name is known to be free."""
        self._vars[variable._name] = variable
        for dim in variable.meta.shape:
            if type(dim) is Dim:
                for name in dim.names:
                    self._dim_sources.setdefault(name, variable)
        return variable

    @contextlib.contextmanager
    def _reserving(self, names: Container[str]) -> Iterator[None]:
        """Choose none of `names` for a variable or a dim, because a file is going to define them."""
        self._reserved = names
        try:
            yield
        finally:
            self._reserved = ()

    @contextlib.contextmanager
    def _edit(self) -> Iterator[Edit]:
        """Undo everything added inside the `with` block if it raises."""
        edit = Edit(self)
        try:
            yield edit
        except BaseException:
            edit.keep_only([])
            raise


class Edit:
    """What has been added to a block since some point. No plan has seen it, so it can still change."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._op_count = len(block._ops)
        self._var_count = len(block._vars)
        self._dim_count = len(block._dim_sources)

    @property
    def ops(self) -> list[Operator]:
        return self._block._ops[self._op_count :]

    def keep_only(self, nodes: Iterable[Node], values: Iterable[Operand] = ()) -> None:
        """Remove what was added, apart from `nodes`, their operands and results, and `values`."""
        block, kept_nodes = self._block, set(nodes)
        block._ops[self._op_count :] = kept_ops = [op for op in self.ops if op in kept_nodes]
        used = {value for op in kept_ops for group in op.operands for value in group}.union(values)
        added = list(itertools.islice(reversed(block._vars.values()), len(block._vars) - self._var_count))
        for variable in added:
            if variable.producer not in kept_nodes and variable not in used:
                del block._vars[variable.name]
        if len(block._dim_sources) > self._dim_count:
            while len(block._dim_sources) > self._dim_count:
                block._dim_sources.popitem()
            for variable in reversed(added):
                if variable.name in block._vars:
                    block._add(variable)

    def rename(self, variable: Operand, name: str) -> None:
        renamed = self._block._vars.pop(variable._name)
        renamed._name = self._block._unique(name)
        self._block._vars[renamed._name] = renamed
