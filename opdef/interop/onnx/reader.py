"""Builds a Program from an ONNX model, and lists all that stands in the way."""

from __future__ import annotations

import contextlib
import functools
import itertools
import keyword
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opdef import ops
from opdef.core import limits
from opdef.core.devices import Resident
from opdef.core.dims import FUNCTIONS, DimLike, symbol
from opdef.core.dtypes import is_differentiable
from opdef.core.errors import InvalidArgumentError, OpdefError, UnimplementedError
from opdef.core.meta import UNKNOWN, TensorMeta, as_shape, unify_shapes
from opdef.core.node import ancestors, building
from opdef.core.operand import Operand
from opdef.files.problems import FileOrigin, Problem
from opdef.files.sharing import one_version
from opdef.graph.builder import Edit
from opdef.graph.program import Program, builder_for
from opdef.interop.onnx import table  # noqa: F401  (fills the table)
from opdef.interop.onnx.bodies import Functions, name_of, opsets_of
from opdef.interop.onnx.format import PRODUCER, data_beside
from opdef.interop.onnx.library import DecodeError, onnx
from opdef.interop.onnx.rules import reading_of
from opdef.interop.onnx.scope import Scope
from opdef.interop.onnx.tensors import CODES, TensorSource, dtype_of
from opdef.interop.reading import Tally
from opdef.interop.sizes import remembering_sizes
from opdef.interop.stand_in import stand_in


def read_model(path: Path) -> tuple[Program | None, list[Problem]]:
    with one_version(path, lambda _: [data_beside(path)], limits.MAX_ONNX_BYTES) as (data, opened):
        reader = _Reader(_parse(data), path, TensorSource(path, opened))
        program = reader.read()
    return program, reader.errors.problems() + reader.warnings


def _parse(data: bytes) -> Any:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = None
    if model is None or not model.HasField("graph") or not model.opset_import:
        raise InvalidArgumentError(
            f"this is not a whole ONNX model: its {len(data):,} bytes are truncated, or of another format"
        )
    return model


class _Reader:
    def __init__(self, model: Any, path: Path, tensors: TensorSource) -> None:
        self._model, self._graph, self._path = model, model.graph, path
        self._program = Program()
        self._builder = builder_for(self._program)
        self._scope = Scope(Functions(model), tensors, opsets_of(model), ChainMap(), {})
        self._reserved: set[str] = set()
        """The names that the file has yet to define, which no variable on the way may take."""
        self._failed: set[str] = set()
        """The names behind something that could not be read."""
        self._is_surveyed_as_unsupported = False
        self.errors = Tally()
        self.warnings: list[Problem] = []

    def read(self) -> Program | None:
        """Beside errors, it has stand-ins for the ops that are not supported, or is None."""
        graph, scope = self._graph, self._scope
        scope.functions.survey(graph.node, scope.opsets, "graph", self.errors)
        self._is_surveyed_as_unsupported = bool(self.errors)
        self._reserved.update(name for node in graph.node for name in node.output)
        with self._builder.reserving(self._reserved), self._builder.edit() as edit, remembering_sizes(()):
            self._declare_inputs()
            if self._failed or self._is_damaged():
                return None
            for index, node in enumerate(graph.node):
                self._read_node(node, f"graph.node[{index}]")
            outputs = [self._output(one, f"graph.output[{index}]") for index, one in enumerate(graph.output)]
            if self._is_damaged():
                return None
            roots = [*map(self._program.var, self._program.feed_names), *(x for x in outputs if x is not None)]
            if not self.errors:
                edit.keep_only(ancestors(roots, self._builder.dependencies), roots)
        self._program.fetch_names = [one.name for one in graph.output]
        return self._program

    def _is_damaged(self) -> bool:
        return any(problem.error_type is not UnimplementedError for problem in self.errors.problems())

    def _declare_inputs(self) -> None:
        graph = self._graph
        if graph.sparse_initializer:
            raise UnimplementedError("sparse initializers are not supported")
        stored = {one.name for one in graph.initializer}
        taken = {dim.dim_param for one in graph.input for dim in one.type.tensor_type.shape.dim}
        spare = (name for n in itertools.count() if (name := f"_{n}") not in taken)
        feeds = [(f"graph.input[{at}]", one) for at, one in enumerate(graph.input) if one.name not in stored]
        for place, one in [*feeds, *((f"graph.initializer[{at}]", one) for at, one in enumerate(graph.initializer))]:
            try:
                if isinstance(one, onnx.TensorProto):
                    value = self._declare_initializer(one)
                else:
                    value = self._builder.declare(one.name, _declared_meta(one, spare), "data")
                self._scope.values[one.name] = value
            except OpdefError as error:
                self.errors.report(place, error.message, type(error), "tensor")
                self._failed.add(one.name)

    def _declare_initializer(self, tensor: Any) -> Operand:
        stored = Resident(self._scope.tensors.read(tensor))
        # Exporters store epsilons and exponents as initializers too, and training should leave those alone.
        is_weight = is_differentiable(stored.meta.dtype) and stored.meta.ndim > 0
        kind: Any = "parameter" if is_weight or self._model.producer_name == PRODUCER else "constant"
        return self._builder.declare(tensor.name, stored.meta, kind, stored)

    def _read_node(self, node: Any, place: str) -> None:
        origin = FileOrigin.of(self._path, f"{place} ({name_of(node)})")
        try:
            with self._builder.edit() as edit, building(self._builder, origin):
                self._name(edit, self._scope.build(node))
        except OpdefError as error:
            follows_failure = not self._failed.isdisjoint(_names_read(node))
            if not follows_failure and not self._is_surveyed_as_unsupported:
                self.errors.report(place, f"{name_of(node)}: {error.message}", type(error))
            with self._builder.edit() as edit, building(self._builder, origin):
                self._name(edit, self._stand_ins(node, not follows_failure or not reading_of(name_of(node))))
        if not self._failed.isdisjoint(_names_read(node)):
            self._failed.update(filter(None, node.output))

    def _stand_ins(self, node: Any, is_to_blame: bool) -> dict[str, Operand]:
        """A result that the file does not describe is taken to be like the first input, with unknown sizes."""
        values = self._scope.values
        names = [name for name in dict.fromkeys(node.output) if name and name not in values]
        self._failed.update(names)
        inputs = [value for name in node.input if (value := values.get(name)) is not None]
        like = inputs[0].meta if inputs else TensorMeta((), np.dtype("float32"))
        metas = [self._described.get(name, like._replace(shape=(UNKNOWN,) * like.ndim)) for name in names]
        return dict(zip(names, stand_in(name_of(node), inputs, metas, is_to_blame), strict=True))

    @functools.cached_property
    def _described(self) -> dict[str, TensorMeta]:
        metas = {}
        for one in (*self._graph.value_info, *self._graph.output):
            with contextlib.suppress(OpdefError):
                metas[one.name] = _declared_meta(one, itertools.repeat("_"))
        return metas

    def _name(self, edit: Edit, results: Mapping[str, Operand]) -> None:
        """Give the outputs their names in the file. One that is also an input or another output gets a variable."""
        for name, value in results.items():
            if name in self._scope.values:
                raise InvalidArgumentError(f"{name!r} is written twice")
            own = ops.match_shape(value, value) if value.name in self._scope.values else value
            self._reserved.discard(name)
            edit.rename(own, name)
            self._scope.values[name] = own

    def _output(self, declared: Any, place: str) -> Operand | None:
        value, kind = self._scope.values.get(declared.name), declared.type.tensor_type
        if value is None:
            self.errors.report(place, f"no node writes the output {declared.name!r}", InvalidArgumentError, "tensor")
        if value is None or declared.name in self._failed:
            return value
        shape = tuple(dim.dim_value if dim.dim_value > 0 else UNKNOWN for dim in kind.shape.dim)
        known = tuple(own if dim == UNKNOWN else dim for dim, own in zip(shape, value.shape, strict=False))
        fits = not kind.HasField("shape") or (len(shape) == value.ndim and unify_shapes(known, value.shape) is not None)
        if not fits or kind.elem_type not in (0, CODES[value.dtype]):
            message = f"{declared.name!r} is {value.meta}, which is not what the file declares"
            self.warnings.append(Problem(place, message, "warning", cause="declared output"))
        return value


def _declared_meta(declared: Any, spare: Iterator[str]) -> TensorMeta:
    kind = declared.type.WhichOneof("value") or "missing_type"
    if kind != "tensor_type":
        raise UnimplementedError(f"input {declared.name!r} has a {kind.replace('_', ' ')}; only tensors are supported")
    dtype = dtype_of(declared.type.tensor_type.elem_type)
    if not declared.type.tensor_type.HasField("shape"):
        raise UnimplementedError(f"input {declared.name!r} does not state how many dims it has")
    return TensorMeta(as_shape([_dim(dim, spare) for dim in declared.type.tensor_type.shape.dim]), dtype)


def _dim(dim: Any, spare: Iterator[str]) -> DimLike:
    """Exporters write "?", "None" and -1 for dims that have nothing to do with each other."""
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    name = str(dim.dim_param)
    is_name = name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name not in FUNCTIONS
    return symbol(name if is_name and len(name) <= limits.MAX_DIM_LENGTH else next(spare))


def _names_read(node: Any) -> Iterator[str]:
    yield from node.input
    for attr in node.attribute:
        yield from (one.name for one in attr.g.output)
        for inner in attr.g.node:
            yield from _names_read(inner)
