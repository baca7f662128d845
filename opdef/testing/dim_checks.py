"""Checks of what an op says about its dims."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable

import numpy as np

from opdef.core.call import call_named
from opdef.core.cuts import Cuttable, cuttable
from opdef.core.errors import OpdefError
from opdef.core.labels import BatchDim, Combine, DimLabels, is_batched
from opdef.core.meta import TensorMeta
from opdef.core.slots import Slots
from opdef.eager.tensor import to_tensor
from opdef.testing.calls import CallProgram, Values, labelled, map_slots, meta_of
from opdef.testing.comparison import require_same_outputs
from opdef.testing.report import Fault


def check_labels(graph: CallProgram, expected: Slots[Values]) -> bool:
    """Cut in two along each label, the call gives the same. The batch dims of patterns have a check of their own."""
    call, labels = graph.call, cuttable(graph.program.ops[0])
    schema = call.schema
    names = [*call.arrays, *labelled(schema.outputs, expected)]
    arrays = itertools.chain(*call.inputs, *expected)
    dims: dict[Hashable, tuple[str, int]] = {}
    for name, array, own in zip(names, arrays, (*labels.inputs, *labels.outputs), strict=True):
        for axis, label in enumerate(own):
            if label is not None and not (isinstance(label, BatchDim) and is_batched(schema)):
                dims.setdefault(label, (f"dim {axis} of {name}", array.shape[axis]))
    for label, (where, size) in dims.items():
        source = "axis rule allows" if schema.axis_rule else "Axis attrs allow"
        claim = f"the result changes when {where} is cut in two, which the op's {source}"
        pieces = (_piece(graph, expected, labels, label, held, claim) for held in (slice(1), slice(1, size)))
        joined = map(_joined, zip(*pieces, strict=True), labels.outputs, labels.combines, itertools.repeat(label))
        require_same_outputs(call, map_slots(lambda _: next(joined), expected), expected, claim)  # noqa: B023
    return bool(dims)


def _piece(
    graph: CallProgram, expected: Slots[Values], labels: Cuttable, label: Hashable, held: slice, claim: str
) -> list[Values]:
    def cut(array: Values, dims: DimLabels) -> Values:
        return array[(slice(None),) * dims.index(label) + (held,)] if label in dims else array

    wanted: list[TensorMeta] = list(map(meta_of, map(cut, itertools.chain(*expected), labels.outputs)))
    inputs = iter(labels.inputs)
    call = graph.call.mapped(lambda _, array: cut(array, next(inputs)))
    attrs = labels.attrs_for(graph.program.ops[0], [*map(meta_of, itertools.chain(*call.inputs)), *wanted])
    call = dataclasses.replace(call, attrs={name: attrs[name] for name in call.attrs})
    try:
        found = list(itertools.chain(*CallProgram(call).results()))
    except OpdefError as error:
        raise Fault(f"{claim}: {call} fails: {error.message}") from None
    if list(map(meta_of, found)) != wanted:
        given, due = (", ".join(map(str, metas)) for metas in (map(meta_of, found), wanted))
        raise Fault(f"{claim}: {call} gives {given}, not {due}")
    return found


def _joined(pieces: tuple[Values, ...], dims: DimLabels, combine: Combine | None, label: Hashable) -> Values:
    if label in dims:
        return np.concatenate(pieces, dims.index(label))
    assert combine
    if combine.op is None:
        return pieces[-1]
    total = call_named(combine.op, to_tensor(np.stack(pieces)), axis=0, **combine.attrs)
    return np.asarray(total.numpy()).astype(pieces[0].dtype)
