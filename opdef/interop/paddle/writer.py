"""Writes a program as a legacy model, by replaying it into a builder that emits legacy ops."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdef import ops
from opdef.core import limits
from opdef.core.call import expand_composite, promoted
from opdef.core.dims import Atom, Dim, DimLike, symbol
from opdef.core.errors import (
    InvalidArgumentError,
    OpdefError,
    PreconditionNotMetError,
    ResourceExhaustedError,
    UnimplementedError,
)
from opdef.core.limits import check_op_count
from opdef.core.meta import TensorMeta, is_concrete
from opdef.core.node import Builder, ancestors, building, metas_of, updates_behind
from opdef.core.operand import Operand
from opdef.core.registry import table_key
from opdef.core.replay import Replay
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.files.disk import too_large
from opdef.files.entries import ForeignOp
from opdef.files.sharing import replace_pair
from opdef.graph.program import Program, builder_for
from opdef.interop.paddle.codes import code_of
from opdef.interop.paddle.format import FRAMEWORK, WEIGHTS_SUFFIX
from opdef.interop.paddle.graph import LegacyGraph, LegacyOp, serialize_graph
from opdef.interop.paddle.table import WRITINGS, inline_constant
from opdef.interop.paddle.weights import write_record

_SIZE = np.dtype("int32")


def write_model(program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]) -> None:
    if not fetch_names:
        raise InvalidArgumentError(f"cannot save {path}: a Paddle model needs outputs; pass fetch_list=[...]")
    writer = Writer(program, values)
    try:
        graph, weights = writer.translate([program.var(name) for name in fetch_names])
        check_op_count(len(graph.blocks[0]))
        serialized = serialize_graph(graph)
        if len(serialized) > limits.MAX_FILE_BYTES:
            raise too_large(len(serialized))
    except MemoryError:
        raise ResourceExhaustedError(f"cannot save {path}: its constants do not fit in memory") from None
    except OpdefError as error:
        raise type(error)(f"cannot save {path}: {error.message}") from None
    weights_path = path.with_suffix(WEIGHTS_SUFFIX)
    missing = [name for name in graph.weights if name not in weights]
    if missing and (weights or weights_path.exists()):
        why = "others have one" if weights else f"{weights_path.name} would be taken for their values"
        raise PreconditionNotMetError(f"cannot save {path}: parameters such as {missing[0]!r} have no value, and {why}")

    def write_weights(file: BinaryIO) -> None:
        for name in graph.weights:
            write_record(file, weights[name])

    replace_pair(path, serialized, weights_path, write_weights if weights else None)


class _Emitted(NamedTuple):
    type: str
    inputs: dict[str, list[Operand]]
    outputs: dict[str, list[Operand]]
    attrs: dict[str, Any]


class _Constant(Operand):
    __slots__ = ("array",)
    array: NDArray[Any]

    @property
    def constant_value(self) -> NDArray[Any]:
        return self.array


class _Translation(Replay):
    """Gives the written values the names of the program's variables, and notes where each dim can be read."""

    builder: Writer

    def __init__(self, writer: Writer, program: Program, values: Mapping[str, NDArray[Any]]) -> None:
        super().__init__(writer)
        self._program, self._given = program, values
        self._named: set[Operand] = set()

    def leaf(self, old: Operand) -> Operand:
        value = self.builder.temporary(old.meta) if old.constant_value is None else super().leaf(old)
        if self._program.var(old).kind == "parameter":
            self.builder.weights[value] = self._given.get(old.name)
        self.adopt(old, value)
        return value

    def adopt(self, old: Operand, new: Operand) -> None:
        self.values[old] = new
        if new not in self._named:
            self._named.add(new)
            new._name = old.name
        for axis, dim in enumerate(old.shape):
            if isinstance(dim, Dim):
                self.builder.holders.setdefault(dim, (new, axis))


class Writer(Builder):
    """What a table entry writes to. Native ops called on its operands are written by their own entries."""

    def __init__(self, program: Program, values: Mapping[str, NDArray[Any]]) -> None:
        super().__init__()
        self._program = program
        self._replay = _Translation(self, program, values)
        self._emitted: list[_Emitted] = []
        self.weights: dict[Operand, NDArray[Any] | None] = {}
        self._sizes: dict[DimLike, Operand] = {}
        self.holders: dict[DimLike, tuple[Operand, int]] = {}
        """For each symbolic dim, a tensor that has it, and where."""
        self._results: list[Slots[TensorMeta]] = []
        """The results of the native ops being written, the innermost last."""
        self._names = (name for n in itertools.count() if (name := f"tmp_{n}") not in program.global_block().vars)

    @property
    def result(self) -> TensorMeta:
        """The first result of the native op being written."""
        return self._results[-1][0][0]

    def temporary(self, meta: TensorMeta) -> Operand:
        return Operand(self, next(self._names), meta)

    def append(self, legacy: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any], /, **attrs: Any) -> None:
        """Add a legacy op. Each slot has an operand, a list of them, or None."""
        slots = (
            {slot: given if isinstance(given, list) else [given] for slot, given in side.items() if given is not None}
            for side in (inputs, outputs)
        )
        self._emitted.append(_Emitted(legacy, next(slots), next(slots), attrs))

    def op(
        self, legacy: str, inputs: Mapping[str, Any], meta: TensorMeta, slot: str = "Out", /, **attrs: Any
    ) -> Operand:
        """Add a legacy op with one result."""
        result = self.temporary(meta)
        self.append(legacy, inputs, {slot: result}, **attrs)
        return result

    def finish(self, legacy: str, inputs: Mapping[str, Any], slots: str = "Out", /, **attrs: Any) -> Any:
        """Add a legacy op whose first `slots` are the native op's results. Further slots are scratch."""
        metas = [group[0] for group in self._results[-1]]
        scratch = TensorMeta((), metas[0].dtype)
        pairs = itertools.zip_longest(slots.split(), metas, fillvalue=scratch)
        outputs = {str(slot): self.temporary(meta) for slot, meta in pairs}
        self.append(legacy, inputs, outputs, **attrs)
        results = tuple(outputs.values())[: len(metas)]
        return results if len(metas) > 1 else results[0]

    def sizes(self, dims: Sequence[DimLike]) -> list[Operand] | None:
        """One int32 tensor for each dim, or None if all are known and fit in an attr."""
        return None if is_concrete(tuple(dims)) else [self.size(dim) for dim in dims]

    def size(self, dim: DimLike) -> Operand:
        """A tensor of shape [1] that holds the size."""
        if dim not in self._sizes:
            self._sizes[dim] = self._compute_size(dim)
        return self._sizes[dim]

    def _compute_size(self, dim: DimLike) -> Operand:
        if isinstance(dim, int):
            if abs(dim) > np.iinfo(_SIZE).max:
                raise UnimplementedError(f"legacy Paddle computes sizes in 32 bits, which cannot hold {dim}")
            return self.constant(np.array([dim], _SIZE))
        if dim in self.holders:
            tensor, axis = self.holders[dim]
            return self.op("shape", {"Input": tensor}, TensorMeta((tensor.ndim,), _SIZE))[axis : axis + 1]
        terms = [
            functools.reduce(operator.mul, map(self._atom_size, factors), self.size(count))
            for factors, count in dim.terms.items()
        ]
        return functools.reduce(operator.add, terms)

    def _atom_size(self, atom: Atom) -> Operand:
        if atom.function is None:
            if symbol(atom.text) not in self.holders:
                raise UnimplementedError(f"no tensor has the dim {atom.text} by itself")
            return self.size(symbol(atom.text))
        combine = {"//": ops.floor_divide, "min": ops.minimum, "max": ops.maximum, "broadcast": _broadcast_sizes}
        return functools.reduce(combine[atom.function], map(self.size, atom.args))

    def translate(self, fetches: Sequence[Operand]) -> tuple[LegacyGraph, dict[str, NDArray[Any]]]:
        feeds = [self._replay.value_of(self._program.var(name)) for name in self._program.feed_names]
        refusals: Counter[str] = Counter()
        for node in ancestors(fetches, builder_for(self._program).dependencies):
            try:
                self._replay.add(node)
            except OpdefError as error:
                part = error.op_type not in (None, node.schema.type)
                reason = f"it needs {error.op_type}: {error.message}" if part else error.message
                refusals[f"{node.schema.type}: {reason}"] += 1
                self._replay.values.update({value: self.temporary(value.meta) for value in node.all_results()})
        if refusals:
            lines = [f"{reason} ({count} op{'s' * (count > 1)})" for reason, count in refusals.items()]
            raise UnimplementedError("\n  ".join(["these ops have no legacy form:", *lines]))
        with building(self):
            updates = {
                self._replay.value_of(old): self._replay.value_of(new) for old, new in updates_behind(fetches).items()
            }
            results = {fetch: self._under_own_name(fetch) for fetch in dict.fromkeys(fetches)}
        # Paddle changes a weight in place, so that comes last, and what is read after it is read from a copy.
        copies = {old: self._copy(old) for old in updates}
        return self._graph(
            feeds,
            [copies.get(results[fetch], results[fetch]) for fetch in fetches],
            {old: copies.get(new, new) for old, new in updates.items()},
        )

    def _copy(self, value: Operand) -> Operand:
        return self.op("assign", {"X": value}, value.meta)

    def _under_own_name(self, variable: Operand) -> Operand:
        value = self._replay.value_of(variable)
        if value.name != variable.name:
            value = self._copy(value)
            value._name = variable.name
        return value

    def constant(self, array: NDArray[Any]) -> Operand:
        constant = _Constant(self, next(self._names), TensorMeta(array.shape, array.dtype))
        constant.array = array
        if not inline_constant(self, constant):
            self.weights[constant] = array
        return constant

    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        for meta in itertools.chain(*metas):
            code_of(meta.dtype)
        operands = promoted(schema, operands)
        self._results.append(metas)
        try:
            written = self._by_entry(schema, schema.pack_inputs(operands), attrs)
        finally:
            self._results.pop()
        if written is not None:
            return schema.unpack_outputs(written, "its legacy form")
        # Beside a gradient rule, a composite may rely on knowing every size.
        shapes = [meta.shape for group in (*metas_of(operands), *metas) for meta in group]
        if schema.composite and (not schema.grad_maker or all(map(is_concrete, shapes))):
            return expand_composite(self, schema, operands, attrs, metas)
        raise UnimplementedError("legacy Paddle has no such op")

    def _by_entry(self, schema: OpSchema, inputs: list[Any], attrs: dict[str, Any]) -> Any:
        """The results by a user's entry or else by the table's, or None if neither writes the call."""
        written = schema.writers[FRAMEWORK](*inputs, **attrs) if FRAMEWORK in schema.writers else None
        if isinstance(written, ForeignOp):
            return self.finish(written.type, written.inputs, " ".join(written.outputs), **written.attrs)
        if written is None and table_key(schema) in WRITINGS:
            return WRITINGS[schema.type].write(self, *inputs, **attrs)
        return written

    def _graph(
        self, feeds: list[Operand], fetches: list[Operand], updates: Mapping[Operand, Operand]
    ) -> tuple[LegacyGraph, dict[str, NDArray[Any]]]:
        """The ops that the fetches and the weights' new values need, between the feeds and the fetches."""
        needed = dict.fromkeys([*fetches, *updates, *updates.values()])
        body = [LegacyOp("assign", {"X": [new.name]}, {"Out": [old.name]}) for old, new in updates.items()]
        for op in reversed(self._emitted):
            if any(value in needed for value in itertools.chain(*op.outputs.values()) if value not in self.weights):
                needed.update(dict.fromkeys(itertools.chain(*op.inputs.values(), *op.outputs.values())))
                inputs, outputs = ({s: [v.name for v in group] for s, group in side.items()} for side in op[1:3])
                body.append(LegacyOp(op.type, inputs, outputs, op.attrs))
        declared = {value.name: value.meta for value in needed}
        for reserved in declared.keys() & {"feed", "fetch"}:
            raise InvalidArgumentError(f"Paddle keeps the variable name {reserved!r} for itself")
        used = [value for value in feeds if value in needed]
        first = [LegacyOp("feed", {"X": ["feed"]}, {"Out": [v.name]}, {"col": i}) for i, v in enumerate(used)]
        last = [LegacyOp("fetch", {"X": [v.name]}, {"Out": ["fetch"]}, {"col": i}) for i, v in enumerate(fetches)]
        weights = {value.name: array for value, array in self.weights.items() if value in needed}
        graph = LegacyGraph([first + body[::-1] + last], dict(sorted(declared.items())), sorted(weights))
        return graph, {name: array for name, array in weights.items() if array is not None}


def _broadcast_sizes(a: Operand, b: Operand) -> Operand:
    return ops.maximum(a, b) * ops.minimum(ops.minimum(a, b), 1)
