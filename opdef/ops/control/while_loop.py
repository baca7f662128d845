"""A loop that runs for as long as a condition holds."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from opdef import (
    Body,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    invariants,
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    Batch,
    BodyLabels,
    Closure,
    Combine,
    Gradients,
    Labels,
    Mapped,
    PlannedOp,
    Samples,
    axis_rule,
    batch_rule,
    body_tangents,
    rewrite,
)
from opdef.ops.control.carries import (
    batched_loop,
    check_carries,
    check_is_flag,
    copies,
    from_zero,
    inputs_behind,
    metas,
    moving_results,
    picked,
    placed,
    zeros_for_none,
)
from opdef.ops.control.cond import along_batch, among
from opdef.ops.control.scan import needed, scan_gradients


class WhileLoop(OpMaker, type="while_loop", internal=True):
    """The node that `opdef.while_loop` builds."""

    Init = Input(variadic=True, mixed_dtypes=True, doc="The carries before the first step.")
    condition = Body(doc="Takes the carries, and returns whether there is another step.")
    body = Body(doc="Takes the carries, and returns the new ones.")
    Carry = Output(variadic=True, doc="The carries after the last step.")
    Steps = Output(doc="How many steps there were.")
    MostSteps = Output(arg="most_steps", doc="The same, but under `vmap` the largest of the batch.")


@infer_shape(WhileLoop)
def infer_while_loop(
    Init: list[TensorMeta], condition: Closure, body: Closure
) -> tuple[list[TensorMeta], TensorMeta, TensorMeta]:
    check_is_flag(condition.apply(Init), "what the condition returns")
    check_carries(Init, body.apply(Init))
    return Init, TensorMeta((), np.dtype("int64")), TensorMeta((), np.dtype("int64"))


@kernel(WhileLoop, backend="any")
def while_loop(
    ctx: KernelContext, Init: list[Array], condition: Closure, body: Closure
) -> tuple[list[Array], Array, Array]:
    carry, steps = Init, 0
    while bool(condition.apply(carry, steps)[0]):
        carry = body.apply(carry, steps)
        steps += 1
    return carry if steps else copies(ctx, Init), ctx.asarray(steps, "int64"), ctx.asarray(steps, "int64")


class WhileLoopGradOpMaker(GradOpMaker, op=WhileLoop):
    """Once the number of steps is known, the loop is a scan. Under `vmap`, an entry that is done sits out the rest."""

    def apply(self, op: ForwardOp) -> Gradients:
        count, length = len(op.Init), ops.size_from(op.MostSteps)
        is_taken = ops.arange(length) < op.Steps

        def step(*values: Operand) -> Sequence[Operand]:
            return ops.cond(values[count], lambda: op.body.apply(values[:count]), lambda: values[:count])

        body = Closure.of(step, [*metas(op.Init), TensorMeta((), is_taken.dtype)])
        states = ops.scan(op.Init, [is_taken], body=body, length=length).states
        sought = {x for x, flag in zip(op.body.captured, needed(op, "body", op.body.captured), strict=True) if flag}
        wanted = [*needed(op, "Init", op.Init), False, *(x in sought for x in body.captured)]
        found = scan_gradients(body, states, [is_taken], [op.grad("Carry"), [], []], wanted, length, False)
        unclaimed = dict(zip(body.captured, found[count + 1 :], strict=True))
        return {"Init": found[:count], "condition": None, "body": [unclaimed.pop(x, None) for x in op.body.captured]}

    def jvp(self, op: ForwardOp) -> Gradients:
        count, given = len(op.Init), op.tangent("Init")
        carried = moving_results(op.body, count, [not x.known_zero for x in (*given, *op.tangent("body"))])

        def step(*carry: Operand) -> list[Operand]:
            moving = placed([None] * count, carried, carry[count:])
            results, found = body_tangents(op.body, carry[:count], moving, op.tangent("body"))
            return [*results, *picked(zeros_for_none(results, found), carried)]

        init = [*op.Init, *picked(given, carried)]
        carry = ops.while_loop(init, lambda *values: op.condition.apply(values[:count]), step).carry
        return {"Carry": placed([None] * count, carried, carry[count:])}


@axis_rule(WhileLoop)
def while_loop_labels(Init: list[TensorMeta], condition: Closure, body: Closure) -> Labels:
    found = BodyLabels(body, carries=len(Init), condition=condition)
    combines = [*from_zero(found.combines, len(Init)), Combine(None), Combine(None)]
    return Labels(
        Init=found.args, condition=found.of(condition), body=found.of(body), Carry=found.args, combine=combines
    )


@batch_rule(WhileLoop)
def batched_while_loop(
    batch: Batch, Init: list[Mapped], condition: Closure, body: Closure
) -> tuple[list[Mapped], Mapped, Mapped]:
    init, step, flags = batched_loop(batch, Init, body.apply)
    varies: list[bool] = []

    def goes_on(*carry: Operand) -> Operand:
        (flag,) = condition.apply(list(map(Mapped, carry, flags)))
        varies.append(flag.is_batched)
        return ops.any(flag.value) if flag.is_batched else flag.value

    check = Closure.of(goes_on, metas(init))
    if not varies[0]:
        carry, steps, most = ops.while_loop(init, check, step)
        return list(map(Mapped, carry, flags)), Mapped(steps, False), Mapped(most, False)

    def flags_of(carry: Sequence[Operand]) -> Operand:
        return batch.full(condition.apply([Mapped(x, True) for x in carry])[0])

    def step_of_some(active: Operand, steps: Operand, *carry: Operand) -> list[Operand]:
        results = among(batch, active, body, [Mapped(x, True) for x in carry])
        new = [ops.where(along_batch(active, x), batch.full(y), x) for x, y in zip(carry, results, strict=True)]
        return [active & flags_of(new), steps + active.astype(steps.dtype), *new]

    full = [batch.full(x) for x in Init]
    first = [flags_of(full), ops.zeros((batch.size,), "int64"), *full]
    (_, steps, *carry), _, most = ops.while_loop(first, lambda active, *_: ops.any(active), step_of_some)
    return [Mapped(x, True) for x in carry], Mapped(steps, True), Mapped(most, False)


@rewrite(WhileLoop)
def used_carries(op: PlannedOp) -> tuple[list[Operand], Operand, Operand] | None:
    """A carry that neither the condition nor a used result needs goes, and one that no step changes is captured."""
    count, graph = len(op.Init), op.body.graph
    used = [at for at in range(count) if op.is_used("Carry", at) or op.condition.graph.used_inputs[at]]
    live = inputs_behind(graph.sources(), count, used)
    kept = [at for at in range(count) if at in live and graph.outputs[at] is not graph.inputs[at]]
    if len(kept) in (0, count):
        return None
    carry, steps, most = ops.while_loop(
        picked(op.Init, kept),
        lambda *values: op.condition.apply(placed(op.Init, kept, values)),
        lambda *values: picked(op.body.apply(placed(op.Init, kept, values)), kept),
    )
    return placed(op.Init, kept, carry), steps, most


@rewrite(WhileLoop)
def invariants_once(op: PlannedOp) -> tuple[list[Operand], Operand, Operand] | None:
    if op.condition.has_invariants:
        return ops.while_loop(op.Init, op.condition.with_invariants_computed(), op.body)
    if not (op.body.has_invariants and op.condition.graph.is_pure):
        return None
    # A loop of no steps must not raise what they would.
    *carry, steps, most = ops.cond(
        op.condition(*op.Init),
        lambda: ops.while_loop(op.Init, op.condition, op.body.with_invariants_computed()),
        lambda: (op.Init, ops.zeros((), "int64"), ops.zeros((), "int64")),
    )
    return carry, steps, most


@invariants(WhileLoop)
def own_results(Carry: list[Operand], Steps: Operand, MostSteps: Operand) -> list[Operand]:
    return [*Carry, Steps]


@samples(WhileLoop, only=True)
def while_loop_samples(draw: Draw) -> Samples:
    step = functools.partial(lambda w, x, i: (x * x + w, i + 1), draw())
    for first in 0, 2:
        yield {"Init": [draw(2), first], "condition": lambda x, i: i < 2, "body": step}
