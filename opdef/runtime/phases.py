"""Splits a run into *phases*, at each op whose results have sizes that depend on values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from opdef.core.attr_types import dim_names
from opdef.core.dims import names_in
from opdef.core.inference import infer
from opdef.core.late_dims import late_names
from opdef.core.node import Node, ancestors, updates_behind
from opdef.core.operand import Operand
from opdef.graph.program import Program, builder_for
from opdef.graph.variable import Variable


class Phase(NamedTuple):
    """Operators that are planned together, once the phases before them have run."""

    ops: list[Node]
    tells_sizes: bool
    """It is one op, whose results give sizes to dims."""
    reads: list[Variable]
    """The data that it uses, and the results of earlier phases whose values it needs."""
    results: list[Variable]
    updates: dict[Operand, Operand]
    dim_names: list[str]
    releases: list[Variable]
    """The results of this or earlier phases that no later phase reads."""


def split_into_phases(program: Program, fetches: Sequence[Variable]) -> list[Phase]:
    """No phases, if the feeds alone decide every size."""
    builder = builder_for(program)
    if not any(schema.has_sizes_from_values for schema in {op.schema for op in builder.ops}):
        return []
    ops = ancestors(fetches, builder.dependencies)
    tellers = set(filter(_tells_sizes, ops))
    if not tellers:
        return []
    runs: list[list[Node]] = [[]]
    for op in ops:
        if op in tellers:
            runs += [[op], []]
        else:
            runs[-1].append(op)
    updates = updates_behind(fetches)
    phases = [_phase(runs[-1], False, list(fetches), updates, set())]
    awaited = set(phases[0].reads)
    for run in filter(None, reversed(runs[:-1])):
        made = [value for op in run for value in op.all_results()]
        wanted = [value for value in made if value in awaited]
        if run[0] in tellers:
            wanted = list(dict.fromkeys([*wanted, *_with_new_dims(run[0])]))
        phases.append(_phase(run, run[0] in tellers, cast("list[Variable]", wanted), {}, awaited))
        awaited.update(phases[-1].reads)
    return phases[::-1]


def _tells_sizes(op: Node) -> bool:
    return op.schema.has_sizes_from_values and bool(late_names(infer(op.schema, op.operands, op.attrs)))


def _with_new_dims(op: Node) -> list[Operand]:
    """The results from which the sizes are read: those that the kernel always returns, and the first with each dim."""
    return [
        value
        for slot, group in zip(op.schema.outputs, op.results, strict=True)
        for value in group
        if not slot.optional or any(value.builder.dim_sources[name] is value for name in names_in(value.shape))
    ]


def _phase(
    run: list[Node], tells_sizes: bool, results: list[Variable], updates: dict[Operand, Operand], awaited: set[Variable]
) -> Phase:
    roots = [*results, *updates.values()]
    # Known zeros are made again, so that they are still known.
    used = [*roots, *(value for op in run for value in op.all_operands())]
    zeros = {value.producer for value in used if value.known_zero and value.producer and not value.producer.operands}
    ops = sorted(zeros.union(run), key=lambda op: op.serial)
    inside, needed = set(ops), set(roots)
    for op in reversed(ops):
        if not needed.isdisjoint(op.all_results()):
            needed.update(op.read_operands())
    reads = [
        value
        for value in cast("dict[Variable, None]", dict.fromkeys(used))
        if value.kind == "data" or (value.kind == "result" and value in needed and value.producer not in inside)
    ]
    shapes = [value.shape for value in (*used, *(value for op in ops for value in op.all_results()))]
    names = dim_names((*shapes, *(value for op in ops for value in op.attrs.values())))
    releases = [value for value in (*reads, *results) if value.kind == "result" and value not in awaited]
    return Phase(ops, tells_sizes, reads, results, updates, sorted(names), releases)
