"""What the loops share: the values that each step hands to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from opdef import InvalidArgumentError, KernelContext, Operand, TensorMeta, ops
from opdef.extend import Array, Batch, Closure, Combine, Mapped, unify_shapes

T = TypeVar("T")


def picked(values: Sequence[T], positions: Iterable[int]) -> list[T]:
    return [values[at] for at in positions]


def placed(values: Sequence[Any], positions: Iterable[int], new: Iterable[Any]) -> list[Any]:
    """`values` with `new` ones at those positions."""
    changed = dict(zip(positions, new, strict=True))
    return [changed.get(at, value) for at, value in enumerate(values)]


def metas(values: Iterable[Operand]) -> list[TensorMeta]:
    return [value.meta for value in values]


def stand_ins(like: Iterable[Operand | TensorMeta]) -> list[Operand]:
    """Known zeros, as for arguments and results that nothing reads."""
    return [ops.zero_gradient(value.shape, value.dtype) for value in like]


def zeros_for_none(like: Sequence[Operand], derivatives: Sequence[Operand | None]) -> list[Operand]:
    return [ops.zeros(x.shape, x.dtype) if found is None else found for x, found in zip(like, derivatives, strict=True)]


def copies(ctx: KernelContext, arrays: Sequence[Array]) -> list[Array]:
    return [ctx.xp.asarray(array, copy=True) for array in arrays]


def check_carries(before: Sequence[TensorMeta], after: Sequence[TensorMeta]) -> None:
    if len(before) != len(after):
        raise InvalidArgumentError(f"the body takes {len(before)} carries, but returns {len(after)}")
    for position, (old, new) in enumerate(zip(before, after, strict=True)):
        if old.dtype != new.dtype or unify_shapes(old.shape, new.shape) is None:
            raise InvalidArgumentError(f"carry {position} comes into a step as {old}, but leaves it as {new}")


def check_is_flag(found: Sequence[TensorMeta], subject: str) -> None:
    if list(found) != [TensorMeta((), np.dtype(bool))]:
        raise InvalidArgumentError(f"{subject} must be one bool with no dims, not {', '.join(map(str, found))}")


def from_zero(combines: Sequence[Combine], carries: int) -> list[Combine]:
    """The pieces of a loop add up only if the carries that are sums start at zero."""
    sums = [("Init", at) for at, combine in enumerate(combines[:carries]) if combine.op]
    return [Combine(combine.op, if_zero=sums) if combine.op else combine for combine in combines]


def inputs_behind(sources: Sequence[frozenset[int]], carries: int, inputs: Iterable[int]) -> set[int]:
    """Those inputs of a body, and all from which any number of steps lead to the carries among them."""
    found, pending = set[int](), list(inputs)
    while pending:
        if (at := pending.pop()) not in found:
            found.add(at)
            pending += sources[at] if at < carries else ()
    return found


def moving_results(body: Closure, carries: int, moving: Sequence[bool]) -> list[int]:
    """The carries, and then the further results, that have a derivative in the `moving` inputs at some step."""
    sources = body.graph.sources(differentiable=True)
    behind = ([at] if at < carries else inputs for at, inputs in enumerate(sources))
    return [at for at, inputs in enumerate(behind) if any(moving[x] for x in inputs_behind(sources, carries, inputs))]


def batched_loop(
    batch: Batch,
    init: Sequence[Mapped],
    step: Callable[[list[Mapped]], list[Mapped]],
    others: Sequence[tuple[TensorMeta, bool]] = (),
) -> tuple[list[Operand], Closure, list[bool]]:
    """The first carries and the body of a loop under `vmap`, and which of the body's results are batched.

    A carry gets the batch only if some step gives it that. `others` are the body's further arguments, and whether
    each is batched.
    """
    count = len(init)
    flags = [x.is_batched for x in init]
    returned: list[bool] = []

    def on_the_batch(*values: Operand) -> list[Operand]:
        results = step(list(map(Mapped, values, [*flags, *(flag for _, flag in others)])))
        returned[:] = [x.is_batched or (at < count and flags[at]) for at, x in enumerate(results)]
        return [batch.full(x) if flag else x.value for x, flag in zip(results, returned, strict=True)]

    while True:
        first = [batch.full(x) if flag else x.value for x, flag in zip(init, flags, strict=True)]
        body = Closure.of(on_the_batch, [*metas(first), *(meta for meta, _ in others)])
        if returned[:count] == flags:
            return first, body, returned
        flags = returned[:count]
