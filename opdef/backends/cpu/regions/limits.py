"""The search for a gradient's limit at a tie as a graph for one entry, so that a batch of ties stays in the lanes.

It judges by the same `TieRules` as `tie_search.Search`. It only ever finds a limit: an entry for which that would do
anything else is marked, and goes to the reference kernel. Every update is masked, so a lane that is done may go on with
the others.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdef import Operand, ops
from opdef.core.closed import Graph, trace
from opdef.core.meta import TensorMeta
from opdef.core.slots import Slots, regrouped
from opdef.ops.control.cond import along_batch
from opdef.ops.linalg.spectrum import asymmetry_tolerance
from opdef.ops.linalg.tie_rules import (
    MOST_STEPS,
    NODES,
    RATIOS,
    WEIGHTS,
    TieRules,
    at_zero,
    extrapolated,
    reflected_direction,
)
from opdef.transforms.control import scan, while_loop


def search_graph(inputs: Slots[TensorMeta], attrs: Mapping[str, Any]) -> Graph:
    """From the operands of `limit_at_ties` for real values, to its results and whether any matrix is left unsettled."""

    def search(*operands: Operand) -> list[Operand]:
        return _Search(attrs, *regrouped(operands, inputs)).results()

    return trace(search, [meta for group in inputs for meta in group]).graph


class _Descent(NamedTuple):
    """What a turn hands to the next. Lists follow the gradients."""

    active: Any
    start: Any
    step: Any
    turns: Any
    rises: Any
    errors: Any
    scales: Any
    best_step: Any
    turning_apart: Any
    windows: Any
    before: Any
    limits: Any


def _chosen(flags: Operand, x: Operand, y: Operand | float) -> Operand:
    return ops.where(along_batch(flags, x), x, y)


class _Search(TieRules):
    def __init__(
        self,
        attrs: Mapping[str, Any],
        plain: Sequence[Operand],
        values: Sequence[Operand],
        vectors: Sequence[Operand],
        vector_grads: Sequence[Operand],
        seeds: Sequence[Operand],
        captured: Sequence[Operand],
    ) -> None:
        self._body, self._axes, self._rest = attrs["body"], attrs["axes"], [*seeds, *captured]
        self._real, columns = values[0].dtype, self._as_columns(vectors)
        super().__init__(values[0], columns, plain, self._as_columns(vector_grads), attrs["singular"], attrs["nested"])
        self._spread, self._active = self._places(self._real), self._close.any((-2, -1))

    def results(self) -> list[Operand]:
        found = self._descend()
        shift = found.best_step * ops.maximum(ops.max(self._spread, -1), 1)
        settled = self._is_settled(found.limits[0], found.errors, found.scales, shift)
        settled = settled & self._holds_in_another_basis(found, self._alike(shift))
        if not self._nested:
            sizes = ops.max(self._reach, -1) / self._largest(self._vectors[0]) ** 2, found.turning_apart
            turns = self._turning(self._vector_grads) > asymmetry_tolerance(self._real) * ops.maximum(*sizes)
            settled = settled & ~turns
        is_limit = self._active & ~self._rule_suffices(found.limits, found.errors, found.scales)
        pairs = zip(found.limits, self._gradients, strict=True)
        return [*(_chosen(is_limit, *pair) for pair in pairs), ops.any(self._active & ~settled)]

    def _as_columns(self, matrices: Sequence[Operand]) -> list[Operand]:
        return [x if axis == -1 else x.mH for x, axis in zip(matrices, self._axes, strict=True)]

    def _largest(self, x: Operand) -> Operand:
        return ops.max(abs(x), tuple(range(self._norm.ndim, x.ndim))).astype(self._real)

    def _lengths(self, columns: Operand) -> Operand:
        return ops.norm(columns, axis=-2)

    def _clusters(self, pairs: Operand) -> Operand:
        linked = pairs | self._is_diagonal
        for _ in range(max(0, self._count - 2).bit_length()):
            linked = ops.any(linked[..., None] & linked[..., None, :, :], -2)
        return linked

    def _at(self, steps: Operand, vectors: Sequence[Operand]) -> tuple[list[Operand], list[Operand], list[Operand]]:
        """The body's gradients, those of the vectors, and its other results."""
        found = self._body(self._values + steps[..., None] * self._spread, *self._as_columns(vectors), *self._rest)
        count, end = len(self._gradients), len(self._gradients) + len(vectors)
        return found[:count], self._as_columns(found[count:end]), found[end:]

    def _turn(self, state: _Descent) -> _Descent:
        gradients, vector_grads, _ = self._at(ops.where(state.active, state.step, 0), self._vectors)
        reach, size = ops.max(self._reach_of(vector_grads), -1), self._largest(gradients[0])
        is_first, turns = state.active & (state.turns == 0), state.turns + 1
        # The first evaluation tells if a small matrix has a loss that changes only over a far longer distance.
        restarts = is_first & (state.start == self._norm) & (state.start < 0.01) & (reach / size > 100 * state.start)
        start = ops.where(restarts, ops.minimum(reach / size, 1), state.start)
        windows = [[*window[1:], x] for window, x in zip(state.windows, gradients, strict=True)]
        limits = list(map(extrapolated, windows))
        scales = self._scales_of(limits, gradients, reach / start)
        errors, is_judged = self._relative(limits, state.before, scales), state.active & (turns > NODES)
        better = is_judged & (errors < state.errors)
        errors = ops.where(better, errors, state.errors)
        rises = ops.where(better | ~is_judged | (errors > self._accuracy.least), 0, state.rises + 1)
        is_done = self._is_done(errors, rises, state.step) | (turns >= MOST_STEPS)
        return _Descent(
            state.active & ~(is_judged & is_done),
            start,
            ops.where(restarts, self._longest_step(start), state.step * float(RATIOS[1])),
            ops.where(restarts, 0, turns),
            rises,
            errors,
            ops.where(better, scales[0], state.scales),
            ops.where(better, state.step / float(RATIOS[-1]), state.best_step),
            ops.where(is_first, self._turning(vector_grads), state.turning_apart),
            windows,
            limits,
            [_chosen(better, new, old) for new, old in zip(limits, state.limits, strict=True)],
        )

    def _descend(self) -> _Descent:
        start, zero = ops.where(self._norm > 0, self._norm, 1), ops.zeros_like(self._norm)
        zeros = [ops.zeros_like(x) for x in self._gradients]
        counts = zero, zero, zero + math.inf, zero, zero, zero
        windows = [[x] * NODES for x in zeros]
        first = _Descent(self._active, start, self._longest_step(start), *counts, windows, zeros, zeros)
        return _Descent(*while_loop(lambda state: ops.any(state.active), self._turn, first))

    def _holds_in_another_basis(self, found: _Descent, alike: Operand) -> Operand:
        turned = self._turned(alike)
        has_others = len(self._body.outputs) > len(self._gradients) + len(turned)
        # Two more turns at no step, one in each basis, compare the body's other results.
        rows = [[ratio, weight, 1, 0] for ratio, weight in zip(RATIOS, WEIGHTS, strict=True)]
        rows += [[0, 0, 1, -1], [0, 0, 0, 1]] * has_others

        def add(carry: Any, row: Operand) -> tuple[Any, None]:
            vectors = [ops.where(row[2] == 1, *pair) for pair in zip(turned, self._vectors, strict=True)]
            gradients, _, others = self._at(found.best_step * row[0], vectors)
            excess = carry[0] + ops.where(row[1] == 0, 0, row[1] * (gradients[0] - found.limits[0]))
            others = [x for x in others if x.dtype.kind in "fc"]
            changes = [total + ops.where(row[3] == 0, 0, row[3] * x) for total, x in zip(carry[1], others, strict=True)]
            return (excess, changes, others), None

        like = [x for x in self._body.outputs[len(self._gradients) + len(turned) :] if x.dtype.kind in "fc"]
        zeros = [ops.zeros(x.shape, x.dtype) for x in like]
        start = ops.zeros_like(self._gradients[0]), zeros, zeros
        (excess, changes, others), _ = scan(add, start, np.array(rows, self._real))
        holds: Operand = self._is_same_in_another_basis(excess, found.scales)
        for change, other in zip(changes, others, strict=True):
            holds = holds & (ops.max(abs(change)) <= self._basis_tolerance * ops.max(abs(other)))
        return holds

    def _turned(self, alike: Operand) -> list[Operand]:
        together, count, dtype = self._clusters(alike), self._count, self._vectors[0].dtype
        direction, members = reflected_direction(count, dtype), together.astype(self._real)
        lengths = ops.sum(members * (abs(direction) ** 2).astype(self._real), -1, keepdims=True)
        identity = np.eye(count, dtype=dtype)
        reflection = identity - 2 * members * np.outer(direction, direction.conj()).astype(dtype) / lengths
        reflection = ops.where(ops.sum(members, -1, keepdims=True) > 1, reflection, identity)
        turned = [v[..., :count] @ reflection for v in self._vectors]
        if self._singular:
            turned[0] = ops.where(at_zero(alike, together)[..., None, :], -turned[0], turned[0])
        pairs = zip(turned, self._vectors, strict=True)
        return [ops.concat([x, v[..., count:]], -1) if v.shape[-1] > count else x for x, v in pairs]
