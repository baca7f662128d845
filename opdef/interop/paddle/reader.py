"""Builds a Program from a legacy graph, one table entry per op, and lists all that stands in the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opdef import ops
from opdef.core.devices import Resident
from opdef.core.dims import symbol
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError, UnimplementedError
from opdef.core.meta import UNKNOWN, TensorMeta, unify_shapes
from opdef.core.node import ancestors, building
from opdef.core.operand import Operand
from opdef.files.problems import FileOrigin, Problem, errors_among
from opdef.files.sharing import one_version
from opdef.graph.builder import Edit
from opdef.graph.program import Program, builder_for
from opdef.interop.paddle.format import WEIGHTS_SUFFIX
from opdef.interop.paddle.graph import LegacyGraph, LegacyOp, parse_graph
from opdef.interop.paddle.rules import attrs_that_matter, reading_of, reading_version
from opdef.interop.paddle.table import settle_squeezes
from opdef.interop.paddle.weights import read_weights
from opdef.interop.reading import Reading, Tally
from opdef.interop.sizes import holds_sizes, remembering_sizes

_FEED, _FETCH = "feed", "fetch"


def read_model(path: Path) -> tuple[Program | None, list[Problem]]:
    problems, weights = [], {}
    with one_version(path, lambda _: [path.with_suffix(WEIGHTS_SUFFIX)]) as (data, opened):
        graph = parse_graph(data)
        try:
            weights = read_weights(graph, path, opened)
        except OpdefError as error:
            problems.append(Problem("weights", error.message, error_type=type(error)))
    reader = _Reader(graph, path)
    program = reader.read(weights)
    problems += reader.problems()
    return None if errors_among(problems) else program, problems


class _Reader:
    def __init__(self, graph: LegacyGraph, path: Path) -> None:
        self._graph = graph
        self._path = path
        self._program = Program()
        self._builder = builder_for(self._program)
        self._values: dict[str, Operand] = {}
        """The latest value of each of the file's variables, which may be written more than once."""
        self._writes_left = Counter(name for op in graph.blocks[0] for name in _written(op))
        self._taken = {*graph.declared, *self._writes_left}
        self._spare_numbers: Counter[str] = Counter()
        self._scratch = {
            name: f"output {slot} of {op.type}"
            for op in graph.blocks[0]
            if (reading := reading_of(op.type))
            for slot in op.outputs.keys() - reading.outputs
            for name in op.outputs[slot]
        }
        self._weights = set(graph.weights)
        self._changing = [name for name in graph.weights if self._writes_left[name]]
        self._unknown: set[str] = set()
        """Variables behind an op that could not be read. Errors that they cause are not reported."""
        self._errors = Tally()
        self._contradicted: set[str] = set()
        self._warnings: dict[Operand, Problem] = {}

    def read(self, weights: Mapping[str, NDArray[Any]]) -> Program:
        program, main = self._program, self._graph.blocks[0]
        settle_squeezes(self._graph)
        fetched: list[tuple[int, Operand]] = []
        with self._builder.edit() as edit, remembering_sizes(self._changing), reading_version(self._graph.version):
            self._declare_feeds(sorted((op for op in main if op.type == _FEED), key=_column))
            self._declare_weights(weights)
            for index, op in enumerate(main):
                place = f"blocks[0].ops[{index}]"
                if op.type == _FETCH:
                    fetched += [(_column(op), value) for value in self._fetch(op, place)]
                elif op.type != _FEED:
                    self._read_op(op, place)
            outputs = [value for _, value in sorted(fetched, key=lambda pair: pair[0])]
            if self._changing and not self._errors:
                outputs = self._with_updates(edit, outputs)
            self._drop_folded_sizes(edit, outputs)
        for number, block in enumerate(self._graph.blocks[1:], start=1):
            for index, op in enumerate(block):
                self._check_support(op, f"blocks[{number}].ops[{index}]")
        program.fetch_names = [value.name for value in outputs]
        return program

    def problems(self) -> list[Problem]:
        kept = self._program.global_block().vars
        return self._errors.problems() + [problem for value, problem in self._warnings.items() if value.name in kept]

    def _declare_feeds(self, feeds: list[LegacyOp]) -> None:
        for name in (name for op in feeds for name in _written(op)):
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

    def _fetch(self, op: LegacyOp, place: str) -> list[Operand]:
        try:
            return [self._value(name) for name in op.inputs.get("X", ())]
        except OpdefError as error:
            if self._unknown.isdisjoint(_read(op)):
                self._errors.report(place, f"{op.type}: {error.message}", type(error))
            return []

    def _value(self, name: str) -> Operand:
        if name in self._values:
            return self._values[name]
        if name in self._scratch:
            raise UnimplementedError(f"it reads {self._scratch[name]}, which is not supported")
        raise NotFoundError(f"it reads {name!r}, which no earlier op writes")

    def _check_support(self, op: LegacyOp, place: str) -> Reading | None:
        if reading := reading_of(op.type):
            objections = [f"{op.type}: {why}" for why in reading.objections(op.inputs, attrs_that_matter(op, reading))]
        else:
            kind = "control flow" if "sub_block" in op.attrs else "op"
            objections = [f"{kind} {op.type!r} is not supported"]
        for objection in objections:
            self._errors.report(place, objection)
        return None if objections else reading

    def _read_op(self, op: LegacyOp, place: str) -> None:
        doubtful = not self._unknown.isdisjoint(_read(op))
        if reading := self._check_support(op, place):
            origin = FileOrigin.of(self._path, f"{place} ({op.type})")
            try:
                with self._builder.edit() as edit, building(self._builder, origin):
                    self._translate(op, reading, place, edit)
            except OpdefError as error:
                if not doubtful:
                    self._errors.report(place, f"{op.type}: {error.message}", type(error))
            else:
                if not doubtful:
                    return
        self._unknown.update(_written(op))

    def _translate(self, op: LegacyOp, reading: Reading, place: str, edit: Edit) -> None:
        inputs = {
            slot: list(map(self._value, names)) if reading.inputs[slot][1] else self._value(names[0])
            for slot, names in op.inputs.items()
        }
        results = reading.call(inputs, op.attrs)
        built = set(edit.ops)
        named: dict[Operand, str] = {}
        results = results if reading.outputs[1:] and isinstance(results, tuple | list) else [results]
        if len(results) != len(reading.outputs):
            raise InvalidArgumentError(f"its reader must return one result for each of {', '.join(reading.outputs)}")
        for slot, result in zip(reading.outputs, results, strict=True):
            names, values = op.outputs.get(slot, []), result if isinstance(result, list) else [result]
            if names and len(names) != len(values):
                raise InvalidArgumentError(f"output {slot} has {len(names)} variables, not {len(values)}")
            for name, value in zip(names, values, strict=False):
                if not isinstance(value, Operand):
                    raise InvalidArgumentError(f"its reader returned {type(value).__name__} for {slot}, not a tensor")
                if name in self._weights and value.meta != self._program.var(name).meta:
                    old = self._program.var(name).meta
                    raise UnimplementedError(f"changing weight {name!r} from {old} to {value.meta} is not supported")
                is_own = value not in named and (value.producer in built or self._is_new_constant(value))
                named[value if is_own else ops.match_shape(value, value)] = name
        self._name(edit, named, next(iter(named.values()), op.type))
        for value, name in named.items():
            self._values[name] = value
            self._compare(name, place, inherited=not self._contradicted.isdisjoint(_read(op)))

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
            self._writes_left[name] -= 1
            if not self._writes_left[name] and name not in self._weights:
                edit.rename(value, name)

    def _spare_name(self, stem: str) -> str:
        while (name := f"{stem}@{self._spare_numbers[stem]}") in self._taken:
            self._spare_numbers[stem] += 1
        self._taken.add(name)
        return name

    def _compare(self, name: str, place: str, inherited: bool = False) -> None:
        declared, value = self._graph.declared.get(name), self._values[name]
        if declared is None or self._writes_left[name] or self._unknown:
            return
        known = tuple(
            inferred if dim == UNKNOWN else dim for dim, inferred in zip(declared.shape, value.shape, strict=False)
        )
        if declared.dtype != value.dtype or declared.ndim != value.ndim or unify_shapes(known, value.shape) is None:
            self._contradicted.add(name)
            if not inherited:
                message = f"{name!r} is declared as {declared}, but it is {value.meta}"
                self._warnings[value] = Problem(place, message, "warning")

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


def _read(op: LegacyOp) -> Iterator[str]:
    return (name for names in op.inputs.values() for name in names)


def _written(op: LegacyOp) -> list[str]:
    """The variables that get a value. Scratch outputs, such as batch_norm's second name for Mean, do not."""
    slots = reading.outputs if (reading := reading_of(op.type)) else op.outputs
    return [name for slot in slots for name in op.outputs.get(slot, ())]
