"""Reads ops by their table entries, and the ops that hold blocks as loops and branches."""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from opdef import ops
from opdef.core.bodies import Closure
from opdef.core.call import builder_of
from opdef.core.closed import Parameter
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError, UnimplementedError
from opdef.core.meta import TensorMeta
from opdef.core.node import building
from opdef.core.operand import Operand
from opdef.files.problems import FileOrigin
from opdef.interop.paddle.flow import CONDITIONS, Flow, blocks_of
from opdef.interop.paddle.graph import LegacyGraph, LegacyOp
from opdef.interop.paddle.rules import attrs_that_matter, reading_of
from opdef.interop.paddle.table.branches import as_carry, as_flag, before_a_loop, either
from opdef.interop.reading import Tally
from opdef.interop.stand_in import stand_in

Values: TypeAlias = MutableMapping[str, Operand]
"""The latest value of each of the file's variables, which may be written more than once."""
_NOT_A_TENSOR = TensorMeta((0,), np.dtype("float32"))
"""How a picture shows a tensor array, or another kind of variable that only unsupported ops take."""


class BlockReader:
    def __init__(self, graph: LegacyGraph, path: Path) -> None:
        self._graph, self._path = graph, path
        self.flow = Flow(graph)
        self.errors = Tally()
        self.unknown: set[str] = set()
        """Variables behind an op that could not be read. Errors that they cause are not reported."""
        self._weights = set(graph.weights)
        self._scratch = {
            name: f"output {slot} of {op.type}"
            for block in graph.blocks
            for op in block
            if (reading := reading_of(op.type))
            for slot in op.outputs.keys() - reading.outputs
            for name in op.outputs[slot]
        }

    def value(self, values: Values, name: str) -> Operand:
        if name in values:
            return values[name]
        if name in self._scratch:
            raise UnimplementedError(f"it reads {self._scratch[name]}, which is not supported")
        raise NotFoundError(f"it reads {name!r}, which no earlier op writes")

    def report(self, op: LegacyOp, error: OpdefError) -> None:
        if not self._is_doubtful(op):
            self.errors.report(op.place, f"{op.type}: {error.message}", type(error))

    def _is_doubtful(self, op: LegacyOp) -> bool:
        """Whether it depends on an op that could not be read, or holds one."""
        if not self.unknown:
            return False
        return not self.unknown.isdisjoint(self.flow.read(op) + (self.flow.written(op) if blocks_of(op) else []))

    def is_supported(self, op: LegacyOp) -> bool:
        """If not, the reasons are reported."""
        if blocks_of(op):
            count = len(op.inputs.get(CONDITIONS[op.type], ()))
            objections = [f"{op.type}: it has {count} conditions"] if count != 1 else []
            if op.type != "while" and not op.attrs.get("is_scalar_condition"):
                objections.append(f"{op.type}: a condition on sequences is not supported")
        elif reading := reading_of(op.type):
            objections = [f"{op.type}: {why}" for why in reading.objections(op.inputs, attrs_that_matter(op, reading))]
        else:
            objections = [f"{'control flow' if 'sub_block' in op.attrs else 'op'} {op.type!r} is not supported"]
        for objection in objections:
            self.errors.report(op.place, objection)
        return not objections

    def results_of(self, op: LegacyOp, values: Values, attempt: Callable[[], Any] = contextlib.nullcontext) -> Values:
        """What the op writes. If it cannot be read, `attempt` undoes what was built, and a stand-in takes its place."""
        with building(builder_of([]), FileOrigin.of(self._path, f"{op.place} ({op.type})")):
            if not self.is_supported(op):
                return self._stand_in(op, values, True)
            try:
                with attempt():
                    results = self._built(op, values)
            except OpdefError as error:
                self.report(op, error)
                return self._stand_in(op, values, not self._is_doubtful(op))
            if self._is_doubtful(op):
                self.unknown.update(results)
            return results

    def _stand_in(self, op: LegacyOp, values: Values, is_to_blame: bool) -> Values:
        self.unknown.update(names := self.flow.written(op))
        declared = [self._graph.declared.get(name, _NOT_A_TENSOR) for name in names]
        operands = [values[name] for name in dict.fromkeys(self.flow.read(op)) if name in values]
        with contextlib.suppress(OpdefError):
            return dict(zip(names, stand_in(op.type, operands, declared, is_to_blame), strict=True))
        return {}

    def _built(self, op: LegacyOp, values: Values) -> Values:
        if not blocks_of(op):
            results = self._by_entry(op, values)
        else:
            results = (self._loop if op.type == "while" else self._branch)(op, values)
        for name in self._weights.intersection(results):
            if (new := results[name].meta) != values[name].meta:
                raise UnimplementedError(f"changing weight {name!r} from {values[name].meta} to {new} is not supported")
        return results

    def _by_entry(self, op: LegacyOp, values: Values) -> Values:
        reading = reading_of(op.type)
        assert reading is not None
        given = {slot: [self.value(values, name) for name in names] for slot, names in op.inputs.items()}
        results = reading.call({slot: x if reading.inputs[slot][1] else x[0] for slot, x in given.items()}, op.attrs)
        results = results if reading.outputs[1:] and isinstance(results, tuple | list) else [results]
        if len(results) != len(reading.outputs):
            raise InvalidArgumentError(f"its reader must return one result for each of {', '.join(reading.outputs)}")
        named = {}
        for slot, result in zip(reading.outputs, results, strict=True):
            names, group = op.outputs.get(slot, []), result if isinstance(result, list) else [result]
            if names and len(names) != len(group):
                raise InvalidArgumentError(f"output {slot} has {len(names)} variables, not {len(group)}")
            for name, value in zip(names, group, strict=False):
                if not isinstance(value, Operand):
                    raise InvalidArgumentError(f"its reader returned {type(value).__name__} for {slot}, not a tensor")
                named[name] = value
        return named

    def _after(self, block: int | None, values: Values, names: Sequence[str]) -> Values:
        """Those of the variables that have a value once the block has run."""
        inner = ChainMap({}, values)
        for op in () if block is None else self._graph.blocks[block]:
            inner.update(self.results_of(op, inner))
        own = () if block is None else self._graph.local.get(block, ())
        seen = {name: values if name in own else inner for name in names}
        return {name: scope[name] for name, scope in seen.items() if name in scope}

    def _branch(self, op: LegacyOp, values: Values) -> Values:
        flag, names = as_flag(self.value(values, op.inputs["Cond"][0])), self.flow.outlasting(op)
        taken, other = (functools.partial(self._after, block, values, names) for block in [*blocks_of(op), None][:2])
        return either(flag, taken, other)

    def _loop(self, op: LegacyOp, values: Values) -> Values:
        (block,), (flag,) = blocks_of(op), op.inputs["Condition"]
        needed = self.flow.carried(block)
        carried = [*dict.fromkeys([flag, *(x for x in self.flow.written(op) if x in needed and x in values)])]
        names = [*dict.fromkeys([*carried, *self.flow.outlasting(op)])]

        def block_on(*state: Operand) -> list[Operand]:
            after = self._after(block, ChainMap(dict(zip(carried, state, strict=True)), values), names)
            return [self.value(after, name) for name in names]

        first = [self.value(values, name) for name in carried]
        body = Closure.of(block_on, [Parameter(name, x.meta) for name, x in zip(carried, first, strict=True)])
        after_a_step = dict(zip(names, body.graph.infer([x.meta for x in (*first, *body.captured)]), strict=True))
        first += [before_a_loop(name, values.get(name), after_a_step[name]) for name in names[len(carried) :]]

        def step(*state: Operand) -> list[Operand]:
            return list(map(as_carry, names, body.apply(state[: len(carried)]), state))

        return dict(zip(names, ops.while_loop(first, lambda flag, *_: as_flag(flag), step).carry, strict=True))
