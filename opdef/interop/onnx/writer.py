"""Writes a program as an ONNX model, by replaying it into a builder that emits ONNX's nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef import ops
from opdef.core.dims import DimLike
from opdef.core.dtypes import DType, is_complex
from opdef.core.errors import (
    InvalidArgumentError,
    OpdefError,
    PreconditionNotMetError,
    ResourceExhaustedError,
    UnimplementedError,
)
from opdef.core.meta import TensorMeta, is_concrete
from opdef.core.node import ancestors, building, updates_behind
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.files.entries import ForeignOp
from opdef.files.sharing import replace_pair
from opdef.graph.program import Program, builder_for
from opdef.interop.onnx import forms  # noqa: F401  (fills the table)
from opdef.interop.onnx.format import FRAMEWORK, data_beside
from opdef.interop.onnx.rules import WRITINGS
from opdef.interop.onnx.serializing import Serializer, WrittenGraph, WrittenNode, check_node
from opdef.interop.writing import ForeignWriter


def write_model(program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]) -> None:
    if not fetch_names:
        raise InvalidArgumentError(f"cannot save {path}: an ONNX model needs outputs; pass fetch_list=[...]")
    try:
        graph, weights = Writer(program, values).translate([program.var(name) for name in fetch_names])
        serializer = Serializer(data_beside(path).name)
        data = serializer.model(graph, weights, path.stem)
    except OpdefError as error:
        raise type(error)(f"cannot save {path}: {error.message}") from None
    except MemoryError:
        raise ResourceExhaustedError(f"cannot save {path}: its tensors do not fit in memory") from None
    replace_pair(path, data, data_beside(path), serializer.write_external if serializer.external else None)


class Writer(ForeignWriter):
    framework, title, form = FRAMEWORK, "ONNX", "ONNX form"
    table = WRITINGS
    size_dtype = np.dtype("int64")

    def __init__(self, program: Program, values: Mapping[str, NDArray[Any]]) -> None:
        super().__init__(program, values)
        self._nodes: list[WrittenNode] = []

    def check_dtype(self, dtype: DType) -> None:
        if is_complex(dtype):
            raise UnimplementedError("ONNX has no arithmetic on complex numbers")

    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        for operand in itertools.chain(*operands):
            self.check_dtype(operand.dtype)
        return super().emit(schema, operands, attrs, metas)

    def size_along(self, tensor: Operand, axis: int) -> Operand:
        return self.op("Shape", tensor, shape=(1,), dtype=self.size_dtype, start=axis, end=axis + 1)

    def constant(self, array: NDArray[Any]) -> Operand:
        constant = super().constant(array)
        self._nodes.append(WrittenNode("Constant", [], [constant], {"value": array}))
        return constant

    def foreign_op(self, op: ForeignOp) -> Any:
        inputs = [x for given in op.inputs.values() for x in (given if isinstance(given, list) else [given])]
        results = iter(self.node(op.type, inputs, list(itertools.chain(*self.results)), op.attrs, len(op.outputs)))
        check_node(self._nodes[-1])
        groups = [list(itertools.islice(results, len(group))) for group in self.results]
        packed = [slot.pack(tuple(group)) for slot, group in zip(self.schema.outputs, groups, strict=True)]
        return tuple(packed) if len(packed) > 1 else packed[0]

    def node(
        self,
        op_type: str,
        inputs: Sequence[Operand | None],
        metas: Sequence[TensorMeta],
        attrs: Mapping[str, Any],
        output_count: int = 0,
    ) -> list[Operand]:
        """Add a node. Up to `output_count`, it gets further outputs that nothing reads."""
        outputs = [self.temporary(meta) for meta in [*metas, *[metas[0]] * (output_count - len(metas))]]
        self._nodes.append(WrittenNode(op_type, list(inputs), outputs, attrs))
        return outputs[: len(metas)]

    def op(
        self, op_type: str, *inputs: Operand | None, shape: Sequence[Any] | None = None, dtype: Any = None, **attrs: Any
    ) -> Operand:
        """Add a node with one result: by default of the native op's shape, and of the first input's dtype."""
        first = next(x for x in inputs if x is not None)
        meta = TensorMeta(tuple(self.result.shape if shape is None else shape), np.dtype(dtype or first.dtype))
        return self.node(op_type, inputs, [meta], attrs)[0]

    def sizes(self, dims: Sequence[DimLike]) -> Operand:
        """An int64 vector, for a shape or for axes."""
        if is_concrete(tuple(dims)):
            return self.constant(np.array(dims, self.size_dtype))
        return ops.concat([self.size(dim) for dim in dims]) if len(dims) > 1 else self.size(dims[0])

    def subgraph(self, build: Callable[..., Sequence[Operand]], arguments: Sequence[TensorMeta]) -> WrittenGraph:
        outer, self._nodes = self._nodes, []
        try:
            with self.inner_scope():
                inputs = [self.temporary(meta) for meta in arguments]
                # Each output must be written inside the graph, and once.
                outputs = [self._copy(x) for x in build(*inputs)]
            return WrittenGraph(inputs, self._nodes, outputs)
        finally:
            self._nodes = outer

    def _copy(self, value: Operand) -> Operand:
        return self.op("Identity", value, shape=value.shape)

    def translate(self, fetches: Sequence[Operand]) -> tuple[WrittenGraph, dict[Operand, NDArray[Any]]]:
        for parameter in updates_behind(fetches):
            raise UnimplementedError(
                f"an ONNX model cannot update a parameter such as {parameter.name!r}. Name the model's outputs or its "
                "gradients in fetch_list, or save a .json file to go on training"
            )
        # A size is read from a feed that the fetches need anyway, and not from the labels of a loss.
        needed = ancestors(fetches, builder_for(self._program).dependencies)
        read = {*fetches, *(value for node in needed for value in node.read_operands())}
        for feed in filter(read.__contains__, map(self._program.var, self._program.feed_names)):
            self._replay.value_of(feed)
        feeds = self.replay_up_to(fetches)
        with building(self):
            outputs = {fetch: self._under_own_name(fetch) for fetch in dict.fromkeys(fetches)}
        graph, used = WrittenGraph(feeds, self._nodes, [outputs[fetch] for fetch in fetches]).pruned()
        weights = {}
        for value, array in self.weights.items():
            if value in used:
                if array is None:
                    raise PreconditionNotMetError(f"parameter {value.name!r} has no value")
                weights[value] = array
        return graph._replace(inputs=[feed for feed in feeds if feed in used]), weights

    def _under_own_name(self, variable: Operand) -> Operand:
        value = self._replay.value_of(variable)
        if value.name != variable.name:
            value = self._copy(value)
            value._name = variable.name
        value.meta = variable.meta
        return value
