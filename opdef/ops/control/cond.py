"""A branch: one of two bodies runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from opdef import (
    Body,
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
    BOOL,
    Array,
    Batch,
    BodyLabels,
    Closure,
    Gradients,
    Labels,
    Mapped,
    PlannedOp,
    Samples,
    axis_rule,
    batch_rule,
    body_gradients,
    body_tangents,
    rewrite,
    unify_shapes,
)
from opdef.ops.control.carries import picked, placed, stand_ins, zeros_for_none

_BRANCHES = ("true_body", "false_body")


class Cond(OpMaker, type="cond", internal=True):
    """The node that `opdef.cond` builds. Its bodies take no arguments, and close over what they need."""

    Pred = Input("", dtypes=BOOL)
    true_body = Body(lambda Pred: [])
    false_body = Body(lambda Pred: [])
    Out = Output(variadic=True, from_values="K")


@infer_shape(Cond)
def infer_cond(Pred: TensorMeta, true_body: Closure, false_body: Closure) -> list[TensorMeta]:
    if_true, if_false = true_body.apply([]), false_body.apply([])
    if len(if_true) != len(if_false) or not if_true:
        raise InvalidArgumentError(f"the true branch returns {len(if_true)} tensors, and the false one {len(if_false)}")
    results = []
    for position, (a, b) in enumerate(zip(if_true, if_false, strict=True)):
        if a.dtype != b.dtype or (shape := unify_shapes(a.shape, b.shape)) is None:
            raise InvalidArgumentError(f"result {position} is {a} in the true branch, but {b} in the false one")
        # A size that either branch takes from values is known only once one has run.
        dims = zip(a.shape, b.shape, shape, strict=True)
        results.append(TensorMeta(tuple(-1 if -1 in (x, y) else dim for x, y, dim in dims), a.dtype))
    return results


@kernel(Cond, backend="any")
def cond(ctx: KernelContext, Pred: Array, true_body: Closure, false_body: Closure) -> list[Array]:
    return (true_body if bool(Pred) else false_body).apply([])


class CondGradOpMaker(GradOpMaker, op=Cond):
    def apply(self, op: ForwardOp) -> Gradients:
        grads = op.grad("Out")
        # Each branch gives the gradient of every value that either of them captured.
        wanted: dict[Operand, None] = {}
        for slot in _BRANCHES:
            body = getattr(op, slot)
            pairs = zip(body.graph.sources(differentiable=True), grads, strict=True)
            reached = sorted({at for inputs, grad in pairs if not grad.known_zero for at in inputs})
            wanted |= {body.captured[at]: None for at in reached if op.needs(slot, at)}

        def backward(body: Closure) -> list[Operand]:
            totals: dict[Operand, Operand] = {}
            found = body_gradients(body, [], grads, [value in wanted for value in body.captured])[1]
            for value, gradient in zip(body.captured, found, strict=True):
                if gradient is not None:
                    totals[value] = totals[value] + gradient if value in totals else gradient
            return [totals[value] if value in totals else ops.zeros_like(value) for value in wanted]

        results = ops.cond(op.Pred, lambda: backward(op.true_body), lambda: backward(op.false_body)) if wanted else []
        unclaimed = dict(zip(wanted, results, strict=True))
        return {slot: [unclaimed.pop(value, None) for value in getattr(op, slot).captured] for slot in _BRANCHES}

    def jvp(self, op: ForwardOp) -> Gradients:
        def moved(slot: str) -> set[int]:
            moving = {at for at, tangent in enumerate(op.tangent(slot)) if not tangent.known_zero}
            return {at for at, inputs in enumerate(getattr(op, slot).graph.sources(True)) if inputs & moving}

        def forward(slot: str) -> list[Operand]:
            return picked(zeros_for_none(*body_tangents(getattr(op, slot), [], [], op.tangent(slot))), positions)

        positions = sorted(moved("true_body") | moved("false_body"))
        found = ops.cond(op.Pred, lambda: forward("true_body"), lambda: forward("false_body")) if positions else []
        return {"Out": placed([None] * len(op.Out), positions, found)}


@axis_rule(Cond)
def cond_labels(Pred: TensorMeta, true_body: Closure, false_body: Closure) -> Labels:
    found = BodyLabels(true_body, false_body)
    return Labels(
        true_body=found.of(true_body), false_body=found.of(false_body), Out=found.results, combine=found.combines
    )


def along_batch(flags: Operand, like: Operand) -> Operand:
    """`flags`, which has the leading dims of `like`, with a dim of size 1 for each of its others."""
    return ops.reshape(flags, (*flags.shape, *[1] * (like.ndim - flags.ndim)))


def among(batch: Batch, chosen: Operand, body: Closure, args: Sequence[Mapped]) -> list[Mapped]:
    """A body's results for the `chosen` entries, of which there must be one.

    The others compute what the first chosen one does, so they raise nothing, and add no NaN to a gradient.
    """
    is_first = chosen & (ops.cumsum(chosen.astype("int64"), 0) == 1)

    def harmless(x: Mapped) -> Mapped:
        if not x.is_batched:
            return x
        alone = ops.where(along_batch(is_first, x.value), ops.stop_gradient(x.value), ops.zeros((), x.value.dtype))
        return Mapped(ops.where(along_batch(chosen, x.value), x.value, ops.sum(alone, 0).astype(alone.dtype)), True)

    return batch.run(body.graph, [harmless(x) for x in (*args, *body.captured)])


def _if_any(batch: Batch, chosen: Operand, body: Closure) -> list[Operand]:
    taken = Closure.of(lambda: [batch.full(x) for x in among(batch, chosen, body, [])], [])
    return list(ops.cond(ops.any(chosen), taken, lambda: [ops.zeros(x.shape, x.dtype) for x in taken.graph.outputs]))


@batch_rule(Cond)
def batched_cond(batch: Batch, Pred: Mapped, true_body: Closure, false_body: Closure) -> list[Operand] | list[Mapped]:
    if Pred.is_batched:
        pairs = zip(_if_any(batch, Pred.value, true_body), _if_any(batch, ~Pred.value, false_body), strict=True)
        return [ops.where(along_batch(Pred.value, a), a, b) for a, b in pairs]
    found: list[list[bool]] = []

    def values_of(body: Closure) -> list[Operand]:
        results = body.apply([])
        found.append([x.is_batched for x in results])
        return [x.value for x in results]

    branches = [Closure.of(lambda: values_of(true_body), []), Closure.of(lambda: values_of(false_body), [])]
    flags = [a or b for a, b in zip(*found, strict=True)]

    def alike(branch: Closure, own: list[bool]) -> Callable[[], list[Operand]]:
        return lambda: [
            batch.full(Mapped(x, has)) if needs else x
            for x, has, needs in zip(branch.apply([]), own, flags, strict=True)
        ]

    return list(map(Mapped, ops.cond(Pred.value, *map(alike, branches, found)), flags))


@rewrite(Cond)
def known_branch(op: PlannedOp) -> list[Operand] | None:
    flag = op.Pred.constant_value
    if flag is None:
        return None
    # Known zeros would act differently on infinity.
    results = (op.true_body if flag else op.false_body).apply([])
    return [ops.zeros(x.shape, x.dtype) if x.known_zero else x for x in results]


@rewrite(Cond)
def used_results(op: PlannedOp) -> list[Operand] | None:
    used = [at for at in range(len(op.Out)) if op.is_used("Out", at)]
    if len(used) in (0, len(op.Out)):
        return None
    results = ops.cond(
        op.Pred, lambda: picked(op.true_body.apply([]), used), lambda: picked(op.false_body.apply([]), used)
    )
    return placed(stand_ins(op.Out), used, results)


@samples(Cond, only=True)
def cond_samples(draw: Draw) -> Samples:
    x = np.array([0.5, -1.5])
    square, product = functools.partial(ops.square, x), functools.partial(ops.multiply, x, np.array(3.0))
    for flag in True, False:
        yield {"Pred": flag, "true_body": square, "false_body": product}
