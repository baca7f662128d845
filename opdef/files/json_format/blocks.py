"""Reads a block into a program, and finds all its problems in one pass.

A variable is in the program only if its shape and dtype are known. Whatever reads one that is not is
checked against its schema but not inferred, which is how one cause gives one problem.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opdef.core import limits, registry
from opdef.core.attr_types import dim_names
from opdef.core.closed import Graph
from opdef.core.context import as_opdef_error
from opdef.core.dims import is_symbol, names_in, provably_differ
from opdef.core.errors import NotFoundError, OpdefError, ResourceExhaustedError
from opdef.core.inference import Described, infer
from opdef.core.late_dims import late_names, read_sizes, with_sizes
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.core.operand import Operand
from opdef.core.slots import Slots
from opdef.files.json_format.document import VarEntry
from opdef.files.json_format.leaves import Leaves, declared, has_value
from opdef.files.json_format.nodes import CheckedNode, check_node, unchecked
from opdef.files.json_format.ordering import in_running_order
from opdef.files.json_format.outline import BlockOutline, Outline
from opdef.files.json_format.report import Place, Report, format_place
from opdef.files.problems import FileOrigin
from opdef.graph.program import Program, builder_for
from opdef.graph.variable import Kind

_IMPORT_ADVICE = "If it is your own, first import the module that declares it (--import on the command line)"
_IMPORT_ADVICE = "If it is your own, first import the module that declares it (--import on the command line)"


class _Value(NamedTuple):
    name: str
    meta: TensorMeta


class _File(NamedTuple):
    """What the readers of all blocks share."""

    path: Path
    leaves: Leaves
    report: Report
    unread: dict[int, BlockOutline]


def read_blocks(path: Path, outline: Outline, leaves: Leaves, report: Report) -> Program:
    file = _File(path, leaves, report, dict(enumerate(outline.blocks)))
    program = _Reader(file, file.unread.pop(0), frozenset(), 0).read()
    # A faulty op may be the one that was meant to hold it.
    for index in () if report.error_count else file.unread:
        report.add(("blocks", index), 'no op holds this block; name it in the "bodies" of one, or remove it')
    return program


class _Reader:
    def __init__(self, file: _File, outline: BlockOutline, outer_dims: frozenset[str], depth: int) -> None:
        self._file, self._path, self._report = file, file.path, file.report
        self._outline = outline
        self._depth = depth
        self._program = Program()
        self._block = builder_for(self._program)
        self._block.outer_dims = outer_dims
        self._entries: dict[str, VarEntry] = {}
        self._places: dict[str, Place] = {}
        self._kinds: dict[str, Kind] = {}
        self._writers: dict[str, CheckedNode] = {}
        self._ambiguous: set[str] = set()
        """Names defined twice, of which a reader may mean either."""
        self._disputed: dict[str, TensorMeta] = {}
        """What was declared, for results that inference contradicts."""
        self._missing_dims: set[str] = set()
        self._leaf_dims: set[str] = set()

    def read(self) -> Program:
        nodes = list(self._checked_nodes())
        self._find_definitions(nodes)
        self._check_references(nodes)
        dims = names_in(dim for entry in self._entries.values() for dim in entry.shape or ())
        with self._block.reserving({*self._kinds, *dims}):
            for name in self._leaf_names():
                self._file.leaves.declare(self._block, self._places[name], self._entries[name], self._kinds[name])
                self._leaf_dims |= names_in(self._entries[name].shape or ())
            for node in in_running_order(nodes, self._writers, self._report):
                if not (self._read_bodies(node) and self._append(node)):
                    self._assume_declared(node)
        self._program.fetch_names = list(self._outline.fetch)
        return self._program

    def _read_bodies(self, node: CheckedNode) -> bool:
        """Put the node's graphs among its attrs, and say whether all could be read."""
        for name, index in node.bodies.items():
            place = (*node.place, "bodies", name)
            if index not in self._file.unread:
                self._report.add(
                    place, f"there is no block {index} that is free; each belongs to one op", NotFoundError
                )
            elif self._depth == limits.MAX_BODY_DEPTH:
                message = f"bodies may be nested at most {limits.MAX_BODY_DEPTH} levels deep"
                self._report.add(place, message, ResourceExhaustedError)
            else:
                dims = self._block.outer_dims.union(self._block.dim_sources, self._leaf_dims)
                if graph := _Reader(self._file, self._file.unread.pop(index), dims, self._depth + 1)._as_body():
                    node.attrs[name] = graph
        return node.bodies.keys() <= node.attrs.keys()

    def _as_body(self) -> Graph | None:
        errors_before = self._report.error_count
        program = self.read()
        for name in (name for name in self._entries if self._kinds[name] == "parameter"):
            self._report.add(
                self._places[name], f"a body has no parameters; make {name!r} data, and let the op capture it"
            )
        if self._report.error_count > errors_before or not self._outline.has_every_op:
            return None
        try:
            return Graph.between(*([*map(program.var, names)] for names in (program.feed_names, program.fetch_names)))
        except OpdefError as error:
            # Otherwise it only follows from an entry that could not be read.
            if not errors_before:
                self._report.add(self._outline.place, error.message, type(error))
            return None

    def _checked_nodes(self) -> Iterator[CheckedNode]:
        unreported = Counter(entry.type for entry in self._outline.ops.values())
        offered = [schema.type for schema in registry.all_ops() if not schema.traits.internal]
        for place, entry in self._outline.ops.items():
            if schema := registry.look_up_marked(entry.type, entry.builtin):
                yield check_node(place, entry, schema, self._report)
                continue
            if count := unreported.pop(entry.type, 0):
                hint = (self._report.suggestion(entry.type, offered) if entry.builtin is None else "") or "."
                advice = "It is built into a later release: upgrade opdef" if entry.builtin else _IMPORT_ADVICE
                whose = " of your own" if entry.builtin is False else ""
                self._report.add(
                    (*place, "type"),
                    f"there is no op {entry.type!r}{whose}{f' ({count} nodes)' if count > 1 else ''}{hint} {advice}",
                    NotFoundError,
                )
            yield unchecked(place, entry)

    def _find_definitions(self, nodes: list[CheckedNode]) -> None:
        written = {name for node in nodes for name in node.written_names}
        fed = set(self._outline.feed or ())
        for place, entry in self._outline.vars.items():
            name = entry.name
            if name in self._entries:
                self._report.add(place, f"{name!r} is declared twice, first at {format_place(self._places[name])}")
                self._ambiguous.add(name)
                continue
            self._entries[name], self._places[name] = entry, place
            is_result = name not in fed and (name in written or name in self._report.doubtful)
            self._kinds[name] = entry.kind or ("constant" if has_value(entry) else "result" if is_result else "data")
            if entry.kind == "result" and has_value(entry):
                self._report.add(place, f"result {name!r} is computed, and so cannot have a value")
        for node in nodes:
            for slot, names in node.outputs.items():
                for name in names:
                    kind = self._kinds.setdefault(name, "result")
                    if kind == "result" and name not in self._writers:
                        self._writers[name] = node
                        continue
                    first = f"written by {format_place(self._writers[name].place)}" if kind == "result" else kind
                    self._report.add(
                        (*node.place, "outputs", slot),
                        f"{name!r} is written twice: it is {'a ' * (kind in ('constant', 'parameter'))}{first} "
                        "already; give this output a name of its own",
                    )
                    self._ambiguous.add(name)

    def _check_references(self, nodes: list[CheckedNode]) -> None:
        """Report each name that leads nowhere, once."""
        defined = {name: None for name, kind in self._kinds.items() if kind != "result" or name in self._writers}
        uses: list[tuple[Place, str]] = [
            ((*node.place, "inputs", slot), name)
            for node in nodes
            for slot, names in node.inputs.items()
            for name in names
            if name not in defined
        ]
        uses += [((*self._outline.place, "fetch", index), name) for index, name in enumerate(self._outline.fetch)]
        uses += [((*self._outline.place, "feed", index), name) for index, name in enumerate(self._outline.feed or ())]
        uses += [(place, name) for name, place in self._places.items() if name not in defined]
        settled = defined.keys() | self._report.doubtful
        if self._ambiguous or not self._outline.has_every_op:
            # The faulty op may be the one that was meant to write a declared result.
            settled |= self._kinds.keys()
        for place, name in uses:
            if name not in settled:
                fact = f"no op writes the result {name!r}" if name in self._kinds else f"there is no variable {name!r}"
                self._report.add(place, fact + self._report.suggestion(name, defined), NotFoundError)
                settled.add(name)

    def _leaf_names(self) -> list[str]:
        """In the order of the file, but with the data in the order of "feed"."""
        names = [name for name in self._entries if self._kinds[name] != "result"]
        data, feed = [name for name in names if self._kinds[name] == "data"], self._outline.feed
        if feed is None or not all(name in self._kinds for name in feed):
            return names
        if sorted(feed) != sorted(data):
            if self._report.doubtful.isdisjoint(set(feed) ^ set(data)):
                self._report.add(
                    (*self._outline.place, "feed"), f"it must list each data variable once: {data}, not {feed}"
                )
            return names
        in_feed_order = iter(feed)
        return [next(in_feed_order) if self._kinds[name] == "data" else name for name in names]

    def _append(self, node: CheckedNode) -> bool:
        """Add the node to the program, if enough is known to infer it and it is right."""
        schema, variables = node.schema, self._block.vars
        if not schema or not all(map(variables.__contains__, node.read_names)):
            return False
        if self._ambiguous and not self._ambiguous.isdisjoint([*node.read_names, *node.written_names]):
            return False
        if node.attrs and not self._dims_have_sizes(node):
            return False
        operands: Slots[Operand] = tuple(
            [tuple([variables[name] for name in node.inputs.get(s.name, ())]) for s in schema.inputs]
        )
        try:
            for _, body in schema.bodies:
                operands = body.recovered(schema, operands, node.attrs)
            metas = self._inferred(node, operands)
            contradictions = self._contradictions(node, metas)
            if contradictions and self._agrees_with_declared_inputs(node):
                return False
            line = self._report.line_of(node.place)
            origin = FileOrigin.of(
                self._path, format_place(node.place), line, node.entry.gradient_of, node.entry.ties_settled
            )
            outputs = {schema.output_index(slot): names for slot, names in node.outputs.items()}
            self._block.append(schema, operands, node.attrs, metas, outputs, origin)
        except Exception as error:
            if not self._agrees_with_declared_inputs(node):
                failure = as_opdef_error(error, "its InferShape function")
                self._report.add(node.place, f"{schema.type}: {failure.message}", type(failure))
            return False
        if contradictions:
            self._report_contradictions(node, contradictions)
        return True

    def _dims_have_sizes(self, node: CheckedNode) -> bool:
        missing = {name for name in dim_names(tuple(node.attrs.values())) if not self._block.has_dim(name)}
        for name in sorted(missing - self._missing_dims):
            # The dim may belong to a variable that an earlier problem kept out of the program.
            if name not in self._report.doubtful and name not in self._leaf_dims:
                hint = self._report.suggestion(name, self._block.dim_sources)
                message = f"{node.entry.type}: no variable has a dim called {name!r}{hint}"
                self._report.add((*node.place, "attrs"), message, NotFoundError)
        self._missing_dims |= missing
        return not missing

    def _inferred(self, node: CheckedNode, inputs: Slots[Described]) -> Slots[TensorMeta]:
        """The node's outputs, with the declared dims where inference knows none."""
        assert node.schema is not None
        metas = infer(node.schema, inputs, node.attrs)
        if node.schema.has_sizes_from_values:
            metas = self._with_declared_names(node, metas)
        if not any(UNKNOWN in meta.shape for group in metas for meta in group):
            return metas
        groups = list(map(list, metas))
        for slot, group in zip(node.schema.outputs, groups, strict=True):
            for index, (name, meta) in enumerate(zip(node.outputs.get(slot.name, ()), group, strict=False)):
                shape = self._entries[name].shape if name in self._entries else None
                if UNKNOWN in meta.shape and shape is not None and len(shape) == meta.ndim:
                    dims = tuple(b if a == UNKNOWN else a for a, b in zip(meta.shape, shape, strict=True))
                    group[index] = TensorMeta(dims, meta.dtype)
        return tuple(map(tuple, groups))

    def _with_declared_names(self, node: CheckedNode, metas: Slots[TensorMeta]) -> Slots[TensorMeta]:
        """Later attrs know a dim that depends on values by the name that the file gives it."""
        assert node.schema is not None
        sizes = read_sizes(
            (meta.shape, self._entries[name].shape or ())
            for slot, group in zip(node.schema.outputs, metas, strict=True)
            for name, meta in zip(node.outputs.get(slot.name, ()), group, strict=False)
            if name in self._entries
        )
        return with_sizes(metas, {name: sizes[name] for name in late_names(metas) if is_symbol(sizes.get(name, 0))})

    def _contradictions(self, node: CheckedNode, metas: Slots[TensorMeta]) -> dict[str, TensorMeta]:
        assert node.schema is not None
        return {
            name: meta
            for slot, group in zip(node.schema.outputs, metas, strict=True)
            for name, meta in zip(node.outputs.get(slot.name, ()), group, strict=False)
            if name in self._entries and _contradicts(self._entries[name], meta)
        }

    def _agrees_with_declared_inputs(self, node: CheckedNode) -> bool:
        """Whether the node's fault only follows from a contradiction that is reported already."""
        if self._disputed.keys().isdisjoint(node.read_names):
            return False
        assert node.schema is not None
        inputs = tuple(
            tuple(_Value(n, self._disputed.get(n) or self._block.vars[n].meta) for n in node.inputs.get(slot.name, ()))
            for slot in node.schema.inputs
        )
        try:
            return not self._contradictions(node, self._inferred(node, inputs))
        except Exception:
            return False

    def _report_contradictions(self, node: CheckedNode, inferred: dict[str, TensorMeta]) -> None:
        facts = []
        for name, meta in inferred.items():
            entry = self._entries[name]
            facts.append(f"{name!r} is declared as {declared(entry)}, but {node.entry.type} gives {meta}")
            shape = meta.shape if entry.shape is None or UNKNOWN in entry.shape else entry.shape
            self._disputed[name] = TensorMeta(shape, meta.dtype if entry.dtype is None else entry.dtype)
        self._report.add(self._places[next(iter(inferred))], "; ".join(facts))

    def _assume_declared(self, node: CheckedNode) -> None:
        """Let the checking go on behind a faulty node, as far as the file declares its outputs."""
        for name in node.written_names:
            entry = self._entries.get(name)
            if entry and entry.shape is not None and entry.dtype is not None and name not in self._block.vars:
                self._block.declare(name, TensorMeta(entry.shape, entry.dtype), "result")


def _contradicts(entry: VarEntry, meta: TensorMeta) -> bool:
    if entry.dtype is not None and entry.dtype != meta.dtype:
        return True
    if entry.shape is None or entry.shape == meta.shape:
        return False
    pairs = zip(entry.shape, meta.shape, strict=False)
    return len(entry.shape) != meta.ndim or any(UNKNOWN not in dims and provably_differ(*dims) for dims in pairs)
