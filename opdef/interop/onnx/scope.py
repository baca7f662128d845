"""Builds native ops for ONNX nodes, in a graph, a sub-graph or a call of a function."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opdef.core.call import builder_of
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError, UnimplementedError
from opdef.core.operand import Operand
from opdef.interop.onnx.bodies import Functions, domain_of, name_of, opsets_of, shipped_body
from opdef.interop.onnx.library import onnx
from opdef.interop.onnx.rules import Site, at_site, reading_of
from opdef.interop.onnx.tensors import TensorSource
from opdef.interop.reading import Reading

_KINDS = onnx.AttributeProto
_PLAIN_FIELDS = {_KINDS.FLOAT: "f", _KINDS.INT: "i", _KINDS.FLOATS: "floats", _KINDS.INTS: "ints"}


@dataclass(frozen=True)
class Scope:
    functions: Functions
    tensors: TensorSource
    opsets: Mapping[str, int]
    values: ChainMap[str, Operand | None]
    """None is an input that the call of a function left out."""
    attrs: Mapping[str, Any]
    """Inside a function, those of its call."""

    def value(self, name: str) -> Operand | None:
        if name and name not in self.values:
            raise NotFoundError(f"it reads {name!r}, which no earlier node writes")
        return self.values[name] if name else None

    def run(self, nodes: Sequence[Any], outputs: Sequence[str]) -> list[Operand | None]:
        for node in nodes:
            try:
                self.values.update(self.build(node))
            except OpdefError as error:
                raise type(error)(f"{name_of(node)}: {error.message}") from error.__cause__
        return [self.value(name) for name in outputs]

    def build(self, node: Any) -> dict[str, Operand]:
        """The values of the node's outputs."""
        inputs, attrs = list(map(self.value, node.input)), self._resolved_attrs(node)
        wanted = max((at + 1 for at, name in enumerate(node.output) if name), default=0)
        function, results = self.functions.called_by(node), None
        if function is None and (reading := reading_of(name_of(node))):
            with at_site(Site(self.opsets[domain_of(node)], len(node.output) if node.op_type == "Split" else wanted)):
                results = self._by_entry(reading, inputs, attrs)
        if results is None:
            results = self._call(function or self._shipped_body(node, inputs, attrs), inputs, attrs, node.output)
        found = dict(enumerate(results if isinstance(results, tuple | list) else [results]))
        for at, name in enumerate(node.output):
            if name and found.get(at) is None:
                raise UnimplementedError(f"output {at} is not supported")
            if name and not isinstance(found[at], Operand):
                raise InvalidArgumentError(
                    f"its reader returned {type(found[at]).__name__} for output {at}, not a tensor"
                )
        return {name: found[at] for at, name in enumerate(node.output) if name}

    def _resolved_attrs(self, node: Any) -> dict[str, Any]:
        """An attr that refers to one that the function's call lacks is left out."""
        pairs = ((one.name, self.attrs.get(one.ref_attr_name) if one.ref_attr_name else one) for one in node.attribute)
        return {name: attr for name, attr in pairs if attr is not None}

    def _by_entry(self, reading: Reading, inputs: list[Operand | None], attrs: Mapping[str, Any]) -> Any:
        slots: dict[str, list[Operand]] = {}
        names = iter(reading.inputs.items())
        slot, takes_list = "", False
        for at, value in enumerate(inputs):
            if not takes_list:
                slot, (_, takes_list) = next(names, (str(at), (False, False)))
            if value is not None:
                slots.setdefault(slot, []).append(value)
            elif takes_list:
                raise InvalidArgumentError(f"input {at} is missing")
        values = {name: self._attr_value(attr) for name, attr in attrs.items()}
        if objections := list(reading.objections(slots, values)):
            raise UnimplementedError("; ".join(objections))
        return reading.call(
            {slot: given if reading.inputs[slot][1] else given[0] for slot, given in slots.items()}, values
        )

    def _attr_value(self, attr: Any) -> Any:
        match attr.type:
            case _KINDS.STRING:
                return attr.s.decode(errors="replace")
            case _KINDS.STRINGS:
                return tuple(text.decode(errors="replace") for text in attr.strings)
            case _KINDS.TENSOR:
                return self.tensors.read(attr.t)
            case _KINDS.GRAPH:
                return Subgraph(attr.g, self)
            case kind if kind in _PLAIN_FIELDS:
                value = getattr(attr, _PLAIN_FIELDS[kind])
                return value if isinstance(value, int | float) else tuple(value)
        raise UnimplementedError(
            f"attr {attr.name} is of the kind {_KINDS.AttributeType.Name(attr.type)}, which is not supported"
        )

    def _shipped_body(self, node: Any, inputs: list[Operand | None], attrs: Mapping[str, Any]) -> Any:
        names = [name if value is not None else "" for name, value in zip(node.input, inputs, strict=True)]
        plain = onnx.NodeProto(op_type=node.op_type, domain=domain_of(node), input=names, output=node.output)
        for name, attr in attrs.items():
            plain.attribute.append(attr)
            plain.attribute[-1].name = str(name)
        return shipped_body(plain, self.opsets[domain_of(node)], inputs)

    def _call(
        self, function: Any, inputs: list[Operand | None], attrs: Mapping[str, Any], outputs: Sequence[str]
    ) -> list[Operand | None]:
        if len(inputs) > len(function.input):
            raise InvalidArgumentError(f"it takes {len(function.input)} inputs, not {len(inputs)}")
        inside = dataclasses.replace(
            self,
            opsets={**self.opsets, **opsets_of(function)},
            values=ChainMap({**dict.fromkeys(function.input), **dict(zip(function.input, inputs, strict=False))}),
            attrs={**{one.name: one for one in function.attribute_proto}, **attrs},
        )
        return inside.run(
            function.node, [own if name else "" for own, name in zip(function.output, outputs, strict=False)]
        )


class Subgraph:
    """A graph in an attr. Calling it on tensors builds its nodes, and returns a list of its outputs."""

    def __init__(self, graph: Any, outer: Scope) -> None:
        self._graph, self._outer = graph, outer

    def __repr__(self) -> str:
        return "<graph>"

    @property
    def declared_shapes(self) -> list[list[int]]:
        """Those of its outputs, with 0 for a size that is not stated."""
        return [[max(dim.dim_value, 0) for dim in one.type.tensor_type.shape.dim] for one in self._graph.output]

    def __call__(self, *arguments: Operand) -> list[Operand]:
        graph, outer = self._graph, self._outer
        stored = {one.name: builder_of([]).constant(outer.tensors.read(one)) for one in graph.initializer}
        names = [one.name for one in graph.input if one.name not in stored]
        if len(names) != len(arguments):
            raise InvalidArgumentError(f"its graph must take {len(arguments)} inputs, not {len(names)}")
        values = outer.values.new_child({**stored, **dict(zip(names, arguments, strict=True))})
        results = dataclasses.replace(outer, values=values).run(graph.node, [one.name for one in graph.output])
        if any(value is None for value in results):
            raise InvalidArgumentError("an output of its graph has no value")
        return [value for value in results if value is not None]
