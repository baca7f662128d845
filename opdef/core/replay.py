"""The one loop that builds nodes again, in any builder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opdef.core.attr_types import dim_names
from opdef.core.call import apply_op
from opdef.core.context import as_opdef_error
from opdef.core.dims import DimLike, is_symbol
from opdef.core.errors import InvalidArgumentError, OpdefError, PreconditionNotMetError
from opdef.core.meta import is_concrete
from opdef.core.node import Builder, Node, building, imposed_origin, metas_of
from opdef.core.operand import Operand
from opdef.core.slots import Slots


class Replay:
    """Calls each node's op anew, so shapes follow the new operands. A subclass changes one step of that.

    Attributes:
        values: What stands for each old value.
        sizes: What stands for each dim name in attrs.
    """

    def __init__(
        self,
        builder: Builder,
        values: Iterable[tuple[Operand, Operand]] = (),
        sizes: Mapping[str, DimLike] | None = None,
    ) -> None:
        self.builder = builder
        self.values = dict(values)
        self.sizes = dict(sizes or {})
        outer = imposed_origin()
        self._gradient_of = outer and outer.gradient_of

    def run(self, nodes: Iterable[Node], outputs: Iterable[Operand]) -> list[Operand]:
        for node in nodes:
            self.add(node)
        return [self.value_of(value) for value in outputs]

    def value_of(self, old: Operand) -> Operand:
        if (new := self.values.get(old)) is None:
            new = self.values[old] = self.leaf(old)
        return new

    def add(self, node: Node) -> None:
        operands = tuple([tuple(map(self.value_of, group)) for group in node.operands])
        origin = node.origin.in_gradient_of(self._gradient_of) if node.origin and self._gradient_of else node.origin
        try:
            with building(self.builder, origin):
                results = self.apply(node, operands, self._sized_attrs(node) if node.attrs else {})
                for before, after in zip(node.results, results, strict=True):
                    if before and len(before) != len(after):
                        raise PreconditionNotMetError("the number of outputs depends on the sizes that are fed")
                    for old, new in zip(before, after, strict=False):
                        self.adopt(old, new)
        except Warning:
            raise
        except Exception as error:
            error = as_opdef_error(error, "its InferShape function")
            raise error.at(node.schema.type, origin) from error.__cause__

    def leaf(self, old: Operand) -> Operand:
        """What stands for a value that no replayed node computes."""
        if (array := old.constant_value) is None:
            raise InvalidArgumentError(f"{old.name!r} is needed, but it is neither an input nor a constant")
        return self.builder.constant(array)

    def apply(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        if self._is_same_call(node, operands, attrs):
            return self.builder.emit(node.schema, operands, attrs, metas_of(node.results))
        return apply_op(node.schema, operands, attrs)

    def _is_same_call(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> bool:
        """Whether checking and inferring it again could only give the node's own results."""
        schema = node.schema
        if not schema.has_one_result or schema.bodies or schema.has_sizes_from_values:
            return False
        for olds, news in zip(node.operands, operands, strict=True):
            for old, new in zip(olds, news, strict=True):
                if new.meta != old.meta or new.known_zero or new.builder is not self.builder:
                    return False
        for name, value in attrs.items():
            if value is not node.attrs[name]:
                return False
        return is_concrete(node.results[0][0].meta.shape) and schema.is_builtin

    def adopt(self, old: Operand, new: Operand) -> None:
        # One result of a node may be among the inputs, while another is needed.
        self.values.setdefault(old, new)
        # A dim that inference left unknown has a name of its own, which later attrs may use.
        if old.meta != new.meta and old.ndim == new.ndim:
            for before, after in zip(old.shape, new.shape, strict=True):
                if is_symbol(before) and before != after:
                    self.sizes.setdefault(str(before), after)

    def _sized_attrs(self, node: Node) -> dict[str, Any]:
        if not dim_names(tuple(node.attrs.values())):
            return dict(node.attrs)
        attrs = {name: attr.sized(node.attrs[name], self.sizes) for name, attr in node.schema.attrs.items()}
        for name, graph in node.bodies().items():
            try:
                attrs[name] = graph.with_sizes(self.sizes)
            except OpdefError as error:
                raise error.within(name, node.schema.type, node.origin) from error.__cause__
        return attrs
