"""The derivatives of a limit at a tie: a weighted sum over values that have been pulled apart."""

from collections.abc import Sequence

import numpy as np

from opdef import (
    FLOATING,
    INEXACT,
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
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    Batch,
    BodyLabels,
    Closure,
    Gradients,
    Labels,
    Mapped,
    Samples,
    axis_rule,
    batch_rule,
    body_gradients,
    without_warnings,
)
from opdef.ops.control.carries import placed
from opdef.ops.linalg.tie_rules import RATIOS, WEIGHTS


class Extrapolate(OpMaker, type="extrapolate", internal=True, kernel_dtype="Values"):
    """The body's results at `values`, found from those at points up to `shifts` away.

    The body must give zeros for the matrices that are not shifted, so that it need not run if none is.
    """

    Shifts = Input(dtypes=FLOATING, mixed_dtypes=True)
    Values = Input(dtypes=INEXACT, mixed_dtypes=True)
    body = Body(lambda Shifts, Values: [Values])
    Out = Output(variadic=True)


@infer_shape(Extrapolate)
def infer_extrapolate(Shifts: TensorMeta, Values: TensorMeta, body: Closure) -> list[TensorMeta]:
    return body.apply([Values])


@kernel(Extrapolate, backend="any")
def extrapolate(ctx: KernelContext, Shifts: Array, Values: Array, body: Closure) -> list[Array]:
    totals = [ctx.zeros(tuple(map(int, x.shape)), x.dtype) for x in body.graph.outputs]
    if ctx.xp.any(Shifts != 0):
        with without_warnings():
            for ratio, weight in zip(RATIOS.tolist(), WEIGHTS.tolist(), strict=True):
                found = body.apply([Values + ctx.astype(ratio * Shifts, ctx.dtype_of(Values))])
                totals = [total + weight * x for total, x in zip(totals, found, strict=True)]
    return totals


def extrapolated_gradients(
    shifts: Operand,
    arguments: Sequence[Operand],
    body: Closure,
    grads: Sequence[Operand | None],
    wanted: Sequence[bool],
) -> list[Operand | None]:
    """As `body_gradients`, in one list. The first argument is the values."""
    reached: list[int] = []

    def backward(values: Operand) -> list[Operand]:
        first, second = body_gradients(body, [values, *arguments[1:]], grads, wanted)
        found = {at: gradient for at, gradient in enumerate([*first, *second]) if gradient is not None}
        reached.extend(found)
        return list(found.values())

    traced = Closure.of(backward, [arguments[0].meta])
    return placed([None] * len(wanted), reached, Extrapolate.call(shifts, arguments[0], traced) if reached else [])


class ExtrapolateGradOpMaker(GradOpMaker, op=Extrapolate):
    def apply(self, op: ForwardOp) -> Gradients:
        wanted = [op.needs("Values"), *(op.needs("body", at) for at in range(len(op.body.captured)))]
        values, *captured = extrapolated_gradients(op.Shifts, [op.Values], op.body, op.grad("Out"), wanted)
        return {"Shifts": None, "Values": values, "body": captured}


@axis_rule(Extrapolate)
def extrapolate_labels(Shifts: TensorMeta, Values: TensorMeta, body: Closure) -> Labels:
    found = BodyLabels(body, along=0)
    (values,) = found.args
    return Labels(Shifts=values, Values=values, body=found.of(body), Out=found.results, combine=found.combines)


@batch_rule(Extrapolate)
def batched_extrapolate(batch: Batch, Shifts: Mapped, Values: Mapped, body: Closure) -> list[Operand]:
    is_batched = Shifts.is_batched or Values.is_batched
    shifts, values = (batch.full(x) if is_batched else x.value for x in (Shifts, Values))
    return list(
        Extrapolate.call(shifts, values, lambda w: [batch.full(x) for x in body.apply([Mapped(w, is_batched)])])
    )


@samples(Extrapolate, only=True)
def extrapolate_samples(draw: Draw) -> Samples:
    values = draw(2, 3)
    yield {"Shifts": np.full((2, 3), 0.25, values.real.dtype), "Values": values, "body": ops.square}
