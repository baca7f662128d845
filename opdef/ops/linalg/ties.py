"""The ops that take a decomposition's gradient to its limit at a tie. `grad/ties.py` builds them."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from opdef import (
    INEXACT,
    Attr,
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
    DIFFERENTIABLE,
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
    real_dtype,
)
from opdef.ops.linalg.extrapolate import extrapolated_gradients
from opdef.ops.linalg.tie_bodies import searched
from opdef.ops.linalg.tie_search import Outcome


class AtTies(OpMaker, internal=True, kernel_dtype="Values"):
    axes: Sequence[Literal[-1, -2]] = Attr((), doc="For each of `Vectors`, the dim that counts them.")
    singular: bool = Attr(False, doc="The values are singular values.")
    order: int = Attr(1, ge=1, doc="Which derivative this is.")
    nested: bool = Attr(False, doc="The gradients that arrive have been divided by the same gaps.")
    handed_to: str | None = Attr(None, doc="What may get the vectors as they are, for the warning.")


def _arguments_of_limit(
    Plain: Any, Values: Any, Vectors: Any, VectorGrads: Any, Seeds: Any, **_: object
) -> list[TensorMeta]:
    return [Values, *Vectors, *Seeds]


class LimitAtTies(AtTies, type="limit_at_ties", linear_in=["Plain Seeds"]):
    """The gradients that a decomposition's rule gave, with their limits for the matrices whose values are close.

    It warns where there is none.
    """

    Plain = Input(variadic=True, dtypes=INEXACT, mixed_dtypes=True, doc="What the rule gave.")
    Values = Input(dtypes=INEXACT, mixed_dtypes=True)
    Vectors = Input(variadic=True, dtypes=INEXACT, mixed_dtypes=True)
    VectorGrads = Input(variadic=True, dtypes=INEXACT, mixed_dtypes=True)
    Seeds = Input(variadic=True, dtypes=DIFFERENTIABLE, mixed_dtypes=True)
    body = Body(
        _arguments_of_limit, seldom=True, doc="Gives `Plain` and `VectorGrads` again, and is linear in `Seeds`."
    )
    Out = Output(variadic=True)


@infer_shape(LimitAtTies)
def infer_limit_at_ties(
    Plain: list[TensorMeta],
    Values: Any,
    Vectors: Any,
    VectorGrads: Any,
    Seeds: Any,
    body: Any,
    **_: Any,
) -> list[TensorMeta]:
    return Plain


@kernel(LimitAtTies, backend="any")
def limit_at_ties(
    ctx: KernelContext,
    Plain: list[Array],
    Values: Array,
    Vectors: list[Array],
    VectorGrads: list[Array],
    Seeds: list[Array],
    body: Closure,
    **attrs: Any,
) -> list[Array]:
    results = list(Plain) if ctx.is_spare("Plain") else [ctx.xp.asarray(x, copy=True) for x in Plain]
    if search := searched(ctx, Values, Vectors, Seeds, body, [*Plain, *VectorGrads], **attrs):
        chosen = search.outcome == Outcome.LIMIT
        for at, limit in enumerate(search.limits if chosen.any() else ()):
            merged = np.array(ctx.to_host(Plain[at])).reshape(limit.shape)
            merged[chosen] = limit[chosen]
            results[at] = ctx.asarray(merged.reshape(Plain[at].shape))
    return results


class LimitAtTiesGradOpMaker(GradOpMaker, op=LimitAtTies):
    """The limit is a weighted sum of the body's results, for steps that suit any `Seeds`."""

    def apply(self, op: ForwardOp) -> Gradients:
        grads = op.grad("Out")
        shifts = TieShifts.call(op.Values, op.Vectors, op.Seeds, op.body, count=len(grads), **op.attrs)
        is_limit = ops.any(shifts != 0, -1)
        chosen = [is_limit[(..., *[None] * (grad.ndim - is_limit.ndim))] for grad in grads]
        wanted = [op.needs("Values")]
        for slot, group in ("Vectors", op.Vectors), ("Seeds", op.Seeds), ("body", op.body.captured):
            wanted += [op.needs(slot, at) for at in range(len(group))]
        seeds = [
            None if grad.known_zero else ops.where(flags, grad, 0) for flags, grad in zip(chosen, grads, strict=True)
        ]
        seeds += [None] * (len(op.body.graph.outputs) - len(seeds))
        values, *found = extrapolated_gradients(shifts, [op.Values, *op.Vectors, *op.Seeds], op.body, seeds, wanted)
        first, second = len(op.Vectors), len(op.Vectors) + len(op.Seeds)
        plain = [
            grad if grad.known_zero else ops.where(flags, 0, grad) for flags, grad in zip(chosen, grads, strict=True)
        ]
        return {
            "VectorGrads": None,
            "Plain": plain,
            "Values": values,
            "Vectors": found[:first],
            "Seeds": found[first:second],
            "body": found[second:],
        }


class TieShifts(AtTies, type="tie_shifts", differentiable=False):
    """What `limit_at_ties` adds to each value at its longest step, whatever its `Seeds` are."""

    Values = Input(dtypes=INEXACT, mixed_dtypes=True)
    Vectors = Input(variadic=True, dtypes=INEXACT, mixed_dtypes=True)
    Seeds = Input(variadic=True, optional=True, shape_only=True, mixed_dtypes=True)
    body = Body(lambda Values, Vectors, Seeds, **_: [Values, *Vectors, *Seeds], seldom=True)
    Out = Output()
    count: int = Attr(1, ge=1, doc="How many of the body's results are the rule's gradients.")


@infer_shape(TieShifts)
def infer_tie_shifts(Values: TensorMeta, Vectors: Any, Seeds: Any, body: Closure, **_: Any) -> TensorMeta:
    return TensorMeta(Values.shape, real_dtype(Values.dtype))


@kernel(TieShifts, backend="any")
def tie_shifts(
    ctx: KernelContext, Values: Array, Vectors: list[Array], Seeds: Any, body: Closure, **attrs: Any
) -> Array:
    search = searched(ctx, Values, Vectors, None, body, None, **attrs)
    return ctx.asarray(search.shifts.reshape(Values.shape)) if search else ctx.zeros(*ctx.out)


def _labels(body: Closure, vectors: int, **slots: slice | int) -> Labels:
    """`slots` says where the labels of each further slot are among those of the body's arguments and results."""
    found = BodyLabels(body, along=0)
    every = [*found.args, *found.results]
    return Labels(
        Values=every[0],
        Vectors=every[1 : 1 + vectors],
        Seeds=found.args[1 + vectors :],
        body=found.of(body),
        **{name: every[place] for name, place in slots.items()},  # type: ignore[arg-type]
    )


@axis_rule(LimitAtTies)
def limit_at_ties_labels(
    Plain: Any, Values: TensorMeta, Vectors: Any, VectorGrads: Any, Seeds: Any, body: Any, **_: Any
) -> Labels:
    start = 1 + len(Vectors) + len(Seeds)
    plain, end = slice(start, start + len(Plain)), start + len(Plain) + len(Vectors)
    return _labels(body, len(Vectors), Plain=plain, VectorGrads=slice(plain.stop, end), Out=plain)


@axis_rule(TieShifts)
def tie_shifts_labels(Values: Any, Vectors: Any, Seeds: Any, body: Closure, **_: Any) -> Labels:
    return _labels(body, len(Vectors), Out=0)


def _for_all(batch: Batch, body: Closure, *arguments: Operand) -> list[Operand]:
    return [batch.full(x) for x in body.apply([Mapped(value, True) for value in arguments])]


@batch_rule(LimitAtTies)
def batched_limit_at_ties(
    batch: Batch,
    Plain: Any,
    Values: Mapped,
    Vectors: Any,
    VectorGrads: Any,
    Seeds: Any,
    body: Any,
    **attrs: Any,
) -> list[Operand]:
    plain, vectors, grads, seeds = ([batch.full(x) for x in group] for group in (Plain, Vectors, VectorGrads, Seeds))
    whole = functools.partial(_for_all, batch, body)
    return list(LimitAtTies.call(plain, batch.full(Values), vectors, grads, seeds, whole, **attrs))


@batch_rule(TieShifts)
def batched_tie_shifts(batch: Batch, Values: Mapped, Vectors: Any, Seeds: Any, body: Closure, **attrs: Any) -> Any:
    if not any(x.is_batched for x in (Values, *Vectors, *body.captured)):
        # Only the seeds differ, as the columns of a Jacobian do.
        seeds = [ops.zero_gradient(*x.meta) for x in Seeds]

        def one(*arguments: Operand) -> list[Operand]:
            return [x.value for x in body.apply([Mapped(value, False) for value in arguments])]

        return Mapped(TieShifts.call(Values.value, [x.value for x in Vectors], seeds, one, **attrs), False)
    vectors, seeds = ([batch.full(x) for x in group] for group in (Vectors, Seeds))
    return TieShifts.call(batch.full(Values), vectors, seeds, functools.partial(_for_all, batch, body), **attrs)


def _sample_body(values: Operand, vectors: Operand, seed: Operand) -> list[Operand]:
    return [vectors * seed * values[..., None], vectors * seed]


@samples(LimitAtTies, only=True)
def limit_at_ties_samples(draw: Draw) -> Samples:
    values, plain = np.arange(3) + np.tanh(draw(2, 3).real) / 4, [draw(2, 3, 3)]
    factors = {"Vectors": [draw(2, 3, 3)], "VectorGrads": [draw(2, 3, 3)], "Seeds": [draw(2, 3, 3)]}
    yield {"Plain": plain, "Values": values.astype(draw(1).dtype), **factors, "body": _sample_body, "axes": [-1]}


@samples(TieShifts, only=True)
def tie_shifts_samples(draw: Draw) -> Samples:
    values = (np.arange(3) + np.tanh(draw(2, 3).real) / 4).astype(draw(1).dtype)
    yield {"Values": values, "Vectors": [draw(2, 3, 3)], "Seeds": [draw(2, 3, 3)], "body": _sample_body, "axes": [-1]}
