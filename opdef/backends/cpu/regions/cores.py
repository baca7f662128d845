"""Calls a node's form. One that is written for a core is called for each entry of the dims in front of that."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from opdef.backends.cpu.codegen.arrays import Array, Run, Variable
from opdef.backends.cpu.codegen.control import indices, loop
from opdef.backends.cpu.codegen.forms import FormContext
from opdef.backends.cpu.codegen.function import current
from opdef.backends.cpu.codegen.numbers import smaller
from opdef.backends.cpu.codegen.tensors import (
    Formula,
    Tensor,
    filled,
    is_tiny,
    lanes_of_register,
    new,
    reshaped,
    stored,
)
from opdef.backends.cpu.codegen.transposing import put_out, taken_in
from opdef.backends.cpu.codegen.values import BOOL, DOUBLE, INDEX, any_lane, constant
from opdef.backends.cpu.regions.parts import Part
from opdef.core.meta import TensorMeta
from opdef.core.slots import regrouped

# From this batch on, a form that does this much for an element takes its entries side by side.
_FEWEST_IN_LANES, _LEAST_NANOSECONDS_IN_LANES = 4, 10


def emitted(ctx: FormContext, inputs: Sequence[Any], part: Part) -> list[Any]:
    """A result, or None, for each tensor of the outputs."""
    assert part.form
    schema = part.node.schema
    results: list[Any] = []
    returned = part.form.emit(ctx, *schema.pack_inputs(regrouped(inputs, part.node.operands)), **part.attrs)
    slots = zip(schema.outputs, returned if schema.outputs[1:] else [returned], part.node.results, strict=True)
    for slot, found, values in slots:
        results += [None] * len(values) if found is None or not values else slot.unpack(found)
    return results


def over_cores(ctx: FormContext, inputs: list[Any], part: Part) -> list[Any]:
    """A form of cores, for each entry of the batch dims that lie within the lanes' own entry."""
    lanes = current().lanes
    ranks, rank = part.batch_ranks[: len(inputs)], part.batch_ranks[-1] or 0
    batch, cores = ctx.out.shape[:rank], [TensorMeta(meta.shape[rank:], meta.dtype) for meta in ctx.outputs]

    def at(index: tuple[Any, ...], inner: FormContext) -> list[Any]:
        arrays = [
            x.view(tuple(0 if size == 1 else i for size, i in zip(x.shape, index[rank - own :], strict=False)))
            if own
            else x
            for x, own in zip(inputs, ranks, strict=True)
        ]
        found = emitted(inner, [taken_in(x) if isinstance(x, Array) else x for x in arrays], part)
        return [x if isinstance(x, Array | Formula) else filled((), x, x.dtype) for x in found]

    if math.prod(batch) == 1:
        inner = FormContext(part.node, cores, ctx.wanted)
        results = at((0,) * rank, inner)
        ctx.referred, ctx.warned = inner.referred, inner.warned
        if not rank and all(
            isinstance(x, Formula) and x.dtype == meta.dtype for x, meta in zip(results, cores, strict=True)
        ):
            return results
        return [reshaped(_finished(x, meta), meta.shape) for x, meta in zip(results, ctx.outputs, strict=True)]
    outputs, marks = [new(*meta, lanes) for meta in ctx.outputs], [Variable(False, BOOL), Variable(False, BOOL)]
    is_marked = [False, False]
    for index in _entries(part, batch, lanes):
        inner = FormContext(part.node, cores, ctx.wanted)
        for output, result in zip(outputs, at(index, inner), strict=True):
            put_out(output.view(index), result)
        for kind, mask in enumerate([inner.referred, inner.warned]):
            is_marked[kind] |= mask.number is None or bool(mask.number)
            marks[kind].value |= mask if lanes > 1 else any_lane(mask)
    ctx.referred, ctx.warned = (
        x.value if flag else constant(False, BOOL) for x, flag in zip(marks, is_marked, strict=True)
    )
    return [output.settle() for output in outputs]


def _entries(part: Part, batch: Sequence[int], lanes: int) -> Iterator[tuple[Any, ...]]:
    """If the lanes are free they take the longest dim, and the last run overlaps the one before."""
    assert part.form
    longest = max(range(len(batch)), key=batch.__getitem__)
    if lanes > 1 or batch[longest] < _FEWEST_IN_LANES or part.form.nanoseconds < _LEAST_NANOSECONDS_IN_LANES:
        yield from indices(batch)
        return
    width = min(lanes_of_register(DOUBLE), 1 << batch[longest].bit_length() - 1)
    for others in indices([*batch[:longest], *batch[longest + 1 :]]):
        for start in loop(0, batch[longest], width):
            with current().having(lanes=width):
                run = Run(smaller(constant(batch[longest] - width, INDEX), start), width)
                yield *others[:longest], run, *others[longest:]


def _finished(x: Tensor, meta: TensorMeta) -> Array:
    """A form's own array may have a wider dtype, and its numbers are forgotten at the next branch."""
    if isinstance(x, Array) and x.dtype == meta.dtype:
        is_plain = not is_tiny(x.shape, x.lanes) and (x.dtype.kind != "c" or x.lanes > 1)
        if x.pointer.memory.settled or is_plain:
            return x
    return stored(x, meta.dtype)
