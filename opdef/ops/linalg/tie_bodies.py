"""For the kernels of `ties.py`: runs a node's body in a search, from any device, and warns of the outcome."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef import DegenerateSpectrumWarning, KernelContext, OpdefError, ResourceExhaustedError, TensorMeta
from opdef.extend import Array, Closure, first_marked, without_warnings
from opdef.ops.linalg.tie_rules import Values, accuracy_of
from opdef.ops.linalg.tie_search import Evaluation, Outcome, Search


def searched(
    ctx: KernelContext,
    values: Array,
    vectors: list[Array],
    seeds: Sequence[Array] | None,
    body: Closure,
    plain: list[Array] | None,
    **attrs: Any,
) -> Search | None:
    """None if no values are close. Without `seeds` and `plain`, the search is for any gradients that may arrive."""
    batch, axes, width = values.shape[:-1], attrs["axes"], accuracy_of(ctx.dtype_of(values), attrs["nested"]).narrow
    if not _may_be_close(ctx, values, width, attrs["singular"]) or any(0 in v.shape for v in vectors):
        return None
    if seeds is None:
        seeds = [
            _probe(x.meta) for x in body.graph.inputs[1 + len(vectors) : len(body.graph.inputs) - len(body.captured)]
        ]
    count = len(plain) - len(axes) if plain else attrs["count"]

    def flat(x: Array) -> Values:
        return ctx.to_host(x).reshape(math.prod(batch), *x.shape[len(batch) :])

    def as_columns(matrices: Sequence[Values]) -> list[Values]:
        return [x if axis == -1 else x.mT.conj() for x, axis in zip(matrices, axes, strict=True)]

    def split(found: Sequence[Array]) -> Evaluation:
        ours = list(map(flat, found[: count + len(axes)]))
        return Evaluation(ours[:count], as_columns(ours[count:]), list(map(ctx.to_host, found[len(ours) :])))

    def evaluate(shifted: Values, columns: Sequence[Values]) -> Evaluation | None:
        try:
            with without_warnings():
                return split(
                    body.apply([*(x.reshape(*batch, *x.shape[1:]) for x in (shifted, *as_columns(columns))), *seeds])
                )
        except ResourceExhaustedError:
            raise
        except OpdefError:  # A long step may leave the domain of the loss.
            return None

    given = flat(values), as_columns(list(map(flat, vectors)))
    others = [np.zeros(0)] * (len(body.graph.outputs) - count - len(axes))
    if (at_zero := split([*plain, *map(ctx.asarray, others)]) if plain else evaluate(*given)) is None:
        return None
    search = Search(*given, evaluate, at_zero, attrs["singular"], attrs["nested"])
    search.run()
    _warn(ctx, batch, search.outcome, **attrs)
    return search


def _may_be_close(ctx: KernelContext, values: Array, width: float, singular: bool) -> bool:
    """The quick test, which is all that most runs pay."""
    xp = ctx.xp
    if 0 in values.shape:
        return False
    if ctx.dtype_of(values).kind == "f" and math.prod(values.shape) > 1:
        # Short rows are slow, so the whole batch is first taken as one, which can only find too many.
        row = xp.reshape(values, (-1,))
        lowest = xp.min(row)
        reach = width * max(1.0, float(xp.max(row)), -float(lowest))
        if xp.min(xp.abs(row[1:] - row[:-1])) > reach and not (singular and lowest <= reach):
            return False
    if ctx.dtype_of(values).kind == "c":
        sizes = xp.abs(values)
        # Close values have close projections on any line.
        values, largest = xp.sort(xp.real(values * (0.8 + 0.6j)), axis=-1), xp.max(sizes, axis=-1, keepdims=True)
    else:
        largest = xp.maximum(xp.abs(values[..., :1]), xp.abs(values[..., -1:]))
    reach = width * xp.clip(largest, 1, None)
    return bool(xp.any(xp.abs(values[..., 1:] - values[..., :-1]) <= reach) or (singular and xp.any(values <= reach)))


def _probe(meta: TensorMeta) -> Values:
    real, imaginary = np.random.default_rng(0).uniform(0.5, 1.5, (2, *map(int, meta.shape)))
    return np.asarray(real + 1j * imaginary if meta.dtype.kind == "c" else real).astype(meta.dtype)


def _warn(
    ctx: KernelContext,
    batch: tuple[int, ...],
    outcome: Values,
    *,
    singular: bool,
    order: int,
    handed_to: str | None,
    **_: Any,
) -> None:
    worst = outcome.max(initial=Outcome.PLAIN)
    if worst <= Outcome.LIMIT:
        return
    matrix = first_marked(ctx, ctx.asarray((outcome == worst).reshape(batch)))
    kind = "tied singular values, or a singular value of zero" if singular else "tied eigenvalues"
    derivative = {1: "first derivative", 2: "second derivative"}.get(order, f"derivative of order {order}")
    if handed_to:
        verdict = (
            f"their vectors, which are one basis among many, are handed on to {handed_to}. So opdef cannot establish "
            f"the {derivative}, and there is none unless the choice cancels later. Hand on something like `V @ V.mH`"
        )
    elif worst == Outcome.DEPENDS_ON_BASIS:
        verdict = f"the loss tells them or their vectors apart. So its {derivative} does not exist there"
    else:
        verdict = (
            f"opdef cannot establish the {derivative} there. The loss is not smooth as they part, or it reads them "
            "from the matrix itself, as `diag(V.mH @ A @ V)` does"
        )
    ctx.warn(
        f"{matrix} has {kind}, and {verdict}. The result leaves out the terms that divide by their gap",
        DegenerateSpectrumWarning,
    )
