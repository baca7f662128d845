"""Finds how far to pull tied values apart, so that extrapolating back gives a gradient's limit.

The steps fall geometrically, and each run of `NODES` of them gives an estimate. A matrix is done when two estimates in
a row agree. All of this runs on the host, and only where values are close.
"""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opdef.extend import real_dtype
from opdef.ops.linalg.spectrum import asymmetry_tolerance
from opdef.ops.linalg.tie_rules import (
    FIRST_STEP,
    MOST_STEPS,
    NODES,
    RATIOS,
    TieRules,
    Values,
    at_zero,
    extrapolated,
    reflected_direction,
)


class Outcome(enum.IntEnum):
    PLAIN = 0
    LIMIT = 1
    UNSETTLED = 2
    DEPENDS_ON_BASIS = 3


class Evaluation(NamedTuple):
    """What the body returns. The first two have the batch as one leading dim, and vectors as columns."""

    gradients: list[Values]
    vector_grads: list[Values]
    others: list[Values]


class Search(TieRules):
    """Attributes:
    outcome: An `Outcome` for each matrix.
    limits: The gradients, where it is `LIMIT`.
    shifts: What is added to the values at the longest step there. Elsewhere it is zero.
    """

    def __init__(
        self,
        values: Values,
        vectors: list[Values],
        evaluate: Callable[[Values, Sequence[Values]], Evaluation | None],
        plain: Evaluation,
        singular: bool,
        nested: bool,
    ) -> None:
        """`evaluate` runs the body on other values and vectors, and returns None if the body refuses them."""
        super().__init__(values, vectors, plain.gradients, plain.vector_grads, singular, nested)
        self._evaluate, self._plain, self._spread = evaluate, plain, self._places(np.dtype(int))
        self.outcome = np.zeros(len(values), int)
        self.limits = [np.zeros_like(gradient) for gradient in plain.gradients]
        self.shifts = np.zeros(values.shape, real_dtype(values.dtype))

    def run(self) -> None:
        active = self._close.any((1, 2))
        start = self._natural_scale(active)
        if not self._nested:
            self.outcome[self._turns_within_ties(start)] = Outcome.DEPENDS_ON_BASIS
        if not (active := active & (self.outcome == Outcome.PLAIN)).any():
            return
        self._errors, self._scales = np.full(len(active), np.inf), np.zeros(len(active))
        self._descend(active, start)
        # A function such as `exp(w) - 1` has a scale of 1, however small the matrix is.
        self._descend(active & ~(self._errors <= self._accuracy.least) & (start < 0.1), np.ones_like(start))
        self._judge(active)

    def _largest(self, x: Values) -> Values:
        return abs(x).reshape(len(x), -1).max(-1, initial=0)

    def _lengths(self, columns: Values) -> Values:
        return np.hypot.reduce(abs(columns), -2, initial=0)

    def _clusters(self, pairs: Values) -> Values:
        first = np.broadcast_to(np.arange(self._count), pairs.shape[:2])
        while True:
            lower = np.minimum(first, np.where(pairs, first[:, None, :], self._count).min(-1))
            if np.array_equal(lower, first):
                return first[:, None, :] == first[:, :, None]
            first = np.take_along_axis(lower, lower, -1)

    def _turns_within_ties(self, start: Values) -> Values:
        """It saves a long search."""
        tolerance = asymmetry_tolerance(self._values.dtype)
        turns = self._turning(self._vector_grads)
        if not (suspect := turns > tolerance * self._reach.max(-1) / self._largest(self._vectors[0]) ** 2).any():
            return suspect
        # All that reaches the vectors may be rounding, as for a logarithm at 1.
        apart = self._turning(self._at(np.where(suspect, self._longest_step(start), 0)).vector_grads)
        return suspect & (turns > tolerance * apart)

    def _at(self, steps: Values, vectors: Sequence[Values] | None = None) -> Evaluation:
        shifted = (self._values + steps[:, None] * self._spread).astype(self._values.dtype)
        found = self._evaluate(shifted, self._vectors if vectors is None else vectors)
        return found or Evaluation(*([np.full_like(x, np.nan) for x in part] for part in self._plain))

    def _natural_scale(self, active: Values) -> Values:
        """The norm, unless that is far below both 1 and the distance over which the loss changes."""
        scale = np.where(self._norm > 0, self._norm, 1.0)
        if not (small := active & (scale < 0.01)).any():
            return scale
        found = self._at(np.where(small, FIRST_STEP * scale, 0))
        distance = self._reach_of(found.vector_grads).max(-1) / self._largest(found.gradients[0])
        return np.where(small & (distance > 100 * scale), np.minimum(distance, 1), scale)

    def _descend(self, active: Values, start: Values) -> None:
        longest = self._longest_step(start)
        window: list[list[Values]] = []
        before: list[Values] = []
        rises = np.zeros(len(active), int)
        for turn in range(MOST_STEPS):
            if not active.any():
                return
            step = longest * RATIOS[1] ** turn
            found = self._at(np.where(active, step, 0))
            window = [*window[1 - NODES :], found.gradients]
            if len(window) < NODES:
                continue
            limits = [extrapolated(parts) for parts in zip(*window, strict=True)]
            if before:
                scales = self._scales_of(limits, found.gradients, self._reach_of(found.vector_grads).max(-1) / start)
                errors = self._relative(limits, before, scales)
                better = active & (errors < self._errors)
                self._errors[better], self._scales[better] = errors[better], scales[0][better]
                self.shifts[better] = (step[:, None] / RATIOS[-1] * self._spread)[better]
                for kept, limit in zip(self.limits, limits, strict=True):
                    kept[better] = limit[better]
                rises = np.where(better | (self._errors > self._accuracy.least), 0, rises + 1)
                active = active & ~self._is_done(self._errors, rises, step)
            before = limits

    def _judge(self, active: Values) -> None:
        shift, is_tied = self.shifts.max(-1), self._tied.any((1, 2))
        settled = active & self._is_settled(self.limits[0], self._errors, self._scales, shift)
        doubt = self._rounding * self._reach.max(-1) / self._least_gap
        is_inexact = doubt > self._accuracy.least * self._largest(self._gradients[0])
        self.outcome[active & ~settled & (is_tied | is_inexact)] = Outcome.UNSETTLED
        self.outcome[settled] = Outcome.LIMIT
        if (alike := self._alike(shift) & settled[:, None, None]).any():
            self._try_another_basis(alike)
        self.shifts[self.outcome != Outcome.LIMIT] = 0
        keeps = self._rule_suffices(self.limits, self._errors, self._scales)
        for limit, gradient in zip(self.limits, self._gradients, strict=True):
            limit[keeps] = gradient[keeps]

    def _try_another_basis(self, alike: Values) -> None:
        turned, chosen = self._turned(alike), alike.any((1, 2))
        steps = np.where(chosen, self.shifts.max(-1) / np.maximum(self._spread.max(-1), 1), 0)
        limit = extrapolated([self._at(steps * ratio, turned).gradients[0] for ratio in RATIOS])
        differs = chosen & ~self._is_same_in_another_basis(limit - self.limits[0], self._scales)
        self.outcome[differs] = Outcome.DEPENDS_ON_BASIS
        if self._plain.others and not differs.any():
            ours, theirs = (self._at(0 * steps, vectors).others for vectors in (None, turned))
            # One that symmetry makes zero, as that of a chemical potential may be, holds only rounding.
            noise = 1000 * self._rounding * self._scales[chosen].max()
            for a, b in zip(ours, theirs, strict=True):
                if np.nanmax(abs(a - b), initial=0) > self._basis_tolerance * np.nanmax(abs(a), initial=0) + noise:
                    self.outcome[chosen] = Outcome.UNSETTLED

    def _turned(self, alike: Values) -> list[Values]:
        """Another basis for each cluster, by a reflection."""
        together, count = self._clusters(alike), self._count
        direction = reflected_direction(count, self._vectors[0].dtype)
        lengths = together @ abs(direction) ** 2
        reflection = np.eye(count) - 2 * together * np.outer(direction, direction.conj()) / lengths[..., None]
        reflection = np.where((together.sum(-1) > 1)[..., None], reflection, np.eye(count))
        turned = [v.copy() for v in self._vectors]
        for v in turned:
            v[..., :count] = v[..., :count] @ reflection
        if self._singular:
            turned[0][..., :count] *= np.where(at_zero(alike, together), -1, 1)[:, None, :].astype("int8")
        return turned
