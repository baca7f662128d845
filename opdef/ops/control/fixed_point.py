"""The solution of z = f(z) by iteration, with derivatives from the implicit function theorem."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef import (
    FLOATING,
    INEXACT,
    Attr,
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
    PreconditionNotMetError,
    TensorMeta,
    composite,
    infer_shape,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    Batch,
    Closure,
    Gradients,
    Mapped,
    Samples,
    batch_rule,
    body_gradients,
    epsilon,
    in_whole_batch,
    unify_shapes,
)
from opdef.ops.control.carries import batched_loop, check_carries, inputs_behind, picked, placed
from opdef.ops.control.cond import along_batch
from opdef.ops.control.scan import needed
from opdef.ops.views import view_kernel


class FixedPoint(OpMaker, type="fixed_point", internal=True):
    """The node that `opdef.fixed_point` builds."""

    Init = Input(dtypes=INEXACT, variadic=True, mixed_dtypes=True, doc="The first guess.")
    body = Body(doc="Takes a guess, and returns the next.")
    Out = Output(variadic=True)
    tol: float | None = Attr(None, ge=0, doc="The change at which it stops, relative to the largest entry.")
    max_steps: int = Attr(1000, ge=1)
    batch_dims: int = Attr(0, ge=0, doc="Entries along this many leading dims converge each on their own.")


@infer_shape(FixedPoint)
def infer_fixed_point(Init: list[TensorMeta], body: Closure, *, batch_dims: int, **_: Any) -> list[TensorMeta]:
    check_carries(Init, body.apply(Init))
    if any(z.ndim < batch_dims or unify_shapes(z.shape[:batch_dims], Init[0].shape[:batch_dims]) is None for z in Init):
        raise InvalidArgumentError(f"{', '.join(map(str, Init))} do not share {batch_dims} batch dims")
    return Init


@composite(FixedPoint)
def fixed_point(
    Init: list[Operand], body: Closure, *, tol: float | None, max_steps: int, batch_dims: int
) -> list[Operand]:
    tol = max(epsilon(z.dtype) for z in Init) ** 0.75 if tol is None else tol
    batch = Init[0].shape[:batch_dims]

    def largest(values: Sequence[Operand]) -> Operand:
        sizes = [ops.max(abs(z), range(batch_dims, z.ndim)).astype("float64") for z in values if z.meta.size != 0]
        return functools.reduce(ops.maximum, sizes) if sizes else ops.zeros(batch)

    def step(steps: Operand, residual: Operand, allowed: Operand, peak: Operand, *old: Operand) -> list[Operand]:
        new = body.apply(old)
        size = largest(new)
        # The peak gives a scale to a solution that is zero.
        peak, change = ops.maximum(peak, size), largest([b - a for a, b in zip(old, new, strict=True)])
        state = [change, tol * ops.maximum(size, tol * peak), peak, *new]
        if batch_dims:
            pairs = zip(state, [residual, allowed, peak, *old], strict=True)
            state = [ops.where(along_batch(residual > allowed, a), a, b) for a, b in pairs]
        return [steps + 1, *state]

    first = [ops.zeros((), "int64"), ops.full(batch, math.inf), ops.zeros(batch), largest(Init), *Init]
    steps, residual, allowed, _, *solution = ops.while_loop(
        first, lambda steps, residual, allowed, *_: (steps < max_steps) & ops.any(residual > allowed), step
    ).carry
    return [ops.check_converged(z, residual, allowed, steps) for z in solution]


class FixedPointGradOpMaker(GradOpMaker, op=FixedPoint):
    """The adjoint u solves u = g + Jᵀu, which is a fixed point too."""

    def apply(self, op: ForwardOp) -> Gradients:
        count, grads = len(op.Out), op.grad("Out")
        seeded = [at for at, grad in enumerate(grads) if not grad.known_zero]
        sources = op.body.graph.sources(differentiable=True)
        active = sorted(at for at in inputs_behind(sources, count, seeded) if at < count)

        def pulled_back(adjoint: Sequence[Operand], wanted: list[bool]) -> tuple[list[Operand | None], ...]:
            return body_gradients(op.body, op.Out, placed([None] * count, active, adjoint), wanted)

        def step(*adjoint: Operand) -> list[Operand]:
            found = pulled_back(adjoint, [at in active for at in range(len(op.body.graph.inputs))])[0]
            return [grads[at] if found[at] is None else grads[at] + found[at] for at in active]

        wanted = needed(op, "body", op.body.captured)
        if not any(wanted):
            return {"Init": None, "body": None}
        adjoint = ops.fixed_point(picked(grads, active), step, **op.attrs)
        return {"Init": None, "body": pulled_back(adjoint, [*[False] * count, *wanted])[1]}


@batch_rule(FixedPoint)
def batched_fixed_point(
    batch: Batch, Init: list[Mapped], body: Closure, *, batch_dims: int, **attrs: Any
) -> list[Operand]:
    init, step, _ = batched_loop(batch, [Mapped(batch.full(z), True) for z in Init], body.apply)
    return list(ops.fixed_point(init, step, batch_dims=batch_dims + 1, **attrs))


@samples(FixedPoint, only=True)
def fixed_point_samples(draw: Draw) -> Samples:
    coupled = functools.partial(lambda c, a, b: (a / 4 + b * c, b / 8 + 1), draw(2))
    yield {"Init": [draw(2), draw()], "body": coupled, "tol": None, "max_steps": 100}
    halved = functools.partial(lambda c, z: z / 2 + c, draw(2, 3))
    yield {"Init": [draw(2, 3)], "body": halved, "tol": 0.0, "batch_dims": 1}


class CheckConverged(OpMaker, type="check_converged", internal=True, differentiable=False):
    """Passes on the result of an iteration, and refuses it unless every residual is finite and allowed."""

    X = Input("*S")
    Residual = Input("*B", dtypes=FLOATING)
    Allowed = Input("*B", dtypes=FLOATING)
    Steps = Input("", dtypes=["int64"])
    Out = Output("*S")


@view_kernel(CheckConverged)
def check_converged(ctx: KernelContext, X: Array, Residual: Array, Allowed: Array, Steps: Array) -> Array:
    failed = ctx.to_host(~((Residual <= Allowed) & ctx.xp.isfinite(Residual)))
    if failed.any():
        index = tuple(map(int, np.argwhere(failed)[0]))
        entry = f" for batch entry {list(in_whole_batch(index, failed.shape))}" if index else ""
        raise PreconditionNotMetError(
            f"the iteration did not converge{entry}: after {int(Steps)} steps the residual is "
            f"{ctx.to_host(Residual)[index]:.3g}, and tol allows {ctx.to_host(Allowed)[index]:.3g}; "
            "raise max_steps or tol, or damp the iteration"
        )
    return X


@samples(CheckConverged, only=True)
def check_converged_samples(draw: Draw) -> Samples:
    yield {"X": draw(2), "Residual": 1.0, "Allowed": 2.0, "Steps": 3}
