"""A loop of known length, which carries values from step to step and stacks what each step gives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdef import (
    Attr,
    Body,
    DimAttr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    Batch,
    BodyLabels,
    Closure,
    DimLike,
    Gradients,
    Labels,
    Mapped,
    Samples,
    axis_rule,
    batch_rule,
    body_gradients,
    body_tangents,
    common_dtype,
    provably_differ,
)
from opdef.ops.control.carries import (
    batched_loop,
    check_carries,
    copies,
    from_zero,
    inputs_behind,
    metas,
    moving_results,
    picked,
    placed,
    stand_ins,
    zeros_for_none,
)

Operands: TypeAlias = list[Operand]


class UnstackableError(InvalidArgumentError):
    """The steps give results whose sizes may differ. `vmap` then loops over more of its function."""


def entry_of(x: Operand | TensorMeta) -> TensorMeta:
    return TensorMeta(x.shape[1:], x.dtype)


def step_arguments(Init: list[TensorMeta], Xs: list[TensorMeta], *, length: DimLike, **_: Any) -> list[TensorMeta]:
    for x in Xs:
        if not x.ndim or provably_differ(x.shape[0], length):
            raise InvalidArgumentError(f"there are {length} steps, so each of Xs needs that first dim, but one is {x}")
    return [*Init, *map(entry_of, Xs)]


class Scan(OpMaker, type="scan", internal=True):
    """The node that `opdef.scan` builds."""

    Init = Input(variadic=True, optional=True, mixed_dtypes=True, doc="The carries before the first step.")
    Xs = Input(variadic=True, optional=True, mixed_dtypes=True, doc="Step t gets entry t of each.")
    body = Body(step_arguments, doc="Takes the carries and the entries. Returns the new carries, then entries of Ys.")
    Carry = Output(variadic=True, optional=True, doc="The carries after the last step.")
    Ys = Output(variadic=True, optional=True)
    States = Output(variadic=True, optional=True, doc="The carries before each step, which the gradient reads.")
    length: DimAttr = Attr(ge=0)
    reverse: bool = Attr(False, doc="Take the steps from the last entry to the first.")


@infer_shape(Scan)
def infer_scan(
    Init: list[TensorMeta], Xs: list[TensorMeta], body: Closure, *, length: DimLike, reverse: bool
) -> tuple[list[TensorMeta], ...]:
    results = body.apply([*Init, *map(entry_of, Xs)])
    check_carries(Init, results[: len(Init)])
    if not results:
        raise InvalidArgumentError("the body returns nothing")
    for y in results[len(Init) :]:
        if -1 in y.shape:
            raise UnstackableError(f"a step gives {y}, whose size depends on values, so the steps cannot be stacked")
    return Init, *([TensorMeta((length, *x.shape), x.dtype) for x in group] for group in (results[len(Init) :], Init))


@kernel(Scan, backend="any")
def scan(
    ctx: KernelContext, Init: list[Array], Xs: list[Array], body: Closure, *, length: int, reverse: bool
) -> tuple[list[Array], ...]:
    count, carry = len(Init), Init if length else copies(ctx, Init)
    ys = [ctx.zeros((length, *y.shape), y.dtype) for y in body.graph.outputs[count:]]
    states = [ctx.zeros((length, *x.shape), ctx.dtype_of(x)) for x in Init] if ctx.wants("States") else []
    stacks = [*ys, *states]
    for step in reversed(range(length)) if reverse else range(length):
        results = body.apply([*carry, *[x[step, ...] for x in Xs]], step)
        for stack, entry in zip(stacks, [*results[count:], *carry], strict=False):
            stack[step, ...] = entry
        carry = results[:count]
    return carry, ys, states


def scan_over(
    step: Callable[[Operands, Operands], tuple[Sequence[Operand], Sequence[Operand]]],
    init: Sequence[Operand],
    xs: Sequence[Operand],
    length: DimLike,
    reverse: bool = False,
) -> tuple[Operands, Operands]:
    """The last carries and the stacked results of `step(carries, entries)`.

    The node leaves out the xs that no step reads, and captures the carries that no step changes.
    """
    count, arguments = len(init), step_arguments(metas(init), metas(xs), length=length)
    body = Closure.of(lambda *values: step(list(values[:count]), list(values[count:])), arguments)
    inputs, outputs = body.graph.inputs, body.graph.outputs
    changing = [at for at in range(count) if outputs[at] is not inputs[at]]
    read = [at for at in range(count, len(arguments)) if body.graph.used_inputs[at]]
    kept = [*changing, *range(count, len(outputs))]
    if not kept:
        return list(init), []

    def lean(*values: Operand) -> Operands:
        return picked(body.apply(placed([*init, *stand_ins(arguments[count:])], [*changing, *read], values)), kept)

    carry, ys, _ = ops.scan(
        picked(init, changing), picked([*init, *xs], read), body=lean, length=length, reverse=reverse
    )
    return placed(init, changing, carry), list(ys)


def scan_gradients(
    body: Closure,
    states: Operands,
    xs: Operands,
    grads: Sequence[Operands],
    wanted: Sequence[bool],
    length: DimLike,
    reverse: bool,
) -> list[Operand | None]:
    """The gradient of each input of the body over all steps, by a scan that goes back and computes each step again.

    Args:
        grads: Those of Carry, Ys and States.
        wanted: For each input of the body, whether the gradient of what the scan was given for it is needed.
    """
    count, arguments = len(states), len(states) + len(xs)
    sources = body.graph.sources(differentiable=True)
    varying = moving_results(body, count, wanted)
    by_carry, by_ys, by_states = ({at: x for at, x in enumerate(group) if not x.known_zero} for group in grads)
    by_ys = {at: x for at, x in by_ys.items() if count + at in varying}
    reached = [*by_carry, *by_states, *(source for at in by_ys for source in sources[count + at])]
    behind = sorted(inputs_behind(sources, count, reached))
    active = [at for at in behind if (at in varying if at < count else wanted[at])]
    carried, stacked = [at for at in active if at < count], [at for at in active if count <= at < arguments]
    summed = [at for at in active if at >= arguments]
    by_states = {at: x for at, x in by_states.items() if at in carried}

    def step_back(carry: Operands, entries: Operands) -> tuple[Operands, Operands]:
        given, arrived = entries[:arguments], entries[arguments:]
        seeded = [*carried, *(count + at for at in by_ys)]
        seeds = placed([None] * len(sources), seeded, [*carry[: len(carried)], *arrived[: len(by_ys)]])
        flags = placed([False] * len(wanted), active, [True] * len(active))
        by_given, by_captured = body_gradients(body, given, seeds, flags)
        found = [*by_given, *by_captured]
        full = zeros_for_none([*given, *body.captured], found)
        for at, extra in zip(by_states, arrived[len(by_ys) :], strict=True):
            full[at] = full[at] + extra
        sums = [total + full[at].astype(total.dtype) for at, total in zip(summed, carry[len(carried) :], strict=True)]
        return [*picked(full, carried), *sums], picked(full, stacked)

    # In double precision, so that a long loop adds up as well as `sum` does.
    doubles = (TensorMeta(x.shape, common_dtype(x.dtype, np.dtype(float))) for x in picked(body.graph.inputs, summed))
    totals = stand_ins(doubles)
    entries = [*states, *xs, *by_ys.values(), *by_states.values()]
    carry, ys = scan_over(step_back, [*picked(grads[0], carried), *totals], entries, length, not reverse)
    return placed([None] * len(wanted), [*carried, *summed, *stacked], [*carry, *ys])


def needed(op: ForwardOp, slot: str, values: Sequence[Operand]) -> list[bool]:
    return [op.needs(slot, position) for position in range(len(values))]


class ScanGradOpMaker(GradOpMaker, op=Scan):
    def apply(self, op: ForwardOp) -> Gradients:
        wanted = [*needed(op, "Init", op.Init), *needed(op, "Xs", op.Xs), *needed(op, "body", op.body.captured)]
        grads = [op.grad(slot) for slot in ("Carry", "Ys", "States")]
        # A saved node may have left States out.
        states = op.States or ops.scan(op.Init, op.Xs, body=op.body, **op.attrs).states
        found = scan_gradients(op.body, states, op.Xs, grads, wanted, op.length, op.reverse)
        count, arguments = len(op.Init), len(op.Init) + len(op.Xs)
        return {"Init": found[:count], "Xs": found[count:arguments], "body": found[arguments:]}

    def jvp(self, op: ForwardOp) -> Gradients:
        """The tangents are carried along, so nothing is saved."""
        count, given = len(op.Init), [*op.tangent("Init"), *op.tangent("Xs")]
        moved = moving_results(op.body, count, [not x.known_zero for x in (*given, *op.tangent("body"))])
        carried, stacked = [at for at in moved if at < count], [at - count for at in moved if at >= count]
        read = [at for at in range(count, len(given)) if not given[at].known_zero]

        def step(*values: Operand) -> Operands:
            carry, entries = values[: count + len(carried)], values[count + len(carried) :]
            moving = placed([None] * len(given), [*carried, *read], [*carry[count:], *entries[len(op.Xs) :]])
            args = [*carry[:count], *entries[: len(op.Xs)]]
            results, found = body_tangents(op.body, args, moving, op.tangent("body"))
            return [*results[:count], *picked(zeros_for_none(results, found), moved)]

        if not moved:
            return {"Carry": None, "Ys": None, "States": None}
        init, xs = [*op.Init, *picked(given, carried)], [*op.Xs, *picked(given, read)]
        carry, ys, states = ops.scan(init, xs, body=step, **op.attrs)
        return {
            "Carry": placed([None] * count, carried, carry[count:]),
            "Ys": placed([None] * len(op.Ys), stacked, ys),
            "States": placed([None] * len(op.States), carried, states[count:]),
        }


@axis_rule(Scan)
def scan_labels(Init: list[TensorMeta], Xs: list[TensorMeta], body: Closure, **_: Any) -> Labels:
    count = len(Init)
    found = BodyLabels(body, carries=count)
    carries, combines = found.args[:count], from_zero(found.combines, count)
    xs, ys, states = ([(None, *x) for x in group] for group in (found.args[count:], found.results[count:], carries))
    return Labels(
        Init=carries,
        Xs=xs,
        body=found.of(body),
        Carry=carries,
        Ys=ys,
        States=states,
        combine=[*combines, *combines[:count]],
    )


def _swapped(x: Operand, is_batched: bool) -> Operand:
    """The steps come before the batch."""
    return ops.transpose(x, [1, 0, *range(2, x.ndim)]) if is_batched else x


@batch_rule(Scan)
def batched_scan(
    batch: Batch, Init: list[Mapped], Xs: list[Mapped], body: Closure, *, length: DimLike, reverse: bool
) -> tuple[list[Mapped], ...]:
    xs, count = [_swapped(*x) for x in Xs], len(Init)
    entries = [(entry_of(value), x.is_batched) for value, x in zip(xs, Xs, strict=True)]
    init, step, flags = batched_loop(batch, Init, body.apply, entries)
    carry, ys, states = ops.scan(init, xs, body=step, length=length, reverse=reverse)
    return (
        list(map(Mapped, carry, flags)),
        [Mapped(_swapped(y, flag), flag) for y, flag in zip(ys, flags[count:], strict=True)],
        [Mapped(_swapped(x, flag), flag) for x, flag in zip(states, flags, strict=False)],
    )


@samples(Scan, only=True)
def scan_samples(draw: Draw) -> Samples:
    weighted = functools.partial(lambda w, c, x: (c * x, c + w * x), draw())
    yield {"Init": [draw(2)], "Xs": [draw(3, 2)], "body": weighted, "length": 3}
    yield {"Init": [draw(), draw()], "body": lambda a, b: (b, a * b), "length": 2, "reverse": True}
    yield {"Init": [draw(2)], "Xs": [draw(0)], "body": lambda c, x: (c * x, c), "length": 0}
