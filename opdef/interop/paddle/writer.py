"""Writes a program as a legacy model, by replaying it into a builder that emits legacy ops."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from opdef.core import limits
from opdef.core.dims import DimLike
from opdef.core.dtypes import DType
from opdef.core.errors import (
    InvalidArgumentError,
    OpdefError,
    PreconditionNotMetError,
    ResourceExhaustedError,
)
from opdef.core.limits import check_op_count
from opdef.core.meta import TensorMeta, is_concrete
from opdef.core.node import building, updates_behind
from opdef.core.operand import Operand
from opdef.files.disk import too_large
from opdef.files.entries import ForeignOp
from opdef.files.sharing import replace_pair
from opdef.graph.program import Program
from opdef.interop.paddle.codes import code_of
from opdef.interop.paddle.emitted import Emitted, add_block, pruned
from opdef.interop.paddle.flow import CONDITIONS
from opdef.interop.paddle.format import FRAMEWORK, WEIGHTS_SUFFIX, is_graph
from opdef.interop.paddle.graph import LegacyGraph, LegacyOp, serialize_graph
from opdef.interop.paddle.table import WRITINGS, inline_constant
from opdef.interop.paddle.weights import write_record
from opdef.interop.writing import ForeignWriter


def write_model(program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]) -> None:
    if not fetch_names:
        raise InvalidArgumentError(f"cannot save {path}: a Paddle model needs outputs; pass fetch_list=[...]")
    writer = Writer(program, values)
    try:
        graph, weights = writer.translate([program.var(name) for name in fetch_names])
        check_op_count(sum(map(len, graph.blocks)))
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

    if weights and weights_path.is_file() and is_graph(other := path.with_suffix(".json")) and other != path:
        write_weights(new := io.BytesIO())
        if new.getvalue() != weights_path.read_bytes():
            raise PreconditionNotMetError(
                f"cannot save {path}: that would change {weights_path.name}, which {other.name} needs as it is; "
                "choose another name or folder"
            )
    replace_pair(path, serialized, weights_path, write_weights if weights else None)


class Writer(ForeignWriter):
    framework, title, form = FRAMEWORK, "legacy Paddle", "legacy form"
    table = WRITINGS
    size_dtype = np.dtype("int32")

    def __init__(self, program: Program, values: Mapping[str, NDArray[Any]]) -> None:
        super().__init__(program, values)
        self._emitted: list[Emitted] = []

    def check_dtype(self, dtype: DType) -> None:
        code_of(dtype)

    def size_along(self, tensor: Operand, axis: int) -> Operand:
        return self.op("shape", {"Input": tensor}, TensorMeta((tensor.ndim,), self.size_dtype))[axis : axis + 1]

    def foreign_op(self, op: ForeignOp) -> Any:
        return self.finish(op.type, op.inputs, " ".join(op.outputs), **op.attrs)

    def append(self, legacy: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any], /, **attrs: Any) -> None:
        """Add a legacy op. Each slot has an operand, a list of them, or None."""
        slots = (
            {slot: given if isinstance(given, list) else [given] for slot, given in side.items() if given is not None}
            for side in (inputs, outputs)
        )
        self._emitted.append(Emitted(legacy, next(slots), next(slots), attrs))

    def op(
        self, legacy: str, inputs: Mapping[str, Any], meta: TensorMeta, slot: str = "Out", /, **attrs: Any
    ) -> Operand:
        """Add a legacy op with one result."""
        result = self.temporary(meta)
        self.append(legacy, inputs, {slot: result}, **attrs)
        return result

    def finish(self, legacy: str, inputs: Mapping[str, Any], slots: str = "Out", /, **attrs: Any) -> Any:
        """Add a legacy op whose first `slots` are the native op's results. Further slots are scratch."""
        metas = [group[0] for group in self.results]
        scratch = TensorMeta((), metas[0].dtype)
        pairs = itertools.zip_longest(slots.split(), metas, fillvalue=scratch)
        outputs = {str(slot): self.temporary(meta) for slot, meta in pairs}
        self.append(legacy, inputs, outputs, **attrs)
        results = tuple(outputs.values())[: len(metas)]
        return results if len(metas) > 1 else results[0]

    @contextlib.contextmanager
    def block(self, legacy: str, condition: Operand, written: list[Operand], /, **attrs: Any) -> Iterator[None]:
        """Add a legacy op that holds what is written meanwhile. Of that, only `written` is seen outside it."""
        outer, self._emitted = self._emitted, []
        try:
            with self.inner_scope():
                yield
            outer.append(Emitted(legacy, {CONDITIONS[legacy]: [condition]}, {"Out": written}, attrs, self._emitted))
        finally:
            self._emitted = outer

    def copy(self, value: Operand) -> Operand:
        return self.op("assign", {"X": value}, value.meta)

    def assign(self, values: Sequence[Operand], targets: Sequence[Operand]) -> None:
        for value, target in zip(values, targets, strict=True):
            self.append("assign", {"X": value}, {"Out": target})

    def sizes(self, dims: Sequence[DimLike]) -> list[Operand] | None:
        """One int32 tensor for each dim, or None if all are known and fit in an attr."""
        return None if is_concrete(tuple(dims)) else [self.size(dim) for dim in dims]

    def translate(self, fetches: Sequence[Operand]) -> tuple[LegacyGraph, dict[str, NDArray[Any]]]:
        feeds = self.replay_up_to(fetches)
        with building(self):
            updates = {
                self._replay.value_of(old): self._replay.value_of(new) for old, new in updates_behind(fetches).items()
            }
            results = {fetch: self._under_own_name(fetch) for fetch in dict.fromkeys(fetches)}
        # Paddle changes a weight in place, so that comes last, and what is read after it is read from a copy.
        copies = {old: self.copy(old) for old in updates}
        self.assign([copies.get(new, new) for new in updates.values()], list(updates))
        return self._graph(feeds, [copies.get(results[fetch], results[fetch]) for fetch in fetches], list(updates))

    def _under_own_name(self, variable: Operand) -> Operand:
        value = self._replay.value_of(variable)
        if value.name != variable.name:
            value = self.copy(value)
            value._name = variable.name
        return value

    def constant(self, array: NDArray[Any]) -> Operand:
        constant = super().constant(array)
        if not inline_constant(self, constant):
            self.weights[constant] = array
        return constant

    def _graph(
        self, feeds: list[Operand], fetches: list[Operand], updated: list[Operand]
    ) -> tuple[LegacyGraph, dict[str, NDArray[Any]]]:
        """The ops that the fetches and the weights' new values need, between the feeds and the fetches."""
        needed = dict.fromkeys([*fetches, *updated])
        body = pruned(self._emitted, needed, self.weights.keys())
        declared = {value.name: value.meta for value in needed}
        for reserved in declared.keys() & {"feed", "fetch"}:
            raise InvalidArgumentError(f"Paddle keeps the variable name {reserved!r} for itself")
        used = [value for value in feeds if value in needed]
        first = [LegacyOp("feed", {"X": ["feed"]}, {"Out": [v.name]}, {"col": i}) for i, v in enumerate(used)]
        last = [LegacyOp("fetch", {"X": [v.name]}, {"Out": ["fetch"]}, {"col": i}) for i, v in enumerate(fetches)]
        weights = {value.name: array for value, array in self.weights.items() if value in needed}
        graph = LegacyGraph([], dict(sorted(declared.items())), sorted(weights))
        add_block(graph, body)
        graph.blocks[0] = first + graph.blocks[0] + last
        return graph, {name: array for name, array in weights.items() if array is not None}
