"""Turns what the writer emitted into the bytes of a model, once every value has its name."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

import opdef
from opdef.core import limits
from opdef.core.errors import InvalidArgumentError
from opdef.core.operand import Operand
from opdef.files.disk import too_large
from opdef.interop.onnx.format import PRODUCER
from opdef.interop.onnx.library import onnx
from opdef.interop.onnx.rules import WRITTEN_OPSET
from opdef.interop.onnx.tensors import CODES, type_of

# Protobuf holds 2 GiB. Past this many bytes of tensors, all further ones but the smallest go into a file of their own.
INLINE_BYTES = 2**30
_SMALL_BYTES = 1024
_ALIGNMENT = 4096


class WrittenNode(NamedTuple):
    type: str
    """With its domain in front, unless that is ONNX's own."""
    inputs: list[Operand | None]
    outputs: list[Operand]
    attrs: Mapping[str, Any]

    def without_unused_stacks(self, used: set[Operand | None]) -> WrittenNode:
        """A runtime keeps all that a Loop stacks, such as the carries of every step, even if nothing reads it."""
        if not isinstance(self.attrs.get("body"), WrittenGraph):
            return self
        body, carries = self.attrs["body"], len(self.inputs) - 2
        kept = [at < carries or value in used for at, value in enumerate(self.outputs)]
        body = body._replace(outputs=list(itertools.compress(body.outputs, [True, *kept])))
        return self._replace(outputs=list(itertools.compress(self.outputs, kept)), attrs={"body": body})


class WrittenGraph(NamedTuple):
    inputs: list[Operand]
    nodes: list[WrittenNode]
    outputs: list[Operand]

    def pruned(self) -> tuple[WrittenGraph, set[Operand | None]]:
        """With only the nodes that the outputs need, and all the values that those read."""
        used: set[Operand | None] = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not used.isdisjoint(node.outputs):
                node = node.without_unused_stacks(used)
                inner = {name: one.pruned() for name, one in node.attrs.items() if isinstance(one, WrittenGraph)}
                used.update(node.inputs, *(read for _, read in inner.values()))
                kept.append(node._replace(attrs={**node.attrs, **{name: graph for name, (graph, _) in inner.items()}}))
        return self._replace(nodes=kept[::-1]), used


def check_node(node: WrittenNode) -> None:
    """Refuse a node of ONNX's own domain, as a user's entry gives it, that breaks the op's schema."""
    message, context = onnx.NodeProto(), onnx.checker.C.CheckerContext()
    Serializer("").node(message, node)
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {message.domain: 1, "": WRITTEN_OPSET}
    try:
        onnx.checker.check_node(message, context)
    except onnx.checker.ValidationError as error:
        raise InvalidArgumentError(f"its entry gives a wrong {node.type}: {str(error).splitlines()[0]}") from None


class Serializer:
    def __init__(self, data_name: str) -> None:
        self._data_name = data_name
        self._opsets = {"": WRITTEN_OPSET}
        self._inline_bytes = self._external_bytes = 0
        self._numbers: Iterator[int] = itertools.count(1)
        self.external: dict[int, NDArray[Any]] = {}
        """The tensors that the model does not hold itself, by their offsets."""

    def model(self, graph: WrittenGraph, weights: Mapping[Operand, NDArray[Any]], name: str) -> bytes:
        model = onnx.ModelProto(producer_name=PRODUCER, producer_version=opdef.__version__)
        try:
            self._graph(model.graph, graph, name.encode(errors="replace").decode())
            for value, array in weights.items():
                self._tensor(model.graph.initializer.add(name=value.name), array)
        except UnicodeError as error:
            raise InvalidArgumentError(f"ONNX's names are UTF-8: {error}") from None
        model.opset_import.extend(itertools.starmap(onnx.helper.make_opsetid, self._opsets.items()))
        model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import[:1])
        if (size := model.ByteSize()) > limits.MAX_ONNX_BYTES:
            raise too_large(size, limits.MAX_ONNX_BYTES)
        return bytes(model.SerializeToString())

    def write_external(self, file: BinaryIO) -> None:
        for offset, array in self.external.items():
            file.seek(offset)
            file.write(np.ascontiguousarray(array).view("uint8").data)

    def _graph(self, message: Any, graph: WrittenGraph, name: str) -> None:
        message.name = name
        for field, values in (message.input, graph.inputs), (message.output, graph.outputs):
            for value in values:
                field.add(name=value.name, type=type_of(value.meta))
        for node in graph.nodes:
            self.node(message.node.add(), node)

    def node(self, message: Any, node: WrittenNode) -> None:
        limits.check_op_count(next(self._numbers))
        domain, _, message.op_type = node.type.rpartition(".")
        if domain:
            message.domain = domain
            self._opsets.setdefault(domain, 1)
        for field, values in (message.input, node.inputs), (message.output, node.outputs):
            field.extend("" if x is None else x.name for x in values)
        for key, value in node.attrs.items():
            if value is not None:
                self._attr(message.attribute.add(name=key), value, node.type)

    def _attr(self, message: Any, value: Any, op_type: str) -> None:
        if isinstance(value, WrittenGraph):
            message.type = message.GRAPH
            self._graph(message.g, value, message.name)
        elif isinstance(value, np.ndarray):
            message.type = message.TENSOR
            self._tensor(message.t, value)
        elif isinstance(value, tuple | list) and not value:
            message.type = message.INTS
        else:
            try:
                message.CopyFrom(onnx.helper.make_attribute(message.name, value))
            except (TypeError, ValueError):
                raise InvalidArgumentError(f"attr {message.name} of {op_type} cannot hold {value!r:.80}") from None

    def _tensor(self, message: Any, array: NDArray[Any]) -> None:
        message.data_type = CODES[array.dtype]
        message.dims.extend(array.shape)
        if array.nbytes <= _SMALL_BYTES or self._inline_bytes + array.nbytes <= INLINE_BYTES:
            self._inline_bytes += array.nbytes
            message.raw_data = array.tobytes()
            return
        offset = -(-self._external_bytes // _ALIGNMENT) * _ALIGNMENT
        self.external[offset], self._external_bytes = array, offset + array.nbytes
        message.data_location = message.EXTERNAL
        for key, value in {"location": self._data_name, "offset": offset, "length": array.nbytes}.items():
            message.external_data.add(key=key, value=str(value))
