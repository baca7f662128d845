"""Cheaper forms of a scan: without what is unused, without what never changes, and without saving every step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from opdef import Input, KernelContext, Operand, OpMaker, Output, ops
from opdef.extend import Array, PlannedOp, plan_only, rewrite
from opdef.ops.control.carries import inputs_behind, picked, placed, stand_ins
from opdef.ops.control.scan import Operands, Scan, entry_of, scan_over
from opdef.ops.views import view_kernel

Results: TypeAlias = "tuple[Sequence[Operand], Sequence[Operand], Sequence[Operand]] | None"
_FEWEST_STEPS_TO_RECOMPUTE = 9


@rewrite(Scan)
def used_results(op: PlannedOp) -> Results:
    """The States that are used become Ys, so that each is saved on its own."""
    count, graph = len(op.Init), op.body.graph
    carries, ys, states = (
        [at for at in range(len(getattr(op, slot))) if op.is_used(slot, at)] for slot in ("Carry", "Ys", "States")
    )
    sources = graph.sources()
    live = inputs_behind(sources, count, [*carries, *states, *(x for at in ys for x in sources[count + at])])
    kept = [at for at in range(count) if at in live]
    if not states and len(ys) == len(op.Ys) and live.issuperset(range(count + len(op.Xs))):
        return None

    def step(carry: Operands, entries: Operands) -> tuple[Operands, Operands]:
        before = placed(op.Init, kept, carry)
        results = op.body.apply([*before, *entries])
        return picked(results, kept), [*picked(results[count:], ys), *picked(before, states)]

    carry, stacks = scan_over(step, picked(op.Init, kept), op.Xs, op.length, op.reverse)
    return (
        placed(op.Init, kept, carry),
        placed(stand_ins(op.Ys), ys, stacks[: len(ys)]),
        placed(stand_ins(op.States), states, stacks[len(ys) :]),
    )


@rewrite(Scan)
def invariants_once(op: PlannedOp) -> Results:
    # A loop of no steps must not raise what they would.
    if op.length == 0 or not op.body.has_invariants:
        return None
    return ops.scan(op.Init, op.Xs, body=op.body.with_invariants_computed(), length=op.length, reverse=op.reverse)


@plan_only("checkpoints")
class Checkpoints(OpMaker):
    """Saved carries that are not to be computed again in their turn."""

    X = Input("...")
    Out = Output("...")


@view_kernel(Checkpoints)
def checkpoints(ctx: KernelContext, X: Array) -> Array:
    return X


@rewrite(Scan)
def from_checkpoints(op: PlannedOp) -> Results:
    """A scan that reads what another one stacked computes that again, about √length steps at a time."""
    if not op.is_short_of_memory or op.length < _FEWEST_STEPS_TO_RECOMPUTE:
        return None
    sources = {at: found for at, x in enumerate(op.Xs) if (found := op.source(x, Scan, unshared=True))}
    if not sources:
        return None
    first = sources[max(sources, key=lambda at: op.Xs[at].meta.size)]
    stacks = {y: position for position, y in enumerate(first.Ys)}
    again = {at: stacks[op.Xs[at]] for at in sources if op.Xs[at] in stacks}
    if not again or first.length != op.length:
        return None
    others = [at for at in range(len(op.Xs)) if at not in again]
    span = math.isqrt(op.length)
    spans, rest = divmod(op.length, span)
    read = [*first.Xs, *picked(op.Xs, others)]
    heads = [ops.reshape(x[: spans * span], (spans, span, *entry_of(x).shape)) for x in read]
    tails = [x[spans * span :] for x in read]

    def forward(carry: Operands, xs: Operands, length: int) -> tuple[Operands, Operands]:
        return ops.scan(carry, xs[: len(first.Xs)], body=first.body, length=length, reverse=first.reverse)[:2]

    def both(carry: Operands, start: Operands, xs: Operands, length: int) -> tuple[Operands, Operands]:
        stacked = picked(forward(start, xs, length)[1], again.values())
        # A whole span that is still too large is cut up in turn.
        stacked = stacked if length == span else list(map(Checkpoints.call, stacked))
        entries = placed(op.Xs, [*again, *others], [*stacked, *xs[len(first.Xs) :]])
        return ops.scan(carry, entries, body=op.body, length=length, reverse=op.reverse)[:2]

    start = forward(first.Init, tails, rest)[0] if first.reverse else first.Init
    end, saved = scan_over(lambda carry, xs: (forward(carry, xs, span)[0], carry), start, heads, spans, first.reverse)

    def over_heads(carry: Operands) -> tuple[Operands, Operands]:
        def step(carry: Operands, xs: Operands) -> tuple[Operands, Operands]:
            return both(carry, xs[: len(saved)], xs[len(saved) :], span)

        carry, ys = scan_over(step, carry, [*map(Checkpoints.call, saved), *heads], spans, op.reverse)
        return carry, [ops.reshape(y, (spans * span, *y.shape[2:])) for y in ys]

    def over_tail(carry: Operands) -> tuple[Operands, Operands]:
        return both(carry, first.Init if first.reverse else end, tails, rest)

    if not rest:
        return *over_heads(op.Init), stand_ins(op.States)
    carry, earlier = (over_tail if op.reverse else over_heads)(op.Init)
    carry, later = (over_heads if op.reverse else over_tail)(carry)
    parts = zip(*((later, earlier) if op.reverse else (earlier, later)), strict=True)
    return carry, [ops.concat(list(pair), 0) for pair in parts], stand_ins(op.States)
