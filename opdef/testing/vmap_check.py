"""Checks an op under `vmap` against a loop over the entries."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import is_concrete
from opdef.core.operand import Operand
from opdef.core.slots import Slots, regrouped
from opdef.graph.building import data, program_guard
from opdef.testing.calls import Call, CallProgram, Sandbox, Values, has_only_samples, map_slots, meta_of
from opdef.testing.comparison import require_same_outputs
from opdef.transforms.vmap import vmap

# Entries after these repeat them.
_DISTINCT_ENTRIES = 3
_MOST_ENTRIES = 32


def check_vmap(graph: CallProgram, expected: Slots[Values]) -> bool:
    """All inputs mapped, with a symbolic batch size, and then each alone."""
    call, feed = graph.call, graph.call.arrays
    names = list(feed)
    # Results whose sizes depend on values cannot be stacked.
    is_sized = all(is_concrete(value.shape) for group in graph.outputs for value in group)
    if not (names and is_sized) or call.schema.updating_outputs:
        return False
    others = [_other_values(call, number) for number in range(1, _DISTINCT_ENTRIES)]
    belong_together = has_only_samples(call.schema)
    for mapped in [names, *([name] for name in names if names[1:])]:
        is_all = mapped is names
        entries = [(feed, expected)]
        for values in others if is_all or not belong_together else ():
            changed = {name: values[name] for name in mapped}
            try:
                results = graph.results(changed=changed)
            except InvalidArgumentError:
                continue
            entries.append((feed | changed, results))
        # A batch is most easily mistaken for a dim of its own size.
        sizes = (size for name in (*mapped, *names) for size in feed[name].shape if 1 < size <= _MOST_ENTRIES)
        entries = list(itertools.islice(itertools.cycle(entries), next(sizes, 2)))
        feeds = [arrays for arrays, _ in entries]
        try:
            found = _under_vmap(call, feeds, mapped, symbolic=is_all)
        except UnimplementedError:
            # An InferShape function may say that it needs sizes.
            found = _under_vmap(call, feeds, mapped, symbolic=False)
        for position, (_, alone) in enumerate(entries):
            claim = f"entry {position} of {len(entries)} changes under vmap over {', '.join(mapped)}"
            require_same_outputs(call, map_slots(lambda x: x[position, ...], found), alone, claim)  # noqa: B023
    return True


def _other_values(call: Call, number: int) -> dict[str, Values]:
    """The inputs drawn again. Integers that a sample spells out, such as indices, change places instead."""
    inputs = call.redraw(call.seed + number) if call.redraw else call.inputs
    is_alike = map_slots(meta_of, inputs) == map_slots(meta_of, call.inputs)
    drawn = dataclasses.replace(call, inputs=inputs if is_alike else call.inputs).arrays
    if has_only_samples(call.schema):
        return drawn
    return {
        name: np.roll(x, number) if x.dtype.kind in "biu" and np.array_equal(x, call.arrays[name]) else x
        for name, x in drawn.items()
    }


def _under_vmap(call: Call, feeds: list[dict[str, Values]], mapped: Sequence[str], symbolic: bool) -> Slots[Values]:
    def one_entry(*operands: Operand) -> Slots[Operand]:
        return call.apply(regrouped(operands, call.inputs))

    sandbox, inputs = Sandbox(), []
    with program_guard(sandbox.program):
        for name, first in feeds[0].items():
            sandbox.feed[name] = np.stack([feed[name] for feed in feeds]) if name in mapped else first
            batch = ["B" if symbolic else len(feeds)] * (name in mapped)
            inputs.append(data(name, [*batch, *first.shape], first.dtype))
        outputs = vmap(one_entry, [0 if name in mapped else None for name in feeds[0]])(*inputs)
    return sandbox.run_slots(outputs)
