"""The search for a gradient's limit at a tie as a graph for one entry, so that a batch of ties stays in the lanes.

It takes the steps of `tie_search.Search`, under the same names. It only ever finds a limit: an entry for which that
would do anything else is marked, and goes to the reference kernel. Every update is masked, so a lane that is done may
go on with the others.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdef import Operand, ops
from opdef.core.closed import Graph, trace
from opdef.core.dtypes import epsilon
from opdef.core.meta import TensorMeta
from opdef.core.slots import Slots, regrouped
from opdef.ops.control.cond import along_batch
from opdef.ops.linalg.spectrum import asymmetry_tolerance, tie_tolerance
from opdef.ops.linalg.tie_search import FIRST_STEP, MOST_STEPS, NODES, RATIOS, WEIGHTS, accuracy_of, reflected_direction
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


def _of_pairs(x: Operand) -> Operand:
    return ops.maximum(x[..., None, :], x[..., None])


def _greatest(values: Sequence[Operand]) -> Operand:
    return functools.reduce(ops.maximum, values)


def _clusters(pairs: Operand) -> Operand:
    count = pairs.shape[-1]
    linked = pairs | np.eye(count, dtype=bool)
    for _ in range(max(0, count - 2).bit_length()):
        linked = ops.any(linked[..., None] & linked[..., None, :, :], -2)
    return linked


def _at_zero(pairs: Operand, together: Operand) -> Operand:
    return ops.any(together & ops.diagonal(pairs, 0, -2, -1)[..., None, :], -1)


class _Search:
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
        self._plain, (self._values,), self._rest = plain, values, [*seeds, *captured]
        self._body, self._axes, self._singular, self._nested = (
            attrs[x] for x in ("body", "axes", "singular", "nested")
        )
        self._vectors, self._vector_grads = self._as_columns(vectors), self._as_columns(vector_grads)
        w = self._values
        self._count, self._real, self._accuracy = w.shape[-1], w.dtype, accuracy_of(w.dtype)
        self._is_diagonal, self._norm = np.eye(self._count, dtype=bool), ops.max(abs(w), -1)
        on_diagonal = abs(w)[..., None, :] if self._singular else math.inf
        self._gaps = ops.where(self._is_diagonal, on_diagonal, abs(w[..., None, :] - w[..., None]))
        self._level = tie_tolerance(self._count, w.dtype) * self._norm
        self._tied = self._gaps <= self._level[..., None, None]
        self._reach = self._reach_of(self._vector_grads)
        close = self._close_pairs()
        together, below = _clusters(close), np.tri(self._count, k=-1, dtype=bool)
        moves = ops.sum((together & (below.T if self._singular else below)).astype(w.dtype), -1)
        self._spread = moves + _at_zero(close, together).astype(w.dtype)
        self._most_spread = ops.maximum(ops.max(self._spread, -1), 1)
        self._least_gap, self._active = (
            ops.min(ops.where(close, self._gaps, math.inf), (-2, -1)),
            ops.any(close, (-2, -1)),
        )

    def results(self) -> list[Operand]:
        found, least, rounding = self._descend(), self._accuracy.least, epsilon(self._real)
        is_tied, shift = ops.any(self._tied, (-2, -1)), found.best_step * self._most_spread
        reach = ops.maximum(ops.max(self._reach, -1), ops.maximum(self._norm, shift) * found.scales)
        doubt = rounding * reach / self._least_gap * (self._norm / self._least_gap if self._nested else 1)
        change = self._largest(found.limits[0] - self._plain[0])
        settled = (found.errors <= least) & (is_tied | (change <= 1000 * doubt + 10 * least * found.scales))
        settled = settled & self._holds_in_another_basis(
            found, self._gaps <= self._accuracy.aim * shift[..., None, None]
        )
        if not self._nested:
            sizes = ops.max(self._reach, -1) / self._largest(self._vectors[0]) ** 2, found.turning_apart
            settled = settled & ~(
                self._turning(self._vector_grads) > asymmetry_tolerance(self._real) * ops.maximum(*sizes)
            )
        scales = [self._largest(limit) for limit in found.limits]
        relative = self._relative(self._plain, found.limits, [ops.maximum(scales[0], found.scales), *scales[1:]])
        is_limit = self._active & ~(is_tied & (relative <= 2 * found.errors + 100 * rounding))
        pairs = zip(found.limits, self._plain, strict=True)
        return [*(_chosen(is_limit, *pair) for pair in pairs), ops.any(self._active & ~settled)]

    def _as_columns(self, matrices: Sequence[Operand]) -> list[Operand]:
        return [x if axis == -1 else x.mH for x, axis in zip(matrices, self._axes, strict=True)]

    def _largest(self, x: Operand) -> Operand:
        return ops.max(abs(x), tuple(range(self._norm.ndim, x.ndim))).astype(self._real)

    def _relative(self, found: Sequence[Operand], before: Sequence[Operand], scales: Sequence[Operand]) -> Operand:
        changes = (self._largest(a - b) for a, b in zip(found, before, strict=True))
        return _greatest([ops.where(x == 0, 0, x / scale) for x, scale in zip(changes, scales, strict=True)])

    def _reach_of(self, vector_grads: Sequence[Operand]) -> Operand:
        def lengths(x: Operand) -> Operand:
            return ops.norm(x[..., : self._count], axis=-2)

        return _greatest([lengths(grad) * lengths(v) ** 3 for grad, v in zip(vector_grads, self._vectors, strict=True)])

    def _close_pairs(self) -> Operand:
        narrow, gaps = self._accuracy.narrow_if_nested if self._nested else self._accuracy.narrow, self._gaps
        cancels = gaps * self._largest(self._plain[0])[..., None, None] < narrow * _of_pairs(self._reach)
        close = (gaps < narrow * _of_pairs(abs(self._values))) | cancels
        return self._tied | (close & (gaps < narrow * ops.maximum(self._norm, 1)[..., None, None]))

    def _turning(self, vector_grads: Sequence[Operand]) -> Operand:
        first, *rest = (
            v[..., : self._count].mH @ grad[..., : self._count]
            for v, grad in zip(self._vectors, vector_grads, strict=True)
        )
        total = sum(rest, first)
        return self._largest(ops.where(self._tied & ~self._is_diagonal, total - total.mH, 0))

    def _at(self, steps: Operand, vectors: Sequence[Operand]) -> tuple[list[Operand], list[Operand], list[Operand]]:
        """The body's gradients, those of the vectors, and its other results."""
        found = self._body(self._values + steps[..., None] * self._spread, *self._as_columns(vectors), *self._rest)
        count, end = len(self._plain), len(self._plain) + len(vectors)
        return found[:count], self._as_columns(found[count:end]), found[end:]

    def _turn(self, state: _Descent) -> _Descent:
        gradients, vector_grads, _ = self._at(ops.where(state.active, state.step, 0), self._vectors)
        reach, size = ops.max(self._reach_of(vector_grads), -1), self._largest(gradients[0])
        is_first, turns = state.active & (state.turns == 0), state.turns + 1
        # The first evaluation tells if a small matrix has a loss that changes only over a far longer distance.
        restarts = is_first & (state.start == self._norm) & (state.start < 0.01) & (reach / size > 100 * state.start)
        start = ops.where(restarts, ops.minimum(reach / size, 1), state.start)
        windows = [[*window[1:], x] for window, x in zip(state.windows, gradients, strict=True)]
        limits = [
            sum((float(weight) * (x - window[-1]) for weight, x in zip(WEIGHTS, window[:-1], strict=False)), window[-1])
            for window in windows
        ]
        pairs = zip(limits, gradients, strict=True)
        scales = [_greatest([self._largest(a), self._largest(b), reach / start]) for a, b in pairs]
        errors, is_judged = self._relative(limits, state.before, scales), state.active & (turns > NODES)
        better = is_judged & (errors < state.errors)
        errors = ops.where(better, errors, state.errors)
        rises = ops.where(better | ~is_judged | (errors > self._accuracy.least), 0, state.rises + 1)
        is_done = (errors <= self._accuracy.aim) | (rises >= 3) | (turns >= MOST_STEPS)
        is_done = is_done | ~(state.step > ops.maximum(self._least_gap, 8 * self._level))
        return _Descent(
            state.active & ~(is_judged & is_done),
            start,
            ops.where(restarts, FIRST_STEP * start / self._most_spread, state.step * float(RATIOS[1])),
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
        zeros = [ops.zeros_like(x) for x in self._plain]
        counts = zero, zero, zero + math.inf, zero, zero, zero
        first = _Descent(
            self._active,
            start,
            FIRST_STEP * start / self._most_spread,
            *counts,
            [[x] * NODES for x in zeros],
            zeros,
            zeros,
        )
        return _Descent(*while_loop(lambda state: ops.any(state.active), self._turn, first))

    def _holds_in_another_basis(self, found: _Descent, is_near: Operand) -> Operand:
        turned, tolerance = self._turned(self._tied | is_near), 30 * self._accuracy.least
        has_others = len(self._body.outputs) > len(self._plain) + len(turned)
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

        like = [x for x in self._body.outputs[len(self._plain) + len(turned) :] if x.dtype.kind in "fc"]
        zeros = [ops.zeros(x.shape, x.dtype) for x in like]
        excess, changes, others = scan(add, (ops.zeros_like(self._plain[0]), zeros, zeros), np.array(rows, self._real))[
            0
        ]
        holds: Operand = self._largest(excess) <= min(tolerance, 0.03) * found.scales
        for change, other in zip(changes, others, strict=True):
            holds = holds & (ops.max(abs(change)) <= tolerance * ops.max(abs(other)))
        return holds

    def _turned(self, alike: Operand) -> list[Operand]:
        together, count, dtype = _clusters(alike), self._count, self._vectors[0].dtype
        direction, members = reflected_direction(count, dtype), together.astype(self._real)
        lengths = ops.sum(members * (abs(direction) ** 2).astype(self._real), -1, keepdims=True)
        identity = np.eye(count, dtype=dtype)
        reflection = identity - 2 * members * np.outer(direction, direction.conj()).astype(dtype) / lengths
        reflection = ops.where(ops.sum(members, -1, keepdims=True) > 1, reflection, identity)
        turned = [v[..., :count] @ reflection for v in self._vectors]
        if self._singular:
            turned[0] = ops.where(_at_zero(alike, together)[..., None, :], -turned[0], turned[0])
        pairs = zip(turned, self._vectors, strict=True)
        return [ops.concat([x, v[..., count:]], -1) if v.shape[-1] > count else x for x, v in pairs]
