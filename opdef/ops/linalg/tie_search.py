"""Finds how far to pull tied values apart, so that extrapolating back gives a gradient's limit.

The steps fall geometrically, and each run of `NODES` of them gives an estimate. A matrix is done when two estimates in
a row agree. All of this runs on the host, and only where values are close.
"""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from opdef.extend import Array, DType, epsilon, real_dtype
from opdef.ops.linalg.spectrum import asymmetry_tolerance, tie_tolerance

Values: TypeAlias = Array

NODES = 7
RATIOS = 1.6 ** -np.arange(NODES)
WEIGHTS = np.array([np.prod([other / (other - one) for other in RATIOS if other != one]) for one in RATIOS])
"""Lagrange's, for the value at zero."""
MOST_STEPS = 72
# It is no simple fraction, so that a value which is moved does not land on another.
FIRST_STEP = 0.1931


class Accuracy(NamedTuple):
    """All are relative."""

    narrow: float
    """Below this gap the rule itself has lost too many digits."""
    narrow_if_nested: float
    """The same for a second derivative, which divides by a gap twice."""
    aim: float
    least: float


def accuracy_of(dtype: DType) -> Accuracy:
    return Accuracy(1e-5, 1e-3, 3e-10, 1e-8) if real_dtype(dtype).itemsize == 8 else Accuracy(5e-5, 3e-3, 3e-5, 1e-2)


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


class Search:
    """Attributes:
    outcome: An `Outcome` for each matrix.
    limits: The gradients, where it is `LIMIT`.
    shifts: What is added to the values at the longest step there. Elsewhere it is zero.
    """

    def __init__(
        self,
        values: Values,
        vectors: list[Values],
        evaluate: Callable[[Values, list[Values]], Evaluation | None],
        plain: Evaluation,
        singular: bool,
        nested: bool,
    ) -> None:
        """`evaluate` runs the body on other values and vectors, and returns None if the body refuses them."""
        self._values, self._vectors, self._evaluate, self._plain = values, vectors, evaluate, plain
        self._singular, self._nested, self._accuracy = singular, nested, accuracy_of(values.dtype)
        self._norm = abs(values).max(-1)
        self._gaps = _gaps(values, singular)
        self._level = tie_tolerance(values.shape[-1], values.dtype) * self._norm
        self._tied = self._gaps <= self._level[:, None, None]
        self._reach = self._reach_of(plain)
        self.outcome = np.zeros(len(values), int)
        self.limits = [np.zeros_like(gradient) for gradient in plain.gradients]
        self.shifts = np.zeros(values.shape, real_dtype(values.dtype))

    def run(self) -> None:
        close = self._close_pairs()
        self._spread = _spread(close, self._values, self._singular)
        self._least_gap = np.where(close, self._gaps, np.inf).min((1, 2))
        active = close.any((1, 2))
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

    def _reach_of(self, found: Evaluation) -> Values:
        """For each value, the size of the terms that are divided by its gaps."""
        count = self._values.shape[-1]
        pairs = zip(found.vector_grads, self._vectors, strict=True)
        return np.max([_lengths(grad[..., :count]) * _lengths(v[..., :count]) ** 3 for grad, v in pairs], 0)

    def _close_pairs(self) -> Values:
        """The ties, and the gaps over which the rule is inaccurate."""
        narrow = self._accuracy.narrow_if_nested if self._nested else self._accuracy.narrow
        size = _largest(self._plain.gradients[0])[:, None, None]
        cancels = self._gaps * size < narrow * _of_pairs(self._reach)
        close = (self._gaps < narrow * _of_pairs(abs(self._values))) | cancels
        return self._tied | (close & (self._gaps < narrow * np.maximum(self._norm, 1)[:, None, None]))

    def _turns_within_ties(self, start: Values) -> Values:
        """Whether the loss changes, to first order, as tied vectors turn into each other. It saves a long search."""
        tolerance = asymmetry_tolerance(self._values.dtype)
        turns = self._turning(self._plain)
        if not (suspect := turns > tolerance * self._reach.max(-1) / _largest(self._vectors[0]) ** 2).any():
            return suspect
        # All that reaches the vectors may be rounding, as for a logarithm at 1.
        apart = self._turning(self._at(np.where(suspect, self._longest(start), 0)))
        return suspect & (turns > tolerance * apart)

    def _turning(self, found: Evaluation) -> Values:
        count = self._values.shape[-1]
        pairs = zip(self._vectors, found.vector_grads, strict=True)
        total = np.sum([v[..., :count].conj().mT @ grad[..., :count] for v, grad in pairs], 0)
        return _largest((total - total.conj().mT) * (self._tied & ~np.eye(count, dtype=bool)))

    def _longest(self, start: Values) -> Values:
        return FIRST_STEP * start / np.maximum(self._spread.max(-1), 1)

    def _at(self, steps: Values, vectors: list[Values] | None = None) -> Evaluation:
        shifted = (self._values + steps[:, None] * self._spread).astype(self._values.dtype)
        found = self._evaluate(shifted, self._vectors if vectors is None else vectors)
        return found or Evaluation(*([np.full_like(x, np.nan) for x in part] for part in self._plain))

    def _natural_scale(self, active: Values) -> Values:
        """The norm, unless that is far below both 1 and the distance over which the loss changes."""
        scale = np.where(self._norm > 0, self._norm, 1.0)
        if not (small := active & (scale < 0.01)).any():
            return scale
        found = self._at(np.where(small, FIRST_STEP * scale, 0))
        distance = self._reach_of(found).max(-1) / _largest(found.gradients[0])
        return np.where(small & (distance > 100 * scale), np.minimum(distance, 1), scale)

    def _descend(self, active: Values, start: Values) -> None:
        longest = self._longest(start)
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
            limits = _extrapolated(window)
            if before:
                # A limit of zero is judged by the size of what cancels in it.
                floor = self._reach_of(found).max(-1) / start
                scales = [
                    np.maximum.reduce([_largest(a), _largest(b), floor])
                    for a, b in zip(limits, found.gradients, strict=True)
                ]
                errors = _relative(limits, before, scales)
                better = active & (errors < self._errors)
                self._errors[better], self._scales[better] = errors[better], scales[0][better]
                self.shifts[better] = (step[:, None] / RATIOS[-1] * self._spread)[better]
                for kept, limit in zip(self.limits, limits, strict=True):
                    kept[better] = limit[better]
                rises = np.where(better | (self._errors > self._accuracy.least), 0, rises + 1)
                is_done = (self._errors <= self._accuracy.aim) | (rises >= 3)
                active = active & ~is_done & (step > np.maximum(self._least_gap, 8 * self._level))
            before = limits

    def _judge(self, active: Values) -> None:
        least, rounding = self._accuracy.least, epsilon(self._values.dtype)
        is_tied, plain = self._tied.any((1, 2)), self._plain.gradients[0]
        reach = np.maximum(self._reach.max(-1), np.maximum(self._norm, self.shifts.max(-1)) * self._scales)
        doubt = rounding * reach / self._least_gap * (self._norm / self._least_gap if self._nested else 1)
        agrees = is_tied | (_largest(self.limits[0] - plain) <= 1000 * doubt + 10 * least * self._scales)
        settled = active & (self._errors <= least) & agrees
        is_inexact = rounding * self._reach.max(-1) / self._least_gap > least * _largest(plain)
        self.outcome[active & ~settled & (is_tied | is_inexact)] = Outcome.UNSETTLED
        self.outcome[settled] = Outcome.LIMIT
        alike = self._tied | (self._gaps <= self._accuracy.aim * self.shifts.max(-1)[:, None, None])
        if (alike := alike & settled[:, None, None]).any():
            self._try_another_basis(alike)
        self.shifts[self.outcome != Outcome.LIMIT] = 0
        # Where the missing terms are zero, as for a projector, the rule's own result has less rounding.
        scales = [np.maximum(_largest(limit), self._scales if limit is self.limits[0] else 0) for limit in self.limits]
        is_same = _relative(self._plain.gradients, self.limits, scales) <= 2 * self._errors + 100 * rounding
        for limit, gradient in zip(self.limits, self._plain.gradients, strict=True):
            limit[is_same & is_tied] = gradient[is_same & is_tied]

    def _try_another_basis(self, alike: Values) -> None:
        turned, chosen = _turned(self._vectors, alike, self._singular), alike.any((1, 2))
        steps = np.where(chosen, self.shifts.max(-1) / np.maximum(self._spread.max(-1), 1), 0)
        limit = _extrapolated([self._at(steps * ratio, turned).gradients for ratio in RATIOS])[0]
        tolerance = 30 * self._accuracy.least
        differs = chosen & ~(_largest(limit - self.limits[0]) <= min(tolerance, 0.03) * self._scales)
        self.outcome[differs] = Outcome.DEPENDS_ON_BASIS
        if self._plain.others and not differs.any():
            ours, theirs = (self._at(0 * steps, vectors).others for vectors in (None, turned))
            pairs = zip(ours, theirs, strict=True)
            if any(np.nanmax(abs(a - b), initial=0) > tolerance * np.nanmax(abs(a), initial=0) for a, b in pairs):
                self.outcome[chosen] = Outcome.UNSETTLED


def _gaps(values: Values, singular: bool) -> Values:
    """Between each two values. On the diagonal, a singular value has its distance from zero."""
    gaps = abs(values[:, None, :] - values[:, :, None])
    return np.where(np.eye(values.shape[-1], dtype=bool), abs(values)[:, None] if singular else np.inf, gaps)


def _of_pairs(x: Values) -> Values:
    return np.maximum(x[:, None, :], x[:, :, None])


def _lengths(columns: Values) -> Values:
    return np.hypot.reduce(abs(columns), -2, initial=0)


def _largest(x: Values) -> Values:
    return abs(x).reshape(len(x), -1).max(-1, initial=0)


def _relative(found: Sequence[Values], before: Sequence[Values], scales: Sequence[Values]) -> Values:
    changes = (_largest(a - b) for a, b in zip(found, before, strict=True))
    return np.max([np.where(x == 0, 0, x / scale) for x, scale in zip(changes, scales, strict=True)], 0)


def _extrapolated(window: Sequence[Sequence[Values]]) -> list[Values]:
    """As changes from the last, so that a constant comes out exactly."""
    return [
        parts[-1] + sum(float(weight) * (x - parts[-1]) for weight, x in zip(WEIGHTS, parts[:-1], strict=False))
        for parts in zip(*window, strict=True)
    ]


def _clusters(pairs: Values) -> Values:
    """Whether a chain of `pairs` links two values. Each is linked to itself."""
    count = pairs.shape[-1]
    first = np.broadcast_to(np.arange(count), pairs.shape[:2])
    while True:
        lower = np.minimum(first, np.where(pairs, first[:, None, :], count).min(-1))
        if np.array_equal(lower, first):
            return first[:, None, :] == first[:, :, None]
        first = np.take_along_axis(lower, lower, -1)


def _at_zero(pairs: Values, together: Values) -> Values:
    return (together & pairs.diagonal(0, 1, 2)[:, None, :]).any(-1)


def _spread(close: Values, values: Values, singular: bool) -> Values:
    """How many steps each value moves. It is upwards, where roots and logarithms are defined, and keeps the order."""
    together, below = _clusters(close), np.tri(values.shape[-1], k=-1, dtype=bool)
    return (together & (below.T if singular else below)).sum(-1) + _at_zero(close, together)


def reflected_direction(count: int, dtype: DType) -> Values:
    """One that favours no vector."""
    places = np.arange(count)
    return 1.5 + np.cos(2.4 * places) * (np.exp(1j * (places + 1)) if dtype.kind == "c" else 1)


def _turned(vectors: Sequence[Values], alike: Values, singular: bool) -> list[Values]:
    """Another basis for each cluster, by a reflection."""
    together, count = _clusters(alike), alike.shape[-1]
    direction = reflected_direction(count, vectors[0].dtype)
    lengths = together @ abs(direction) ** 2
    reflection = np.eye(count) - 2 * together * np.outer(direction, direction.conj()) / lengths[..., None]
    reflection = np.where((together.sum(-1) > 1)[..., None], reflection, np.eye(count))
    turned = [v.copy() for v in vectors]
    for v in turned:
        v[..., :count] = v[..., :count] @ reflection
    if singular:
        turned[0][..., :count] *= np.where(_at_zero(alike, together), -1, 1)[:, None, :].astype("int8")
    return turned
