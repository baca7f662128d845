"""Writes a program as a legacy model, by replaying it into a builder that emits legacy ops."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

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
from opdef.interop.paddle.format import FRAMEWORK, WEIGHTS_SUFFIX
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


class Writer(ForeignWriter):
    framework, title, form = FRAMEWORK, "legacy Paddle", "legacy form"
    table = WRITINGS
    size_dtype = np.dtype("int32")

    def __init__(self, program: Program, values: Mapping[str, NDArray[Any]]) -> None:
        super().__init__(program, values)
        self._emitted: list[_Emitted] = []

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
        metas = [group[0] for group in self.results]
        scratch = TensorMeta((), metas[0].dtype)
        pairs = itertools.zip_longest(slots.split(), metas, fillvalue=scratch)
        outputs = {str(slot): self.temporary(meta) for slot, meta in pairs}
        self.append(legacy, inputs, outputs, **attrs)
        results = tuple(outputs.values())[: len(metas)]
        return results if len(metas) > 1 else results[0]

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
        constant = super().constant(array)
        if not inline_constant(self, constant):
            self.weights[constant] = array
        return constant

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
