"""Builds a Program from a legacy graph, one table entry per op, and lists all that stands in the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opdef import ops
from opdef.core.devices import Resident
from opdef.core.dims import symbol
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.meta import UNKNOWN, TensorMeta, unify_shapes
from opdef.core.node import ancestors, building
from opdef.core.operand import Operand
from opdef.files.problems import FileOrigin, Problem
from opdef.files.sharing import one_version
from opdef.graph.builder import Edit
from opdef.graph.program import Program, builder_for
from opdef.interop.paddle.blocks import BlockReader, Values
from opdef.interop.paddle.format import WEIGHTS_SUFFIX
from opdef.interop.paddle.graph import LegacyGraph, LegacyOp
from opdef.interop.paddle.rules import reading_version
from opdef.interop.paddle.table import settle_squeezes
from opdef.interop.paddle.weights import read_weights
from opdef.interop.sizes import holds_sizes, remembering_sizes

_FEED, _FETCH = "feed", "fetch"


def read_model(path: Path, parse: Callable[[bytes], LegacyGraph]) -> tuple[Program, list[Problem]]:
    """With errors, the program has stand-ins for the ops that could not be read."""
    problems, weights = [], {}
    with one_version(path, lambda _: [path.with_suffix(WEIGHTS_SUFFIX)]) as (data, opened):
        graph = parse(data)
        try:
            weights = read_weights(graph, path, opened)
        except OpdefError as error:
            problems.append(Problem("weights", error.message, error_type=type(error)))
    reader = _Reader(graph, path)
    return reader.read(weights), problems + reader.problems()


class _Reader:
    """Reads the first block into a program whose variables have the file's names."""

    def __init__(self, graph: LegacyGraph, path: Path) -> None:
        self._graph = graph
        self._path = path
        self._program = Program()
        self._builder = builder_for(self._program)
        self._blocks = BlockReader(graph, path)
        self._flow = self._blocks.flow
        self._values: Values = {}
        self._writes_left = Counter(name for op in graph.blocks[0] for name in self._flow.written(op))
        self._taken = {*graph.declared, *self._writes_left}
        self._spare_numbers: Counter[str] = Counter()
        self._weights = set(graph.weights)
        self._changing = [name for name in graph.weights if self._writes_left[name]]
        self._contradicted: set[str] = set()
        self._warnings: dict[Operand, Problem] = {}

    def read(self, weights: Mapping[str, NDArray[Any]]) -> Program:
        program, main = self._program, self._graph.blocks[0]
        settle_squeezes(self._graph)
        fetched: list[tuple[int, Operand]] = []
        with self._builder.edit() as edit, remembering_sizes(self._changing), reading_version(self._graph.version):
            self._declare_feeds(sorted((op for op in main if op.type == _FEED), key=_column))
            self._declare_weights(weights)
            for op in main:
                if op.type == _FETCH:
                    fetched += [(_column(op), value) for value in self._fetch(op)]
                elif op.type != _FEED:
                    self._read_op(op)
            outputs = [value for _, value in sorted(fetched, key=lambda pair: pair[0])]
            if self._changing and not self._blocks.errors:
                outputs = self._with_updates(edit, outputs)
            self._drop_folded_sizes(edit, outputs)
        for number, block in enumerate(self._graph.blocks):
            for op in () if number in self._flow.reached else block:
                self._blocks.is_supported(op)
        program.fetch_names = [value.name for value in outputs]
        return program

    def problems(self) -> list[Problem]:
        kept = self._program.global_block().vars
        warnings = [problem for value, problem in self._warnings.items() if value.name in kept]
        return self._blocks.errors.problems() + warnings

    def _declare_feeds(self, feeds: list[LegacyOp]) -> None:
        for name in (name for op in feeds for name in self._flow.written(op)):
            if name not in self._graph.declared:
                raise InvalidArgumentError(f"the feed {name!r} is not declared as a tensor")
            shape, dtype = self._graph.declared[name]
            if len(feeds) == 1 and len(shape) == len("NCHW"):
                shape = tuple(symbol(axis) if dim == UNKNOWN else dim for axis, dim in zip("NCHW", shape, strict=True))
            self._values[name] = self._builder.declare(name, TensorMeta(shape, dtype), "data")

    def _declare_weights(self, weights: Mapping[str, NDArray[Any]]) -> None:
        for name in self._graph.weights:
            stored = Resident(weights[name]) if name in weights else None
            meta = stored.meta if stored else self._graph.declared[name]
            self._values[name] = self._builder.declare(name, meta, "parameter", stored)
            self._compare(name, "weights")

    def _fetch(self, op: LegacyOp) -> list[Operand]:
        try:
            return [self._blocks.value(self._values, name) for name in op.inputs.get("X", ())]
        except OpdefError as error:
            self._blocks.report(op, error)
            return []

    def _read_op(self, op: LegacyOp) -> None:
        named: dict[Operand, str] = {}
        origin = FileOrigin.of(self._path, f"{op.place} ({op.type})")
        with self._builder.edit() as edit, building(self._builder, origin):
            results = self._blocks.results_of(op, self._values, self._builder.edit)
            built = set(edit.ops)
            for name, value in results.items():
                is_own = value not in named and (value.producer in built or self._is_new_constant(value))
                named[value if is_own else ops.match_shape(value, value)] = name
            self._writes_left.subtract(self._flow.written(op))
            self._name(edit, named, next(iter(named.values()), op.type))
        inherited = bool(self._contradicted) and not self._contradicted.isdisjoint(self._flow.read(op))
        for value, name in named.items():
            self._values[name] = value
            self._compare(name, op.place, inherited)

    def _is_new_constant(self, value: Operand) -> bool:
        return value.constant_value is not None and value.name not in self._taken

    def _name(self, edit: Edit, named: Mapping[Operand, str], stem: str) -> None:
        """Give the last value of a variable its name, and all else that an op added a name the file lacks."""
        used = [value for node in edit.ops for value in (*node.all_operands(), *node.all_results())]
        results = {value for node in edit.ops for value in node.all_results()}
        added = [value for value in dict.fromkeys([*used, *named]) if value in results or self._is_new_constant(value)]
        for value in added:
            edit.rename(value, self._spare_name(named.get(value, stem)))
        for value, name in named.items():
            if not self._writes_left[name] and name not in self._weights:
                edit.rename(value, name)

    def _spare_name(self, stem: str) -> str:
        while (name := f"{stem}@{self._spare_numbers[stem]}") in self._taken:
            self._spare_numbers[stem] += 1
        self._taken.add(name)
        return name

    def _compare(self, name: str, place: str, inherited: bool = False) -> None:
        declared, value = self._graph.declared.get(name), self._values[name]
        if declared is None or self._writes_left[name] or self._blocks.unknown:
            return
        known = tuple(
            inferred if dim == UNKNOWN else dim for dim, inferred in zip(declared.shape, value.shape, strict=False)
        )
        if declared.dtype != value.dtype or declared.ndim != value.ndim or unify_shapes(known, value.shape) is None:
            self._contradicted.add(name)
            if not inherited:
                message = f"{name!r} is declared as {declared}, but it is {value.meta}"
                cause = declared.dtype, value.dtype, declared.ndim == value.ndim
                self._warnings[value] = Problem(place, message, "warning", cause=cause)

    def _with_updates(self, edit: Edit, outputs: list[Operand]) -> list[Operand]:
        """The outputs, each of which now also stores the last value of every weight that the graph writes."""
        with building(self._builder, FileOrigin.of(self._path, "blocks[0]")):
            stored = [ops.store_parameter(self._program.var(name), self._values[name]) for name in self._changing]
            # `depend` takes tensors of one floating dtype. It reads none of them, so these casts never run.
            alike = [new if new.dtype == "float32" else (new != 0).astype("float32") for new in stored]
            tied = {output: ops.depend(output, alike) for output in dict.fromkeys(outputs)}
        for output, result in tied.items():
            if output.producer:
                name = output.name
                edit.rename(output, self._spare_name(name))
                edit.rename(result, name)
        return [tied[output] for output in outputs]

    def _drop_folded_sizes(self, edit: Edit, fetched: list[Operand]) -> None:
        """Remove the integer arithmetic that has become dims, and that nothing reads any more."""
        if not fetched:
            return
        variables = self._program.global_block().vars.values()
        roots = [*fetched, *(v for v in variables if v.kind in ("data", "parameter") or not holds_sizes(v))]
        live = ancestors(roots, self._builder.dependencies)
        edit.keep_only(live, roots)


def _column(op: LegacyOp) -> int:
    column = op.attrs.get("col", 0)
    if not isinstance(column, int):
        raise InvalidArgumentError(f"the graph is damaged: attr col of a {op.type} op is {column!r}")
    return column
